"""Cross-fitting: a candidate whose every row comes from a model that one fold of the target was kept from."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from popmask.gate.target import FOLDS, folds_of
from popmask.methods.estimation.base import Outcome, Problem, sampler_of


def fold_problems(whole: Problem) -> list[Problem]:
    folds, rngs = folds_of(whole.target.num_rows), whole.rng.spawn(FOLDS)
    return [Problem(whole.source, whole.target.filter(folds != fold), rng, whole.rare) for fold, rng in enumerate(rngs)]


def pooled(outcomes: Sequence[Outcome], rows: int, rng: np.random.Generator) -> tuple[pa.Table, np.ndarray]:
    """An equal share of rows from each fold's model, shuffled together, and the fold that may judge each."""
    samplers, folds = [sampler_of(outcome) for outcome in outcomes], np.sort(folds_of(rows))
    parts = [sampler(int(count), rng) for sampler, count in zip(samplers, np.bincount(folds), strict=False)]
    order = rng.permutation(rows)
    return pa.concat_tables(parts).take(order), folds[order]
