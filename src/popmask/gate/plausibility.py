"""Checks that no row, and no household, is one that cannot exist."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.validity import note_or_limit
from popmask.gate.verdict import Check, not_applicable
from popmask.marking import households
from popmask.marking.constraints import bind, condition_rule
from popmask.tables.encode import Encoded, combination_codes, encode_together


def check_constraints(comparison: Comparison) -> Check:
    """For a method that promises to meet them."""
    return _broken("constraints", comparison, 0.0)


def count_broken_constraints(comparison: Comparison) -> Check:
    """For any other method."""
    return _broken("broken_constraints", comparison, comparison.limits.max_broken_rules)


def _broken(name: str, comparison: Comparison, limit: float | None) -> Check:
    reference, rows = comparison.reference, comparison.all_rows
    source = reference.all_rows.table()
    rules = bind(reference.constraints, source).rules
    rules += [condition_rule(reference.condition, source, "condition")] if reference.condition else []
    counts, in_any = np.zeros(len(rules), dtype=np.int64), 0
    for part in rows if rules else ():
        broken = np.array([rule.broken(part) for rule in rules])
        counts, in_any = counts + broken.sum(axis=1), in_any + int(broken.any(axis=0).sum())
    share = in_any / rows.num_rows
    summary = f"{in_any:,} rows ({share:.2%}) break a constraint." if in_any else "No row breaks a constraint."
    details = tuple(f"{rule.key}: {count:,} rows" for rule, count in zip(rules, counts, strict=True) if count)
    return (
        note_or_limit(name, summary, share, limit, details) if rules else not_applicable(name, "No constraint is set.")
    )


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
