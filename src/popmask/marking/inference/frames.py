"""The source's variables in one set of coordinates, and a target's best split of them into groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.marking.build import build_marking
from popmask.marking.inference import PLAUSIBLE_NATS, partitions
from popmask.marking.inference.links import Binned, Links
from popmask.marking.inference.proposals import Proposal
from popmask.marking.spec import MarkingSpec
from popmask.metrics.rank_basis import RankBasis
from popmask.tables.encode import Encoded, Encoder
from popmask.tables.hashes import row_hashes

_APART = -1e9


class Frame:
    """Variables are compared inside the proposal's strata, and only among the rows that its skip rules leave."""

    def __init__(self, source: pa.Table, proposal: Proposal) -> None:
        self._source, self._within, self._skips = source, list(proposal.within), proposal.skips
        marked = [name for one, _ in proposal.apart for name in one]
        spec = MarkingSpec(marked=marked, **proposal.coordinates)
        self._marking = build_marking(source, spec, finds_skips=False) if proposal.coordinates else None
        self._strata = pd.Index(np.unique(row_hashes(source.select(self._within))))
        variables = self._variables(self._comparable(source))
        self._encoder = Encoder(variables)
        self.encoded = self._encoder.encode(variables)
        self.basis = RankBasis(self.encoded)

    @property
    def names(self) -> Sequence[str]:
        return self.encoded.names

    @cached_property
    def links(self) -> Links:
        return Links(self.binned(self._source), self.basis.most_bins)

    def encode(self, table: pa.Table) -> Encoded:
        return self._encoder.encode(self._variables(self._comparable(table)))

    def binned(self, table: pa.Table) -> Binned:
        table = self._comparable(table)
        bins = self.basis.bins(self._encoder.encode(self._variables(table)))
        for skip in self._skips:
            if skip.variable in self.names:
                bins[skip.covers(table), self.names.index(skip.variable)] = -1
        return Binned(bins, self._stratum_of(table))

    @property
    def owners(self) -> np.ndarray:
        """The number of each factor's variable."""
        return np.array([self.names.index(owner) for owner in self.basis.owners], dtype=np.int64)

    def factors(self, target: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """The source's and the target's, about their strata's means. They are 0 where a variable does not apply."""
        both = [(self.basis.factors(self.encode(table)), self.binned(table)) for table in (self._source, target)]
        asked = [np.where(rows.bins[:, self.owners] < 0, np.nan, factors) for factors, rows in both]
        means = pd.DataFrame(asked[0]).groupby(both[0][1].strata).mean().reindex(range(len(self._strata))).to_numpy()
        source, seen = (np.nan_to_num(side - means[rows.strata]) for side, (_, rows) in zip(asked, both, strict=True))
        return source, seen

    def _stratum_of(self, table: pa.Table) -> np.ndarray:
        return np.asarray(self._strata.get_indexer(pd.Index(row_hashes(table.select(self._within)))))

    def _comparable(self, table: pa.Table) -> pa.Table:
        """Without the rows that lack a formula's input, which stay linked by design, or are of no known stratum."""
        is_complete = self._marking.strata(table) == 0 if self._marking else True
        return table.filter((self._stratum_of(table) >= 0) & is_complete)

    def _variables(self, table: pa.Table) -> pa.Table:
        variables = replace(self._marking, remnants=()).forward(table) if self._marking else table
        return variables.drop_columns(self._within)


@dataclass(frozen=True)
class Split:
    """A proposal with its best groups."""

    proposal: Proposal
    frame: Frame
    target: Binned
    weights: np.ndarray
    labels: np.ndarray
    evidence: float
    """From pairs alone, which overlap, so it serves only to weed."""
    cost: float

    @classmethod
    def of(cls, proposal: Proposal, frame: Frame, target: Binned) -> "Split":
        weights = forced = frame.links.weights(target)
        paid = 0.0
        for sides in proposal.apart:
            one, other = (np.isin(frame.names, side) for side in sides)
            forced = np.where(np.outer(one, other) | np.outer(other, one), _APART, forced)
            # Formulas come with a second group, which their own cost has paid for.
            paid = float(partitions.cost_of(np.array([len(one) - one.sum(), one.sum()])))
        labels = partitions.best_partition(forced)
        cost = proposal.cost + max(float(partitions.cost_of(np.bincount(labels))) - paid, 0)
        return cls(proposal, frame, target, forced, labels, -partitions.cut_weight(weights, labels), cost)

    @cached_property
    def nearby(self) -> list[np.ndarray]:
        return partitions.plausible_partitions(self.weights, self.labels, self._overcounting)

    def unrefuted(self) -> list[tuple[np.ndarray, float]]:
        """The partitions that cut a link which the target's evidence alone does not show to be kept.

        Each has the number of rows whose evidence would be expected to do so twice over.
        """
        found = []
        for labels in partitions.plausible_partitions(self.weights, self.labels, self._overcounting, has_prior=False):
            cut = np.equal.outer(self.labels, self.labels) & ~np.equal.outer(labels, labels)
            by_row = self.frame.links.information[cut].sum() / 2 / self._overcounting(1.0 * cut)
            found.append((labels, 2 * PLAUSIBLE_NATS / max(by_row, 1e-6)))
        return found

    def also_cutting(self, labels: np.ndarray) -> np.ndarray:
        """The cautious groups, less each part that the labels take from one, unless the target shows that it stays."""
        parts, found = partitions.refinement([self.cautious, labels]), self.cautious
        for part in range(parts.max(), -1, -1):  # the smallest first
            finer = partitions.refinement([found, parts == part])
            cut = np.equal.outer(found, found) & ~np.equal.outer(finer, finer)
            if self.weights[cut].sum() / 2 < PLAUSIBLE_NATS * self._overcounting(1.0 * cut):
                found = finer
        return found

    def _overcounting(self, signs: np.ndarray) -> float:
        return self.frame.links.overcounting(self.target, signs)

    @cached_property
    def cautious(self) -> np.ndarray:
        return partitions.refinement([self.labels, *self.nearby])

    def cut_off_by(self, finer: np.ndarray) -> tuple[str, ...]:
        """The variables that a finer partition takes away from the best-attested part of their group."""
        attested = np.abs(self.frame.links.weights(self.target)).sum(axis=1) + 1
        groups = [self.labels == label for label in range(self.labels.max() + 1)]
        cores = [np.bincount(finer[members], attested[members]).argmax() for members in groups]
        cut_off = [name for name, label in zip(self.frame.names, finer, strict=True) if label not in cores]
        return tuple(name for name in cut_off if name in self.frame.basis.owners)  # a constant has no link to lose
