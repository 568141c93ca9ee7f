"""Methods that know the marking, and so are independent by construction (Frey et al., sections 2 and 3)."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pydantic import Field

from popmask.core import limits
from popmask.core.storage.locations import Location
from popmask.marking.marking import Marking
from popmask.marking.shuffle import masked_in_parts
from popmask.methods.base import Inputs, Method, Need, PartwiseMethod, Promise, Sampler
from popmask.methods.models.cart import MIN_LEAF
from popmask.methods.models.population import fit_population
from popmask.tables.parts import Parts


class Swap(PartwiseMethod):
    name = "swap"
    summary = "The marked values were dealt out again at random among the source's records."
    needs = frozenset({Need.MARKING})
    promises = frozenset({Promise.INDEPENDENCE, Promise.MARGINALS})
    independent_by_construction = True
    publishes_real_records = True
    keeps_units = True
    generates = False

    def fit(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        marking = inputs.require_marking()
        return lambda _, rng: marking.masked(inputs.source, rng)

    def in_parts(
        self, source: Parts, marking: Marking, scratch: Location, rng: np.random.Generator
    ) -> Iterator[pa.Table]:
        if marking.weight:  # its donors are chosen from the whole table
            return iter(Parts.of(marking.masked(source.table(), rng)))
        return masked_in_parts(source, marking, scratch, rng)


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


class Population(Method):
    name = "population"
    summary = "The rows are synthetic: each group was drawn from a model that was fitted to that group alone."
    needs = frozenset({Need.MARKING})
    promises = frozenset({Promise.INDEPENDENCE, Promise.MARGINALS, Promise.COMMON_LABELS})
    independent_by_construction = True

    min_leaf: int = Field(MIN_LEAF, ge=5, le=limits.ROWS, description="The fewest source rows in a leaf.")

    def fit(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        return fit_population(inputs.source, inputs.require_marking(), self.min_leaf, rng, inputs.rare.labels)
