"""The check that a row's position does not lead back to the values that were taken from it."""

import numpy as np

from popmask.errors import quoted
from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.verdict import Check
from popmask.metrics.features import main_effects, row_keys, standardised
from popmask.tables.encode import Encoded

_SORTED = 0.3


def check_order(comparison: Comparison) -> Check:
    before, after = comparison.in_given_order
    marking = comparison.reference.require_marking()
    problems, notes = [], []
    for group in marking.groups:
        title = "free" if group == marking.free else "marked"
        names = [name for name in group if name not in comparison.reference.rounding]
        other = before.select([name for name in before.names if name not in (*group, *marking.spec.within)])
        if names and _is_in_place(before.select(names), after.select(names)):
            notes.append(f"The {title} values are in the source's row order, which may be known. Shuffle the rows.")
            if sorters := _sorted_by(other):
                problems.append(
                    f"{notes.pop()} The source is sorted by {quoted(sorters)}, so position gives that away."
                )
    return Check(
        name="order",
        status=policy.status_of(failed=bool(problems)),
        summary=" ".join(problems) or "A row's position gives no value away.",
        notes=tuple(notes),
    )


def _is_in_place(before: Encoded, after: Encoded) -> bool:
    if len(before) != len(after):
        return False
    keys = row_keys(before.values)
    shares = np.unique(keys, return_counts=True)[1] / len(keys)
    # With few rows or nearly constant values, a shuffle can leave everything in place by luck.
    is_telling = -len(keys) * shares @ np.log(shares) > 20
    return bool(is_telling and (keys != row_keys(after.values)).mean() < 0.05 * (1 - shares @ shares))


def _sorted_by(table: Encoded) -> list[str]:
    features, owners = main_effects(table, 200)
    correlations = standardised(np.arange(len(table), dtype=float)[:, None])[:, 0] @ features / len(table)
    limit = max(_SORTED, 5 / np.sqrt(len(table)))
    return list(dict.fromkeys(owner for owner, found in zip(owners, correlations, strict=True) if abs(found) > limit))
