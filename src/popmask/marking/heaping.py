"""Heaping: values that crowd onto round numbers.

A ratio of a round income to a family's size tells that size wherever it is moved, so such inputs are first
spread over the interval that they were rounded from.
"""

from dataclasses import dataclass

import numpy as np

from popmask.tables.precision import Grid

_LEAST_EXCESS = 0.05
_BEYOND_CHANCE = 5


@dataclass(frozen=True)
class Heap:
    grid: Grid
    share: float
    """The share of the values on this grid that were rounded to it, and are not there by chance."""


def find_heaps(values: np.ndarray, grid: Grid) -> list[Heap]:
    """From the finest to the coarsest."""
    values = values[np.isfinite(values) & (values != 0)]
    heaps, finer = [], grid
    ladder = [digit * 10**power for power in range(15) for digit in (1, 5)]
    typical = np.median(np.abs(values)) * grid.divisions if len(values) else 0
    for step in (step for step in ladder if grid.step < step <= typical and step % grid.step == 0):
        coarser = Grid(step, grid.divisions, grid.relative_error)
        eligible, expected = values[finer.holds(values)], finer.step / step
        if len(eligible):
            observed = coarser.holds(eligible).mean()
            excess = (observed - expected) / (1 - expected)
            if excess > max(_LEAST_EXCESS, _BEYOND_CHANCE * np.sqrt(expected / (1 - expected) / len(eligible))):
                heaps.append(Heap(coarser, float(excess / observed)))
        finer = coarser
    return heaps


def jittered(values: np.ndarray, heaps: list[Heap], shared: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows with the same number in `shared` move together. Zero means none, and stays."""
    draws = rng.random((len(heaps) + 1, shared.max(initial=0) + 1))[:, shared]
    widths = np.zeros(len(values))
    for heap, draw in zip(heaps, draws, strict=False):
        widths[heap.grid.holds(values) & (values != 0) & (draw < heap.share)] = heap.grid.step / heap.grid.divisions
    return np.asarray(values + widths * (draws[-1] - 0.5))
