"""The search for every kind of structure in a table, which the synthesizers and the adviser share."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from popmask.marking.constraints import Constraints, Rule
from popmask.marking.structure.calendars import find_calendars, index_calendars
from popmask.marking.structure.dependencies import find_dependencies
from popmask.marking.structure.formulas import find_formulas
from popmask.marking.structure.ids import find_serials
from popmask.marking.structure.orderings import find_orderings
from popmask.marking.structure.search import Finding, Restore, Search
from popmask.marking.structure.skip_patterns import find_skips
from popmask.marking.structure.special_values import find_rare_values, find_sentinels

_FEWEST_ROWS = 30


@dataclass(frozen=True)
class Structure:
    table: pa.Table
    """What a model is fitted to."""
    findings: Sequence[Finding] = ()
    restores: Sequence[Restore] = ()
    """In order, they give a model's rows the source's columns."""
    rules: Sequence[Rule] = ()
    """What restored rows can still break."""
    finishes: Sequence[Restore] = ()
    """For the rows as a whole, once none will be drawn again."""


def discover(
    source: pa.Table,
    modelled: pa.Table,
    constraints: Constraints,
    declared: Mapping[str, str],
    *,
    leave: Collection[str] = (),
    rows_are_people: bool = True,
    fewest: int = 0,
    units: np.ndarray | None = None,
) -> Structure:
    """Find the source's structure, and take it out of `modelled`, which is the source without its rare labels.

    A finding on a `declared` column gives way to the key that the column maps to. Those to `leave` are not looked at.
    """
    names = [name for name in source.column_names if name not in leave]
    if not (constraints.discover and names) or source.num_rows < _FEWEST_ROWS:
        return Structure(modelled)
    search = Search(source, modelled, constraints, declared, names, rows_are_people, fewest, units)
    with np.errstate(all="ignore"):
        finishes = find_serials(search)
        # Each works on what those before it leave, and is undone before them.
        find_skips(search)
        find_sentinels(search)
        find_formulas(search)
        calendars = find_calendars(search)
        find_orderings(search)
        find_rare_values(search)
        find_dependencies(search)
        index_calendars(search, calendars)
    return Structure(search.table, search.findings, search.restores[::-1], search.rules, finishes)
