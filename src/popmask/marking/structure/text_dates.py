"""ISO dates that a frame holds as text, which would otherwise be labels."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import note
from popmask.marking.constraints import Constraints
from popmask.marking.structure.search import Finding, Restore, put
from popmask.tables.kinds import is_text

_FORMATS = "%Y-%m-%d", *(f"%Y-%m-%d{gap}%H:%M{end}" for gap in "T " for end in ("", ":%S", ":%SZ")), "%Y-%m"
_FEWEST_DATES = 20
"""Fewer, such as the waves of a survey, do well as labels."""


def with_dates(table: pa.Table, constraints: Constraints) -> tuple[pa.Table, list[Restore]]:
    """The table with such columns as dates, and the steps that write them as text again."""
    steps: list[Restore] = []
    for field in table.schema:
        is_id = field.name.casefold() in map(str.casefold, constraints.ids)
        if (
            is_id
            or not is_text(field.type)
            or pa.types.is_dictionary(field.type)
            or constraints.ignores("text_dates", field.name)
        ):
            continue
        for written, dates in _readings(table[field.name]):
            table = put(table, pa.field(field.name, dates.type), dates)
            steps.append(partial(_as_text, field.name, written))
            note(str(Finding("text_dates", "the text is dates", [field.name])))
    return table, steps


def _readings(text: pa.ChunkedArray) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """The format that writes every value back as it is, if there is one."""
    for written in _FORMATS:
        with suppress(pa.ArrowInvalid):
            times = pc.strptime(text, written, "s")
            if (
                pc.count_distinct(times).as_py() >= _FEWEST_DATES
                and pc.all(pc.equal(pc.strftime(times, written), text)).as_py()
            ):
                yield written, times if "%H" in written else times.cast(pa.date32())
                return


def _as_text(name: str, written: str, table: pa.Table, rng: np.random.Generator) -> pa.Table:
    return put(table, pa.field(name, pa.string()), pc.strftime(table[name].cast(pa.timestamp("s")), written))
