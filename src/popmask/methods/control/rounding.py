"""Rounding to a base."""

import numpy as np
import pyarrow as pa
from pydantic import Field, FiniteFloat

from popmask.methods.altering import Altered
from popmask.methods.controlling import OnNumbers
from popmask.tables.kinds import from_numbers, replace_column, to_numbers


class Rounding(OnNumbers):
    name = "rounding"
    summary = "Some numbers were rounded."
    public = ("base", "random")

    base: FiniteFloat = Field(10, gt=0, description="Values become multiples of this.")
    random: bool = Field(False, description="Round up with the chance that keeps each value's expectation.")

    def controlled(self, records: pa.Table, rng: np.random.Generator) -> Altered:
        decimals = len(f"{self.base:.12f}".rstrip("0").split(".")[1])
        for name in self.numbers_among(records):
            steps = np.round(to_numbers(records[name]) / self.base, 9)
            rounded = np.round(np.floor(steps + (rng.random(len(steps)) if self.random else 0.5)) * self.base, decimals)
            field = (
                pa.field(name, pa.float64())
                if decimals and pa.types.is_integer(records[name].type)
                else records.field(name)
            )
            records = replace_column(records, name, from_numbers(rounded, field))
        return Altered(records)
