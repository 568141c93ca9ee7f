"""What linear programs (HiGHS) can tell of suppressed cells, from all the linked tables together.

The attacker knows every published cell, which inner cells are empty, that none is negative, and that a suppressed
count is at least 1, since zeros are published. The unknowns are changes to the inner cells.
"""

from typing import Any

import numpy as np
from scipy import optimize, sparse

from popmask.tabulation.cube import Cube

_SECONDS = 60
_SLACK = 1e-6

_Rows = tuple[Any, np.ndarray]


class Attacker:
    def __init__(self, cube: Cube, is_suppressed: np.ndarray) -> None:
        self._cube, self._cells = cube, np.flatnonzero(is_suppressed)
        shown = cube.sums[np.flatnonzero(~is_suppressed)]
        is_free = np.ones(len(cube.inner), dtype=bool)
        while (alone := np.flatnonzero(shown @ is_free.astype(float) == 1)).size:  # those that follow at once
            is_free[shown[alone].indices] = False
        free = np.flatnonzero(is_free)
        self._hidden, shown, self._inner = cube.sums[self._cells][:, free], shown[:, free], cube.inner[free]
        self._shown = shown[np.flatnonzero(np.diff(shown.indptr))]
        self._floors = (cube.measure is None) - cube.values[self._cells]

    def exposed(self, needs: np.ndarray) -> np.ndarray:
        """The suppressed cells that can be recomputed, or bounded more tightly than they need.

        A count needs a move of 1 either way, and a sensitive sum its move upwards. One solution vouches for many.
        """
        cube, cells = self._cube, self._cells
        is_count, usual = cube.measure is None, np.median(cube.values[cells]) if len(cells) else 0
        wanted = np.where(needs[cells] > 0, needs[cells], 1 if is_count else _SLACK * 100 * usual) * (1 - _SLACK)
        may_fall, is_safe = is_count | (needs[cells] == 0), np.zeros(len(cells), dtype=bool)
        for at in range(len(cells)):
            for sign in (1, -1)[: 1 + may_fall[at]]:
                if not is_safe[at] and (moves := self._farthest(at, sign, wanted[at])) is not None:
                    is_safe |= np.where(may_fall, np.abs(moves), moves) >= wanted
        return np.asarray(cells[~is_safe])

    def _farthest(self, at: int, sign: int, enough: float) -> np.ndarray | None:
        """Every suppressed cell's move, in a table that fits what is published. None if the solver gives up."""
        own = self._hidden[[at]]
        if not own.nnz:
            return None
        # The cap keeps the program bounded where the totals are suppressed too.
        limits = sparse.vstack([sign * own, -self._hidden]), np.append(2 * enough + self._inner.sum(), -self._floors)
        bounds = np.column_stack([-self._inner, np.full(len(self._inner), np.inf)])
        fixed = self._shown, np.zeros(self._shown.shape[0])
        found = _solved(-sign * own.toarray()[0], limits, fixed, bounds)
        return None if found is None else np.asarray(self._hidden @ found)


def cheapest_cover(
    cube: Cube, is_suppressed: np.ndarray, is_fixed: np.ndarray, cell: int, need: float
) -> np.ndarray | None:
    """The published cells that must go too, for that one to move by so much. None if the fixed ones forbid it."""
    others, used = np.flatnonzero(~is_suppressed & (cube.values > 0)), np.flatnonzero(cube.values > 0)
    count, changes, is_count = len(cube.inner), sparse.eye_array(len(others)), cube.measure is None
    costs = np.log1p(cube.values[others] / cube.values[used].min())
    unchanged = sparse.csr_array((1, 2 * len(others)))
    equations = sparse.vstack(
        [sparse.hstack([cube.sums[others], -changes, changes]), sparse.hstack([cube.sums[[cell]], unchanged])]
    )
    floors = sparse.hstack([-cube.sums[used], sparse.csr_array((len(used), 2 * len(others)))])
    room = np.tile(np.where(is_fixed[others], 0, np.inf), 2)
    bounds = np.column_stack(
        [np.append(-cube.inner / need, np.zeros(len(room))), np.append(np.full(count, np.inf), room)]
    )
    prices, limits = np.concatenate([np.zeros(count), costs, costs]), (floors, (cube.values[used] - is_count) / need)
    targets = [np.append(np.zeros(len(others)), sign) for sign in (1, -1)[: 1 + is_count]]
    found = [own for target in targets if (own := _solved(prices, limits, (equations, target), bounds)) is not None]
    if not found:
        return None
    return np.asarray(others[min(found, key=prices.dot)[count:].reshape(2, -1).sum(axis=0) > _SLACK / 100])


def _solved(costs: np.ndarray, at_most: _Rows, exactly: _Rows, bounds: Any) -> np.ndarray | None:
    found = optimize.linprog(
        costs, at_most[0], at_most[1], exactly[0], exactly[1], bounds, options={"time_limit": _SECONDS}
    )
    return found.x if found.success else None
