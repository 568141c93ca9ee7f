"""Linked tables as sums of the same unknowns, which is how both suppression and its audit see them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import sparse

from popmask.marking.pairing import first_rows
from popmask.methods.tabulation.cube import Cube
from popmask.metrics.frequencies import classes_of

_MOST_JOINT = 1500

_Columns = frozenset[int]


@dataclass(frozen=True)
class Unknowns:
    homes: list[np.ndarray]
    """For each block of unknowns, each row's place in it. The blocks lie end to end."""
    sums: list[sparse.csr_array]
    """For each cube, its cells by unknowns."""
    links: sparse.csr_array
    """Combinations of them that are zero."""


def unknowns_of(cubes: Sequence[Cube]) -> Unknowns:
    """The inner cells of all dimensions together or, where those are many, of smaller blocks that lose no bound."""
    leaves = np.column_stack([dimension.leaves for dimension in cubes[0].dimensions.values()])

    def homes_in(columns: _Columns) -> np.ndarray:
        return classes_of(leaves[:, sorted(columns)])

    tables, joint = (
        [_columns(cube, cells) for cube in cubes for cells in cube.tables.values()],
        frozenset(range(leaves.shape[1])),
    )
    blocks = [joint] if homes_in(joint).max() < _MOST_JOINT else _blocks(tables)
    homes = [homes_in(block) for block in blocks]
    firsts = [first_rows(places) for places in homes]
    starts = np.cumsum([0, *map(len, firsts)])

    def placed(matrix: sparse.csr_array, block: int) -> sparse.csr_array:
        return sparse.csr_array(matrix @ sparse.eye_array(len(firsts[block]), starts[-1], k=starts[block]))

    def holder(columns: _Columns) -> int:
        return next(at for at, block in enumerate(blocks) if columns <= block)

    links = [sparse.csr_array((0, starts[-1]))]
    for at in range(1, len(blocks)):
        shared = blocks[at] & frozenset().union(*blocks[:at])
        margins = homes_in(shared)
        ours, theirs = (placed(_grouping(margins[firsts[side]]), side) for side in (at, holder(shared)))
        links.append(ours - theirs)
    sums = []
    for cube in cubes:
        listed = [(cells, holder(_columns(cube, cells))) for cells in cube.tables.values()]
        every = sparse.vstack([placed(cube.sums[cells][:, cube.homes[firsts[at]]], at) for cells, at in listed])
        sums.append(sparse.csr_array(every)[first_rows(np.concatenate(list(cube.tables.values())))])
    return Unknowns(homes, sums, sparse.csr_array(sparse.vstack(links)))


def _columns(cube: Cube, cells: np.ndarray) -> _Columns:
    return frozenset(np.flatnonzero(cube.cells[cells].any(axis=0)).tolist())


def _blocks(tables: list[_Columns]) -> list[_Columns]:
    """Sets of columns, each of which meets those before it within a single one.

    Tables that agree on such margins always come from some joint table. Those that remain form cycles, for which that
    does not hold, so they are one block.
    """
    left, ears = [table for table in dict.fromkeys(tables) if not any(table < other for other in tables)], []

    def ear() -> _Columns | None:
        for table, other in permutations(left, 2):
            if all(table & third <= other for third in left if third != table):
                return table
        return None

    while (found := ear()) is not None:
        left.remove(found)
        ears.append(found)
    return [frozenset().union(*left), *reversed(ears)]


def _grouping(groups: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
