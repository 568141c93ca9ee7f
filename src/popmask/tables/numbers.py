"""Numbers as people write them: decimal commas and thousands marks."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.tables.kinds import Kind, replace_column
from popmask.tables.reading import Reading
from popmask.tables.stored import Guess, Stored
from popmask.tables.text import NO_VALUE, NUMBER, are_strays, matches

_GAPS = "' \xa0\u2009\u202f\u2019"


def _pattern(decimal: str, thousands: str) -> str:
    groups = [rf"[1-9]\d{{0,2}}({re.escape(mark) if mark == '.' else mark}\d{{3}})+" for mark in thousands + _GAPS]
    lakhs = [r"[1-9]\d?(,\d\d)+,\d{3}"] * (thousands == ",")
    return (
        rf"[-+\x{{2212}}]?(({'|'.join([r'[0-9]+', *groups, *lakhs])})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?"
    )


_WITH_MARK = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_SCREENED = 1000


@dataclass(frozen=True)
class _Column:
    """The distinct cells of a column that holds numbers, but for a few strays."""

    cells: pa.Array
    fits: dict[str, np.ndarray]
    """For each decimal mark, the cells that are numbers under it."""

    def has(self, character: str) -> bool:
        return bool(pc.any(pc.match_substring(self.cells, character)).as_py())

    def shows(self, mark: str) -> bool:
        return self.marks == {mark} and self.has(mark)

    @property
    def ascends(self) -> bool:
        """Whether each cell with a comma is two small numbers, the lesser first."""
        with_commas = self.cells.filter(pc.match_substring(self.cells, ","))
        pairs = pc.extract_regex(with_commas, r"^(?P<first>[1-9]\d?),(?P<second>[1-9]\d?)$")
        return not pairs.null_count and pc.all(pc.less(*(part.cast(pa.int8()) for part in pairs.flatten()))).as_py()

    @property
    def is_like_a_code(self) -> bool:
        """As are 694 150 272 and 192.168.100.166, where every cell has as many groups."""
        return any(matches(self.cells, rf"\d{{3}}([. ]\d{{3}}){{{more}}}").all() for more in (2, 3))

    @property
    def marks(self) -> set[str]:
        """Those under which all of them are numbers."""
        either = self.fits["."] | self.fits[","]
        return {mark for mark, fits in self.fits.items() if fits[either].all()}


def with_plain_numbers(stored: Stored, reading: Reading, file: str) -> pa.Table:
    """Rewrite the columns whose spelling is certain: by their own cells, by data.decimal, or by the other columns."""
    table, guesses, separator = stored.table, stored.guesses, stored.separator
    names = [name for name in table.column_names if name in stored.handwritten]
    columns = {name: found for name in names if (found := _numbers_in(table[name], reading, reading.types.get(name)))}
    # Where commas do not have to be decimal marks, 1,2 may be a list of answers.
    may_list = separator in (",", None) and reading.decimal is None
    shown = {
        mark
        for name, column in columns.items()
        for mark in column.marks
        if name not in stored.with_points and column.shows(mark) and not (may_list and mark == "," and column.ascends)
    }
    usual = reading.decimal or (min(shown) if len(shown) == 1 else None)
    if usual == "," and reading.decimal is None:
        guesses.append(Guess(f"{file} is read with decimal commas", "decimal", ",", is_doubtful=may_list))
    for name, column in columns.items():
        place, marks = f"{file}, column '{name}'", column.marks & {"."} if name in stored.with_points else column.marks
        mark = min(marks) if len(marks) == 1 else usual
        if not column.has(",") and column.has(".") and len(marks) == 2 and reading.decimal is None:
            mark = mark or "."
            if mark == "," or (usual is None and separator not in (",", None)):
                role = "thousands marks" if mark == "," else "decimal points"
                guesses.append(Guess(f"{place}: the dots are read as {role}, which is not certain", "decimal"))
        elif not (column.has(",") or column.has(".")):
            mark = "."
        elif reading.decimal and marks and reading.decimal not in marks and name not in stored.with_points:
            guesses.append(
                Guess(f"{place} has numbers that do not fit data.decimal, and is read the other way", "types")
            )
        if mark is None or not marks or (may_list and mark == "," and usual != "," and column.has(",")):
            finding = f"{place} stays text, since its commas could be decimal marks or not"
            guesses.append(Guess(finding, "decimal", column=name))
        elif column.is_like_a_code and name not in reading.types:
            guesses.append(
                Guess(f"{place} stays text, as for phone numbers, but could be numbers", "types", column=name)
            )
        elif mark == "," or not matches(column.cells.filter(column.fits["."]), NUMBER).all():
            table = replace_column(table, name, _rewritten(table[name], column, mark))
            if matches(column.cells, f".*[{_GAPS}{',' if mark == '.' else '.'}].*").any():
                guesses.append(Guess(f"{place} is read as numbers with thousands marks", "types", is_doubtful=False))
    return table


def _numbers_in(text: pa.ChunkedArray, reading: Reading, declared: Kind | None) -> _Column | None:
    is_declared = declared in (Kind.NUMBER, Kind.INTEGER)
    if declared and not is_declared:
        return None
    start = text.drop_null()[:_SCREENED]
    if not len(start) or not matches(start, r".*\d.*").any():
        return None
    counted = pc.value_counts(text.drop_null())
    counted = counted.filter(pc.invert(pc.is_in(counted.field("values"), pa.array([*NO_VALUE, *reading.missing]))))
    cells, counts = counted.field("values"), counted.field("counts").to_numpy()
    fits = {mark: matches(cells, pattern) for mark, pattern in _WITH_MARK.items()}
    is_number = fits["."] | fits[","]
    # A column that stays text, for its words or its leading zeros, must stay as it was written.
    is_text = not are_strays(is_number, counts) or matches(cells, r"0\d.*").any()
    return None if not is_number.any() or (is_text and not is_declared) else _Column(cells, fits)


def _rewritten(text: pa.ChunkedArray, column: _Column, mark: str) -> pa.ChunkedArray:
    written = column.cells.filter(column.fits[mark])
    plain = pc.replace_substring_regex(written, f"[{_GAPS}{',' if mark == '.' else '.'}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "\u2212", "-")
    return pc.coalesce(plain.take(pc.index_in(text, written)), text)
