"""Joining a masked batch of new rows to those of earlier versions, and checking them as a whole."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.core.storage.locations import read_parquet
from popmask.gate.checks import named
from popmask.gate.comparison import Comparison
from popmask.gate.expectations import run_gate
from popmask.gate.verdict import Check, Status
from popmask.marking.pairing import recipients
from popmask.marking.weights import total_weight, with_total
from popmask.release.ledger.entries import Entry, masked_batches
from popmask.release.publication import settled_entries
from popmask.release.repeats import plan_of
from popmask.release.store import Run
from popmask.tables.encode import combination_codes
from popmask.tables.kinds import Kind, is_text, plain, replace_column, stored_kind
from popmask.tables.parts import Parts
from popmask.tables.write import with_tidy_categories


def earlier_batches(run: Run, entries: list[Entry] | None = None) -> list[Entry]:
    if (version := plan_of(run).extends) is None:
        return []
    if entries is None:
        with run.store.ledger_locked():
            entries = settled_entries(run.store)
    return masked_batches(next(e for e in entries if (e.name, e.version) == (run.name, version)), entries)


def with_earlier_batches(run: Run, label: str, earlier: list[Entry]) -> pa.Table:
    """Shuffled together, with units whole and numbered anew. The same rows in the same order on every call."""
    batch, config = read_parquet(run.candidate_file(label)), run.config()
    stored = [read_parquet(run.store.ledger.checked_batch(entry)) for entry in earlier]
    weight, unit = config.data.weight, config.data.unit
    if weight and config.candidates[label].generates and (config.marking or not unit):
        owed = total_weight(run.source(), weight) - total_weight(Parts.single(batch), weight)
        stored = adding_up(stored, [entry.source_rows / entry.rows for entry in earlier], weight, owed)
    parts = [batch, *(in_types_of(batch.schema, *pair) for pair in zip(stored, earlier, strict=True))]
    rows, units = stacked(parts, unit)
    order, numbers = recipients(units, None, run.streams().generator("batches", label))
    rows = rows.take(order)
    if unit:
        rows = replace_column(rows, unit, pa.array(numbers + 1).cast(plain(batch[unit]).type).cast(batch[unit].type))
    return with_tidy_categories(rows, rows)


def stacked(batches: list[pa.Table], unit: str | None) -> tuple[pa.Table, np.ndarray]:
    """Their rows one after another, and a number for each row's unit, since each batch numbers its own from 1."""
    rows = pa.concat_tables(batches).unify_dictionaries()
    origin = np.repeat(np.arange(len(batches)), [batch.num_rows for batch in batches])
    return rows, combination_codes([pa.chunked_array([origin]), rows[unit]]) if unit else np.arange(rows.num_rows)


def adding_up(batches: list[pa.Table], ratios: list[float], weight: str, owed: float) -> list[pa.Table]:
    """The batches, oldest first, with this total. The oldest may have been stored with their weights as drawn.

    Those are as many as leave a factor nearest to the ratio of source rows to drawn rows, which each batch has.
    """
    totals = np.cumsum([total_weight(Parts.single(rows), weight) for rows in batches])
    if np.isclose(totals[-1], owed, rtol=1e-9):
        return batches
    left = owed - (totals[-1] - totals)
    last = int(np.abs(left / totals - ratios).argmin())
    return [with_total(rows, weight, left[last], totals[last]) for rows in batches[: last + 1]] + batches[last + 1 :]


def in_types_of(schema: pa.Schema, stored: pa.Table, entry: Entry) -> pa.Table:
    """A column of whole numbers may since have gained a fraction."""
    return pa.table([_retyped(stored[field.name], field, entry) for field in schema], schema)


def _retyped(column: pa.ChunkedArray, field: pa.Field, entry: Entry) -> pa.ChunkedArray:
    """Numbers that became text would be spelt unlike the new rows', which splits categories and shows the batch."""
    if column.type == field.type:
        return column
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), field.type)])
    kinds = {stored_kind(column.type), stored_kind(field.type)}
    with suppress(pa.ArrowException):
        if is_text(column.type) == is_text(field.type) and (len(kinds) == 1 or kinds == {Kind.INTEGER, Kind.NUMBER}):
            return plain(column).cast(getattr(field.type, "value_type", field.type)).cast(field.type)
    raise InputError(
        f"Column '{field.name}' has changed its type since {entry.title}. "
        "Correct the new values, or list their codes under data.missing."
    )


def check_batches(whole: Comparison, *, were_conclusive: bool) -> Check:
    """Check the independence of all batches together.

    Batches that are each independent are not so together if both groups drift from one batch to the next.
    """
    verdict = run_gate(whole, named("schema", "independence"))
    check = verdict.objections[0] if verdict.objections else verdict["independence"]
    summary, status = f"With the earlier batches: {check.summary}", check.status
    if status is Status.FAILED:
        summary += " The new rows differ too much from the earlier ones."
    elif not were_conclusive:
        summary, status = f"{summary} An earlier batch was too small to judge.", Status.INCONCLUSIVE
    return check.model_copy(update={"name": "batches", "summary": summary, "status": status, "notes": ()})
