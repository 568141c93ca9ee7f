"""Writing Stata and SPSS files, with their labels."""

import re
import textwrap
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat

from popmask.core.errors import InputError
from popmask.tables.formats.portable import portable
from popmask.tables.kinds import Kind, is_text, stored_kind, to_numbers
from popmask.tables.labels import About, Code, Labels, reason_columns
from popmask.tables.missing import filed_as, reasons_for

Written = Literal["dta", "sav"]
_LONGEST_NAME = {"dta": 32, "sav": 64}
_LONGEST_TITLE = {"dta": 80, "sav": 255}
_LONGEST_LABEL = {"dta": 32_000, "sav": 120}
_LONGEST_FILE_LABEL = {"dta": 80, "sav": 64}
_LONGEST_NOTE = 79
_LONGEST_TEXT = 32_767
_MOST_DECLARED = 3
_RESERVED = {
    "dta": r"byte|double|float|if|in|int|long|str(\d*|l)|using|with",
    "sav": "all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with",
}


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
    for name in (column.name for column in table.schema if is_text(column.type)):
        text = table[name].cast(pa.large_string())
        if (pc.max(pc.binary_length(text)).as_py() or 0) > _LONGEST_TEXT:
            raise InputError(f"publish.formats: '{name}' has text that is too long for {form}. Leave {form} out.")
        if pc.any(pc.match_substring(text, "\0")).as_py():
            raise InputError(
                f"publish.formats: '{name}' has a NUL character, where {form} ends text. Leave {form} out."
            )


def write_statistical(
    table: pa.Table, labels: Mapping[str, Labels], path: Path, form: Written, about: About, with_codes: Collection[str]
) -> pa.Schema:
    """Gives the file's columns. Reasons go back as codes where they can, as do the sole ones of `with_codes`."""
    table = portable(table, largest=2**53, earliest=date(1582, 10, 15))  # the first day that SPSS knows
    variables = {name: _variable(table[name], labels.get(name, Labels()), form) for name in table.column_names}
    codes = {}
    for name, reasons in reason_columns(table.column_names).items():
        if variables[name].takes(variables[reasons]):
            variables[name], codes[name] = (
                variables[name].filled_from(variables.pop(reasons)),
                reasons_for(name, labels),
            )
    for name in with_codes:
        if sole := labels[name].sole_reason:
            own = Labels(reasons=[sole], replace_codes=True, reworded=labels[name].reworded)
            if variables[name].takes(
                reason := _variable(pc.if_else(table[name].is_null(), sole.label, None), own, form)
            ):
                variables[name], codes[name] = variables[name].filled_from(reason), [sole]
    names = dict(zip(table.column_names, variable_names(table.column_names, form), strict=True))
    titles = {name: labels.get(name, Labels()).title or name * (name != names[name]) for name in variables}
    missing = {names[name]: found for name, variable in variables.items() if (found := variable.as_missing(form))}
    notes = [*about.lines, *(f"{names[name]}: {own.note}" for name, own in labels.items() if own.note)]
    getattr(pyreadstat, f"write_{form}")(
        pd.DataFrame({names[name]: variable.series() for name, variable in variables.items()}),
        str(path),
        file_label=_cut(about.title, _LONGEST_FILE_LABEL[form]),
        column_labels={names[name]: _cut(title, _LONGEST_TITLE[form]) or None for name, title in titles.items()},
        variable_value_labels={names[name]: variable.labels for name, variable in variables.items() if variable.labels},
        **({"missing_ranges": missing, "note": _lines(notes)} if form == "sav" else {"missing_user_values": missing}),
    )
    return pa.schema(
        filed_as(names[name], variable.cells.type, name, [reason.code for reason in codes.get(name, ())])
        for name, variable in variables.items()
    )


