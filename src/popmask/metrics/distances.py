"""Distances between two samples."""

import numpy as np

from popmask.metrics.chance import Measure
from popmask.tables.encode import Encoded

_DIRECTIONS = 48


def kolmogorov_smirnov(left: np.ndarray, right: np.ndarray, alpha: float) -> Measure:
    """The largest gap between two distribution functions, with Smirnov's bound on chance."""
    left, right = np.sort(left), np.sort(right)
    points = np.concatenate([left, right])
    gaps = np.searchsorted(left, points, "right") / len(left) - np.searchsorted(right, points, "right") / len(right)
    return Measure(float(np.abs(gaps).max()), _deviation_bound(len(left), len(right), alpha / 2))


def total_variation(left: np.ndarray, right: np.ndarray, alpha: float) -> Measure:
    """Half the summed difference between the shares of each code. Chance is its mean plus McDiarmid's bound."""
    left, right = left.astype(np.int64), right.astype(np.int64)
    levels = max(left.max(), right.max()) + 1
    counts = np.bincount(left, minlength=levels), np.bincount(right, minlength=levels)
    pooled = (counts[0] + counts[1]) / (len(left) + len(right))
    usual = np.sqrt(2 / np.pi * pooled * (1 - pooled) * (1 / len(left) + 1 / len(right))).sum() / 2
    distance = np.abs(counts[0] / len(left) - counts[1] / len(right)).sum() / 2
    return Measure(float(distance), float(usual) + _deviation_bound(len(left), len(right), alpha))


def energy_distance(left: Encoded, right: Encoded, scale: Encoded, rng: np.random.Generator) -> float:
    """2 E|X - Y| - E|X - X'| - E|Y - Y'|, with numbers standardised by `scale` and categories one-hot.

    It equals √(π/2) times the mean one-dimensional distance along normal directions, which takes n log n time.
    """
    both = left.stacked_on(right)
    projected = np.zeros((_DIRECTIONS, len(both)))
    for name, values, nominal in both.variables():
        gaps = np.isnan(values)
        if nominal:
            codes = np.where(gaps, 0, values + 1).astype(np.int64)
            projected += rng.normal(size=(_DIRECTIONS, codes.max() + 1))[:, codes]
            continue
        known = scale.column(name)[~np.isnan(scale.column(name))]
        centre, deviation = (known.mean(), known.std() or 1) if len(known) else (0, 1)
        projected += rng.normal(size=(_DIRECTIONS, 2)) @ np.array(
            [np.where(gaps, 0, values - centre) / deviation, gaps]
        )
    weights = np.concatenate([np.full(len(left), 1 / len(left)), np.full(len(right), -1 / len(right))])
    total = 0.0
    for line in projected:
        order = np.argsort(line)
        total += 2 * np.cumsum(weights[order])[:-1] ** 2 @ np.diff(line[order])
    return float(np.sqrt(np.pi / 2) * total / _DIRECTIONS)


def _deviation_bound(left_rows: int, right_rows: int, alpha: float) -> float:
    return float(np.sqrt(np.log(1 / alpha) / 2 * (1 / left_rows + 1 / right_rows)))
