"""Linked tables joined into one, with a row for each row of one of them, so that what judges a table can judge them.

A row has its own columns and its ancestors', and summaries of every history that it or an ancestor has.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popmask.marking.linked.tree import Linked, LinkedTable
from popmask.tables.hashes import row_hashes
from popmask.tables.kinds import kind_of, missing_mask, plain, to_numbers

_LEVELS = 6


@dataclass(frozen=True)
class Join:
    source: Linked
    """It settles which summaries there are, so that a release gets the same."""
    anchor: str
    """The table whose rows the joined table has, in their order."""
    marked: Collection[str] = ()
    """Columns, as `TABLE.COLUMN`, and whole tables. They are left out of what is said of a row's siblings."""

    def __call__(self, linked: Linked) -> pa.Table:
        name, rows, columns = self.anchor, np.arange(len(linked[self.anchor])), []
        while True:
            table = linked[name]
            found = [(f.with_name(f"{name}.{f.name}"), table.rows[f.name]) for f in table.rows.schema]
            for child in linked.children(name):
                summaries = self.history(linked, child, () if name == self.anchor else self.marked)
                found += [(pa.field(title, column.type), column) for title, column in summaries.items()]
            if name == self.anchor:
                found += [(pa.field(title, column.type), column) for title, column in self._neighbours(table).items()]
            columns += [(field, column.take(rows)) for field, column in found]
            if table.parent is None:
                return pa.table([column for _, column in columns], pa.schema(field for field, _ in columns))
            name, rows = table.parent, table.owners[rows]

    def _neighbours(self, table: LinkedTable) -> dict[str, pa.Array]:
        """In a series, the free values of the row before and the row after, such as the next opening balance."""
        shown = [column for column in table.rows.column_names if f"{self.anchor}.{column}" not in self.marked]
        if table.time not in shown:
            return {}
        order, found = np.lexsort((row_hashes(table.rows.select(shown)), table.times, table.owners)), {}
        for what, step in ("previous", 1), ("next", -1):
            others = np.roll(order, step)[np.argsort(order)]
            is_end = table.owners[others] != table.owners
            is_end[order[min(step, 0)]] = True
            for column in (column for column in shown if column != table.time):
                found[f"{self.anchor}.{column} ({what})"] = table.rows[column].take(pa.array(others, mask=is_end))
        return found

    def history(self, linked: Linked, name: str, left_out: Collection[str] = ()) -> dict[str, pa.Array]:
        """Summaries of this table and its descendants, for each row of its parent. None depends on the row order."""
        if name in left_out:
            return {}
        table, counts = linked[name], linked.counts(name)
        shown = [column for column in table.rows.column_names if f"{name}.{column}" not in left_out]
        below = {
            title: column
            for child in linked.children(name)
            for title, column in self.history(linked, child, left_out).items()
        }
        ties = row_hashes(table.rows.select(shown)) if shown else np.zeros(len(table))
        is_series = table.time in shown
        order = np.lexsort((ties, table.times * is_series, table.owners))
        series = _Series(table.owners[order], counts, is_series)
        found = {f"{name} (count)": pa.array(counts)}
        for column in shown:
            real = self.source[name].rows
            summaries = series.of(table.rows[column].take(order), real.select([column]), column == table.time)
            found |= {f"{name}.{column} ({what})": values for what, values in summaries}
        for title, values in below.items():
            found |= {f"{title[:-1]}, {what})": column for what, column in series.of_summary(title, values.take(order))}
        return found


@dataclass(frozen=True)
class _Series:
    """A child's rows, sorted by owner."""

    owners: np.ndarray
    counts: np.ndarray
    is_ordered: bool

    def of(self, column: pa.ChunkedArray, real: pa.Table, is_time: bool) -> Iterator[tuple[str, pa.Array]]:
        if real[0].null_count:
            yield "share missing", self.by_owner(missing_mask(column), "mean")
        if not kind_of(real.field(0)).is_quantity:
            yield from self._of_labels(column.cast(pa.string()), plain(real[0]).cast(pa.string()))
            return
        values = to_numbers(column)
        ends = ["first", "last"] * (self.is_ordered and not is_time)
        yield from ((how, self.by_owner(values, how)) for how in ["mean", "min", "max", *ends])
        if not (is_time or pa.types.is_temporal(column.type)):
            yield "total", self.by_owner(values, "total")
        if self.is_ordered:
            yield "mean step", self._between_neighbours(np.abs(np.diff(values)))

    def of_summary(self, title: str, values: pa.Array) -> Iterator[tuple[str, pa.Array]]:
        """For a summary of each row's own children. A least or a total stays one."""
        if pa.types.is_string(values.type):
            least = pa.table({"owner": self.owners, "label": values}).group_by("owner").aggregate([("label", "min")])
            places = pc.index_in(np.arange(len(self.counts)), least["owner"])
            yield "any one", least["label_min"].take(places).combine_chunks()
            return
        last = re.split(r"\(|, ", title[:-1])[-1]
        how = {"min": "min", "max": "max", "total": "total", "count": "total"}.get(last, "mean")
        yield how, self.by_owner(values.to_numpy(zero_copy_only=False), how)

    def by_owner(self, values: np.ndarray, how: str) -> pa.Array:
        present = pd.Series(values, self.owners, dtype=float).dropna()
        is_sum = how in ("mean", "total")
        found = present.groupby(level=0).agg("count" if is_sum else how).reindex(range(len(self.counts)))
        if is_sum:  # added in rising order, or the last digit would vary with the order of the rows
            present = present.sort_values()
            totals = np.bincount(present.index, present, len(self.counts))
            found = totals / (found if how == "mean" else found.clip(upper=1))
        return pa.array(found, pa.float64(), from_pandas=True)

    def _of_labels(self, labels: pa.ChunkedArray, real: pa.ChunkedArray) -> Iterator[tuple[str, pa.Array]]:
        levels = pa.table({"level": real.drop_null()}).group_by("level").aggregate([([], "count_all")])
        levels = levels.sort_by([("count_all", "descending"), ("level", "ascending")])["level"]
        codes = pc.index_in(labels, levels).fill_null(-1).to_numpy()
        # Titles reach logs and Prefect, so they number the levels and do not quote them.
        for level in range(min(len(levels), _LEVELS) if len(levels) > 2 else len(levels) - 1):
            yield f"share of level {level + 1}", self.by_owner(codes == level, "mean")
        if len(levels) > _LEVELS or self.is_ordered:
            starts = pa.array(np.cumsum(self.counts) - self.counts, mask=self.counts == 0)
            yield "first" if self.is_ordered else "any one", labels.take(starts).combine_chunks()
        if self.is_ordered:
            yield "share of changes", self._between_neighbours(np.diff(codes) != 0)

    def _between_neighbours(self, steps: np.ndarray) -> pa.Array:
        within = np.where(np.diff(self.owners) == 0, steps, np.nan)
        return self.by_owner(np.append(within, np.nan)[: len(self.owners)], "mean")
