"""The two samples that a paired generator learns from."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Samples:
    """Rows by factors, in random order. Each factor is a function of the one variable that owns it."""

    source: np.ndarray
    target: np.ndarray
    owners: np.ndarray
    variables: int
    rng: np.random.Generator

    @property
    def kept_links(self) -> np.ndarray:
        """For each pair of variables, how much nearer the target's covariances lie to the source's than to 0."""
        usual, seen = (side.T @ side / len(side) for side in (self.source, self.target))
        owned = np.eye(self.variables)[self.owners]
        return np.asarray(owned.T @ ((2 * seen - usual) * usual) @ owned * (1 - np.eye(self.variables)))
