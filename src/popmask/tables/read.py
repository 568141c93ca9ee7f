"""Reading CSV and Parquet files into typed tables."""

import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BufferedIOBase
from lzma import LZMAError
from pathlib import Path, PurePosixPath

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from popmask.errors import InputError, TransientError, is_transient, quoted, require_columns, warn
from popmask.tables import text
from popmask.tables.delimited import split_csv
from popmask.tables.kinds import (
    Kind,
    as_category,
    blank,
    is_maskable,
    is_text,
    missing_mask,
    plain,
    stored_kind,
    to_numbers,
)

_OTHER_FORMATS = {".dta", ".json", ".jsonl", ".ods", ".sas7bdat", ".sav", ".xls", ".xlsx", ".xpt"}


def file_name(location: str | Path) -> str:
    """A location's last part. A whole URL may hold credentials."""
    return PurePosixPath(str(location).replace("\\", "/").split("?")[0]).name


def is_url(location: str | Path) -> bool:
    return "://" in str(location)


def absolute(location: str, folder: Path) -> str:
    return location if is_url(location) else str((folder / Path(location).expanduser()).resolve())


def require_file(location: str | Path) -> None:
    if not is_url(location) and not Path(location).is_file():
        problem = "is a folder, not a file" if Path(location).is_dir() else "does not exist"
        raise InputError(f"{location} {problem}. Check the path.")


def read_untyped(
    location: str | Path, *, keep_index: bool = False, keep_empty_text: bool = False
) -> tuple[pa.Table, bool]:
    """A file as it is stored, and whether it was text, whose types are still to be inferred."""
    name = file_name(location)
    if PurePosixPath(name).suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"{name}: only CSV and Parquet files can be read. Save it as one of them.")
    content = _read_bytes(location)
    is_parquet = content.startswith(b"PAR1") and (content.endswith(b"PAR1") or name.lower().endswith(".parquet"))
    table = _read_parquet(content, name) if is_parquet else split_csv(content, name, keep_empty_text=keep_empty_text)
    if not keep_index:
        table = table.select(
            [column for column in table.column_names if not re.fullmatch(r"__index_level_\d+__", column)]
        )
    if not table.num_rows:
        raise InputError(f"{name} is empty: it has column names but no rows.")
    return table, not is_parquet


def with_types(
    table: pa.Table,
    file: str,
    *,
    infer: bool,
    types: Mapping[str, Kind],
    missing: Sequence[str] = (),
) -> pa.Table:
    """Apply missing codes and declared types, and infer the other types of a text file."""
    fields, columns = [], []
    for field, column in zip(table.schema, table.columns, strict=True):
        place = f"{file}, column '{field.name}'"
        declared = types.get(field.name)
        column = _without_codes(_supported(column, place), list(missing))
        if declared is Kind.CATEGORY:
            field = as_category(field)
        elif declared is not None:
            column = _as_kind(column, declared, place)
        elif infer:
            column = text.infer(column, place)
        if pa.types.is_floating(column.type):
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


def read_file(
    location: str | Path, *, types: Mapping[str, Kind] | None = None, missing: Sequence[str] = ()
) -> pa.Table:
    table, infer = read_untyped(location)
    require_columns(types or {}, table.column_names, "types")
    return with_types(table, file_name(location), infer=infer, types=types or {}, missing=missing)


def file_digest(location: str) -> str:
    """Tells whether a file has changed."""
    with _opened(location, compression=None) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_bytes(location: str | Path) -> bytes:
    with _opened(location, compression="infer") as file:
        return bytes(file.read())


@contextmanager
def _opened(location: str | Path, compression: str | None) -> Iterator[BufferedIOBase]:
    require_file(location)
    try:
        # Opened through the file system itself, because fsspec.open would take [ and * for a pattern.
        if is_url(location):
            system, path = fsspec.url_to_fs(str(location))
            system.invalidate_cache()  # a remembered size would cut a grown file short
        else:
            system, path = fsspec.filesystem("file"), str(location)
        with system.open(path, "rb", compression=compression) as file:
            yield file
    except Exception as error:
        if is_transient(error):
            raise TransientError(
                f"{file_name(location)} cannot be reached. Check the address and the network."
            ) from None
        if problem := _problem_with_file(error):
            raise InputError(f"{file_name(location)} {problem}.") from None
        raise


def _problem_with_file(error: Exception) -> str | None:
    if isinstance(error, FileNotFoundError):
        return "does not exist. Check the address"
    if isinstance(error, PermissionError) or "Credentials" in type(error).__name__:
        return "cannot be read: permission denied"
    if isinstance(error, ImportError | ValueError):
        return "cannot be opened. Check the address, and install the fsspec package for its protocol"
    if isinstance(error, OSError | EOFError | LZMAError | zipfile.BadZipFile | zlib.error):
        return "is damaged or cut short. Fetch or export it again"
    return None


def _read_parquet(content: bytes, name: str) -> pa.Table:
    try:
        table = pq.ParquetFile(pa.BufferReader(content)).read()
    except (pa.ArrowException, OSError):
        raise InputError(f"{name} is not a whole Parquet file. Fetch or export it again.") from None
    names = table.column_names
    if repeated := sorted({column for column in names if names.count(column) > 1}):
        raise InputError(f"{name}: more than one column is named {quoted(repeated)}. Give each its own name.")
    return _without_foreign_metadata(table)


def _without_foreign_metadata(table: pa.Table) -> pa.Table:
    """Keep only pandas' record of dtypes. Other metadata could carry anything into a release."""
    described = table.schema.pandas_metadata
    metadata = {b"pandas": json.dumps({"columns": described["columns"]})} if described else None
    return pa.table(table.columns, pa.schema([field.remove_metadata() for field in table.schema], metadata))


def _supported(column: pa.ChunkedArray, place: str) -> pa.ChunkedArray:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_null(kind) or pa.types.is_string_view(kind):
        return column.cast(pa.string())
    if pa.types.is_float16(kind):
        return column.cast(pa.float32())
    if not is_maskable(kind):
        raise InputError(f"{place} has a type that cannot be masked. Convert it, or leave it out with data.columns.")
    return column


def _without_codes(column: pa.ChunkedArray, codes: list[str]) -> pa.ChunkedArray:
    if not codes:
        return column
    if is_text(column.type):
        column = blank(column, missing_mask(text.without(plain(column), codes)))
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
    return blank(column, np.isin(numbers, numeric_codes))


def _as_kind(column: pa.ChunkedArray, kind: Kind, place: str) -> pa.ChunkedArray:
    if kind is Kind.DATETIME and pa.types.is_timestamp(column.type):
        return column
    if kind is Kind.DATE and pa.types.is_timestamp(column.type):
        warn(f"{place} loses its time of day, because data.types makes it a date.")
        return column.cast(pa.date32())
    return text.parse(plain(column).cast(pa.string()), kind, place)
