"""Turning columns of text into typed columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.errors import InputError, warn
from popmask.tables.kinds import Kind

NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_INTEGER = r"[+-]?\d+"
_INFINITY = r"(?i)[+-]?inf(inity)?"
_LEADING_ZERO = r"0\d+(\.\d*)?"
_BOOLEAN = r"(?i)true|false"
_DATE = r"\d{4}-\d\d-\d\d"
DATETIME = _DATE + r"([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
ZONE = r"(Z|[+-]\d\d(:?\d\d)?)"
_LOCAL_DATE = r"\d{1,4}[./-](\d{1,2}|[A-Za-z]{3})[./-]\d{1,4}([T ].*)?|\d{1,2} \pL+ \d{4}|\pL+ \d{1,2},? \d{4}"
_FORMATTED_NUMBER = r"[(+\-\x{2212}]?\p{Sc}?[\s\x{a0}]?[\-\x{2212}]?\d[\d.,'\s\x{a0}\x{202f}]*[%\p{Sc})\-]?"
# Missing only in a column that is otherwise typed, so the country NA and the answer None stay text.
NO_VALUE = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N", "."]


def matches(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False))


def without(text: pa.ChunkedArray, codes: list[str]) -> pa.ChunkedArray:
    """Make the given codes missing."""
    is_code = pc.is_in(pc.utf8_trim_whitespace(text), pa.array(codes, text.type))
    return pc.if_else(is_code, pa.scalar(None, text.type), text)


def infer(text: pa.ChunkedArray, place: str) -> pa.ChunkedArray:
    """The narrowest type that holds every value. `place` names the file and column in messages."""
    cells = _cells(text)
    distinct = pc.unique(cells).drop_null()
    if not len(distinct):
        return text
    kind = _kind_of_text(distinct)
    if kind is not None:
        return text if kind is Kind.CATEGORY else parse(text, kind, place)
    _question_text(cells, distinct, place)
    return text


def parse(text: pa.ChunkedArray, kind: Kind, place: str) -> pa.ChunkedArray:
    cells = _cells(text)
    try:
        return _convert(cells, kind)
    except pa.ArrowInvalid:
        row = _first_bad_row(cells, kind)
    raise InputError(
        f"{place}, row {row + 1}: the value is not a valid {kind}. "
        "Correct it, list it under data.missing, or give the column another type under data.types."
    )


def _cells(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return without(pc.utf8_trim_whitespace(text), NO_VALUE)


def _kind_of_text(distinct: pa.Array) -> Kind | None:
    # Codes such as postcodes, and serials too long for 64 bits, must keep every digit.
    if matches(distinct, _LEADING_ZERO).any():
        return Kind.CATEGORY
    if matches(distinct, _INTEGER).all():
        return Kind.INTEGER if _converts(distinct, Kind.INTEGER) else Kind.CATEGORY
    if matches(distinct, f"{NUMBER}|{_INFINITY}").all():
        return Kind.NUMBER
    for kind, pattern in (
        (Kind.BOOLEAN, _BOOLEAN),
        (Kind.DATE, _DATE),
        (Kind.DATETIME, f"{DATETIME}{ZONE}?"),
    ):
        if matches(distinct, pattern).all():
            return kind
    return None


def _question_text(cells: pa.ChunkedArray, distinct: pa.Array, place: str) -> None:
    """Speak up about a text column that was probably meant to hold numbers or dates."""
    numbers = matches(distinct, NUMBER)
    if matches(distinct, f"{_LOCAL_DATE}|{DATETIME}").mean() > 0.9:
        warn(f"{place} looks like dates but is read as categories. Write every date as YYYY-MM-DD.")
    elif matches(distinct, f"{NUMBER}|{_FORMATTED_NUMBER}").all():
        warn(f"{place} looks like formatted numbers but is read as categories. Write numbers as -1234.5.")
    elif numbers.sum() > 2 * (~numbers).sum():
        strays = np.flatnonzero(~matches(cells, NUMBER) & np.asarray(cells.is_valid()))
        remedy = "List codes for no answer under data.missing, or make it a category under data.types."
        if len(strays) <= max(1, 0.001 * len(cells)):
            raise InputError(f"{place}, row {strays[0] + 1}: text in a column of numbers. {remedy}")
        warn(f"{place} mixes numbers with text (first in row {strays[0] + 1}), so is read as categories. {remedy}")


def _convert(cells: pa.ChunkedArray, kind: Kind) -> pa.ChunkedArray:
    if kind is Kind.INTEGER:
        return pc.replace_substring_regex(cells, r"^\+|\.0*$", "").cast(pa.int64())
    if kind is Kind.DATETIME:
        zone = "UTC" if matches(cells, f".*:\\d\\d(\\.\\d+)?{ZONE}").any() else None
        unit = "ns" if matches(cells, r".*\.\d{7}.*").any() else "us"
        return cells.cast(pa.timestamp(unit, zone))
    return cells.cast({Kind.NUMBER: pa.float64(), Kind.BOOLEAN: pa.bool_(), Kind.DATE: pa.date32()}[kind])


def _converts(cells: pa.ChunkedArray, kind: Kind) -> bool:
    try:
        _convert(cells, kind)
    except pa.ArrowInvalid:
        return False
    return True


def _first_bad_row(cells: pa.ChunkedArray, kind: Kind) -> int:
    good, bad = 0, len(cells)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if _converts(cells[:middle], kind) else (good, middle)
    return good
