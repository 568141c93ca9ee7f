"""Select, measure and generate, as in MST and AIM (McKenna et al., 2021 and 2022), with pairs and triples."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from itertools import combinations
from math import comb, prod

import numpy as np
from pydantic import Field

from popmask.core import limits
from popmask.core.progress import Meter
from popmask.core.storage.locations import Location
from popmask.core.threads import one_thread
from popmask.methods.privacy.base import Levels, PrivateSynthesizer
from popmask.methods.privacy.columns import Column
from popmask.methods.privacy.curator import Curator
from popmask.methods.privacy.domain import Choices
from popmask.methods.privacy.mixture import Clique, Mixture, counts_of
from popmask.methods.privacy.rounding import balanced

_SHARE_FOR_CHOOSING = 0.07
_MOST_ROUNDS = 16
_COMPONENTS = 400
_TABLES_A_COLUMN = (1, 5)
_ROWS_OVER_NOISE = 120
_MOST_TRIPLES, _MOST_CELLS = 500, 4000
_MOST_BALANCED = 600
_FINER_LEVELS = 3
_PENALTY_OVER_SIGNAL, _MOST_PENALTY = 0.25, 500
# What a cell must gain, in deviations of the noise. Of more columns more pairs are wanting, so large tables must wait.
_TOLL_A_COLUMN, _TOLLS, _TOLL_IF_EMPTY = 1 / 32, (0.25, 0.7), 0.3
_LONG_LIST, _SHARE_FOR_SHORT_LISTS = 30, 0.1


class Marginals(PrivateSynthesizer):
    name = "marginals"
    summary = "The rows are synthetic: they were drawn from a model of noisy counts of one, two and three columns."
    share_for_columns = 0.3

    pairs: int | None = Field(
        None, ge=0, description="Measure so many pairs, and no triples. By default both, and more for more rows."
    )
    steps: int = Field(
        200, ge=1, le=limits.TRAINING_STEPS, description="Of fitting, at the end. An eighth follow each round."
    )

    @property
    def share_for_histograms(self) -> float:
        """The later tables count short lists again, but only a histogram tells apart the cells of a pooled level."""
        are_short = all(isinstance(own, Choices) and len(own.listed) <= _LONG_LIST for own in self.domain.values())
        return _SHARE_FOR_SHORT_LISTS if are_short else self.share_for_columns

    def curator(self, seeded: np.random.Generator | None, journal: Location | None = None) -> Curator:
        curator = super().curator(seeded, journal)
        # The same seed and options once asked other queries, and one noise on two answers could be solved for.
        curator.noise.fork(b"pairs and triples")
        return curator

    def pooling(self, curator: Curator, columns: int) -> float:
        return super().pooling(curator, columns) / _FINER_LEVELS

    def joint(self, columns: list[Column], levels: np.ndarray, curator: Curator, rng: np.random.Generator) -> Levels:
        model = Mixture(columns, curator.rows, _COMPONENTS, rng)
        # The largest column of a clique comes last, where it costs the mixture least.
        varying = [int(at) for at in np.argsort(model.sizes, kind="stable") if model.sizes[at] > 1]
        pairs: list[Clique] = list(combinations(varying, 2))
        confidential = cache(partial(counts_of, np.asfortranarray(levels), model.sizes))
        total = self._affordable(curator, len(columns)) if self.pairs is None else self.pairs
        total = min(total, len(pairs) + comb(len(varying), 3) * (self.pairs is None))
        rounds = [len(part) for part in np.array_split(range(total), _MOST_ROUNDS) if len(part)]
        share, meter = curator.share_left / max(total, 1), Meter("Measuring tables", len(rounds) + 1)
        choosing, measuring = _SHARE_FOR_CHOOSING * share, (1 - _SHARE_FOR_CHOOSING) * share
        scale = curator.scale_for(1, measuring)
        penalty = min(_PENALTY_OVER_SIGNAL * curator.rows / scale, _MOST_PENALTY)
        measured: list[Clique] = []
        triples: list[Clique] = []
        with one_thread():
            for turn, wanted in enumerate(rounds, 1):
                if self.pairs is None:
                    triples = _with_more_triples(triples, measured, varying, model.sizes, turn / len(rounds), rng)
                cliques = pairs + triples
                tables = [confidential(clique) for clique in cliques]
                scores = _scores(cliques, tables, model, scale)
                count = min(wanted, len(cliques))
                chosen = curator.choose("choosing tables", scores, count, count * choosing)
                counted = curator.count("tables", [tables[at] for at in chosen], count * measuring)
                for at, noisy in zip(chosen, counted.counts, strict=True):
                    model.learn(cliques[at], noisy, counted.scale)
                    measured.append(cliques[at])
                model.fit(-(-self.steps // 8), penalty)
                meter.advance()
            model.fit(self.steps, penalty)
        meter.advance()
        others = [own[at] for own in (pairs, triples) for at in rng.permutation(len(own))]
        kept = list(dict.fromkeys([*measured, *others]))[:_MOST_BALANCED]
        return partial(balanced, model, [*((at,) for at in varying), *kept])

    def _affordable(self, curator: Curator, columns: int) -> int:
        reach = np.sqrt(curator.rows / curator.scale_for(columns, curator.share_left) / _ROWS_OVER_NOISE)
        return round(columns * float(np.clip(reach, *_TABLES_A_COLUMN)))


def _scores(cliques: Sequence[Clique], tables: Sequence[np.ndarray], model: Mixture, scale: float) -> np.ndarray:
    """How far the model misses each table beyond what noise would. One row moves a score by at most 1."""
    fitted = model.rows * np.concatenate(model.shares(cliques))
    toll = scale * np.clip(_TOLL_A_COLUMN * len(model.sizes), *_TOLLS)
    # Counts cannot be negative, so fitting takes most of the noise out of a cell that is nearly empty.
    gains = np.abs(np.concatenate(tables) - fitted) - np.minimum(toll, _TOLL_IF_EMPTY * toll + fitted)
    return np.add.reduceat(gains, np.cumsum([0, *map(len, tables[:-1])]))


def _with_more_triples(
    triples: list[Clique],
    measured: Sequence[Clique],
    varying: Sequence[int],
    sizes: np.ndarray,
    progress: float,
    rng: np.random.Generator,
) -> list[Clique]:
    """The candidate triples: all, or of a wide table more in each round, each joining two pairs that were measured."""
    room = _MOST_TRIPLES
    if comb(len(varying), 3) <= room:
        found: set[Clique] = set(combinations(varying, 3))
    else:
        neighbours = defaultdict[int, set[int]](set)
        for clique in measured:
            for at in clique:
                neighbours[at] |= set(clique) - {at}
        paths = ((at, *ends) for at, others in neighbours.items() for ends in combinations(others, 2))
        found, room = {tuple(sorted(path, key=lambda at: (sizes[at], at))) for path in paths}, round(room * progress)
    fresh = sorted(clique for clique in found - set(triples) if prod(sizes[at] for at in clique) <= _MOST_CELLS)
    return triples + [fresh[at] for at in rng.permutation(len(fresh))[: room - len(triples)]]
