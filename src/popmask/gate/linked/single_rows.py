"""Proxies in single rows of a history, such as a salary among a person's payments, which its summaries drown."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.gate.remedies import Problem
from popmask.marking.linked.source import LinkedSource
from popmask.marking.linked.tree import Linked
from popmask.metrics.prediction import GIVEN_BACK
from popmask.tables.hashes import MISSING, combined, value_hashes
from popmask.tables.kinds import kind_of, to_numbers

_FEWEST_OWNERS, _FEW_OWNERS = 30, 0.05
_UNCOMMON, _MANY_VALUES = 0.02, 50
_BEYOND_CHANCE = 10


@dataclass(frozen=True)
class _Column:
    """Its values, each with the owner that it belongs to."""

    name: str
    table: str
    is_history: bool
    owners: np.ndarray
    hashes: np.ndarray
    amounts: np.ndarray | None

    @cached_property
    def is_varied(self) -> bool:
        return len(np.unique(self.hashes)) >= _MANY_VALUES

    @cached_property
    def uncommon(self) -> tuple[np.ndarray, np.ndarray]:
        codes = pd.factorize(self.hashes)[0]
        rows = (np.bincount(codes)[codes] < max(_UNCOMMON * len(codes), 2)) & (self.hashes != MISSING)
        return self.owners[rows], self.hashes[rows]


def in_single_rows(source: LinkedSource) -> Iterator[Problem]:
    for level in source.tree.lineage(source.anchor):
        yield from _in_histories_of(source, level)


def _in_histories_of(source: LinkedSource, level: str) -> Iterator[Problem]:
    owners = source.tree.some_rows(level)
    columns, fewest = list(_columns(source.tree, level, owners)), max(_FEWEST_OWNERS, _FEW_OWNERS * len(owners))
    for pair in combinations([column for column in columns if column.is_varied], 2):
        own, history = sorted(pair, key=lambda column: column.is_history)
        if not (history.is_history and source.are_parted(own.name, history.name)):
            continue
        free, marked = sorted((column.name for column in pair), key=lambda name: name in source.marked)
        if (found := _sharing(own, history, len(owners))) >= fewest:
            finding = f"'{free}' and the marked '{marked}' have a value in common"
        else:
            kinds = [column for column in columns if column.table == history.table and not column.is_varied]
            found, kind = max(((_following(own, history, kind), kind.name) for kind in kinds), default=(0, ""))
            finding = f"In rows of one '{kind}', '{free}' follows the marked '{marked}'"
        if found >= fewest:
            yield Problem(f"{finding} for {found / len(owners):.0%} of '{level}'.", marked, [free])


def _columns(tree: Linked, level: str, owners: np.ndarray) -> Iterator[_Column]:
    """Those of a table, its ancestors and its descendants. Owners are numbered by their place in the sample."""
    places = np.full(len(tree[level]), -1)
    places[owners] = np.arange(len(owners))
    for name in [*tree.lineage(level), *tree.descendants(level)]:
        if is_history := name not in tree.lineage(level):
            own = places[tree.ancestors(name, level)]
            rows, own = np.flatnonzero(own >= 0), own[own >= 0]
        else:
            rows, own = tree.ancestors(level, name)[owners], places[owners]
        for field in tree[name].rows.schema:
            values: pa.ChunkedArray = tree[name].rows[field.name].take(rows)
            amounts = to_numbers(values) if kind_of(field).is_quantity else None
            yield _Column(f"{name}.{field.name}", name, is_history, own, value_hashes(values), amounts)


def _sharing(one: _Column, other: _Column, count: int) -> int:
    """How many owners have an uncommon value in both columns, or 0 if a stranger's values would match as well."""
    (owners, values), (holders, held) = one.uncommon, other.uncommon
    pairs = pd.Index(combined([holders.astype(np.uint64), held], len(held))).unique()
    real, *by_chance = (
        pairs.get_indexer(pd.Index(combined([((owners + shift) % count).astype(np.uint64), values], len(values)))) >= 0
        for shift in range(4)
    )
    return len(np.unique(owners[real])) * bool(real.sum() >= _BEYOND_CHANCE * np.sum(by_chance) / len(by_chance))


def _following(own: _Column, history: _Column, kind: _Column) -> int:
    """How many owners have a kind of row in which the amount rises or falls with their own."""
    if own.is_history or own.amounts is None or history.amounts is None:
        return 0
    rows = pd.DataFrame({"kind": kind.hashes, "owner": history.owners, "amount": history.amounts})
    rows = rows.assign(own=own.amounts[history.owners]).dropna().drop_duplicates(["kind", "owner"])
    found = [
        alike["owner"].to_numpy()
        for _, alike in rows.groupby("kind")
        # Zeros on both sides would agree, and tell no amount.
        if min(alike["own"].nunique(), alike["amount"].nunique()) >= _FEWEST_OWNERS
        and (untied := alike.drop_duplicates("own"))["own"].corr(untied["amount"], "spearman") ** 2 > GIVEN_BACK
    ]
    return len(np.unique(np.concatenate(found))) if found else 0
