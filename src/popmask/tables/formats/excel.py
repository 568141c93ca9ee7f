"""Workbooks: xlsx, xlsm, xlsb, xls and ods are read, and xlsx is written."""

import io
import posixpath
import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import date, datetime
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import python_calamine as calamine

from popmask.core import limits
from popmask.core.errors import InputError, suggestion
from popmask.tables.files import WORKBOOK_INDEX, ZIP, explained
from popmask.tables.formats.layout import SNIFFED_ROWS, Row, find_layout, find_notes, form_with_digits, laid_out
from popmask.tables.formats.portable import portable
from popmask.tables.kinds import is_text, plain
from popmask.tables.labels import HEADINGS, About, Labels
from popmask.tables.missing import as_code, codes_for, filed_as, reasons_for, without_reasons
from popmask.tables.names import spelt_as
from popmask.tables.reading import Reading
from popmask.tables.stored import Guess, Stored

MAGICS = (ZIP, b"\xd0\xcf\x11\xe0")
MOST_ROWS = 1_048_575
_MOST_CHARACTERS = 32_767
_DIGITS = 15
_FIRST_DAY = date(1900, 3, 1)  # before it, Excel counts a leap day that never was
_RELATION = rb"<(?:\w+:)?Relationship\s[^<>]*>"
_SHARED_PART = rb"""Type=["'][^"']*/(styles|sharedStrings)["']"""
_TARGET = rb"""Target=["']([^"']+)"""
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s(?:[^<>]*?\s)?r=["']([A-Z]{1,3})(\d{1,9})["'][^<>]*(?<!/)>""")
_BLOCK = 2**22
_FEWEST_RECORDS, _FEWEST_OF_WORDS = 2, 10
_MOST_WORDS = 4
_SHEETS = ["data", "codebook"]
_ROWS_AT_ONCE = 10_000


def read_workbook(content: bytes, reading: Reading, file: str, guesses: list[Guess], keep_blanks: bool) -> Stored:
    """With `keep_blanks`, spaces around text are part of it."""
    grid = _grid(content, reading.sheet, file, guesses)
    skip = reading.skip or 0
    filled = [number for number, cells in enumerate(grid) if number >= skip and any(cell != "" for cell in cells)]
    filled = filled[: max(len(filled) - (reading.footer or 0), 0)]
    if first_note := find_notes(list(_rows(grid, filled[-SNIFFED_ROWS:])), reading, file, guesses):
        filled = filled[: filled.index(first_note.lines_above)]
    layout = find_layout(list(islice(_rows(grid, filled), SNIFFED_ROWS)), reading, file, guesses)
    body = grid[layout.lines_above + layout.has_header : filled[-1] + 1]
    columns = list(zip(*body, strict=True)) or [()] * len(layout.names)
    texts = [pa.chunked_array([[_text(cell, keep_blanks) for cell in cells]], pa.string()) for cells in columns]
    table = laid_out(texts, layout, reading, file, guesses)
    unnamed = "unnamed" if layout.has_header else "column"
    with_fractions = {
        name or f"{unnamed}_{position}"
        for position, (name, cells) in enumerate(zip(layout.names, columns, strict=True), 1)
        if any(isinstance(cell, float) and not cell.is_integer() for cell in cells)
    }
    names = frozenset(table.column_names)
    return Stored(table, names, guesses=guesses, handwritten=names, with_points=frozenset(with_fractions), is_grid=True)


def _rows(grid: list[list[Any]], numbers: Iterable[int]) -> Iterator[Row]:
    rows = (Row(number, [_text(cell) or "" for cell in grid[number]]) for number in numbers)
    return (row for row in rows if row.filled)


def _grid(content: bytes, wanted: str | None, file: str, guesses: list[Guess]) -> list[list[Any]]:
    if content.startswith(ZIP):
        with explained(file):
            content = _with_usual_names(content)
            _require_few_enough_cells(content, file)
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        name = _named_sheet(book.sheet_names, wanted, file) if wanted else _sheet_of_records(book, file, guesses)
        return list(book.get_sheet_by_name(name).to_python(skip_empty_area=False))
    except calamine.PasswordError:
        raise InputError(f"{file} needs a password. Save a copy without one.") from None
    except (InputError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException:  # the library's panics are not Exceptions
        raise InputError(f"{file} is not a whole workbook. Fetch or save it again.") from None


def _with_usual_names(content: bytes) -> bytes:
    """The library looks for a workbook's text and styles by name. Without styles, dates would be read as numbers."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    paths = {name: name.replace("\\", "/").lower() for name in archive.namelist()}
    root = next((path.removesuffix(WORKBOOK_INDEX) for path in paths.values() if path.endswith(WORKBOOK_INDEX)), "")
    parts = {path.removeprefix(root): name for name, path in paths.items()}
    moved = {}
    for path in (path for path in parts if path.endswith(".rels")):
        folder = posixpath.dirname(posixpath.dirname(path))
        for relation in re.findall(_RELATION, archive.read(parts[path])):
            role, target = re.search(_SHARED_PART, relation), re.search(_TARGET, relation)
            if role and target:
                given = posixpath.normpath(posixpath.join("/", folder, target[1].decode().lower())).lstrip("/")
                usual = posixpath.join(folder, role[1].decode().lower() + posixpath.splitext(given)[1])
                if given != usual and given in parts:
                    moved[usual] = parts[given]
    if not (root or moved):
        return content
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as repacked:
        for path, name in (parts | moved).items():
            repacked.writestr(path, archive.read(name))
    return packed.getvalue()


def _require_few_enough_cells(content: bytes, file: str) -> None:
    """One stray cell in a far corner would have every cell before it allocated. A sheet's stated size may be false."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    for name in archive.namelist():
        width = height = 0
        with archive.open(name) as part:
            block = b""
            while more := part.read(_BLOCK):
                block = block[-1000:] + more  # a tag may lie across two blocks
                if cells := _FILLED_CELL.findall(block):
                    columns, rows = map(set, zip(*cells, strict=True))
                    width, height = max(width, *map(_column_number, columns)), max(height, *map(int, rows))
        if width * height > limits.SHEET_CELLS:
            raise InputError(
                f"{file} has a sheet that spans more than {limits.SHEET_CELLS:,} cells. "
                "Delete the rows and columns beyond the table."
            )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters)))


