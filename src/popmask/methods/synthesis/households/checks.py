"""The checks that no synthetic household is impossible, or has the ages of a rare real one."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.gate import policy
from popmask.gate.checks import Guarantee
from popmask.gate.comparison import Comparison
from popmask.gate.verdict import Check, not_applicable
from popmask.marking import households
from popmask.methods.synthesis.households.make_ups import FEWEST_TELLING_MEMBERS, copied_make_ups
from popmask.tables.encode import Encoded, combination_codes, encode_together, units_of
from popmask.tables.kinds import to_numbers


def check_households(comparison: Comparison) -> Check:
    """What holds in every source household must hold in every released one."""
    reference = comparison.reference
    if reference.unit is None:
        raise InputError("This check needs data.unit.")
    tables: tuple[pa.Table, pa.Table] = reference.source, comparison.candidate
    real_units, units = (combination_codes([table[reference.unit]]) for table in tables)
    real, released = encode_together(*(table.select(reference.described_columns) for table in tables))
    faults = {text: np.bincount(units, rows) > 0 for text, rows in _faults(real, real_units, released, units)}
    is_impossible = np.logical_or.reduce([np.zeros(units.max() + 1, dtype=bool), *faults.values()])
    return Check(
        name="households",
        status=policy.status_of(failed=bool(is_impossible.any())),
        summary=f"{is_impossible.sum():,} of {len(is_impossible):,} households are unlike every real one in build.",
        effect=is_impossible.mean(),
        tolerance=0,
        details=tuple(f"{text}: {own.sum():,} households" for text, own in faults.items() if own.any()),
    )


def _faults(
    real: Encoded, real_units: np.ndarray, released: Encoded, units: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Each kind of fault, with the released rows that show it."""
    shared, sizes = households.shared_columns(real, real_units), np.bincount(units)[units]
    yield "A size that the source lacks", ~np.isin(sizes, np.bincount(real_units))
    for name, values, _ in released.select(shared).variables():
        firsts = values[households.heads_of(units)]
        yield f"'{name}' differs between members", (values != firsts) & ~(np.isnan(values) & np.isnan(firsts))
    for name in households.size_columns(real, real_units):
        yield f"'{name}' is not the number of members", released.column(name) != sizes
    if heads := households.find_heads(real.select([name for name in real.names if name not in shared]), real_units):
        name, is_head = heads
        is_released_head = released.column(name) == real.column(name)[is_head][0]
        yield f"'{name}' does not show exactly one head", np.bincount(units, is_released_head)[units] != 1


def check_make_ups(comparison: Comparison) -> Check:
    reference, rows = comparison.reference, comparison.candidate
    if reference.rare is None or not reference.rare.make_ups:
        return not_applicable("make_ups", "The households have no column of ages.")
    units = units_of(rows, reference.unit)
    is_copy = np.logical_or.reduce(
        [copied_make_ups(units, to_numbers(rows[age]), rare) for age, rare in reference.rare.make_ups.items()]
    )
    return Check(
        name="make_ups",
        status=policy.status_of(failed=bool(is_copy.any())),
        summary=f"{is_copy.sum():,} households of {FEWEST_TELLING_MEMBERS} or more have the ages of a rare real one.",
        effect=is_copy.mean(),
        tolerance=0,
    )


HOUSEHOLDS = Guarantee({"households": check_households, "make_ups": check_make_ups})
