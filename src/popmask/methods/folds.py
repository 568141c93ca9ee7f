"""Cross-fitting: a candidate whose every row comes from a model that one fold of the target was kept from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from popmask.methods.estimator import Outcome, Problem, sampler_of

FOLDS = 5


@dataclass(frozen=True)
class CrossFitted:
    rows: pa.Table
    folds: np.ndarray
    """For each row, the fold that may judge it."""


def folds_of(rows: int) -> np.ndarray:
    """Each row's fold, for a table in random order."""
    return np.arange(rows) % FOLDS


def fold_problems(source: pa.Table, target: pa.Table, rng: np.random.Generator) -> list[Problem]:
    folds = folds_of(target.num_rows)
    return [Problem(source, target.filter(folds != fold), own) for fold, own in enumerate(rng.spawn(FOLDS))]


def pooled(outcomes: Sequence[Outcome], rows: int, rng: np.random.Generator) -> CrossFitted:
    """An equal share of rows from each fold's model, shuffled together."""
    samplers, folds = [sampler_of(outcome) for outcome in outcomes], np.sort(folds_of(rows))
    parts = [sampler(int(count), rng) for sampler, count in zip(samplers, np.bincount(folds), strict=False)]
    order = rng.permutation(rows)
    return CrossFitted(pa.concat_tables(parts).take(order), folds[order])
