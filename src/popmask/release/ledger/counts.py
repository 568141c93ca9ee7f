"""Evidence of shared rows in how often each value occurs in two tables, which may be of any two sizes.

Two samples of other people differ by sampling error. A shared row counts once on each side, so tables that share many
are closer than that: if one is half of the other, the variance is a third. The measure is a log likelihood ratio, which
chance lifts above log(1 / p) less often than p.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import special

SHARES = (0.98, 0.8, 0.5, 0.2)
"""Of the smaller table's rows, that the other is supposed to hold."""
_RARE = 30
_SAMPLING_SLACK = 0.8
_TOTAL, _FIRST, _BOTH = np.ogrid[: _RARE + 1, : _RARE + 1, : _RARE // 2 + 1]
_WAYS = special.rgamma(_BOTH + 1) * special.rgamma(_FIRST - _BOTH + 1) * special.rgamma(_TOTAL - _FIRST - _BOTH + 1)
"""One over the factorials of the shared rows and of each side's others, by a value's total and its count before."""


def log_ratios(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """The log likelihood ratio of each of SHARES against no shared rows, from two tables' counts of the same values."""
    is_rare, ratios = before + now <= _RARE, np.zeros(len(SHARES))
    # Apart, so that a table does not pass for a part of another by having no rare values.
    for group, log_ratio in (is_rare, _of_rare_values), (~is_rare, _of_common_values):
        ours, theirs = before[group], now[group]
        if smaller := min(ours.sum(), theirs.sum()):
            for at, share in enumerate(SHARES):
                variance = 1 - 2 * share * smaller / (ours.sum() + theirs.sum())
                ratios[at] += log_ratio(ours, theirs, share * smaller) + np.log(variance) / 2  # the totals are given
    has_room = np.minimum(before, now).sum() >= _SAMPLING_SLACK * np.array(SHARES) * min(before.sum(), now.sum())
    return np.where(has_room, ratios, -np.inf)


def _of_rare_values(before: np.ndarray, now: np.ndarray, shared: float) -> float:
    """The log likelihood ratio, if shared rows and each table's others are Poisson counts with a given total."""
    sizes, total = np.array([before.sum(), now.sum()]), before + now
    others, upto = sizes - shared, np.arange(_RARE + 1)
    rates = np.maximum(upto - 1, 0.1) / sizes.sum()  # a value that was seen is rarer than it seems
    odds = shared / (others.prod() * rates)  # of one shared row, against one other row on each side
    ways = np.einsum("tfs,ts->tf", _WAYS, odds[:, None] ** upto[: _RARE // 2 + 1])
    with np.errstate(divide="ignore"):
        if_shared = special.log_softmax(np.log(ways) + upto * np.log(others[0] / others[1]), axis=1)[total, before]
    if_not = np.log(special.comb(total, before)) + np.column_stack([before, now]) @ np.log(sizes / sizes.sum())
    return float((if_shared - if_not).sum())


def _of_common_values(before: np.ndarray, now: np.ndarray, shared: float) -> float:
    total = before + now
    share, variance = before.sum() / total.sum(), 1 - 2 * shared / total.sum()
    squares = (before - share * total) ** 2 / (total * share * (1 - share))
    return float(-(np.log(variance) + squares * (1 / variance - 1)).sum() / 2)


def weights_of(columns: Sequence[np.ndarray]) -> np.ndarray:
    """How much of each column's evidence is its own: 1 if it is independent of the others, and 1 / k for k copies."""
    codes = [np.unique(column, return_inverse=True)[1] for column in columns]
    counts, repeats = [np.bincount(column) for column in codes], np.ones(len(codes))
    for one, other in combinations(range(len(codes)), 2):
        cells, joint = np.unique(codes[one] * len(counts[other]) + codes[other], return_counts=True)
        margins = counts[one][cells // len(counts[other])] * counts[other][cells % len(counts[other])]
        # The mean square contingency is the covariance of two columns' chi-squares, in degrees of freedom.
        freedom = np.array([len(counts[one]), len(counts[other])]) - 1
        by_chance = freedom.prod() / max(len(codes[one]) - 1, 1)
        beyond_chance = (joint**2 / margins).sum() - 1 - by_chance
        repeats[[one, other]] += np.clip(beyond_chance / np.maximum(freedom - by_chance, 1), 0, 1)
    return 1 / repeats
