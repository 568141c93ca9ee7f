"""What a column is for statistical purposes, and how it maps to and from numbers."""

from enum import StrEnum

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError

_KIND_KEY = b"popmask.kind"
_PERIOD_KEY = b"popmask.period"
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
SECONDS_PER_DAY = 86_400


class Kind(StrEnum):
    NUMBER = "number"
    INTEGER = "integer"
    CATEGORY = "category"
    BOOLEAN = "boolean"
    DATE = "date"
    DATETIME = "datetime"

    @property
    def is_quantity(self) -> bool:
        return self not in (Kind.CATEGORY, Kind.BOOLEAN)


def kind_of(field: pa.Field) -> Kind:
    if field.metadata and _KIND_KEY in field.metadata:
        return Kind(field.metadata[_KIND_KEY].decode())
    return stored_kind(field.type)


def stored_kind(arrow_type: pa.DataType) -> Kind:
    if pa.types.is_integer(arrow_type):
        return Kind.INTEGER
    if pa.types.is_floating(arrow_type) or pa.types.is_decimal(arrow_type):
        return Kind.NUMBER
    if pa.types.is_boolean(arrow_type):
        return Kind.BOOLEAN
    if pa.types.is_date(arrow_type):
        return Kind.DATE
    return Kind.DATETIME if pa.types.is_timestamp(arrow_type) else Kind.CATEGORY


def as_category(field: pa.Field) -> pa.Field:
    """Treat a column's values as labels while keeping their stored type."""
    return field.with_metadata({_KIND_KEY: Kind.CATEGORY.encode()})


def as_periods(field: pa.Field, dtype: pd.PeriodDtype) -> pa.Field:
    """Say that a column's times are the starts of periods, such as months, so that new values will be too."""
    return field.with_metadata({_PERIOD_KEY: dtype.name.encode()})


def is_text(arrow_type: pa.DataType) -> bool:
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    return bool(pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type))


def is_maskable(arrow_type: pa.DataType) -> bool:
    kind = arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type
    tests = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary, pa.types.is_binary_view
    return not (any(test(kind) for test in tests) or pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType))


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The values themselves, without dictionary encoding."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def missing_mask(column: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(column.is_null()) if column.null_count else np.zeros(len(column), dtype=bool)


def blank(column: pa.ChunkedArray, where: np.ndarray) -> pa.ChunkedArray:
    return column.take(pa.array(np.arange(len(column)), mask=where))


def replace_column(table: pa.Table, name: str, column: pa.ChunkedArray) -> pa.Table:
    position = table.schema.get_field_index(name)
    return table.set_column(position, table.field(position).with_type(column.type), column)


def to_numbers(column: pa.ChunkedArray) -> np.ndarray:
    """A quantity as float64, with NaN for missing. Dates and times count days since 1970."""
    column = plain(column)
    ticks = 1
    if pa.types.is_date(column.type):
        column = column.cast(pa.date32()).cast(pa.int32())
    elif pa.types.is_timestamp(column.type):
        ticks = _ticks_per_day(column.type)
        column = column.cast(pa.int64())
    elif pa.types.is_decimal(column.type):
        column = column.cast(pa.string())
    return np.asarray(column.cast(pa.float64(), safe=False), dtype=np.float64) / ticks


def from_numbers(values: np.ndarray, field: pa.Field) -> pa.Array:
    """The inverse of `to_numbers`, in the field's own type."""
    arrow_type = field.type
    try:
        if pa.types.is_floating(arrow_type):
            return pa.array(values + 0.0, from_pandas=True).cast(arrow_type)  # + 0.0 clears the sign of -0.0
        if pa.types.is_decimal(arrow_type):
            return pa.array(values, from_pandas=True).cast(arrow_type)
        if pa.types.is_timestamp(arrow_type):
            # Days in float64 resolve about a microsecond; go through milliseconds to shed the noise.
            milliseconds = pa.array(np.rint(values * SECONDS_PER_DAY * 1000), from_pandas=True)
            moments = milliseconds.cast(pa.int64()).cast(pa.timestamp("ms", arrow_type.tz))
            if period := (field.metadata or {}).get(_PERIOD_KEY):
                moments = _nearest_starts(moments, period.decode())
            return pc.cast(moments, options=pc.CastOptions(arrow_type, allow_time_truncate=True))
        whole = pa.array(np.rint(values), from_pandas=True)
        if pa.types.is_date(arrow_type):
            return whole.cast(pa.int32()).cast(pa.date32()).cast(arrow_type)
        return whole.cast(arrow_type)
    except pa.ArrowInvalid:
        raise InputError(
            f"New values of '{field.name}' do not fit its type, {arrow_type}. "
            f"Widen it with data.types: {{{field.name}: {stored_kind(arrow_type)}}}."
        ) from None


def storable_range(arrow_type: pa.DataType) -> tuple[float, float]:
    """The extremes that the type can hold and that Python can show, as `to_numbers` counts them."""
    if pa.types.is_integer(arrow_type):
        limits = np.iinfo(arrow_type.to_pandas_dtype())
        return limits.min, limits.max
    if pa.types.is_decimal(arrow_type):
        largest = 10.0 ** (arrow_type.precision - arrow_type.scale) - 10.0**-arrow_type.scale
        return -largest, largest
    if pa.types.is_timestamp(arrow_type) and arrow_type.unit == "ns":
        return -106_750, 106_750
    return (-719_162, 2_932_896) if pa.types.is_temporal(arrow_type) else (-np.inf, np.inf)


def _nearest_starts(moments: pa.Array, dtype: str) -> pa.Array:
    times = pd.DatetimeIndex(moments.to_pandas())
    periods = pd.PeriodIndex(times, dtype=dtype)
    before, after = periods.start_time, periods.shift(1).start_time
    return pa.array(before.where(times - before <= after - times, after), from_pandas=True)


def _ticks_per_day(timestamp_type: pa.DataType) -> int:
    return TICKS_PER_SECOND[timestamp_type.unit] * SECONDS_PER_DAY
