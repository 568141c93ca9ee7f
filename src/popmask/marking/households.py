"""What a table's households are made of. Units are numbered from 0."""

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.marking.pairing import first_rows, is_constant_within
from popmask.metrics.features import cell_codes
from popmask.tables.encode import Encoded, combination_codes, units_of
from popmask.tables.kinds import plain, replace_column

_AGES_OF_MAJORITY = range(12, 26)
_MOST_ROLES = 30
_YOUNG_ROWS = 20


def shared_columns(table: Encoded, units: np.ndarray) -> list[str]:
    """The columns that every member of a household has alike."""
    return [name for name, values, _ in table.variables() if is_constant_within(units, values)]


def size_columns(table: Encoded, units: np.ndarray) -> list[str]:
    sizes = np.bincount(units)[units]
    return [name for name, values, _ in table.variables() if np.array_equal(values, sizes)]


def following_from_composition(shared: Encoded, units: np.ndarray, ages: np.ndarray) -> dict[str, int]:
    """Columns that the numbers of members and of children settle, such as a size or an equivalence scale.

    Each comes with the age at which it stops counting a child, or 0 if the size alone settles it.
    """
    sizes, found = np.bincount(units)[units], dict[str, int]()
    for age in (0, *_AGES_OF_MAJORITY):
        children = np.bincount(units, (ages < age) & (age > 0))[units].astype(np.int64)
        kinds = np.unique(cell_codes([sizes, children]), return_inverse=True)[1]
        found = {name: age for name, values, _ in shared.variables() if is_constant_within(kinds, values)} | found
    return found


def find_heads(personal: Encoded, units: np.ndarray) -> tuple[str, np.ndarray] | None:
    """A column with a value that exactly one member of every household has, and the rows that have it."""
    for name, values, _ in personal.variables():
        levels, counts = np.unique(values, return_counts=True)
        for level in levels[counts == units.max() + 1] if len(levels) <= _MOST_ROLES else ():
            if (np.bincount(units, values == level) == 1).all():
                return name, values == level
    return None


def age_groups(personal: Encoded, ages: np.ndarray) -> np.ndarray:
    """Each row's age group, cut at each age below which some column is never filled in."""
    known = ~np.isnan(ages)
    starts = [ages[filled].min() for filled in known & ~np.isnan(personal.values.T) if filled.any()]
    cuts: list[float] = []
    for start in np.unique(starts):
        if ((ages < start) & (ages >= max(cuts, default=-np.inf))).sum() >= _YOUNG_ROWS:
            cuts.append(start)
    return np.asarray(np.searchsorted(cuts, ages, "right"))


def runs_of(table: pa.Table, unit: str | None) -> np.ndarray:
    """For a table whose units' rows are together, their numbers in order of appearance."""
    if unit is None:
        return np.arange(table.num_rows)
    codes = combination_codes([table[unit]])
    return np.asarray(np.cumsum(np.diff(codes, prepend=codes[:1]) != 0))


def renumbered(table: pa.Table, unit: str, ascending: np.ndarray) -> pa.Table:
    """The table with its units numbered from 1, in the column's own type."""
    numbers = pa.array(np.cumsum(np.diff(ascending, prepend=-1) != 0))
    try:
        return replace_column(table, unit, numbers.cast(plain(table[unit]).type).cast(table[unit].type))
    except pa.ArrowException:
        raise InputError(f"'{unit}' cannot hold the new numbers. Set data.types: {{{unit}: integer}}.") from None


def heads_of(units: np.ndarray) -> np.ndarray:
    """For each row, its unit's first."""
    return np.asarray(first_rows(units)[units])


def in_random_order(table: pa.Table, unit: str | None, rng: np.random.Generator) -> tuple[pa.Table, np.ndarray]:
    """The rows with each unit together and numbered anew, and the position that each had."""
    units = units_of(table, unit)
    numbers = rng.permutation(units.max() + 1)[units]
    order = np.argsort(numbers, kind="stable")
    return renumbered(table.take(order), unit, numbers[order]) if unit else table.take(order), order
