"""A survey's design, and the standard errors that it gives an estimate, by Taylor linearisation.

Strata are taken to be sampled with replacement. With n primary sampling units (PSUs) in a stratum, in which the
estimate's influence values add up to t_1 ... t_n, the stratum's variance is n / (n - 1) * sum((t_j - mean(t)) ** 2).
Everything is a sum over the table's parts, so no more than a few are in memory at once.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.tables.hashes import row_hashes
from popmask.tables.kinds import to_numbers
from popmask.tables.parts import Parts, slices_in_cache

_TOTALS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Design:
    """The columns that say how a sample was drawn."""

    weight: str | None = None
    strata: str | None = None
    psu: str | None = None
    unit: str | None = None
    """Its rows were drawn together, so it is the PSU where none is named."""

    def weights(self, table: pa.Table) -> np.ndarray:
        return np.nan_to_num(to_numbers(table[self.weight])) if self.weight else np.ones(table.num_rows)


@dataclass(frozen=True)
class Rows:
    """Some rows of one domain."""

    values: np.ndarray
    """Rows by variables."""
    weights: np.ndarray


Reader = Callable[[pa.Table], tuple[np.ndarray, np.ndarray]]
"""Gives each row's domain, which is negative if it is in none, and the rows' values."""
Term = tuple[int, Callable[[Rows], Any]]
"""A domain, and a function of its rows that can be pickled."""


@dataclass(frozen=True)
class Survey:
    """A table and its design."""

    parts: Parts
    design: Design = Design()
    surplus: float = 1
    """Its rows for each one that was observed. Drawing more rows from a sample adds no knowledge."""

    @property
    def is_simple(self) -> bool:
        return self.design == Design()

    @cached_property
    def first_stage(self) -> "_Stage":
        return _stage(self.parts, self.design.strata, self.design.psu or self.design.unit)

    @cached_property
    def last_stage(self) -> "_Stage":
        """As if units, or rows, had been drawn directly."""
        return _stage(self.parts, self.design.strata, self.design.unit) if self.design.psu else self.first_stage


@dataclass(frozen=True)
class Domains:
    """Subpopulations of a survey. Rows outside them still count in its design."""

    survey: Survey
    read: Reader
    count: int = 1

    def sums(self, terms: Sequence[Term]) -> list[Any]:
        """Each term's number or array, added up over its domain."""
        found = self.survey.parts.map(partial(_sums, self.read, self.survey.design, terms))
        return reduce(lambda sums, more: [a + b for a, b in zip(sums, more, strict=True)], found)

    def for_each(self, function: Callable[[Rows], Any]) -> list[Term]:
        return [(domain, function) for domain in range(self.count)]

    @cached_property
    def sizes(self) -> np.ndarray:
        """The rows of each domain that have any weight."""
        return np.array(self.sums(self.for_each(_size)))

    def variances(self, influences: Sequence[Term]) -> np.ndarray:
        """Of the estimates whose errors are, to first order, the sums of these functions."""
        survey = self.survey
        found = self._by_group(survey.first_stage, influences, _Stage.variance)
        if survey.surplus == 1 or not survey.design.psu:
            return np.asarray(found * survey.surplus)
        # Added rows shrink the variance within PSUs, and not that between them.
        within = self._by_group(survey.last_stage, influences, _Stage.variance)
        return np.asarray(np.maximum(found, within * survey.surplus))

    @cached_property
    def freedom(self) -> np.ndarray:
        """Each domain's degrees of freedom: the PSUs in which it has rows, less the strata. NaN if it has one PSU."""
        found = self._by_group(self.survey.first_stage, self.for_each(_ones), _Stage.freedom)
        return np.asarray(np.maximum(found / (1 if self.survey.design.psu else self.survey.surplus), 1))

    def _by_group(
        self, stage: "_Stage", terms: Sequence[Term], summary: Callable[["_Stage", np.ndarray, np.ndarray], float]
    ) -> np.ndarray:
        found, step = [], max(_TOTALS_AT_ONCE // len(stage.hashes), 1)
        for start in range(0, len(terms), step):
            totals = partial(_group_totals, self.read, self.survey.design, stage, terms[start : start + step])
            found += [summary(stage, *pair) for pair in reduce(np.add, self.survey.parts.map(totals))]
        return np.array(found)


@dataclass(frozen=True)
class _Stage:
    """The groups in which influence values are added up: clusters or, where each row is a PSU, strata."""

    columns: list[str]
    hashes: np.ndarray
    """Of each group's values in those columns."""
    strata: np.ndarray
    """Of each group."""
    psus: np.ndarray
    """In each stratum."""
    is_clustered: bool

    def variance(self, totals: np.ndarray, squares: np.ndarray) -> float:
        sums, n = np.bincount(self.strata, totals), self.psus
        squares = np.bincount(self.strata, totals**2 if self.is_clustered else squares)
        # A stratum's only PSU is compared with the mean of all PSUs, which errs on the wide side.
        alone = (sums - sums.sum() / n.sum()) ** 2
        return float(np.where(n > 1, np.maximum(n * squares - sums**2, 0) / np.maximum(n - 1, 1), alone).sum())

    def freedom(self, rows: np.ndarray, _: np.ndarray) -> float:
        """The strata with one PSU share a mean, and so count as one."""
        met = np.bincount(self.strata, rows > 0 if self.is_clustered else rows)
        strata = np.count_nonzero(met[self.psus > 1]) + met[self.psus == 1].any()
        return float(met.sum() - strata) if met.sum() > 1 else np.nan


def _stage(parts: Parts, strata: str | None, cluster: str | None) -> _Stage:
    outer = [strata] if strata else []
    columns = list(dict.fromkeys([*outer, *([cluster] if cluster else [])]))
    hashes, of_strata, rows = reduce(_merged, parts.map(partial(_groups, columns, outer)))
    numbers = np.unique(of_strata, return_inverse=True)[1]
    return _Stage(columns, hashes, numbers, np.bincount(numbers, None if cluster else rows), bool(cluster))


_Groups = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The hash of each, that of its stratum, and its rows."""


def _groups(columns: list[str], strata: list[str], part: pa.Table) -> _Groups:
    return _merged((row_hashes(part.select(columns)), row_hashes(part.select(strata)), np.ones(part.num_rows)))


def _merged(*groups: _Groups) -> _Groups:
    hashes, strata, rows = map(np.concatenate, zip(*groups, strict=True))
    distinct, first, numbers = np.unique(hashes, return_index=True, return_inverse=True)
    return distinct, strata[first], np.bincount(numbers, rows)


def _evaluated(read: Reader, design: Design, terms: Sequence[Term], table: pa.Table) -> Iterator[tuple[Any, Any]]:
    """For each term, the positions of its domain's rows and its value on them."""
    (domains, values), weights = read(table), design.weights(table)
    chosen = {domain: np.flatnonzero((domains == domain) & (weights > 0)) for domain in dict(terms)}
    rows = {domain: Rows(values[at], weights[at]) for domain, at in chosen.items()}
    return ((chosen[domain], function(rows[domain])) for domain, function in terms)


def _sums(read: Reader, design: Design, terms: Sequence[Term], part: pa.Table) -> list[Any]:
    sums: list[Any] = [0] * len(terms)
    for table in slices_in_cache(part):
        sums = [total + more for total, (_, more) in zip(sums, _evaluated(read, design, terms, table), strict=True)]
    return sums


def _group_totals(read: Reader, design: Design, stage: _Stage, terms: Sequence[Term], part: pa.Table) -> np.ndarray:
    """For each term, the sums of its values and of their squares, by group."""
    totals = np.zeros((len(terms), 2, len(stage.hashes)))
    left = np.asarray(pc.index_in(pa.array(row_hashes(part.select(stage.columns))), pa.array(stage.hashes)))
    for table in slices_in_cache(part):
        groups, left = np.split(left, [table.num_rows])
        for (sums, squares), (at, values) in zip(totals, _evaluated(read, design, terms, table), strict=True):
            np.add.at(sums, groups[at], values)
            np.add.at(squares, groups[at], values**2)
    return totals


def _size(rows: Rows) -> int:
    return len(rows.weights)


def _ones(rows: Rows) -> np.ndarray:
    return np.ones(len(rows.weights))
