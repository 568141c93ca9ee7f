"""Splitting a CSV file into columns of text."""

import codecs
import csv
import io
import re
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from popmask.errors import InputError, quoted, warn
from popmask.tables.kinds import missing_mask, replace_column
from popmask.tables.text import DATETIME, NO_VALUE, NUMBER, matches, without

_COMMA_NUMBER = r"[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][+-]?\d+)?"
_SEPARATORS = ",;\t|"
_SNIFFED_BYTES = 1 << 20
_SNIFFED_ROWS = 50


def split_csv(content: bytes, file: str, *, keep_empty_text: bool = False) -> pa.Table:
    """With `keep_empty_text`, a quoted empty cell is text and not missing."""
    content = _as_utf8(content, file).lstrip(b"\r\n")
    if not content.strip():
        raise InputError(f"{file} is empty.")
    separator, rows = _sniff(content[:_SNIFFED_BYTES].decode(errors="ignore"), file)
    names = _column_names(rows, file)
    table = _split(content, separator, names, file, keep_empty_text)
    if content.count(b'"') % 2 and any(matches(text, r"(?s).*\n.*").any() for text in table.columns):
        raise InputError(f"{file} has a quote that is never closed, which would swallow rows. Close or remove it.")
    table = _without_padding(table, rows[0])
    _question_rows(table, file)
    if separator != ",":
        table = _with_decimal_points(table, file)
    return table


def _as_utf8(content: bytes, file: str) -> bytes:
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}, line {line}: not UTF-8 text. Save it as CSV in UTF-8, or as Parquet.") from None
    if "\0" in text:
        raise InputError(f"{file} is not UTF-8 text. Save it as CSV in UTF-8, or as Parquet.")
    return text.encode()


def _sniff(start: str, file: str) -> tuple[str, list[list[str]]]:
    """The separator that splits the first rows most evenly, and those rows."""

    def rows_by(separator: str) -> list[list[str]]:
        reader = csv.reader(io.StringIO(start, newline=""), delimiter=separator)
        return list(islice(filter(None, reader), _SNIFFED_ROWS))

    def evenness(separator: str) -> tuple[int, int]:
        widths = [len(row) for row in rows_by(separator)]
        usual, count = Counter(widths).most_common(1)[0]
        return (count + (widths[0] == usual), usual) if usual > 1 else (0, widths[0])

    try:
        separator = max(_SEPARATORS, key=evenness)
    except csv.Error:
        raise InputError(f"{file} has a huge cell or a quote that is never closed in its first rows.") from None
    return separator, rows_by(separator)


def _column_names(rows: list[list[str]], file: str) -> list[str]:
    header = [cell.strip() for cell in rows[0]]
    # A record mistaken for the header would be published, unmasked, as the column names.
    if _looks_like_record(header, rows[1:]):
        raise InputError(f"{file} starts with a record, not with column names. Add a header line.")
    if len(header) > 2 and sum(map(bool, header)) == 1:
        raise InputError(f"{file} starts with a title, not with column names. Remove the lines above the header.")
    names = [name or f"unnamed_{position}" for position, name in enumerate(header, 1)]
    if repeated := [position for position, name in enumerate(names, 1) if names.count(name) > 1]:
        places = quoted(map(str, repeated)).replace("'", "")
        raise InputError(f"{file}: columns {places} repeat a name. Give each column its own.")
    return names


def _looks_like_record(header: list[str], rows: list[list[str]]) -> bool:
    def is_typed(cell: str) -> bool:
        return re.fullmatch(f"{NUMBER}|{DATETIME}", cell) is not None

    above_typed, recurs = [], []
    for name, *cells in zip(header, *rows, strict=False):
        cells = [cell.strip() for cell in cells if cell.strip() not in NO_VALUE]
        if cells and name not in NO_VALUE:
            if all(map(is_typed, cells)):
                above_typed.append(name)
            else:
                recurs.append(name in cells)
    if not all(map(is_typed, above_typed)):
        return False
    counting = [str(number) for number in range(len(header) + 1)]
    is_counting = len(header) > 1 and header in (counting[:-1], counting[1:])
    are_years = above_typed == sorted(set(above_typed)) and all(re.fullmatch(r"(19|20)\d\d", n) for n in above_typed)
    return not is_counting and (not are_years or sum(recurs) > max(len(recurs) / 2, not above_typed))


def _split(content: bytes, separator: str, names: list[str], file: str, keep_empty_text: bool) -> pa.Table:
    ragged: list[tuple[int, int]] = []

    def stop_at(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip():
            return "skip"
        ragged.append((row.number, row.actual_columns))
        return "error"

    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(content + b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 26),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=stop_at),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=not keep_empty_text,
            ),
        ).slice(1)
    except pa.ArrowInvalid:
        if not ragged:
            raise InputError(f"{file} cannot be read as CSV. Look for a quote that is never closed.") from None
        line, cells = ragged[0]
        raise InputError(
            f"{file}, row {line - 1}: {cells} cells under a header of {len(names)}. "
            "Remove title and footer lines, and quote cells that hold the separator."
        ) from None


def _without_padding(table: pa.Table, header: list[str]) -> pa.Table:
    """Undo a space after every separator, and separators at the end of every line."""
    if all(cell.startswith(" ") for cell in header[1:]) and len(header) > 1:
        table = pa.table([without(pc.utf8_ltrim(text, " "), [""]) for text in table.columns], names=table.column_names)
    is_padding = [
        not cell.strip() and text.null_count == len(text) for cell, text in zip(header, table.columns, strict=True)
    ]
    return table.select([position for position, padding in enumerate(is_padding) if not padding])


def _question_rows(table: pa.Table, file: str) -> None:
    """Speak up about rows that may not be records. None is dropped."""
    if empty := np.all([missing_mask(text) for text in table.columns], axis=0).sum():
        warn(f"{file} has {empty:,} row(s) with no values, which count as records. Delete them if they are not.")
    if any(matches(text[-1:], r"(?i)\s*(grand )?(total|sum)s?:?\s*").any() for text in table.columns):
        warn(f"{file} ends with what looks like a row of totals, which counts as a record. Delete it if it is not one.")


def _with_decimal_points(table: pa.Table, file: str) -> pa.Table:
    """Rewrite numbers such as 1.234,5, if any column shows that the file's decimal mark is a comma."""
    cells = {
        name: pc.unique(without(pc.utf8_trim_whitespace(table[name]), NO_VALUE)).drop_null()
        for name in table.column_names
    }
    numeric = {name: text for name, text in cells.items() if len(text) and matches(text, _COMMA_NUMBER).mean() > 0.7}
    has_decimal_commas = any(
        (matches(text, _COMMA_NUMBER) & matches(text, ".*,.*") & ~matches(text, r"[+-]?[1-9]\d{0,2},\d{3}")).any()
        for text in numeric.values()
    )
    for name, text in numeric.items():
        if has_decimal_commas:
            rewritten = pc.replace_substring(pc.replace_substring(table[name], ".", ""), ",", ".")
            table = replace_column(
                table, name, pc.if_else(matches(table[name], rf"\s*(?:{_COMMA_NUMBER})\s*"), rewritten, table[name])
            )
        elif matches(text, _COMMA_NUMBER).all() and matches(text, r".*\..*").any() and matches(text, r"\d{3}").any():
            warn(f"{file}, column '{name}': the dots are read as decimal points, but could be thousands marks.")
    return table
