"""A column as a few states and a scale of normal scores, every part of which stands for several units.

This is what cells are to a single table. A series needs more: its steps are often far smaller than a cell.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from popmask.marking.linked.series import holders
from popmask.tables.rare import FEWEST_RECORDS, RECORDS_IN_A_CELL

UNITS_IN_A_LEAF = 5
_CUTS = ndtr(np.linspace(-3.5, 3.5, 29))
_LEVELS, _HEAPS = 24, 512
_SPIKE = 0.05


@dataclass(frozen=True)
class Scale:
    states: np.ndarray
    """Labels' codes, a short scale's values, or spikes such as 0. They ascend, and NaN is missing."""
    shown: np.ndarray
    """The states that have an indicator among the features."""
    knots: np.ndarray
    scores: np.ndarray
    """The line from values to normal scores. A value that many units have takes up a stretch of scores."""
    is_continuous: bool
    """Whether it has values other than its states."""

    @classmethod
    def of(cls, values: np.ndarray, units: np.ndarray, is_label: bool) -> "Scale":
        is_present = ~np.isnan(values)
        fewest = int(np.clip(len(np.unique(units)) // 20, FEWEST_RECORDS, RECORDS_IN_A_CELL))
        values, units = values[is_present], units[is_present]
        distinct, index, held = holders(values, units)
        shares, is_common = np.bincount(index) / max(len(index), 1), (held >= fewest) | is_label
        is_spike = is_common & (shares >= _SPIKE)
        is_spread = ~is_spike[index]
        is_short = is_common.sum() <= _LEVELS and shares[~is_common].sum() < _SPIKE
        has_units = len(np.unique(units[is_spread])) >= max(fewest, UNITS_IN_A_LEAF)
        is_continuous = has_units and not (is_label or is_short)
        is_state = is_spike if is_continuous else is_common
        states, shares = distinct[is_state], shares[is_state]
        shown = states[np.argsort(-shares, kind="stable")[int(not is_continuous) : _LEVELS]]
        if is_continuous:
            knots, scores = _line(values[is_spread], units[is_spread], fewest)
        else:
            knots, scores = states, ndtri((np.cumsum(shares) - shares / 2) / (shares.sum() or 1))
        missing = [] if is_present.all() and (is_continuous or len(states)) else [np.nan]
        return cls(np.append(states, missing), np.append(shown, missing), knots, scores, is_continuous)

    @property
    def width(self) -> int:
        return 1 + len(self.shown)

    def codes(self, values: np.ndarray) -> np.ndarray:
        """Each value's state, or one past the last for a value on the line. A short scale gives the nearest."""
        if self.is_continuous:
            codes = np.where(np.isin(values, self.states), np.searchsorted(self.states, values), len(self.states))
        else:
            codes = np.searchsorted((self.knots[1:] + self.knots[:-1]) / 2, values)
        return np.where(np.isnan(values), len(self.states) - 1, codes)

    def score(self, values: np.ndarray, within: np.ndarray | float = 0.5) -> np.ndarray:
        """`within` says how far along its stretch a heaped value lies."""
        if not len(self.knots):
            return np.zeros(len(values))
        low, high = (np.interp(np.nextafter(values, side), self.knots, self.scores) for side in (-np.inf, np.inf))
        return np.asarray(low + within * (high - low))

    def value(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(scores, self.scores, self.knots))

    def features(self, values: np.ndarray) -> np.ndarray:
        """How the values enter later models: a score, and indicators of the states."""
        is_missing, features = np.isnan(values), np.empty((len(values), self.width), np.float32)
        features[:, 1:] = (values[:, None] == self.shown) | (is_missing[:, None] & np.isnan(self.shown))
        features[:, 0] = np.where(features[:, 1:].any(axis=1) & self.is_continuous | is_missing, 0, self.score(values))
        return features


def extremes(values: np.ndarray, units: np.ndarray) -> tuple[float, float]:
    """The range that three units reach. An end is a value that three have, or else the mean of the third to fifth."""
    ends, is_present = [], ~np.isnan(values)
    for sign in -1, 1:
        furthest = np.full(units.max() + 1, -np.inf)
        np.maximum.at(furthest, units[is_present], sign * values[is_present])
        furthest = np.sort(furthest[np.isfinite(furthest)])[::-1]
        if len(furthest) < UNITS_IN_A_LEAF:
            return -np.inf, np.inf
        inner = sign * furthest[FEWEST_RECORDS - 1 : UNITS_IN_A_LEAF]
        is_shared = len(np.unique(units[values == inner[0]])) >= FEWEST_RECORDS
        ends.append(float(inner[0] if is_shared else inner.mean()))
    return min(ends), max(ends)


def _line(values: np.ndarray, units: np.ndarray, fewest: int) -> tuple[np.ndarray, np.ndarray]:
    """Knots and their scores. A unit counts once at each value, so that a series that stands still leaves no mark."""
    low, high = extremes(values, units)
    order = np.lexsort((units, values))
    order = order[np.append(True, (np.diff(values[order]) != 0) | (np.diff(units[order]) != 0))]
    values, units = values[order], units[order]
    distinct, held = np.unique(values, return_counts=True)
    is_heap = (held >= fewest) & (distinct >= low) & (distinct <= high)
    if is_heap.sum() > _HEAPS:
        is_heap &= held > np.sort(held)[-_HEAPS]
    edges, start = [low], 0
    for cut in np.unique(np.searchsorted(values, values[(_CUTS * len(values)).astype(np.int64)])):
        has_units = all(len(np.unique(side)) >= fewest for side in (units[start:cut], units[cut:]))
        if has_units and low <= values[cut - 1] and values[cut] <= high:
            edges.append((values[cut - 1] + values[cut]) / 2)
            start = cut
    edges.append(high)
    heaps, knots = distinct[is_heap], np.union1d(edges, distinct[is_heap])
    others = np.append(0, np.cumsum(held * ~is_heap))
    spread = np.interp(knots, edges, [0, *others[np.searchsorted(distinct, edges[1:-1])], others[-1]])
    heaped = np.append(0, np.cumsum(held[is_heap]))
    ranks = [spread + heaped[np.searchsorted(heaps, knots, side)] for side in ("left", "right")]
    return np.repeat(knots, 2), ndtri((np.ravel(ranks, "F") + 1) / (len(values) + 2))
