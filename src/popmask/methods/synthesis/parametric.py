"""Synthesis by sequential regressions."""

import numpy as np

from popmask.methods.contract import Inputs, Sampler
from popmask.methods.synthesizer import Synthesizer
from popmask.models.regressions import Regressions


class Parametric(Synthesizer):
    name = "parametric"
    summary = "The rows are synthetic: each column was drawn from a linear or logistic model of the columns before it."

    def model(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        return Regressions(inputs.source, rng)
