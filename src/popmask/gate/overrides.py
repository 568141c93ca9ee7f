"""What the holder has said of identifiers, and the line that settles a refusal, as they would type it."""

import csv
import io
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd
import pyarrow as pa
import yaml

from popmask.core.errors import InputError, require_columns
from popmask.core.sections import Names, Section, validated
from popmask.tables.frames import require_frame
from popmask.tables.names import all_spelt_as, spelt_as

_SECTIONS = {
    **dict.fromkeys(("identifiers", "keep", "unit", "weight"), "data"),
    **dict.fromkeys(("marked", "given", "skips", "thin"), "marking"),
    "allow_proxies": "gate",
}


class _Keywords(Section):
    identifiers: Names
    keep: Names


@dataclass(frozen=True)
class Overrides:
    """The columns to drop, and those to release although they look like identifiers."""

    identifiers: Sequence[str] = ()
    keep: Sequence[str] = ()
    in_python: bool = False

    @classmethod
    def for_frame(cls, frame: pd.DataFrame, identifiers: object = (), keep: object = ()) -> Self:
        """The overrides that the keywords of a Python function give."""
        require_frame(frame, "The table")
        given, columns = validated(_Keywords, {"identifiers": identifiers, "keep": keep}), list(map(str, frame.columns))
        dropped, kept = all_spelt_as(given.identifiers, columns), all_spelt_as(given.keep, columns)
        require_columns(dropped, columns, "identifiers")
        require_columns(kept, columns, "keep")
        if both := set(dropped) & set(kept):
            raise InputError(f"identifiers drops '{min(both)}', so it cannot be kept as well.")
        if set(dropped) == set(columns):
            raise InputError("identifiers leaves no column to release.")
        return cls(dropped, kept, in_python=True)

    def without_identifiers(self, frame: pd.DataFrame, unit: object = None) -> pd.DataFrame:
        """The frame without the dropped columns. A unit stays while a method needs it."""
        require_frame(frame, "The table")
        needed = None if unit is None else spelt_as(str(unit), self.identifiers)
        return frame.loc[:, [str(name) not in self.identifiers or str(name) == needed for name in frame.columns]]

    def identifier_codes(self, frame: pd.DataFrame) -> pa.Table:
        """A number for each value of the dropped columns, whatever their types."""
        dropped = {str(name): column.astype(str) for name, column in frame.items() if str(name) in self.identifiers}
        codes = {name: pd.factorize(text.mask(text.str.strip() == ""))[0] for name, text in dropped.items()}
        return pa.table({name: pa.array(numbers, mask=numbers < 0) for name, numbers in codes.items()})

    def line(self, key: str, value: Sequence[str] | str | bool) -> str:
        """A setting as the holder would type it: a keyword in Python, otherwise a flag and its key in a config."""
        if self.in_python:
            return f"{key}={value if isinstance(value, str | bool) else list(value)!r}"
        flag = f"--{key.replace('_', '-')}"
        if not isinstance(value, bool):
            flag += f" {shlex.quote(value if isinstance(value, str) else _comma_separated(value))}"
        return f"{flag} (in a config, {_SECTIONS[key]}.{key})"

    def dropping(self, names: Sequence[str]) -> str:
        return self.line("identifiers", self.data(dropping=names).get("identifiers", self.identifiers))

    def keeping(self, names: Sequence[str]) -> str:
        return self.line("keep", self.data(keeping=names).get("keep", self.keep))

    def data(self, dropping: Sequence[str] = (), keeping: Sequence[str] = ()) -> dict[str, list[str]]:
        """The keys of a config's data section that gain these names, with the entries that they have already."""
        lists = ("identifiers", self.identifiers, dropping), ("keep", self.keep, keeping)
        return {key: list(dict.fromkeys([*given, *added])) for key, given, added in lists if added}


def config_line(**keys: object) -> str:
    """Keys as YAML to merge into a config, each in backticks. A mapping adds to the config's, and a list replaces."""
    return " and ".join(f"`{key}: {as_written(value)}`" for key, value in keys.items())


def as_written(value: object) -> str:
    """A value on one line of a config. A backtick or a line break in a name would end the line, so it is escaped."""
    style = '"' if "`" in repr(value) or "\\n" in repr(value) else None
    text = yaml.safe_dump(
        [value], default_style=style, default_flow_style=True, sort_keys=False, allow_unicode=True, width=1 << 30
    )
    return text.strip()[1:-1].replace("`", r"\x60")


def _comma_separated(names: Sequence[str]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(names)
    return text.getvalue()
