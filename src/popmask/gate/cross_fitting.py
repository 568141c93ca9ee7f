"""What a target shows about the masking, when there is no marking. None of it depends on a candidate."""

from collections.abc import Callable, Mapping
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
from popmask.marking.inference.finding import Finding
from popmask.marking.inference.proposals import Proposal
from popmask.marking.inference.ratio import Ratio
from popmask.marking.inference.search import Search
from popmask.marking.spec import MarkingSpec
from popmask.metrics.dependence import dependence_within
from popmask.metrics.features import row_keys
from popmask.metrics.leak import Position, Scorer, prediction_scorers, product_scorer, tree_scorer
from popmask.metrics.products import Products
from popmask.metrics.rank_basis import RankBasis
from popmask.tables.encode import Encoded, Encoder

_Score = Callable[[pa.Table], np.ndarray]

_SOURCE_ROWS = 15_000
_TARGET_ROWS = 10_000
_BLOCKS = 6
_DECISIVE = 0.99
_INFERRED = "the inferred marking"
_GREATEST_ODDS = 4


class CrossFittedScores:
    """Scores that tell the source from the target, each fitted without the fold that it measures."""

    @one_thread()
    def __init__(
        self,
        source: pa.Table,
        target: pa.Table,
        rng: np.random.Generator,
        weight: str | None = None,
        learned: Mapping[int, Proposal] | None = None,
    ) -> None:
        """The target's rows must be in random order. `learned` has, by fold, coordinates that were found without it."""
        learned = learned or {}
        self._source, self._target = source.take(sample_rows(source.num_rows, _SOURCE_ROWS, rng)), target[:_TARGET_ROWS]
        self._encoder, self._folds = Encoder(source), folds_of(self._target.num_rows)
        self._basis = RankBasis(self._encoder.encode(self._source))
        measured, trained = self._source[: self._source.num_rows // 3], self._source[self._source.num_rows // 3 :]
        search, self._scores = Search(trained, rng, weight), dict[str, list[_Score]]()
        for fold in range(FOLDS):
            others = self._target.filter(self._folds != fold)
            finding = search(others, [learned[fold]] if fold in learned else [])
            for name, score in self._fit_scores(trained, others, finding).items():
                self._scores.setdefault(name, []).append(_standardised(score, measured))
        self._halves = trained, measured
        self._baselines: dict[str, tuple[Callable[[pa.Table], float], float]] = {}
        self._ends = {
            name: (np.mean([score(measured) for score in scores], axis=0), _by_fold(scores, self._target, self._folds))
            for name, scores in self._scores.items()
        }
        self._finding, self._expected_separation = search(self._target, list(learned.values())), 0.0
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
        specs = (self._finding.marking.spec, *self._finding.rivals) if self._finding else ()
        return [leak for spec in specs if (leak := self._leak_under(spec, candidate)) is not None]

    @property
    def places_columns(self) -> bool:
        """Whether the target is, beyond doubt, a masking of plain columns. Then all that is open is their groups."""
        found = self._finding
        if found is None or not found.fits or found.family != "columns":
            return False
        return found.probability > _DECISIVE and found.p_value > 1 - _DECISIVE

    def unproven_links(self, candidate: pa.Table) -> list[tuple[float, float]]:
        """For each cut that the target does not rule out, the candidate's leak under it, and the rows that would."""
        assert self._finding is not None
        cuts = [(self._finding.spec_for(labels), rows) for labels, rows in self._finding.split.unrefuted()]
        return [(leak, rows) for spec, rows in cuts if (leak := self._leak_under(spec, candidate)) is not None]

    def _leak_under(self, spec: MarkingSpec, candidate: pa.Table) -> float | None:
        """None if that is no marking of this source, or cuts nothing."""
        if (key := spec.model_dump_json()) not in self._baselines:
            self._baselines[key] = self._baseline(spec)
        dependence, before = self._baselines[key]
        return float(np.sqrt(max(dependence(candidate), 0) / before)) if before > policy.LEAST_DEPENDENCE else None

    def _baseline(self, spec: MarkingSpec) -> tuple[Callable[[pa.Table], float], float]:
        """The measure of dependence under a marking, and the source's."""
        try:
            marking = build_marking(self._source, spec, finds_skips=False)
        except InputError:
            return lambda _: 0.0, 0.0
        encoder = Encoder(variables := marking.forward(self._source))
        scale = encoder.encode(variables)

        def dependence(table: pa.Table) -> float:
            rows, strata = encoder.encode(marking.forward(table)), marking.stratum_hashes(table)
            return dependence_within(rows, strata, scale, marking.groups, _BLOCKS)

        return dependence, dependence(self._source)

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

    def _fit_scores(self, source: pa.Table, target: pa.Table, finding: Finding | None) -> dict[str, _Score]:
        """The scores, by name. Products see a small target's correlations soonest, and trees see what they miss.

        An inferred marking is sharper than either, since its score is learnt from the source.
        """
        samples = self._encoded(source), self._encoded(target)
        by_products, by_trees = product_scorer(self._basis, *samples), tree_scorer(self._basis, *samples)
        scores: dict[str, _Score] = {
            "products": lambda table: by_products(self._encoded(table)),
            "boosted trees": lambda table: by_trees(self._encoded(table)),
        }
        return scores | {_INFERRED: _odds_of_source(finding.ratio) if finding else scores["products"]}


def _odds_of_source(ratio: Ratio) -> _Score:
    """The density ratio as a score, which the target's noise disturbs least. A cap keeps its mean near normal."""
    return lambda table: np.minimum(np.exp(-ratio(table)), _GREATEST_ODDS)


def _standardised(score: _Score, source: pa.Table) -> _Score:
    values = score(source)
    return lambda table: (score(table) - values.mean()) / (values.std() or 1)


def _by_fold(scores: list[_Score], table: pa.Table, folds: np.ndarray) -> np.ndarray:
    return np.concatenate([scores[fold](table.filter(folds == fold)) for fold in np.unique(folds)])