def _lines(notes: list[str]) -> list[str] | None:
    """SPSS keeps notes in lines of so many bytes."""
    widths = [_LONGEST_NOTE // max(len(character.encode()) for character in note) for note in notes]
    return [line for note, width in zip(notes, widths, strict=True) for line in textwrap.wrap(note, width)] or None


@dataclass(frozen=True)
class _Variable:
    cells: pa.ChunkedArray
    labels: dict[Code, str] = field(default_factory=dict)
    declared: list[Code] = field(default_factory=list)
    """The codes that the source declared as missing."""
    tags: pa.ChunkedArray | None = None
    """Stata's .a to .z, as letters, where `cells` has a missing value."""

    def takes(self, reasons: "_Variable") -> bool:
        """Whether the reasons can go back among the amounts. Not if those were recoded, or one equals a code."""
        if not all(stored_kind(part.cells.type) in (Kind.NUMBER, Kind.INTEGER) for part in (self, reasons)):
            return False
        return not np.isin(to_numbers(self.cells), to_numbers(pc.unique(reasons.cells))).any()

    def filled_from(self, reasons: "_Variable") -> "_Variable":
        is_whole = all(pa.types.is_integer(part.cells.type) for part in (self, reasons))
        cells = [part.cells.cast(pa.int64() if is_whole else pa.float64()) for part in (self, reasons)]
        return _Variable(pc.coalesce(*cells), self.labels | reasons.labels, reasons.declared, reasons.tags)

    def as_missing(self, form: Written) -> list[Any]:
        """Stata can declare only its letters, and SPSS three codes or a range."""
        if form == "dta":
            return [code for code in self.declared if isinstance(code, str)]
        if len(self.declared) <= _MOST_DECLARED:
            return self.declared
        codes, numbers = np.array(self.declared, dtype=float), to_numbers(self.cells)
        is_range = np.isin(numbers[(numbers >= codes.min()) & (numbers <= codes.max())], codes).all()
        return [{"lo": float(codes.min()), "hi": float(codes.max())}] if is_range else []

    def series(self) -> Any:
        if self.tags is None:
            return _series(self.cells)
        numbers = self.cells.cast(pa.float64()).to_pylist()
        cells = [tag if number is None else number for number, tag in zip(numbers, self.tags.to_pylist(), strict=True)]
        return pd.Series(cells, dtype=object)


def _variable(column: pa.ChunkedArray, labels: Labels, form: Written) -> _Variable:
    """With the source's codes again, where the format can label them."""
    if pa.types.is_boolean(column.type):
        return _Variable(column.cast(pa.int64()), {0: "false", 1: "true"})
    if labels.replace_codes and column.null_count == len(column):
        return _Variable(pa.chunked_array([pa.nulls(len(column), pa.int64())]))
    tags: dict[Code, Code] = {code: str(code)[1:] for code, *_ in labels.reasons if re.fullmatch(r"\..", str(code))}
    codes = [code for code, _ in labels.pairs if code not in tags]
    shown = [(code, _cut(labels.shown(code, label), _LONGEST_LABEL[form])) for code, label in labels.pairs]
    words = {tags.get(code, code): label for code, label in shown if label}
    if form == "sav":
        can_hold = not tags and not any(isinstance(reason.code, str) for reason in labels.reasons)
    else:
        are_whole = all(isinstance(code, int) and abs(code) < 2**31 - 28 for code in codes)
        can_hold = are_whole and all(str(tag).isalpha() for tag in tags.values())
    # A codebook's label may be cut short, but not one that a cell is to be recovered from.
    can_label = can_hold and not (labels.replace_codes and any(_is_too_long(label, form) for _, label in labels.pairs))
    if not (can_label and (labels.cover(column) if labels.replace_codes else labels.fit(column))):
        return _Variable(column)
    if not labels.replace_codes:
        return _Variable(column, words)
    places, pairs = labels.places_of(column), labels.pairs
    cells = pa.chunked_array([[None if code in tags else code for code, _ in pairs]], None if codes else pa.int64())
    letters = pa.chunked_array([[tags.get(code) for code, _ in pairs]]).take(places) if tags else None
    declared = [tags.get(reason.code, reason.code) for reason in labels.reasons if reason.is_declared]
    return _Variable(cells.take(places), words, declared, letters)


def _series(column: pa.ChunkedArray) -> Any:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        numbers = to_numbers(column)
        is_small = pa.types.is_integer(column.type) and bool((np.abs(numbers) < 2**31 - 28).all())
        return numbers.astype(np.int32) if is_small else numbers  # a missing value is not small
    # Empty text is these formats' missing text, and the library fails on None beside a long string.
    return pd.Series((column.fill_null("") if is_text(column.type) else column).to_pylist(), dtype=object)


def _is_too_long(label: str, form: Written) -> bool:
    return len(label.encode()) > _LONGEST_LABEL[form]


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")
