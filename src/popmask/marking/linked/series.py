"""A child table as series: each parent's rows in order, beside their ancestors' columns, and in stretches."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from popmask.marking.linked.tree import Linked
from popmask.tables.hashes import are_among, combined
from popmask.tables.rare import FEWEST_RECORDS


def in_order(linked: Linked) -> Linked:
    """With each parent's rows together, in order of time if they have one."""
    return linked.take(np.arange(len(linked[linked.root])))


def positions_of(owners: np.ndarray) -> np.ndarray:
    """How many siblings come before each row. The rows must be in order."""
    return np.asarray(np.arange(len(owners)) - np.searchsorted(owners, owners))


def count_title(child: str) -> str:
    return f"{child} (count)"


def titled(linked: Linked, name: str) -> pa.Table:
    """A table's columns as `TABLE.COLUMN`, and its numbers of children."""
    rows, children = linked[name].rows, linked.children(name)
    fields = [field.with_name(f"{name}.{field.name}") for field in rows.schema]
    fields += [pa.field(count_title(child), pa.int64()) for child in children]
    return pa.table([*rows.columns, *map(linked.counts, children)], pa.schema(fields))


def beside(*tables: pa.Table) -> pa.Table:
    fields = [field for table in tables for field in table.schema]
    return pa.table([column for table in tables for column in table.columns], pa.schema(fields))


def of_ancestors(linked: Linked, name: str, rows: np.ndarray) -> pa.Table:
    """For these rows of a table, the titled columns of all their ancestors."""
    parent, owners = linked[name].parent, linked[name].owners[rows]
    return beside(titled(linked, parent).take(owners), of_ancestors(linked, parent, owners)) if parent else beside()


def holders(values: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct values, each row's position among them, and how many units have each."""
    distinct, index = np.unique(values, return_inverse=True)
    pairs = np.sort(units * len(distinct) + index)
    return distinct, index, np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] % max(len(distinct), 1))


def stretches(hashes: np.ndarray, owners: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """A hash of every run of so many siblings, and the row at which it ends."""
    ends = np.flatnonzero(positions_of(owners) >= length - 1)
    return combined((hashes[ends - back] for back in range(length)), len(ends)), ends


@dataclass(frozen=True)
class RareHashes:
    """The hashes that fewer than three units have."""

    hashes: np.ndarray
    by_chance: np.ndarray
    """For each source row, whether its hash would be among them without its own unit. Fresh units match so often."""

    @classmethod
    def of(cls, hashes: np.ndarray, units: np.ndarray) -> "RareHashes":
        distinct, index, held = holders(hashes, units)
        return cls(distinct[held < FEWEST_RECORDS], ((held > 1) & (held <= FEWEST_RECORDS))[index])

    def matched_by(self, hashes: np.ndarray) -> np.ndarray:
        return are_among(hashes, self.hashes)
