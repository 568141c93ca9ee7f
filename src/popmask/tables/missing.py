"""Missing codes that a config lists: from the cells into a column of reasons, and back."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from popmask.tables.kinds import Kind, blank, is_text, missing_mask, plain, stored_kind, to_numbers
from popmask.tables.labels import MISSING_CODES, ORIGIN, Code, Labels, Reason, reason_column, reason_columns
from popmask.tables.text import NUMBER, matches
from popmask.tables.write import as_text, neutralised

Kinds = dict[str, set[str | None]]
"""For each column, the reasons that its missing cells have. None is a plain blank."""


def as_code(text: str) -> Code:
    """A number, if that is spelt as the text is."""
    if re.fullmatch(r"0|-?[1-9]\d{0,14}", text):
        return int(text)
    return float(text) if re.fullmatch(NUMBER, text) and str(float(text)) == text else text


def places_among(column: pa.ChunkedArray, codes: Sequence[Code]) -> pa.ChunkedArray:
    """Which of the codes each cell is, or null. The code -8 also stands for -8.0, and for a CSV release's spelling."""
    column, spelt = plain(column), pa.array(map(str, codes), pa.string())
    places = pa.chunked_array([pa.nulls(len(column), pa.int32())])
    if is_text(column.type):
        cells = pc.utf8_trim_whitespace(column.cast(pa.string()))
        places = pc.coalesce(pc.index_in(cells, spelt), pc.index_in(cells, neutralised(spelt)))
    elif stored_kind(column.type) not in (Kind.NUMBER, Kind.INTEGER):
        return places
    if not (are_numbers := matches(spelt, NUMBER)).any():
        return places
    numbers = to_numbers(blank(cells, ~matches(cells, NUMBER)) if is_text(column.type) else column)
    wanted = to_numbers(blank(spelt, ~are_numbers))
    found = pc.index_in(pa.array(numbers, from_pandas=True), pa.array(wanted, from_pandas=True), skip_nulls=True)
    return pc.coalesce(places, found)


def codes_apart(
    column: pa.ChunkedArray, declared: pa.ChunkedArray | None, codes: list[str], labels: Labels
) -> tuple[pa.ChunkedArray, pa.ChunkedArray | None, tuple[pa.ChunkedArray, Labels]]:
    """The column and its file's declared codes without these codes, and then the reasons that they make.

    A reason is the file's own label for the code, or else the code. A code may be given by that label.
    """
    words = {str(code): label for code, label in [*labels.values, *(reason[:2] for reason in labels.reasons)]}
    named = [code for code, label in words.items() if label in codes]
    codes = [*dict.fromkeys([*(code for code in codes if code in words or code not in words.values()), *named])]
    reasons = [Reason(as_code(code), words.get(code, code), True) for code in codes]
    places = places_among(column, listed := [reason.code for reason in reasons])
    if places.null_count < len(places):
        column = blank(column, ~missing_mask(places))
    if declared is not None:
        of_declared = places_among(declared, listed)
        declared, places = blank(declared, ~missing_mask(of_declared)), pc.coalesce(places, of_declared)
    told = Labels(reasons=reasons, replace_codes=True).told_apart()
    return column, declared, (pc.take(pa.array([label for _, label in told.pairs], pa.string()), places), told)


def kinds_of_missing(table: pa.Table, names: Collection[str], filed: Collection[str]) -> Kinds:
    """Of those of these columns that were given a column of reasons. `filed` are the columns of the file itself."""
    return {
        name: set(pc.unique(table[reasons].filter(table[name].is_null())).to_pylist())
        for name, reasons in reason_columns(table.column_names).items()
        if name in names and reasons not in filed
    }


def needless_reasons(kinds: Kinds) -> list[str]:
    """The columns of reasons that tell no two missing cells apart."""
    return [reason_column(name) for name, found in kinds.items() if len(found) < 2]


def with_sole_reasons(labels: Mapping[str, Labels], kinds: Kinds) -> dict[str, Labels]:
    """The labels once the needless columns are gone. A reason that all of a column's missing cells share is kept."""
    settled = dict(labels)
    for name, found in kinds.items():
        if len(found) < 2:
            for reason in (reason for reason in settled.pop(reason_column(name)).reasons if reason.label in found):
                settled[name] = settled.get(name, Labels()).model_copy(update={"sole_reason": reason})
    return settled


def reasons_for(name: str, labels: Mapping[str, Labels]) -> list[Reason]:
    """Why the column may be missing."""
    sole = labels.get(name, Labels()).sole_reason
    return [sole] if sole else labels.get(reason_column(name), Labels()).reasons


def codes_for(table: pa.Table, name: str, labels: Mapping[str, Labels]) -> pa.ChunkedArray:
    """As text, the code of each cell of the column that is missing for a reason."""
    codes = pa.array([str(reason.code) for reason in reasons_for(name, labels)], pa.string())
    if labels.get(name, Labels()).sole_reason:
        return pc.if_else(table[name].is_null(), codes[0], None)
    return pc.take(codes, labels[reason_column(name)].places_of(table[reason_column(name)]))


def with_codes_back(table: pa.Table, labels: Mapping[str, Labels], names: Collection[str]) -> pa.Table:
    """With these columns as text that holds their missing codes, and without their columns of reasons."""
    for name in names:
        cells = plain(table[name]).cast(pa.string()) if is_text(table[name].type) else as_text(table[name])
        table = table.set_column(
            table.column_names.index(name), name, pc.coalesce(cells, codes_for(table, name, labels))
        )
    return without_reasons(table, names)


def without_reasons(table: pa.Table, names: Collection[str]) -> pa.Table:
    return table.drop_columns([own for name, own in reason_columns(table.column_names).items() if name in names])


def filed_as(name: str, kind: pa.DataType, origin: str, codes: Iterable[Code] = ()) -> pa.Field:
    """A file's column, with the released column that it holds, and the missing codes that are among its cells."""
    return pa.field(name, kind, metadata={ORIGIN: origin, MISSING_CODES: json.dumps([str(code) for code in codes])})
