"""Finding values that a household shares, so that how often one occurs tells the household's size."""

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.metrics.features import ranks, standardised
from popmask.tables.encode import Encoded
from popmask.tables.hashes import value_hashes

_LARGEST_CLUSTER = 20
_MANY_ROWS = 0.25
_FEWEST_CLUSTERS = 20


def counts_members(values: np.ndarray, clusters: np.ndarray) -> bool:
    """Whether many values are each held by all the members of one small cluster, and by no one else."""
    present = ~np.isnan(values)
    codes, clusters = pd.factorize(values[present])[0], pd.factorize(clusters[present])[0]
    pairs = pd.factorize(codes * len(codes) + clusters)[0]
    holders, members, both = (np.bincount(labels)[labels] for labels in (codes, clusters, pairs))
    telling = (holders == both) & (members == both) & (both > 1) & (both <= _LARGEST_CLUSTER)
    return len(np.unique(codes[telling])) >= _FEWEST_CLUSTERS and bool(telling.mean() >= _MANY_ROWS)


def repeats_in_clusters(values: np.ndarray, free: Encoded) -> bool:
    """`counts_members` for unnamed clusters: they are neighbouring rows, or a free variable is their size."""
    present = ~np.isnan(values)
    codes = pd.factorize(values[present])[0]
    counts = np.bincount(codes)[codes]
    is_small = counts <= _LARGEST_CLUSTER
    if len(np.unique(codes[is_small])) < _FEWEST_CLUSTERS or np.mean(is_small & (counts > 1)) < _MANY_ROWS:
        return False
    steps = np.sign(np.diff(values[present]))
    # A sort by the value, even within groups, also puts equal values side by side.
    is_sorted = abs(steps.sum()) > 0.5 * np.count_nonzero(steps)
    if not is_sorted and counts_members(values[present], np.r_[0, np.cumsum(steps != 0)]):
        return True
    if is_small.mean() < 0.5:
        return False
    others = standardised(np.column_stack([ranks(column[present][is_small]) for column in free.values.T]))
    sizes = standardised(ranks(counts[is_small].astype(float))[:, None])
    return bool(np.abs(sizes.T @ others).max() / is_small.sum() > 0.7)


def counts_survive(source: pa.ChunkedArray, released: pa.ChunkedArray) -> bool:
    """Whether how often a rare value occurs in the release follows how often it does in the source."""
    before = pd.Series(value_hashes(source)).value_counts()
    before = before[before <= _LARGEST_CLUSTER]
    after = pd.Series(value_hashes(released)).value_counts().reindex(before.index, fill_value=0)
    counts = standardised(np.column_stack([before, after]).astype(float))
    return bool(np.mean(counts[:, 0] * counts[:, 1]) > 0.3)
