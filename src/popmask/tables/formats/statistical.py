"""Reading SAS, Stata and SPSS files, with their labels."""

import io
import json
import os
import re
import subprocess
import sys
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter

from popmask.core.errors import InputError
from popmask.tables.formats.decoding import WINDOWS, western_european
from popmask.tables.kinds import is_text, to_numbers
from popmask.tables.labels import Code, Labels, Reason
from popmask.tables.names import require_distinct, require_few_enough
from popmask.tables.stored import Guess, Stored

_TITLES = {"xport": "SAS transport", "sas7bdat": "SAS", "dta": "Stata", "sav": "SPSS", "por": "SPSS portable"}
_MAGICS = {
    "xport": rb"HEADER RECORD\*{7}LIB",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "sav": rb"\$FL[23]",
}
_PORTABLE_SIGNATURE = range(200, 457)  # after a banner and a character table, whose lines may have been trimmed
_CARD = 80
_SECONDS, _BYTES_PER_SECOND = 120, 200_000
_FINDINGS = TypeAdapter(tuple[dict[str, Labels], list[Guess]])
_DECLARES_MISSING = ("sav", "dta", "sas7bdat")


def statistical_format(content: bytes) -> str | None:
    if re.sub(rb"[\r\n]", b"", content[:600]).find(b"SPSSPORTA") in _PORTABLE_SIGNATURE:
        return "por"
    return next((form for form, magic in _MAGICS.items() if re.match(magic, content[:80])), None)


