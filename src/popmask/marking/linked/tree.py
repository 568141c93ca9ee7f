"""Linked tables without their keys: a row knows its parent's row by position alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from popmask.tables.kinds import to_numbers

_STUDIED_ROWS, _FEWEST_STUDIED = 50_000, 300


@dataclass(frozen=True, eq=False)
class LinkedTable:
    rows: pa.Table
    """It may have no column, so count its rows with `len`."""
    owners: np.ndarray
    """For each row, the position of its parent's row. In the root, zeros."""
    parent: str | None = None
    time: str | None = None
    """The column that puts one parent's rows in order, if they are a series."""

    def __len__(self) -> int:
        return len(self.owners)

    @property
    def times(self) -> np.ndarray:
        return to_numbers(self.rows[self.time]) if self.time else np.zeros(len(self))

    def take(self, positions: np.ndarray) -> "LinkedTable":
        rows = self.rows.take(positions) if self.rows.num_columns else self.rows
        return replace(self, rows=rows, owners=self.owners[positions])


@dataclass(frozen=True, eq=False)
class Linked:
    """A tree of tables. A row of the root, with all that descends from it, is a unit."""

    tables: Mapping[str, LinkedTable]
    """By name, each after its parent."""

    def __getitem__(self, name: str) -> LinkedTable:
        return self.tables[name]

    @property
    def root(self) -> str:
        return next(iter(self.tables))

    def children(self, name: str) -> list[str]:
        return [child for child, table in self.tables.items() if table.parent == name]

    def descendants(self, name: str) -> list[str]:
        return [below for child in self.children(name) for below in (child, *self.descendants(child))]

    def counts(self, child: str) -> np.ndarray:
        """How many rows of the child each row of its parent has."""
        return np.bincount(self[child].owners, minlength=len(self[str(self[child].parent)]))

    def units(self, name: str) -> np.ndarray:
        """For each row of the table, the row of the root that it descends from."""
        return self.ancestors(name, self.root)

    def lineage(self, name: str) -> list[str]:
        """The table, its parent, and so on up to the root."""
        parent = self[name].parent
        return [name] if parent is None else [name, *self.lineage(parent)]

    def ancestors(self, name: str, ancestor: str) -> np.ndarray:
        """For each row of the table, the row that it descends from in a table of its lineage."""
        table = self[name]
        return np.arange(len(table)) if name == ancestor else self.ancestors(str(table.parent), ancestor)[table.owners]

    def some_rows(self, name: str) -> np.ndarray:
        """Enough to study, with their descendants, in an order that is random but always the same."""
        largest = max(len(self[table]) for table in (name, *self.descendants(name)))
        count = max(len(self[name]) * _STUDIED_ROWS // largest, _FEWEST_STUDIED)
        return np.random.default_rng(0).permutation(len(self[name]))[:count]

    def having(self, name: str, table: LinkedTable) -> "Linked":
        return Linked({**self.tables, name: table})

    def with_histories_of(self, child: str, donors: np.ndarray) -> "Linked":
        """Each row of the child's parent with its donor's rows of the child, and their descendants."""
        table = self[child]
        order = np.argsort(table.owners, kind="stable")
        starts, ends = (np.searchsorted(table.owners[order], donors, side) for side in ("left", "right"))
        owners = np.repeat(np.arange(len(donors)), ends - starts)
        rows = order[(ends - np.cumsum(ends - starts))[owners] + np.arange(len(owners))]
        linked = self.having(child, replace(table.take(rows), owners=owners))
        for below in self.children(child):
            linked = linked.with_histories_of(below, rows)
        return linked

    def take(self, units: np.ndarray) -> "Linked":
        """These rows of the root, each at most once, with their descendants."""
        return self._arranged(units, None)

    def in_random_order(self, rng: np.random.Generator) -> "Linked":
        """With the root shuffled, and each parent's rows together: in order of time, and otherwise shuffled too."""
        return self._arranged(rng.permutation(len(self[self.root])), rng)

    def _arranged(self, units: np.ndarray, rng: np.random.Generator | None) -> "Linked":
        tables, places = dict[str, LinkedTable](), dict[str, np.ndarray]()
        for name, table in self.tables.items():
            kept, moved = units, table
            if table.parent is not None:
                moved = replace(table, owners=places[table.parent][table.owners])
                ties = np.arange(len(table)) if rng is None else rng.permutation(len(table))
                kept = np.lexsort((ties, table.times, moved.owners))
                kept = kept[moved.owners[kept] >= 0]
            tables[name], places[name] = moved.take(kept), np.full(len(table), -1)
            places[name][kept] = np.arange(len(kept))
        return Linked(tables)
