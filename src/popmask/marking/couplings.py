"""An invertible network: a linear mix, two affine couplings (Dinh et al., 2017), and another mix.

The same code runs on NumPy arrays and on batches of torch tensors, so the map that masks is the one that was trained.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from types import ModuleType
from typing import Any

import numpy as np

_BUMPS = (-2.0, -1.2, -0.4, 0.4, 1.2, 2.0)
_BUMP_WIDTH = 0.7
_BEND = 16.0
"""Squares and products turn linear far out, at about the root of this many standard deviations."""


def terms(width: int) -> list[tuple[int, ...]]:
    """For each row of a coupling's weights, the inputs that it reads."""
    singles = [(at,) for at in range(width)]
    return [*singles, *((at, at) for at in range(width)), *combinations(range(width), 2), *singles * len(_BUMPS)]


def _features(points: Any, xp: ModuleType) -> Any:
    left, right = zip(*(term for term in terms(points.shape[-1]) if len(term) == 2), strict=True)
    damped = points / (1 + points**2 / _BEND**2) ** 0.25
    bumps = [xp.exp((points - centre) ** 2 * (-0.5 / _BUMP_WIDTH**2)) for centre in _BUMPS]
    return xp.concatenate([points, damped[..., left] * damped[..., right] / 2, *bumps], axis=-1)


@dataclass(frozen=True)
class Network:
    """Any leading axes of the weights are independent models."""

    mixes: Sequence[Any]
    """Two matrices, each with a determinant of 1."""
    couplings: Sequence[Any]
    """For each, the terms by the shifts and then the log scales. It changes none of the coordinates that it reads."""
    xp: ModuleType = np

    def forward(self, points: Any) -> tuple[Any, Any]:
        """The variables, and the log of the Jacobian."""
        points, log_jacobian = points @ self.mixes[0], 0
        for weights in self.couplings:
            shift, log_scale = self._moves(points, weights)
            points, log_jacobian = points * self.xp.exp(log_scale) + shift, log_jacobian + log_scale.sum(-1)
        return points @ self.mixes[1], log_jacobian

    def inverse(self, values: np.ndarray) -> np.ndarray:
        points = values @ np.linalg.inv(self.mixes[1])
        for weights in reversed(self.couplings):
            shift, log_scale = self._moves(points, weights)
            points = (points - shift) * np.exp(-log_scale)
        return np.asarray(points @ np.linalg.inv(self.mixes[0]))

    def _moves(self, points: Any, weights: Any) -> tuple[Any, Any]:
        moves, width = _features(points, self.xp) @ weights, points.shape[-1]
        return moves[..., :width], 2 * self.xp.tanh(moves[..., width:] / 2)
