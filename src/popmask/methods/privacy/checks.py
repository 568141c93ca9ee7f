"""Checks on a differentially private candidate."""

from collections.abc import Mapping
from dataclasses import dataclass

from popmask.core.errors import quoted
from popmask.gate import policy
from popmask.gate.checks import Guarantee
from popmask.gate.comparison import Comparison
from popmask.gate.verdict import Check, Status
from popmask.methods.base import Cost
from popmask.methods.privacy.accounting import Account
from popmask.methods.privacy.domain import Entry, inside


@dataclass(frozen=True)
class Claim:
    """What the config claims, beside the noise that was drawn."""

    cost: Cost
    domain: Mapping[str, Entry]
    account: Account


def check_budget(comparison: Comparison) -> Check:
    """Epsilon is worked out again, from the noise that was drawn and the config's delta."""
    claim = comparison.evidence(Claim)
    cost, account = claim.cost, claim.account
    if not account.mechanisms:
        return Check(name="budget", status=Status.FAILED, summary="No noise is on record.")
    if account.max_rows != (cost.max_rows or 1):
        return Check(name="budget", status=Status.FAILED, summary="The noise is for another max_rows.")
    (claimed,), spent = cost.epsilons, account.model_copy(update={"delta": cost.delta}).epsilon_spent
    return Check(
        name="budget",
        status=policy.status_of(failed=not spent <= claimed),
        summary=f"The noise gives a person epsilon {spent:.4g} at delta {cost.delta:g}, and {claimed:g} is claimed.",
        effect=spent,
        tolerance=claimed,
        details=tuple(
            f"{used.purpose}: {used.count:,} with {used.noise} noise of {used.scale:.4g}" for used in account.mechanisms
        ),
    )


def check_domain(comparison: Comparison) -> Check:
    domain = comparison.evidence(Claim).domain
    outside = dict.fromkeys(name for part in comparison.all_rows for name in inside(domain, part)[1])
    summary = f"Values of {quoted(outside)} lie outside the domain." if outside else "Every value is in the domain."
    return Check(name="domain", status=policy.status_of(failed=bool(outside)), summary=summary, columns=tuple(outside))


PRIVACY = Guarantee({"budget": check_budget, "domain": check_domain}, survives_later_steps=True, bounds_values=True)
