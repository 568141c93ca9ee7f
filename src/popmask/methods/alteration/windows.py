"""Long-format series as records, each channel an array column, and back."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core import limits
from popmask.core.errors import InputError, require_columns, warn
from popmask.methods.alteration.labels import Labelling
from popmask.tables.arrays import from_tensor, is_array, to_tensor
from popmask.tables.encode import combination_codes
from popmask.tables.kinds import Kind, is_text, kind_of, plain, to_numbers

WINDOW, STEP = "window", "step"


def channels_of(schema: pa.Schema, labelling: Labelling) -> list[str]:
    names = labelling.features_among(schema.names) if labelling.windows else []
    return [name for name in names if kind_of(schema.field(name)) in (Kind.NUMBER, Kind.INTEGER)]


def records_of(table: pa.Table, labelling: Labelling) -> pa.Table:
    """The table itself, or its windows. No window spans a change of series, label, group or other category."""
    windows = labelling.windows
    if windows is None:
        return table
    require_columns(windows.columns, table.column_names, "windows")
    channels = _checked_channels(table, labelling)
    order = _in_order(table, windows.series, windows.time)
    steady = [table[name] for name in table.column_names if name not in (*channels, windows.time)]
    codes = combination_codes(steady)[order] if steady else np.zeros(table.num_rows)
    firsts = np.flatnonzero(np.diff(codes, prepend=-1))
    sizes = np.diff(firsts, append=len(codes))
    length = windows.length or int(sizes[0])
    if windows.length is None and (sizes.min() < sizes.max() or length < 2):
        raise InputError(
            f"The windows are of unequal length or too short, from {sizes.min():,} to {sizes.max():,} rows with "
            "unchanging labels. Set windows.length to cut them alike."
        )
    stride = windows.stride or length
    # One more window, which ends with its series, takes any rows that are left over. A longer stride skips by choice.
    counts = np.where(sizes < length, 0, (sizes - length + (stride - 1) * (stride <= length)) // stride + 1)
    if not counts.any():
        raise InputError(f"windows.length is {length:,}, but no series has over {sizes.max():,} rows of one label.")
    if counts.sum() * length * len(channels) > limits.WINDOW_CELLS:
        raise InputError(f"The windows are over the limit of {limits.WINDOW_CELLS:,} values. Raise windows.stride.")
    if unused := sizes[counts == 0].sum():
        warn(f"{unused:,} row(s) are in stretches of one label that are shorter than a window, and are left out.")
    offsets = (np.minimum(stride * np.arange(count), size - length) for count, size in zip(counts, sizes, strict=True))
    starts = np.concatenate([first + steps for first, steps in zip(firsts, offsets, strict=True)])
    rows, records = order[starts[:, None] + np.arange(length)], table.take(order[starts])
    for name in channels:
        values = plain(table[name]).cast(pa.float64()) if pa.types.is_decimal(table[name].type) else plain(table[name])
        records = records.set_column(table.column_names.index(name), name, from_tensor(values.to_numpy()[rows]))
    return records


def rows_of(records: pa.Table, labelling: Labelling) -> pa.Table:
    """The records as they are released: windows in long format, numbered in the records' order."""
    if labelling.windows is None:
        return records
    channels = {field.name: to_tensor(records[field.name]) for field in records.schema if is_array(field.type)}
    length = next(iter(channels.values())).shape[1]
    numbers = np.repeat(np.arange(records.num_rows, dtype=np.int32), length)
    columns = {WINDOW: numbers, STEP: np.tile(np.arange(length, dtype=np.int32), records.num_rows)}
    for name in records.column_names:
        columns[name] = channels[name].ravel() if name in channels else records[name].take(numbers)
    return pa.table(columns)


def folded(rows: pa.Table, like: pa.Table, labelling: Labelling) -> pa.Table:
    """The inverse of `rows_of`, for a release of these records."""
    if labelling.windows is None:
        return rows
    length = next(field.type.list_size for field in like.schema if is_array(field.type))
    if rows.num_rows != length * like.num_rows:
        raise InputError(f"The release must have {length:,} rows for each of the {like.num_rows:,} windows.")
    require_columns([WINDOW, STEP], rows.column_names, "The release")
    if (np.diff(to_numbers(rows[WINDOW]) * length + to_numbers(rows[STEP])) < 0).any():
        rows = rows.sort_by([(WINDOW, "ascending"), (STEP, "ascending")])
    channels = [field.name for field in like.schema if is_array(field.type)]
    return pa.table(
        {
            name: from_tensor(column.to_numpy().reshape(-1, length))
            if name in channels
            else column.take(np.arange(0, rows.num_rows, length))
            for name, column in zip(rows.column_names, rows.columns, strict=True)
            if name not in (WINDOW, STEP)
        }
    )


def _checked_channels(table: pa.Table, labelling: Labelling) -> list[str]:
    if taken := {WINDOW, STEP} & set(labelling.released_among(table.column_names)):
        raise InputError(f"A release numbers its windows in '{min(taken)}'. Rename that column, or name it in windows.")
    if arrays := [field.name for field in table.schema if is_array(field.type)]:
        raise InputError(f"windows cuts columns of numbers, and '{arrays[0]}' holds arrays. List it under signals.")
    if not (channels := channels_of(table.schema, labelling)):
        raise InputError("windows needs a column of numbers to cut.")
    if incomplete := [name for name in channels if table[name].null_count]:
        raise InputError(f"The channel '{incomplete[0]}' has gaps. Fill them, or leave those series out.")
    return channels


def _in_order(table: pa.Table, series: list[str], time: str | None) -> np.ndarray:
    """Series in the order of their first rows."""
    codes = pd.factorize(combination_codes([table[name] for name in series]))[0] if series else np.zeros(table.num_rows)
    if time is None:
        return np.argsort(codes, kind="stable")
    if is_text(table[time].type):
        raise InputError(f"windows.time: '{time}' is text, which would sort 10 before 2. Make it numbers or times.")
    moments = np.asarray(pc.rank(plain(table[time]), tiebreaker="dense"))
    order = np.lexsort([moments, codes])
    if table[time].null_count or ((np.diff(codes[order]) == 0) & (np.diff(moments[order]) == 0)).any():
        raise InputError(f"'{time}' repeats or is missing within a series. Name more columns in windows.series.")
    return order