def _named_sheet(names: list[str], wanted: str, file: str) -> str:
    numbered = {str(number): name for number, name in enumerate(names, 1)}
    name = spelt_as(wanted, names)
    if name in names:
        return name
    if wanted in numbered:
        return numbered[wanted]
    raise InputError(f"data.sheet: {file} has no sheet '{wanted}'. {suggestion(wanted, names)}")


def _sheet_of_records(book: calamine.CalamineWorkbook, file: str, guesses: list[Guess]) -> str:
    shown = [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.visible == calamine.SheetVisibleEnum.Visible and sheet.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    if len(shown) == 1 or shown == _SHEETS:
        return shown[0]
    grids = {name: book.get_sheet_by_name(name).to_python(nrows=SNIFFED_ROWS) for name in shown}
    starts = {name: rows for name, grid in grids.items() if (rows := list(_rows(grid, range(len(grid)))))}
    if not starts:
        raise InputError(f"{file} is empty.")
    found = _holding_records(starts) or list(starts)
    if len(found) > 1:
        guesses.append(
            Guess(f"{file} has {len(found)} sheets that could hold the records", "sheet", None, tuple(found))
        )
    elif len(starts) > 1:
        guesses.append(Guess(f"{file}: only the sheet '{found[0]}' holds records", "sheet", found[0]))
    return found[0]


def _holding_records(sheets: Mapping[str, list[Row]]) -> list[str]:
    """The sheets with records, from the first rows of each. The others hold notes, or describe these ones' columns."""
    tables = {name: _table_in(rows) for name, rows in sheets.items()}
    headers = {name: {column[0].casefold() for column in columns} - {""} for name, columns in tables.items()}
    found = [name for name, columns in tables.items() if _are_records(columns)]
    found = [
        name for name in found if not any(_lists(tables[name], headers[other]) for other in found if other != name)
    ]
    return [name for name in sheets if name in found or any(headers[name] == headers[other] for other in found)]


def _table_in(rows: list[Row]) -> list[list[str]]:
    """The columns of the rows that are too full to be titles."""
    width = max(row.filled for row in rows)
    full = [row.cells for row in rows if row.filled > 1 and 2 * row.filled > width]
    return [list(column) for column in zip(*full, strict=True) if any(column)]


def _are_records(columns: list[list[str]]) -> bool:
    """Two columns that are not prose, of which one has numbers, dates or answers that repeat, or a long list."""
    filled = (list(filter(None, column[1:])) for column in columns)
    bodies = [cells for cells in filled if len(cells) >= _FEWEST_RECORDS]
    terse = [cells for cells in bodies if 2 * sum(len(cell.split()) > _MOST_WORDS for cell in cells) < len(cells)]
    are_regular = [
        len(cells) >= _FEWEST_OF_WORDS or 2 * len(set(cells)) <= len(cells) or form_with_digits(cells, 0.8)
        for cells in terse
    ]
    is_form = len(columns) == 2 and len(terse) == 2 and _is_mixed(terse[1])
    return len(terse) > 1 and any(are_regular) and not is_form


def _is_mixed(cells: list[str]) -> bool:
    """As are the entries beside Title, Year and Contact."""
    return form_with_digits(cells, 0.8) is None and 0 < sum(cell[0].isdigit() for cell in cells) < len(cells) / 2


def _lists(columns: list[list[str]], names: set[str]) -> bool:
    """Whether a column lists another sheet's column names, as a codebook does."""
    listed = [{cell.casefold() for cell in column[1:]} - {""} for column in columns]
    return any(len(entries & names) >= max(2, min(len(entries), len(names)) / 2) for entries in listed)


def _text(cell: object, keep_blanks: bool = False) -> str | None:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53:
        return str(int(cell))
    return (str(cell) if keep_blanks else str(cell).strip()) or None


class _AllDigits(float):
    """XlsxWriter asks for 16 digits, and a float may need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self))


def require_fit(table: pa.Table, form: str) -> None:
    if max(map(len, table.column_names), default=0) > _MOST_CHARACTERS:
        raise InputError(f"publish.formats: a column's name is too long for Excel. Leave {form} out.")
    for name in (field.name for field in table.schema if is_text(field.type)):
        if (pc.max(pc.utf8_length(plain(table[name]))).as_py() or 0) > _MOST_CHARACTERS:
            raise InputError(f"publish.formats: '{name}' has text that is too long for Excel. Leave {form} out.")


def write_workbook(
    table: pa.Table, labels: Mapping[str, Labels], path: Path, about: About, with_codes: Collection[str]
) -> pa.Schema:
    """Text is written as text, so nothing in it is a formula. Gives the file's columns.

    The columns in `with_codes` get their missing codes back. Any labels go on a second sheet.
    """
    import xlsxwriter

    codes = {name: codes_for(table, name, labels) for name in with_codes}
    table = portable(without_reasons(table, with_codes), largest=10**_DIGITS - 1, earliest=_FIRST_DAY)
    with xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": str(path.parent), "use_zip64": True}) as book:
        sheet = book.add_worksheet(_SHEETS[0])
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, table.num_columns - 1, 19)
        day, moment = (book.add_format({"num_format": f"yyyy-mm-dd{time}"}) for time in ("", " hh:mm:ss"))
        writers: dict[type, Callable[[Any, int, int, Any], object]] = {
            str: lambda sheet, row, column, text: sheet.write_string(row, column, text),
            bool: lambda sheet, row, column, flag: sheet.write_boolean(row, column, flag),
            int: lambda sheet, row, column, number: sheet.write_number(row, column, number),
            float: lambda sheet, row, column, number: sheet.write_number(row, column, _AllDigits(number)),
            date: lambda sheet, row, column, value: sheet.write_datetime(row, column, value, day),
            datetime: lambda sheet, row, column, value: sheet.write_datetime(row, column, value, moment),
        }
        sheets = [(sheet, _rows_of(table, codes))]
        if codebook := [*_codebook_rows(table.column_names, labels)]:
            sheets.append((book.add_worksheet(_SHEETS[1]), iter([HEADINGS, *codebook][: MOST_ROWS + 1])))
            sheets[1][0].set_column(0, len(HEADINGS) - 1, 30)
        for sheet, rows in sheets:
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    if cell is not None:
                        writers[type(cell)](sheet, row, column, cell)
        book.set_properties({"title": about.title, "comments": "\n".join(about.lines)})
    held = {name: [reason.code for reason in reasons_for(name, labels)] for name in with_codes}
    return pa.schema(filed_as(field.name, field.type, field.name, held.get(field.name, ())) for field in table.schema)


def _rows_of(table: pa.Table, codes: Mapping[str, pa.ChunkedArray]) -> Iterator[Iterable[Any]]:
    yield table.column_names
    for start in range(0, table.num_rows, _ROWS_AT_ONCE):
        columns = {name: table[name].slice(start, _ROWS_AT_ONCE).to_pylist() for name in table.column_names}
        for name, own in codes.items():
            pairs = zip(columns[name], own.slice(start, _ROWS_AT_ONCE).to_pylist(), strict=True)
            columns[name] = [as_code(code) if cell is None and code else cell for cell, code in pairs]
        yield from zip(*columns.values(), strict=True)


def _codebook_rows(names: list[str], labels: Mapping[str, Labels]) -> Iterator[Iterable[Any]]:
    """Laid out as data.codebook takes them."""
    for name in (name for name in names if name in labels):
        own = labels[name]
        if own.title or own.note:
            yield name, None, own.title or None, None, own.note or None
        for code, label in own.values:
            yield name, label if own.replace_codes else code, own.shown(code, label) or None
        for code, label, _ in reasons_for(name, labels):
            yield name, code, own.shown(code, label) or None, "yes"
