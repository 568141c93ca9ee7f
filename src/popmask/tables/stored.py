"""A file's table before it is typed, and what had to be worked out to read it."""

from dataclasses import dataclass, field

import pyarrow as pa

from popmask.tables.labels import Labels


@dataclass(frozen=True)
class Guess:
    """`key` is the one under `data` that settles it, and `value` would confirm it."""

    finding: str
    key: str
    value: object = None
    is_doubtful: bool = True
    """If not, the file left no other reading, and only `popmask init` mentions it."""
    column: str | None = None
    """One that stays text until this is settled."""

    @property
    def message(self) -> str:
        return f"{self.finding}. To settle this, set data.{self.key}."


@dataclass(frozen=True)
class Stored:
    table: pa.Table
    untyped: frozenset[str] = frozenset()
    """The columns of text whose types are still to be inferred."""
    labels: dict[str, Labels] = field(default_factory=dict)
    guesses: list[Guess] = field(default_factory=list)
    handwritten: frozenset[str] = frozenset()
    """The columns whose numbers and dates may be spelt in any country's way."""
    with_points: frozenset[str] = frozenset()
    """Those of them that hold true fractions too, which were spelt here with a decimal point."""
    separator: str | None = None
    keeps_arrays: bool = False
    is_cellwise: bool = False
    """Whether, in a column whose type is given, no cell may decide how another is read."""
