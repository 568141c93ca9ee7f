"""The reference for a large source: a random sample for the models, with every row at hand for the counts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from popmask.gate import policy
from popmask.gate.reference import Reference
from popmask.marking.marking import Marking
from popmask.randomness import Streams, sample_rows
from popmask.tables.parts import Parts


def sample_positions(rows: int, streams: Streams) -> np.ndarray:
    """The same in a source and in a candidate of its size, so that rows left in place show in the samples."""
    return np.sort(sample_rows(rows, policy.SAMPLE_ROWS, streams.generator("gate", "sample")))


def can_be_sampled(rows: Parts, marking: Marking | None) -> bool:
    """A sample would cut units up, and leave too few rows in each of very many strata."""
    if rows.num_rows <= policy.LARGE_ROWS or marking is None:
        return rows.num_rows > policy.LARGE_ROWS
    if marking.unit:
        return False
    seen = np.empty(0, dtype=np.uint64)
    cells: Callable[[pa.Table], np.ndarray] = partial(_cells, marking)
    for found in rows.map(cells) if marking.spec.within else ():
        if len(seen := np.union1d(seen, found)) > policy.MOST_SAMPLED_STRATA:
            return False
    return True


def sampled(reference: Reference) -> Reference:
    """For a source that is in memory. A small one stands as it is."""
    rows = Parts.of(reference.source)
    if reference.target is not None or not can_be_sampled(rows, reference.marking):
        return reference
    return replace(reference, source=rows.take(sample_positions(rows.num_rows, reference.streams)), whole=rows)


def _cells(marking: Marking, part: pa.Table) -> np.ndarray:
    return np.unique(marking.cell_hashes(part))
