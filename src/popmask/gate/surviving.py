"""The check that no more source pairs survive than chance leaves."""

import numpy as np

from popmask.errors import quoted
from popmask.gate import policy
from popmask.gate.comparison import Comparison, Stratum
from popmask.gate.disclosure import real_record_notes
from popmask.gate.verdict import Check
from popmask.metrics import pairs
from popmask.metrics.chance import Measure
from popmask.metrics.dependence import Groups
from popmask.metrics.features import row_keys

_CONTROL_ROWS = 40_000


def check_surviving_pairs(comparison: Comparison) -> Check:
    tolerance = comparison.limits.max_surviving
    strata = comparison.strata(comparison.exact)
    blurred = {stratum.label: stratum for stratum in comparison.strata(comparison.blurred)}
    results: list[tuple[str, Measure]] = []
    unjudged = 0
    for exact in strata:
        measures = _surviving_shares(comparison, exact, blurred[exact.label], policy.SURVIVING_ALPHA / len(strata))
        results += [(f"{what}, among {exact.title}" if exact.label else what, found) for what, found in measures]
        if not exact.could_show(min(found.chance for _, found in measures)):
            unjudged += len(exact.candidate)
    if not results:
        return Check(name="surviving_pairs", status=policy.status_of(failed=False), summary="One group never varies.")
    shown = [result for result in results if result[1].is_shown]
    what, worst = max(shown, key=lambda result: result[1].value) if shown else results[0]
    failed = bool(shown) and worst.value > tolerance
    conclusive = unjudged <= policy.MAX_LEAK * comparison.candidate.num_rows
    if shown:
        summary = f"{worst.value:.1%} of rows still hold a source pair, beyond chance ({what})."
    elif conclusive:
        summary = "No more source pairs survive than chance leaves."
    else:
        summary = f"{unjudged:,} rows are too few to tell surviving pairs from chance."
    return Check(
        name="surviving_pairs",
        status=policy.status_of(failed=failed, conclusive=conclusive),
        summary=summary,
        effect=max(worst.value, 0),
        tolerance=tolerance,
        uncertainty=worst.chance,
        details=tuple(
            f"{what}: {found.value:.2%}; chance reaches {min(found.chance, 1):.2%}" for what, found in results
        ),
        notes=real_record_notes(comparison),
    )


def _surviving_shares(
    comparison: Comparison, exact: Stratum, blurred: Stratum, alpha: float
) -> list[tuple[str, Measure]]:
    searches = list(pairs.searches(exact.source))
    level = alpha / (len(searches) + 1)
    rounded = set(comparison.reference.rounding)
    controls = _correct_maskings(comparison, exact.label) if rounded & {*searches[0].marked, *searches[0].free} else []
    results = []
    for search in searches:
        keys = search.keys(exact.source), search.keys(exact.candidate)
        if controls and rounded & {*search.marked, *search.free}:
            found = pairs.surviving_share_against(*keys, [search.keys(control) for control in controls], level)
        else:
            found = pairs.surviving_share(*keys, level)
        free = "the free record" if search.free == searches[0].free else quoted(search.free)
        results.append((f"{quoted(search.marked)} with {free}", found))
    if _has_new_values(exact.source, exact.candidate):
        near = pairs.nearly_surviving_shares(blurred.source, blurred.candidate, level)
        results += [(f"'{name}' with the nearest free record", found) for name, found in near.items()]
    return results


def _has_new_values(source: Groups, candidate: Groups) -> bool:
    sides = (source.marked, candidate.marked), (source.free, candidate.free)
    return any(not np.isin(row_keys(after.values), row_keys(before.values)).all() for before, after in sides)


def _correct_maskings(comparison: Comparison, label: int) -> list[Groups]:
    marking, rng = comparison.reference.require_marking(), comparison.generator("controls")
    rows = comparison.baseline.filter(marking.strata(comparison.baseline) == label)
    if not rows.num_rows:
        return []
    copies = int(np.clip(_CONTROL_ROWS // rows.num_rows, 1, 16))
    maskings = [marking.forward(marking.swap(rows, rng)) for _ in range(copies)]
    return [comparison.groups(comparison.encoder.encode(variables)) for variables in maskings]
