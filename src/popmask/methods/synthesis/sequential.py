"""Synthesis column by column, by trees or by regressions."""

import numpy as np
from pydantic import Field

from popmask.core import limits
from popmask.gate.checks import MARGINALS
from popmask.methods.base import Inputs, Sampler
from popmask.methods.models.cart import MIN_LEAF, fit_cart
from popmask.methods.synthesis.base import EVERY_SYNTHESIZERS, Synthesizer
from popmask.methods.synthesis.enforcing import without_excess_replicas
from popmask.methods.synthesis.regressions import Regressions


class CartSynthesis(Synthesizer):
    name = "cart"
    summary = "The rows are synthetic: each column was drawn from a decision tree grown on the columns before it."
    guarantees = EVERY_SYNTHESIZERS | {MARGINALS}

    min_leaf: int = Field(MIN_LEAF, ge=5, le=limits.ROWS, description="The fewest source rows in a leaf.")

    def model(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        return without_excess_replicas(fit_cart(inputs.source, rng, self.min_leaf), inputs.source)


class Parametric(Synthesizer):
    name = "parametric"
    summary = "The rows are synthetic: each column was drawn from a linear or logistic model of the columns before it."

    def model(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        return Regressions(inputs.source, rng)
