"""Whom a privacy guarantee is for, where a person has several rows."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError, quoted
from popmask.marking.pairing import is_constant_within
from popmask.methods.people import known_values, repeating_among
from popmask.metrics.identifiers import SERIAL, identifier_columns
from popmask.tables.encode import combination_codes
from popmask.tables.kinds import is_maskable, is_text, plain
from popmask.tables.text import matches

_NEARLY_ALL = 0.95


def person_for(
    method: str,
    max_rows: int | None,
    table: pa.Table,
    identifiers: Collection[str],
    unit: str | None,
    released: Collection[str],
) -> str | None:
    """The column that names whom the guarantee is for, or None if each row is a person.

    It is the unit, or else the identifier that repeats, whether that is listed or only left out of the release.
    """
    left_out = [own.name for own in table.schema if own.name not in released and is_maskable(own.type)]
    # Crowded amounts can look like serial numbers, and a tie among them names no one.
    suspects = [
        name
        for name, reason in identifier_columns(pa.table({name: _typed(table[name]) for name in left_out})).items()
        if reason != SERIAL or len(pc.unique(plain(table[name]))) < _NEARLY_ALL * table.num_rows
    ]
    found = [unit] if unit else repeating_among(table, {*identifiers, *suspects})
    if not found:
        if (max_rows or 1) > 1:
            raise InputError(
                f"{method}: max_rows needs the column that says whose each row is. Give it as data.unit, or unit=."
            )
        return None
    person, people = found[0], [combination_codes([table[name]]) for name in found]
    if not all(is_constant_within(people[0], own) and is_constant_within(own, people[0]) for own in people):
        raise InputError(
            f"{quoted(found)} each repeat, and the guarantee is for a person. "
            "Give the column that names one as data.unit, or unit=."
        )
    if unknown := known_values(table[person]).null_count:
        raise InputError(
            f"'{person}' is missing in {unknown:,} row(s), which could be anyone's. Fill it in, leave those rows out, "
            "or give another column that names the person as data.unit, or unit=."
        )
    if max_rows is None and repeating_among(table, [person]):
        other = " If another column names the person, give that as data.unit, or unit=." * (unit is None)
        raise InputError(
            f"{method}: '{person}' repeats, and the guarantee is for a person. Set the option max_rows to the "
            f"most rows to use of each, from the study's design and not from the table.{other}"
        )
    return person


def _typed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column that is left out is still text, in which any whole amount would look like a unique name."""
    column = known_values(column)
    is_whole = is_text(column.type) and matches(column.drop_null(), r"-?\d{1,15}").all()
    return column.cast(pa.int64()) if is_whole else column
