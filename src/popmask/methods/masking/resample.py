"""Masking with replacement (Frey et al., section 2)."""

import numpy as np
import pyarrow as pa

from popmask.methods.contract import Inputs, Method, Need, Promise, Sampler


class Resample(Method):
    name = "resample"
    summary = "Each row joins the free values of one source record to the marked values of another, drawn at random."
    needs = frozenset({Need.MARKING})
    promises = frozenset({Promise.INDEPENDENCE, Promise.MARGINALS})
    independent_by_construction = True
    publishes_real_records = True

    def fit(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        marking = inputs.require_marking()
        variables, strata = marking.forward(inputs.source), marking.strata(inputs.source)

        def sample(rows: int, rng: np.random.Generator) -> pa.Table:
            free_rows = rng.integers(len(strata), size=rows)
            marked_rows = np.empty_like(free_rows)
            for label in np.unique(strata):
                takers = strata[free_rows] == label
                marked_rows[takers] = rng.choice(np.flatnonzero(strata == label), takers.sum())
            return marking.inverse(marking.pair(variables, free_rows, marked_rows))

        return sample
