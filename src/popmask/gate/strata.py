"""The check on rows that can exchange values only among themselves."""

import numpy as np

from popmask.errors import quoted
from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.verdict import Check
from popmask.tables.kinds import missing_mask


def check_strata(comparison: Comparison) -> Check:
    """Rows that lack a formula's input: all inputs blank, and enough such rows to hide among."""
    marking, candidate = comparison.reference.require_marking(), comparison.candidate
    problems, notes = [], []
    for system in marking.systems:
        gaps = np.array([missing_mask(candidate[name]) for name in system.inputs])
        if partial := (gaps.any(axis=0) & ~gaps.all(axis=0)).sum():
            problems.append(f"{partial:,} rows show only some of {quoted(system.inputs)}, which cannot be masked.")
        if lacking := gaps.any(axis=0).sum():
            notes.append(
                f"{lacking:,} rows lack one of {quoted(system.inputs)}, so all of these are blank there. "
                "This missingness stays linked to the free variables."
            )
    variables, labels = marking.forward(comparison.baseline), marking.strata(comparison.baseline)
    for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
        if count < policy.FEWEST_ROWS_TO_HIDE_IN:
            rows = variables.filter(labels == label)
            if all(any(rows[name].null_count < count for name in group) for group in (marking.marked, marking.free)):
                remedy = " Leave them out with data.where: not missing(COLUMN)." if label else ""
                problems.append(f"{count} row(s) can exchange values only with each other, which hides no one.{remedy}")
    return Check(
        name="strata",
        status=policy.status_of(failed=bool(problems)),
        summary=" ".join(problems) or "Every row has others to hide among.",
        notes=tuple(notes),
    )
