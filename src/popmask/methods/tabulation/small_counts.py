"""Small-count rounding (Langsrud and Heldal, 2018). Only inner cells change, so every table still adds up."""

from dataclasses import replace

import numpy as np
from pydantic import Field
from scipy import sparse

from popmask.core.errors import InputError
from popmask.methods.base import Promise
from popmask.methods.tabulation.base import CellMethod, Tabulation
from popmask.methods.tabulation.cube import Cube


def step_of(cube: Cube, base: int) -> int:
    """The rows that `base` contributors have in an inner cell, on average."""
    return base * round(len(cube.homes) / cube.parts.nnz)


def rounded_inner(cube: Cube, base: int, rng: np.random.Generator) -> np.ndarray:
    """Those in a cell of under `base` contributors become 0 or one step. That can thin out others, so it repeats."""
    inner, parts, step = cube.inner.copy(), cube.sums.T.tocsr(), step_of(cube, base)
    is_rounded, contributors = np.zeros(len(inner), dtype=bool), cube.contributors
    while (is_small := (contributors > 0) & (contributors < base) & (cube.sums @ (inner * is_rounded) == 0)).any():
        chosen = rng.permutation(np.flatnonzero((parts @ is_small.astype(float) > 0) & (inner > 0)))
        inner[chosen], is_rounded[chosen] = 0, True
        # Rounded at random, so that the grand total is unbiased.
        count = int(np.clip((cube.inner.sum() - inner.sum()) / step + rng.random(), 0, len(chosen)))
        inner[chosen[_raised(parts[chosen], cube.values - cube.sums @ inner, step, count)]] = step
        contributors = replace(cube, amounts=cube.amounts * ~is_rounded[cube.homes]).contributors
    return inner


def _raised(parts: sparse.csr_array, lacking: np.ndarray, base: int, count: int) -> np.ndarray:
    """So many inner cells, which leave the least squared error in the published ones: greedily, and then by swaps."""
    by_cell, is_raised = parts.T.tocsr(), np.zeros(parts.shape[0], dtype=bool)
    gains = parts @ lacking - base * parts.sum(axis=1) / 2

    def flip(at: int) -> None:
        is_raised[at] = not is_raised[at]
        for cell in parts.indices[parts.indptr[at] : parts.indptr[at + 1]]:
            gains[by_cell.indices[by_cell.indptr[cell] : by_cell.indptr[cell + 1]]] -= base if is_raised[at] else -base

    for _ in range(count):
        flip(int(np.where(is_raised, -np.inf, gains).argmax()))
    for at in np.flatnonzero(is_raised).tolist():
        flip(at)
        flip(int(np.where(is_raised, -np.inf, gains).argmax()))
    return is_raised


class SmallCountRounding(CellMethod):
    name = "small_count_rounding"
    summary = (
        "The parts of any count with few contributors were rounded to a multiple of the base. The tables add up, so "
        "large counts can be off too."
    )
    promises = frozenset({Promise.NO_SMALL_COUNTS})

    base: int = Field(3, ge=2, description="No count above 0 and below this is published.")

    @property
    def sensitivity(self) -> str:
        return f"it has some contributors but under {self.base}"

    def are_sensitive(self, cube: Cube) -> np.ndarray:
        return np.asarray((cube.contributors > 0) & (cube.contributors < self.base))

    def protected(self, tabulation: Tabulation, rng: np.random.Generator) -> list[np.ndarray]:
        if any(cube.measure for cube in tabulation.cubes):
            raise InputError("small_count_rounding is for counts. For sums, use cell_suppression or cell_key.")
        return [cube.sums @ rounded_inner(cube, self.base, rng) for cube in tabulation.cubes]
