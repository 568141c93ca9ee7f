"""Select, measure and generate (McKenna et al., 2021 and 2022), with a mixture of products (Liu et al., 2021).

The mixture never sees a row. Unlike a graphical model, its cost does not depend on which pairs were measured.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from pydantic import Field

from popmask.core import limits
from popmask.core.progress import Meter
from popmask.core.threads import one_thread
from popmask.methods.privacy.base import Levels, PrivateSynthesizer
from popmask.methods.privacy.columns import Column, evenly
from popmask.methods.privacy.curator import Curator

_INITIAL_SCALE = 0.3
_RATE, _MOMENTUM, _MEMORY = 0.04, 0.9, 0.99
_SHARE_FOR_CHOOSING = 0.1
_MOST_ROUNDS = 5
_COMPONENTS = 400
_PAIRS_A_COLUMN = (1, 5)
_ROWS_OVER_NOISE = 60


class Mixture:
    """A mixture whose levels lie along one axis, so its tables are blocks of a matrix with shares on the diagonal."""

    def __init__(self, columns: Sequence[Column], rows: int, components: int, rng: np.random.Generator) -> None:
        self._sizes, self._rows = np.array([len(column.shares) for column in columns]), rows
        self._starts = np.cumsum(self._sizes) - self._sizes
        shares = np.concatenate([column.shares for column in columns])
        self._logits = (np.log(shares + 1e-9) + rng.normal(0, _INITIAL_SCALE, (components, len(shares)))).T
        self._logits = np.ascontiguousarray(self._logits, np.float32)
        # Each cell's measurements, as their total precision and their sum weighted by it.
        self._precision = np.diag(np.concatenate([1 / column.level_variances for column in columns]))
        self._weighted = self._precision * np.concatenate([column.level_counts for column in columns]) / rows

    def block(self, first: int, second: int) -> tuple[slice, slice]:
        one, other = (slice(self._starts[at], self._starts[at] + self._sizes[at]) for at in (first, second))
        return one, other

    def tables(self) -> np.ndarray:
        """Every one- and two-way table, as counts."""
        return np.asarray(self._rows * _tables_of(self._probabilities()), dtype=float)

    def learn(self, pair: tuple[int, int], noisy: np.ndarray, scale: float) -> None:
        for block, counts in (self.block(*pair), noisy), (self.block(*pair)[::-1], noisy.T):
            self._precision[block] += 0.5 / scale**2
            self._weighted[block] += 0.5 / scale**2 * counts / self._rows

    def fit(self, steps: int) -> None:
        """Weighted least squares by Adam, with one scale for all of a level's components."""
        precision, weighted = (np.float32(array / self._precision.max()) for array in (self._precision, self._weighted))
        mean, square = np.zeros_like(self._logits), np.zeros((len(self._logits), 1), np.float32)
        for step in range(1, steps + 1):
            probabilities = self._probabilities()
            misfit = precision * _tables_of(probabilities) - weighted
            direct = misfit.diagonal()[:, None].copy()
            np.fill_diagonal(misfit, 0)
            slopes = probabilities * (2 * misfit @ probabilities + direct)
            slopes -= probabilities * self._sums(slopes)
            mean += (1 - _MOMENTUM) * (slopes - mean)
            square += (1 - _MEMORY) * (np.square(slopes).mean(axis=1, keepdims=True) - square)
            pace = _RATE * min(2 * (1 - step / steps), 1) * (1 - _MEMORY**step) ** 0.5 / (1 - _MOMENTUM**step)
            self._logits -= mean * (pace / (np.sqrt(square) + 1e-20))

    def __call__(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        """Draw so many rows of levels."""
        probabilities = self._probabilities()
        components = np.sort((evenly(rows, rng) * probabilities.shape[1]).astype(int))
        firsts, sizes = np.searchsorted(components, components), np.bincount(components)[components]
        drawn = np.zeros((rows, len(self._sizes)), dtype=np.int64)
        for at in range(len(self._sizes)):
            # Evenly within each component, too.
            places = (np.argsort(components + rng.random(rows)) - firsts + rng.random(rows)) / sizes
            for ends in np.cumsum(probabilities[self.block(at, at)[0]], axis=0)[:-1]:
                drawn[:, at] += places > ends[components]
        return rng.permutation(drawn)

    def _probabilities(self) -> np.ndarray:
        odds = np.exp(self._logits.clip(-30, 30))
        return np.asarray(odds / self._sums(odds))

    def _sums(self, values: np.ndarray) -> np.ndarray:
        """For each level, the sum over its column's levels."""
        return np.repeat([column.sum(axis=0) for column in np.split(values, self._starts[1:])], self._sizes, axis=0)


def _tables_of(probabilities: np.ndarray) -> np.ndarray:
    tables = probabilities @ probabilities.T / probabilities.shape[1]
    np.fill_diagonal(tables, probabilities.mean(axis=1))
    return np.asarray(tables)


class Marginals(PrivateSynthesizer):
    name = "marginals"
    summary = "The rows are synthetic: they were drawn from a model of noisy counts of single columns and of pairs."
    share_for_columns = 0.3

    pairs: int | None = Field(None, ge=0, description="How many pairs to measure. By default more for more rows.")
    steps: int = Field(
        200, ge=1, le=limits.TRAINING_STEPS, description="Steps of fitting, after each round of measuring."
    )

    def joint(self, columns: list[Column], levels: np.ndarray, curator: Curator, rng: np.random.Generator) -> Levels:
        sizes = [len(column.shares) for column in columns]
        pairs = [(a, b) for a, b in combinations(range(len(sizes)), 2) if min(sizes[a], sizes[b]) > 1]
        tables = [
            np.bincount(levels[:, a] * sizes[b] + levels[:, b], minlength=sizes[a] * sizes[b]).reshape(sizes[a], -1)
            for a, b in pairs
        ]
        total = min(self._affordable(curator, len(sizes)) if self.pairs is None else self.pairs, len(pairs))
        rounds = [len(part) for part in np.array_split(range(total), _MOST_ROUNDS) if len(part)]
        model, meter = Mixture(columns, curator.rows, _COMPONENTS, rng), Meter("Measuring pairs", len(rounds) + 1)
        share = curator.share_left / max(total, 1)
        choosing, measuring = _SHARE_FOR_CHOOSING * share, (1 - _SHARE_FOR_CHOOSING) * share
        # A pair is worth measuring as far as the model misses it by more than the noise would.
        noise = np.array([table.size for table in tables]) * curator.scale_for(1, measuring) * np.sqrt(2 / np.pi)
        with one_thread():
            for count in rounds:
                fitted = model.tables()
                misses = [
                    np.abs(real - fitted[model.block(*pair)]).sum() for pair, real in zip(pairs, tables, strict=True)
                ]
                chosen = curator.choose("choosing pairs", misses - noise, count, count * choosing)
                counted = curator.count("pairs", [tables[at] for at in chosen], count * measuring)
                for at, noisy in zip(chosen, counted.counts, strict=True):
                    model.learn(pairs[at], noisy, counted.scale)
                model.fit(self.steps)
                meter.advance()
            model.fit(self.steps)
        meter.advance()
        return model

    def _affordable(self, curator: Curator, columns: int) -> int:
        reach = np.sqrt(curator.rows / curator.scale_for(columns, curator.share_left) / _ROWS_OVER_NOISE)
        return round(columns * float(np.clip(reach, *_PAIRS_A_COLUMN)))
