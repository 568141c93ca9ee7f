"""What is known of a child's row before it is drawn: its ancestors, its place, and the siblings before it."""

import numpy as np

from popmask.marking.linked.series import positions_of
from popmask.methods.synthesis.linked.regression import Lags
from popmask.methods.synthesis.linked.scales import Scale
from popmask.methods.synthesis.linked.steps import Step

_PLACES = 4
"""How many predictors say where a later row stands among its siblings."""


class History:
    """A table's rows as they are drawn, in order of owner, with the running sums that later siblings see."""

    def __init__(self, context: np.ndarray, owners: np.ndarray, columns: int, width: int) -> None:
        """`context` has the features of each parent, and `width` is the number of a row's own."""
        self.context, self.owners, self.width = context, owners, width
        self.counts, self.positions = np.bincount(owners, minlength=len(context)), positions_of(owners)
        self.remaining = self.counts[owners] - self.positions - 1
        self.values = np.zeros((len(owners), columns))
        self.features, self._sums, self._moves = np.zeros((3, len(owners), width), np.float32)
        self.traits: np.ndarray | None = None
        """For each parent, the `summaries` that its whole series is to have, if those are drawn first."""

    def turns(self) -> list[np.ndarray]:
        """The rows that come first, those that come second, and so on."""
        return np.split(np.argsort(self.positions, kind="stable"), np.cumsum(np.bincount(self.positions))[:-1])

    def record(self, rows: np.ndarray) -> None:
        """Add one turn's rows to the sums."""
        self._sums[rows] = self.features[rows]
        if self.positions[rows[0]]:
            self._sums[rows] += self._sums[rows - 1]
            self._moves[rows] = self._moves[rows - 1] + np.abs(self.features[rows] - self.features[rows - 1])

    def summaries(self, rows: np.ndarray) -> np.ndarray:
        """Each feature's mean, and then the mean size of its steps, up to these rows."""
        positions = self.positions[rows, None]
        return np.hstack([self._sums[rows] / (positions + 1), self._moves[rows] / np.maximum(positions, 1)])

    def past(self, rows: np.ndarray) -> np.ndarray:
        """The predictors of some first rows, or of some later ones."""
        positions, remaining = self.positions[rows, None], self.remaining[rows, None]
        parts = [self.context[self.owners[rows]], np.log1p(remaining)]
        if positions[0]:
            parts += [np.log(positions), positions / (positions + remaining), positions == 1]
            parts += [self.features[rows - 1], self.features[rows - np.minimum(positions[:, 0], 2)]]
        if self.traits is not None:
            parts.append(self.traits[self.owners[rows]])
        elif positions[0]:
            parts.append(self.summaries(rows - 1))
        return np.hstack(parts, dtype=np.float32)

    def lags(self, feature: int) -> Lags:
        """Where a feature's own past stands among a later row's predictors."""
        *levels, movement = (self.context.shape[1] + _PLACES + feature + part * self.width for part in range(4))
        return Lags(levels, movement)


class Traits:
    """A model of each long series' level and movement as a whole.

    A short series is guided by its own summaries so far. Over a long one that would feed back, and add up each error.
    """

    def __init__(self, history: History, units: np.ndarray, min_leaf: int, rng: np.random.Generator) -> None:
        """It gives the source's history its real traits."""
        lasts = np.flatnonzero(history.remaining == 0)
        real, parents, units = history.summaries(lasts), history.owners[lasts], units[lasts]
        history.traits = np.zeros((len(history.context), real.shape[1]))
        history.traits[parents], known, self._steps = real, self._given(history)[parents], []
        for at in reversed(range(real.shape[1])):
            scale = Scale.of(real[:, at], units, False)
            self._steps.append((at, scale, Step(scale, False, real[:, at], None, known, units, min_leaf, rng)))
            known = np.hstack([known, scale.features(real[:, at])])

    def draw(self, history: History, rng: np.random.Generator) -> np.ndarray:
        known, traits = self._given(history), np.zeros((len(history.context), len(self._steps)))
        for at, scale, step in self._steps:
            traits[:, at] = step.draw(known, traits[:, at], rng)
            known = np.hstack([known, scale.features(traits[:, at])])
        return np.nan_to_num(traits)

    @staticmethod
    def _given(history: History) -> np.ndarray:
        return np.column_stack([history.context, np.log1p(history.counts)])
