"""Where a candidate lies between the target and the source, which needs no marking."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from popmask.metrics.detection import FACTORS, Scorer, product_gaps, tree_scorer
from popmask.metrics.features import main_effects, ranks, standardised
from popmask.tables.encode import Encoded

_ROWS = 10_000
_TARGET_FOLDS = 5


@dataclass(frozen=True)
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


def positions(source: Encoded, target: Encoded, candidate: Encoded) -> list[Position]:
    """Where the candidate lies along scores that tell the source from the target. Rows must be in random order.

    Products see a small target's correlations soonest; trees see what a linear estimate leaves behind.
    """
    both, (source_rows, target_rows, candidate_rows) = _stacked(source, target, candidate)
    trained, measured = np.array_split(source_rows, 2)
    folds = np.array_split(target_rows, _TARGET_FOLDS)
    found = []
    for name, scorer in ("products", _product_scorer(both)), ("boosted trees", tree_scorer(both)):
        mean_score, target_scores = np.zeros(len(both)), []
        for fold in folds:
            score = scorer(trained, np.setdiff1d(target_rows, fold))
            score = (score - score[measured].mean()) / (score[measured].std() or 1)
            mean_score += score * len(fold) / len(target_rows)
            target_scores.append(score[fold])
        scores = mean_score[measured], np.concatenate(target_scores), mean_score[candidate_rows]
        found.append(Position.of(name, scores))
    return found


def link_positions(source: Encoded, target: Encoded, candidate: Encoded, alpha: float) -> list[Position]:
    """The same along each single link that the target shows to be cut.

    One score for everything is ruled by the strongest link, and removing that one would hide the others.
    """
    both, parts = _stacked(source, target, candidate)
    factors, owners = main_effects(both, FACTORS)
    curved = [(name, np.cos(2 * np.pi * ranks(values))) for name, values, nominal in both.variables() if not nominal]
    factors = np.column_stack([factors, *(standardised(curve[:, None]) for _, curve in curved[:FACTORS])])
    owners += [name for name, _ in curved[:FACTORS]]
    gaps = product_gaps(factors, parts[0], parts[1])
    found = []
    for i, j in np.argwhere(np.abs(gaps) > -ndtri(alpha / max(gaps.size, 1))):
        if owners[i] != owners[j]:
            product = np.sign(gaps[i, j]) * factors[:, i] * factors[:, j]
            found.append(Position.of(f"'{owners[i]}' with '{owners[j]}'", [product[part] for part in parts]))
    return found


def _product_scorer(table: Encoded) -> Scorer:
    factors, _ = main_effects(table, FACTORS)

    def scorer(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        gaps = product_gaps(factors, first, second)
        noise = min(np.sqrt(2 * np.log(max(gaps.size / 2, 1))), 0.8 * np.abs(gaps).max(initial=0))
        return np.asarray((factors @ (np.sign(gaps) * np.maximum(np.abs(gaps) - noise, 0)) * factors).sum(axis=1))

    return scorer


def _stacked(*tables: Encoded) -> tuple[Encoded, list[np.ndarray]]:
    """A sample of each table in one, and each one's row numbers in it."""
    samples = [table.rows(np.arange(min(len(table), _ROWS))) for table in tables]
    both = samples[0].stacked_on(samples[1]).stacked_on(samples[2])
    return both, np.split(np.arange(len(both)), np.cumsum([len(sample) for sample in samples[:2]]))
