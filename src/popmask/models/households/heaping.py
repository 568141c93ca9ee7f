"""Spreading out ages that were rounded to a multiple of five."""

import numpy as np

_HEAPS = range(25, 100, 5)
_NEIGHBOURS = np.array([-2, -1, 1, 2])
_BEYOND_CHANCE = 4


def unheaped(ages: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each heap's excess over its five years' mean goes to the years that lack it. Unheaped ages stay as they are."""
    counts = np.array([[np.sum(ages == heap + step) for step in (0, *_NEIGHBOURS)] for heap in _HEAPS])
    if counts[:, 0].sum() - counts.sum() / 5 <= _BEYOND_CHANCE * np.sqrt(counts.sum() * 4 / 25):
        return ages
    ages = ages.copy()
    for heap, own in zip(_HEAPS, counts, strict=True):
        if (excess := int(own[0] - own.mean())) > 0:
            lacking = np.maximum(own.mean() - own[1:], 0)
            moved = rng.choice(np.flatnonzero(ages == heap), excess, replace=False)
            ages[moved] += rng.choice(_NEIGHBOURS, excess, p=lacking / lacking.sum())
    return ages
