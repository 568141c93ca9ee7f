"""A continuous, roughly normal stand-in for mixed data, for models that move points about."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from popmask.tables.encode import Encoded

_FEW_VALUES = 20
_LARGEST_TIE = 0.1
_FEWEST_RECORDS = 3


@dataclass(frozen=True)
class _Standardised:
    mean: float
    deviation: float

    def lift(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.asarray((values - self.mean) / self.deviation)

    def lower(self, latent: np.ndarray) -> np.ndarray:
        return np.asarray(latent * self.deviation + self.mean)


@dataclass(frozen=True)
class _Stepped:
    """Each value owns a slice of the normal distribution as wide as its share."""

    levels: np.ndarray
    edges: np.ndarray
    shown: np.ndarray
    """What each slice gives back."""

    @classmethod
    def of(cls, values: np.ndarray, *, is_quantity: bool = False) -> "_Stepped":
        levels, counts = np.unique(values, return_counts=True)
        shown = _without_rare_values(levels, counts) if is_quantity else levels
        return cls(levels, np.concatenate([[0], np.cumsum(counts) / len(values)]), shown)

    def lift(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        level = np.minimum(np.searchsorted(self.levels, values), len(self.levels) - 1)
        return np.asarray(ndtri(np.clip(rng.uniform(self.edges[level], self.edges[level + 1]), 1e-9, 1 - 1e-9)))

    def lower(self, latent: np.ndarray) -> np.ndarray:
        return np.asarray(self.shown[np.searchsorted(self.edges[1:-1], ndtr(latent))])


def _without_rare_values(levels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A value of one or two records becomes the nearest common one of a short scale, or else a point beside it."""
    is_common = counts >= _FEWEST_RECORDS
    if counts.sum() < _FEWEST_RECORDS:
        return np.full(len(levels), np.nan)
    if len(levels) <= _FEW_VALUES and counts[is_common].sum() > counts.sum() / 2:
        return np.asarray(levels[is_common][np.abs(levels[:, None] - levels[is_common]).argmin(axis=1)])
    between = (levels[1:] + levels[:-1]) / 2
    between = np.append(between, between[-1:]) if len(between) else levels
    # The ends stop short of the two most extreme records.
    ends = np.searchsorted(np.cumsum(counts), [_FEWEST_RECORDS, counts.sum() + 1 - _FEWEST_RECORDS])
    low, high = np.sort(between[[ends[0], max(ends[1] - 1, 0)]])
    low, high = levels[is_common].min(initial=low), levels[is_common].max(initial=high)
    return np.where(is_common, levels, between.clip(low, high))


class LatentSpace:
    """One coordinate for each variable, and one more for each that has missing values."""

    def __init__(self, source: Encoded, quantities: list[bool]) -> None:
        self._variables = len(source.names)
        self._values: dict[int, _Standardised | _Stepped] = {}
        self._missingness: dict[int, _Stepped] = {}
        for position, column in enumerate(source.values.T):
            is_missing = np.isnan(column)
            if is_missing.all():
                continue
            if is_missing.any():
                self._missingness[position] = _Stepped.of(is_missing)
            present = column[~is_missing]
            steps = _Stepped.of(present, is_quantity=quantities[position])
            is_smooth = len(steps.levels) > _FEW_VALUES and np.diff(steps.edges).max() < _LARGEST_TIE
            is_continuous = quantities[position] and is_smooth
            self._values[position] = _Standardised(present.mean(), present.std()) if is_continuous else steps

    @property
    def _scales(self) -> list[_Standardised | _Stepped]:
        return [*self._values.values(), *self._missingness.values()]

    @property
    def width(self) -> int:
        return len(self._scales)

    @property
    def is_discrete(self) -> np.ndarray:
        """Which coordinates stand for a few values, or for whether a value is missing."""
        return np.array([isinstance(scale, _Stepped) and len(scale.levels) <= _FEW_VALUES for scale in self._scales])

    def standard_normal(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and spread, in this space, of N(0, I) in the continuous variables' own units."""
        means, deviations = np.transpose(
            [(s.mean, s.deviation) if isinstance(s, _Standardised) else (0, 1) for s in self._scales]
        )
        return -means / deviations, 1 / deviations

    def lift(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        is_missing = np.isnan(values)
        columns = [
            np.where(is_missing[:, position], rng.normal(size=len(values)), scale.lift(values[:, position], rng))
            for position, scale in self._values.items()
        ]
        columns += [scale.lift(is_missing[:, position], rng) for position, scale in self._missingness.items()]
        return np.column_stack(columns)

    def lower(self, latent: np.ndarray) -> np.ndarray:
        values = np.full((len(latent), self._variables), np.nan)
        columns = iter(latent.T)
        for position, scale in self._values.items():
            values[:, position] = scale.lower(next(columns))
        for position, scale in self._missingness.items():
            values[scale.lower(next(columns)), position] = np.nan
        return values
