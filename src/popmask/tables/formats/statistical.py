"""SAS, Stata and SPSS files, with their labels."""

import io
import re
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat

from popmask.errors import InputError, quoted
from popmask.tables.formats.portable import portable
from popmask.tables.kinds import is_text, to_numbers
from popmask.tables.labels import Labels
from popmask.tables.names import require_distinct, require_few_enough
from popmask.tables.reading import Reading
from popmask.tables.stored import Guess, Stored

Written = Literal["dta", "sav"]
_TITLES = {"xport": "SAS transport", "sas7bdat": "SAS", "dta": "Stata", "sav": "SPSS"}
_MAGICS = {
    "xport": rb"HEADER RECORD\*{7}LIB",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "sav": rb"\$FL[23]",
}
_CARD = 80
_LONGEST_NAME = {"dta": 32, "sav": 64}
_LONGEST_TITLE = {"dta": 80, "sav": 255}
_LONGEST_LABEL = {"dta": 32_000, "sav": 120}
_LONGEST_TEXT = 32_767
_RESERVED = {
    "dta": r"byte|double|float|if|in|int|long|str(\d*|l)|using|with",
    "sav": "all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with",
}


def statistical_format(content: bytes) -> str | None:
    return next((form for form, magic in _MAGICS.items() if re.match(magic, content[:80])), None)


def read_statistical(content: bytes, form: str, reading: Reading, file: str, guesses: list[Guess]) -> Stored:
    cells, described = _parsed(content, form, reading.encoding, file, guesses)
    require_few_enough(len(cells), file)
    require_distinct([re.sub(r"_duplicated\d+$", "", name) for name in cells], file)
    if form == "xport":
        _require_whole_transport(content, described, file)
    try:
        columns = {name: _column(values, described.readstat_variable_types[name]) for name, values in cells.items()}
        table = pa.table(columns)
    except (pa.ArrowException, TypeError):
        raise InputError(f"{file} is damaged. Fetch or export it again.") from None
    labels = {name: _labels(name, described) for name in columns}
    return Stored(table, labels={name: found for name, found in labels.items() if found != Labels()}, guesses=guesses)


def _parsed(content: bytes, form: str, encoding: str | None, file: str, guesses: list[Guess]) -> tuple[Any, Any]:
    read = getattr(pyreadstat, f"read_{form}")
    try:
        cells, described = read(io.BytesIO(content), output_format="dict", encoding=encoding)
        if form == "sav":
            ranges = read(io.BytesIO(content), metadataonly=True, user_missing=True, encoding=encoding)[
                1
            ].missing_ranges
            found = f"{file}: the codes that it declares as missing in {quoted(ranges)} are read as missing"
            guesses += [Guess(found, "missing", is_doubtful=False)] * bool(ranges)
    except UnicodeError:
        if encoding:
            raise InputError(f"{file} has text that is not {encoding}. Set data.encoding.") from None
        guesses.append(Guess(f"{file} is not UTF-8, and is read as Western European", "encoding", "cp1252"))
        return _parsed(content, form, "cp1252", file, guesses)
    except Exception:
        raise InputError(
            f"{file} is not a whole {_TITLES[form]} file, or needs data.encoding. Fetch or export it again."
        ) from None
    return cells, described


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


def _labels(name: str, described: Any) -> Labels:
    holds_text = described.readstat_variable_types[name] == "string"
    values = [
        (int(code) if isinstance(code, float) and code.is_integer() else code, label)
        for code, label in described.variable_value_labels.get(name, {}).items()
        if isinstance(code, str) == holds_text and label  # not Stata's labels for .a to .z
    ]
    return Labels(title=described.column_names_to_labels.get(name) or "", values=values)


def variable_names(names: list[str], form: Written) -> list[str]:
    """The names that the program allows, as near as can be to the given ones."""

    def allowed(name: str) -> str:
        name = re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_")
        is_fit = name[:1].isalpha() and not re.fullmatch(_RESERVED[form], name.lower())
        return (name if is_fit else f"v{name}")[: _LONGEST_NAME[form]]

    chosen, taken = {}, set()
    for name in sorted(names, key=lambda name: allowed(name) != name):  # those that are fit have the first pick
        candidate, number = allowed(name), 1
        while candidate.lower() in taken:
            number += 1
            candidate = f"{allowed(name)[: _LONGEST_NAME[form] - 6]}_{number}"
        chosen[name] = candidate
        taken.add(candidate.lower())
    return [chosen[name] for name in names]


def require_fit(table: pa.Table, form: str) -> None:
    for name in (field.name for field in table.schema if is_text(field.type)):
        if (pc.max(pc.binary_length(table[name].cast(pa.large_string()))).as_py() or 0) > _LONGEST_TEXT:
            raise InputError(f"publish.formats: '{name}' has text that is too long for {form}. Leave {form} out.")


def write_statistical(table: pa.Table, labels: Mapping[str, Labels], path: Path, form: Written) -> pa.Schema:
    """Gives the names and types that the file has."""
    table = portable(table, largest=2**53, earliest=date(1582, 10, 15))  # the first day that SPSS knows
    columns, titles, value_labels = {}, {}, dict[str, dict[Any, str]]()
    for name, variable in zip(table.column_names, variable_names(table.column_names, form), strict=True):
        own = labels.get(name, Labels())
        columns[variable], values = _coded(table[name], own, form)
        titles[variable] = _cut(own.title or name * (name != variable), _LONGEST_TITLE[form]) or None
        value_labels |= {variable: values} if values else {}
    write = getattr(pyreadstat, f"write_{form}")
    frame = pd.DataFrame({variable: _series(column) for variable, column in columns.items()})
    write(frame, str(path), column_labels=titles, variable_value_labels=value_labels)
    return pa.table(columns).schema


def _coded(column: pa.ChunkedArray, labels: Labels, form: Written) -> tuple[pa.ChunkedArray, dict[Any, str]]:
    """The source's codes again, where the format can label them."""
    if pa.types.is_boolean(column.type):
        return column.cast(pa.int64()), {0: "false", 1: "true"}
    codes = [code for code, _ in labels.values]
    can_label = all(len(label.encode()) <= _LONGEST_LABEL[form] for _, label in labels.values) and (
        form == "sav" or all(isinstance(code, int) and abs(code) < 2**31 - 28 for code in codes)
    )
    if not (codes and can_label and labels.fit(column)) or (labels.replace_codes and not labels.cover(column)):
        return column, {}
    return labels.as_codes(column) if labels.replace_codes else column, dict(labels.values)


def _series(column: pa.ChunkedArray) -> Any:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        numbers = to_numbers(column)
        is_small = pa.types.is_integer(column.type) and bool((np.abs(numbers) < 2**31 - 28).all())
        return numbers.astype(np.int32) if is_small else numbers  # a gap is not small
    return pd.Series(column.to_pylist(), dtype=object)


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")
