"""Confidential linked tables with their marking, as the one joined table that is screened, swapped and judged.

All that is marked belongs to one table, the anchor: its own columns, and the histories in its child tables. The joined
table has a row for each of the anchor's, so a pairing of those rows says how to mask the whole tree.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError, quoted, require_columns
from popmask.marking.linked.joined import Join
from popmask.marking.linked.keys import Keys, with_new_keys, without_keys
from popmask.marking.linked.pointers import POINTER, Pointer, classes_of, pointers_in
from popmask.marking.linked.tree import Linked
from popmask.marking.pairing import Origins
from popmask.marking.spec import MarkingSpec
from popmask.tables.conform import conform
from popmask.tables.encode import Encoder
from popmask.tables.hashes import value_hashes
from popmask.tables.kinds import replace_column
from popmask.tables.labels import reason_columns
from popmask.tables.names import all_spelt_as, require_few_enough_to_release, spelt_as


@dataclass(frozen=True, eq=False)
class LinkedSource:
    tables: Mapping[str, pa.Table]
    """With their real keys, and without the columns that were dropped."""
    keys: Mapping[str, Keys]
    spec: MarkingSpec = field(default_factory=MarkingSpec)
    """As the holder wrote it. With nothing marked, the anchor is the root."""
    weight: str | None = None

    @cached_property
    def tree(self) -> Linked:
        return without_keys(self.tables, self.keys)

    @cached_property
    def columns(self) -> dict[str, tuple[str, str]]:
        """The table and the column of each `TABLE.COLUMN`, but for the keys."""
        tables = self.tree.tables
        return {f"{name}.{column}": (name, column) for name in tables for column in tables[name].rows.column_names}

    @cached_property
    def groups(self) -> list[list[str]]:
        """The marked columns and tables. A column takes the reasons why it is missing along."""
        known, reasons = [*self.columns, *self.tree.tables], reason_columns(self.columns)
        reasons |= {reason: name for name, reason in reasons.items()}
        groups = [all_spelt_as(group, known) for group in self.spec.marked_groups]
        for name in chain(*groups):
            if any(name == f"{table}.{key}" for table, link in self.keys.items() for key in link.columns):
                raise InputError(f"marked: '{name}' is a key, and keys are always replaced. Mark a column or a table.")
            if name == self.tree.root:
                raise InputError(f"marked: '{name}' has no parent to be separated from. Mark its columns instead.")
            require_columns([name], known, "marked")
        return [[*group, *(reasons[name] for name in group if name in reasons)] for group in groups]

    @cached_property
    def anchor(self) -> str:
        by_anchor = {self.anchor_of(name): name for name in chain(*self.groups)}
        if len(by_anchor) > 1:
            (first, one), (second, other), *_ = by_anchor.items()
            raise InputError(
                f"marked: '{one}' moves between rows of '{first}', and '{other}' between rows of '{second}'. Mark only "
                "columns of one table, and any of its child tables as a whole."
            )
        return next(iter(by_anchor), self.tree.root)

    def anchor_of(self, name: str) -> str:
        """The table between whose rows a column, or a child table, would move."""
        return self.columns[name][0] if name in self.columns else str(self.tree[name].parent)

    @cached_property
    def marked(self) -> set[str]:
        """Every column and table that moves, with all that lies in a marked table."""
        return {inner for name in chain(*self.groups) for inner in self.contents(name)}

    def conformed(self, tables: Mapping[str, pa.Table]) -> dict[str, pa.Table]:
        """A release's tables with the source's types. Its keys may have any, and one that nothing refers to may go."""
        if set(tables) != set(self.tables):
            raise InputError(f"The release must have the tables {quoted(self.tables)}, and no other.")
        found = {}
        for name, link in self.keys.items():
            table, title = tables[name], f"The release's '{name}'"
            needed = [link.foreign_key, link.key if self.tree.children(name) else None]
            require_columns(filter(None, needed), table.column_names, title)
            keys = table.select([key for key in link.columns if key in table.column_names])
            rows = conform(table.drop_columns(keys.column_names), self.tree[name].rows, title)
            found[name] = pa.table([*keys.columns, *rows.columns], pa.schema([*keys.schema, *rows.schema]))
        return found

    def tree_of(self, conformed: Mapping[str, pa.Table]) -> Linked:
        """A release as a tree. Any fault in its keys is an `InputError`."""
        keys = {
            name: link if link.key in conformed[name].column_names else replace(link, key=None)
            for name, link in self.keys.items()
        }
        return without_keys(conformed, keys)

    def joined(self, tree: Linked) -> pa.Table:
        """The source or a release as one table. A summary that never varies in the source is left out."""
        return self._with_pointers(self._join(tree), tree).select(self.table.column_names)

    @cached_property
    def table(self) -> pa.Table:
        """The source, joined."""
        whole = self._with_pointers(self._summarised, self.tree)
        names = [name for name in whole.column_names if name in self.columns or _varies(whole[name])]
        require_few_enough_to_release(len(names), "The join of the tables", "Drop some as identifiers.")
        return whole.select(names)

    @cached_property
    def joined_spec(self) -> MarkingSpec:
        """The marking of the joined table."""
        if self.spec.variables or self.spec.inverse or self.spec.map:
            raise InputError("Linked tables take no variables or map. Add the variable to its table, and mark that.")
        if not self.groups:
            names = [*self.columns, *self.tree.descendants(self.tree.root)]
            raise InputError(f"Nothing is marked. Mark at least one of {quoted(names)}.")
        for key, name in [("weight", self.weight), *(("given", name) for name in self.spec.given)]:
            self._require_beside_anchor(name, key)
        groups = [[title for name in group for title in self.titles_of(name)] for group in self.groups]
        if idle := [name for name in chain(*self.groups) if not self.titles_of(name)]:
            raise InputError(f"marked: '{idle[0]}' is alike for every parent, so masking it would hide nothing.")
        marked = groups.pop(0) if self.spec.marked else []
        return self.spec.model_copy(update={"marked": marked, "groups": groups})

    def titles_of(self, name: str) -> list[str]:
        """The columns of the joined table that a marked column or table makes."""
        contents = self.contents(name)
        return [title for title in self.table.column_names if self.origin(title) in contents]

    def origin(self, title: str) -> str:
        """The column that a summary is of, or the table whose rows it counts. Any other name stands as it is."""
        return title if title in self.columns else re.sub(r" \([^()]*\)$", "", title)

    def in_own_words(self, text: str) -> str:
        """A message about the joined table, with the names that its holder knows."""
        for title in (title for title in self.table.column_names if title not in self.columns and title in text):
            origin = self.origin(title)
            words = f"a summary of '{origin}'" if origin in self.columns else f"the number of '{origin}'"
            text = text.replace(f"'{title}'", words)
        text = re.sub(r"(a summary of '[^']+')(, \1)+", r"\1", text)
        return re.sub(r"(^|\. )(a summary|the number) of '", lambda at: f"{at[1]}{at[2].capitalize()} of '", text)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(self.in_own_words(str(error))) from None

    def swapped(self, origins: Origins) -> Linked:
        """The tree after a swap of the joined table."""
        tree, places = self.tree, np.argsort(origins.takers)
        for name in dict.fromkeys(chain(*self.groups)):
            donors = origins.donors[self.titles_of(name)[0]][places]
            if name in self.columns:
                anchor, column = tree[self.anchor], self.columns[name][1]
                rows = replace_column(anchor.rows, column, anchor.rows[column].take(donors))
                tree = tree.having(self.anchor, replace(anchor, rows=rows))
            else:
                tree = tree.with_histories_of(name, donors)
        return tree

    def released(self, tree: Linked, rng: np.random.Generator) -> dict[str, pa.Table]:
        """The tables to publish: in random order, and with new keys."""
        tables = with_new_keys(tree.in_random_order(rng), self.tables, self.keys, rng)
        return {name: tables[name] for name in self.tables}

    def as_marked(self, titles: Iterable[str]) -> list[str] | None:
        """The marked names, with what would mark these too. None if one of them lies outside the anchor."""
        names = [*chain(*self.spec.marked_groups)]
        for origin in map(self.origin, titles):
            lineage = self.tree.lineage(self.columns[origin][0] if origin in self.columns else origin)
            if self.anchor not in lineage or origin == self.anchor:
                return None
            names.append(origin if lineage[0] == self.anchor else lineage[lineage.index(self.anchor) - 1])
        return list(dict.fromkeys(names))

    @cached_property
    def _join(self) -> Join:
        return Join(self.tree, self.anchor, self.marked)

    @cached_property
    def _summarised(self) -> pa.Table:
        return self._join(self.tree)

    @cached_property
    def _pointers(self) -> list[Pointer]:
        tree, whole, below = self.tree, self._summarised, self.tree.descendants(self.anchor)
        if not (self.marked and below):
            return []
        classes, found = classes_of(Encoder(whole).encode(whole).varying()), list[Pointer]()
        for name in below:
            others = {title: own for title, own in classes.items() if self.are_parted(name, self.origin(title))}
            found += pointers_in(tree, self.anchor, name, others)
        return found

    def _with_pointers(self, whole: pa.Table, tree: Linked) -> pa.Table:
        for pointer in self._pointers:
            whole = whole.append_column(f"{pointer.table}.{pointer.column}{POINTER}", pointer(tree, self.anchor))
        return whole

    def are_parted(self, one: str, other: str) -> bool:
        """Whether masking separates two columns or tables."""
        return self._group_of.get(one) != self._group_of.get(other)

    @cached_property
    def _group_of(self) -> dict[str, int]:
        return {inner: at for at, group in enumerate(self.groups) for name in group for inner in self.contents(name)}

    def contents(self, name: str) -> set[str]:
        """A column, or a table with its columns and descendants."""
        if name in self.columns:
            return {name}
        tables = {name, *self.tree.descendants(name)}
        return tables | {title for title, (table, _) in self.columns.items() if table in tables}

    def _require_beside_anchor(self, name: str | None, key: str) -> None:
        if name is None:
            return
        require_columns([name := spelt_as(name, self.columns)], self.columns, key)
        lineage = self.tree.lineage(self.anchor)
        if self.columns[name][0] not in lineage:
            raise InputError(
                f"{key}: '{name}' has no single value for a row of '{self.anchor}', between which the marked values "
                f"move. Give a column of {quoted(lineage)}."
            )


def _varies(column: pa.ChunkedArray) -> bool:
    hashes = value_hashes(column)
    return bool((hashes != hashes[0]).any())
