"""Donors for a weighted survey: a subsample that stands for the population when every member counts alike.

Drawing donors in proportion to weight would make a rare value's count tell its donor's weight, which is a free
variable and often identifies the record. So a donor with a rare value is taken once or not at all, and by the mean
weight of donors with like values, not by its own. Every donor that is taken is then used equally often.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.core.randomness import sample_rows
from popmask.marking.pairing import drawn, shares_within
from popmask.tables.encode import Encoder, combination_codes

_COMMON = 10
"""So many donors must share a value, or a level, before its count may follow their total weight."""
_RAKED_BINS, _BALANCED_BINS = 8, 40
_SWEEPS = 5
_TREE_ROWS = 100_000
_ROUNDS, _PROPOSALS, _EXCHANGES = 100, 500, 5

_Variables = list[tuple[str, np.ndarray, bool]]


def representative(values: pa.Table, cells: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Row numbers, at least one from each cell, in which `values` have their weighted distribution in that cell."""
    shares = shares_within(cells, weights)
    rows = np.flatnonzero(shares)
    values, cells, weights = values.take(rows), pd.factorize(cells[rows], sort=True)[0], weights[rows]
    relative = shares[rows] * np.bincount(cells)[cells]
    alike = combination_codes([pa.chunked_array([cells]), *values.columns])
    expected, rare = _means(alike, relative), np.flatnonzero(np.bincount(alike)[alike] < _COMMON)
    if not len(rare):
        return np.repeat(rows, _systematic(expected, cells, np.argsort(alike), rng))
    variables, leaves = Encoder(values).encode(values.take(rare)).variables(), np.zeros(len(rows), dtype=np.int64)
    expected[rare], leaves[rare] = _smoothed(variables, cells[rare], relative[rare], rng)
    most = np.ones(cells.max() + 1)
    np.maximum.at(most, cells[rare], expected[rare])
    counts = _systematic(expected / most[cells], cells, np.lexsort((alike, leaves, cells)), rng)
    stands_for = (np.bincount(cells, weights) / np.bincount(cells, counts))[cells]
    margins = [leaves[rare], *(levels_of(column, nominal, _BALANCED_BINS) for _, column, nominal in variables)]
    counts[rare] = _balanced(counts[rare] > 0, margins, cells[rare], stands_for[rare], weights[rare], rng)
    return np.repeat(rows, counts)


def _smoothed(
    variables: _Variables, cells: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's expected weight given its values, and its leaf in the tree that estimates it.

    The tree finds how variables act together. Raking then adds what each does alone.
    """
    from sklearn.tree import DecisionTreeRegressor

    margins = [levels_of(column, nominal, _RAKED_BINS) for _, column, nominal in variables]
    features = [
        _means(levels, weights) if nominal else pd.Series(column).rank().to_numpy()
        for (_, column, nominal), levels in zip(variables, margins, strict=True)
    ]
    inputs, shown = np.column_stack([cells, *features]), sample_rows(len(cells), _TREE_ROWS, rng)
    tree = DecisionTreeRegressor(min_samples_leaf=max(_COMMON, int(2 * np.sqrt(len(shown)))), random_state=0)
    leaves = tree.fit(inputs[shown], weights[shown]).apply(inputs)
    smooth = np.ones(len(cells))
    for labels, means in [(labels, _means(labels, weights)) for labels in (leaves, *margins, cells)] * _SWEEPS:
        smooth *= means / _means(labels, smooth)
    return smooth, leaves


def levels_of(column: np.ndarray, nominal: bool, bins: int) -> np.ndarray:
    """Categories, or at most so many bins of a quantity, with the small ones pooled."""
    if not nominal:
        column = np.ceil(pd.Series(column).rank(pct=True).to_numpy() * min(bins, np.sqrt(len(column)) // 2))
    levels = pd.factorize(column, use_na_sentinel=False)[0]
    levels = np.where(np.bincount(levels)[levels] < _COMMON, 0, levels + 1)
    is_left_over = (levels == 0) & (np.count_nonzero(levels == 0) < _COMMON)
    return np.where(is_left_over, np.bincount(levels).argmax(), levels)


def _systematic(expected: np.ndarray, cells: np.ndarray, order: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Counts that round the expected ones up or down at random, with errors that cancel along `order` in each cell."""
    cells, counts = cells[order], np.empty(len(order), dtype=np.int64)
    ends = pd.Series(expected[order]).groupby(cells).cumsum().to_numpy()
    taken = np.floor(ends + rng.uniform(1e-6, 1 - 1e-6, cells.max() + 1)[cells])
    counts[order] = np.where(np.diff(cells, prepend=-1) > 0, taken, np.diff(taken, prepend=0))
    return counts


def _balanced(
    is_taken: np.ndarray,
    margins: list[np.ndarray],
    cells: np.ndarray,
    stands_for: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The sample after random exchanges within cells, each kept if it brings the totals nearer the weighted ones."""
    levels = np.column_stack(margins) + np.cumsum([0, *(margin.max() + 1 for margin in margins[:-1])])
    excess = np.bincount(levels.ravel(), np.repeat(is_taken * stands_for - weights, len(margins)))
    leaving = rng.integers(len(cells), size=_ROUNDS * _PROPOSALS)
    proposals = np.array([leaving, drawn(cells[leaving], cells, rng)])
    for old, new in np.split(proposals, _ROUNDS, axis=1):
        step = stands_for[old, None]
        gains = (step * (excess[levels[old]] - excess[levels[new]] - step) * (levels[old] != levels[new])).sum(axis=1)
        gains *= is_taken[old] & ~is_taken[new]
        for at in np.argsort(-gains)[:_EXCHANGES]:
            if gains[at] > 0 and is_taken[old[at]] and not is_taken[new[at]]:
                is_taken[[old[at], new[at]]] = False, True
                excess[levels[old[at]]] -= step[at]
                excess[levels[new[at]]] += step[at]
    return is_taken


def _means(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the mean over the rows with its label."""
    return np.asarray((np.bincount(labels, values) / np.maximum(np.bincount(labels), 1))[labels])
