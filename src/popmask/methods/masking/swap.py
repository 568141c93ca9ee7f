"""Masking without replacement (Frey et al., section 2)."""

import numpy as np

from popmask.errors import InputError
from popmask.methods.contract import Inputs, Method, Need, Promise, Sampler


class Swap(Method):
    name = "swap"
    summary = "The marked values were dealt out again at random among the source's records, each used once."
    needs = frozenset({Need.MARKING})
    promises = frozenset({Promise.INDEPENDENCE, Promise.MARGINALS})
    independent_by_construction = True
    publishes_real_records = True
    keeps_units = True
    generates = False

    def fit(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        marking = inputs.require_marking()
        if marking.weight:
            raise InputError(
                "swap uses each value once, so it cannot keep weighted marginals. Use resample or population."
            )
        return lambda _, rng: marking.masked(inputs.source, rng)
