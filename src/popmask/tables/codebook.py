"""A codebook: the holder's labels, notes and missing codes for each column.

Only its missing codes are used in reading. Its words never reach a cell, so they can change while the rows stay.
"""

import re
from collections.abc import Collection, Mapping
from datetime import date
from difflib import get_close_matches
from typing import Annotated, Any

import pyarrow as pa
from pydantic import BeforeValidator, Field, model_validator

from popmask.core.errors import InputError, quoted, require_columns, warn
from popmask.core.sections import Section, as_list
from popmask.tables.kinds import is_text
from popmask.tables.labels import Code, Labels, reason_column, reason_columns
from popmask.tables.text import NUMBER

_LIKE_A_SLIP = 0.8


def _as_text(value: object) -> object:
    """YAML reads true, 2019-01-31 and an empty value as other things than text."""
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value).strip() if isinstance(value, str | int | float | date) else value


def _as_reasons(codes: object) -> object:
    codes = as_list(codes)
    return dict.fromkeys(map(str, map(_as_text, codes)), "") if isinstance(codes, list | tuple) else codes


Text = Annotated[str, BeforeValidator(_as_text)]


class Entry(Section):
    """What a codebook says of one column. Text alone is its label."""

    label: Text = Field("", description="What the column is. Text in place of these keys is a label.")
    note: Text = Field("", description="Any further text.")
    values: dict[Text, Text] = Field({}, description="`{CODE: LABEL}`.")
    missing: Annotated[dict[Text, Text], BeforeValidator(_as_reasons)] = Field(
        {}, description="`{CODE: REASON}`, or a list of codes. They mean no value in this column alone."
    )

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_label(cls, content: Any) -> Any:
        if isinstance(content, dict):
            return {key: value for key, value in content.items() if value is not None}
        return {"label": content} if content is None or isinstance(content, str) else content

    @model_validator(mode="after")
    def _has_no_empty_code(self) -> "Entry":
        if "" in self.values or "" in self.missing:
            raise InputError("a code is empty. A blank cell is missing already, so take it out. Write 'null' in quotes")
        return self


def require_described(codebook: Mapping[str, Entry], columns: Collection[str]) -> None:
    """A codebook may be that of a wider file, so only what looks like a slip is an error."""
    known = {*columns, *map(reason_column, columns)}
    absent = [name for name in codebook if name not in known]
    undescribed = [name.lower() for name in columns if name not in codebook]
    for name in absent:
        if len(absent) == len(codebook) or get_close_matches(name.lower(), undescribed, 1, _LIKE_A_SLIP):
            require_columns([name], [name for name in columns if name not in codebook], "data.codebook")
    if absent:
        warn(f"data.codebook describes {quoted(absent)}, which the source does not have.")


def with_words(labels: Mapping[str, Labels], codebook: Mapping[str, Entry], schema: pa.Schema) -> dict[str, Labels]:
    """The labels of these columns: a file's own, with the codebook's added or in their place."""
    worded = {name: labels[name] for name in schema.names if name in labels}
    for name, reasons in reason_columns(schema.names).items():
        if name in codebook and reasons in worded:
            title = f"Why {name} is missing"
            worded[reasons] = worded[reasons].model_copy(update={"title": title, "reworded": _words(codebook[name])})
    for name in (name for name in schema.names if name in codebook):
        own, entry, holds_text = worded.get(name, Labels()), codebook[name], is_text(schema.field(name).type)
        values = own.values
        if not own.replace_codes:
            given = [(code if holds_text else _number(code), label) for code, label in entry.values.items() if label]
            values = [pair for pair in dict([*values, *given]).items() if isinstance(pair[0], str) == holds_text]
        words = {"title": entry.label or own.title, "note": entry.note, "reworded": own.reworded | _words(entry)}
        worded[name] = own.model_copy(update={"values": values, **words})
    return worded


def _words(entry: Entry) -> dict[str, str]:
    """Under both spellings of a code such as 01."""
    words = {code: label for code, label in [*entry.values.items(), *entry.missing.items()] if label}
    return {str(_number(code)): label for code, label in words.items()} | words


def _number(code: str) -> Code:
    """The code itself, if it is none."""
    if not re.fullmatch(NUMBER, code):
        return code
    return int(number) if (number := float(code)).is_integer() and abs(number) <= 2**53 else number
