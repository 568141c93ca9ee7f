"""What recipients are told of each released column. Every count is of the released rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from popmask.tables.labels import Code, Labels
from popmask.tables.missing import places_among, reasons_for
from popmask.tables.parts import Parts


@dataclass(frozen=True)
class Column:
    name: str
    blanks: int = 0
    group: str = ""
    """Empty unless the marking is disclosed."""
    labels: Labels = field(default_factory=Labels)
    """Only those of values that the column holds."""
    missing: list[tuple[Code, str]] = field(default_factory=list)
    """The codes that its blanks stand for, each with any reason."""
    is_covered: bool = False
    """Whether every value is among the labels."""
    can_hold_codes: bool = False
    """Whether its missing codes can go back among its values. A drawn or computed amount may equal one."""

    @property
    def values(self) -> list[tuple[Code, str]]:
        """Each value as the rows hold it, with its label."""
        labels = self.labels
        shown = [(cell if labels.replace_codes else code, labels.shown(code, cell)) for code, cell in labels.pairs]
        return [(value, label or str(value)) for value, label in shown]

    @property
    def labelled_values(self) -> list[tuple[Code, str]]:
        """Those whose label says more than they do."""
        return [(value, label) for value, label in self.values if label != str(value)]


@dataclass(frozen=True)
class Link:
    """How one of several linked tables is joined to its parent, and put in order."""

    key: str | None
    parent: str | None
    foreign_key: str | None
    parent_key: str | None
    time: str | None


@dataclass(frozen=True)
class PublishedTable:
    name: str
    """Of its files, without their suffix."""
    rows: Parts
    columns: Sequence[Column]
    common_codes: Collection[str] = ()
    """The missing codes that hold in every column."""
    weight: str | None = None
    """For its pictures."""
    link: Link | None = None


@dataclass(frozen=True)
class _Seen:
    """In one part of a column."""

    blanks: int
    places: set[int | None]
    is_covered: bool
    holds_a_code: bool


def described_columns(rows: Parts, labels: Mapping[str, Labels], groups: Mapping[str, str]) -> list[Column]:
    found = list(rows.map(partial(_seen_in, labels)))
    seen = {name: [part[at] for part in found] for at, name in enumerate(rows.schema.names)}
    blanks, used = {name: sum(part.blanks for part in parts) for name, parts in seen.items()}, {}
    for name, parts in seen.items():
        own = labels.get(name, Labels()).only(set().union(*(part.places for part in parts)))
        used[name] = own if blanks[name] else own.model_copy(update={"sole_reason": None})
    columns = []
    for name, parts in seen.items():
        missing = [(code, used[name].shown(code, label)) for code, label, _ in reasons_for(name, used)]
        is_covered = all(part.is_covered for part in parts)
        can_hold = bool(missing) and not any(part.holds_a_code for part in parts)
        columns.append(Column(name, blanks[name], groups.get(name, ""), used[name], missing, is_covered, can_hold))
    return columns


def _seen_in(labels: Mapping[str, Labels], part: pa.Table) -> list[_Seen]:
    seen = []
    for name, column in zip(part.column_names, part.columns, strict=True):
        own, codes = labels.get(name, Labels()), [reason.code for reason in reasons_for(name, labels)]
        holds_a_code = bool(codes) and places_among(column, codes).null_count < len(column)
        seen.append(_Seen(column.null_count, own.used_in(column), own.cover(column), holds_a_code))
    return seen
