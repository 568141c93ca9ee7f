"""Record linkage: which source records a released row could have come from, going by some of its variables."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from popmask.metrics.features import geometry, row_keys, squared_distances
from popmask.tables.encode import Encoded

UNLINKED = -1
_DISTANCES = 100_000_000
_DISTANCES_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Links:
    """A class for each row of both tables. Source records that are alike share one."""

    source: np.ndarray
    candidate: np.ndarray
    exact_share: float
    """The share of the candidate's rows that equal a source record."""

    @property
    def is_linked(self) -> np.ndarray:
        return np.asarray(self.candidate != UNLINKED)

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.source)

    @property
    def origins(self) -> np.ndarray:
        """For each linked row, the first source record of its class."""
        return np.asarray(np.unique(self.source, return_index=True)[1][self.candidate[self.is_linked]])

    def among(self, source_rows: np.ndarray, rows: np.ndarray) -> "Links":
        """The links among some rows of each table. A row is unlinked if its class is left without a record."""
        classes, kept = pd.factorize(self.source[source_rows])
        return Links(classes, pd.Index(kept).get_indexer(pd.Index(self.candidate[rows])), self.exact_share)

    def to_candidate(self, values: np.ndarray) -> np.ndarray:
        """For each row, the mean of the source's values in its class, or 0 if it has none."""
        return np.asarray(np.append(np.bincount(self.source, values) / self.sizes, 0)[self.candidate])

    def to_source(self, values: np.ndarray) -> np.ndarray:
        """For each source record that is like no other, the mean of the values linked to it. The rest get 0."""
        classes, count = self.candidate[self.is_linked], len(self.sizes)
        totals = np.bincount(classes, values[self.is_linked], count) * (self.sizes == 1)
        return np.asarray((totals / np.maximum(np.bincount(classes, minlength=count), 1))[self.source])


def link_records(source: Encoded, candidate: Encoded, *, or_nearest: bool = True) -> Links:
    """Link each candidate row to its class of source records.

    A row that equals no source record is linked to the nearest. Where those are very many, only some are.
    """
    classes, keys = pd.factorize(row_keys(source.values))
    found = pd.Index(keys).get_indexer(pd.Index(row_keys(candidate.values)))
    new = np.flatnonzero(found == UNLINKED)
    if or_nearest and len(new):
        sought = new[:: -(-len(new) * len(source) // _DISTANCES)]
        found[sought] = classes[nearest_records(source, candidate.rows(sought))]
    return Links(classes, found, 1 - len(new) / len(found))


def nearest_records(source: Encoded, candidate: Encoded) -> np.ndarray:
    points, count = geometry(source.stacked_on(candidate)), len(source)
    blocks = np.array_split(points[count:], max(1, len(candidate) * count // _DISTANCES_AT_ONCE))
    return np.concatenate([squared_distances(block, points[:count]).argmin(axis=1) for block in blocks])
