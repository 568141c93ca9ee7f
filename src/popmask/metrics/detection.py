"""Telling one sample from another with a model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from popmask.metrics.chance import Measure
from popmask.metrics.features import main_effects, ranks, row_keys
from popmask.metrics.trees import BoostedTrees, tree_inputs
from popmask.tables.encode import Encoded

_ROWS = 5000
_FEWEST_ROWS = 30
_FACTORS = 120
_HINTS = 4
_TARGET_FOLDS = 5

Scorer = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the row numbers of two training samples to a score for every row, higher for the first sample."""


def detection_auc(left: Encoded, right: Encoded, alpha: float) -> Measure:
    """The cross-fitted AUC of boosted trees that tell two samples apart."""
    left_keys, right_keys = _twin_keys(left), _twin_keys(right)
    if np.array_equal(np.sort(left_keys), np.sort(right_keys)):
        return Measure(0.5, 0.5)
    left_rows, right_rows = np.argsort(left_keys)[:_ROWS], np.argsort(right_keys)[:_ROWS]
    both = left.rows(left_rows).stacked_on(right.rows(right_rows))
    is_left = np.arange(len(both)) < len(left_rows)
    # A row whose twin was trained on with the other label scores below 0.5, which would hide real differences.
    fold = np.concatenate([left_keys[left_rows], right_keys[right_rows]]) % np.uint64(2) == 0
    if np.bincount(2 * is_left + fold, minlength=4).min() < _FEWEST_ROWS / 2:
        return Measure(0.5, np.inf)
    scorer, areas = _tree_scorer(both), []
    for train in fold, ~fold:
        scores = ranks(scorer(np.flatnonzero(train & is_left), np.flatnonzero(train & ~is_left))[~train])
        areas.append(0.5 + scores[is_left[~train]].mean() - scores[~is_left[~train]].mean())
    # The folds' errors are related, so their mean is given the variance of one.
    deviation = np.sqrt(2 * (1 / len(left_rows) + 1 / len(right_rows)) / 12)
    return Measure(float(np.mean(areas)), float(0.5 - ndtri(alpha) * deviation))


@dataclass(frozen=True)
class Position:
    """The mean score of source, target and candidate, each with the variance of that mean."""

    score: str
    means: np.ndarray
    variances: np.ndarray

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
    samples = [table.rows(np.arange(min(len(table), 2 * _ROWS))) for table in (source, target, candidate)]
    both = samples[0].stacked_on(samples[1]).stacked_on(samples[2])
    source_rows, target_rows, candidate_rows = np.split(np.arange(len(both)), np.cumsum([len(s) for s in samples[:2]]))
    trained, measured = np.array_split(source_rows, 2)
    folds = np.array_split(target_rows, _TARGET_FOLDS)
    found = []
    for name, scorer in ("products", _product_scorer(both)), ("boosted trees", _tree_scorer(both)):
        mean_score, target_scores = np.zeros(len(both)), []
        for fold in folds:
            score = scorer(trained, np.setdiff1d(target_rows, fold))
            score = (score - score[measured].mean()) / (score[measured].std() or 1)
            mean_score += score * len(fold) / len(target_rows)
            target_scores.append(score[fold])
        scores = mean_score[measured], np.concatenate(target_scores), mean_score[candidate_rows]
        means, variances = np.array([(part.mean(), part.var() / len(part)) for part in scores]).T
        found.append(Position(name, means, variances))
    return found


def _twin_keys(table: Encoded) -> np.ndarray:
    """A key that the nth copy of a row shares with its nth copy in any other table."""
    keys = row_keys(table.values)
    copy = pd.Series(keys).groupby(keys).cumcount().to_numpy(dtype=np.uint64)
    return np.asarray(pd.util.hash_array(keys + copy))


def _product_gaps(factors: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair of factors, the gap between the samples' mean products, in standard errors."""
    means = [factors[rows].T @ factors[rows] / len(rows) for rows in (first, second)]
    squares = factors[np.concatenate([first, second])] ** 2
    variances = squares.T @ squares / len(squares) * (1 / len(first) + 1 / len(second))
    return np.asarray(np.triu((means[0] - means[1]) / np.sqrt(variances + 1e-12), 1))


def _product_scorer(table: Encoded) -> Scorer:
    factors, _ = main_effects(table, _FACTORS)

    def scorer(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        gaps = _product_gaps(factors, first, second)
        noise = min(np.sqrt(2 * np.log(max(gaps.size / 2, 1))), 0.8 * np.abs(gaps).max(initial=0))
        return np.asarray((factors @ (np.sign(gaps) * np.maximum(np.abs(gaps) - noise, 0)) * factors).sum(axis=1))

    return scorer


def _tree_scorer(table: Encoded) -> Scorer:
    inputs, (factors, _) = tree_inputs(table), main_effects(table, _FACTORS)

    def scorer(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        # With equal marginals no first split helps, so the trees are handed the most telling products.
        gaps = np.abs(_product_gaps(factors, first, second))
        rows, columns = np.unravel_index(np.argsort(-gaps, axis=None)[:_HINTS], gaps.shape)
        hints = [np.floor(ranks(factors[:, i] * factors[:, j]) * 64) for i, j in zip(rows, columns, strict=True)]
        hinted, train = np.column_stack([inputs, *hints]), np.concatenate([first, second])
        return BoostedTrees().fit(hinted[train], 1.0 * (np.arange(len(train)) < len(first))).predict(hinted)

    return scorer
