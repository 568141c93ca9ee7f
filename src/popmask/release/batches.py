"""Joining a masked batch of new rows to the masked rows of earlier versions."""

import numpy as np
import pyarrow as pa

from popmask.errors import InputError, PopmaskError
from popmask.ledger.entries import Entry, batches_of
from popmask.marking.pairing import recipients
from popmask.release.history import settled_entries
from popmask.release.repeats import plan_of
from popmask.release.store import Run
from popmask.storage.places import read_parquet, sha256_of
from popmask.tables.encode import combination_codes
from popmask.tables.kinds import plain, replace_column
from popmask.tables.write import with_tidy_categories


def earlier_batches(run: Run) -> list[Entry]:
    if (version := plan_of(run).extends) is None:
        return []
    with run.store.ledger_locked():
        entries = settled_entries(run.store)
    return batches_of(next(e for e in entries if (e.name, e.version) == (run.name, version)), entries)


def with_earlier_batches(run: Run, label: str, earlier: list[Entry]) -> pa.Table:
    """Shuffled together, with units whole and numbered anew. The same rows in the same order on every call."""
    batch, unit = read_parquet(run.candidate_file(label)), run.config().data.unit
    parts = [batch, *(_stored_batch(run, entry, batch.schema) for entry in earlier)]
    rows = pa.concat_tables(parts).unify_dictionaries()
    units = np.arange(rows.num_rows)
    if unit:
        origin = np.repeat(np.arange(len(parts)), [part.num_rows for part in parts])
        units = combination_codes([pa.chunked_array([origin]), rows[unit]])
    order, numbers = recipients(units, None, run.streams().generator("batches", label))
    rows = rows.take(order)
    if unit:
        rows = replace_column(rows, unit, pa.array(numbers + 1).cast(plain(batch[unit]).type).cast(batch[unit].type))
    return with_tidy_categories(rows, rows)


def _stored_batch(run: Run, entry: Entry, schema: pa.Schema) -> pa.Table:
    """In today's types: a column of whole numbers may since have gained a fraction."""
    file = run.store.ledger.batch_file(entry)
    if not file.exists() or sha256_of(file) != entry.batch_sha256:
        raise PopmaskError(f"{file} is missing or damaged, so nothing can be appended to it. Restore it from a backup.")
    stored, columns = read_parquet(file), []
    for field in schema:
        column = stored[field.name]
        try:
            if column.type != field.type:
                column = plain(column).cast(getattr(field.type, "value_type", field.type)).cast(field.type)
        except pa.ArrowException:
            raise InputError(f"Column '{field.name}' has changed its type since {entry.title}.") from None
        columns.append(column)
    return pa.table(columns, schema)
