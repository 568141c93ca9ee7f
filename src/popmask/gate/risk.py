"""Checks on the evaluation's figures."""

from popmask.evaluation.figures import Figure
from popmask.gate import policy
from popmask.gate.advice import has_leaves
from popmask.gate.comparison import Comparison
from popmask.gate.verdict import Check, Status, not_applicable
from popmask.metrics.membership import critical_advantage, critical_true_positives

_GO_WITHOUT = "gate.max_membership: null goes without this check."


def check_membership(comparison: Comparison) -> Check:
    """Check the membership attacks.

    Finding a few members for certain is as bad as guessing many, so the rate at 1% false positives counts too.
    """
    evaluation, tolerance = comparison.evaluation, comparison.limits.max_membership or 0
    advantage, found = evaluation.value_of("membership"), evaluation.value_of("membership_tpr")
    if advantage is None or found is None:
        summary = f"The attack gave no result. {evaluation['membership'].remark} {_GO_WITHOUT}"
        return Check(name="membership", status=Status.INCONCLUSIVE, summary=summary, tolerance=tolerance)
    sizes, alpha = (evaluation.members, evaluation.controls), policy.MEMBERSHIP_ALPHA / 2
    critical = critical_advantage(*sizes, alpha)
    failed = advantage > max(tolerance, critical) or found > max(tolerance / 2, critical_true_positives(*sizes, alpha))
    conclusive = critical <= policy.COARSEST_RESOLUTION or evaluation.controls >= policy.ENOUGH_CONTROLS
    summary = f"The best attack has an advantage of {advantage:.2f}, and finds {found:.1%} at 1% false positives."
    advice = (
        " A larger min_leaf hides more." * any(map(has_leaves, comparison.steps))
        if failed
        else f" That is from too few records. {_GO_WITHOUT}" * (not conclusive)
    )
    return Check(
        name="membership",
        status=policy.status_of(failed=failed, conclusive=conclusive),
        summary=summary + advice,
        effect=advantage,
        tolerance=tolerance,
        uncertainty=critical,
        details=(f"Tried on {evaluation.members:,} members and {evaluation.controls:,} held-out records",),
    )


def check_thresholds(comparison: Comparison) -> Check:
    """Check the holder's limits on the evaluation's figures. A figure passes only if its whole interval does."""
    figures, limits = comparison.evaluation.figures, comparison.limits
    by_limit = {
        f"gate.{key}.{name} is {limit:g}": _against(name, figures.get(name, Figure()), limit, sign)
        for key, sign, bounds in (("at_most", 1, limits.at_most), ("at_least", -1, limits.at_least))
        for name, limit in bounds.items()
    }
    findings = list(by_limit.values())
    if not findings:
        return not_applicable("thresholds", "No threshold is set.")
    statuses = {status for status, _ in findings}
    verdict = policy.status_of(failed=Status.FAILED in statuses, conclusive=Status.INCONCLUSIVE not in statuses)
    return Check(
        name="thresholds",
        status=verdict,
        summary=" ".join(text for status, text in findings if status is verdict),
        details=tuple(text for status, text in findings if status is not verdict),
        limit="; ".join(limit for limit, (status, _) in by_limit.items() if status is verdict),
    )


def _against(name: str, figure: Figure, limit: float, sign: int) -> tuple[Status, str]:
    if figure.value is None:
        return Status.INCONCLUSIVE, f"{name} is inconclusive. {figure.remark}".strip()
    finding = f"{name} is {figure.shown}, and must be {'at most' if sign > 0 else 'at least'} {limit:g}."
    if sign * figure.value > sign * limit:
        return Status.FAILED, finding
    if any(end is not None and sign * end > sign * limit for end in (figure.low, figure.high)):
        return Status.INCONCLUSIVE, f"{finding} Its interval crosses that; a larger evaluation.holdout narrows it."
    return Status.PASSED, finding
