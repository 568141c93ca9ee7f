"""The candidates of linked tables. Each is a file for every table, and their join stands for it in the run."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from popmask.core.storage.locations import owner_only, read_parquet
from popmask.evaluation.linked import evaluate_linked, linked_errors
from popmask.gate.checks import named
from popmask.gate.error import error_of
from popmask.gate.holdout import split_off_holdout
from popmask.gate.linked import checks, screening
from popmask.gate.linked.identifiers import check_for_synthesis
from popmask.gate.overrides import Overrides
from popmask.gate.reference import Reference
from popmask.gate.verdict import Check, Verdict
from popmask.marking.build import build_marking
from popmask.marking.linked.source import LinkedSource
from popmask.marking.linked.tree import Linked
from popmask.methods.base import Assessment, Candidate, Context, Output
from popmask.methods.people import rare_labels_of_units
from popmask.release.candidates import Workspace
from popmask.release.linked.work import cells_of_table, source_of
from popmask.tables.names import all_spelt_as
from popmask.tables.write import write_parquet


class LinkedWorkspace(Workspace, ABC):
    @cached_property
    def source(self) -> LinkedSource:
        return source_of(self.run)

    @cached_property
    def reference(self) -> Reference:
        """Never a sample, which would part rows from their siblings."""
        source, data, limits, marking = self.source, self.config.data, self.config.gate, None
        if self.config.marking:
            with source.explaining():
                marking = build_marking(source.table, source.joined_spec, data.weight, min_stratum=limits.min_stratum)
        overrides = Overrides(data.identifiers, all_spelt_as(data.keep, source.columns))
        reference = Reference(source.table, self.run.streams(), marking, limits=limits, overrides=overrides)
        return replace(reference, weight=marking.weight if marking else None, measures=self.config.evaluation)

    def output(self, label: str, context: Context) -> Output:
        """Write the tables, and give their join."""
        tables = self.source.released(self._made(label, context), context.rng)
        for name, table in tables.items():
            with owner_only(self.run.candidate_table(label, name)) as path:
                write_parquet([table], path)
        return Output(self.source.joined(self._tree(label)))

    @abstractmethod
    def _made(self, label: str, context: Context) -> Linked:
        """What the method makes of the source, in any order and with no keys."""

    def _tables(self, label: str) -> dict[str, pa.Table]:
        return {name: read_parquet(self.run.candidate_table(label, name)) for name in self.source.tables}

    def _tree(self, label: str) -> Linked:
        return self.source.tree_of(self.source.conformed(self._tables(label)))

    def _identifiers(self, name: str) -> pa.Table:
        cells = cells_of_table(self.run, name)
        return cells.numbers.select(cells.identifiers)


class LinkedMasking(LinkedWorkspace):
    def screen(self) -> list[Check]:
        return screening.screen(self.source, self.reference, self._identifiers(self.source.anchor))

    def assessment(self, label: str, candidate: Candidate) -> Assessment:
        found = super().assessment(label, candidate)
        errors = linked_errors(self.source.tree, self._tree(label), self.reference.streams.generator("evaluation"))
        return found.model_copy(update={"evaluation": found.evaluation and found.evaluation.adding(errors)})

    def verdict(self, label: str, candidate: Candidate) -> Verdict:
        method = self.config.candidates[label]
        owed = method.checks(self.reference)
        return checks.judge(self.source, self.reference, self._tables(label), owed, method.as_steps)

    def _made(self, label: str, context: Context) -> Linked:
        pairing = Workspace.output(self, label, context).pairing
        assert pairing  # which the config's rules require of its methods
        return self.source.swapped(pairing())


class LinkedSynthesis(LinkedWorkspace):
    def screen(self) -> list[Check]:
        return [check_for_synthesis(self.source, self.reference.overrides)]

    def assessment(self, label: str, candidate: Candidate) -> Assessment:
        (seen, held_out), rng = self._split, self.reference.streams.generator("evaluation")
        evaluation = evaluate_linked(seen, self._tree(label), held_out, rng)
        return Assessment(error=error_of(self.config.candidates[label].compare(candidate)), evaluation=evaluation)

    def verdict(self, label: str, candidate: Candidate) -> Verdict:
        method, tables = self.config.candidates[label], self._tables(label)
        release = self.source.tree_of(self.source.conformed(tables))
        owed = {**named("schema"), **method.linked_checks(self.source.tree, release)}
        owed |= named("membership") if self.config.gate.max_membership is not None else {}
        owed |= named("rules") if self.config.gate.rules else {}
        return checks.judge(self.source, self.reference, tables, owed, method.as_steps, evaluation=candidate.evaluation)

    @cached_property
    def _split(self) -> tuple[Linked, Linked | None]:
        """The units that a method sees, and those that are held out as the attacks' control."""
        tree = self.source.tree
        seen, held_out = split_off_holdout(pa.table({"unit": np.arange(len(tree[tree.root]))}), self.reference)
        return tree.take(seen["unit"].to_numpy()), held_out and tree.take(held_out["unit"].to_numpy())

    def _made(self, label: str, context: Context) -> Linked:
        tree = self.source.tree
        rare = rare_labels_of_units(tree, {name: self._identifiers(name) for name in tree.tables})
        draw = self.config.candidates[label].fit_linked(self._split[0], rare, self.config.constraints, context.rng)
        return draw(self.config.rows or len(tree[tree.root]), context.rng)
