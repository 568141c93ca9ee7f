"""Checks that the candidate is a well-formed table of the source's kind, and meets the constraints."""

from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError, quoted
from popmask.gate import advice, policy
from popmask.gate.comparison import Comparison, rescaled_weight
from popmask.gate.surviving_in_parts import has_the_sources_groups
from popmask.gate.verdict import Check, Status, not_applicable
from popmask.marking.condition import columns_in, evaluate_condition
from popmask.marking.constraints import bind, condition_rule, id_rules
from popmask.marking.weights import total_weight
from popmask.tables.hashes import are_among, value_hashes
from popmask.tables.kinds import Kind, kind_of, plain, stored_kind, to_numbers

_TOTAL_TOLERANCE = 0.001


def check_schema(comparison: Comparison) -> Check:
    try:
        rows = comparison.all_rows
    except InputError as error:
        return Check(name="schema", status=policy.status_of(failed=True), summary=str(error))
    weight = rescaled_weight(comparison.reference)  # which need not be whole, even where the source's are
    fields = [
        pa.field(weight, pa.float64()) if field.name == weight else field
        for field in comparison.reference.source.schema
    ]
    found = rows.map(partial(_faulty_numbers, fields))
    problems = list(dict.fromkeys(chain.from_iterable(found))) if rows.num_rows else ["The release has no rows."]
    summary = " ".join(problems) or "The columns and their types are the source's."
    columns = tuple(field.name for field in fields if f"'{field.name}' holds" in summary)
    return Check(name="schema", status=policy.status_of(failed=bool(problems)), summary=summary, columns=columns)


def check_weights(comparison: Comparison) -> Check:
    reference = comparison.reference
    if not (weight := reference.require_marking().weight):
        return not_applicable("weights", "The table has no survey weights.")
    ratio = total_weight(comparison.published, weight) / total_weight(reference.all_rows, weight)
    failed = abs(ratio - 1) > _TOTAL_TOLERANCE
    return Check(
        name="weights",
        status=policy.status_of(failed=failed),
        summary=f"'{weight}' adds up to {ratio:.1%} of the source's total." + " Rescale it." * failed,
        effect=abs(ratio - 1),
        tolerance=_TOTAL_TOLERANCE,
        columns=(weight,),
    )


def check_range(comparison: Comparison) -> Check:
    summary = "Every value is within the source's range."
    if has_the_sources_groups(comparison):
        return note_or_limit("range", summary, 0.0, comparison.limits.max_out_of_range, ())
    source, candidate, marking = comparison.reference.all_rows, comparison.all_rows, comparison.reference.marking
    fields = [source.schema.field(name) for name in comparison.reference.described_columns]
    extents = reduce(partial(_widest, fields), source.map(partial(_extents, fields)))
    share, *shares = np.sum(list(candidate.map(partial(_count_outside, fields, extents))), axis=0) / candidate.num_rows
    outside = {field.name: rate for field, rate in zip(fields, shares, strict=True) if rate}
    columns = list(outside)
    computed = {name for system in marking.systems for name in system.grids} if marking else set()
    if columns:
        cause = (
            "Inverting the marking joins values that no source row had together, and clipping would link them again."
            if computed.issuperset(columns)
            else "The method makes values of its own."
        )
        summary = f"{share:.2%} of rows leave the source's range in {quoted(columns)}. {cause}"
    details = tuple(f"'{name}': {outside[name]:.2%} of rows" for name in columns)
    check = note_or_limit("range", summary, float(share), comparison.limits.max_out_of_range, details)
    if check.status is not Status.FAILED:
        return check
    check = check.model_copy(update={"columns": tuple(sorted(columns, key=lambda name: -outside[name]))})
    if marking and computed.issuperset(columns):
        return check.model_copy(update={"case": "formula", "advice": advice.for_range(marking, columns)})
    return check


def check_rules(comparison: Comparison) -> Check:
    if not comparison.limits.rules:
        return not_applicable("rules", "No edit rule is set.")
    reference, limit = comparison.reference, comparison.limits.max_broken_rules
    rules = [_edit_rule(comparison, number, text) for number, text in enumerate(comparison.limits.rules, 1)]
    worst_first = sorted(rules, key=lambda rule: -rule.after)
    worst, summary = worst_first[0], "No edit rule is broken."
    if worst.after:
        summary = worst.finding + " A rule that spans both groups does not survive masking." * worst.spans_groups
    check = note_or_limit("rules", summary, worst.after, limit, tuple(rule.finding for rule in rules))
    if limit is None or check.passed:
        return check
    broken = [rule for rule in worst_first if rule.after > limit]
    numbers = ", ".join(f"rule {rule.number}" for rule in broken)
    cause: dict[str, object] = {
        "columns": tuple(dict.fromkeys(name for rule in broken for name in rule.columns)),
        "limit": f"{numbers} of gate.rules; gate.max_broken_rules is {limit:g}",
    }
    if worst.before > limit:
        cause["case"] = "source"
    elif worst.spans_groups:
        spanning = dict.fromkeys(name for rule in broken if rule.spans_groups for name in rule.columns)
        cause |= {"case": "masking", "advice": advice.for_rule(reference, list(spanning))}
    return check.model_copy(update=cause)


@dataclass(frozen=True)
class _EditRule:
    """One of gate.rules, with the shares of the source's and the candidate's rows that break it."""

    number: int
    columns: list[str]
    spans_groups: bool
    before: float
    after: float

    @property
    def finding(self) -> str:
        return (
            f"Edit rule {self.number} is broken in {self.after:.2%} of rows, against {self.before:.2%} in the source."
        )


