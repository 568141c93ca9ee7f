"""Releasing only a random share of the records."""

import numpy as np
import pyarrow as pa
from pydantic import Field

from popmask.core.errors import InputError
from popmask.methods.alteration.base import Altered
from popmask.methods.alteration.sdc.base import Control
from popmask.tables.kinds import replace_column, to_numbers


class Sampling(Control):
    name = "sampling"
    summary = "The records are a random sample of those that were given."

    fraction: float = Field(0.1, gt=0, lt=1, description="The share of the rows, or of the households, to keep.")

    @property
    def own_notes(self) -> list[str]:
        drawn = f"Whole units of '{self.unit}'" if self.unit else "Single rows"
        return [
            f"{drawn} were drawn with equal chances." + f" '{self.weight}' was raised to match." * bool(self.weight)
        ]

    def controlled(self, records: pa.Table, rng: np.random.Generator) -> Altered:
        units = self.units_among(records)
        total = units.max() + 1
        if not (count := round(self.fraction * total)):
            raise InputError(f"sampling: a fraction of {self.fraction:g} leaves none of the {total:,}.")
        origins = np.flatnonzero(rng.permutation(total)[units] < count)
        kept = records.take(origins)
        for weight in self.named(records, "weight"):
            kept = replace_column(kept, weight, pa.array(to_numbers(kept[weight]) * total / count, from_pandas=True))
        return Altered(kept, origins=origins)
