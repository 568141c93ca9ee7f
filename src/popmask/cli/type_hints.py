"""What `popmask init` flags about a column, where its type is only the likeliest reading."""

import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import quoted
from popmask.tables.kinds import Kind, is_text, kind_of, plain
from popmask.tables.text import NO_VALUE, NUMBER, holds_amounts, matches

_MOST_CODES = 12
_FEWEST_ROWS = 50
_EXCEL_DAYS = (10_000, 50_000)
_TEXT_CODES = ["?", "-", "N", *NO_VALUE]
_NUMBER_CODES = {
    *range(-9, 0),
    *(sign * (10**digits - less) for sign in (1, -1) for digits in range(2, 9) for less in (1, 2, 3)),
}


def type_hints(column: pa.ChunkedArray, field: pa.Field) -> list[str]:
    """They quote only well-known codes, never a value of the table's own."""
    distinct = pc.unique(plain(column)).drop_null()
    if not len(distinct):
        return []
    if is_text(field.type):
        return _of_text(distinct)
    if kind_of(field) not in (Kind.INTEGER, Kind.NUMBER):
        return []
    found = []
    if kind_of(field) is Kind.INTEGER and 2 < len(distinct) <= _MOST_CODES and len(column) >= _FEWEST_ROWS:
        found.append("a quantity; if these are codes, make it a category")
    ends = pc.min_max(distinct).as_py()
    if _EXCEL_DAYS[0] < ends["min"] < ends["max"] < _EXCEL_DAYS[1]:
        found.append("a quantity; if these are Excel's day numbers, make it a date and set dates: excel")
    if codes := _outlying_codes(distinct.sort().cast(pa.float64(), safe=False)):
        found.append(f"{', '.join(map(str, codes))} is a value; if it means no answer, list it under missing")
    return found


def _of_text(distinct: pa.Array) -> list[str]:
    found = []
    if matches(distinct, NUMBER).all():
        found.append("digits kept as text, as for a postcode")
    elif holds_amounts(distinct):
        found.append("amounts kept as text, for the words or signs among them")
    is_letter_scale = matches(distinct, "[A-Za-z]").sum() > 1
    codes = [
        code for code in _TEXT_CODES if pc.index(distinct, code).as_py() >= 0 and not (code == "N" and is_letter_scale)
    ]
    if codes:
        found.append(f"{quoted(codes)} is a value; if it means no answer, list it under missing")
    return found


def _outlying_codes(ascending: pa.Array) -> list[int]:
    """Such as -8 among counts, or 999 far above the other values."""
    ends = [*ascending[:9].to_pylist(), *ascending[-3:].to_pylist()]
    others = ascending.filter(pc.invert(pc.is_in(ascending, pa.array(sorted(_NUMBER_CODES), pa.float64()))))
    if not len(others):
        return []
    low, high = others[0].as_py(), others[-1].as_py()
    return sorted({int(end) for end in ends if end in _NUMBER_CODES and (end < 0 <= low or end > 1.5 * high > 0)})
