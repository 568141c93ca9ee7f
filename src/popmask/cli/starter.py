"""The init command: a commented config with the types that were inferred."""

import json
import os
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from popmask.cli.output import Output
from popmask.core.errors import InputError, quoted, require_columns
from popmask.metrics.identifiers import identifier_columns
from popmask.release.config import release_name
from popmask.tables.codes import with_codes_read
from popmask.tables.files import file_name, files_under, is_url
from popmask.tables.formats import parquet
from popmask.tables.kinds import Kind, is_text, kind_of, plain
from popmask.tables.names import all_spelt_as
from popmask.tables.read import read_stored, typed, without_index
from popmask.tables.reading import Reading
from popmask.tables.stored import Guess, Stored
from popmask.tables.text import NO_VALUE, NUMBER, holds_amounts, matches

_MOST_CELLS = 100_000_000
_STRETCHES = 5
_MOST_CODES = 12
_FEWEST_ROWS = 50
_EXCEL_DAYS = (10_000, 50_000)
_TEXT_CODES = ["?", "-", "N", *NO_VALUE]
_NUMBER_CODES = {
    *range(-9, 0),
    *(sign * (10**digits - less) for sign in (1, -1) for digits in range(2, 9) for less in (1, 2, 3)),
}
_TEMPLATE = """\
name: {name}

data:
  source: {source}
  # Never released. To release one after all, move it to `keep`.
  identifiers:{identifiers}
  keep: []
  # Codes that mean no value, such as ["?", -8]. An empty cell always does.
  missing: {missing}
{settings}  # weight: w                   # survey weights
  # unit: household             # rows that belong together
  # columns: [a, b]             # use only these columns
  # where: age >= 20            # use only these rows
  # target: {{rehearse: 200}}     # or a masked sample's path; estimators need one

  # As inferred. To change a type, uncomment `types` and its line.
  # The types are number, integer, category, boolean, date and datetime.
  # types:
{types}

marking:
  # The columns to make independent of all the others.
  marked: {marked}
  # within: [age_group]         # mask only among rows that agree on these
  # To mark a formula, define as many variables as the columns that they use, and mark it by name:
  # variables:
  #   bmi: weight / (height / 100) ** 2
  #   size: height * weight

methods: [swap]                 # also resample, population, or {{steps: [cart, swap]}}
{engine}# rows: 100000                  # for every method but swap

publish:
  formats: [parquet, csv]       # also xlsx, dta and sav
  disclose_marking: false       # whether recipients are told what is marked
"""


def write_starter(data: str, path: Path | None, marked: list[str], reading: Reading, output: Output) -> None:
    name = release_name(data)
    path = path or Path(f"{name}.yaml")
    stored, rows, engine = _read(data, reading)
    guesses, table = stored.guesses, typed(stored, reading, file_name(data)).table
    marked = all_spelt_as(marked, table.column_names)
    doubts = {field.name: found for field in table.schema if (found := _type_hints(table[field.name], field))}
    require_columns(marked, table.column_names, "--marked")
    identifiers = {column: why for column, why in identifier_columns(table).items() if column not in marked}
    text = _TEMPLATE.format(
        name=_yaml(name),
        source=_yaml(data if is_url(data) else os.path.relpath(Path(data).resolve(), path.resolve().parent)),
        identifiers="".join(f"\n    - {_yaml(column)}  # {why}" for column, why in identifiers.items()) or " []",
        missing=_yaml_list(reading.missing),
        settings=_settings(reading, guesses),
        types="\n".join(_type_line(table, field, doubts.get(field.name, [])) for field in table.schema),
        marked=_yaml_list(marked),
        engine=engine,
    )
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path} exists already. Choose another name with --output.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    types = {field.name: kind_of(field) for field in table.schema}
    output.facts |= {"config": path, "rows": rows, "types": types, "identifiers": list(identifiers)}
    flagged = [guess.message for guess in guesses] + [
        f"'{name}': {'. '.join(hints)}." for name, hints in doubts.items()
    ]
    output.facts["guesses"] = flagged
    output.say(
        f"Wrote {path} for {rows:,} rows and {table.num_columns} columns.",
        *(f"Choose before you run it: {guess.message}" for guess in guesses if guess.choices),
        *[f"It flags {len(flagged)} guess(es), each with the word GUESS."] * bool(flagged),
        f"Check it{'' if marked else ', fill in marking.marked'}, then: popmask run {path}",
    )


def _read(data: str, reading: Reading) -> tuple[Stored, int, str]:
    """The table, its number of rows, and a line on the engine. Parquet has its types, so part of it is enough."""
    if files_under(data) is not None or parquet.is_parquet(data):
        pieces = parquet.by_row_group(parquet.pieces_of(data))
        rows = sum(piece.rows for piece in pieces)
        if pieces and rows * len(pieces[0].schema) > _MOST_CELLS:
            chosen = pieces[:: -(-len(pieces) // _STRETCHES)]
            size = _MOST_CELLS // (_STRETCHES * len(pieces[0].schema) * len(chosen))
            table = without_index(pa.concat_tables(next(piece.stream(size)) for piece in chosen))
            engine = (
                f"# engine: dask                  # if it does not fit in memory. Counts are of {len(table):,} rows\n"
            )
            return Stored(table), rows, engine
    stored = with_codes_read(read_stored(data, reading), reading, file_name(data))
    return stored, stored.table.num_rows, ""


def _settings(reading: Reading, guesses: list[Guess]) -> str:
    """What was given, and each guess under a comment. What the file leaves open is the holder's to choose."""
    given = reading.model_dump(mode="json", exclude_defaults=True, exclude={"missing"})
    lines = [f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in given.items()]
    for key in dict.fromkeys(guess.key for guess in guesses):
        about_key = [guess for guess in guesses if guess.key == key]
        lines += [f"  # GUESS: {_one_line(guess.message)}" for guess in about_key]
        values = {json.dumps(guess.value, ensure_ascii=False) for guess in about_key}
        choices = dict.fromkeys(
            json.dumps(choice, ensure_ascii=False) for guess in about_key for choice in guess.choices
        )
        if key in given or key == "types":
            continue
        if choices:
            lines += [f"  # {key}: {choice}" for choice in choices]
        elif len(values) == 1 and key != "footer":  # which would cut records off a later file that has none
            lines.append(f"  {key}: {values.pop()}")
    return "".join(f"{line}\n" for line in lines)


def _type_hints(column: pa.ChunkedArray, field: pa.Field) -> list[str]:
    """What to flag about a column whose type is only the likeliest reading. It quotes only well-known codes."""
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


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _type_line(table: pa.Table, field: pa.Field, doubts: list[str]) -> str:
    column = plain(table[field.name])
    missing = f", {column.null_count:,} missing" * bool(column.null_count)
    entry, flags = f"{_yaml(field.name)}: {kind_of(field)}", "".join(f". GUESS: {doubt}" for doubt in doubts)
    return f"  #   {entry:<30} # {pc.count_distinct(column).as_py():,} distinct{missing}{flags}"


def _yaml(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_./][\w./-]*", text) and text.lower() not in (
        "true",
        "false",
        "null",
        ".inf",
        ".nan",
    )
    return text if is_plain else json.dumps(text, ensure_ascii=False)


def _yaml_list(texts: list[str]) -> str:
    return f"[{', '.join(map(_yaml, texts))}]"
