"""The check that no more source pairs survive than chance leaves, and notes on what masking leaves in sight."""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln

from popmask.core.errors import quoted
from popmask.gate import policy
from popmask.gate.comparison import Comparison, Side, Split, Step
from popmask.gate.exposure import exposures
from popmask.gate.independence import NO_VARIATION
from popmask.gate.lookup import Matches, matches_of
from popmask.gate.reference import Reference
from popmask.gate.surviving_in_parts import ALPHA, search_all_rows
from popmask.gate.verdict import Check, Status
from popmask.marking.marking import Group
from popmask.metrics import pairs
from popmask.metrics.dependence import Groups
from popmask.metrics.features import row_keys
from popmask.metrics.null_distribution import Measure

_CONTROL_ROWS = 40_000
_FEW_ROWS = 100
NEW_ROWS_HIDE = (
    " To hide who is in the data, release new rows: by the population method or, with given variables, by "
    "steps: [cart, swap]."
)
_Results = list[tuple[str, Measure]]


def check_surviving_pairs(comparison: Comparison) -> Check:
    tolerance = comparison.limits.max_surviving
    search = _in_all_parts if comparison.is_sampled else _in_each_stratum
    results, unjudged, records = search(comparison)
    if not results:
        return Check(name="surviving_pairs", status=Status.INCONCLUSIVE, summary=NO_VARIATION, case="constant")
    shown = [result for result in results if result[1].is_shown]
    what, worst = max(shown, key=lambda result: result[1].value) if shown else results[0]
    failed = bool(shown) and worst.value > tolerance
    conclusive = unjudged <= policy.MAX_LEAK
    if shown:
        summary = f"{worst.value:.1%} of rows still hold a source pair, beyond chance ({what})."
    elif conclusive:
        summary = "No more source pairs survive than chance leaves."
    else:
        summary = "The rows are too few to tell surviving pairs from chance."
    check = Check(
        name="surviving_pairs",
        status=policy.status_of(failed=failed, conclusive=conclusive),
        summary=summary,
        effect=max(worst.value, 0),
        tolerance=tolerance,
        uncertainty=worst.critical_value,
        details=tuple(
            f"{what}: {found.value:.2%}; chance reaches {min(found.critical_value, 1):.2%}" for what, found in results
        ),
        notes=real_record_notes(records, comparison.reference, comparison.steps),
        columns=tuple(_marked_in(comparison, shown, tolerance)),
    )
    leaks = list(exposures(comparison))
    details = (*check.details, *(line for leak in leaks for line in leak.details or [leak.summary]))
    changes: dict[str, object] = {"details": details}
    if leaks and not failed:
        figures = {"effect": min(leaks[0].effect, 1), "tolerance": leaks[0].tolerance, "uncertainty": None}
        changes |= {"status": Status.FAILED, "summary": leaks[0].summary, **figures}
        changes |= {"columns": leaks[0].columns, "case": leaks[0].case}
    elif leaks and leaks[0].effect > 10 * worst.value:  # the survivors are mostly of one small group
        changes["summary"] = f"{summary} {leaks[0].summary}"
    return check.model_copy(update=changes)


def _marked_in(comparison: Comparison, shown: _Results, tolerance: float) -> list[str]:
    """The marked variables of the pairs that survive too often, worst first."""
    marked = comparison.reference.require_marking().marked
    titles = [what for what, found in sorted(shown, key=lambda result: -result[1].value) if found.value > tolerance]
    return [name for title in titles for name in marked if f"'{name}'" in title]


def _in_each_stratum(comparison: Comparison) -> tuple[_Results, float, Matches]:
    """The results, the share of rows in strata too small to judge, and how the free records match."""
    reference, splits = comparison.reference, comparison.splits(pairwise=True)
    controls = _correct_maskings(comparison, comparison.generator("controls")) if reference.rounding else []
    results, unjudged = [], dict[int, float]()
    for split in splits:
        measures = _surviving_shares(comparison, split, controls, policy.SURVIVING_ALPHA / len(splits))
        results += [(what + split.place, found) for what, found in measures]
        if not split.could_show(min(found.critical_value for _, found in measures)):
            unjudged[split.label] = split.share
    free = reference.unrounded(reference.require_marking().free)
    records = matches_of(free, reference.all_rows, comparison.all_rows, reference.marking)
    return results, sum(unjudged.values()), records


def _in_all_parts(comparison: Comparison) -> tuple[_Results, float, Matches]:
    rows, (shares, matches) = comparison.all_rows.num_rows, comparison.remembered(search_all_rows)
    results = [(f"{quoted(search.marked)} with {_record(comparison, search.free)}", found) for search, found in shares]
    if comparison.reference.rounding or any(group.found < rows for group in matches):
        splits = comparison.splits(pairwise=True)
        for split in splits:
            near = _nearly_surviving(comparison, split, ALPHA / len(splits))
            results += [(f"{what}{split.place}, in samples", found) for what, found in near]
    return results, float(rows < policy.ENOUGH_ROWS), matches[0]


