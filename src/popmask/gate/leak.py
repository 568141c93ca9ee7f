"""The check on independence when there is no marking: how far the candidate lies from target to source."""

from scipy.special import ndtri

from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.verdict import Check
from popmask.metrics.leak import Position, link_positions, positions
from popmask.tables.encode import encode_together

_FEWEST_ROWS = 20
# Cross-fitting understates a score's variance by up to half, so this is stricter than it looks.
_SEPARATED = 4.0
_ONE_SIDED_95 = float(-ndtri(0.05))


def check_leak(comparison: Comparison) -> Check:
    tolerance = policy.MAX_LEAK_WITHOUT_MARKING if comparison.limits.max_leak is None else comparison.limits.max_leak
    rng = comparison.generator("leak")
    tables = encode_together(comparison.reference.source, comparison.baseline, comparison.candidate)
    source, target, candidate = (table.rows(rng.permutation(len(table))) for table in tables)
    found = positions(source, target, candidate) if min(map(len, tables)) >= _FEWEST_ROWS else []
    telling = [position for position in found if position.separation > _SEPARATED]
    if not telling:
        return Check(
            name="independence",
            status=policy.status_of(failed=False, conclusive=False),
            summary=f"{len(target):,} held-out target rows cannot be told from the source, so no leak could show.",
            tolerance=tolerance,
        )
    links = link_positions(source, target, candidate, policy.INDEPENDENCE_ALPHA)
    # Single links are too noisy to be asked for a bound each, but one that looks kept counts against the rest.
    kept = [link for link in links if link.excess_over(tolerance) > -ndtri(0.05 / len(links))]
    telling += sorted(kept, key=lambda link: -link.excess_over(tolerance))[:1]
    worst = max(telling, key=_upper_bound)
    beyond_chance = -ndtri(policy.INDEPENDENCE_ALPHA / (len(found) + len(links)))
    failed = any(position.excess_over(tolerance) > beyond_chance for position in telling)
    # Far past the target, a candidate's artefacts could be cancelling a real leak.
    overshoots = any(position.bounds(_ONE_SIDED_95)[1] < -tolerance for position in telling)
    conclusive = _upper_bound(worst) <= tolerance and not overshoots
    remedy = "" if failed or conclusive else " More target rows would narrow that."
    return Check(
        name="independence",
        status=policy.status_of(failed=failed, conclusive=conclusive),
        summary=(
            f"The estimated leak is {worst.leak:.2f}, and at most {_upper_bound(worst):.2f} with 95% confidence."
            + (" But the candidate differs from the target in ways that could hide one." if overshoots else remedy)
        ),
        effect=worst.leak,
        tolerance=tolerance,
        uncertainty=_upper_bound(worst) - worst.leak,
        details=tuple(
            f"{position.score}: {position.leak:.2f}, at most {_upper_bound(position):.2f}" for position in telling
        ),
    )


def _upper_bound(position: Position) -> float:
    return position.bounds(_ONE_SIDED_95)[1]
