"""Linked tables as Python gives and takes them: a dict of frames, with columns named as `TABLE.COLUMN`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.marking.linked.keys import Keys, column_named, with_defaults
from popmask.tables.frames import from_frame, require_finite, to_frame, to_frame_like
from popmask.tables.kinds import plain

Frames = Mapping[str, pd.DataFrame]


def tables_of(frames: Frames, title: str) -> dict[str, pa.Table]:
    if not (frames and all(isinstance(name, str) for name in frames)):
        raise InputError(f"{title} must give each table a name, as in {{'people': frame}}.")
    tables = {name: from_frame(frame, f"{title}'s '{name}'") for name, frame in frames.items()}
    for name, table in tables.items():
        require_finite(table, f"{title}'s '{name}'")
    return tables


def frames_like(tables: Mapping[str, pa.Table], frames: Frames, keys: Mapping[str, Keys]) -> dict[str, pd.DataFrame]:
    """With the frames' labels and dtypes. New keys take neither categories, which list real ones, nor too few bits."""
    found = {}
    for name, table in tables.items():
        template = frames[name].iloc[:0].loc[:, [str(label) in table.column_names for label in frames[name].columns]]
        for key in keys[name].columns:
            template.isetitem(
                table.column_names.index(key), to_frame(pa.table({key: plain(table[key])}))[key].array[:0]
            )
        found[name] = to_frame_like(table, template)
    return found


def keys_of(
    tables: Mapping[str, pa.Table], links: Mapping[str, str], times: str | Sequence[str] = ()
) -> dict[str, Keys]:
    """`links` maps each foreign key to its parent's key, and `times` are the columns that order series."""
    keys = dict.fromkeys(tables, Keys())
    columns: dict[str, Collection[str]] = {name: table.column_names for name, table in tables.items()}
    for pair in links.items():
        (child, foreign_key), (parent, key) = (column_named(name, columns, "links") for name in pair)
        if keys[child].parent or keys[parent].key not in (None, key):
            raise InputError(f"links: '{child}' can have only one parent, and '{parent}' only one key.")
        keys[child] = replace(keys[child], parent=parent, foreign_key=foreign_key)
        keys[parent] = replace(keys[parent], key=key)
    for name, time in (column_named(name, columns, "times") for name in ([times] if isinstance(times, str) else times)):
        keys[name] = replace(keys[name], time=time)
    return with_defaults(tables, keys)
