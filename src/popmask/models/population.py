"""A masked population: one model for each group, joined by the inverse of the marking."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from popmask.marking.marking import Marking
from popmask.models.cart import Cart, fit_cart


@dataclass(frozen=True)
class MaskedPopulation:
    """No part of it is fitted to more than one group, so it holds nothing of how they were related."""

    marking: Marking
    cell_sizes: np.ndarray
    models: list[Cart]

    def __call__(self, rows: int, rng: np.random.Generator) -> pa.Table:
        cells = rng.choice(len(self.cell_sizes), rows, p=self.cell_sizes / self.cell_sizes.sum())
        groups = [model.draw(cells, rng) for model in self.models]
        return self.marking.inverse(pa.table({name: group[name] for group in groups for name in group.column_names}))


def fit_population(source: pa.Table, marking: Marking, min_leaf: int, rng: np.random.Generator) -> MaskedPopulation:
    variables, cells = marking.forward(source, jitter=rng), marking.cells(source)
    weights = marking.weights(source) if marking.weight else None
    # The free group carries its weights as a column. The others have theirs built in.
    models = [fit_cart(variables.select(marking.free), rng, min_leaf, strata=cells, exact=marking.spec.within)]
    models += [
        fit_cart(variables.select(group), rng, min_leaf, strata=cells, weights=weights) for group in marking.groups[1:]
    ]
    return MaskedPopulation(marking, np.bincount(cells), models)
