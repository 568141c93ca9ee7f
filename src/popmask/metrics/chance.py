"""How large a statistic gets when two sets of rows are paired at random.

Tails are those of a Poisson variable with the statistic's variance and its largest single step. With many
small steps that is the normal tail; where rare values could coincide, it is rightly much heavier.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammainc, ndtri


def upper_tail(z: ArrayLike, step: ArrayLike) -> np.ndarray:
    """P(Z >= z), for a standardised sum whose terms are at most `step`."""
    step = np.maximum(step, 1e-3)
    rate = 1 / step**2
    return np.asarray(gammainc(rate + np.maximum(z, 0) / step, rate))


def critical_value(alpha: float, step: float) -> float:
    """The z whose upper tail is alpha."""
    low, high = 0.0, -ndtri(alpha) + 40 * step + 1
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if upper_tail(middle, step) > alpha else (low, middle)
    return float(high)


@dataclass(frozen=True)
class Measure:
    """A statistic, and the most that chance gives at the chosen level."""

    value: float
    chance: float

    @property
    def is_shown(self) -> bool:
        return self.value > self.chance


def paired_product(left: np.ndarray, right: np.ndarray, alpha: float) -> Measure:
    """The mean over rows of <left, right>, both centred, against random re-pairing of the rows."""
    rows = len(left)
    left, right = left - left.mean(axis=0), right - right.mean(axis=0)
    deviation = np.sqrt(max(np.sum((left.T @ left) * (right.T @ right)), 0) / rows**2 / max(rows - 1, 1))
    if deviation < 1e-12:
        return Measure(0.0, np.inf)
    step = np.linalg.norm(left, axis=1).max() * np.linalg.norm(right, axis=1).max() / rows / deviation
    return Measure(float(np.sum(left * right) / rows), float(deviation * critical_value(alpha, step)))
