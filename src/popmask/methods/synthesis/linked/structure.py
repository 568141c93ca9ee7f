"""What must hold in linked tables: a parent's counts and sums of its children, and each table's own structure."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from typing import get_args

import numpy as np
import pyarrow as pa

from popmask.marking.constraints import Constraints, Rule, StructureKind
from popmask.marking.linked.series import beside, count_title, positions_of, titled
from popmask.marking.linked.tree import Linked, LinkedTable
from popmask.marking.structure.discovery import Structure, discover
from popmask.tables.encode import Decoder, combination_codes
from popmask.tables.kinds import Kind, kind_of, to_numbers
from popmask.tables.precision import grid_of
from popmask.tables.rare import FEWEST_RECORDS, RECORDS_IN_A_CELL, holds_labels

_SLIPS = 0.005
_ENOUGH_TO_ORDER = 30


@dataclass(frozen=True)
class Total:
    """A parent's column that is the number of its children, or the sum of one of their columns."""

    decoder: Decoder
    child: str
    part: str | None
    """None for the number."""
    blank_if_none: bool

    @property
    def name(self) -> str:
        return str(self.decoder.field.name)

    def values(self, children: LinkedTable, parents: int) -> np.ndarray:
        """The children's columns must have their titles."""
        owners, parts = children.owners, to_numbers(children.rows[self.part]) if self.part else np.ones(len(children))
        has_none = np.bincount(owners, ~np.isnan(parts), parents) == 0
        return np.where(has_none & self.blank_if_none, np.nan, np.bincount(owners, np.nan_to_num(parts), parents))

    def __str__(self) -> str:
        what = f"the sum of '{self.part}'" if self.part else f"the number of rows in '{self.child}'"
        return f"Structure kept in '{self.name}': it is {what}."


def find_totals(source: Linked, name: str, constraints: Constraints) -> Iterator[Total]:
    table, candidates = titled(source, name), []
    for child in source.children(name):
        rows = titled(source, child)
        for part in None, *_numbers(rows):
            total = Total(Decoder(table.field(0), None, None), child, part, True)
            candidates.append((total, total.values(replace(source[child], rows=rows), len(table))))
    for column in _numbers(table.drop_columns([count_title(child) for child in source.children(name)])):
        given, decoder = to_numbers(table[column]), Decoder(table.field(column), None, grid_of(table[column]))
        if np.count_nonzero(np.nan_to_num(given)) < RECORDS_IN_A_CELL or constraints.ignores("formulas", column):
            continue
        slack = 0.501 * decoder.grid.step / decoder.grid.divisions if decoder.grid else 0
        for total, sums in candidates:
            misses = ~np.isclose(np.nan_to_num(sums), np.nan_to_num(given), 1e-6, slack)
            if misses.sum() <= _SLIPS * np.count_nonzero(np.nan_to_num(given)):
                yield replace(total, decoder=decoder, blank_if_none=bool(np.isnan(given).any()))
                break


def _numbers(table: pa.Table) -> list[str]:
    return [field.name for field in table.schema if kind_of(field) in (Kind.NUMBER, Kind.INTEGER)]


def find_structure(
    source: pa.Table,
    modelled: pa.Table,
    given: pa.Table,
    sums: Collection[str],
    time: str | None,
    owners: np.ndarray,
    units: np.ndarray,
    constraints: Constraints,
    min_leaf: int,
) -> Structure:
    """A table's structure, which may rest on the `given` columns of its ancestors but never changes them.

    Neither does it change the `sums`, nor the time in any way that would upset a series' order.
    """
    fixed, is_later = [*given.column_names, *sums], positions_of(owners)[1:] > 0
    # So many rows cannot be those of two units.
    fewest = max(min_leaf, int(np.sort(np.bincount(units))[1 - FEWEST_RECORDS :].sum()) + 1)

    def search(may_change_time: Collection[str]) -> Structure:
        ignore = {
            kind: [*constraints.ignore.get(kind, []), *fixed, *[time] * (bool(time) and kind not in may_change_time)]
            for kind in get_args(StructureKind)
        }
        ignoring, repeats = constraints.model_copy(update={"ignore": ignore}), len(np.unique(units)) < len(units)
        tables = beside(source, given), beside(modelled, given)
        found = discover(*tables, ignoring, {}, rows_are_people=not repeats, fewest=fewest, units=units)
        return replace(found, table=found.table.drop_columns(given.column_names))

    gaps = np.diff(to_numbers(source[time]))[is_later] if time else np.empty(0)
    # A calendar would take the time of day apart, and so lose a regular step of minutes or hours.
    is_fine = len(gaps) and np.median(gaps) < 1 and np.isclose(gaps, np.median(gaps), 1e-4, 0).mean() > 0.5
    calendars = [] if is_fine else ["calendars"]
    found = search([*calendars, "orderings"])
    if time and (np.diff(to_numbers(found.table[time]))[is_later] < 0).any():
        found = search(calendars)
    limits = _date_limits(beside(modelled, given), modelled.column_names, [*fixed, time], units, constraints)
    return replace(found, rules=[*found.rules, *limits])


def _date_limits(
    table: pa.Table, own: Collection[str], fixed: Collection[str | None], units: np.ndarray, constraints: Constraints
) -> Iterator[Rule]:
    """That a date is never after a fixed one, such as a visit after a death. No transform can make sure of that."""
    dates = [field.name for field in table.schema if kind_of(field) in (Kind.DATE, Kind.DATETIME)]
    for low, high in permutations(dates, 2):
        if high in fixed and (low in own or high in own) and not constraints.ignores("orderings", high):
            is_known = ~np.isnan(to_numbers(table[high]) - to_numbers(table[low]))
            if len(np.unique(units[is_known])) >= _ENOUGH_TO_ORDER and not _is_after(low, high, table).any():
                yield Rule(f"The order of '{low}' and '{high}'", partial(_is_after, low, high))


def _is_after(low: str, high: str, table: pa.Table) -> np.ndarray:
    return np.asarray(to_numbers(table[low]) > to_numbers(table[high]))


def heads_first(table: pa.Table, owners: np.ndarray) -> np.ndarray:
    """An order of siblings with no time. A label that each parent has just once comes first, and so stays single."""
    for name in table.column_names:
        codes, parents = combination_codes([table[name]]), np.unique(owners)
        if not holds_labels(table, name) and codes.max() > RECORDS_IN_A_CELL:
            continue
        for code in np.flatnonzero(np.bincount(codes) == len(parents)):
            if np.array_equal(np.sort(owners[codes == code]), parents):
                return np.lexsort((codes != code, owners))
    return np.arange(len(owners))
