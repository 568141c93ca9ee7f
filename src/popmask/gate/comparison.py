"""What a candidate is judged against, and the views of both that the checks share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.config import GateConfig, MarkingConfig, validated
from popmask.errors import InputError
from popmask.gate import policy
from popmask.inputs import marking_for
from popmask.marking.marking import Marking
from popmask.metrics.dependence import Groups
from popmask.randomness import Streams, sample_rows
from popmask.tables.conform import conform
from popmask.tables.encode import Encoded, Encoder
from popmask.tables.frames import content_hash, from_frame, require_finite
from popmask.tables.kinds import to_numbers

_ROUNDING_ROWS = 5000


@dataclass(frozen=True)
class Reference:
    source: pa.Table
    streams: Streams
    marking: Marking | None = None
    target: pa.Table | None = None
    """Masked rows that no candidate was fitted to. They stand in for the marking where there is none."""
    limits: GateConfig = field(default_factory=GateConfig)

    def require_marking(self) -> Marking:
        if self.marking is None:
            raise InputError("This check needs a marking.")
        return self.marking

    @cached_property
    def rounding(self) -> dict[str, float]:
        """For each variable that rounding its inputs disturbs, the scale below which it holds only artefacts."""
        if self.marking is None or not self.marking.systems:
            return {}
        rng = self.streams.generator("gate", "rounding")
        rows = self.source.take(sample_rows(self.source.num_rows, _ROUNDING_ROWS, rng))
        exact = self.marking.shuffled_pairs(rows, rng)
        rounded = self.marking.forward(self.marking.inverse(exact))
        scales = {}
        for system in self.marking.systems:
            for name in system.formulas if any(system.grids.values()) else ():
                values = to_numbers(exact[name])
                shifts = np.abs(to_numbers(rounded[name]) - values)
                if (shifts > 0).any():
                    spread = np.diff(np.nanquantile(values, [0.1, 0.9]))[0] or np.nanstd(values)
                    # The cap keeps rounding that is coarse enough to matter in plain sight.
                    scales[name] = float(min(2 * np.nanquantile(shifts, 0.95), 0.1 * spread))
        return scales


def reference_for_frame(
    frame: pd.DataFrame,
    marked: Sequence[str],
    variables: Mapping[str, str] | None,
    inverse: Mapping[str, str] | None,
    seed: int | None,
    limits: Mapping[str, Any],
) -> Reference:
    source = from_frame(frame, "The table")
    require_finite(source, "The table")
    described = {"marked": marked if isinstance(marked, str | int) else list(marked)}
    config = validated(MarkingConfig, {**described, "variables": variables or {}, "inverse": inverse or {}})
    streams = Streams.derive(seed, content_hash(source))
    return Reference(source, streams, marking_for(source, config), limits=validated(GateConfig, limits))


@dataclass(frozen=True)
class Stratum:
    label: int
    source: Groups
    candidate: Groups

    @property
    def title(self) -> str:
        return "rows that lack a formula's input" if self.label else "rows"

    def could_show(self, resolution: float) -> bool:
        """Whether finding nothing here means anything, given the smallest effect that would have shown."""
        return resolution <= policy.COARSEST_RESOLUTION or len(self.candidate) >= policy.ENOUGH_ROWS


class Comparison:
    """A candidate beside its reference."""

    def __init__(self, reference: Reference, rows: pa.Table) -> None:
        self.reference, self.limits, self.rows = reference, reference.limits, rows

    def generator(self, purpose: str) -> np.random.Generator:
        return self.reference.streams.generator("gate", purpose)

    @cached_property
    def candidate(self) -> pa.Table:
        return conform(self.rows, self.reference.source, "The release")

    @property
    def is_comparable(self) -> bool:
        try:
            return bool(self.candidate.num_rows)
        except InputError:
            return False

    @cached_property
    def baseline(self) -> pa.Table:
        """The table whose distributions the candidate should match."""
        marking, target = self.reference.marking, self.reference.target
        if marking is not None:
            return marking.blanked(self.reference.source)
        if target is None:
            raise InputError("The gate needs a marking or a target.")
        return target

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(*self._variables)

    @cached_property
    def in_given_order(self) -> list[Encoded]:
        """Baseline and candidate in the marking's coordinates."""
        return [self.encoder.encode(table) for table in self._variables]

    @cached_property
    def exact(self) -> list[Encoded]:
        """The same in random order, so that the first n rows are a sample."""
        return [table.rows(order) for table, order in zip(self.in_given_order, self._orders, strict=True)]

    @cached_property
    def blurred(self) -> list[Encoded]:
        """The same, without the lattice that rounding leaves in a formula's values and that mimics dependence."""
        rng, tables = self.generator("blur"), []
        for table in self.exact:
            scales = np.array([self.reference.rounding.get(name, 0) for name in table.names])
            noise = scales * rng.normal(size=table.values.shape) if scales.any() else 0
            tables.append(replace(table, values=table.values + noise))
        return tables

    def groups(self, table: Encoded) -> Groups:
        marking = self.reference.require_marking()
        return Groups(table.select(marking.marked), table.select(marking.free))

    def strata(self, tables: list[Encoded]) -> list[Stratum]:
        """`exact` or `blurred`, split into the strata in which both of the candidate's groups vary."""
        marking = self.reference.require_marking()
        source_labels = marking.strata(self.baseline)[self._orders[0]]
        candidate_labels = marking.strata(self.candidate)[self._orders[1]]
        strata = []
        for label in np.unique(candidate_labels):
            rows = self.groups(tables[1].rows(candidate_labels == label))
            candidate = Groups(rows.marked.varying(), rows.free.varying())
            if not candidate.marked.names or not candidate.free.names:
                continue
            # Gaps that the source does not have must not exempt rows from being compared with it.
            shared = source_labels == label
            rows_before = tables[0].rows(shared) if shared.sum() > 1 else tables[0]
            source = Groups(rows_before.select(candidate.marked.names), rows_before.select(candidate.free.names))
            strata.append(Stratum(int(label), source, candidate))
        return strata

    @cached_property
    def _variables(self) -> list[pa.Table]:
        marking = self.reference.marking
        return [marking.forward(table) if marking else table for table in (self.baseline, self.candidate)]

    @cached_property
    def _orders(self) -> list[np.ndarray]:
        rng = self.generator("order")
        return [rng.permutation(table.num_rows) for table in (self.baseline, self.candidate)]
