"""A mixture of products, fitted to noisy tables of up to three columns (Liu et al., 2021). It never sees a row.

Unlike a graphical model's, its cost does not depend on how the measured tables overlap.
"""

from collections.abc import Sequence

import numpy as np

from popmask.methods.privacy.columns import Column, evenly

Clique = tuple[int, ...]
"""The positions of a table's columns."""

_INITIAL_SCALE = 1
_RATE, _MOMENTUM, _MEMORY = 0.08, 0.9, 0.99


class Mixture:
    """A mixture whose levels lie along one axis, so its pairs are blocks of a matrix with shares on the diagonal."""

    def __init__(self, columns: Sequence[Column], rows: int, components: int, rng: np.random.Generator) -> None:
        self.sizes, self.rows = np.array([len(column.shares) for column in columns]), rows
        self._starts = np.cumsum(self.sizes) - self.sizes
        self._spans = [slice(start, start + size) for start, size in zip(self._starts, self.sizes, strict=True)]
        shares = np.concatenate([column.shares for column in columns])
        self._logits = (np.log(shares + 1e-9) + rng.normal(0, _INITIAL_SCALE, (components, len(shares)))).T
        self._logits = np.ascontiguousarray(self._logits, np.float32)
        # Each cell's measurements, as their total precision and their sum weighted by it.
        self._precision = np.diag(np.concatenate([1 / column.level_variances for column in columns]))
        self._weighted = self._precision * np.concatenate([column.level_counts for column in columns]) / rows
        self._triples: dict[Clique, tuple[float, np.ndarray]] = {}

    def shares(self, cliques: Sequence[Clique]) -> list[np.ndarray]:
        """The table of each clique, flat and with a sum of 1."""
        probabilities = self._probabilities()
        pairs, tables = _pairs_of(probabilities), []
        for clique in cliques:
            a, b, c = (self._spans[clique[at]] for at in (0, len(clique) // 2, -1))
            if len(clique) == 3:
                table = _outer(probabilities[a], probabilities[b]) @ probabilities[c].T / probabilities.shape[1]
            else:
                table = pairs[a, b] if len(clique) == 2 else pairs.diagonal()[a]
            tables.append(table.ravel().astype(float))
        return tables

    def learn(self, clique: Clique, noisy: np.ndarray, scale: float) -> None:
        """Take in the flat noisy counts of a pair or a triple."""
        weighted = noisy.reshape(-1, self.sizes[clique[-1]]) / self.rows / scale**2
        if len(clique) == 3:
            precision, earlier = self._triples.get(clique, (0, 0))
            self._triples[clique] = precision + 1 / scale**2, earlier + weighted
            return
        first, second = (self._spans[at] for at in clique)
        for block, half in ((first, second), weighted / 2), ((second, first), weighted.T / 2):
            self._precision[block] += 0.5 / scale**2
            self._weighted[block] += half

    def fit(self, steps: int, penalty: float) -> None:
        """Weighted least squares by Adam, with one scale for all of a level's components.

        `penalty` weighs what a row's component tells about each column against the log likelihood. It keeps the
        mixture from links that no table calls for.
        """
        unit, components = self._precision.max(), self._logits.shape[1]
        precision, weighted = (np.float32(array / unit) for array in (self._precision, self._weighted))
        triples = [
            ([self._spans[at] for at in clique], np.float32(weight / unit / components), np.float32(target / unit))
            for clique, (weight, target) in self._triples.items()
        ]
        pull = np.float32(penalty / self.rows**2 / unit)
        mean, square = np.zeros_like(self._logits), np.zeros((len(self._logits), 1), np.float32)
        for step in range(1, steps + 1):
            probabilities = self._probabilities()
            tables = _pairs_of(probabilities)
            misfit = precision * tables - weighted
            direct = misfit.diagonal()[:, None].copy()
            np.fill_diagonal(misfit, 0)
            slopes = 2 * misfit @ probabilities + direct
            slopes += pull * np.log(probabilities / tables.diagonal()[:, None])
            for (a, b, c), weight, target in triples:
                cells = _outer(probabilities[a], probabilities[b])
                misfit = weight * (cells @ probabilities[c].T) - target
                slopes[c] += misfit.T @ cells
                by_cell = (misfit @ probabilities[c]).reshape(a.stop - a.start, -1, components)
                slopes[a] += np.einsum("abk,bk->ak", by_cell, probabilities[b])
                slopes[b] += np.einsum("abk,ak->bk", by_cell, probabilities[a])
            slopes *= probabilities
            slopes -= probabilities * self._sums(slopes)
            mean += (1 - _MOMENTUM) * (slopes - mean)
            square += (1 - _MEMORY) * (np.square(slopes).mean(axis=1, keepdims=True) - square)
            pace = _RATE * min(2 * (1 - step / (steps + 1)), 1) * (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step)
            self._logits -= mean * (pace / (np.sqrt(square) + 1e-20))

    def draw(self, rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """So many rows of levels, and their components, in the order of those."""
        probabilities = self._probabilities()
        components = np.sort((evenly(rows, rng) * probabilities.shape[1]).astype(int))
        firsts, sizes = np.searchsorted(components, components), np.bincount(components)[components]
        drawn = np.zeros((rows, len(self.sizes)), dtype=np.int64, order="F")
        for at, span in enumerate(self._spans):
            # Evenly within each component, too.
            places = (np.argsort(components + rng.random(rows)) - firsts + rng.random(rows)) / sizes
            for ends in np.cumsum(probabilities[span], axis=0)[:-1]:
                drawn[:, at] += places > ends[components]
        return drawn, components

    def _probabilities(self) -> np.ndarray:
        odds = np.exp(self._logits.clip(-30, 30))
        return np.asarray(odds / self._sums(odds))

    def _sums(self, values: np.ndarray) -> np.ndarray:
        """For each level, the sum over its column's levels."""
        return np.repeat([values[span].sum(axis=0) for span in self._spans], self.sizes, axis=0)


def counts_of(rows: np.ndarray, sizes: np.ndarray, clique: Clique) -> np.ndarray:
    """The clique's flat table, to one cell of which each row adds 1."""
    cells = rows[:, clique[0]]
    for at in clique[1:]:
        cells = cells * sizes[at] + rows[:, at]
    return np.bincount(cells, minlength=sizes[list(clique)].prod())


def _pairs_of(probabilities: np.ndarray) -> np.ndarray:
    tables = probabilities @ probabilities.T / probabilities.shape[1]
    np.fill_diagonal(tables, probabilities.mean(axis=1))
    return np.asarray(tables)


def _outer(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each cell of two columns, its probability in each component."""
    return np.asarray(first[:, None] * second).reshape(-1, first.shape[1])
