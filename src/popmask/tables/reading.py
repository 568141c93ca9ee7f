"""How a file is to be read. Whatever is not set is worked out from the file."""

import codecs
from collections import Counter
from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, field_validator

from popmask.core.errors import InputError
from popmask.core.sections import Names, Section
from popmask.tables.codebook import Entry
from popmask.tables.kinds import Kind
from popmask.tables.names import spelt_as

_CHARACTERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "point": "."}
DATE_STYLES = ("day-first", "month-first", "excel")


def _as_character(value: object) -> object:
    return _CHARACTERS.get(value, value) if isinstance(value, str) else value


class Reading(Section):
    types: dict[str, Kind] = Field(
        {},
        description="`{COLUMN: TYPE}`, in place of what is inferred. A type is `number`, `integer`, `category`, "
        "`boolean`, `date` or `datetime`.",
    )
    missing: Names = Field([], description='Codes that mean no value in any column, such as `["?", N, -8]`.')
    encoding: str | None = Field(None, description="A text file's encoding, such as `cp1250` or `shift_jis`.")
    separator: Annotated[str | None, BeforeValidator(_as_character)] = Field(
        None, description="What stands between cells: one character, `tab` or `space`."
    )
    quotes: bool | None = Field(
        None, description="Whether double quotes enclose cells. With `false` they are ordinary characters."
    )
    decimal: Annotated[Literal[".", ","] | None, BeforeValidator(_as_character)] = Field(
        None, description="The decimal mark, `point` or `comma`, where numbers such as 1,234 could have either."
    )
    dates: str | None = Field(
        None,
        description='`day-first`, `month-first`, a format such as `"%d.%m.%y"`, or `excel` for day numbers in columns '
        "typed as dates.",
    )
    last_year: int | None = Field(
        None,
        ge=100,
        le=9999,
        exclude_if=lambda year: year is None,
        description="The latest year that two digits can mean.",
    )
    sheet: str | None = Field(None, description="A workbook's sheet, by name or by number from 1.")
    skip: int | None = Field(None, ge=0, description="How many lines stand above the table.")
    header: StrictBool | list[str] | None = Field(
        None, description="`true`, `false`, or the column names of a file that has none."
    )
    footer: int | None = Field(
        None,
        ge=0,
        description="How many lines stand below the table, not counting blank ones. `0` makes every row a record.",
    )
    empty_rows: Literal["drop", "keep"] | None = Field(
        None, description="What to do with rows that have no value. `keep` also keeps rows that look like notes."
    )
    labels: bool = Field(True, description="Whether Stata's and SPSS's value labels replace their codes.")
    codebook: dict[str, Entry] = Field(
        {},
        exclude_if=lambda entries: not entries,
        description="Each column's labels, notes and missing codes, or a file of them. For configs only.",
    )

    @field_validator("codebook", mode="before")
    @classmethod
    def _has_entries(cls, entries: object) -> object:
        if not isinstance(entries, dict | None):
            raise InputError("write {COLUMN: {label: TEXT, missing: [CODE]}}. A config may name a file here instead.")
        return entries or {}

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str | None) -> str | None:
        try:
            if name is not None:
                "a".encode(codecs.lookup(name).name)
        except (LookupError, ValueError):
            raise InputError("there is no such encoding. Some are utf-8, utf-16, cp1250, cp1252, shift_jis.") from None
        return name

    @field_validator("separator")
    @classmethod
    def _is_one_character(cls, separator: str | None) -> str | None:
        if separator is not None and not (len(separator) == 1 and separator.isascii() and separator not in '"\r\n\0'):
            raise InputError('write one ASCII character in quotes, such as ";", or tab or space.')
        return separator

    @field_validator("dates")
    @classmethod
    def _is_a_style_or_format(cls, dates: str | None) -> str | None:
        if dates is not None and dates not in DATE_STYLES and not any(year in dates for year in ("%Y", "%y")):
            raise InputError(f'write {", ".join(DATE_STYLES)}, or a format with a year, such as "%d.%m.%y".')
        return dates

    def with_types_spelt_as(self, columns: Collection[str]) -> Self:
        """And the codebook's columns."""
        types = {spelt_as(name, columns): kind for name, kind in self.types.items()}
        codebook = {spelt_as(name, columns): entry for name, entry in self.codebook.items()}
        if len(codebook) < len(self.codebook):
            twice = Counter(spelt_as(name, columns) for name in self.codebook).most_common(1)[0][0]
            raise InputError(f"data.codebook has '{twice}' in two spellings. Spell it as the source does.")
        return self.model_copy(update={"types": types, "codebook": codebook})

    def missing_in(self, column: str) -> list[str]:
        """The codes that mean no value in this column."""
        return [*(self.codebook[column].missing if column in self.codebook else ()), *self.missing]

    @property
    def missing_anywhere(self) -> list[str]:
        """For telling records from headers and totals, before the columns have names."""
        return [*self.missing, *(code for entry in self.codebook.values() for code in entry.missing)]

    def keeping_apart(self, columns: Collection[str], everywhere: bool) -> list[str]:
        """The columns whose missing codes stay distinct: the codebook's, or `everywhere` that there are any."""
        listing = {name for name, entry in self.codebook.items() if entry.missing}
        return [name for name in columns if name in listing or (everywhere and self.missing)]