def read_statistical(content: bytes, form: str, encoding: str | None, file: str) -> Stored:
    """In a process of its own, since a damaged file can crash the C library that reads it."""
    command = [sys.executable, "-P", "-m", __name__, json.dumps([form, encoding, file])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        seconds = _SECONDS + len(content) / _BYTES_PER_SECOND
        answer = subprocess.run(command, input=content, capture_output=True, env=environment, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise _not_whole(form, file) from None
    if answer.returncode == InputError.exit_status:
        raise InputError(json.loads(answer.stdout))
    if answer.returncode:
        raise _not_whole(form, file)
    stream = pa.BufferReader(answer.stdout)
    table, declared = (pa.ipc.open_stream(stream).read_all() for _ in range(2))
    labels, guesses = _FINDINGS.validate_json(table.schema.metadata[b"findings"])
    codes = dict(zip(declared.column_names, declared.columns, strict=True))
    return Stored(table.replace_schema_metadata(), labels=labels, declared_missing=codes, guesses=guesses)


def _answer() -> None:
    """That process."""
    try:
        stored = read_here(sys.stdin.buffer.read(), *json.loads(sys.argv[1]))
    except InputError as error:
        print(json.dumps(str(error)))
        sys.exit(error.exit_status)
    table = stored.table.replace_schema_metadata({"findings": _FINDINGS.dump_json((stored.labels, stored.guesses))})
    for part in table, pa.table(stored.declared_missing):
        with pa.ipc.new_stream(sys.stdout.buffer, part.schema) as stream:
            stream.write_table(part)


def _not_whole(form: str, file: str) -> InputError:
    return InputError(f"{file} is not a whole {_TITLES[form]} file, or needs data.encoding. Fetch or export it again.")


def read_here(content: bytes, form: str, encoding: str | None, file: str) -> Stored:
    try:
        cells, coded, described = _parsed(content, form, encoding, file)
        is_western = False
    except UnicodeError:
        cells, coded, described = _parsed(content, form, WINDOWS, file)
        is_western = True
    require_few_enough(len(cells), file)
    if not all(cells):
        raise InputError(f"{file} is damaged: a column has no name. Fetch or export it again.")
    require_distinct([re.sub(r"_duplicated\d+$", "", name) for name in cells], file)
    if form == "xport":
        _require_whole_transport(content, described, file)
    if form == "por" and not content.rstrip(b" \r\n\x1a").endswith(b"Z"):  # which marks its end
        raise _not_whole(form, file)
    try:
        columns = {name: _column(values, described.readstat_variable_types[name]) for name, values in cells.items()}
        table = pa.table(columns)
    except (pa.ArrowException, TypeError):
        raise InputError(f"{file} is damaged. Fetch or export it again.") from None
    declared = {
        name: _declared(cells[name], with_codes) for name, with_codes in coded.items() if _is_number(table[name].type)
    }
    declared = {name: codes for name, codes in declared.items() if any(code is not None for code in codes)}
    labels = {name: _labels(name, described, {*declared.get(name, ())} - {None}) for name in columns}
    return Stored(
        table,
        labels={name: found for name, found in labels.items() if found != Labels()},
        declared_missing={
            name: pa.chunked_array([[None if code is None else str(code) for code in codes]], pa.string())
            for name, codes in declared.items()
        },
        guesses=[western_european(_all_text(table, labels), file)] if is_western else [],
    )


def _parsed(content: bytes, form: str, encoding: str | None, file: str) -> tuple[Any, dict[str, Any], Any]:
    """The cells, those of the columns with declared missing codes once more with the codes, and the dictionary."""
    import pyreadstat

    # A portable file has a character table of its own.
    read = partial(getattr(pyreadstat, f"read_{form}"), **({} if form == "por" else {"encoding": encoding}))
    try:
        options = {"user_missing": True} if form in _DECLARES_MISSING else {}
        cells, described = read(io.BytesIO(content), output_format="dict", **options)
        coded = {name: cells[name] for name in {**described.missing_ranges, **described.missing_user_values}}
        if coded:
            cells = read(io.BytesIO(content), output_format="dict")[0]
    except UnicodeError:
        if encoding:
            raise InputError(f"{file} has text that is not {encoding}. Set data.encoding.") from None
        raise
    except Exception:
        raise _not_whole(form, file) from None
    return cells, coded, described


def _is_number(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type))


def _code(value: Code, holds_text: bool = False) -> Code:
    if isinstance(value, str):
        return value if holds_text else f".{value.lower()}"
    return int(value) if float(value).is_integer() else value


def _declared(cells: list[Any], coded: list[Any]) -> list[Code | None]:
    return [_code(code) if cell is None and code is not None else None for cell, code in zip(cells, coded, strict=True)]


def _all_text(table: pa.Table, labels: dict[str, Labels]) -> str:
    cells = [cell for column in table.columns if is_text(column.type) for cell in pc.unique(column).to_pylist()]
    words = [word for column in labels.values() for word in (column.title, *(label for _, label in column.values))]
    return "\n".join(filter(None, cells + words))


def _require_whole_transport(content: bytes, described: Any, file: str) -> None:
    """The format does not say how many rows there are, so a short file would only seem to have fewer."""
    if content.count(b"HEADER RECORD*******MEMB") > 1:
        raise InputError(f"{file} holds more than one table. Export the one you need.")
    start = content.find(b"HEADER RECORD*******OBS") + _CARD
    rest = content[start + (described.number_rows or 0) * sum(described.variable_storage_width.values()) :]
    if len(content) % _CARD or rest.strip(b" "):
        raise InputError(f"{file} is cut short after row {described.number_rows or 0:,}. Fetch or export it again.")


def _column(values: list[Any], stored_as: str) -> pa.Array:
    if stored_as == "string":
        return pa.array([value or None for value in values], pa.string())
    column = pa.array(values, from_pandas=True)
    if pa.types.is_timestamp(column.type):  # stored as floats, whose last digits are noise
        return pc.round_temporal(column, unit="millisecond")
    if pa.types.is_floating(column.type):
        numbers = to_numbers(column.drop_null())
        # SAS and SPSS have no other type for whole numbers.
        if (np.abs(numbers) <= 2**53).all() and not (numbers % 1).any():
            return column.cast(pa.int64())
        return column.cast(pa.float32()) if stored_as == "float" else column
    return column.cast(pa.float64()) if pa.types.is_null(column.type) else column


def _labels(name: str, described: Any, declared: set[Any]) -> Labels:
    holds_text = described.readstat_variable_types[name] == "string"
    given = described.variable_value_labels.get(name, {})
    words = {_code(code, holds_text): label for code, label in given.items() if label}
    return Labels(
        title=described.column_names_to_labels.get(name) or "",
        values=[(code, label) for code, label in words.items() if isinstance(code, str) == holds_text],
        reasons=[Reason(code, words.get(code, str(code)), True) for code in sorted(declared)],
    )


if __name__ == "__main__":
    _answer()
