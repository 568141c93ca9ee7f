"""The checks that no row breaks a constraint."""

import numpy as np

from popmask.gate.comparison import Comparison
from popmask.gate.validity import note_or_limit
from popmask.gate.verdict import Check, not_applicable
from popmask.marking.constraints import bind, condition_rule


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
