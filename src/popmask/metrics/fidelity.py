"""How far a release's low-order distributions lie from the original's. Each error runs from 0 to 1."""

from collections.abc import Sequence
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd

from popmask.metrics.features import cell_codes
from popmask.tables.encode import Encoded

_STRONG_CORRELATION, _STRONG_ASSOCIATION = 0.5, 0.3
_BINS = 10

Names = tuple[str, ...]


def shape_errors(real: Encoded, released: Encoded) -> dict[str, float]:
    """For each column's values, the total variation of a category or the Kolmogorov-Smirnov distance of a quantity."""
    errors = {}
    for name, values, nominal in real.variables():
        left, right = (np.sort(sample[~np.isnan(sample)]) for sample in (values, released.column(name)))
        if len(left) and len(right):
            levels = np.union1d(left, right)
            differences = np.subtract(
                *(np.searchsorted(sample, levels, "right") / len(sample) for sample in (left, right))
            )
            errors[name] = float(
                np.abs(np.diff(differences, prepend=0)).sum() / 2 if nominal else np.abs(differences).max()
            )
        elif len(left) or len(right):
            errors[name] = 1.0
    return errors


def trend_errors(real: Encoded, released: Encoded, pairs: Sequence[Names]) -> dict[Names, float]:
    """The change in each pair that is strongly related in the original, or in all if none is, as in SDMetrics.

    For two quantities it is half the change in their correlation, and otherwise the total variation of their table.
    """
    nominal = dict(zip(real.names, real.nominal, strict=True))
    codes = {name: _equal_width_codes(real.column(name), released.column(name), nominal[name]) for name in real.names}
    errors, strong = {}, {}
    for pair in pairs:
        if any(nominal[name] for name in pair):
            columns = [codes[name] for name in pair]
            errors[pair] = total_variation_of(cell_codes(columns), len(real))
            is_strong = _cramers_v(*(column[: len(real)] for column in columns)) > _STRONG_ASSOCIATION
        else:
            before, after = (_correlation(*map(table.column, pair)) for table in (real, released))
            errors[pair], is_strong = abs(before - after) / 2, abs(before) > _STRONG_CORRELATION
        if is_strong:
            strong[pair] = errors[pair]
    return strong or errors


def marginal_errors(real: Encoded, released: Encoded, sets: Sequence[Names]) -> dict[Names, float]:
    """The total variation of each set's table, with quantities cut at the original's deciles."""
    both = real.stacked_on(released)
    codes = {name: decile_codes(values, nominal, real.column(name)) for name, values, nominal in both.variables()}
    return {names: total_variation_of(cell_codes([codes[name] for name in names]), len(real)) for names in sets}


def sets_of(names: Names, size: int, at_most: int, rng: np.random.Generator) -> list[Names]:
    """Every set of so many names, or a random choice of them."""
    if comb(len(names), size) <= at_most:
        return list(combinations(names, size))
    drawn = (np.sort(rng.choice(len(names), size, replace=False)) for _ in range(at_most))
    return list(dict.fromkeys(tuple(names[at] for at in chosen) for chosen in drawn))


def decile_codes(values: np.ndarray, nominal: bool, scale: np.ndarray) -> np.ndarray:
    """A code for each level or, where a quantity has many, for each decile of `scale`. Missing has its own."""
    known = scale[~np.isnan(scale)]
    if not nominal and len(known):
        distinct = np.unique(known)
        edges = distinct if len(distinct) <= _BINS else np.quantile(known, np.arange(1, _BINS) / _BINS, method="lower")
        values = np.where(np.isnan(values), np.nan, np.searchsorted(edges, values))
    return level_codes(values)


def level_codes(values: np.ndarray) -> np.ndarray:
    return np.asarray(pd.factorize(values, use_na_sentinel=False)[0])


def _equal_width_codes(real: np.ndarray, released: np.ndarray, nominal: bool) -> np.ndarray:
    """Codes for both tables, with each one's quantity cut over its own range, as SDMetrics does."""
    sides = [
        values if nominal else np.digitize(values, np.histogram_bin_edges(values[~np.isnan(values)], _BINS))
        for values in (real, released)
    ]
    return level_codes(np.concatenate(sides))


def total_variation_of(cells: np.ndarray, first: int) -> float:
    left, right = (np.bincount(side, minlength=cells.max() + 1) / len(side) for side in (cells[:first], cells[first:]))
    return float(np.abs(left - right).sum() / 2)


def _cramers_v(left: np.ndarray, right: np.ndarray) -> float:
    """Cramér's V, uncorrected. It is summed over rows, so that two columns of many levels need no table."""
    cells = cell_codes([left, right])
    counts = [np.bincount(codes) for codes in (left, right)]
    phi_squared = (np.bincount(cells)[cells] / (counts[0][left] * counts[1][right])).sum() - 1
    return float(np.sqrt(max(phi_squared, 0) / max(min(int(np.count_nonzero(margin)) for margin in counts) - 1, 1)))


def _correlation(left: np.ndarray, right: np.ndarray) -> float:
    both = ~np.isnan(left + right)
    left, right = left[both], right[both]
    return float(np.corrcoef(left, right)[0, 1]) if len(left) and np.ptp(left) and np.ptp(right) else 0.0
