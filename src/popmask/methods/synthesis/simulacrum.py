"""Synthesis in the manner of the Simulacrum, as Jordon et al. describe it."""

import numpy as np
from pydantic import Field

from popmask.core.errors import InputError
from popmask.methods.base import Inputs, Sampler
from popmask.methods.models.binned import into_variables, most_related
from popmask.methods.models.cart import Cart, fit_steps
from popmask.methods.synthesis.base import Synthesizer

_PARENTS = 2


class Simulacrum(Synthesizer):
    name = "simulacrum"
    summary = "The rows are synthetic: each column was drawn given the two that are most related to it."

    min_rows: int = Field(50, ge=2, description="The fewest source rows behind any conditional distribution.")

    def model(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        if (rows := inputs.source.num_rows) < self.min_rows:
            raise InputError(f"simulacrum pools at least {self.min_rows} rows (min_rows), and has only {rows}.")
        variables = into_variables(inputs.source)
        links = most_related(variables, _PARENTS)
        order = [position for position, _ in links]
        parents = [np.array([order.index(at) for at in own], dtype=np.int64) for _, own in links]
        # A tree on the two parents pools the combinations that are most alike, until each leaf is large enough.
        return Cart(inputs.source.schema, fit_steps([variables[at] for at in order], parents, self.min_rows, rng))
