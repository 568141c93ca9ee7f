"""The check on independence when there is no marking: how far the candidate lies from target to source."""

import math

from scipy.special import ndtri

from popmask.core.randomness import sample_rows
from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.reference import Reference
from popmask.gate.verdict import Check
from popmask.metrics.dependence import BLOCK_ROWS
from popmask.metrics.leak import Position

_CANDIDATE_ROWS = 10_000
# Cross-fitting understates a score's variance by up to half, so this is stricter than it looks.
_SEPARATED = 4.0
_NOISE_ALONE = 2.0
_LOOKS_KEPT = 0.02
_ONE_SIDED_95 = float(-ndtri(0.05))


def check_leak(comparison: Comparison) -> Check:
    reference, tolerance = comparison.reference, _tolerance(comparison.reference)
    scored, shortfall = reference.cross_fitted, target_shortfall(reference)
    if scored is None or scored.repeats_rows or not scored.shows_masking or scored.separation <= _SEPARATED:
        status = policy.status_of(failed=False, conclusive=False)
        return Check(name="independence", status=status, summary=shortfall or "", tolerance=tolerance)
    chosen = sample_rows(comparison.candidate.num_rows, _CANDIDATE_ROWS, comparison.generator("leak"))
    candidate = comparison.candidate.take(chosen)
    found = scored.positions(candidate, comparison.judging_folds[chosen])
    scores = sorted((p for p in found if p.separation > _SEPARATED), key=lambda position: -position.separation)
    links = [link for link in scored.link_positions(candidate) if link.separation > _SEPARATED]
    bounded = _deciding(scores, links, tolerance, is_explained=scored.is_explained)
    worst, leaks = max(bounded, key=_upper_bound), scored.leaks_under_markings(candidate)
    leak, bound = max([worst.leak, *leaks[:1]]), max([_upper_bound(worst), *leaks])

    critical = -ndtri(policy.INDEPENDENCE_ALPHA / (len(found) + len(links)))
    failed = any(position.excess_over(tolerance) > critical for position in bounded)
    # These leaks have no interval, so it takes many rows and one that is nearer 1 than the tolerance to fail.
    if scored.is_explained and not shortfall and candidate.num_rows >= BLOCK_ROWS:
        failed |= min(leaks, default=0) > (1 + tolerance) / 2
    # Far past the target, a candidate's artefacts could be cancelling a real leak.
    overshoots = any(position.bounds(_ONE_SIDED_95)[1] < -tolerance for position in scores if position in bounded)

    remarks = {
        "But the candidate differs from the target in ways that could hide one.": overshoots,
        shortfall or "": bool(shortfall),
        "That much remains under a marking that the target makes plausible.": max(leaks, default=0) > tolerance,
        "More target rows would narrow that.": leak < tolerance < bound,
    }
    remark = next((text for text, applies in remarks.items() if applies), "")
    details = [f"along {p.score}: {p.leak:.2f}, at most {_upper_bound(p):.2f}" for p in scores + bounded]
    details += [f"under {len(leaks)} plausible marking(s): {min(leaks):.2f} to {max(leaks):.2f}"] if leaks else []
    return Check(
        name="independence",
        status=policy.status_of(failed=failed, conclusive=bound <= tolerance and not overshoots and not shortfall),
        summary=f"The estimated leak is {leak:.2f}, and at most {bound:.2f} with 95% confidence. {remark}".strip(),
        effect=leak,
        tolerance=tolerance,
        uncertainty=bound - leak,
        details=tuple(dict.fromkeys(details)),
        notes=("With no marking, the gate sees only the links that the target is large enough to show as cut.",),
    )


def target_shortfall(reference: Reference) -> str | None:
    """Why the target could not vouch for any candidate, if it could not.

    It must be large enough for a true masking to pass 19 times in 20. On fewer rows, passing owes much to luck.
    """
    scored, tolerance = reference.cross_fitted, max(_tolerance(reference), 0.01)
    if scored is None:
        return f"The source and the target need at least {policy.FEWEST_ROWS_TO_COMPARE} rows each to be compared."
    if scored.repeats_rows:
        return "The target repeats its rows, so it shows less than it seems to. Give each masked record once."
    if not scored.shows_masking and scored.separation > _SEPARATED:
        return (
            "The target differs from the source, but not as a masking would make it, so a leak cannot be measured. "
            "Check that both are coded alike, or give the marking."
        )
    needed = max(2 * _ONE_SIDED_95 * (1 - tolerance) / tolerance, _SEPARATED)
    separation = scored.power
    if separation > needed:
        return None
    rows = _rounded_up(scored.rows * (needed / max(separation, _NOISE_ALONE)) ** 2)
    if separation < _NOISE_ALONE:
        return (
            f"{scored.rows:,} target rows cannot be told from the source, so no leak could show. "
            f"If they are masked, about {rows:,} rows or more are needed."
        )
    return f"{scored.rows:,} target rows are too few to rule out a leak of {tolerance:g}. About {rows:,} are needed."


def _deciding(scores: list[Position], links: list[Position], tolerance: float, *, is_explained: bool) -> list[Position]:
    """The positions that decide the check. Where a marking explains the target, the sharpest score gives the bound.

    Blunter scores and single links are too noisy to be asked for a bound each, but one that looks kept counts.
    """
    bounded = scores[:1] if is_explained else list(scores)
    for others in scores[len(bounded) :], links:
        kept = [other for other in others if other.excess_over(tolerance) > -ndtri(_LOOKS_KEPT / len(others))]
        bounded += sorted(kept, key=lambda other: -other.excess_over(tolerance))[:1]
    return bounded


def _tolerance(reference: Reference) -> float:
    return policy.MAX_LEAK_WITHOUT_MARKING if reference.limits.max_leak is None else reference.limits.max_leak


def _upper_bound(position: Position) -> float:
    return position.bounds(_ONE_SIDED_95)[1]


def _rounded_up(count: float) -> int:
    """The count rounded up to two significant digits."""
    unit = 10 ** max(math.floor(math.log10(count)) - 1, 0)
    return int((count // unit + 1) * unit)
