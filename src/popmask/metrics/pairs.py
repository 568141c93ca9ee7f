"""The direct search for marked and free values that belonged together in the source, and still do."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from popmask.metrics.dependence import Groups
from popmask.metrics.features import bins, row_keys
from popmask.metrics.null_distribution import Measure, critical_value
from popmask.metrics.record_linkage import nearest_records

_TELLING_VARIABLES = 4
_NEAR_BINS = 32
_NEAR_SOURCE_ROWS = 100_000
_NEAR_CANDIDATE_ROWS = 4000


@dataclass(frozen=True)
class Search:
    """Which marked variables are compared, and by which free ones a record is recognised."""

    marked: tuple[str, ...]
    free: tuple[str, ...]

    def keys(self, groups: Groups) -> tuple[np.ndarray, np.ndarray]:
        marked, free = groups.marked.select(self.marked).values, groups.free.select(self.free).values
        return _in_cell(row_keys(marked), groups), _in_cell(row_keys(free), groups)


def searches(source: Groups) -> Iterator[Search]:
    """The searches to make: whole groups, then single variables, since a release may have changed the others."""
    marked, free = source.marked.names, source.free.names
    yield Search(marked, free)
    if len(marked) > 1:
        yield from (Search((name,), free) for name in marked)
    if len(free) > 1:
        distinct = {name: len(pd.unique(source.free.column(name))) for name in free}
        for name in sorted(free, key=lambda name: -distinct[name])[:_TELLING_VARIABLES]:
            if distinct[name] > len(source) / 20:
                yield Search(marked, (name,))


def surviving_share(
    source: tuple[np.ndarray, np.ndarray],
    candidate: tuple[np.ndarray, np.ndarray],
    alpha: float,
    cells: np.ndarray | None = None,
) -> Measure:
    """The share of candidate rows whose pair of keys is a source pair, beyond what re-pairing them gives.

    The mean and variance of that count under random re-pairing are exact. With `cells` for the candidate's
    rows, they are re-paired within cells, and no key may occur in two cells.
    """
    count, rows = len(source[0]), len(candidate[0])
    left, right = (pd.factorize(np.concatenate(keys))[0] for keys in zip(source, candidate, strict=True))
    width = int(right.max()) + 1
    codes = left * width + right
    pairs = pd.unique(codes[:count])
    pair_left, pair_right = np.divmod(pairs, width)
    left_counts = np.bincount(left[count:], minlength=left.max() + 1)
    right_counts = np.bincount(right[count:], minlength=width)
    # For each candidate row, how many rows' other halves would complete a source pair with its own.
    left_partners = np.bincount(pair_left, right_counts[pair_right], len(left_counts))[left[count:]]
    right_partners = np.bincount(pair_right, left_counts[pair_left], width)[right[count:]]
    cell = np.zeros(rows, dtype=np.int64) if cells is None else pd.factorize(cells)[0]
    totals, squares = np.bincount(cell, left_partners), np.bincount(cell, left_partners**2 + right_partners**2)
    return beyond_repairing(_count_among(codes[count:], pairs), np.bincount(cell), totals, squares, alpha)


def beyond_repairing(found: int, sizes: np.ndarray, totals: np.ndarray, squares: np.ndarray, alpha: float) -> Measure:
    """The share of pairs found beyond random re-pairing.

    For each cell: its rows, their partners on either side summed, and the squares of both sides' partners summed.
    """
    spread = np.maximum(totals - squares / sizes + (totals / sizes) ** 2, 0)
    variance = float((spread / np.maximum(sizes - 1, 1)).sum())
    return _excess_share(found, float((totals / sizes).sum()), variance, int(sizes.sum()), alpha)


def surviving_share_against(
    source: tuple[np.ndarray, np.ndarray],
    candidate: tuple[np.ndarray, np.ndarray],
    controls: list[tuple[np.ndarray, np.ndarray]],
    alpha: float,
) -> Measure:
    """`surviving_share` with its null distribution taken from correct maskings, where rounding makes matches."""

    def joined(keys: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return np.asarray(keys[0] * np.uint64(0x9E3779B97F4A7C15) + keys[1])

    pairs, rows = joined(source), len(candidate[0])
    control = np.concatenate([joined(keys) for keys in controls])
    return share_beyond(_count_among(joined(candidate), pairs), rows, _count_among(control, pairs), len(control), alpha)


def share_beyond(found: int, rows: int, found_in_control: int, control_rows: int, alpha: float) -> Measure:
    rate = (found_in_control + 1) / (control_rows + 2)
    return _excess_share(found, rows * rate, rows * rate * (1 - rate) * (1 + rows / control_rows), rows, alpha)


def nearly_surviving_shares(source: Groups, candidate: Groups, alpha: float) -> dict[str, Measure]:
    """For each marked variable, the share that is close to the value of the nearest source record.

    This finds pairs that a little noise hides from the exact search.
    """
    source, candidate = source.head(_NEAR_SOURCE_ROWS), candidate.head(_NEAR_CANDIDATE_ROWS)
    count = len(source)
    nearest = nearest_records(source.free, candidate.free)
    shares = {}
    for name, values, nominal in source.marked.stacked_on(candidate.marked).variables():
        coded = bins(values, nominal, _NEAR_BINS)
        level = alpha / len(source.marked.names)
        before = _in_cell(coded[:count], source), _in_cell(np.arange(count), source)
        after = _in_cell(coded[count:], candidate), _in_cell(nearest, candidate)
        shares[name] = surviving_share(before, after, level, candidate.cells)
    return shares


def _in_cell(keys: np.ndarray, groups: Groups) -> np.ndarray:
    return keys if groups.cells is None else np.asarray(keys.astype(np.uint64) + groups.cells * np.uint64(3))


def _count_among(keys: np.ndarray, known: np.ndarray) -> int:
    return int(pd.Series(keys).isin(known).sum())


def _excess_share(found: int, expected: float, variance: float, rows: int, alpha: float) -> Measure:
    room = rows - expected
    if room < 1e-6 or variance < 1e-9:
        return Measure(0.0, np.inf)
    deviation = np.sqrt(variance)
    # Putting one row right can put a second right with it, so the count moves in steps of two.
    return Measure(float((found - expected) / room), float(critical_value(alpha, 2 / deviation) * deviation / room))
