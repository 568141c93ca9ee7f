"""The keys that link tables: checking and removing the real ones, and giving a release new ones."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError, quoted, require_columns, suggestion
from popmask.marking.linked.tree import Linked, LinkedTable
from popmask.marking.structure.ids import fresh_ids
from popmask.tables.kinds import kind_of, plain
from popmask.tables.names import spelt_as

_LONGEST_SERIAL = 18


@dataclass(frozen=True)
class Keys:
    """How one table is linked."""

    key: str | None = None
    parent: str | None = None
    foreign_key: str | None = None
    time: str | None = None
    references: tuple[str, ...] = ()
    """Further columns that a database declares as keys."""

    @property
    def columns(self) -> list[str]:
        """Those that a release gets new values for."""
        return list(dict.fromkeys(filter(None, (self.key, self.foreign_key))))

    def spelt_as(self, columns: Collection[str]) -> "Keys":
        key, foreign_key, time = (name and spelt_as(name, columns) for name in (self.key, self.foreign_key, self.time))
        return replace(self, key=key, foreign_key=foreign_key, time=time)


def column_named(name: str, columns: Mapping[str, Collection[str]], key: str) -> tuple[str, str]:
    """The table and the column that `TABLE.COLUMN` names. Either may hold a dot itself."""
    known = {f"{table}.{column}": (table, column) for table in columns for column in columns[table]}
    require_columns([name], known, key)
    return known[name]


def with_defaults(tables: Mapping[str, pa.Table], keys: Mapping[str, Keys]) -> dict[str, Keys]:
    """A table's key is by default its unique column `id` or `visit_id`, and a child's time its one column of dates."""
    completed = {}
    for name, link in keys.items():
        table = tables[name].drop_columns(
            [column for column in tables[name].column_names if column == link.foreign_key]
        )
        ids = [column for column in table.column_names if re.fullmatch(rf"({re.escape(name)}?_?)?id", column, re.I)]
        unique = [column for column in ids if pc.count_distinct(plain(table[column])).as_py() == table.num_rows]
        is_parent = any(other.parent == name for other in keys.values())
        ids = unique or ids * is_parent  # which must have a key, so its duplicates are the fault to report
        dates = [field.name for field in table.schema if link.parent and pa.types.is_temporal(field.type)]
        time = link.time or (dates[0] if len(dates) == 1 else None)
        completed[name] = replace(link, key=link.key or next(iter(ids), None), time=time)
    return completed


def without_keys(tables: Mapping[str, pa.Table], keys: Mapping[str, Keys]) -> Linked:
    """The tables as a tree, with their rows as they stand. Any fault in the keys is an `InputError`."""
    found = {}
    for name in _from_the_root(keys):
        table, link = tables[name], keys[name]
        require_columns(filter(None, (link.key, link.foreign_key, link.time)), table.column_names, f"'{name}'")
        if link.key:
            _require_unique(table[link.key], f"{name}.{link.key}")
        if link.time and not kind_of(table.field(link.time)).is_quantity:
            raise InputError(f"'{name}.{link.time}' holds neither dates nor numbers, so it cannot order a series.")
        owners = np.zeros(table.num_rows, np.int64)
        if link.parent:
            key = keys[link.parent].key
            if not (key and link.foreign_key):
                raise InputError(f"'{name}' needs a foreign key, and its parent '{link.parent}' a key.")
            owners = _positions(
                table[link.foreign_key], tables[link.parent][key], f"{name}.{link.foreign_key}", f"{link.parent}.{key}"
            )
        rows = table.drop_columns(link.columns)
        found[name] = LinkedTable(rows, owners, link.parent, link.time)
    return Linked(found)


def with_new_keys(
    linked: Linked, source: Mapping[str, pa.Table], keys: Mapping[str, Keys], rng: np.random.Generator
) -> dict[str, pa.Table]:
    """The tables with the source's columns, and keys in the pattern of its keys, none of which is real."""
    tables: dict[str, pa.Table] = {}
    for name, table in linked.tables.items():
        link, real = keys[name], source[name]
        columns = dict(zip(table.rows.column_names, table.rows.columns, strict=True))
        if link.key and link.key != link.foreign_key:
            columns[link.key] = _new_keys(real.select([link.key]), len(table), rng)
        if link.parent and link.foreign_key:
            columns[link.foreign_key] = tables[link.parent][keys[link.parent].key].take(table.owners)
        fields = [field.with_type(columns[field.name].type) for field in real.schema if field.name in columns]
        tables[name] = pa.table([columns[field.name] for field in fields], pa.schema(fields))
    return tables


def spelt_keys(keys: pa.ChunkedArray) -> pa.ChunkedArray:
    """As text, so that keys of different types can be compared."""
    return plain(keys).cast(pa.string())


def _new_keys(real: pa.Table, count: int, rng: np.random.Generator) -> pa.ChunkedArray:
    try:
        return fresh_ids(real.field(0), real[0])(pa.table({"": np.arange(count)}), rng)[real.field(0).name]
    except InputError:  # they are too few to show a pattern, or of a type that has none
        digits = (len(key) for key in spelt_keys(real[0]).to_pylist() if key.isdigit())
        start = 10 ** max((length for length in digits if length < _LONGEST_SERIAL), default=0)
        return pa.chunked_array([start + np.arange(count)])


def _from_the_root(keys: Mapping[str, Keys]) -> list[str]:
    for name, link in keys.items():
        if link.parent is not None and link.parent not in keys:
            raise InputError(f"The parent of '{name}' is not among the tables. {suggestion(link.parent, keys)}")
    try:
        order = list(TopologicalSorter({name: filter(None, [keys[name].parent]) for name in keys}).static_order())
    except CycleError as error:
        raise InputError(
            f"The links make a cycle of {quoted(error.args[1][1:])}. One table must have no parent: "
            "remove a link, or name each child's parent where a database declares them."
        ) from None
    roots = [name for name in order if keys[name].parent is None]
    if len(roots) > 1:
        raise InputError(f"{quoted(roots)} have no parent, and only one table may have none. Link the others.")
    return order


def _require_unique(key: pa.ChunkedArray, title: str) -> None:
    if key.null_count:
        raise InputError(f"The key '{title}' is missing in {key.null_count:,} row(s).")
    repeats = np.flatnonzero(pc.index_in(plain(key), plain(key)).to_numpy() != np.arange(len(key)))
    if len(repeats):
        raise InputError(f"The key '{title}' has {len(repeats):,} duplicate(s), the first in row {repeats[0] + 1:,}.")


def _positions(foreign_key: pa.ChunkedArray, key: pa.ChunkedArray, title: str, key_title: str) -> np.ndarray:
    try:
        positions = pc.index_in(plain(foreign_key).cast(plain(key).type), plain(key)).fill_null(-1).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(f"'{title}' is of another type than '{key_title}', so they cannot be matched.") from None
    if len(orphans := np.flatnonzero(positions < 0)):
        raise InputError(
            f"'{title}' has {len(orphans):,} orphan(s), with no match in '{key_title}'. The first is in row "
            f"{orphans[0] + 1:,}. Add their parents, or leave those rows out."
        )
    return np.asarray(positions, np.int64)
