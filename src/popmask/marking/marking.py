"""The map g from a table's columns to groups of variables, and back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.marking import pairing
from popmask.marking.donors import representative
from popmask.marking.formula import Formula
from popmask.marking.heaping import jittered
from popmask.marking.spec import MarkingSpec
from popmask.marking.system import System
from popmask.tables.encode import combination_codes
from popmask.tables.hashes import combined, row_hashes
from popmask.tables.kinds import blank, plain, replace_column, to_numbers

Group = tuple[str, ...]


@dataclass(frozen=True)
class Marking:
    spec: MarkingSpec
    schema: pa.Schema
    groups: tuple[Group, ...]
    """The free group, then the marked ones. Masking makes them mutually independent."""
    systems: tuple[System, ...]
    """Those that feed more than one group. The inputs of any other system move with its group, unchanged."""
    weight: str | None = None
    unit: str | None = None
    unit_groups: tuple[Group, ...] = ()
    """The marked groups that are constant within each unit, and so are masked once for each."""
    bands: Mapping[str, Formula] = field(default_factory=dict)
    """The entries of `within` that are formulas, such as age // 10. Each is a free variable, named by its text."""
    remnants: tuple[str, ...] = ()
    """The computed inputs that some incomplete rows hold. There each is a variable, and a group, of its own."""
    kept_cells: tuple[int, ...] | None = None
    """The hashes of the incomplete cells that have enough rows to hide among. By default all are taken to."""

    @property
    def free(self) -> Group:
        return self.groups[0]

    @property
    def marked(self) -> Group:
        return tuple(name for group in self.groups[1:] for name in group)

    @property
    def all_groups(self) -> tuple[Group, ...]:
        """Everything that moves apart: the groups, and then the remnants."""
        return *self.groups, *((remnant_of(name),) for name in self.remnants)

    def is_split_by_missing(self, group: Group) -> bool:
        """Whether the group is masked only among rows that lack the same inputs. A unit's own columns are not."""
        has_formula = any(name in system.variables for system in self.systems for name in group)
        return has_formula or group not in self.unit_groups or group not in self.groups

    def blanked(self, table: pa.Table) -> pa.Table:
        """The table without the values that cannot be masked, because too few rows lack the same inputs."""
        table = self.without_exposed_remnants(table)
        is_exposed = self._is_exposed(table)
        if not is_exposed.any():
            return table
        marked = [name for group in self.groups[1:] if self.is_split_by_missing(group) for name in group]
        sources = {name: column for system in self.systems for name, column in system.equations.standing.items()}
        names = {
            *(sources.get(name, name) for name in marked),
            *(name for system in self.systems for name in system.grids),
        }
        for name in names.intersection(table.column_names):
            table = replace_column(table, name, blank(table[name], is_exposed))
        return table

    def without_exposed_remnants(self, table: pa.Table) -> pa.Table:
        is_exposed = self._is_exposed(table)
        for system in self.systems if is_exposed.any() else ():
            rows = is_exposed & system.lacks_input(table)
            for name in system.grids:
                table = replace_column(table, name, blank(table[name], rows))
        return table

    def _is_exposed(self, table: pa.Table) -> np.ndarray:
        if self.kept_cells is None:
            return np.zeros(table.num_rows, dtype=bool)
        is_incomplete = self.strata(table) != 0
        if not is_incomplete.any():
            return np.asarray(is_incomplete)
        return np.asarray(is_incomplete & ~np.isin(self.cell_hashes(table), np.array(self.kept_cells, dtype=np.uint64)))

    def strata(self, table: pa.Table) -> np.ndarray:
        """A positive label for each row's pattern of missing inputs, or 0 where it lacks none."""
        hashes = combined((system.missing_pattern(table) for system in self.systems), table.num_rows)
        return np.asarray((hashes >> np.uint64(1)).view(np.int64))

    def cells(self, table: pa.Table, *, by_missing: bool = True) -> np.ndarray:
        """Each row's cell, within which rows exchange values: its stratum, split further by the `within` columns."""
        if not (self.systems or self.spec.within):
            return np.zeros(table.num_rows, dtype=np.int64)
        return combination_codes([pa.chunked_array([self.strata(table) * by_missing]), *self._within(table).columns])

    def cell_hashes(self, table: pa.Table, *, by_missing: bool = True) -> np.ndarray:
        """A hash of each row's cell. Unlike the cells' numbers, these are the same in every part of a table."""
        return np.asarray(row_hashes(self._within(table)) + (self.strata(table) * by_missing).astype(np.uint64))

    def _within(self, table: pa.Table) -> pa.Table:
        return self._with_bands(table).select(self.spec.within)

    def _with_bands(self, table: pa.Table) -> pa.Table:
        for text, formula in self.bands.items():
            values = formula({name: to_numbers(table[name]) for name in formula.names}) + 0.0  # -0.0 hashes apart
            table = table.append_column(text, pa.array(values, mask=~np.isfinite(values)))
        return table

    def units(self, table: pa.Table) -> np.ndarray:
        return combination_codes([table[self.unit]]) if self.unit else np.arange(table.num_rows)

    def weights(self, table: pa.Table) -> np.ndarray:
        return np.nan_to_num(to_numbers(table[self.weight])) if self.weight else np.ones(table.num_rows)

    def forward(self, table: pa.Table, jitter: np.random.Generator | None = None) -> pa.Table:
        """The variables. Given a generator, heaped inputs are first spread out. A unit stands as its size."""
        table, units = self.blanked(table), self.units(table)
        variables = self._with_bands(table).drop_columns([name for system in self.systems for name in system.inputs])
        for system in self.systems:
            inputs = _spread_out(table, system, units, jitter) if jitter else table
            for name, column in system.forward(inputs).items():
                variables = variables.append_column(name, column)
            for name in (name for name in system.grids if name in self.remnants):
                remnant = blank(table[name], ~system.lacks_input(table))
                variables = variables.append_column(table.field(name).with_name(remnant_of(name)), remnant)
        if self.unit:
            variables = variables.drop_columns(self.unit).append_column(size_of(self.unit), [np.bincount(units)[units]])
        return variables

    def inverse(self, variables: pa.Table) -> pa.Table:
        columns = dict(zip(variables.column_names, variables.columns, strict=True))
        for system in self.systems:
            columns |= system.inverse(variables, self.schema)
            for name in (name for name in system.grids if remnant_of(name) in columns):
                columns[name] = pc.coalesce(columns[name], columns[remnant_of(name)])
        return pa.table([columns[name] for name in self.schema.names], self.schema)

    def paired_anew(self, table: pa.Table, rng: np.random.Generator, rows: int | None = None) -> pa.Table:
        """Variables in random order, with each marked group from a donor in the same cell, and units renumbered.

        Donors are used once each, unless there are weights or a number of `rows` to draw.
        """
        table = self.blanked(table)
        variables, units, weights = self.forward(table, jitter=rng), self.units(table), self.weights(table)
        takers, new_units = pairing.recipients(units, rows, rng)
        donors_of = dict.fromkeys(self.free, takers)
        cells_of = cache(lambda by_missing: self.cells(table, by_missing=by_missing))

        def donors(group: Group, taking: np.ndarray, giving: np.ndarray, weights: np.ndarray) -> np.ndarray:
            cells, pair = cells_of(self.is_split_by_missing(group)), pairing.dealt if rows is None else pairing.drawn
            if self.weight:
                giving = giving[representative(variables.select(group).take(giving), cells[giving], weights, rng)]
                pair = pairing.dealt_in_rounds
            return np.asarray(giving[pair(cells[taking], cells[giving], rng)])

        for group in self.all_groups[1:]:
            if group in self.unit_groups:
                unit_weights = np.bincount(units, weights) / np.bincount(units)
                taking, giving = takers[pairing.first_rows(new_units)], pairing.first_rows(units)
                chosen = donors(group, taking, giving, unit_weights)[new_units]
            else:
                chosen = donors(group, takers, np.arange(table.num_rows), weights)
            donors_of |= dict.fromkeys(group, chosen)
        paired = pa.table([variables[name].take(donors_of[name]) for name in variables.column_names], variables.schema)
        if self.unit:
            numbers = pa.array(new_units + 1).cast(plain(table[self.unit]).type)
            paired = paired.append_column(self.unit, numbers.cast(table[self.unit].type))
        return paired

    def masked(self, table: pa.Table, rng: np.random.Generator, rows: int | None = None) -> pa.Table:
        return self.inverse(self.paired_anew(table, rng, rows))


def remnant_of(name: str) -> str:
    return f"{name} beside a gap"


def size_of(unit: str) -> str:
    return f"rows in its {unit}"


def _spread_out(table: pa.Table, system: System, units: np.ndarray, rng: np.random.Generator) -> pa.Table:
    for name, heaps in system.heaps.items():
        values = to_numbers(table[name])
        shared = units if pairing.is_constant_within(units, values) else np.arange(len(units))
        table = replace_column(table, name, pa.array(jittered(values, heaps, shared, rng), from_pandas=True))
    return table
