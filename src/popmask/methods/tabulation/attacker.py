"""What linear programs (HiGHS) can tell of suppressed cells, from all the tables of a release together.

An outsider knows the system, every published cell, that a suppressed cell has a row, and that a published sum has as
many as the threshold. A contributor also knows their own values, and the inner cells that they are alone in.

A cell is safe from an attacker if some move of the unknowns fits all they know, and takes the cell far enough. HiGHS
works to an absolute tolerance, so each program counts in units of the move that it looks for.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import optimize, sparse

from popmask.core.errors import PopmaskError
from popmask.methods.tabulation.contributions import NOBODY
from popmask.methods.tabulation.system import System

_SECONDS = 60
_SLACK = 1e-6
# In a program's units: no cell may fall farther than the first, and a move below the second could be its error.
_FARTHEST, _FINEST = 1e4, 1e-2
# Algorithms, and whether to presolve. The first is the quickest for a move of few cells, and the last for one of many.
_ATTEMPTS: tuple[tuple[Any, bool], ...] = (("highs-ds", False), ("highs-ds", True), ("highs-ipm", True))
_EFFORT = 1e-3
_WORTH_A_ROUND = 5  # halvings of some cell's possible attackers
_OUT_OF_TIME, _INFEASIBLE = 1, 2

_Rows = tuple[Any, np.ndarray]
Group = frozenset[int]
"""Contributors who pool what they know. With none, it is an outsider."""


class UnsolvedError(PopmaskError):
    """The solver gave up, which says nothing about the cell either way."""

    def __init__(self) -> None:
        super().__init__("The solver gave up on a suppressed cell's bounds. Merge codes, or link fewer tables.")


class Attacker:
    """Every contributor and an outsider, against a pattern to which cells may be added."""

    def __init__(self, system: System, is_suppressed: np.ndarray) -> None:
        self._system = system
        self._facts = sparse.csr_array(sparse.vstack([sparse.eye_array(len(system.inner)), system.ranges]))
        self._room, self._known = self._facts @ system.inner, sparse.csr_array(self._facts @ system.parts)
        self._known_by = self._known.tocsc()
        self._suspects: dict[int, Group] = {}
        """For each cell that some move has taken far enough, those who could rule out every such move."""
        self._set_pattern(is_suppressed)
        self._prove_safe_in_bulk()

    def exposed(self) -> list[int]:
        """The suppressed cells that can be recomputed, and the sensitive ones that anyone can bound too tightly."""
        return sorted(cell for cell in self.pending() if self.breach(cell) is not None)

    def pending(self) -> list[int]:
        """The suppressed cells that are not yet shown to be safe, with those that need most first."""
        cells = [cell for cell in np.flatnonzero(self.is_suppressed).tolist() if self._suspects.get(cell, True)]
        return sorted(cells, key=lambda cell: -self._system.wanted[cell])

    def breach(self, cell: int) -> Group | None:
        """The contributor or the outsider from whom the cell is not safe, if there is one."""
        while self._suspects.get(cell, True):
            group = self._suspects.get(cell, Group()) - {self._system.owners[cell]}
            while not self._prove_safe(cell, group):  # a move that fits what a group knows fits each member too
                if len(group) <= 1:
                    return group
                group = Group(sorted(group)[: len(group) // 2])
        return None

    def cover(self, cell: int, group: Group, is_fixed: np.ndarray) -> bool:
        """Suppress the cheapest cells that make that one safe from the group. False if the fixed ones forbid it."""
        system, unit = self._system, self._system.wanted[cell]
        others, count = np.flatnonzero(~self.is_suppressed & ~is_fixed & (system.rows > 0)), len(system.inner)
        tied = sparse.vstack(
            [system.sums[np.flatnonzero(is_fixed)], system.links, system.identities, system.sums[[cell]]]
        )
        equations = _blocks([system.sums[others], -sparse.eye_array(len(others))], [tied, None])
        (bounds, room), (floors, falls) = self._limits(group, unit), self._floors(is_fixed)
        rising = sparse.vstack([system.ranges, floors]) @ sparse.eye_array(count, equations.shape[1])
        drops = _in_units((system.values - system.is_count)[others], unit)
        best = _cheapest(
            np.append(_efforts(bounds), system.prices[others]),
            (rising, np.append(room, _in_units(falls, unit))),
            equations,
            np.vstack([bounds, np.column_stack([-drops, np.full(len(others), np.inf)])]),
            self._signs(cell),
        )
        if best is None:
            return False
        is_suppressed = self.is_suppressed.copy()
        is_suppressed[others[np.abs(best[count:]) > _SLACK / 100]] = True
        is_suppressed |= system.counts @ best[:count] < -_in_units(self._spare_rows(~is_suppressed), unit) - _SLACK
        self._set_pattern(is_suppressed | (is_suppressed[system.twins] & ~is_fixed))
        self._note(best[:count], unit, group, cell)
        return True

    def _set_pattern(self, is_suppressed: np.ndarray) -> None:
        system, self.is_suppressed = self._system, is_suppressed
        shown = sparse.csr_array(
            sparse.vstack([system.sums[np.flatnonzero(~is_suppressed)], system.links, system.identities])
        )
        is_free, entries = np.ones(len(system.inner), dtype=bool), abs(shown).sign()
        while (alone := np.flatnonzero(entries @ is_free.astype(float) == 1)).size:  # those that follow at once
            is_free[entries[alone].indices] = False
        self._free = np.flatnonzero(is_free)
        floors, self._falls = self._floors(~is_suppressed)
        shown, rising = shown[:, self._free], sparse.csr_array(sparse.vstack([system.ranges, floors]))[:, self._free]
        self._binding = np.flatnonzero(np.diff(rising.indptr))
        self._shown, self._rising = shown[np.flatnonzero(np.diff(shown.indptr))], rising[self._binding]

    def _spare_rows(self, is_shown: np.ndarray) -> np.ndarray:
        """How many each cell could lose."""
        system = self._system
        return np.asarray(
            np.maximum(
                system.rows - np.where(is_shown & (system.values > 0) & ~system.is_count, system.threshold, 1), 0
            )
        )

    def _floors(self, is_shown: np.ndarray) -> _Rows:
        """The counts of rows that are not published, and how far each can fall."""
        system = self._system
        is_open = ~(system.is_count & ~self.is_suppressed)[system.twins]
        cells = np.flatnonzero(is_open & (np.diff(system.counts.indptr) > 0))
        return system.counts[cells], self._spare_rows(is_shown)[cells]

    def _limits(self, group: Group, unit: float) -> tuple[np.ndarray, np.ndarray]:
        """The bounds on each unknown's move, and how far each of the system's ranges can fall."""
        known, theirs, count = np.zeros(len(self._room)), self._known_by[:, list(group)], len(self._system.inner)
        np.maximum.at(known, theirs.indices, theirs.data)
        room, is_theirs = _in_units(self._room - known, unit), np.isin(self._system.inner_owners, list(group))
        return np.column_stack([-room[:count] * ~is_theirs, np.where(is_theirs, 0, np.inf)]), room[count:]

    def _signs(self, cell: int) -> tuple[int, ...]:
        """The directions in which a cell must be able to move: up for a sensitive sum, and either way for any other."""
        system = self._system
        may_fall = system.values[cell] > 1 if system.is_count[cell] else not system.needs[cell]
        return (1, -1) if may_fall else (1,)

    def _free_limits(self, group: Group, unit: float) -> tuple[np.ndarray, np.ndarray]:
        """`_limits` for the unknowns that the pattern leaves free, and the rows that hold them."""
        bounds, room = self._limits(group, unit)
        return bounds[self._free], np.append(room, _in_units(self._falls, unit))[self._binding]

    def _prove_safe(self, cell: int, group: Group) -> bool:
        """Look for a move that makes the cell safe from the group."""
        cell_sum, unit = self._system.sums[[cell]][:, self._free], self._system.wanted[cell]
        bounds, falls = self._free_limits(group, unit)
        for sign in self._signs(cell) if cell_sum.nnz else ():
            found = _cheapest(
                _efforts(bounds), (self._rising, falls), sparse.vstack([self._shown, cell_sum]), bounds, [sign]
            )
            if found is not None:
                self._note(np.bincount(self._free, found, len(self._system.inner)), unit, group, cell)
                return True
        return False

    def _prove_safe_in_bulk(self) -> None:
        """Spare most cells a program of their own, by moving many of like size at once."""
        system, rng, everyone = self._system, np.random.default_rng(0), range(self._known.shape[1])
        bands = np.floor(np.log(system.wanted) / -np.log(_FINEST))
        for band in np.unique(bands[self.is_suppressed]) if len(self._free) else ():
            before = np.inf
            while cells := [cell for cell in self.pending() if bands[cell] == band]:
                left = sum(np.log2(1 + len(self._suspects.get(cell, everyone))) for cell in cells)
                if before - left < _WORTH_A_ROUND:
                    break
                suspects = sorted(Group().union(*{self._suspects.get(cell, Group()) for cell in cells}))
                group, before = Group(rng.permutation(suspects)[: (len(suspects) + 1) // 2].tolist()), left
                cells = [cell for cell in cells if system.owners[cell] not in group]
                if cells:
                    self._move_many(cells, np.array([rng.choice(self._signs(cell)) for cell in cells]), group)

    def _move_many(self, cells: list[int], signs: np.ndarray, group: Group) -> None:
        """Move many cells in one program. Each has a score, up to 1: the share of its way that it goes."""
        system, count = self._system, len(self._free)
        unit, scores = system.wanted[cells].min(), np.tile([-np.inf, 1], (len(cells), 1))
        bounds, falls = self._free_limits(group, unit)
        moves = sparse.diags_array(signs * unit / system.wanted[cells]) @ system.sums[cells][:, self._free]
        rows = _blocks([-self._rising, None], [-moves, sparse.eye_array(len(cells))])
        found = _solved(
            np.append(np.zeros(count), -np.ones(len(cells))),
            (rows, np.append(falls, np.zeros(len(cells)))),
            (self._shown @ sparse.eye_array(count, rows.shape[1]), np.zeros(self._shown.shape[0])),
            np.vstack([bounds, scores]),
            _ATTEMPTS[::-1],
        )
        if found is None:  # no change at all is a solution, so this is the solver's failure
            raise UnsolvedError
        self._note(np.bincount(self._free, found[:count], len(system.inner)), unit, group)

    def _note(self, move: np.ndarray, unit: float, group: Group, *meant: int) -> None:
        """Mark the cells that a move takes far enough as safe from the group and all who cannot rule it out."""
        system = self._system
        changes = self._facts @ move
        falling = np.flatnonzero(changes < -_SLACK)
        known = self._known[falling].tocoo()
        spare = np.maximum(self._room[falling][known.row] - known.data, 0) / unit + changes[falling][known.row]
        suspects = (
            Group(np.append(known.col[spare < -_SLACK], system.inner_owners[np.abs(move) > _SLACK]).tolist())
            - group
            - {NOBODY}
        )
        moves = system.sums @ move * unit
        moves = np.where(system.is_count | (system.needs == 0), np.abs(moves), moves)
        is_far = self.is_suppressed & (system.wanted >= _FINEST * unit) & (moves >= system.wanted * (1 - _SLACK))
        narrowed = cache(suspects.intersection)  # the sets can be large, so cells share them
        for cell in {*meant, *np.flatnonzero(is_far).tolist()}:
            left = narrowed(self._suspects.get(cell, suspects))
            self._suspects[cell] = left if system.needs[cell] and left != {system.owners[cell]} else Group()


def _in_units(room: np.ndarray, unit: float) -> np.ndarray:
    return np.asarray(np.clip(room, 0, _FARTHEST * unit) / unit)


def _blocks(*rows: list[Any]) -> Any:
    return sparse.block_array(rows, format="csr")


def _efforts(bounds: np.ndarray) -> np.ndarray:
    """A small price on every move, less where there is more room, which leads the solver straight to a short one."""
    return np.asarray(_EFFORT / np.sqrt(1 - bounds[:, 0]))


def _cheapest(
    prices: np.ndarray, rising: _Rows, equations: Any, bounds: np.ndarray, signs: Sequence[int]
) -> np.ndarray | None:
    """The move that takes the last of the equations to one of the signs, and leaves the others at zero.

    The rows of `rising` may fall as far as it says. The variables are the rises, and then the falls.
    """
    costs, most = np.tile(prices, 2), np.append(bounds[:, 1], -bounds[:, 0])
    at_most, both = (sparse.hstack([-rising[0], rising[0]]), rising[1]), sparse.hstack([equations, -equations])
    targets = [np.append(np.zeros(both.shape[0] - 1), sign) for sign in signs]
    found = [
        _solved(costs, at_most, (both, target), np.column_stack([np.zeros(len(most)), most]), _ATTEMPTS)
        for target in targets
    ]
    solutions = [solution for solution in found if solution is not None]
    return np.subtract(*min(solutions, key=costs.dot).reshape(2, -1)) if solutions else None


def _solved(
    costs: np.ndarray, at_most: _Rows, exactly: _Rows, bounds: Any, attempts: Sequence[tuple[Any, bool]]
) -> np.ndarray | None:
    """The optimum, once it is seen to meet the constraints. None if nothing does, which can only make a cell unsafe."""
    for method, presolve in attempts:
        options: Any = {"time_limit": _SECONDS, "presolve": presolve}
        found = optimize.linprog(
            costs, at_most[0], at_most[1], exactly[0], exactly[1], bounds, method=method, options=options
        )
        if found.success:
            misses = (
                at_most[0] @ found.x - at_most[1],
                abs(exactly[0] @ found.x - exactly[1]),
                bounds[:, 0] - found.x,
                found.x - bounds[:, 1],
            )
            if np.concatenate(misses).max() <= _SLACK:
                return np.asarray(found.x)
        if found.status == _INFEASIBLE and not presolve:
            return None
        if found.status == _OUT_OF_TIME:
            break
    raise UnsolvedError
