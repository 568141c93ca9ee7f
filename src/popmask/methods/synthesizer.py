"""What the methods that draw new rows from a model of the whole source share."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from popmask.methods.contract import Inputs, Method, Promise, Sampler
from popmask.models.constraints import bind
from popmask.models.enforcing import constrained

EVERY_SYNTHESIZERS = frozenset({Promise.NEW_ROWS, Promise.HIDDEN_MEMBERS, Promise.CONSTRAINTS})


class Synthesizer(Method):
    needs = frozenset()
    promises = EVERY_SYNTHESIZERS | {Promise.SHAPES}

    @abstractmethod
    def model(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        """It need know nothing of constraints."""

    def fit(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        if not inputs.constraints:
            return self.model(inputs, rng)
        bound = bind(inputs.constraints, inputs.source)
        return constrained(lambda own: self.model(replace(inputs, source=own), rng), inputs.source, bound, inputs.unit)
