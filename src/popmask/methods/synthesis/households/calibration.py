"""Choosing, from a larger pool of synthetic households, a set that has given margins."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import expit, logit

from popmask.core.errors import InputError, require_columns
from popmask.marking.households import renumbered, runs_of
from popmask.tables.kinds import plain
from popmask.tables.names import all_spelt_as

_TOLERANCE = 0.01
_POOLS = (3, 10, 30)
_MOST_POOL_ROWS = 5_000_000
_NEWTON_STEPS = 30


@dataclass(frozen=True)
class Margin:
    """How many people have each value of a column, or each combination of several."""

    key: str
    names: list[str]
    totals: dict[tuple[str, ...], float]

    @classmethod
    def of(cls, columns: str, totals: Mapping[Any, Any], source: pa.Table) -> "Margin":
        key, known = f"households, margins.{columns}", source.column_names
        names = all_spelt_as([columns] if columns in known else [name.strip() for name in columns.split(",")], known)
        require_columns(names, known, key)
        margin = cls(key, names, dict(_flattened(totals, len(names), key)))
        cells = margin.cells(source)
        if not sum(margin.totals.values()) or (cells == -1).any():
            raise InputError(f"{key} must give a total for every value in the source, and leaves some rows out.")
        for number, total in enumerate(margin.totals.values()):
            if total and number not in cells:
                raise InputError(f"{key} cannot be met: no source row has its entry {number + 1}.")
        return margin

    def cells(self, table: pa.Table) -> np.ndarray:
        """Each row's entry: -1 for none, and -2 where a value is missing."""
        numbers = {cell: number for number, cell in enumerate(self.totals)}
        rows = zip(*(plain(table[name]).cast(pa.string()).to_pylist() for name in self.names), strict=True)
        return np.array([-2 if None in row else numbers.get(row, -1) for row in rows])


def calibrated(
    draw: Callable[[int, np.random.Generator], pa.Table],
    margins: list[Margin],
    unit: str,
    rows: int,
    rng: np.random.Generator,
) -> pa.Table:
    """Households that meet every margin's entries within 1%, or within one person."""
    for factor in _POOLS:
        pool = draw(max(min(factor * rows, _MOST_POOL_ROWS), 2 * rows), rng)
        units = runs_of(pool, unit)
        counts, targets, owners = _counts(pool, units, margins, rows)
        is_chosen = _balanced(counts, targets, rng.random(len(counts)) < _probabilities(counts, targets), rng)
        misses = np.abs(is_chosen @ counts - targets) / np.maximum(_TOLERANCE * targets, 1)
        if misses.max() <= 1:
            return renumbered(pool.filter(is_chosen[units]), unit, units[is_chosen[units]])
    raise InputError(
        f"{owners[misses[:-1].argmax()]} cannot be met within 1% by {rows:,} rows. It may contradict another margin, "
        "or lie too far from the source's households."
    )


def _flattened(totals: Any, depth: int, key: str) -> Iterator[tuple[tuple[str, ...], float]]:
    if depth and isinstance(totals, Mapping):
        for level, inner in totals.items():
            text = str(level).lower() if isinstance(level, bool) else str(level)
            yield from (((text, *cell), total) for cell, total in _flattened(inner, depth - 1, key))
    elif not depth and isinstance(totals, int | float) and 0 <= totals < np.inf:
        yield (), float(totals)
    else:
        raise InputError(f"{key}: write {{VALUE: TOTAL}}, nested once for each column, with totals of at least 0.")


def _counts(
    pool: pa.Table, units: np.ndarray, margins: list[Margin], rows: int
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Households by entries, each entry's target, and its margin's key. The last entry counts everyone."""
    columns, targets, owners = [], [], []
    for margin in margins:
        cells = margin.cells(pool)
        for number, total in [*enumerate(margin.totals.values()), (-1, 0)]:
            columns.append(np.bincount(units, cells == number))
            targets.append(total / sum(margin.totals.values()) * rows * np.mean(cells != -2))
            owners.append(margin.key)
    return np.column_stack([*columns, np.bincount(units)]), np.array([*targets, rows]), owners


def _probabilities(counts: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each household's probability, as alike as the targets allow: logit calibration (Deville and Särndal, 1992)."""
    scores = np.full(len(counts), logit(targets[-1] / counts[:, -1].sum()))
    for _ in range(_NEWTON_STEPS):
        probabilities = expit(scores)
        curvature = counts.T @ (counts * (probabilities * (1 - probabilities))[:, None]) + 1e-3 * np.eye(len(targets))
        step = counts @ np.linalg.solve(curvature, targets - probabilities @ counts)
        scores += step / max(np.abs(step).max() / 2, 1)
    return np.asarray(expit(scores))


def _balanced(counts: np.ndarray, targets: np.ndarray, is_chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Take or drop one household at a time, for as long as that brings the totals nearer."""
    kinds, kind_of = np.unique(counts, axis=0, return_inverse=True)
    scale = np.sqrt(np.maximum(_TOLERANCE * targets, 1))
    kinds, residuals = kinds / scale, (is_chosen @ counts - targets) / scale
    chosen, available, lengths = np.bincount(kind_of, is_chosen), np.bincount(kind_of), (kinds**2).sum(axis=1)
    while True:
        slopes = kinds @ residuals
        directions = -np.sign(slopes)
        gains = (2 * np.abs(slopes) - lengths) * np.where(directions > 0, chosen < available, chosen > 0)
        # At random among the moves that help, since the best would favour large households.
        weights = available * (gains > 1e-9)
        if not weights.any():
            break
        kind = rng.choice(len(weights), p=weights / weights.sum())
        chosen[kind] += directions[kind]
        residuals += directions[kind] * kinds[kind]
    order = np.lexsort((rng.random(len(kind_of)), kind_of))
    places = np.argsort(order) - (np.cumsum(available) - available)[kind_of]
    return np.asarray(places < chosen[kind_of])