def _record(comparison: Comparison, names: Group) -> str:
    is_free = names[0] in comparison.reference.require_marking().free
    return "the free record" if is_free and len(names) > 1 else quoted(names)


def _nearly_surviving(comparison: Comparison, split: Split, alpha: float) -> _Results:
    near = pairs.nearly_surviving_shares(
        split.groups(split.source.blurred), split.groups(split.candidate.blurred), alpha
    )
    record = _record(comparison, split.free)
    return [(f"'{name}' with the nearest match of {record}", found) for name, found in near.items()]


def _surviving_shares(comparison: Comparison, split: Split, controls: list[Side], alpha: float) -> _Results:
    source, candidate = split.groups(split.source.exact), split.groups(split.candidate.exact)
    chosen = [(side.strata == split.label) & (side.stands_for_unit | (not split.is_by_unit)) for side in controls]
    correct = [split.groups(side.exact.rows(rows)) for side, rows in zip(controls, chosen, strict=True) if rows.any()]
    searches = list(pairs.searches(source))
    level = alpha / (len(searches) + 2)
    results = []
    for search in searches:
        keys = search.keys(source), search.keys(candidate)
        if correct and comparison.reference.rounding.keys() & {*search.marked, *search.free}:
            found = pairs.surviving_share_against(*keys, [search.keys(groups) for groups in correct], level)
        else:
            found = pairs.surviving_share(*keys, level, candidate.cells)
            if search is searches[0] and _probability_that_all_survive(*keys, candidate.cells) < level:
                found = Measure(1.0, 0.0)
        results.append((f"{quoted(search.marked)} with {_record(comparison, search.free)}", found))
    if _has_new_values(source, candidate):
        results += _nearly_surviving(comparison, split, level)
    return results


def _probability_that_all_survive(
    source: tuple[np.ndarray, np.ndarray], candidate: tuple[np.ndarray, np.ndarray], cells: np.ndarray | None
) -> float:
    """For a few rows that all hold a source pair, a bound on how often re-pairing does that (Bregman, 1973).

    The tail of a count is too blunt to catch a stratum of ten that was left as it was.
    """
    if len(candidate[0]) > _FEW_ROWS or len(source[0]) > _FEW_ROWS:
        return 1.0
    marked, free = (after[:, None] == before for before, after in zip(source, candidate, strict=True))
    are_pairs = marked @ free.T
    if not are_pairs.diagonal().all():
        return 1.0
    partners = are_pairs.sum(axis=1)
    sizes = np.array([len(partners)]) if cells is None else np.unique(cells, return_counts=True)[1]
    return float(np.exp((gammaln(partners + 1) / partners).sum() - gammaln(sizes + 1).sum()))


def _has_new_values(source: Groups, candidate: Groups) -> bool:
    sides = (source.marked, candidate.marked), (source.free, candidate.free)
    return any(not np.isin(row_keys(after.values), row_keys(before.values)).all() for before, after in sides)


def _correct_maskings(comparison: Comparison, rng: np.random.Generator) -> list[Side]:
    marking, source = comparison.reference.require_marking(), comparison.baseline
    copies = int(np.clip(_CONTROL_ROWS // source.num_rows, 1, 16))
    return [comparison.side_of(marking.masked(source, rng), rng) for _ in range(copies)]


def real_record_notes(free_records: Matches, reference: Reference, steps: Sequence[Step]) -> tuple[str, ...]:
    """What it means that the candidate's free records are the source's own, if they are."""
    if not free_records.singles or free_records.found_unique < 0.25 * free_records.singles:
        return ()
    if not all(step.publishes_real_records for step in steps):
        return (
            "The rows are drawn from a model, but the free values of many equal those of a source record that is "
            "unique in them. Fewer or coarser free columns would make that rarer.",
        )
    share, marking = free_records.singles / reference.all_rows.num_rows, reference.require_marking()
    weight = ", the survey weight among them" * (marking.weight in marking.free)
    return (
        f"Masking is not anonymisation: the free records are real, and {share:.1%} of them are unique in the source "
        f"on all free columns together{weight}. Someone who knows fewer columns can single out fewer.{NEW_ROWS_HIDE}",
    )


def published_summary_note(reference: Reference) -> list[str]:
    inputs = [name for system in reference.marking.systems for name in system.grids] if reference.marking else []
    note = (
        f"Publish no source summary of {quoted(inputs)}, here or elsewhere: "
        "with the release, a mean and a spread are enough to recover the hidden relation."
    )
    return [note] if inputs else []
