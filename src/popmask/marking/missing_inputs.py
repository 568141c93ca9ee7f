"""Which values a masking can keep in rows that lack an input of a formula.

Such a row has no variables to exchange. Each computed input that it does have is a *remnant*. A remnant tells
something of the marked variables and of the free ones, so it is dealt out alone, among rows that lack the same inputs.
"""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from popmask.marking import pairing
from popmask.marking.marking import Marking, remnant_of
from popmask.tables.kinds import missing_mask, to_numbers
from popmask.tables.parts import Parts

MIN_STRATUM = 10


def with_missing_inputs_settled(marking: Marking, source: Parts, min_stratum: int) -> Marking:
    """The marking with the cells that are large enough to keep their values, and the remnants that those hold."""
    if not marking.systems:
        return marking
    shared, can_move = _shared_inputs(marking, source.table()) if marking.unit else (set(), True)
    marking = replace(marking, kept_cells=_large_cells(marking, source, min_stratum) if can_move else ())
    # Rows that lose their remnants join those that had none, and together they may be enough.
    source = source.then(marking.without_exposed_remnants)
    holding = {name for names in source.map(partial(_remnants_in, marking)) for name in names}
    remnants = tuple(name for system in marking.systems for name in system.grids if name in holding)
    return replace(
        marking,
        kept_cells=_large_cells(marking, source, min_stratum),
        remnants=remnants,
        unit_groups=(*marking.unit_groups, *((remnant_of(name),) for name in remnants if name in shared)),
    )


def _large_cells(marking: Marking, source: Parts, fewest: int) -> tuple[int, ...]:
    sizes = sum(source.map(partial(_cell_sizes, marking)), Counter[int]())
    return tuple(sorted(cell for cell, size in sizes.items() if size >= fewest))


def _cell_sizes(marking: Marking, part: pa.Table) -> Counter[int]:
    """The size of each cell with missing inputs, in units: one large household hides none of its members."""
    rows = part.filter(marking.strata(part) != 0)
    if not rows.num_rows:
        return Counter()
    cells, codes = np.unique(marking.cell_hashes(rows), return_inverse=True)
    sizes = np.bincount(np.unique(marking.units(rows) * len(cells) + codes) % len(cells))
    return Counter(dict(zip(cells.tolist(), sizes.tolist(), strict=True)))


def _remnants_in(marking: Marking, part: pa.Table) -> list[str]:
    return [
        name
        for system in marking.systems
        for name in system.grids
        if (system.lacks_input(part) & ~missing_mask(part[name])).any()
    ]


def _shared_inputs(marking: Marking, source: pa.Table) -> tuple[set[str], bool]:
    """The remnants that a unit's members share, and whether they can move once for each unit, as they must."""
    units = marking.units(source)
    names = _remnants_in(marking, source) if units.max() + 1 < len(units) else []
    shared = {name for name in names if pairing.is_constant_within(units, to_numbers(source[name]))}
    return shared, not shared or pairing.is_constant_within(units, marking.cells(source))
