"""Combinations of values that a masked table has often and its source all but never."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from popmask.tables.encode import Encoded

_TAIL = 0.08
_ALL_BUT_NEVER = 0.005
_FEW_LEVELS = 12
_FEWEST_ROWS = 20
_LEAST_SHARE = 0.1


@dataclass(frozen=True)
class Values:
    """Some values of one variable: a level, or those from a bound up or down."""

    name: str
    relation: str
    value: float

    def rows_of(self, table: Encoded) -> np.ndarray:
        compare = {"==": np.equal, "<=": np.less_equal, ">=": np.greater_equal, "<": np.less, ">": np.greater}
        return np.asarray(compare[self.relation](table.column(self.name), self.value))


@dataclass(frozen=True)
class Implausible:
    free: Values
    marked: Values
    rows: int
    """Those with the free values, and a marked one."""
    before: int
    after: int


def implausible_pairs(source: Encoded, masked: Encoded, marked: list[str], free: list[str]) -> list[Implausible]:
    """For each free variable, the combination that most of some kind of record would get. The worst come first."""
    worst: dict[str, Implausible] = {}
    for kind in (
        kind for name, values, nominal in source.select(free).variables() for kind in _kinds(name, values, nominal)
    ):
        before, after = (table.select(marked).rows(kind.rows_of(table)) for table in (source, masked))
        for odd in _unseen(before, source):
            rows, count = int((~np.isnan(after.column(odd.name))).sum()), int(odd.rows_of(after).sum())
            rival = worst.get(kind.name)
            if count >= max(_FEWEST_ROWS, _LEAST_SHARE * rows) and not (
                rival and rival.after * rows >= count * rival.rows
            ):
                worst[kind.name] = Implausible(kind, odd, rows, int(odd.rows_of(before).sum()), count)
    return sorted(worst.values(), key=lambda found: -found.after * found.after / found.rows)


def _kinds(name: str, values: np.ndarray, nominal: bool) -> list[Values]:
    present = values[~np.isnan(values)]
    levels = np.unique(present)
    if nominal or len(levels) <= _FEW_LEVELS:
        return [Values(name, "==", level) for level in levels[: 2 * _FEW_LEVELS]]
    low, high = np.quantile(present, [_TAIL, 1 - _TAIL], method="nearest")
    return [Values(name, "<=", low), Values(name, ">=", high)]


def _unseen(rows: Encoded, source: Encoded) -> Iterator[Values]:
    for name, values, nominal in rows.variables():
        present = values[~np.isnan(values)]
        if len(present) < 5 * _FEWEST_ROWS:
            continue
        if nominal:
            levels = np.arange(min(np.nanmax(source.column(name)) + 1, 2 * _FEW_LEVELS))
            yield from (Values(name, "==", level) for level in levels if np.mean(present == level) <= _ALL_BUT_NEVER)
        else:
            yield Values(name, "<", np.quantile(present, _ALL_BUT_NEVER, method="lower"))
            yield Values(name, ">", np.quantile(present, 1 - _ALL_BUT_NEVER, method="higher"))