def _edit_rule(comparison: Comparison, number: int, text: str) -> _EditRule:
    reference, key = comparison.reference, f"gate.rules, rule {number}"
    count = partial(_count_broken, text, key)
    before, after = (sum(rows.map(count)) / rows.num_rows for rows in (reference.all_rows, comparison.all_rows))
    columns, marking, spans = columns_in(text, reference.source.column_names, key), reference.marking, False
    if marking:
        used = [system for system in marking.systems if set(system.inputs) & set(columns)]
        variables = {*columns, *(name for system in used for name in system.variables)} - set(marking.spec.within)
        spans = sum(not variables.isdisjoint(group) for group in marking.groups) > 1
    return _EditRule(number, columns, spans, before, after)


def note_or_limit(name: str, summary: str, share: float, limit: float | None, details: tuple[str, ...]) -> Check:
    """A check of a share against its limit. Without a limit nothing is judged, and the share is only reported."""
    failed = limit is not None and share > limit
    return Check(
        name=name,
        status=Status.NOT_APPLICABLE if limit is None else policy.status_of(failed=failed),
        summary=f"No limit is set. {summary}" if limit is None else summary,
        effect=share,
        tolerance=limit,
        details=details,
        notes=(summary,) if share and not failed else (),
    )


def _faulty_numbers(fields: list[pa.Field], part: pa.Table) -> list[str]:
    problems = []
    for field in fields:
        if stored_kind(part[field.name].type) is Kind.NUMBER:
            values = to_numbers(part[field.name].drop_null())
            if not np.isfinite(values).all():
                problems.append(f"'{field.name}' holds infinite values.")
            elif kind_of(field) is Kind.INTEGER and (values % 1).any():
                problems.append(f"'{field.name}' holds fractions, where the source has whole numbers.")
    return problems


def _count_broken(rule: str, key: str, part: pa.Table) -> int:
    return int((~np.asarray(evaluate_condition(rule, part, key).fill_null(True))).sum())


def _extents(fields: list[pa.Field], part: pa.Table) -> list[np.ndarray]:
    """In ascending order, a quantity's two ends, or the hashes of all of a category's values."""
    extents = []
    for field in fields:
        column = plain(part[field.name]).drop_null()
        if kind_of(field).is_quantity:
            extents.append(_ends(to_numbers(column)))
        else:
            extents.append(np.unique(value_hashes(pa.chunked_array([pc.unique(column)]))))
    return extents


def _widest(fields: list[pa.Field], left: list[np.ndarray], right: list[np.ndarray]) -> list[np.ndarray]:
    both = (np.union1d(*pair) for pair in zip(left, right, strict=True))
    return [_ends(extent) if kind_of(field).is_quantity else extent for field, extent in zip(fields, both, strict=True)]


def _ends(values: np.ndarray) -> np.ndarray:
    return np.array([values.min(), values.max()]) if len(values) else values


def _count_outside(fields: list[pa.Field], extents: list[np.ndarray], part: pa.Table) -> list[int]:
    """The rows with any value outside, and then those for each column."""
    counts, in_any = [], np.zeros(part.num_rows, dtype=bool)
    for field, extent in zip(fields, extents, strict=True):
        column = plain(part[field.name])
        is_outside = np.asarray(column.is_valid())
        if not kind_of(field).is_quantity:
            distinct = pa.chunked_array([pc.unique(column).drop_null()])
            new = distinct.filter(~are_among(value_hashes(distinct), extent))
            is_outside = is_outside & (np.asarray(pc.is_in(column, new)) if len(new) else False)
        elif len(extent):
            values = to_numbers(column)
            is_outside = (values < extent[0]) | (values > extent[1])
        counts.append(int(is_outside.sum()))
        in_any |= is_outside
    return [int(in_any.sum()), *counts]


def check_constraints(comparison: Comparison) -> Check:
    """For a method that guarantees them."""
    return _broken("constraints", comparison, 0.0)


def count_broken_constraints(comparison: Comparison) -> Check:
    """For any other method."""
    return _broken("broken_constraints", comparison, comparison.limits.max_broken_rules)


def _broken(name: str, comparison: Comparison, limit: float | None) -> Check:
    reference, rows = comparison.reference, comparison.all_rows
    source = reference.all_rows.table()
    bound, conditions = bind(reference.constraints, source), [reference.condition] if reference.condition else []
    rules = [*bound.rules, *(condition_rule(text, source, "condition") for text in conditions)]
    rules += id_rules(reference.constraints, source)
    counts, in_any = np.zeros(len(rules), dtype=np.int64), 0
    parts = [rows.table()] if reference.fresh_ids else rows  # an id could repeat in another part
    for part in parts if rules else ():
        broken = np.array([rule.broken(part) for rule in rules])
        counts, in_any = counts + broken.sum(axis=1), in_any + int(broken.any(axis=0).sum())
    share = in_any / rows.num_rows
    summary = f"{in_any:,} rows ({share:.2%}) break a constraint." if in_any else "No row breaks a constraint."
    details = tuple(f"{rule.key}: {count:,} rows" for rule, count in zip(rules, counts, strict=True) if count)
    if not rules:
        return not_applicable(name, "No constraint is set.")
    check = note_or_limit(name, summary, share, limit, details)
    if check.status is not Status.FAILED:
        return check
    used = [  # in the order of the rules
        *(columns_in(text, source.column_names, "constraints") for text in reference.constraints.rules),
        *([column.name, *column.formula.names] for column in bound.derived),
        *bound.combinations,
        *(columns_in(text, source.column_names, "condition") for text in conditions),
        *([name] for name in reference.fresh_ids),
    ]
    columns = [column for at in np.argsort(-counts, kind="stable") if counts[at] for column in used[at]]
    return check.model_copy(update={"columns": tuple(dict.fromkeys(columns))})
