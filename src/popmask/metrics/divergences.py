"""Distances between two populations, from samples of them as points. `normals` has the same from parameters."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from popmask.core.errors import PopmaskError
from popmask.metrics.features import squared_distances, standardised

_DIRECTIONS = 200
_CURVED_AXES = 8
_LANDMARKS = 32
_GREATEST_LOG_RATIO = 6


def wasserstein(left: np.ndarray, right: np.ndarray, p: float = 2) -> float:
    """The exact Wasserstein distance of the samples. It overstates their populations', more so in many dimensions."""
    from ot import emd2

    with warnings.catch_warnings(action="ignore"):
        cost, log = emd2([], [], cdist(left, right) ** p, numItermax=100 * len(left) * len(right), log=True)
    if log["warning"]:
        raise PopmaskError("The transport plan for a Wasserstein distance did not converge.")
    return float(cost ** (1 / p))


def sliced_wasserstein(left: np.ndarray, right: np.ndarray, rng: np.random.Generator, p: float = 2) -> float:
    from ot import sliced_wasserstein_distance

    seed = np.random.RandomState(rng.integers(2**31))  # given a number, POT would seed a generator that threads share
    return float(sliced_wasserstein_distance(left, right, n_projections=_DIRECTIONS, p=p, seed=seed))


def energy(left: np.ndarray, right: np.ndarray) -> float:
    """The energy distance, exact and unbiased, in time that grows with the product of the sizes."""
    within = [np.sqrt(squared_distances(side, side)).sum() / len(side) / (len(side) - 1) for side in (left, right)]
    return float(2 * np.sqrt(squared_distances(left, right)).mean() - sum(within))


@dataclass(frozen=True)
class DensityRatio:
    """log(p / q) at each sample's rows, from a classifier that did not see them.

    Each distance is a bound that the true ratio attains, so they err towards zero, and chance can take them below it.
    """

    left: np.ndarray
    right: np.ndarray

    @classmethod
    def of(cls, left: np.ndarray, right: np.ndarray, rng: np.random.Generator) -> "DensityRatio":
        from sklearn.linear_model import LogisticRegression

        features, is_left = _features(np.vstack([left, right]), rng), np.arange(len(left) + len(right)) < len(left)
        halves, logs = np.arange(len(features)) % 2 == 0, np.empty(len(features))
        for trained in halves, ~halves:
            model = LogisticRegression(C=0.02, class_weight="balanced", solver="newton-cholesky", tol=1e-3)
            logs[~trained] = model.fit(features[trained], is_left[trained]).decision_function(features[~trained])
        logs = logs.clip(-_GREATEST_LOG_RATIO, _GREATEST_LOG_RATIO)
        return cls(logs[is_left], logs[~is_left])

    def kullback_leibler(self) -> float:
        """KL(p ‖ q), by the bound of Donsker and Varadhan."""
        return float(self.left.mean() - np.log(np.exp(self.right).mean()))

    def bhattacharyya(self) -> float:
        return float(-np.log(np.exp(-self.left / 2).mean() * np.exp(self.right / 2).mean()) / 2)

    def hellinger(self) -> float:
        square = -np.expm1(-self.bhattacharyya())
        return float(np.sign(square) * np.sqrt(abs(square)))

    def total_variation(self) -> float:
        return float((self.left > 0).mean() - (self.right > 0).mean())


def _features(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Quadratic terms, which make the ratio of two normals exact, and local bumps for what is not normal."""
    centred = points - points.mean(axis=0)
    leading = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -_CURVED_AXES:]
    first, second = np.triu_indices(leading.shape[1])
    squares = squared_distances(centred, centred[rng.choice(len(centred), _LANDMARKS)])
    bumps = np.exp(-2 * squares / (squares.mean() or 1))
    return standardised(np.hstack([centred, leading[:, first] * leading[:, second], bumps]))
