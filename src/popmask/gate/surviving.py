"""The check that no more source pairs survive than chance leaves."""

import numpy as np

from popmask.errors import quoted
from popmask.gate import policy
from popmask.gate.comparison import Comparison, Side, Split
from popmask.gate.disclosure import real_record_notes
from popmask.gate.verdict import Check
from popmask.metrics import pairs
from popmask.metrics.chance import Measure
from popmask.metrics.dependence import Groups
from popmask.metrics.features import row_keys

_CONTROL_ROWS = 40_000


def check_surviving_pairs(comparison: Comparison) -> Check:
    tolerance = comparison.limits.max_surviving
    splits = comparison.splits(pairwise=True)
    rng = comparison.generator("controls")
    controls = _correct_maskings(comparison, rng) if comparison.reference.rounding else []
    results: list[tuple[str, Measure]] = []
    small = []
    for split in splits:
        measures = _surviving_shares(comparison, split, controls, policy.SURVIVING_ALPHA / len(splits))
        results += [(what + split.place, found) for what, found in measures]
        small += [split] * (not split.could_show(min(found.chance for _, found in measures)))
    if not results:
        return Check(name="surviving_pairs", status=policy.status_of(failed=False), summary="One group never varies.")
    shown = [result for result in results if result[1].is_shown]
    what, worst = max(shown, key=lambda result: result[1].value) if shown else results[0]
    failed = bool(shown) and worst.value > tolerance
    conclusive = sum(split.share for split in small) <= policy.MAX_LEAK
    if shown:
        summary = f"{worst.value:.1%} of rows still hold a source pair, beyond chance ({what})."
    elif conclusive:
        summary = "No more source pairs survive than chance leaves."
    else:
        summary = "The rows are too few to tell surviving pairs from chance."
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
    comparison: Comparison, split: Split, controls: list[Side], alpha: float
) -> list[tuple[str, Measure]]:
    source, candidate = split.groups(split.source.exact), split.groups(split.candidate.exact)
    chosen = [(side.strata == split.label) & (side.stands_for_unit | (not split.is_by_unit)) for side in controls]
    correct = [split.groups(side.exact.rows(rows)) for side, rows in zip(controls, chosen, strict=True) if rows.any()]
    searches = list(pairs.searches(source))
    level = alpha / (len(searches) + 1)
    record = "the free record" if split.free[0] in comparison.reference.require_marking().free else quoted(split.free)
    results = []
    for search in searches:
        keys = search.keys(source), search.keys(candidate)
        if correct and comparison.reference.rounding.keys() & {*search.marked, *search.free}:
            found = pairs.surviving_share_against(*keys, [search.keys(groups) for groups in correct], level)
        else:
            found = pairs.surviving_share(*keys, level, candidate.cells)
        results.append(
            (f"{quoted(search.marked)} with {record if search.free == split.free else quoted(search.free)}", found)
        )
    if _has_new_values(source, candidate):
        near = pairs.nearly_surviving_shares(
            split.groups(split.source.blurred), split.groups(split.candidate.blurred), level
        )
        results += [(f"'{name}' with the nearest match of {record}", found) for name, found in near.items()]
    return results


def _has_new_values(source: Groups, candidate: Groups) -> bool:
    sides = (source.marked, candidate.marked), (source.free, candidate.free)
    return any(not np.isin(row_keys(after.values), row_keys(before.values)).all() for before, after in sides)


def _correct_maskings(comparison: Comparison, rng: np.random.Generator) -> list[Side]:
    marking, source = comparison.reference.require_marking(), comparison.baseline
    copies = int(np.clip(_CONTROL_ROWS // source.num_rows, 1, 16))
    return [comparison.side_of(marking.masked(source, rng), rng) for _ in range(copies)]
