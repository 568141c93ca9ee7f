"""Holding a survey's weighted totals and shares while its values change places.

Dealing at random leaves them off by sampling error. Random exchanges, each kept if it brings them nearer, remove that.
They never remove more than chance could have put there, since that would be to restore a link to the weights.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from popmask.marking.donors import levels_of
from popmask.marking.pairing import shuffled_within
from popmask.tables.encode import Encoder

_TOLERANCE = 0.001
_BINS, _FEW_VALUES = 10, 25
_FEWEST_HOLDERS = 10
_ROWS_A_TOTAL = 10
_MOST_TOTALS = 200
_CHANCE = 3.0
_DOMINANT = 0.02
_ROUNDS, _PROPOSALS = 150, 4000


class Totals:
    """The weighted totals of one group's quantities and levels, each in units of the error that it may have."""

    def __init__(self, values: pa.Table, cells: np.ndarray, weights: np.ndarray) -> None:
        """`weights` has a column for each way of weighting the rows, the survey's own first."""
        self._cells = pd.factorize(cells)[0]
        self._weights = weights / np.maximum(weights.sum(axis=0), 1e-300)
        amounts, levels = [], []
        for _, column, nominal in Encoder(values).encode(values).variables():
            filled, is_code = np.nan_to_num(column), nominal or len(pd.unique(column)) <= _FEW_VALUES
            if not nominal and np.count_nonzero(filled) >= _FEWEST_HOLDERS:
                size = max(abs(self._weights[:, 0] @ filled), 0.1 * self._weights[:, 0] @ np.abs(filled), 1e-300)
                amounts.append(filled / size)
            codes = levels_of(column, is_code, _BINS)
            levels.append(sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1))))
        quantities = np.array(amounts).reshape(len(amounts), len(cells)).T
        features = sparse.hstack([sparse.csr_array(quantities), *levels], format="csr")
        self._features: Any = features[:, : min(_MOST_TOTALS, len(cells) // _ROWS_A_TOTAL)] / _TOLERANCE
        # To place a value or a weight that outweighs the rest by the totals would be to put it back.
        self._is_dominant_value = (np.abs(quantities) > _dominant(np.abs(quantities))).any(axis=1)
        self._is_dominant_weight = (self._weights > _dominant(self._weights)).any(axis=1)
        # Two weights that are nearly the same may differ by a free variable, so each is held by what it adds.
        centred = self._weights - pd.DataFrame(self._weights).groupby(self._cells).transform("mean").to_numpy()
        for at in range(1, weights.shape[1]):
            slopes = np.linalg.lstsq(centred[:, :at], centred[:, at], rcond=1e-6)[0]
            for matrix in centred, self._weights:
                matrix[:, at] -= matrix[:, :at] @ slopes

    def depend_on_the_weights(self) -> bool:
        """Whether weighting moves any of them further than chance would."""
        rows = np.arange(len(self._cells))
        expected, deviations = self._by_chance(rows, rows)
        return bool((np.abs(self._of(rows, rows) - expected) > _CHANCE * deviations + 1e-6)[:, :1].any())

    def calibrated(self, takers: np.ndarray, donors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The same donors after exchanges inside the cells. Takers are each of the rows once."""
        donors, everyone = donors.copy(), np.arange(len(self._cells))
        movable = np.flatnonzero(~(self._is_dominant_weight[takers] | self._is_dominant_value[donors]))
        if len(movable) < 2 * _ROWS_A_TOTAL:
            return donors
        fixed = self._of(takers, donors) - self._of(takers[movable], donors[movable])
        expected, deviations = self._by_chance(takers[movable], donors[movable])
        wanted = self._of(everyone, everyone) - fixed - expected
        is_held = np.abs(wanted) <= _CHANCE * deviations
        is_held[:, 0] = True
        goals = expected + np.clip(wanted, -_CHANCE * deviations, _CHANCE * deviations)
        errors = (self._of(takers[movable], donors[movable]) - goals)[is_held]
        for _ in range(_ROUNDS):
            if not (np.abs(errors) > 1).any():
                break
            some = movable[rng.choice(len(movable), min(len(movable), _PROPOSALS) // 2 * 2, replace=False)]
            pairs = some[shuffled_within(self._cells[takers[some]], rng)].reshape(-1, 2)
            pairs = rng.permutation(pairs[np.equal(*self._cells[takers[pairs]].T)])
            left, right = pairs.T
            moved = (self._features[donors[right]] - self._features[donors[left]]).toarray()
            totals, weightings = np.nonzero(is_held)
            changes = moved[:, totals] * (self._weights[takers[left]] - self._weights[takers[right]])[:, weightings]
            helpful = np.flatnonzero(_loss(errors + changes) < _loss(errors))
            after = errors + np.cumsum(np.vstack([0 * errors, changes[helpful]]), axis=0)
            count = int(_loss(after).argmin())
            kept, errors = pairs[helpful[:count]], after[count]
            donors[kept] = donors[kept[:, ::-1]]
        return donors

    def _of(self, takers: np.ndarray, donors: np.ndarray) -> np.ndarray:
        """Totals by weightings."""
        return np.asarray(self._features[donors].T @ self._weights[takers])

    def _by_chance(self, takers: np.ndarray, donors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The totals' means and standard deviations, were these donors dealt at random inside the cells."""
        cells = self._cells[takers]
        members: Any = sparse.csc_array((np.ones(len(cells)), cells, np.arange(len(cells) + 1)))
        sizes = np.maximum(np.bincount(cells), 1)[:, None]
        features, weights = self._features[donors], self._weights[takers]
        sums, weight_sums = (members @ features).toarray(), members @ weights
        spreads = np.maximum((members @ features.power(2)).toarray() - sums**2 / sizes, 0)
        weight_spreads = np.maximum(members @ weights**2 - weight_sums**2 / sizes, 0)
        return (sums / sizes).T @ weight_sums, np.sqrt((spreads / np.maximum(sizes - 1, 1)).T @ weight_spreads)


def _loss(errors: np.ndarray) -> np.ndarray:
    """An error well inside its tolerance is left to chance."""
    return np.asarray((np.maximum(np.abs(errors) - 0.5, 0) ** 2).sum(axis=-1))


def _dominant(sizes: np.ndarray) -> np.ndarray:
    """For each column, the size from which one row outweighs the rest."""
    return np.asarray(sizes.sum(axis=0) * np.maximum(_DOMINANT, 10 / np.maximum(np.count_nonzero(sizes, axis=0), 1)))
