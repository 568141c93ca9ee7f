"""Synthesis of whole households."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from popmask.core import limits
from popmask.core.errors import InputError
from popmask.core.sections import Names
from popmask.methods.base import Candidate, Disclosure, Inputs, Method, Sampler
from popmask.methods.models.cart import MIN_LEAF
from popmask.methods.settings import Settings
from popmask.methods.synthesis.base import EVERY_SYNTHESIZERS, Synthesizer
from popmask.methods.synthesis.households.calibration import Margin, calibrated
from popmask.methods.synthesis.households.checks import HOUSEHOLDS
from popmask.methods.synthesis.households.make_ups import rare_make_ups
from popmask.methods.synthesis.households.model import Design, Households, age_column
from popmask.tables.kinds import from_numbers, replace_column, to_numbers
from popmask.tables.parts import Parts
from popmask.tables.rare import Rare


class HouseholdSynthesis(Synthesizer):
    name = "households"
    summary = (
        "The households are synthetic. Each follows the structure of a real one, drawn by weight, at ages that "
        "were moved by a few years. Its other variables were drawn from decision trees."
    )
    guarantees = EVERY_SYNTHESIZERS | {HOUSEHOLDS}
    keeps_units = True

    structure: Names = Field([], description="Columns that are taken from the real household, such as sex and region.")
    age: str | None = Field(None, description="The column of ages in years. By default one named age.")
    totals: dict[str, str | list[str]] = Field({}, description="For each total, its components or their formula.")
    correct_heaping: bool = Field(True, description="Spread out ages that pile up on multiples of five.")
    margins: dict[str, dict[Any, Any]] = Field({}, description="For a column, how many people have each value.")
    min_leaf: int = Field(MIN_LEAF, ge=5, le=limits.ROWS, description="The fewest source rows in a leaf.")

    def require_compatible(self, settings: Settings, methods: Sequence[Method]) -> None:
        if settings.data.unit is None:
            raise InputError("households needs data.unit: the column that names each row's household.")

    def rare_in(self, source: Parts, people: pa.Table | None, unit: str | None) -> Rare | None:
        rare, table = super().rare_in(source, people, unit) or Rare(), source.table()
        age = age_column(table, self.age)
        return replace(rare, make_ups={age: rare_make_ups(table, unit, age)}) if age and unit else rare

    def disclosure(self, candidate: Candidate) -> Disclosure:
        """The totals may be confidential, and may relate variables that a later step masks."""
        return Disclosure(self.model_dump() | {"margins": list(self.margins)})

    def model(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        options = self.structure, self.age, self.totals, self.correct_heaping, self.min_leaf, inputs.rare.make_ups
        return Households(inputs.source, Design(_unit_of(inputs), inputs.weight, *options), rng)

    def finished(self, draw: Sampler, inputs: Inputs) -> Sampler:
        margins = [Margin.of(columns, totals, inputs.source) for columns, totals in self.margins.items()]
        draw = partial(calibrated, draw, margins, _unit_of(inputs)) if margins else draw
        if inputs.weight is None:
            return draw
        source, weight = inputs.source, inputs.source[inputs.weight]
        # A survey often has the weight twice, as the household's and as the person's.
        twins = [name for name in source.column_names if name != inputs.unit and source[name].equals(weight)]
        return partial(_equally_weighted, draw, twins, _population(inputs, margins))


def _unit_of(inputs: Inputs) -> str:
    if inputs.unit is None:
        raise InputError("households needs the column that names each row's household. Give it as data.unit, or unit=.")
    return inputs.unit


def _population(inputs: Inputs, margins: list[Margin]) -> float:
    """As the margins count it, if they are not just shares, and otherwise as the weights do."""
    counted = max((sum(margin.totals.values()) for margin in margins), default=0)
    weighed = float(np.nansum(to_numbers(inputs.source[inputs.weight]))) + inputs.weight_held_out
    return counted if counted >= inputs.source.num_rows else weighed


def _equally_weighted(
    draw: Sampler, names: list[str], population: float, rows: int, rng: np.random.Generator
) -> pa.Table:
    table = draw(rows, rng)
    weights = np.full(table.num_rows, population / table.num_rows)
    if pa.types.is_integer(table[names[0]].type):  # rounding each would change their sum
        weights = np.diff(np.rint(np.cumsum(np.maximum(weights, 1))), prepend=0)
    for name in names:
        table = replace_column(table, name, from_numbers(weights, table.field(name)))
    return table
