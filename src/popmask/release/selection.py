"""Choosing the candidate to publish."""

from popmask.gate.verdict import Status, Verdict
from popmask.methods.base import Method
from popmask.release.record import CandidateRecord

_SIMILAR_LEAK = 0.1
_NOT_BY_CONSTRUCTION = {"membership", "thresholds"}


def may_publish(method: Method, verdict: Verdict) -> bool:
    is_excused = method.independent_by_construction and _NOT_BY_CONSTRUCTION.isdisjoint(
        c.name for c in verdict.objections
    )
    return verdict.passed or (verdict.status is Status.INCONCLUSIVE and is_excused)


def select(candidates: list[CandidateRecord], named: str | None, *, leak_first: bool) -> CandidateRecord | None:
    """The publishable candidate with the least error, or the named one if it is publishable.

    Where the leak is only an estimate it comes first, since keeping some dependence can lower the error.
    """
    eligible = [c for c in candidates if c.publishable and named in (None, c.label)]
    if leak_first and eligible:
        least = min(max(c.leak or 0, 0) for c in eligible)
        eligible = [c for c in eligible if (c.leak or 0) <= least + _SIMILAR_LEAK]
    return min(eligible, key=lambda c: float("inf") if c.error is None else c.error, default=None)
