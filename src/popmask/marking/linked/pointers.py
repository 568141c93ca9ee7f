"""Labels in a history that point to a value on the other side of the marking, as a pregnancy does to a sex.

A history's usual summaries have only its commonest labels. A pointer pools all those that tell, however rare.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import special

from popmask.marking.linked.tree import Linked
from popmask.metrics.features import bins
from popmask.metrics.prediction import EXACT
from popmask.tables.encode import Encoded
from popmask.tables.hashes import row_hashes, value_hashes
from popmask.tables.kinds import Kind, kind_of

POINTER = " (telling label)"
_MOST_CLASSES, _BANDS = 200, 4
_FEWEST_HOLDERS = 5
_FALSE_DISCOVERIES = _SELDOM = 0.01


@dataclass(frozen=True)
class Pointer:
    table: str
    column: str
    questions: Sequence[str]
    labels: np.ndarray
    """The hashes of those that tell, the most telling first."""
    targets: np.ndarray
    """A code for what each points to, and for whether it is certain."""

    def __call__(self, linked: Linked, anchor: str) -> pa.Array:
        """For each row of the anchor, the target of its most telling label."""
        held = _held(linked[self.table].rows, linked.ancestors(self.table, anchor), self.column, self.questions)
        places = pd.Index(self.labels).get_indexer(pd.Index(held["label"]))
        best = np.full(len(linked[anchor]), len(self.labels))
        np.minimum.at(best, held["owner"].to_numpy()[places >= 0], places[places >= 0])
        return pa.array([*map("to {}".format, self.targets), "to any"]).take(best)


def classes_of(variables: Encoded) -> dict[str, np.ndarray]:
    """Each variable's values as codes, with an amount in bands."""
    found = {}
    for name, values, nominal in variables.variables():
        codes, distinct = pd.factorize(values, sort=True, use_na_sentinel=False)
        is_few = len(distinct) <= (_MOST_CLASSES if nominal else 3 * _BANDS)
        found[name] = codes if is_few else bins(values, nominal, _MOST_CLASSES if nominal else _BANDS)
    return found


def pointers_in(linked: Linked, anchor: str, name: str, others: Mapping[str, np.ndarray]) -> Iterator[Pointer]:
    """For each column of a table in which a label goes with a class of the others beyond chance."""
    owners = linked.ancestors(name, anchor)
    table = linked[name].take(studied := np.flatnonzero(np.isin(owners, linked.some_rows(anchor))))
    hashes = {column: value_hashes(table.rows[column]) for column in table.rows.column_names}
    few = [column for column, own in hashes.items() if len(np.unique(own)) <= _MOST_CLASSES]
    has_siblings = len(np.unique(table.owners)) < len(table) / 2
    questions = [
        column
        for column in few
        if has_siblings and pd.DataFrame({0: table.owners, 1: hashes[column]}).duplicated().mean() < _SELDOM
    ]
    for field in table.rows.schema if others else ():
        if field.name in few or kind_of(field) in (Kind.CATEGORY, Kind.INTEGER):
            asked = [question for question in questions if question != field.name]
            best = _telling(_held(table.rows, owners[studied], field.name, asked).drop_duplicates(), others)
            if best is not None:
                targets = best.groupby(["variable", "value", "is_certain"]).ngroup()
                yield Pointer(name, field.name, asked, best["label"].to_numpy(), targets.to_numpy())


def _held(rows: pa.Table, owners: np.ndarray, column: str, questions: Sequence[str]) -> pd.DataFrame:
    """Each label with its owner: alone, and as an answer to each column that does not repeat among siblings."""
    labels = [row_hashes(rows.select(names)) for names in ([column], *([question, column] for question in questions))]
    return pd.DataFrame({"label": np.concatenate(labels), "owner": np.tile(owners, len(labels))})


def _telling(held: pd.DataFrame, others: Mapping[str, np.ndarray]) -> pd.DataFrame | None:
    """The labels that tell, each with the class that it tells most of. The most telling come first."""
    held = held[held.groupby("label")["owner"].transform("size") >= _FEWEST_HOLDERS]
    if held.empty:
        return None
    cells = pd.concat(_cells(held, others), ignore_index=True).sort_values("p", kind="stable")
    # Benjamini and Hochberg's rule, so that many rare labels count together.
    tests = held["label"].nunique() * sum(len(np.unique(classes)) for classes in others.values())
    found = np.flatnonzero(cells["p"] <= _FALSE_DISCOVERIES * np.arange(1, len(cells) + 1) / tests)
    if not len(found):
        return None
    return cells[: found[-1] + 1].sort_values(["is_certain", "told"], ascending=False).drop_duplicates("label")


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
