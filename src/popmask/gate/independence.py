"""The check that the groups are independent, when the marking is known."""

import numpy as np

from popmask.errors import quoted
from popmask.gate import policy
from popmask.gate.comparison import Comparison, Stratum
from popmask.gate.verdict import Check
from popmask.metrics.chance import Measure
from popmask.metrics.dependence import Finding, adversary_dependence, distance_dependence
from popmask.metrics.scan import scan

_DISTANCE_ROWS = 2000
_MODEL_ROWS = 20_000


def check_independence(comparison: Comparison) -> Check:
    tolerance = policy.MAX_LEAK if comparison.limits.max_leak is None else comparison.limits.max_leak
    strata = comparison.strata(comparison.blurred)
    seed = int(comparison.generator("adversary").integers(2**32))
    found = [(stratum, _findings(stratum, policy.INDEPENDENCE_ALPHA / len(strata), seed)) for stratum in strata]
    everything = [(stratum, finding) for stratum, findings in found for finding in findings]
    unjudged = sum(
        len(stratum.candidate)
        for stratum, findings in found
        if not stratum.could_show(min(finding.resolution for finding in findings))
    )
    # Rows too few to judge are acceptable only if leaving them all unmasked would be.
    conclusive = unjudged <= tolerance * comparison.candidate.num_rows
    shown = [entry for entry in everything if entry[1].candidate.is_shown]
    if not everything:
        return Check(name="independence", status=policy.status_of(failed=False), summary="One group never varies.")
    # A ratio of two noises means nothing, so with nothing shown the sharpest statistic speaks.
    stratum, worst = (
        max(shown, key=lambda entry: entry[1].leak) if shown else min(everything, key=lambda entry: entry[1].resolution)
    )
    failed = bool(shown) and worst.leak > tolerance
    return Check(
        name="independence",
        status=policy.status_of(failed=failed, conclusive=conclusive),
        summary=_describe(stratum, worst, unjudged if not (failed or conclusive) else 0),
        effect=worst.leak,
        tolerance=tolerance,
        uncertainty=worst.resolution,
        details=tuple(_detail(*entry) for entry in everything),
        notes=(f"{unjudged:,} rows are in strata too small to test for independence.",) * (conclusive and unjudged > 0),
    )


def _findings(stratum: Stratum, alpha: float, seed: int) -> list[Finding]:
    source, candidate = stratum.source.head(_MODEL_ROWS), stratum.candidate.head(_MODEL_ROWS)
    distances = [distance_dependence(groups.head(_DISTANCE_ROWS), alpha / 5) for groups in (source, candidate)]
    after = adversary_dependence(candidate, alpha / 5, seed)
    # The source's figure matters only as the yardstick for something found.
    before = adversary_dependence(source, alpha / 5, seed) if after.is_shown else Measure(np.nan, np.nan)
    return [
        Finding("distance correlation", distances[0], distances[1]),
        *scan(source, candidate, 3 * alpha / 5),
        Finding("boosted trees", before, after),
    ]


def _describe(stratum: Stratum, worst: Finding, unjudged: int) -> str:
    if unjudged:
        return f"{unjudged:,} rows are too few to show that the groups are independent; {policy.ENOUGH_ROWS} would do."
    if not worst.candidate.is_shown:
        return "No dependence between the groups is left beyond chance."
    where = f" among {stratum.title}" * bool(stratum.label) + f", seen in {quoted(worst.about)}" * bool(worst.about)
    if not worst.source.is_shown:
        return f"The groups are dependent{where} (by {worst.statistic})."
    return f"{worst.leak:.0%} of the source's dependence remains{where} (by {worst.statistic})."


def _detail(stratum: Stratum, finding: Finding) -> str:
    before = "" if np.isnan(finding.source.value) else f"{finding.source.value:.3f} in the source, "
    return (
        f"{finding.statistic}{f', among {stratum.title}' * bool(stratum.label)}: {before}"
        f"{finding.candidate.value:.3f} here; chance reaches {min(finding.candidate.chance, 1):.3f}"
    )
