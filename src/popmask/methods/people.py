"""Whose each row is, where a person has several. Rare labels and a privacy guarantee are both about people."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError, quoted
from popmask.marking.pairing import is_constant_within
from popmask.methods.base import Inputs, Method, Promise
from popmask.methods.privacy.base import PrivateSynthesizer
from popmask.metrics.identifiers import SERIAL, identifier_columns
from popmask.tables.encode import combination_codes
from popmask.tables.kinds import blank, is_maskable, is_text, plain
from popmask.tables.rare import POOL, Rare, rare_labels
from popmask.tables.text import matches

# With fewer values, an identifier names a site or a wave, and every label would count as rare.
_FEWEST_PEOPLE = 20
_NEARLY_ALL = 0.95


def with_people(method: Method, inputs: Inputs, table: pa.Table, identifiers: Collection[str] = ()) -> Inputs:
    """The inputs, told who has several rows. `table` is their source with the identifiers still in it.

    A private method's source loses the unit's column, since it draws single rows, and is put into its domain.
    """
    if private := method.private_step:
        source = inputs.source.drop_columns([inputs.unit] if inputs.unit in inputs.source.column_names else [])
        person = person_for(private, table, identifiers, inputs.unit, source.column_names)
        people = combination_codes([table[person]]) if person else None
        return replace(inputs, source=private.in_domain(source), unit=None, people=people)
    if Promise.COMMON_LABELS not in method.promised:
        return inputs
    own = inputs.source.drop_columns([inputs.unit] if inputs.unit else [])
    return replace(inputs, rare=Rare(rare_labels(own, naming_people(table, identifiers, inputs.unit).columns)))


def template_for(frame: pd.DataFrame, inputs: Inputs) -> pd.DataFrame:
    """The source frame's columns and dtypes. A dtype lists labels too, so it loses the rare ones and gains the pool."""
    template, source = frame.iloc[:0].copy(), inputs.source
    for name, labels in inputs.rare.labels.items():
        column = template.iloc[:, position := source.column_names.index(name)]
        if isinstance(column.dtype, pd.CategoricalDtype):
            gone = {POOL, *map(str, labels.to_pylist())}
            kept = [label for label in column.cat.categories if str(label) not in gone]
            template.isetitem(position, column.cat.set_categories(kept + [POOL] * is_text(source[name].type)).array)
    return template


def naming_people(table: pa.Table, identifiers: Collection[str], unit: str | None) -> pa.Table:
    """The columns by which a label's people are counted: the unit, or else the identifiers that repeat."""
    if unit:
        return table.select([unit])
    repeating = _repeating(table, identifiers)
    return table.select([name for name in repeating if len(pc.unique(plain(table[name]))) >= _FEWEST_PEOPLE])


def person_for(
    method: PrivateSynthesizer,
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
    found = [unit] if unit else _repeating(table, {*identifiers, *suspects})
    if not found:
        if (method.max_rows or 1) > 1:
            raise InputError(
                f"{method.name}: max_rows needs the column that says whose each row is. Give it as data.unit, or unit=."
            )
        return None
    person, people = found[0], [combination_codes([table[name]]) for name in found]
    if not all(is_constant_within(people[0], own) and is_constant_within(own, people[0]) for own in people):
        raise InputError(
            f"{quoted(found)} each repeat, and the guarantee is for a person. "
            "Give the column that names one as data.unit, or unit=."
        )
    if unknown := _known(table[person]).null_count:
        raise InputError(
            f"'{person}' is missing in {unknown:,} row(s), which could be anyone's. Fill it in, leave those rows out, "
            "or give another column that names the person as data.unit, or unit=."
        )
    if method.max_rows is None and _repeating(table, [person]):
        other = " If another column names the person, give that as data.unit, or unit=." * (unit is None)
        raise InputError(
            f"{method.name}: '{person}' repeats, and the guarantee is for a person. Set the option max_rows to the "
            f"most rows to use of each, from the study's design and not from the table.{other}"
        )
    return person


def _repeating(table: pa.Table, names: Collection[str]) -> list[str]:
    columns = {
        own.name: _known(table[own.name]).drop_null()
        for own in table.schema
        if own.name in names and is_maskable(own.type)
    }
    return [name for name, values in columns.items() if len(pc.unique(values)) < len(values)]


def _typed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column that is left out is still text, in which any whole amount would look like a unique name."""
    column = _known(column)
    is_whole = is_text(column.type) and matches(column.drop_null(), r"-?\d{1,15}").all()
    return column.cast(pa.int64()) if is_whole else column


def _known(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """An identifier is not typed on reading, so its gaps may still be empty text."""
    column = plain(column)
    return blank(column, np.asarray(matches(column, r"\s*"))) if is_text(column.type) else column
