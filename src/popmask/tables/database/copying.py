"""From a driver's batches to a Parquet file, with each column in a type that holds all its values."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from popmask.core.errors import InputError
from popmask.tables.arrays import is_array
from popmask.tables.frames import content_hash
from popmask.tables.kinds import Kind, stored_kind

_ROWS, _CELLS = 65_536, 2_000_000
"""In a row group. The digest depends on both, and is stored."""
ANY_NUMBER = pa.int64(), pa.decimal128(38), pa.float64()
"""For numbers with no declared scale. The decimal keeps every digit of a long serial number."""
LOCAL_TIME, ZONED_TIME = pa.timestamp("us"), pa.timestamp("us", "UTC")


@dataclass(frozen=True)
class Column:
    name: str
    sql: str
    """The expression that fetches it."""
    types: Sequence[pa.DataType] = ()
    """It gets the first of these that holds all its values. Failing that, it stays as it was fetched."""
    order: str = ""
    """The expression to sort by, if not `sql`."""
    levels: Sequence[str] = ()
    """An enum's values, in their order."""


@dataclass(frozen=True)
class Copy:
    rows: int
    digest: str
    """Of the names, types and values, whatever the driver's batches and the Parquet writer's version."""
    kinds: dict[str, Kind]
    """What the columns should be that stay text for some odd value, such as the date `infinity`.

    As `types`, they stop a run only if it uses the column and does not list that value as missing.
    """


@dataclass
class _Fit:
    """What the batches so far leave open about a column."""

    column: Column
    types: list[pa.DataType]
    used: set[str] = field(default_factory=set)

    def see(self, values: pa.Array, title: str) -> None:
        try:
            values.validate(full=True)
        except pa.ArrowInvalid:  # SQLite stores whatever bytes it is given
            raise InputError(f"{title}, column '{self.column.name}' has text that is not UTF-8. Convert it.") from None
        self.types = [kind for kind in self.types if _holds(kind, values)]
        if self.column.levels:
            self.used.update(pc.unique(values).to_pylist())

    def converted(self, values: pa.Array) -> pa.Array:
        if self.column.levels:  # one that no row has may be that of rows which the query leaves out
            levels = pa.array([level for level in self.column.levels if level in self.used], pa.string())
            return pa.DictionaryArray.from_arrays(pc.index_in(values, levels), levels, ordered=True)
        values = values.cast(self.types[0]) if self.types else values
        if pa.types.is_integer(values.type) and values.type != pa.uint64():
            return values.cast(pa.int64())  # as from a file, which then gives the same release under one seed
        # -0 sorts as 0 does, so it would leave the order of two rows open.
        return pc.add(values, pa.scalar(0, values.type)) if pa.types.is_floating(values.type) else values


def decimal_types(precision: int, scale: int) -> Sequence[pa.DataType]:
    return [pa.decimal128(precision, scale)] if 0 <= scale <= precision <= 38 and precision else ANY_NUMBER


def write_copy(batches: Iterable[pa.RecordBatch], columns: list[Column], file: IO[bytes], title: str) -> Copy:
    """The last row can decide a column's type, so the rows wait in a nameless file, which no crash leaves."""
    fits, names = [_Fit(column, list(column.types)) for column in columns], [column.name for column in columns]
    rows, digest = 0, hashlib.sha256()
    with tempfile.TemporaryFile() as spool:
        held = None
        for batch in _evenly(batches, max(min(_ROWS, _CELLS // max(len(columns), 1)), 1)):
            held = held or pa.ipc.new_stream(spool, batch.schema, options=pa.ipc.IpcWriteOptions(compression="lz4"))
            held.write_batch(batch)
            rows += batch.num_rows
            for fit, values in zip(fits, batch.columns, strict=True):
                fit.see(values, title)
        if held is None:
            raise InputError(f"The database has no rows for {title}.")
        held.close()
        spool.seek(0)
        writer = None
        for batch in pa.ipc.open_stream(spool):
            part = pa.table([fit.converted(values) for fit, values in zip(fits, batch.columns, strict=True)], names)
            writer = writer or pq.ParquetWriter(file, part.schema)
            writer.write_table(part)
            for name in names:
                digest.update(str(part[name].type).encode() + _hash(name, part[name]))
        assert writer
        writer.close()
    odd = {fit.column.name: stored_kind(fit.column.types[-1]) for fit in fits if fit.column.types and not fit.types}
    return Copy(rows, digest.hexdigest(), odd)


def _evenly(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """The same rows, so many at a time."""
    waiting, count = [], 0
    for batch in batches:
        waiting.append(batch)
        count += batch.num_rows
        while count >= size:
            rows = pa.Table.from_batches(waiting)
            yield pa.concat_batches(rows[:size].to_batches())
            waiting, count = rows[size:].to_batches(), count - size
    if count:
        yield pa.concat_batches(waiting)


def _holds(kind: pa.DataType, values: pa.Array) -> bool:
    try:
        values[:100].cast(kind)  # a cast that fails is slow, and most fail at once
        values.cast(kind)
        return not pa.types.is_decimal(kind) or _is_in_range(kind, values)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return False


def _is_in_range(kind: pa.DataType, text: pa.Array) -> bool:
    """Arrow lets text that overflows a decimal wrap round to another number."""
    sizes = pc.abs(text.cast(pa.float64()))
    digits = pc.subtract(pc.binary_length(pc.ascii_ltrim(text, "-0")), pc.count_substring(text, "."))
    is_too_large = pc.or_(pc.greater(sizes, 10.0 ** (kind.precision - kind.scale)), pc.greater(digits, 38))
    return not pc.any(is_too_large).as_py()


def _hash(name: str, column: pa.ChunkedArray) -> bytes:
    if is_array(column.type):  # which `content_hash` refuses if they differ in length
        return _hash(name, pc.list_value_length(column)) + _hash(name, pc.list_flatten(column))
    return content_hash(pa.table({name: column.cast(pa.string()) if pa.types.is_decimal(column.type) else column}))
