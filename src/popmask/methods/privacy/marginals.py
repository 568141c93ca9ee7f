"""Select, measure and generate, in the manner of MST and AIM (McKenna et al., 2021 and 2022)."""

from itertools import combinations

import numpy as np
from pydantic import Field

from popmask.core import limits
from popmask.core.progress import Meter
from popmask.core.threads import one_thread
from popmask.methods.privacy.base import Levels, PrivateSynthesizer
from popmask.methods.privacy.columns import Column
from popmask.methods.privacy.curator import Curator
from popmask.methods.privacy.mixture import Mixture

_SHARE_FOR_CHOOSING = 0.1
_MOST_ROUNDS = 5
_COMPONENTS = 400
_PAIRS_A_COLUMN = (1, 5)
_ROWS_OVER_NOISE = 60


class Marginals(PrivateSynthesizer):
    name = "marginals"
    summary = "The rows are synthetic: they were drawn from a model of noisy counts of single columns and of pairs."
    share_for_columns = 0.3

    pairs: int | None = Field(None, ge=0, description="How many pairs to measure. By default more for more rows.")
    steps: int = Field(200, ge=1, le=limits.TRAINING_STEPS, description="Of fitting, after each round of measuring.")

    def joint(self, columns: list[Column], levels: np.ndarray, curator: Curator, rng: np.random.Generator) -> Levels:
        sizes = [len(column.shares) for column in columns]
        pairs = [(a, b) for a, b in combinations(range(len(sizes)), 2) if min(sizes[a], sizes[b]) > 1]
        tables = [
            np.bincount(levels[:, a] * sizes[b] + levels[:, b], minlength=sizes[a] * sizes[b]).reshape(sizes[a], -1)
            for a, b in pairs
        ]
        total = min(self._affordable(curator, len(sizes)) if self.pairs is None else self.pairs, len(pairs))
        rounds = [len(own) for own in np.array_split(range(total), _MOST_ROUNDS) if len(own)]
        model, meter = Mixture(columns, curator.rows, _COMPONENTS, rng), Meter("Measuring pairs", len(rounds) + 1)
        share = curator.share_left / max(total, 1)
        choosing, measuring = _SHARE_FOR_CHOOSING * share, (1 - _SHARE_FOR_CHOOSING) * share
        # A pair is worth measuring as far as the model misses it by more than the noise would.
        noise = np.array([table.size for table in tables]) * curator.scale_for(1, measuring) * np.sqrt(2 / np.pi)
        with one_thread():
            for count in rounds:
                fitted = model.tables()
                misses = [
                    np.abs(own - fitted[model.block(*pair)]).sum() for pair, own in zip(pairs, tables, strict=True)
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
