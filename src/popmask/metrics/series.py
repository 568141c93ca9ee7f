"""Statistics of many short or long series. Each series' values stand together and in order, beside their owners."""

import numpy as np

from popmask.metrics.features import cell_codes
from popmask.metrics.fidelity import decile_codes, total_variation_of

Series = tuple[np.ndarray, np.ndarray]
"""Values, and the owner of each."""

_FEW_COUNTS, _FEWEST_PAIRS = 20, 3


def autocorrelations(values: np.ndarray, owners: np.ndarray) -> tuple[float, float]:
    """The correlation of neighbours: pooled over all series, and as the mean of each series' own.

    Lasting differences between series raise the first, and only their movement shows in the second.
    """
    at = np.flatnonzero((np.diff(owners) == 0) & ~np.isnan(np.diff(values)))
    pooled, within = (_mean_correlation(values[at], values[at + 1], groups) for groups in (0 * at, owners[at]))
    return pooled, within


def _mean_correlation(left: np.ndarray, right: np.ndarray, groups: np.ndarray) -> float:
    _, firsts, groups, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    left, right = (side - side[firsts][groups] for side in (left, right))  # so that a constant is exactly 0
    left, right = (side - (np.bincount(groups, side) / sizes)[groups] for side in (left, right))
    spreads = np.sqrt(np.bincount(groups, left**2)) * np.sqrt(np.bincount(groups, right**2))
    varies = (spreads > 0) & (sizes >= _FEWEST_PAIRS)
    return float(np.mean(np.bincount(groups, left * right)[varies] / spreads[varies])) if varies.any() else np.nan


def transition_distance(real: Series, released: Series, is_nominal: bool) -> float:
    """The total variation of the table of one value by the next. A quantity is cut at the real deciles."""
    codes = decile_codes(np.append(real[0], released[0]), is_nominal, real[0])
    before, after = (np.flatnonzero(np.diff(owners) == 0) for _, owners in (real, released))
    if not (len(before) and len(after)):
        return 1.0 if len(before) or len(after) else np.nan
    at = np.append(before, after + len(real[0]))
    return total_variation_of(cell_codes([codes[at], codes[at + 1]]), len(before))


def count_distance(real: np.ndarray, released: np.ndarray) -> float:
    """The total variation of two samples of counts: count by count or, where there are many, by the real deciles."""
    both = np.append(real, released)
    codes = both if len(np.unique(real)) <= _FEW_COUNTS else decile_codes(1.0 * both, False, 1.0 * real)
    return total_variation_of(codes, len(real))
