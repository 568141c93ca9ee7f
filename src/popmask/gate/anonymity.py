"""Checks on what the classical methods promise, worked out again from the rows that would be published."""

from collections import Counter

import numpy as np

from popmask.control.pledge import Standing
from popmask.errors import quoted
from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.verdict import Check
from popmask.marking.pairing import first_rows, is_constant_within
from popmask.metrics.frequencies import frequencies, key_codes
from popmask.tables.encode import units_of
from popmask.tables.hashes import row_hashes
from popmask.tables.kinds import missing_mask

_ADVICE = " A later step may have undone it, so put that step earlier."


def check_anonymity(comparison: Comparison) -> Check:
    alteration, findings, notes = comparison.require_alteration(), [], []
    homes = _homes(comparison)
    for pledge in alteration.pledges:
        standing, keys = Standing(pledge, alteration.released), key_codes(alteration.released, pledge.keys)
        size = int(standing.sizes(keys).min())
        findings.append((size >= pledge.k, f"k is {size:,} over {quoted(pledge.keys)}, and {pledge.k:,} is promised."))
        if pledge.diversity:
            fewest = int(standing.diversities(keys).min())
            findings.append((fewest >= pledge.diversity, f"l is {fewest}, and {pledge.diversity} is promised."))
        if pledge.closeness:
            farthest = standing.distances(keys).max()
            findings.append(
                (farthest <= pledge.closeness + 1e-12, f"t is {farthest:.3f}, and {pledge.closeness:g} is promised.")
            )
        if torn := [
            name for name in pledge.shared if not is_constant_within(homes, missing_mask(alteration.released[name]))
        ]:
            findings.append((False, f"A blank in {quoted(torn)} can be read from another member of the household."))
        is_whole = (keys >= 0).all(axis=1)
        if size >= pledge.k and (few := int((frequencies(keys, wildcards=False)[is_whole] < pledge.k).sum())):
            notes.append(
                f"{few:,} row(s) with all their keys reach k only because a missing key matches any value. Their keys "
                "are still real. For equal rows throughout, set missing: category."
            )
    broken = [text for is_kept, text in findings if not is_kept]
    return Check(
        name="anonymity",
        status=policy.status_of(failed=bool(broken) or not findings),
        summary=" ".join(broken) + _ADVICE if broken else " ".join(text for _, text in findings),
        notes=tuple(notes),
    )


def check_areas(comparison: Comparison) -> Check:
    """Areas that another step has blanked may be any that are short."""
    alteration, homes, problems = comparison.require_alteration(), _homes(comparison), []
    for original in alteration.geographies:
        released = alteration.released.select(original.column_names)
        before, after = row_hashes(original), row_hashes(released)
        is_shown = np.asarray((key_codes(released, released.column_names) >= 0).all(axis=1))
        if is_shown.any() and not is_constant_within(
            np.unique(homes[is_shown], return_inverse=True)[1], after[is_shown]
        ):
            problems.append("A household is split between areas.")
        for things, rows in ("people", np.arange(len(homes))), ("households", first_rows(homes)):
            if Counter(after[rows[is_shown[rows]]].tolist()) - Counter(before[rows].tolist()):
                problems.append(f"An area's count of {things} has changed.")
        if np.array_equal(before, after):
            problems.append("No household has moved.")
    summary = " ".join(problems) or "Households are whole, and each area has as many households and people as before."
    return Check(name="areas", status=policy.status_of(failed=bool(problems)), summary=summary)


def _homes(comparison: Comparison) -> np.ndarray:
    return units_of(comparison.require_alteration().released, comparison.reference.unit)
