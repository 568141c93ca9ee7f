"""Weighing two markings against each other, and testing whether the target is what one would give.

Where a masking leaves the source's range, its ratio to the source is beyond measuring, and so is the same for any
formula that goes there. Two maskings overlap far more, and a smooth model tells them apart.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from scipy.special import expit, ndtr, ndtri
from sklearn.linear_model import LogisticRegression

from popmask.marking.inference import LEARNED
from popmask.marking.marking import Marking
from popmask.metrics.detection import auc
from popmask.metrics.features import standardised
from popmask.metrics.products import Products
from popmask.metrics.rank_basis import RankBasis
from popmask.tables.encode import Encoder
from popmask.tables.kinds import to_numbers

Discriminator = Callable[[pa.Table], float]
"""From a target to its log likelihood ratio for the challenger over the leader."""

_ROWS = 20_000
_MOST_INPUTS = 3
_OTHER_FACTORS = 24
_ALPHA = 0.0005
_MOST_DISPLACEMENT = 0.25
_MOST_DETECTION = 0.05
_LEADING_FACTORS = 24


def discriminator(
    challenger: Marking, leader: Marking, source: pa.Table, rng: np.random.Generator
) -> Discriminator | None:
    """A discriminator between two markings' maskings. None if their formulas have too many inputs for it."""
    inputs = list(dict.fromkeys(name for m in (challenger, leader) for system in m.systems for name in system.inputs))
    is_curved = LEARNED in (challenger.spec.map, leader.spec.map)
    if not (is_curved or 0 < len(inputs) <= _MOST_INPUTS):
        return None
    copies = min(-(-_ROWS // source.num_rows), 8)
    maskings = pa.concat_tables(marking.masked(source, rng) for _ in range(copies) for marking in (challenger, leader))
    both = maskings.select(inputs + [name for name in source.column_names if name not in inputs][:_OTHER_FACTORS])
    is_challenger = np.arange(both.num_rows) // source.num_rows % 2 == 0
    encoder = Encoder(both)
    encoded = encoder.encode(both)
    basis = RankBasis(encoded.rows(rng.permutation(len(encoded))))
    others = np.flatnonzero(~np.isin(basis.owners, inputs))[:_OTHER_FACTORS]

    # A curve is beyond products of the columns, but is a plain one in its own variables.
    own = [_products_under(marking, maskings) for marking in (challenger, leader) if is_curved]

    def features(table: pa.Table) -> np.ndarray:
        rows = encoder.encode(table)
        scores = basis.normal_scores(rows.select(inputs))
        curves = np.hstack([scores, (scores**2 - 1) / np.sqrt(2)]) if len(inputs) <= _MOST_INPUTS else scores
        across = scores[:, :, None] * basis.factors(rows)[:, None, others]
        return np.hstack([_with_products(curves), across.reshape(len(rows), -1), *(each(table) for each in own)])

    model = LogisticRegression(C=0.01, solver="newton-cholesky", tol=1e-3).fit(features(maskings), is_challenger)

    def evidence(target: pa.Table) -> float:
        # A formula's rows are blank where an input is missing, which a target made by other software need not be.
        complete = (challenger.strata(target) == 0) & (leader.strata(target) == 0)
        return float(model.decision_function(features(target))[complete].clip(-3, 3).sum())

    return evidence


def _with_products(columns: np.ndarray) -> np.ndarray:
    left, right = np.triu_indices(columns.shape[1])
    return np.hstack([columns, columns[:, left] * columns[:, right]])


def _products_under(marking: Marking, sample: pa.Table) -> Callable[[pa.Table], np.ndarray]:
    """A table's variables of the marking's formulas, standardised as in the sample, and their products."""
    names = [name for system in marking.systems for name in system.variables]

    def values(table: pa.Table) -> np.ndarray:
        variables = marking.forward(table)
        return np.array([to_numbers(variables[name]) for name in names]).reshape(len(names), table.num_rows).T

    centre, spread = np.nanmean(known := values(sample), axis=0), np.nanstd(known, axis=0)
    return lambda table: _with_products(np.nan_to_num((values(table) - centre) / spread).clip(-4, 4))


def is_displaced(source: np.ndarray, masked: np.ndarray, target: np.ndarray) -> bool:
    """From each one's log ratios: whether the target falls short of the masking, or lies beyond it."""
    before, after, seen = expit(source), expit(masked), expit(target)
    critical = -ndtri(_ALPHA / 2) * after.std() * np.sqrt(1 / len(seen) + 1 / len(after))
    return bool(abs(seen.mean() - after.mean()) > max(critical, _MOST_DISPLACEMENT * (after.mean() - before.mean())))


def p_value_of_curves(large: np.ndarray, small: np.ndarray, sides: np.ndarray) -> float:
    """From two samples' normal scores: that they agree in how each follows another side's, and that one's square."""

    def fisher_z(scores: np.ndarray) -> np.ndarray:
        products = standardised(scores).T @ standardised(np.hstack([scores, scores**2])) / len(scores)
        return np.asarray(np.arctanh(products.clip(-0.999, 0.999))[np.tile(sides[:, None] != sides, 2)])

    if len(set(sides)) < 2:
        return 1.0
    deviates = np.abs(fisher_z(large) - fisher_z(small)) / np.sqrt(1 / len(large) + 1 / max(len(small) - 3, 1))
    return float(min(2 * len(deviates) * ndtr(-deviates.max()), 1))


def differ(large: np.ndarray, small: np.ndarray) -> bool:
    """From the factors of two samples in random order: whether they differ in one pair, or a little in many."""
    if Products.of(large).differs_from(Products.of(small), _ALPHA).any():
        return True
    large, small = (np.column_stack([np.ones(len(side)), side[:, :_LEADING_FACTORS]]) for side in (large, small))
    usual, halves = large.T @ large / len(large), np.array_split(small, 2)
    precision = np.linalg.inv(usual + 0.01 * np.eye(len(usual)))
    for trained, tested in halves, halves[::-1]:
        form = precision @ (trained.T @ trained / len(trained) - usual) @ precision
        known, seen = ((side @ form * side).sum(axis=1) for side in (large, tested))
        area = auc(seen, known)
        if area - 0.5 > max(-ndtri(_ALPHA / 2) * np.sqrt((1 / len(seen) + 1 / len(known)) / 12), _MOST_DETECTION):
            return True
    return False
