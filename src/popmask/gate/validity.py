"""Checks that the candidate is a well-formed table of the source's kind."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.errors import InputError, quoted
from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.verdict import Check
from popmask.marking.condition import evaluate_condition
from popmask.tables.kinds import Kind, kind_of, plain, stored_kind, to_numbers


def check_schema(comparison: Comparison) -> Check:
    source = comparison.reference.source
    try:
        candidate = comparison.candidate
    except InputError as error:
        return Check(name="schema", status=policy.status_of(failed=True), summary=str(error))
    problems = [] if candidate.num_rows else ["The release has no rows."]
    for field in source.schema:
        column = candidate[field.name]
        if stored_kind(column.type) is Kind.NUMBER:
            values = to_numbers(column.drop_null())
            if not np.isfinite(values).all():
                problems.append(f"'{field.name}' holds infinite values.")
            elif kind_of(field) is Kind.INTEGER and (values % 1).any():
                problems.append(f"'{field.name}' holds fractions, where the source has whole numbers.")
    summary = " ".join(problems) or "The columns and their types are the source's."
    return Check(name="schema", status=policy.status_of(failed=bool(problems)), summary=summary)


def check_range(comparison: Comparison) -> Check:
    source, candidate, marking = (
        comparison.reference.source,
        comparison.candidate,
        comparison.reference.marking,
    )
    outside = {
        field.name: _outside(candidate[field.name], source[field.name], kind_of(field)) for field in source.schema
    }
    outside.pop(marking.unit or "" if marking else "", None)  # units are renumbered
    columns = [name for name, rows in outside.items() if rows.any()]
    share = float(np.any(list(outside.values()), axis=0).mean())
    summary = "Every value is within the source's range."
    if columns:
        computed = {name for system in marking.systems for name in system.grids} if marking else set()
        cause = (
            "Inverting the marking joins values that no source row had together, and clipping would link them again."
            if computed.issuperset(columns)
            else "The method makes values of its own."
        )
        summary = f"{share:.2%} of rows leave the source's range in {quoted(columns)}. {cause}"
    details = tuple(f"'{name}': {outside[name].mean():.2%} of rows" for name in columns)
    return _note_or_limit("range", summary, share, comparison.limits.max_out_of_range, details)


def check_rules(comparison: Comparison) -> Check:
    tables = comparison.reference.source, comparison.candidate
    details, worst, summary = [], 0.0, "No edit rule is broken."
    for number, rule in enumerate(comparison.limits.rules, 1):
        truths = (evaluate_condition(rule, table, f"gate.rules, rule {number}") for table in tables)
        before, after = (1 - float(np.mean(np.asarray(truth.fill_null(True)))) for truth in truths)
        details.append(f"Edit rule {number} is broken in {after:.2%} of rows, against {before:.2%} in the source.")
        if after > worst:
            worst, summary = after, f"{details[-1]} A rule that spans both groups does not survive masking."
    return _note_or_limit("rules", summary, worst, comparison.limits.max_broken_rules, tuple(details))


def _note_or_limit(name: str, summary: str, share: float, limit: float | None, details: tuple[str, ...]) -> Check:
    failed = limit is not None and share > limit
    return Check(
        name=name,
        status=policy.status_of(failed=failed),
        summary=summary,
        effect=share,
        tolerance=limit,
        details=details,
        notes=(summary,) if share and not failed else (),
    )


def _outside(column: pa.ChunkedArray, model: pa.ChunkedArray, kind: Kind) -> np.ndarray:
    present = np.asarray(column.is_valid())
    if not kind.is_quantity:
        return np.asarray(present & ~np.asarray(pc.is_in(plain(column), pc.unique(plain(model)))))
    known, values = to_numbers(model.drop_null()), to_numbers(column)
    return np.asarray((values < known.min()) | (values > known.max())) if len(known) else present
