"""From a stored table to a typed one."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError
from popmask.tables import text
from popmask.tables.arrays import from_tensor, is_array, to_tensor
from popmask.tables.kinds import (
    Kind,
    as_category,
    as_periods,
    blank,
    is_maskable,
    is_text,
    missing_mask,
    plain,
    stored_kind,
    to_numbers,
)


def with_types(
    table: pa.Table,
    file: str,
    *,
    untyped: Collection[str] = (),
    types: Mapping[str, Kind] | None = None,
    missing: Sequence[str] = (),
    worded: Collection[str] = (),
    with_arrays: bool = False,
) -> pa.Table:
    """Apply missing codes and declared types, and infer the types of the `untyped` columns.

    The `worded` ones hold labels, which may be spelt like another value's code.
    """
    fields, columns = [], []
    periods = _periods_in(table.schema)
    for field, column in zip(table.schema, table.columns, strict=True):
        place = f"{file}, column '{field.name}'"
        declared = (types or {}).get(field.name)
        if with_arrays and is_array(column.type):
            columns.append(column := from_tensor(to_tensor(column, place)))
            fields.append(pa.field(field.name, column.type))
            continue
        if field.name in periods:
            field, column = as_periods(field, periods[field.name]), _starts(column, periods[field.name])
        column = without_codes(_supported(column, place), [] if field.name in worded else list(missing))
        if declared is Kind.CATEGORY:
            field = as_category(field)
        elif declared is not None:
            column = _as_kind(column, declared, place)
        elif field.name in untyped:
            column = text.infer(column, place)
        if pa.types.is_floating(column.type) and pc.any(pc.is_nan(column)).as_py():
            column = pc.if_else(pc.is_nan(column), pa.scalar(None, column.type), column)
        fields.append(field.with_type(column.type).with_nullable(True))
        columns.append(column)
    metadata = None
    if described := table.schema.pandas_metadata:
        # pandas would turn a retyped column back into what this record says it was.
        unchanged = {new.name for new, old in zip(fields, table.schema, strict=True) if new.type == old.type}
        entries = [entry for entry in described["columns"] if entry["field_name"] in unchanged]
        metadata = {b"pandas": json.dumps({"columns": entries})}
    return pa.table(columns, pa.schema(fields, metadata)).unify_dictionaries()


def _periods_in(schema: pa.Schema) -> dict[str, pd.PeriodDtype]:
    """pandas saves periods in Parquet as their numbers since 1970, which would mean nothing to a recipient."""
    periods = {}
    for entry in (schema.pandas_metadata or {}).get("columns", []):
        if entry["field_name"] in schema.names and str(entry.get("numpy_type")).startswith("period["):
            kind = schema.field(entry["field_name"]).type
            with suppress(TypeError, ValueError):
                if getattr(kind, "storage_type", kind) == pa.int64():
                    periods[entry["field_name"]] = pd.PeriodDtype(entry["numpy_type"])
    return periods


def _starts(numbers: pa.ChunkedArray, dtype: pd.PeriodDtype) -> pa.ChunkedArray:
    ordinals = numbers.cast(pa.int64()).fill_null(np.iinfo(np.int64).min).to_numpy()  # the least stands for NaT
    return pa.chunked_array([pa.array(pd.PeriodIndex(pd.arrays.PeriodArray(ordinals, dtype=dtype)).start_time)])


def _supported(column: pa.ChunkedArray, place: str) -> pa.ChunkedArray:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_null(kind) or pa.types.is_string_view(kind):
        return column.cast(pa.string())
    if pa.types.is_float16(kind):
        return column.cast(pa.float32())
    if not is_maskable(kind):
        remedy = "Only pass and adversarial take arrays. Leave" if is_array(kind) else "Convert it, or leave"
        raise InputError(f"{place} has a type that cannot be masked. {remedy} it out with data.columns.")
    return column


def without_codes(column: pa.ChunkedArray, codes: list[str]) -> pa.ChunkedArray:
    if not codes:
        return column
    if is_text(column.type):
        column = _blank_any(column, missing_mask(text.without(plain(column), codes)))
    numeric_codes = [float(code) for code in codes if re.fullmatch(text.NUMBER, code)]
    if not numeric_codes:
        return column
    if is_text(column.type):  # the code -8 also stands for -8.0
        cells = pc.utf8_trim_whitespace(plain(column))
        numbers = to_numbers(blank(cells, ~text.matches(cells, text.NUMBER)))
    elif stored_kind(column.type) in (Kind.NUMBER, Kind.INTEGER):
        numbers = to_numbers(column)
    else:
        return column
    return _blank_any(column, np.isin(numbers, numeric_codes))


def _blank_any(column: pa.ChunkedArray, where: np.ndarray) -> pa.ChunkedArray:
    """Spares a copy where there is nothing to blank."""
    return blank(column, where) if (where & ~missing_mask(column)).any() else column


def _as_kind(column: pa.ChunkedArray, kind: Kind, place: str) -> pa.ChunkedArray:
    if kind is Kind.DATETIME and pa.types.is_timestamp(column.type):
        return column
    if kind is Kind.DATE and pa.types.is_timestamp(column.type):
        return column.cast(pa.date32())
    return text.parse(plain(column).cast(pa.string()), kind, place)
