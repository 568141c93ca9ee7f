"""Labels in a history that point to a value on the other side of the marking, as a pregnancy does to a sex.

A history's usual summaries have only its commonest labels. A pointer pools all those that tell, however rare.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import special

from popmask.marking.linked.tree import Linked
from popmask.metrics.features import bins
from popmask.metrics.prediction import EXACT
from popmask.tables.encode import Encoded
from popmask.tables.hashes import value_hashes
from popmask.tables.kinds import Kind, kind_of

POINTER = " (telling label)"
_MOST_CLASSES, _BANDS = 200, 4
_FEWEST_HOLDERS = 5
_FALSE_DISCOVERIES = 0.01


@dataclass(frozen=True)
class Pointer:
    table: str
    column: str
    labels: np.ndarray
    """The hashes of those that tell, the most telling first."""
    targets: np.ndarray
    """A code for what each points to, and for whether it is certain."""

    def __call__(self, linked: Linked, anchor: str) -> pa.Array:
        """For each row of the anchor, the target of its most telling label."""
        places = pd.Index(self.labels).get_indexer(pd.Index(value_hashes(linked[self.table].rows[self.column])))
        best = np.full(len(linked[anchor]), len(self.labels))
        np.minimum.at(best, linked.ancestors(self.table, anchor)[places >= 0], places[places >= 0])
        return pa.array([*map("to {}".format, self.targets), "to any"]).take(best)


def classes_of(variables: Encoded) -> dict[str, np.ndarray]:
    """Each variable's values as codes, with an amount in bands."""
    found = {}
    for name, values, nominal in variables.variables():
        codes, distinct = pd.factorize(values, sort=True, use_na_sentinel=False)
        is_few = len(distinct) <= (_MOST_CLASSES if nominal else 3 * _BANDS)
        found[name] = codes if is_few else bins(values, nominal, _MOST_CLASSES if nominal else _BANDS)
    return found


def pointers_in(
    linked: Linked, anchor: str, table: str, column: str, others: Mapping[str, np.ndarray]
) -> list[Pointer]:
    """One, if any label of the column goes with a class of the others beyond chance."""
    owners, values = linked.ancestors(table, anchor), linked[table].rows.select([column])
    rows = np.flatnonzero(np.isin(owners, linked.some_rows(anchor)))
    held = pd.DataFrame({"label": value_hashes(values[0].take(rows)), "owner": owners[rows]}).drop_duplicates()
    is_measured = kind_of(values.field(0)) in (Kind.NUMBER, Kind.DATE, Kind.DATETIME)
    if is_measured and held["label"].nunique() > _MOST_CLASSES:
        return []
    held = held[held.groupby("label")["owner"].transform("size") >= _FEWEST_HOLDERS]
    if held.empty or not others:
        return []
    cells = pd.concat(_cells(held, others), ignore_index=True).sort_values("p", kind="stable")
    # Benjamini and Hochberg's rule, so that many rare labels count together.
    tests = held["label"].nunique() * sum(len(np.unique(classes)) for classes in others.values())
    found = np.flatnonzero(cells["p"] <= _FALSE_DISCOVERIES * np.arange(1, len(cells) + 1) / tests)
    if not len(found):
        return []
    best = cells[: found[-1] + 1].sort_values(["is_certain", "told"], ascending=False).drop_duplicates("label")
    targets = best.groupby(["variable", "value", "is_certain"]).ngroup()
    return [Pointer(table, column, best["label"].to_numpy(), targets.to_numpy())]


def _cells(held: pd.DataFrame, others: Mapping[str, np.ndarray]) -> Iterator[pd.DataFrame]:
    """Each label with each class that its holders have more often than others who have a history."""
    owners = held["owner"].to_numpy()
    for name, classes in others.items():
        cells = held.assign(value=classes[owners]).groupby(["label", "value"]).size().reset_index(name="count")
        holders = cells.groupby("label")["count"].transform("sum")
        # Whoever has more rows holds more labels, which the number of rows tells already.
        usual, share = (np.bincount(classes[owners]) / len(owners))[cells["value"]], cells["count"] / holders
        p = special.bdtrc(cells["count"] - 1, holders, usual)
        told = special.rel_entr(share, usual) + special.rel_entr(1 - share, 1 - usual)
        is_certain = 1 - share < (1 - EXACT) * (1 - usual)
        yield cells.assign(variable=name, p=p, told=told, is_certain=is_certain)[p < _FALSE_DISCOVERIES]
