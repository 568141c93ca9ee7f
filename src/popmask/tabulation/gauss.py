"""Secondary suppression by Gaussian elimination (Langsrud, 2024).

A cell is a vector over the inner cells. Each that is published is eliminated from all others, and one is held back
if that would reduce a protected vector to zero. The arithmetic is exact, modulo a large prime.
"""

from collections import defaultdict

import numpy as np
from scipy import sparse

from popmask.tabulation.unknowns import Unknowns

_PRIME = 2**61 - 1

_Vector = dict[int, int]


def held_back(unknowns: Unknowns, is_primary: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Which other cells must be suppressed. `order` lists those that may be published, the most wanted first."""
    rows = sparse.csr_array(sparse.vstack([unknowns.sums, unknowns.links]))
    entries = zip(
        *(np.split(own, rows.indptr[1:-1]) for own in (rows.indices, rows.data.astype(int) % _PRIME)), strict=True
    )
    vectors = [dict(zip(places.tolist(), values.tolist(), strict=True)) for places, values in entries]
    holders, primary = defaultdict[int, set[int]](set), set(np.flatnonzero(is_primary).tolist())
    for cell, vector in enumerate(vectors):
        for inner in vector:
            holders[inner].add(cell)
    is_held = np.zeros(len(vectors), dtype=bool)
    for cell in [*range(len(is_primary), len(vectors)), *order.tolist()]:
        if not (vector := vectors[cell]):
            continue
        for inner in vector:
            holders[inner].discard(cell)
        pivot = min(vector, key=lambda inner: len(holders[inner]))
        inverse = pow(vector[pivot], -1, _PRIME)
        unit = {inner: value * inverse % _PRIME for inner, value in vector.items()}
        if any(_is_multiple(vectors[other], unit, pivot) for other in holders[pivot] & primary):
            is_held[cell] = True
            continue
        for other in list(holders[pivot]):
            theirs = vectors[other]
            factor = theirs[pivot]
            for inner, value in unit.items():
                if left := (theirs.get(inner, 0) - factor * value) % _PRIME:
                    theirs[inner] = left
                    holders[inner].add(other)
                else:
                    del theirs[inner]
                    holders[inner].discard(other)
    return is_held[: len(is_primary)]


def _is_multiple(vector: _Vector, unit: _Vector, pivot: int) -> bool:
    return vector.keys() == unit.keys() and all(vector[at] == vector[pivot] * own % _PRIME for at, own in unit.items())
