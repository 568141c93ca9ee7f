"""The check on independence when there is no marking: how far the candidate lies from target to source."""

import math
from typing import TYPE_CHECKING

import pyarrow as pa
from scipy.special import ndtri

from popmask.core.randomness import sample_rows
from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.reference import Reference
from popmask.gate.verdict import NO_BETTER, Check
from popmask.metrics.dependence import BLOCK_ROWS
from popmask.metrics.leak import Position

if TYPE_CHECKING:
    from popmask.gate.cross_fitting import CrossFittedScores

_CANDIDATE_ROWS = 10_000
# Cross-fitting understates a score's variance by up to half, so this is stricter than it looks.
_SEPARATED = 4.0
_NOISE_ALONE = 2.0
_LOOKS_KEPT = 0.02
_MOST_NARROWING = 10
_ONLY_WHAT_SHOWS = "With no marking, the gate sees only the links that the target is large enough to show as cut."
_ONE_SIDED_95 = float(-ndtri(0.05))


def check_leak(comparison: Comparison) -> Check:
    scored, tolerance = _scores_for(comparison), _tolerance(comparison.reference)
    shortfall = _shortfall(scored, tolerance)
    inconclusive = policy.status_of(failed=False, conclusive=False)
    check = Check(name="independence", status=inconclusive, summary=shortfall or "", tolerance=tolerance, case="target")
    if scored is None or scored.repeats_rows or not scored.shows_masking:
        return check
    chosen = sample_rows(comparison.candidate.num_rows, _CANDIDATE_ROWS, comparison.generator("leak"))
    candidate = comparison.candidate.take(chosen)
    found = scored.positions(candidate, comparison.judging_folds[chosen])
    scores = sorted((p for p in found if p.separation > _SEPARATED), key=lambda position: -position.separation)
    links = [link for link in scored.link_positions(candidate) if link.separation > _SEPARATED]
    leaks = scored.leaks_under_markings(candidate)
    if scores:
        check = _along_scores(scored, scores, links, leaks, tolerance, len(found), candidate.num_rows)
    can_be_direct = comparison.inferred is not None and scored.places_columns and candidate.num_rows >= BLOCK_ROWS
    looks_cut = bool(leaks) and leaks[0] <= tolerance and not _looking_kept([scores, links], tolerance)
    if check.status is inconclusive and can_be_direct and looks_cut:
        return _link_by_link(scored, candidate, leaks, tolerance)
    if check.passed:
        return check
    kept = sorted((link for link in links if link.leak > tolerance), key=lambda link: -link.excess_over(tolerance))
    columns = [name for link in kept for name in candidate.column_names if f"'{name}'" in link.score]
    return check.model_copy(update={"columns": tuple(dict.fromkeys(columns))})


def _link_by_link(scored: "CrossFittedScores", candidate: pa.Table, leaks: list[float], tolerance: float) -> Check:
    """A masking of the source leaks only by keeping a link that the true one cuts. So each must be shown to be kept.

    That takes far fewer rows than a bound on a leak of unknown shape.
    """
    unproven = scored.unproven_links(candidate)
    bound = max([*leaks, *(leak for leak, _ in unproven)])
    summary = f"The estimated leak is {leaks[0]:.2f}, and at most {bound:.2f} under any groups that the target allows."
    if bound > tolerance:
        rows = max([1.5 * scored.rows, *(rows for leak, rows in unproven if leak > tolerance)])
        summary += f" About {_rounded_up(rows):,} target rows would show whether the links that it keeps are cut."
    return Check(
        name="independence",
        status=policy.status_of(failed=False, conclusive=bound <= tolerance),
        summary=summary,
        effect=leaks[0],
        tolerance=tolerance,
        uncertainty=bound - leaks[0],
        case="target",
        notes=(_ONLY_WHAT_SHOWS,),
    )


