"""Totals, which are computed from their drawn components."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from popmask.errors import InputError
from popmask.models.constraints import Derived
from popmask.tables.kinds import to_numbers
from popmask.tables.names import spelt_as


class Total:
    """A missing component counts as 0. In a household's total, a member's column stands for its sum over members."""

    def __init__(self, name: str, formula: str, source: pa.Table, units: np.ndarray, shared: list[str]) -> None:
        self.derived = Derived.of(name, formula, source, "households, totals")
        self._summed = [own for own in self.derived.formula.names if name in shared and own not in shared]
        if (broken := self.derived.differs(source, self._values(source, units))).any():
            raise InputError(
                f"households, totals.{name} is not its components' total in {broken.sum():,} of the source's own rows, "
                f"first in row {broken.argmax() + 1}."
            )

    def column(self, table: pa.Table, units: np.ndarray) -> pa.Array:
        return self.derived.decoder(self._values(table, units))

    def _values(self, table: pa.Table, units: np.ndarray) -> np.ndarray:
        parts, is_known = {}, np.zeros(table.num_rows, dtype=bool)
        for name in self.derived.formula.names:
            values = to_numbers(table[name])
            parts[name], present = np.nan_to_num(values), ~np.isnan(values)
            if name in self._summed:
                parts[name], present = np.bincount(units, parts[name])[units], np.bincount(units, present)[units] > 0
            is_known |= present
        return np.where(is_known, self.derived.values(pa.table(parts)), np.nan)


def totals_of(
    given: Mapping[str, str | list[str]], source: pa.Table, units: np.ndarray, shared: list[str]
) -> list[Total]:
    totals = []
    for name, parts in given.items():
        formula = parts if isinstance(parts, str) else " + ".join(f"`{part}`" for part in parts)
        totals.append(Total(spelt_as(name, source.column_names), formula, source, units, shared))
    for position, total in enumerate(totals):
        if later := [own for own in totals[position:] if own.derived.name in total.derived.formula.names]:
            raise InputError(f"households, totals: put '{later[0].derived.name}' before '{total.derived.name}'.")
    return totals
