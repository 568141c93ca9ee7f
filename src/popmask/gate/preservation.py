"""Checks that each group kept its distribution: against the source, or with no marking against the target."""

import numpy as np

from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.verdict import Check
from popmask.metrics.chance import Measure
from popmask.metrics.detection import detection_auc
from popmask.metrics.distances import kolmogorov_smirnov, total_variation


def check_marginals(comparison: Comparison) -> Check:
    before, after = comparison.blurred
    alpha = policy.MARGINAL_ALPHA / len(before.names)
    distances = {}
    for name, values, nominal in before.variables():
        left, right = (column[~np.isnan(column)] for column in (values, after.column(name)))
        if len(left) and len(right):
            distances[f"'{name}'"] = (total_variation if nominal else kolmogorov_smirnov)(left, right, alpha)
    return judge("marginals", "The distribution of", distances, comparison.limits.max_marginal)


def check_missing_rates(comparison: Comparison) -> Check:
    before, after = comparison.exact
    alpha = policy.MISSING_ALPHA / len(before.names)
    gaps = {
        f"'{name}'": total_variation(np.isnan(values), np.isnan(after.column(name)), alpha)
        for name, values, _ in before.variables()
    }
    return judge("missing_rates", "The missing rate of", gaps, comparison.limits.max_marginal)


def check_joint_distributions(comparison: Comparison) -> Check:
    before, after = comparison.blurred
    marking = comparison.reference.marking
    groups = (
        {"the marked group": marking.marked, "the free group": marking.free} if marking else {"the rows": before.names}
    )
    areas = {
        title: detection_auc(before.select(names), after.select(names), policy.JOINT_ALPHA / len(groups))
        for title, names in groups.items()
        if len(names) > 1
    }
    subject = "The joint distribution of"
    return judge("joint_distributions", subject, areas, comparison.limits.max_detection, unchanged=0.5, unit="AUC")


def judge(
    name: str,
    subject: str,
    measures: dict[str, Measure],
    tolerance: float,
    unchanged: float = 0.0,
    unit: str = "distance",
) -> Check:
    """Fail on a change that is beyond both tolerance and chance."""
    if not measures:
        return Check(name=name, status=policy.status_of(failed=False), summary="There is nothing to compare.")
    failures = {title: found for title, found in measures.items() if found.is_shown and found.value > tolerance}
    # A sparse variable alone does not make the table too small, so the sharpest comparison decides that.
    is_sharp = min(found.chance for found in measures.values()) - unchanged <= policy.COARSEST_RESOLUTION
    is_same = all(found.value == unchanged and np.isfinite(found.chance) for found in measures.values())
    title, worst = max((failures or measures).items(), key=lambda entry: entry[1].value)
    if failures:
        others = f", and so did {len(failures) - 1} more" * (len(failures) > 1)
        summary = f"{subject} {title} changed ({unit} {worst.value:.3f}){others}."
    elif is_same:
        summary = "Exactly preserved."
    elif is_sharp:
        summary = f"No change is beyond both tolerance and chance; the largest is in {title}."
    else:
        summary = "The rows are too few to show a change."
    return Check(
        name=name,
        status=policy.status_of(failed=bool(failures), conclusive=is_sharp or is_same),
        summary=summary,
        effect=worst.value,
        tolerance=tolerance,
        uncertainty=worst.chance - unchanged,
        details=tuple(f"{title}: {unit} {found.value:.3f}" for title, found in failures.items()),
    )
