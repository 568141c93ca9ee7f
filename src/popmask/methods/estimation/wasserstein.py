"""The gates of a paired generator that bring it nearest to the target in Wasserstein distance."""

import numpy as np

from popmask.marking.inference.partitions import blocks_of
from popmask.methods.neural.samples import Samples
from popmask.metrics.features import squared_distances

_TARGET_ROWS, _MOST_PARTS = 120, 6
_DRAWS = 500
_SWEEPS = 3


def nearest_gates(samples: Samples) -> np.ndarray:
    """For each variable, whether the first draw gives it. A greedy search moves whole blocks that seem to stay linked.

    Between rows as they are, the distance is ruled by their chance differences.
    So a row stands as how well each of its variables agrees with the others, by the source's covariances.
    """
    from ot import emd2

    source, target, owners, variables = samples.source, samples.target, samples.owners, samples.variables
    owned = np.eye(variables, dtype=np.float32)[owners]
    links = source.T @ source / len(source) * (1 - owned @ owned.T)
    scales = np.sqrt((links**2).sum(axis=1) @ owned) + 1e-3

    def points(rows: np.ndarray) -> np.ndarray:
        return np.asarray(np.tanh((rows @ links * rows) @ owned / scales / 2), dtype=np.float64)

    count = min(-(-len(target) // _TARGET_ROWS), _MOST_PARTS)
    parts = np.array_split(points(target[: count * _TARGET_ROWS]), count)
    draws = np.resize(source, (count, 2, min(_DRAWS, len(source) // 2), len(owners)))

    def distance(gates: np.ndarray) -> float:
        joined = points(np.where(gates[owners], draws[:, 0], draws[:, 1]))
        return float(sum(emd2([], [], squared_distances(part, rows)) for part, rows in zip(parts, joined, strict=True)))

    blocks = blocks_of(samples.kept_links, np.arange(variables))[:-1]
    gates = min(blocks, key=distance)
    least = distance(gates)
    for _ in range(_SWEEPS):
        before = least
        for block in blocks:
            if (moved := distance(gates ^ block)) < least:
                gates, least = gates ^ block, moved
        if least == before:
            break
    return np.asarray(gates)
