"""A candidate's error, which decides among those that pass."""

import numpy as np
import pyarrow as pa

from popmask.core.randomness import sample_rows
from popmask.gate.comparison import Comparison
from popmask.gate.target import folds_of
from popmask.metrics.distances import energy_distance
from popmask.tables.encode import encode_together

_ROWS = 100_000
_POPULATION_ROWS = 40_000


def error_of(comparison: Comparison) -> float:
    """The energy distance to the masked population, with the same draws for every candidate."""
    if comparison.reference.target is not None:
        return _error_against_target(comparison)
    rng, marking = comparison.generator("error"), comparison.reference.marking

    def sample(table: pa.Table) -> pa.Table:
        return table.take(sample_rows(table.num_rows, _ROWS, rng))

    source, population = sample(comparison.reference.source), sample(comparison.baseline)
    if marking is not None:
        # Whole maskings keep each group's distribution exact, so they add the least noise.
        copies = min(max(_POPULATION_ROWS // source.num_rows, 1), 20)
        population = pa.concat_tables([marking.masked(population, rng) for _ in range(copies)])
    names = comparison.reference.described_columns
    scale, truth, candidate = encode_together(
        *(t.select(names) for t in (source, population, sample(comparison.candidate)))
    )
    return energy_distance(candidate, truth, scale, comparison.generator("directions"))


def _error_against_target(comparison: Comparison) -> float:
    """Each fold against the rows that were fitted without it."""
    rng, source = comparison.generator("error"), comparison.reference.source
    chosen = sample_rows(comparison.candidate.num_rows, _ROWS, rng)
    scale, target, candidate = encode_together(
        source.take(sample_rows(source.num_rows, _ROWS, rng)), comparison.baseline, comparison.candidate.take(chosen)
    )
    folds, judging = folds_of(len(target)), comparison.judging_folds[chosen]
    pairs = [(candidate.rows(judging == fold), target.rows(folds == fold)) for fold in np.intersect1d(folds, judging)]
    directions = comparison.generator("directions")
    return float(np.mean([energy_distance(*pair, scale, directions, unbiased=True) for pair in pairs]))
