"""What a target shows about the masking, when there is no marking. None of it depends on a candidate."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from popmask.core.errors import InputError
from popmask.core.randomness import sample_rows
from popmask.core.threads import one_thread
from popmask.gate import policy
from popmask.gate.target import FOLDS, folds_of
from popmask.marking.build import build_marking
from popmask.marking.inference.ratio import Ratio
from popmask.marking.inference.search import Search
from popmask.marking.marking import Marking
from popmask.metrics.dependence import group_dependence
from popmask.metrics.features import row_keys
from popmask.metrics.leak import Position, Scorer, prediction_scorers, product_scorer, tree_scorer
from popmask.metrics.products import Products
from popmask.metrics.rank_basis import RankBasis
from popmask.tables.encode import Encoded, Encoder

_Score = Callable[[pa.Table], np.ndarray]

_SOURCE_ROWS = 15_000
_TARGET_ROWS = 10_000
_BLOCKS = 6
_RIVALS = 10
_INFERRED = "the inferred marking"
_GREATEST_ODDS = 4


class CrossFittedScores:
    """Scores that tell the source from the target, each fitted without the fold that it measures."""

    @one_thread()
    def __init__(self, source: pa.Table, target: pa.Table, rng: np.random.Generator) -> None:
        """The target's rows must be in random order."""
        self._source, self._target = source.take(sample_rows(source.num_rows, _SOURCE_ROWS, rng)), target[:_TARGET_ROWS]
        self._encoder, self._folds = Encoder(source), folds_of(self._target.num_rows)
        self._basis = RankBasis(self._encoder.encode(self._source))
        measured, trained = self._source[: self._source.num_rows // 3], self._source[self._source.num_rows // 3 :]
        search, self._scores = Search(trained, rng), dict[str, list[_Score]]()
        for fold in range(FOLDS):
            for name, score in self._fit_scores(trained, self._target.filter(self._folds != fold), search).items():
                self._scores.setdefault(name, []).append(_standardised(score, measured))
        self._halves = trained, measured
        self._ends = {
            name: (np.mean([score(measured) for score in scores], axis=0), _by_fold(scores, self._target, self._folds))
            for name, scores in self._scores.items()
        }
        self._finding, self._expected_separation = search(self._target), 0.0
        if self._finding:
            score = _odds_of_source(self._finding.ratio)
            with suppress(InputError):  # a formula that fails on these rows
                before, after = score(measured), score(self._finding.marking.masked(measured, rng))
                variances = np.array([before.var() / len(before), after.var() / self.rows])
                self._expected_separation = Position("", np.array([before.mean(), after.mean()]), variances).separation

    @property
    def rows(self) -> int:
        return int(self._target.num_rows)

    @property
    def separation(self) -> float:
        """How many standard errors the source lies from the target, along the sharpest score."""
        return max(Position.of(name, ends).separation for name, ends in self._ends.items())

    @property
    def power(self) -> float:
        """The part of the separation that masking accounts for. The rest is luck, or some unrelated difference."""
        seen = self.separation if self.is_explained else Position.of(_INFERRED, self._ends[_INFERRED]).separation
        return min(seen, self._expected_separation)

    @property
    def shows_masking(self) -> bool:
        return self._finding is not None

    @property
    def is_explained(self) -> bool:
        """Whether some marking accounts for all that the target shows."""
        return self._finding is not None and self._finding.fits

    @cached_property
    def repeats_rows(self) -> bool:
        """Whether the target repeats rows. One that stands in two folds is not held out of either."""
        size = min(self.rows, self._source.num_rows)
        usual, seen = (len(np.unique(row_keys(self._encoded(t[:size]).values))) for t in (self._source, self._target))
        return bool(seen < 0.75 * usual - 2 * np.sqrt(usual))

    def positions(self, candidate: pa.Table, folds: np.ndarray) -> list[Position]:
        """The candidate's position along each score. Each of its rows is measured by the score of its fold."""
        return [
            Position.of(name, [*self._ends[name], _by_fold(scores, candidate, folds)])
            for name, scores in self._scores.items()
        ]

    def link_positions(self, candidate: pa.Table) -> list[Position]:
        """The candidate's position along each single link that the target shows to be cut.

        One score for everything is ruled by the strongest link, and removing that one would hide the others.
        """
        source, target = self._products_at_the_ends
        drawn, owners = self._products(candidate), self._basis.owners
        spreads = source.variances, np.maximum(target.variances, drawn.variances), drawn.variances
        variances = np.array(spreads) / [[source.rows], [target.rows], [drawn.rows]]
        means = np.array([source.means, target.means, drawn.means]) * np.sign(source.means - target.means)
        found = []
        for pair in np.flatnonzero(source.differs_from(target, policy.INDEPENDENCE_ALPHA)):
            names = dict.fromkeys(f"'{owners[i]}'" for i in (source.left[pair], source.right[pair]) if i >= 0)
            found.append(Position(" with ".join(names), means[:, pair], variances[:, pair]))
        for name, score, ends in self._less_predictable:
            found.append(Position.of(f"'{name}' with the rest", [*ends, score(self._encoded(candidate))]))
        return found

    def leaks_under_markings(self, candidate: pa.Table) -> list[float]:
        """The leak under each marking that the target makes plausible, the likeliest first.

        A score sees only dependence like the source's. This sees any, such as a model's imitation of target noise.
        """
        leaks = []
        for marking, encoder, scale, before in self._plausible:
            after = group_dependence(encoder.encode(marking.forward(candidate)), scale, marking.groups, _BLOCKS)
            leaks.append(float(np.sqrt(max(after, 0) / before)))
        return leaks

    @cached_property
    def _plausible(self) -> list[tuple[Marking, Encoder, Encoded, float]]:
        found = []
        for spec in (self._finding.marking.spec, *self._finding.rivals[:_RIVALS]) if self._finding else ():
            with suppress(InputError):  # not a marking of this source, then
                marking = build_marking(self._source, spec, finds_skips=False)
                variables = marking.forward(self._source)
                encoder = Encoder(variables)
                scale = encoder.encode(variables)
                before = group_dependence(scale, scale, marking.groups, _BLOCKS)
                if before > policy.LEAST_DEPENDENCE:
                    found.append((marking, encoder, scale, before))
        return found

    @cached_property
    @one_thread()
    def _less_predictable(self) -> list[tuple[str, Scorer, list[np.ndarray]]]:
        """The columns that the others tell less about in the target. Pairs miss interactions and fine categories."""
        (trained, measured), target, found = map(self._encoded, self._halves), self._encoded(self._target), []
        critical = -ndtri(policy.INDEPENDENCE_ALPHA / len(trained.names))
        for name, score in prediction_scorers(self._basis, trained):
            before, after = score(measured), score(target)
            if before.mean() - after.mean() > critical * before.std() * np.sqrt(1 / len(before) + 1 / len(after)):
                found.append((name, score, [before, after]))
        return found

    @cached_property
    def _products_at_the_ends(self) -> tuple[Products, Products]:
        return self._products(self._source), self._products(self._target)

    def _encoded(self, table: pa.Table) -> Encoded:
        return self._encoder.encode(table)

    def _products(self, table: pa.Table) -> Products:
        return Products.of(self._basis.factors(self._encoded(table)))

    def _fit_scores(self, source: pa.Table, target: pa.Table, search: Search) -> dict[str, _Score]:
        """The scores, by name. Products see a small target's correlations soonest, and trees see what they miss.

        An inferred marking is sharper than either, since its score is learnt from the source.
        """
        samples = self._encoded(source), self._encoded(target)
        by_products, by_trees = product_scorer(self._basis, *samples), tree_scorer(self._basis, *samples)
        scores: dict[str, _Score] = {
            "products": lambda table: by_products(self._encoded(table)),
            "boosted trees": lambda table: by_trees(self._encoded(table)),
        }
        finding = search(target)
        return scores | {_INFERRED: _odds_of_source(finding.ratio) if finding else scores["products"]}


def _odds_of_source(ratio: Ratio) -> _Score:
    """The density ratio as a score, which the target's noise disturbs least. A cap keeps its mean near normal."""
    return lambda table: np.minimum(np.exp(-ratio(table)), _GREATEST_ODDS)


def _standardised(score: _Score, source: pa.Table) -> _Score:
    values = score(source)
    return lambda table: (score(table) - values.mean()) / (values.std() or 1)


def _by_fold(scores: list[_Score], table: pa.Table, folds: np.ndarray) -> np.ndarray:
    return np.concatenate([scores[fold](table.filter(folds == fold)) for fold in np.unique(folds)])
