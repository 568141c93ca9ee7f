"""A masked population: one model for each group, joined by the inverse of the marking."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.marking.donors import representative
from popmask.marking.marking import Marking
from popmask.methods.models.binned import require_enough_records
from popmask.methods.models.cart import Cart, fit_cart
from popmask.tables.rare import Labels, without_rare_labels


@dataclass(frozen=True)
class MaskedPopulation:
    """A model for each group. None is fitted to two, so it holds nothing of how the groups were related."""

    marking: Marking
    cell_sizes: np.ndarray
    models: list[Cart]
    total_weight: float

    def __call__(self, rows: int, rng: np.random.Generator) -> pa.Table:
        cells = rng.choice(len(self.cell_sizes), rows, p=self.cell_sizes / self.cell_sizes.sum())
        groups = [model.draw(cells, rng) for model in self.models]
        return self.marking.inverse(pa.table({name: group[name] for group in groups for name in group.column_names}))


def fit_population(
    source: pa.Table, marking: Marking, min_leaf: int, rng: np.random.Generator, rare: Labels | None = None
) -> MaskedPopulation:
    require_enough_records(source.num_rows)
    if marking.bands:
        raise InputError(
            "marking.within: a model's new values could leave the band of a formula. Add the band to the source as a "
            "column, or use steps: [cart, swap]."
        )
    source = without_rare_labels(source, rng, rare)
    variables, cells = marking.forward(source, jitter=rng), marking.cells(marking.blanked(source))
    models = [fit_cart(variables.select(marking.free), rng, min_leaf, strata=cells, exact=marking.spec.within)]
    # The free group carries its weights as a column. A marked model sees only a sample that needs none: weighted
    # and unweighted counts side by side would tell each value's mean weight, and the weight is a free variable.
    weights = marking.weights(source)
    for group in marking.all_groups[1:]:
        table = variables.select(group)
        rows = representative(table, cells, weights, rng) if marking.weight else np.arange(table.num_rows)
        models.append(fit_cart(table.take(rows), rng, min_leaf, strata=cells[rows]))
    return MaskedPopulation(marking, np.bincount(cells), models, float(weights.sum()))
