"""The rules that say which cells must not be published, and how uncertain each must stay."""

from dataclasses import dataclass

import numpy as np

from popmask.core.errors import InputError
from popmask.methods.tabulation.contributions import Contributions

_ROOM_OF_A_SMALL_CELL = 0.1


@dataclass(frozen=True)
class Rules:
    threshold: int
    dominance: tuple[int, float] | None
    p: float | None

    def needs(self, cube: Contributions) -> np.ndarray:
        """For each cell, how far above its value an attacker's bound must stay. It is 0 for a safe one."""
        are_few = (cube.contributors > 0) & (cube.contributors < self.threshold)
        if cube.measure is None:
            return are_few.astype(float)
        if (cube.amounts < 0).any():
            raise InputError(
                f"cell_suppression: '{cube.measure}' has negative values, for which its rules do not hold."
            )
        count, percent = self.dominance or (1, 0)
        largest, needs = cube.largest(max(count, 2)), [are_few * _ROOM_OF_A_SMALL_CELL * cube.values]
        if cube.is_counted and cube.amounts.any():
            # Beside a count, a zero no longer passes for an empty cell.
            are_few_zeros = (cube.values == 0) & (self.needs(cube.counts) > 0)
            needs.append(are_few_zeros * cube.amounts[cube.amounts > 0].min())
        if self.dominance:
            needs.append(100 / percent * largest[:, :count].sum(axis=1) - cube.values)
        if self.p:
            needs.append(self.p / 100 * largest[:, 0] - (cube.values - largest[:, :2].sum(axis=1)))
        greatest = np.max(needs, axis=0)
        return np.asarray(np.where(greatest > 1e-9 * cube.values, greatest, 0))
