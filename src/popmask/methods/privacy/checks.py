"""Checks on a differentially private candidate."""

from popmask.core.errors import InputError, quoted
from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.verdict import Check
from popmask.methods.privacy.base import PrivateSynthesizer
from popmask.methods.privacy.domain import inside


def check_budget(comparison: Comparison) -> Check:
    """Epsilon is worked out again, from the noise that was drawn and the config's delta."""
    method, account = _method(comparison), comparison.account
    if account is None or not account.mechanisms:
        return Check(name="budget", status=policy.status_of(failed=True), summary="No noise is on record.")
    if account.max_rows != (method.max_rows or 1):
        return Check(name="budget", status=policy.status_of(failed=True), summary="The noise is for another max_rows.")
    (claimed,), spent = method.epsilons, account.model_copy(update={"delta": method.delta}).epsilon_spent
    return Check(
        name="budget",
        status=policy.status_of(failed=not spent <= claimed),
        summary=f"The noise gives a person epsilon {spent:.4g} at delta {method.delta:g}, and {claimed:g} is claimed.",
        effect=spent,
        tolerance=claimed,
        details=tuple(
            f"{own.purpose}: {own.count:,} with {own.noise} noise of {own.scale:.4g}" for own in account.mechanisms
        ),
    )


def check_domain(comparison: Comparison) -> Check:
    domain = _method(comparison).domain
    outside = dict.fromkeys(name for part in comparison.all_rows for name in inside(domain, part)[1])
    summary = f"Values of {quoted(outside)} lie outside the domain." if outside else "Every value is in the domain."
    return Check(name="domain", status=policy.status_of(failed=bool(outside)), summary=summary)


def _method(comparison: Comparison) -> PrivateSynthesizer:
    if comparison.reference.private_step is None:
        raise InputError("This check is for a run of a differentially private method.")
    return comparison.reference.private_step
