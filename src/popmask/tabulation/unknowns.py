"""Linked tables as linear equations, which is how both suppression and its audit see them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from popmask.marking.pairing import first_rows
from popmask.tabulation.cube import Cube

_MOST_JOINT = 1500


@dataclass(frozen=True)
class Unknowns:
    values: np.ndarray
    sums: sparse.csr_array
    """Cells by unknowns."""
    links: sparse.csr_array
    """Combinations of them that are zero."""


def unknowns_of(cube: Cube) -> Unknowns:
    """The inner cells of all dimensions together or, where those are too many, each table's own.

    The tables are then tied by the cells that they share. That misses only bounds that need a cycle of tables.
    """
    if len(cube.inner) <= _MOST_JOINT or len(cube.tables) == 1:
        return Unknowns(cube.inner, cube.sums, sparse.csr_array((0, len(cube.inner))))
    blocks, values = [], []
    for cells in cube.tables.values():
        own = cube.sums[cells].tocsc().sorted_indices()
        # A margin comes before its parts, so the last cell that holds an inner cell is the finest.
        finest, firsts = np.unique(own.indices[own.indptr[1:] - 1], return_index=True)
        blocks.append(own[:, firsts])
        values.append(cube.values[cells[finest]])
    every, cells = sparse.csr_array(sparse.block_diag(blocks)), np.concatenate(list(cube.tables.values()))
    firsts = first_rows(cells)
    again = np.setdiff1d(np.arange(len(cells)), firsts)
    return Unknowns(np.concatenate(values), every[firsts], sparse.csr_array(every[again] - every[firsts[cells[again]]]))
