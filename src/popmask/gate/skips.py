"""The check that the rows keep the source's skip patterns."""

from functools import partial

import numpy as np
import pyarrow as pa
from scipy.special import bdtrc

from popmask.core.errors import quoted
from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.verdict import Check, not_applicable
from popmask.marking.marking import Marking
from popmask.marking.skips import holds


def check_skips(comparison: Comparison) -> Check:
    """A rule that the source never breaks allows no exception. Any other allows the source's rate, and chance."""
    marking = comparison.reference.require_marking()
    if not marking.skips:
        return not_applicable("skips", "No marked variable has a skip pattern.")
    before, after = (
        np.sum(list(rows.map(partial(_counts, marking))), axis=0)
        for rows in (comparison.reference.all_rows, comparison.all_rows)
    )
    level, broken, details, count = policy.SKIPS_ALPHA / len(marking.skips), [], [], 0
    for skip, (rows, exceptions), (released, breaking) in zip(marking.skips, before, after, strict=True):
        # Weights can make an exception stand for more than one row's share.
        allowed = min(exceptions / max(rows, 1) * (3 if marking.weight else 1) + 0.01, 1)
        if breaking and (not exceptions or bdtrc(breaking - 1, released, allowed) < level):
            broken.append(skip.variable)
            count = max(count, int(breaking))
        details.append(
            f"{skip.statement}: broken in {breaking:,} of {released:,} rows, and {exceptions:,} in the source"
        )
    summary = "The rows keep the source's skip patterns."
    if broken:
        summary = (
            f"{count:,} rows have a value of {quoted(dict.fromkeys(broken))} although it does not apply to them. If "
            f"that is meant, say so with {comparison.reference.overrides.line('skips', 'ignore')}."
        )
    return Check(
        name="skips",
        status=policy.status_of(failed=bool(broken)),
        summary=summary,
        details=tuple(details),
        columns=tuple(broken),
    )


def _counts(marking: Marking, part: pa.Table) -> list[tuple[int, int]]:
    """For each rule, the rows that it covers and those that break it. A blank is no answer, so it breaks none."""
    counts = []
    for skip in marking.skips:
        covered, column = skip.covers(part), part[skip.variable]
        counts.append((int(covered.sum()), int((covered & ~holds(column, skip.code) & ~holds(column, None)).sum())))
    return counts
