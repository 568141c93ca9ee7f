"""Bringing a second table, such as a target or someone's release, to the source's types."""

import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError, quoted, warn
from popmask.tables import text
from popmask.tables.kinds import Kind, is_text, kind_of, plain, stored_kind
from popmask.tables.write import as_text

_BEYOND_CHANCE = 1e-6
_FEW, _RARE = 4, 0.02


def column_difference(source: pa.Table, other: pa.Table) -> str:
    """How the other table's column names differ, as a phrase; empty if they do not."""
    wanted, given = dict.fromkeys(source.column_names), dict.fromkeys(other.column_names)
    lacking, extra = [name for name in wanted if name not in given], [name for name in given if name not in wanted]
    phrases = [f"{verb} {quoted(names)}" for verb, names in (("lacks", lacking), ("adds", extra)) if names]
    return " and ".join(phrases)


def conform(other: pa.Table, source: pa.Table, role: str) -> pa.Table:
    """The other table in the source's column order, with comparable values in every column."""
    if difference := column_difference(source, other):
        raise InputError(f"{role} {difference}. It must have the same columns as the source.")
    fields, columns = [], []
    for field in source.schema:
        place = f"{role}, column '{field.name}'"
        column = _conform_column(other[field.name], source[field.name], kind_of(field), place)
        fields.append(field.with_type(column.type))
        columns.append(column)
    return pa.table(columns, pa.schema(fields))


def _conform_column(column: pa.ChunkedArray, model: pa.ChunkedArray, kind: Kind, place: str) -> pa.ChunkedArray:
    column, model = plain(column), plain(model)
    wanted = stored_kind(model.type)
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), model.type)])
    if wanted is Kind.CATEGORY and (is_text(model.type) or is_text(column.type)):
        column = _with_text_restored(column.cast(pa.string()), model)
    if column.type == model.type:
        return column
    if is_text(column.type) and wanted is not Kind.CATEGORY:
        column = _parsed(column, wanted, place)
    given = stored_kind(column.type)
    is_comparable = {given, wanted} in ({wanted}, {Kind.NUMBER, Kind.INTEGER}, {Kind.DATE, Kind.DATETIME})
    # Casting would round away the very digits that a check must see.
    if is_comparable and kind.is_quantity and not (given is wanted and pa.types.is_float32(model.type)):
        return column
    try:
        if is_comparable:
            return column.cast(model.type)
    except pa.ArrowException:
        pass
    raise InputError(f"{place} has the type {column.type}, but the source's has the type {model.type}.")


def _parsed(cells: pa.ChunkedArray, kind: Kind, place: str) -> pa.ChunkedArray:
    try:
        return text.parse(cells, kind, place)
    except InputError:
        if kind not in (Kind.INTEGER, Kind.DATE):
            raise
    return text.parse(cells, Kind.NUMBER if kind is Kind.INTEGER else Kind.DATETIME, place)


def _with_text_restored(column: pa.ChunkedArray, model: pa.ChunkedArray) -> pa.ChunkedArray:
    """Undo a CSV release's spelling, such as the apostrophe before runnable text."""
    originals = pc.unique(model)
    original = originals.take(pc.index_in(column, as_text(originals)))
    if original.null_count == column.null_count:
        return original
    if not is_text(model.type):
        return column
    column = column.cast(model.type)
    return pc.if_else(pc.is_in(column, originals), column, pc.coalesce(original, column))


def conform_target(target: pa.Table, source: pa.Table, role: str) -> pa.Table:
    """`conform`, unless a column is so unlike the source's that an estimator would take its values for missing."""
    target = conform(target, source, role)
    for field in source.schema:
        known, given = plain(source[field.name]).drop_null(), target[field.name].drop_null()
        place, left_out = f"{role}, column '{field.name}'", "leave the column out, as with data.columns"
        if not len(given) and (1 - len(known) / source.num_rows) ** target.num_rows < _BEYOND_CHANCE:
            raise InputError(f"{place} is empty, unlike the source's. Fill it, or {left_out}.")
        new = 0 if kind_of(field).is_quantity else pc.sum(pc.invert(pc.is_in(given, pc.unique(known)))).as_py()
        if not new:
            continue
        # By Good and Turing, a fresh record has a new value as often as the source's records have a unique one.
        # Pairs count too, since a couple's rows often share a rare one.
        counts = pc.value_counts(known).field("counts").to_numpy()
        expected = counts[counts <= 2].sum() / max(len(known), 1)
        found = f"{place}: {new:,} values are not in the source"
        if len(known) and new > _FEW + (2 * expected + _RARE) * len(given):
            raise InputError(f"{found}. Spell them as the source does, or {left_out}.")
        warn(f"{found}, so count as missing.")
    return target
