"""Heaping: values that crowd onto round numbers.

A ratio of a round income to a family's size tells that size wherever it is moved, so such inputs are first
spread over the interval that they were rounded from.
"""

from dataclasses import dataclass, replace

import numpy as np

from popmask.tables.precision import Grid

_LEAST_EXCESS = 0.05
_CRITICAL_Z = 5
_PERIODS = (1, 1), (12, 3), (52, 13)
"""Round amounts as they are, by the month and by the week, each with the prime factor that gives it away."""


@dataclass(frozen=True)
class Heap:
    grid: Grid
    share: float
    """The share of the values on this grid that were rounded to it, and are not there by chance."""


def find_heaps(values: np.ndarray, grid: Grid) -> list[Heap]:
    """The round numbers that the values crowd onto, from the finest to the coarsest."""
    values = values[np.isfinite(values) & (values != 0)]
    typical = np.median(np.abs(values)) * grid.divisions if len(values) else 0
    ladder = [digit * 10**power for power in range(15) for digit in (1, 5)]
    heaps = []
    for periods, prime in _PERIODS:
        finer = grid.step
        for step in (periods * step for step in ladder if grid.step < periods * step <= typical):
            if step % grid.step == 0:
                # A heap on 1,200 must stand out among multiples of 400 as well, or it is only one on 100.
                rivals = [finer, *[step // prime] * (prime > 1)]
                if share := min(_rounded_share(values, grid, rival, step) for rival in rivals):
                    heaps.append(Heap(replace(grid, step=step), share))
                finer = step
    return sorted(heaps, key=lambda heap: heap.grid.step)


def _rounded_share(values: np.ndarray, grid: Grid, finer: float, step: int) -> float:
    """Of the multiples of `step`, the share beyond what those of the finer step give by chance, or 0."""
    eligible, expected = values[replace(grid, step=finer).holds(values)], finer / step
    if not len(eligible):
        return 0
    observed = replace(grid, step=step).holds(eligible).mean()
    excess = (observed - expected) / (1 - expected)
    is_heaped = excess > max(_LEAST_EXCESS, _CRITICAL_Z * np.sqrt(expected / (1 - expected) / len(eligible)))
    return float(excess / observed) if is_heaped else 0


def jittered(values: np.ndarray, heaps: list[Heap], shared: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The values spread out from their heaps. Rows with one number in `shared` move together, and zeros stay."""
    draws = rng.random((len(heaps) + 1, shared.max(initial=0) + 1))[:, shared]
    widths = np.zeros(len(values))
    for heap, draw in zip(heaps, draws, strict=False):
        widths[heap.grid.holds(values) & (values != 0) & (draw < heap.share)] = heap.grid.step / heap.grid.divisions
    return np.asarray(values + widths * (draws[-1] - 0.5))
