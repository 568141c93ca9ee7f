"""Secondary suppression by Gaussian elimination (Langsrud, 2024).

A cell is a vector over the inner cells. Each that is published is eliminated from all others. One is held back if that
would reduce a protected vector to zero, or make it a multiple of one that another contributor is alone in. The
arithmetic is exact, modulo a large prime.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from scipy import sparse

_PRIME = 2**61 - 1

_Vector = dict[int, int]
_Projection = tuple[int, int]


def held_back(rows: sparse.csr_array, protected: Mapping[int, frozenset[int]], order: np.ndarray) -> np.ndarray:
    """Which other rows must be suppressed. `order` lists those that may be published, the most wanted first.

    A protected row that is sensitive maps to its lone contributor, or to a number that stands for any several.
    """
    entries = zip(
        *(np.split(array, rows.indptr[1:-1]) for array in (rows.indices, rows.data.astype(int) % _PRIME)), strict=True
    )
    vectors = [dict(zip(places.tolist(), values.tolist(), strict=True)) for places, values in entries]
    holders = defaultdict[int, set[int]](set)
    for cell in [*protected, *order.tolist()]:
        for inner in vectors[cell]:
            holders[inner].add(cell)
    directions = _Directions(vectors, protected, rows.shape[1])
    is_held = np.zeros(len(vectors), dtype=bool)
    for cell in order.tolist():
        if not (vector := vectors[cell]):
            continue
        for inner in vector:
            holders[inner].discard(cell)
        pivot = min(vector, key=lambda inner: len(holders[inner]))
        inverse = pow(vector[pivot], -1, _PRIME)
        unit = {inner: value * inverse % _PRIME for inner, value in vector.items()}
        if not directions.reduce(
            unit, {other: vectors[other][pivot] for other in holders[pivot] if other in protected}
        ):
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
    return is_held


class _Directions:
    """The protected vectors, each as two random projections, whose ratio is the same for its multiples."""

    def __init__(self, vectors: list[_Vector], protected: Mapping[int, frozenset[int]], size: int) -> None:
        self._axes = np.random.default_rng(0).integers(1, _PRIME, (2, size)).tolist()
        self._projections = {cell: self._project(vectors[cell]) for cell in protected}
        self._owners = defaultdict[int, frozenset[int]](frozenset)
        for cell, owners in protected.items():
            self._owners[_ratio(self._projections[cell])] |= owners

    def reduce(self, unit: _Vector, factors: dict[int, int]) -> bool:
        """Take these multiples of a vector from them, unless that would give one away."""
        (first, second), projections, merged = self._project(unit), {}, dict[int, frozenset[int]]()
        before = {cell: _ratio(self._projections[cell]) for cell in factors}
        for cell, factor in factors.items():
            current = self._projections[cell]
            projections[cell] = (current[0] - factor * first) % _PRIME, (current[1] - factor * second) % _PRIME
            if not projections[cell][1]:
                return False
            after = _ratio(projections[cell])
            merged[after] = merged.get(after, self._owners.get(after, frozenset())) | self._owners[before[cell]]
            if len(merged[after]) > 1:
                return False
        for ratio in set(before.values()):
            del self._owners[ratio]
        self._projections |= projections
        self._owners |= merged
        return True

    def _project(self, vector: _Vector) -> _Projection:
        first, second = (sum(axis[at] * value for at, value in vector.items()) % _PRIME for axis in self._axes)
        return first, second


def _ratio(projections: _Projection) -> int:
    return projections[0] * pow(projections[1], -1, _PRIME) % _PRIME
