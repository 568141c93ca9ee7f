"""Rounding to a base."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import Field, FiniteFloat

from popmask.core.errors import InputError
from popmask.methods.alteration.sdc.base import Linking
from popmask.methods.alteration.sdc.perturbation import Perturbing
from popmask.tables.kinds import from_numbers, replace_column, to_numbers

_USUAL_BASE = 10
_SHARES_OF_SPREAD = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)

Base = Annotated[FiniteFloat, Field(gt=0)]


class Rounding(Perturbing, Linking):
    name = "rounding"
    summary = "Some columns were rounded to multiples of a base."
    public = ("base", "random")
    strength = "base"
    interval = 0.0005  # it hides values by merging them, which needs less than moving them does
    keeps_order = True

    base: Base | dict[str, Base] | None = Field(
        None, description="Values become multiples of this, or of their column's. By default large enough."
    )
    random: bool = Field(False, description="Round up with the chance that keeps each value's expectation.")

    def strengths(self, records: pa.Table) -> list[dict[str, float]]:
        spreads = {name: _spread(to_numbers(records[name])) for name in self.numbers_among(records)}
        return [
            {name: _round_number(max(min(_USUAL_BASE, own), share * own)) for name, own in spreads.items()}
            for share in _SHARES_OF_SPREAD
        ]

    def perturbed(self, records: pa.Table, strength: float | Mapping[str, float], rng: np.random.Generator) -> pa.Table:
        rounded = self.each_altered(records, self.numbers_among(records), partial(self._rounded, strength, rng))
        return self.with_linked_coarsened(records, rounded)

    def recoded(self, records: pa.Table) -> pa.Table:
        if self.base is not None and not self.random:
            for name in self.numbers_among(records):
                records = self._rounded(self.base, None, records, name)
        return records

    def numbers_among(self, records: pa.Table) -> list[str]:
        if not isinstance(self.base, dict):
            return super().numbers_among(records)
        if self.columns and set(self.named(records, "columns")) != set(self.named(records, "base")):
            raise InputError("rounding: base names the columns, so leave columns out.")
        return self.model_copy(update={"columns": list(self.base), "base": None}).numbers_among(records)

    def concealed_among(self, records: pa.Table) -> list[str]:
        """Rounding a key is a recoding. Rounding at random merges no values for certain."""
        return [name for name in self.numbers_among(records) if name in self.keys_among(records) and not self.random]

    def _rounded(
        self, bases: float | Mapping[str, float], rng: np.random.Generator | None, records: pa.Table, name: str
    ) -> pa.Table:
        if isinstance(bases, Mapping):
            base = bases[name] if name in bases else {own.lower(): bases[own] for own in bases}[name.lower()]
        else:
            base = bases
        decimals = len(f"{base:.12f}".rstrip("0").split(".")[1])
        steps = np.round(to_numbers(records[name]) / base, 9)
        lift = rng.random(len(steps)) if rng and self.random else 0.5
        gains_decimals = decimals and pa.types.is_integer(records[name].type)
        field = pa.field(name, pa.float64()) if gains_decimals else records.field(name)
        return replace_column(records, name, from_numbers(np.round(np.floor(steps + lift) * base, decimals), field))


def _spread(values: np.ndarray) -> float:
    """The interquartile range of the distinct values, which neither outliers nor a spike at zero distort."""
    distinct = np.unique(values[~np.isnan(values)])
    return float(np.ptp(np.quantile(distinct, [0.25, 0.75]))) if len(distinct) > 1 else _USUAL_BASE


def _round_number(least: float) -> float:
    """1, 2 or 5 times a power of ten."""
    exponent = int(np.floor(np.log10(least)))
    return next(own for digit in (1, 2, 5, 10) if (own := float(f"{digit}e{exponent}")) >= least)
