"""Weighing two markings directly against each other.

Where a masking leaves the source's range, its ratio to the source is beyond measuring, and so is the same for any
formula that goes there. Two maskings overlap far more, and a smooth model tells them apart.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from sklearn.linear_model import LogisticRegression

from popmask.marking.marking import Marking
from popmask.metrics.ruler import Ruler
from popmask.tables.encode import Encoder

Judge = Callable[[pa.Table], float]
"""From a target to its evidence for the challenger over the champion."""

_ROWS = 20_000
_MOST_INPUTS = 3
_OTHER_FACTORS = 24


def duel(challenger: Marking, champion: Marking, source: pa.Table, rng: np.random.Generator) -> Judge | None:
    """None if their formulas have too many inputs for so small a model."""
    inputs = list(dict.fromkeys(name for m in (challenger, champion) for system in m.systems for name in system.inputs))
    if not 0 < len(inputs) <= _MOST_INPUTS:
        return None
    copies = min(-(-_ROWS // source.num_rows), 8)
    kept = inputs + [name for name in source.column_names if name not in inputs][:_OTHER_FACTORS]
    maskings = (marking.masked(source, rng) for _ in range(copies) for marking in (challenger, champion))
    both = pa.concat_tables(table.select(kept) for table in maskings)
    is_challenger = np.arange(both.num_rows) // source.num_rows % 2 == 0
    encoder = Encoder(both)
    encoded = encoder.encode(both)
    ruler = Ruler(encoded.rows(rng.permutation(len(encoded))))
    others = np.flatnonzero(~np.isin(ruler.owners, inputs))[:_OTHER_FACTORS]

    def features(table: pa.Table) -> np.ndarray:
        rows = encoder.encode(table)
        scores = ruler.normal_scores(rows.select(inputs))
        curves = np.hstack([scores, (scores**2 - 1) / np.sqrt(2)])
        left, right = np.triu_indices(curves.shape[1])
        across = scores[:, :, None] * ruler.factors(rows)[:, None, others]
        return np.hstack([curves, curves[:, left] * curves[:, right], across.reshape(len(rows), -1)])

    model = LogisticRegression(C=0.01, solver="newton-cholesky", tol=1e-3).fit(features(both), is_challenger)

    def judge(target: pa.Table) -> float:
        # A formula's rows are blank where an input is missing, which a target made by other software need not be.
        complete = (challenger.strata(target) == 0) & (champion.strata(target) == 0)
        return float(model.decision_function(features(target))[complete].clip(-3, 3).sum())

    return judge
