"""Where a candidate lies between the target and the source, which needs no marking."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from popmask.metrics.products import Products
from popmask.metrics.rank_basis import RankBasis
from popmask.metrics.trees import BoostedTrees
from popmask.tables.encode import Encoded

Scorer = Callable[[Encoded], np.ndarray]

_TREE_ROWS = 4000
_HINTS = 4
_PRIOR_ROWS = 5
_BELOW_ALL = -1e30


@dataclass(frozen=True, eq=False)
class Position:
    """The mean score of source, target and candidate, each with the variance of that mean."""

    score: str
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, name: str, scores: Sequence[np.ndarray]) -> "Position":
        return cls(
            name, np.array([part.mean() for part in scores]), np.array([part.var() / len(part) for part in scores])
        )

    @property
    def separation(self) -> float:
        """How many standard errors the source lies from the target."""
        return float((self.means[0] - self.means[1]) / np.sqrt(self.variances[:2].sum() + 1e-30))

    @property
    def leak(self) -> float:
        """0 at the target and 1 at the source."""
        return float((self.means[2] - self.means[1]) / (self.means[0] - self.means[1]))

    def excess_over(self, leak: float) -> float:
        """How many standard errors the candidate lies beyond that leak. This is Fieller's pivot for a ratio."""
        weights = np.array([-leak, leak - 1, 1])
        return float(weights @ self.means / np.sqrt(weights**2 @ self.variances + 1e-30))

    def bounds(self, z: float) -> tuple[float, float]:
        """Fieller's interval. It is finite when `separation` exceeds z."""
        source, target, candidate = self.variances
        span, offset = self.means[0] - self.means[1], self.means[2] - self.means[1]
        quadratic = span**2 - z**2 * (source + target)
        linear, constant = z**2 * target - span * offset, offset**2 - z**2 * (candidate + target)
        half_width = np.sqrt(max(linear**2 - quadratic * constant, 0))
        return float((-linear - half_width) / quadratic), float((-linear + half_width) / quadratic)


def product_scorer(basis: RankBasis, source: Encoded, target: Encoded) -> Scorer:
    """A score that is higher for the source: a sum over the products whose means differ beyond noise."""
    products, z_scores, errors = _product_differences(basis, source, target)
    noise = min(np.sqrt(2 * np.log(max(len(z_scores), 1))), 0.8 * np.abs(z_scores).max(initial=0))
    weights = np.sign(z_scores) * np.maximum(np.abs(z_scores) - noise, 0) / errors
    return lambda table: products.score(weights, basis.factors(table))


def tree_scorer(basis: RankBasis, source: Encoded, target: Encoded) -> Scorer:
    """A score like `product_scorer`, by boosted trees. With equal marginals no split helps, so they get products."""
    products, z_scores, _ = _product_differences(basis, source, target)
    best = np.argsort(-np.abs(z_scores) * (products.left >= 0))[:_HINTS]

    def inputs(table: Encoded) -> np.ndarray:
        factors = basis.factors(table)
        hints = factors[:, products.left[best]] * factors[:, products.right[best]]
        return np.hstack([np.nan_to_num(table.values, nan=_BELOW_ALL), hints])

    samples = [inputs(table.rows(np.arange(min(len(table), _TREE_ROWS)))) for table in (source, target)]
    trees = BoostedTrees().fit(np.vstack(samples), np.repeat([1.0, 0.0], [len(sample) for sample in samples]))
    return lambda table: trees.predict(inputs(table))


def prediction_scorers(basis: RankBasis, source: Encoded) -> Iterator[tuple[str, Scorer]]:
    """For each variable, its leading factor times what the other variables predict of that factor."""
    source = source.rows(np.arange(min(len(source), _TREE_ROWS)))
    for name in dict.fromkeys(basis.owners) if len(source.names) > 1 else ():
        yield name, _prediction_scorer(basis, source, name)


def _prediction_scorer(basis: RankBasis, source: Encoded, name: str) -> Scorer:
    outcome, others = basis.leading_factor(source, name), [other for other in source.names if other != name]
    level_means = {}
    for other, values, nominal in source.select(others).variables():
        if nominal:
            codes = np.nan_to_num(values + 1).astype(np.int64)
            level_means[other] = np.append(np.bincount(codes, outcome) / (np.bincount(codes) + _PRIOR_ROWS), 0)

    def inputs(table: Encoded) -> np.ndarray:
        columns = [np.nan_to_num(table.select(others).values, nan=_BELOW_ALL)]
        for other, means in level_means.items():
            columns.append(means.take(np.nan_to_num(table.column(other) + 1).astype(np.int64), mode="clip"))
        return np.column_stack(columns)

    trees = BoostedTrees(rounds=15).fit(inputs(source), outcome)
    return lambda table: basis.leading_factor(table, name) * trees.predict(inputs(table))


def _product_differences(basis: RankBasis, source: Encoded, target: Encoded) -> tuple[Products, np.ndarray, np.ndarray]:
    """Each difference of means as a normal deviate with the same p-value, and its standard error."""
    large, small = (Products.of(basis.factors(table)) for table in (source, target))
    errors = large.standard_errors(small)
    sizes = np.minimum(-ndtri(large.p_values(small).clip(max=1) / 2), np.abs(large.means - small.means) / errors)
    return large, np.sign(large.means - small.means) * sizes, errors
