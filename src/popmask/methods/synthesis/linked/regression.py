"""Ridge regressions that are cross-fitted by unit, so that they gain nothing by recognising one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from popmask.methods.synthesis.linked.scales import UNITS_IN_A_LEAF
from popmask.metrics.features import standardised

_TERMS, _FOLDS = 150, 5
_PENALTIES = 0.01, 0.1, 1, 10, 100, 1000, 100_000
_BANDS, _ROWS_IN_A_BAND = 3, 200
_REWEIGHTINGS, _ORDINARY_ERROR = 2, 2


@dataclass(frozen=True)
class Lags:
    """The positions, among the predictors, of a series' own past."""

    levels: Sequence[int]
    movement: int
    """The mean size of its steps so far."""


def has_enough_units(units: np.ndarray) -> bool:
    """Whether some rows are of five units or more, none of which has over half of them."""
    sizes = np.unique(units, return_counts=True)[1]
    return bool(len(sizes) >= UNITS_IN_A_LEAF and 2 * sizes.max() <= len(units))


def most_related(known: np.ndarray, outcomes: np.ndarray, count: int) -> np.ndarray:
    if known.shape[1] <= count:
        return np.arange(known.shape[1])
    related = np.abs(standardised(known).T @ standardised(outcomes)).max(axis=1)
    return np.sort(np.argsort(-related, kind="stable")[:count])


class Regression:
    """`fitted` has the predictions for the source's rows, each from the folds that lack its unit."""

    def __init__(
        self,
        known: np.ndarray,
        outcomes: np.ndarray,
        units: np.ndarray,
        rng: np.random.Generator,
        unshrunk: Sequence[int] = (),
        reweightings: int = 0,
    ) -> None:
        """Reweighting gives Huber's estimate, so that a few wild rows do not put noise into all the others."""
        self._terms = np.union1d(most_related(known, outcomes, _TERMS), unshrunk).astype(np.int64)
        design, weights = np.column_stack([np.ones(len(known)), known[:, self._terms]]), np.ones(len(known))
        shrunk = np.diag(np.append(0, np.where(np.isin(self._terms, unshrunk), 0, 1)))
        index, self.fitted = np.unique(units, return_inverse=True)[1], np.empty(outcomes.shape)
        fold_of = rng.permutation(index.max() + 1)[index] % _FOLDS
        folds = [np.flatnonzero(fold_of == fold) for fold in np.unique(fold_of)]
        for _ in range(1 + reweightings):
            weighted = [design[rows].T * weights[rows] for rows in folds]
            products = np.array([left @ design[rows] for left, rows in zip(weighted, folds, strict=True)])
            moments = np.array([left @ outcomes[rows] for left, rows in zip(weighted, folds, strict=True)])
            others = products.sum(axis=0) - products + _PENALTIES[0] * np.eye(len(shrunk))
            tried = [np.linalg.solve(others + each * shrunk, moments.sum(axis=0) - moments) for each in _PENALTIES]
            slopes = tried[int(np.argmin([np.sum(each * (products @ each - 2 * moments)) for each in tried]))]
            for rows, own in zip(folds, slopes, strict=True):
                self.fitted[rows] = design[rows] @ own
            errors = np.abs(outcomes - self.fitted)[:, 0] + 1e-9
            weights = np.minimum(_ORDINARY_ERROR * np.median(errors) / errors, 1)
        self._slopes = slopes.mean(axis=0)

    def __call__(self, known: np.ndarray) -> np.ndarray:
        return np.asarray(self._slopes[0] + known[:, self._terms] @ self._slopes[1:])


class Regimes:
    """A regression for each band of how much a series has moved so far. Calm series and wild ones behave otherwise."""

    def __init__(
        self, known: np.ndarray, scores: np.ndarray, units: np.ndarray, rng: np.random.Generator, lags: Lags | None
    ) -> None:
        self._movement = lags.movement if lags else 0
        for count in range(_BANDS if lags else 1, 0, -1):
            self._cuts = np.quantile(known[:, self._movement], np.arange(1, count) / count)
            bands = self._bands(known)
            if all(len(rows) >= _ROWS_IN_A_BAND and has_enough_units(units[rows]) for rows in bands):
                break
        self.fitted, self._regressions = np.empty(scores.shape), []
        for rows in bands:
            regression = Regression(
                known[rows], scores[rows], units[rows], rng, lags.levels if lags else (), _REWEIGHTINGS
            )
            self.fitted[rows] = regression.fitted
            self._regressions.append(regression)

    def __call__(self, known: np.ndarray) -> np.ndarray:
        predictions = np.empty((len(known), 1))
        for rows, regression in zip(self._bands(known), self._regressions, strict=True):
            predictions[rows] = regression(known[rows])
        return predictions

    def _bands(self, known: np.ndarray) -> list[np.ndarray]:
        bands = np.searchsorted(self._cuts, known[:, self._movement])
        return [np.flatnonzero(bands == band) for band in range(len(self._cuts) + 1)]
