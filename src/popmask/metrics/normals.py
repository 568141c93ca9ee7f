"""Distances between two normal distributions, from their parameters.

Frey et al. print three of these, as equations 9 to 11. Their ninth is the square of `wasserstein`, their tenth lacks
the half before the trace, and their eleventh has one root too many.
"""

from dataclasses import dataclass

import numpy as np
from scipy.integrate import quad
from scipy.special import ndtri
from scipy.stats import multivariate_normal, qmc

_NODES = 2**14


@dataclass(frozen=True)
class Normal:
    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def centred(cls, covariance: np.ndarray) -> "Normal":
        return cls(np.zeros(len(covariance)), covariance)

    def masked(self, matrix: np.ndarray, marked: int) -> "Normal":
        """With the first `marked` variables of z = matrix x made independent of the rest."""
        is_marked, undo = np.arange(len(matrix)) < marked, np.linalg.inv(matrix)
        kept = (matrix @ self.covariance @ matrix.T) * (is_marked[:, None] == is_marked)
        return Normal(self.mean, undo @ kept @ undo.T)


def wasserstein(left: Normal, right: Normal) -> float:
    """The Wasserstein distance of order 2: the root of |m - m'|² + tr(C + C' - 2 (C^½ C' C^½)^½)."""
    from ot.gaussian import bures_wasserstein_distance

    return float(bures_wasserstein_distance(left.mean, right.mean, left.covariance, right.covariance))


def sliced_wasserstein(left: Normal, right: Normal) -> float:
    """The sliced Wasserstein distance of order 2, by quadrature over the directions' closed forms."""
    directions = _normal_nodes(len(left.mean))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    first, second = (np.sqrt((directions @ side.covariance * directions).sum(axis=1)) for side in (left, right))
    return float(np.sqrt(np.mean((directions @ (left.mean - right.mean)) ** 2 + (first - second) ** 2)))


def energy(left: Normal, right: Normal) -> float:
    """2 E|X - Y| - E|X - X'| - E|Y - Y'|."""
    between = _mean_length(Normal(left.mean - right.mean, left.covariance + right.covariance))
    return 2 * between - sum(_mean_length(Normal.centred(2 * side.covariance)) for side in (left, right))


def kullback_leibler(left: Normal, right: Normal) -> float:
    """KL(left ‖ right)."""
    difference, ratio = left.mean - right.mean, np.linalg.solve(right.covariance, left.covariance)
    shift = difference @ np.linalg.solve(right.covariance, difference)
    return float(np.trace(ratio) - len(difference) - np.linalg.slogdet(ratio)[1] + shift) / 2


def bhattacharyya(left: Normal, right: Normal) -> float:
    """-log of the integral of √(p q)."""
    difference, middle = left.mean - right.mean, (left.covariance + right.covariance) / 2
    volumes = [np.linalg.slogdet(covariance)[1] for covariance in (middle, left.covariance, right.covariance)]
    return float(difference @ np.linalg.solve(middle, difference) / 8 + (2 * volumes[0] - volumes[1] - volumes[2]) / 4)


def hellinger(left: Normal, right: Normal) -> float:
    return float(np.sqrt(max(-np.expm1(-bhattacharyya(left, right)), 0)))


def total_variation(left: Normal, right: Normal) -> float:
    """The mean of max(0, 1 - q / p) under p, by quadrature to about three digits. There is no closed form."""
    nodes = left.mean + _normal_nodes(len(left.mean)) @ np.linalg.cholesky(left.covariance).T
    first, second = (multivariate_normal(side.mean, side.covariance).logpdf(nodes) for side in (left, right))
    return float(np.mean(-np.expm1(np.minimum(second - first, 0))))


def _mean_length(normal: Normal) -> float:
    """E|X|, from |x| = ∫ (1 - exp(-t²|x|²)) / t² dt / √π and the transform of a quadratic form."""
    variances, axes = np.linalg.eigh(normal.covariance)
    squares = (normal.mean @ axes) ** 2
    scale = np.sqrt(variances.sum() + squares.sum())

    def integrand(root: float) -> float:
        rate = (root / scale) ** 2
        widened = 2 * rate * variances
        return float(-np.expm1(-np.sum(np.log1p(widened) / 2 + rate * squares / (1 + widened))) / root**2)

    return float(scale * quad(integrand, 0, np.inf)[0] / np.sqrt(np.pi))


def _normal_nodes(dimensions: int) -> np.ndarray:
    return np.asarray(ndtri(qmc.Sobol(dimensions, rng=0).random(_NODES).clip(1e-12)))
