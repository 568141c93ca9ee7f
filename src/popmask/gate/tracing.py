"""A candidate's rows traced to their source records through one group, in each order that a reader can see."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from popmask.gate.comparison import Comparison
from popmask.marking.marking import Group
from popmask.metrics.features import row_keys
from popmask.metrics.position import scores, sorted_blocks
from popmask.metrics.record_linkage import Links
from popmask.tables.encode import Encoded
from popmask.tables.kinds import to_numbers

ROW_ORDER = "row order"
MOST_VARIABLES = 60
_FINEST = 3


class Tracing:
    def __init__(self, comparison: Comparison, group: Group) -> None:
        self.comparison, self.group, self.marking = comparison, group, comparison.reference.require_marking()
        self.is_free = group == self.marking.free
        self.source, self.candidate = comparison.in_given_order
        self.units = self.marking.units(comparison.candidate)
        names = comparison.reference.unrounded(group)
        self._keys = [row_keys(table.select(names).values) for table in (self.source, self.candidate)]
        self._shares = np.bincount(pd.factorize(self._keys[0])[0]) / len(self.source)
        self._blocks: dict[bytes, np.ndarray] = {}

    @property
    def title(self) -> str:
        return "free" if self.is_free else "marked"

    @cached_property
    def hidden(self) -> dict[str, np.ndarray]:
        """The source's values of the other groups' variables, as standardised ranks."""
        names = [name for other in reversed(self.marking.all_groups) if other != self.group for name in other]
        varying = self.source.select([name for name in names if name not in self.marking.spec.within]).varying()
        return {name: scores(values) for name, values, _ in varying.variables()[:MOST_VARIABLES]}

    @cached_property
    def finest(self) -> list[str]:
        """The hidden variables with the most distinct values."""
        return sorted(self.hidden, key=lambda name: -len(pd.unique(self.hidden[name])))[:_FINEST]

    @cached_property
    def true(self) -> dict[str, np.ndarray]:
        """The hidden values of each released row's record. Where records are alike, only their mean can be traced."""
        return {name: self.links.to_candidate(values) for name, values in self.hidden.items()}

    @cached_property
    def orders(self) -> dict[str, np.ndarray]:
        labels = {f"order of the {name}": values for name, values in self.comparison.labels.items()}
        labels |= {f"order of '{self.marking.unit}'": self.units} if self.marking.unit else {}
        orders = {ROW_ORDER: np.arange(len(self.candidate))}
        for title, values in labels.items():
            order = np.argsort(values, kind="stable")
            if not any(np.array_equal(order, known) for known in orders.values()):
                orders[title] = order
        return orders

    @cached_property
    def is_in_place(self) -> bool:
        return any(self._lines_up(np.arange(len(self.source)), order) for order in self.orders.values())

    @cached_property
    def links(self) -> Links:
        """The links from released rows to source records.

        Row for row where the rows line up with the source's, plain or sorted, which tells alike records apart.
        """
        rows = np.arange(len(self.source))
        sorts = [np.argsort(self.hidden[name], kind="stable") for name in self.finest if self.is_free]
        for arranged in rows, *sorts, *(order[::-1] for order in sorts):
            for order in self.orders.values():
                if self._lines_up(arranged, order):
                    return Links(rows, arranged[np.argsort(order)], 1.0)
        return self.comparison.links(self.group)

    def blocks(self, rows: np.ndarray) -> np.ndarray:
        """The runs that these rows form by being sorted on released columns, which tells a reader nothing new."""
        key = rows.tobytes()
        if key not in self._blocks:
            shown = self.alphabetical.rows(rows)
            if self.links.exact_share < 0.5:  # a new serial number explains no order: it may have been made from it
                repeating = [name for name, values, _ in shown.variables() if len(pd.unique(values)) < len(rows)]
                shown = shown.select(repeating)
            self._blocks[key] = sorted_blocks(shown)
        return self._blocks[key]

    @cached_property
    def alphabetical(self) -> Encoded:
        """The candidate with its levels coded in the order in which they sort."""
        columns = []
        for name, values, nominal in self.candidate.variables():
            if nominal:
                places = np.append(to_numbers(pc.rank(self.comparison.encoder.levels(name))), np.nan)
                values = places[np.nan_to_num(values, nan=-1).astype(np.int64)]
            columns.append(values)
        return replace(self.candidate, values=np.array(columns).T)

    def _lines_up(self, source_rows: np.ndarray, rows: np.ndarray) -> bool:
        (before, after), shares = self._keys, self._shares
        # With few rows or nearly constant values, a shuffle can leave everything in place by luck.
        if len(before) != len(after) or -len(before) * shares @ np.log(shares) <= 20:
            return False
        return bool((before[source_rows] != after[rows]).mean() < 0.05 * (1 - shares @ shares))
