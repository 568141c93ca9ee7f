"""A sequential tree synthesizer, after Reiter (2005) and synthpop (Nowok, Raab and Dibben, 2016).

Each variable is drawn from a leaf of a tree that was grown on the variables before it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from popmask.tables.encode import Encoded

_LEAF_ROWS = 20
_FEW_VALUES = 20
_OWN_COLUMN_LEVELS = 12
_CLASSES = 64


@dataclass(frozen=True)
class _Step:
    """A tree, and the source's values sorted by leaf and then by value."""

    tree: Any
    leaves: np.ndarray
    values: np.ndarray
    smooth: bool

    def draw(self, predictors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        leaves = self.tree.apply(predictors)
        first, end = np.searchsorted(self.leaves, leaves), np.searchsorted(self.leaves, leaves, side="right")
        if not self.smooth:
            return np.asarray(self.values[rng.integers(first, end)])
        # Between two neighbours in the leaf, so that values are new, ties persist and extremes are not copied.
        below = rng.integers(first, np.maximum(end - 1, first + 1))
        low, high = self.values[below], self.values[np.minimum(below + 1, end - 1)]
        return np.asarray(low + rng.random(len(leaves)) * (high - low))


@dataclass(frozen=True)
class _Variable:
    position: int
    nominal: bool
    presence: _Step | None
    value: _Step | None


@dataclass(frozen=True)
class Cart:
    _variables: list[_Variable]

    def draw(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        """Rows in the source's encoding."""
        drawn = np.full((rows, len(self._variables)), np.nan)
        predictors = np.zeros((rows, 1), dtype=np.float32)
        for variable in self._variables:
            present = variable.presence.draw(predictors, rng) == 1 if variable.presence else np.ones(rows, bool)
            if variable.value and present.any():
                drawn[present, variable.position] = variable.value.draw(predictors[present], rng)
            predictors = np.hstack([predictors, _as_predictors(drawn[:, variable.position], variable.nominal)])
        return drawn


def fit_cart(source: Encoded, quantities: list[bool], rng: np.random.Generator) -> Cart:
    """`quantities` says which variables may take values between the observed ones."""
    distinct = [len(np.unique(column)) for column in source.values.T]
    predictors = np.zeros((len(source), 1), dtype=np.float32)
    variables = []
    # Coarse variables first: they make cheap, reliable splits for the finer ones.
    for position in np.argsort(distinct, kind="stable"):
        column, nominal = source.values[:, position], source.nominal[position]
        present = ~np.isnan(column)
        smooth = quantities[position] and distinct[position] > _FEW_VALUES
        presence = None if present.all() else _grow(predictors, present.astype(float), True, False, rng)
        value = _grow(predictors[present], column[present], nominal, smooth, rng) if present.any() else None
        variables.append(_Variable(position, nominal, presence, value))
        predictors = np.hstack([predictors, _as_predictors(column, nominal)])
    return Cart(variables)


def _grow(predictors: np.ndarray, values: np.ndarray, nominal: bool, smooth: bool, rng: np.random.Generator) -> _Step:
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    settings = {"min_samples_leaf": _LEAF_ROWS, "random_state": int(rng.integers(2**31))}
    if nominal:
        tree = DecisionTreeClassifier(**settings).fit(predictors, np.minimum(values, _CLASSES).astype(int))
    else:
        tree = DecisionTreeRegressor(**settings).fit(predictors, np.searchsorted(np.sort(values), values))
    leaves = tree.apply(predictors)
    order = np.lexsort((values, leaves))
    return _Step(tree, leaves[order], values[order], smooth)


def _as_predictors(column: np.ndarray, nominal: bool) -> np.ndarray:
    ordered = np.clip(np.nan_to_num(column, nan=-np.inf), -1e30, 1e30)[:, None]
    if not nominal:
        return np.asarray(ordered.astype(np.float32))
    return np.hstack([ordered, ordered == np.arange(1, _OWN_COLUMN_LEVELS)]).astype(np.float32)
