"""Masking with replacement (Frey et al., section 2)."""

import numpy as np

from popmask.methods.contract import Inputs, Method, Need, Promise, Sampler


class Resample(Method):
    name = "resample"
    summary = "Each row joins the free values of one source record to the marked values of another, drawn at random."
    needs = frozenset({Need.MARKING})
    promises = frozenset({Promise.INDEPENDENCE, Promise.MARGINALS})
    independent_by_construction = True
    publishes_real_records = True
    keeps_units = True

    def fit(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        marking = inputs.require_marking()
        return lambda rows, rng: marking.masked(inputs.source, rng, rows)