def _along_scores(
    scored: "CrossFittedScores",
    scores: list[Position],
    links: list[Position],
    leaks: list[float],
    tolerance: float,
    tried: int,
    rows: int,
) -> Check:
    # Where a marking explains the target, the sharpest score gives the bound.
    bounded = scores[:1] if scored.is_explained else list(scores)
    bounded += _looking_kept([scores[len(bounded) :], links], tolerance)
    worst, shortfall = max(bounded, key=_upper_bound), _shortfall(scored, tolerance)
    leak, bound = max([worst.leak, *leaks[:1]]), max([_upper_bound(worst), *leaks])

    critical = -ndtri(policy.INDEPENDENCE_ALPHA / (tried + len(links)))
    failed = any(position.excess_over(tolerance) > critical for position in bounded)
    # These leaks have no interval, so it takes many rows and one that is nearer 1 than the tolerance to fail.
    if scored.is_explained and not shortfall and rows >= BLOCK_ROWS:
        failed |= min(leaks, default=0) > (1 + tolerance) / 2
    # Far past the target, a candidate's artefacts could be cancelling a real leak.
    overshoots = any(position.bounds(_ONE_SIDED_95)[1] < -tolerance for position in scores if position in bounded)

    narrowing = min((bound - leak) / max(abs(tolerance - leak), 1e-9), _MOST_NARROWING)
    more = f"About {_rounded_up(scored.rows * max(narrowing**2, 1.5)):,} target rows would settle it." * (not failed)
    remarks = {
        "But the candidate differs from the target in ways that could hide one.": overshoots,
        shortfall or "": bool(shortfall),
        f"That much remains under a marking that the target makes plausible. {more}": max(leaks, default=0) > tolerance,
        more: bound > tolerance,
    }
    remark = next((text for text, applies in remarks.items() if applies), "")
    estimate = f"The estimated leak is {leak:.2f}, and at most {bound:.2f} with 95% confidence."
    details = [f"along {p.score}: {p.leak:.2f}, at most {_upper_bound(p):.2f}" for p in scores + bounded]
    details += [f"under {len(leaks)} plausible marking(s): {min(leaks):.2f} to {max(leaks):.2f}"] if leaks else []
    return Check(
        name="independence",
        status=policy.status_of(failed=failed, conclusive=bound <= tolerance and not overshoots and not shortfall),
        summary=f"{f'The candidate seems {NO_BETTER}.' if leak >= 1 else estimate} {remark}".strip(),
        effect=leak,
        tolerance=tolerance,
        uncertainty=bound - leak,
        case="target",
        details=tuple(dict.fromkeys(details)),
        notes=(_ONLY_WHAT_SHOWS,),
    )


def _scores_for(comparison: Comparison) -> "CrossFittedScores | None":
    """The run's own, unless the candidate brings coordinates that the gate's search could not find."""
    from popmask.gate.cross_fitting import CrossFittedScores

    reference, learned = comparison.reference, comparison.inferred
    if not learned or reference.target is None or reference.cross_fitted is None:
        return reference.cross_fitted
    rng = comparison.generator("scores")
    return CrossFittedScores(reference.source, reference.target, rng, reference.weight, learned)


def target_shortfall(reference: Reference) -> str | None:
    """Why the target could not vouch for any candidate, if it could not."""
    scored = reference.cross_fitted
    is_enough_for_some = scored is not None and scored.places_columns and not scored.repeats_rows
    return None if is_enough_for_some else _shortfall(scored, _tolerance(reference))


def _shortfall(scored: "CrossFittedScores | None", tolerance: float) -> str | None:
    """A bound needs a target on which a true masking passes 19 times in 20. On fewer rows, a pass owes much to luck."""
    tolerance = max(tolerance, 0.01)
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
            f"Either they were not masked, or about {rows:,} rows or more are needed."
        )
    return f"{scored.rows:,} target rows are too few to rule out a leak of {tolerance:g}. About {rows:,} are needed."


def _looking_kept(families: list[list[Position]], tolerance: float) -> list[Position]:
    """The worst of each family, if it looks kept. Blunt scores and single links are too noisy to be asked for more."""
    found = []
    for family in families:
        kept = [each for each in family if each.excess_over(tolerance) > -ndtri(_LOOKS_KEPT / len(family))]
        found += sorted(kept, key=lambda each: -each.excess_over(tolerance))[:1]
    return found


def _tolerance(reference: Reference) -> float:
    return policy.MAX_LEAK_WITHOUT_MARKING if reference.limits.max_leak is None else reference.limits.max_leak


def _upper_bound(position: Position) -> float:
    return position.bounds(_ONE_SIDED_95)[1]


def _rounded_up(count: float) -> int:
    """The count rounded up to two significant digits."""
    unit = 10 ** max(math.floor(math.log10(count)) - 1, 0)
    return int((count // unit + 1) * unit)
