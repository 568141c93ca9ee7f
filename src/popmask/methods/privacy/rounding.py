"""Rows whose tables are closer to a mixture's than a random sample's are. Only the mixture is used."""

from collections.abc import Sequence

import numpy as np

from popmask.core.threads import one_thread
from popmask.methods.privacy.mixture import Clique, Mixture, counts_of

_SWEEPS = 2
_BATCH = 256
_MOST_OFFERS, _MOST_LOOKUPS = 600_000, 20_000_000


def balanced(model: Mixture, cliques: Sequence[Clique], count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw so many rows of levels, in random order, with little sampling error in these tables.

    A cell is offered the level of another row of its component, and takes it if the tables' squared error falls.
    """
    drawn, components = model.draw(count, rng)
    if not (count and cliques):
        return rng.permutation(drawn)
    with one_thread():
        shares, rows, columns = model.shares(cliques), drawn.astype(float), np.arange(len(model.sizes))
        counts = np.concatenate([counts_of(drawn, model.sizes, own) for own in cliques])
        excess = counts - count * np.concatenate(shares)
        # A row's cells in `excess` are row @ strides + starts.
        starts, strides = np.cumsum([0, *map(len, shares[:-1])]), np.zeros((len(columns), len(cliques)))
        for at, clique in enumerate(cliques):
            strides[list(clique), at] = np.cumprod([1, *model.sizes[list(clique)][:0:-1]])[::-1]
        involved = [(strides[:, own > 0], starts[own > 0]) for own in strides]
        firsts, sizes = np.searchsorted(components, components), np.bincount(components)[components]
        tried = min(_SWEEPS * count, _MOST_OFFERS // len(columns), _MOST_LOOKUPS // sum(map(len, cliques)))
        order, size = np.resize(rng.permutation(count), tried), min(_BATCH, count)  # no row twice in a batch
        for batch in np.split(order, range(size, tried, size)):
            donors = firsts[batch] + (rng.random((len(columns), len(batch))) * sizes[batch]).astype(int)
            for column, offers in enumerate(drawn[donors, columns[:, None]] - rows[batch].T):
                moved, moves, (steps, offsets) = batch[offers != 0], offers[offers != 0], involved[column]
                cells = rows[moved] @ steps + offsets
                old, new = cells.astype(int), (cells + moves[:, None] * steps[column]).astype(int)
                made = _made(excess, old, new)
                rows[moved[made], column] += moves[made]
    return rng.permutation(rows.astype(np.int64))


def _made(excess: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Which rows move from their old cells to the new. `excess` is brought up to date."""
    gains = (excess[old] - excess[new]).sum(axis=1)
    made = np.flatnonzero(gains > old.shape[1])
    old, new, before = old[made], new[made], gains[made].sum()
    _move(excess, old, new)
    after = (excess[old] - excess[new]).sum()
    if after >= 0:
        return made
    # Each was judged alone, and together they overshoot. The error is least after this many.
    kept = max(round(len(made) * before / (before - after)), 1)
    _move(excess, new[kept:], old[kept:])
    return made[:kept]


def _move(excess: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
    np.subtract.at(excess, old.ravel(), 1.0)
    np.add.at(excess, new.ravel(), 1.0)
