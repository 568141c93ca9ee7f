"""What the methods that draw new rows from a model of the whole source share."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np
import pyarrow as pa

from popmask.gate.checks import COMMON_LABELS, CONSTRAINTS, HIDDEN_MEMBERS, NEW_ROWS, SHAPES
from popmask.marking.constraints import bind, condition_rule, units_meeting
from popmask.methods.base import Candidate, Disclosure, Inputs, Method, Sampler
from popmask.methods.models.binned import require_enough_records
from popmask.methods.synthesis.enforcing import constrained, rejecting
from popmask.tables.rare import without_rare_labels

EVERY_SYNTHESIZERS = frozenset({NEW_ROWS, COMMON_LABELS, HIDDEN_MEMBERS, CONSTRAINTS})


class Synthesizer(Method):
    guarantees = EVERY_SYNTHESIZERS | {SHAPES}
    shuffles = True

    @abstractmethod
    def model(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        """It need know nothing of constraints."""

    def finished(self, draw: Sampler, inputs: Inputs) -> Sampler:
        """Whatever must come after the last row is rejected."""
        return draw

    def fit(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        require_enough_records(inputs.source.num_rows)

        def model_of(source: pa.Table) -> Sampler:
            return self.model(replace(inputs, source=source), rng)

        modelled = without_rare_labels(inputs.source, rng, inputs.rare.labels, inputs.unit)
        draw = constrained(model_of, modelled, bind(inputs.constraints, inputs.source), inputs.unit)
        return Fitted(self, inputs, draw)

    def disclosure(self, candidate: Candidate) -> Disclosure:
        return Disclosure(self.model_dump())


class Fitted:
    def __init__(self, method: Synthesizer, inputs: Inputs, draw: Sampler) -> None:
        self.method, self.inputs, self.draw = method, inputs, draw
        self._finished = method.finished(draw, inputs)

    def __call__(self, rows: int, rng: np.random.Generator) -> pa.Table:
        return self._finished(rows, rng)

    def given(self, condition: str, key: str) -> Sampler:
        """The model's own distribution, given the condition."""
        source, unit = self.inputs.source, self.inputs.unit
        inputs = replace(self.inputs, source=source.filter(units_meeting(condition, source, unit, key)))
        return Fitted(self.method, inputs, rejecting(self.draw, [condition_rule(condition, source, key)], unit))
