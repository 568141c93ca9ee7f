"""Variable and value labels, from a SAS, Stata or SPSS file or from a codebook."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from popmask.tables.kinds import is_text, plain

Code = int | float | str
ORIGIN = b"popmask.origin"
"""The released column that a file's column holds. A format may rename it, and take its reasons in as codes."""
MISSING_CODES = b"popmask.missing"
"""The missing codes that a file's column holds among its values, as JSON."""
HEADINGS = ("column", "code", "label", "missing", "note")
"""Of a codebook that is laid out as a table."""
REASON_SUFFIX = "_missing_reason"


def reason_column(name: str) -> str:
    """The name of the column that says why a quantity is missing."""
    return name + REASON_SUFFIX


def reason_columns(names: Collection[str]) -> dict[str, str]:
    """Each of these columns whose reasons are among them too, with the name of that column."""
    known = set(names)
    return {name: reason_column(name) for name in names if reason_column(name) in known}


class Reason(NamedTuple):
    """A code that stands in place of a value, such as 999 or Stata's .a."""

    code: Code
    label: str
    is_declared: bool
    """Whether the file itself calls it missing."""


class About(NamedTuple):
    """What a file says of itself."""

    title: str = ""
    description: str = ""
    licence: str = ""
    contact: str = ""

    @property
    def lines(self) -> list[str]:
        """All but the title."""
        named = [f"{name}: {text}" for name, text in (("Licence", self.licence), ("Contact", self.contact)) if text]
        return [*filter(None, [self.description]), *named]


class Labels(BaseModel):
    """Of one column."""

    title: str = ""
    note: str = ""
    values: list[tuple[Code, str]] = []
    """Each code with its label."""
    reasons: list[Reason] = []
    replace_codes: bool = False
    """Whether the column holds the labels, of its values and its reasons, in place of the codes."""
    sole_reason: Reason | None = None
    """Why every missing cell is missing, where that takes no column of reasons."""
    reworded: dict[str, str] = {}
    """A codebook's labels, by code. Recipients are shown these, and the cells keep the file's."""

    def shown(self, code: Code, label: str) -> str:
        """The label that recipients are shown. It is empty for a code that stands for itself."""
        return self.reworded.get(str(code)) or label * (label != str(code))

    def told_apart(self) -> "Labels":
        """Codes that share a label get their number after it."""
        counts = Counter(label for _, label in self.pairs)
        words = {code: f"{label} ({code})" if counts[label] > 1 else label for code, label in self.pairs}
        values = [(code, words[code]) for code, _ in self.values]
        reasons = [reason._replace(label=words[reason.code]) for reason in self.reasons]
        return self.model_copy(update={"values": values, "reasons": reasons})

    @property
    def pairs(self) -> list[tuple[Code, str]]:
        """Each code that the column can hold, with its label."""
        return [*self.values, *((reason.code, reason.label) for reason in self.reasons if self.replace_codes)]

    def places_of(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """Where each cell is among the pairs."""
        if self.replace_codes:
            return pc.index_in(plain(column), pa.array([label for _, label in self.pairs], pa.string()))
        codes = pa.array([code for code, _ in self.values], column.type if is_text(column.type) else pa.float64())
        return pc.index_in(plain(column).cast(codes.type, safe=False), codes)

    def fit(self, column: pa.ChunkedArray) -> bool:
        """Whether the column is still of the codes' kind. data.types or a method may have changed it."""
        holds_text = is_text(column.type)
        is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        are_text = {self.replace_codes or isinstance(code, str) for code, _ in self.pairs}
        return are_text == {holds_text} and (holds_text or is_number)

    def cover(self, column: pa.ChunkedArray) -> bool:
        """Whether every value has a label."""
        return bool(self.fit(column) and self.places_of(column).null_count == column.null_count)

    def used_in(self, column: pa.ChunkedArray) -> set[int | None]:
        """The places of the pairs that the column holds."""
        return set(pc.unique(self.places_of(column)).to_pylist()) if self.fit(column) else set()

    def only(self, places: Collection[int | None]) -> "Labels":
        """With just these pairs. An unused label may describe a record that was left out."""
        values = [pair for place, pair in enumerate(self.values) if place in places]
        reasons = [reason for place, reason in enumerate(self.reasons, len(self.values)) if place in places]
        return self.model_copy(update={"values": values, "reasons": reasons})
