"""The candidates of linked tables. Each is a file for every table, and is assessed and judged by their join."""

from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from popmask.core.storage.locations import owner_only, read_parquet
from popmask.gate.linked import checks, screening
from popmask.gate.overrides import Overrides
from popmask.gate.reference import Reference
from popmask.gate.verdict import Check, Verdict
from popmask.marking.build import build_marking
from popmask.marking.linked.source import LinkedSource
from popmask.marking.linked.tree import Linked
from popmask.methods.base import Candidate, Context, Output
from popmask.release.candidates import Workspace
from popmask.release.linked.work import cells_of_table, source_of
from popmask.tables.names import all_spelt_as
from popmask.tables.write import write_parquet


@dataclass(frozen=True)
class LinkedWorkspace(Workspace):
    @cached_property
    def source(self) -> LinkedSource:
        return source_of(self.run)

    @cached_property
    def reference(self) -> Reference:
        """Never a sample, which would part rows from their siblings."""
        source, data, limits = self.source, self.config.data, self.config.gate
        with source.explaining():
            marking = build_marking(source.table, source.joined_spec, data.weight, min_stratum=limits.min_stratum)
        overrides = Overrides(data.identifiers, all_spelt_as(data.keep, source.columns))
        reference = Reference(source.table, self.run.streams(), marking, limits=limits, overrides=overrides)
        return replace(reference, weight=marking.weight)

    def screen(self) -> list[Check]:
        cells = cells_of_table(self.run, self.source.anchor)
        return screening.screen(self.source, self.reference, cells.numbers.select(cells.identifiers))

    def output(self, label: str, context: Context) -> Output:
        """Write the tables, and give their join."""
        tables = self.source.released(self._tree(label, context), context.rng)
        for name, table in tables.items():
            with owner_only(self.run.candidate_table(label, name)) as path:
                write_parquet([table], path)
        return Output(self.source.joined(self.source.tree_of(self.source.conformed(self._tables(label)))))

    def verdict(self, label: str, candidate: Candidate) -> Verdict:
        method = self.config.candidates[label]
        owed = method.checks(self.reference)
        return checks.judge(self.source, self.reference, self._tables(label), owed, method.as_steps)

    def _tree(self, label: str, context: Context) -> Linked:
        """What the method makes of the source, in any order and with no keys."""
        pairing = super().output(label, context).pairing
        assert pairing  # which the config's rules require of its methods
        return self.source.swapped(pairing())

    def _tables(self, label: str) -> dict[str, pa.Table]:
        return {name: read_parquet(self.run.candidate_table(label, name)) for name in self.source.tables}
