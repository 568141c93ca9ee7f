"""Where the table lies in a grid of text, such as a CSV file or a sheet: titles, header, empty rows and totals."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from popmask.errors import InputError
from popmask.tables.kinds import missing_mask
from popmask.tables.names import require_distinct, require_few_enough
from popmask.tables.reading import Reading
from popmask.tables.stored import Guess
from popmask.tables.text import NO_VALUE, matches

SNIFFED_ROWS = 200
_NUMBER_OR_DATE = re.compile(r"[-+\u2212]?[.,]?\d[\d.,'\s/:T+Z-]{0,40}([eE][-+]?\d{1,3})?|(?i:true|false)")
_TOTAL = r"(?i)\s*(grand )?(total|sum)s?:?\s*"
_NOTE = r"(?i)\s*(sources?|notes?|\*)[:\s].*"


@dataclass(frozen=True)
class Row:
    lines_above: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class Layout:
    lines_above: int
    has_header: bool
    names: list[str]
    """Blank where the file gives none."""


def find_layout(rows: list[Row], reading: Reading, file: str, guesses: list[Guess]) -> Layout:
    """`rows` are the first that hold anything, after any that `reading` skips."""
    if not rows:
        raise InputError(f"{file} is empty{' below the lines that data.skip leaves out' * bool(reading.skip)}.")
    if reading.skip is None and (titles := _count_titles(rows)):
        rows = rows[titles:]
        above = rows[0].lines_above
        guesses.append(Guess(f"{file}: the first {above} line(s) are left out as a title", "skip", above))
    first = [cell.strip() for cell in rows[0].cells]
    require_few_enough(len(first), file)
    has_header = reading.header is True
    if reading.header is None:
        has_header = _guess_header(first, [row.cells for row in rows[1:]], reading.missing, file, guesses)
    elif isinstance(reading.header, list):
        if not len(first) >= len(reading.header) >= max(at for at, cell in enumerate(first, 1) if cell):
            raise InputError(f"data.header has {len(reading.header)} name(s), but {file} has {len(first)} columns.")
        if [name.casefold() for name in reading.header] == [cell.casefold() for cell in first]:
            raise InputError(f"{file} has the names of data.header as its first row. Set header: true.")
        return Layout(rows[0].lines_above, False, reading.header + [""] * (len(first) - len(reading.header)))
    return Layout(rows[0].lines_above, has_header, first if has_header else [""] * len(first))


def _count_titles(rows: list[Row]) -> int:
    """A title holds far less than the table's first row, and is never followed by what could be its own record."""
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    widths = [len(row.cells) for row in rows]
    if widths.count(width) <= widths.count(max(widths)) + 1 and widths.count(max(widths)) > 1:
        width = max(widths)
    usual = float(np.median([row.filled for row in rows if len(row.cells) == width]))
    for position, row in enumerate(rows[:-1]):
        is_small = row.filled <= max(width / 2, 2) and (len(row.cells) < width or 2 * row.filled <= usual)
        if not is_small or _NUMBER_OR_DATE.fullmatch(max(row.cells, key=len).strip()):
            is_start = len(row.cells) == width and all(above.filled < row.filled for above in rows[:position])
            return position * is_start
    return 0


def _guess_header(first: list[str], rows: list[list[str]], codes: list[str], file: str, guesses: list[Guess]) -> bool:
    """A record mistaken for the header would be published, unmasked, as the column names."""
    blank = {*NO_VALUE, *codes, "?", "-"}
    above_typed, recurs, could_recur = [], [], False
    for name, *cells in zip(first, *rows, strict=False):
        cells = [cell.strip() for cell in cells if cell.strip() not in blank]
        if cells and name not in blank:
            if (
                np.mean([bool(_NUMBER_OR_DATE.fullmatch(cell)) for cell in cells]) > 0.9 and name not in cells
            ) or _NUMBER_OR_DATE.fullmatch(name):
                above_typed.append(name)
            else:
                recurs.append(name in cells)
                could_recur |= len(set(cells)) < len(cells)
    if not all(map(_NUMBER_OR_DATE.fullmatch, above_typed)):
        return True
    counting = [str(number) for number in range(len(first) + 1)]
    is_counting = len(first) > 1 and first in (counting[:-1], counting[1:])
    are_years = above_typed == sorted(set(above_typed)) and all(re.fullmatch(r"(19|20)\d\d", n) for n in above_typed)
    if not is_counting and (not are_years or sum(recurs) > max(len(recurs) / 2, not above_typed)):
        guesses.append(Guess(f"{file} seems to have no header, so its columns are named by number", "header", False))
        return False
    if rows and (above_typed or any(recurs) or not could_recur):
        guesses.append(Guess(f"{file}: the first row is read as column names, but could be a record", "header", True))
    return True


def laid_out(
    columns: list[pa.ChunkedArray], layout: Layout, reading: Reading, file: str, guesses: list[Guess]
) -> pa.Table:
    """From the text below the header. Columns with neither a name nor a value are only padding."""
    unnamed = "unnamed" if layout.has_header else "column"
    names = [name or f"{unnamed}_{position}" for position, name in enumerate(layout.names, 1)]
    require_distinct(names, file)
    kept = [at for at, column in enumerate(columns) if layout.names[at] or column.null_count < len(column)]
    table = pa.table(columns, names=names).select(kept)
    if reading.empty_rows != "keep" and table.num_rows and all(column.null_count for column in table.columns):
        is_empty = np.ones(table.num_rows, dtype=bool)
        for column in table.columns:
            is_empty &= missing_mask(column)
        if is_empty.any():
            table = table.filter(~is_empty)
            found = f"{file}: {is_empty.sum():,} empty row(s) are left out, the first at row {is_empty.argmax() + 1}"
            guesses += [Guess(found, "empty_rows", "drop")] * (reading.empty_rows is None)
    if not reading.footer and any(matches(column[-1:], f"{_TOTAL}|{_NOTE}").any() for column in table.columns):
        guesses.append(Guess(f"{file} ends with what looks like totals or a note, which counts as a record", "footer"))
    return table
