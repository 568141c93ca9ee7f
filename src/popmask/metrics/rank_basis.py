"""Views of encoded variables that are fixed by a source, and can then be read off any table like it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from popmask.tables.encode import Encoded

_QUANTITY_BINS = 9
_LEVELS = 15
_RAREST_LEVEL = 0.01
_KNOTS = 128
_FACTORS = 120
_ROWS = 20_000


@dataclass(frozen=True)
class _Scale:
    knots: np.ndarray
    ranks: np.ndarray
    edges: np.ndarray
    """Each bin's lowest value, from the second bin on. A category's rare levels share the last."""
    nominal: bool
    has_missing: bool

    @classmethod
    def of(cls, values: np.ndarray, nominal: bool) -> "_Scale":
        present = values[~np.isnan(values)]
        distinct, counts = np.unique(present if len(present) else [0.0], return_counts=True)
        shares = counts / counts.sum()
        if nominal:
            edges = distinct[1 : min((shares >= _RAREST_LEVEL).sum(), _LEVELS) + 1]
        else:
            # A heavy tie, such as zero income, takes one bin and leaves the others to the rest.
            capped = np.minimum(shares, 1 / _QUANTITY_BINS)
            bin_of = np.floor((np.cumsum(capped) - capped / 2) / capped.sum() * _QUANTITY_BINS)
            edges = distinct[1:][np.diff(bin_of) > 0]
        ranks = np.cumsum(shares) - shares / 2
        wanted = np.searchsorted(np.cumsum(shares), (1 - np.cos(np.linspace(0, np.pi, _KNOTS))) / 2)
        kept = np.unique(np.minimum(wanted, len(distinct) - 1))
        return cls(distinct[kept], ranks[kept], edges, nominal, len(present) < len(values))

    def bins(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), len(self.edges) + 1, np.searchsorted(self.edges, values, "right"))

    def rank(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.nan_to_num(np.interp(values, self.knots, self.ranks), nan=0.5))

    def factors(self, values: np.ndarray) -> list[np.ndarray]:
        """The variable's factors, the most telling first."""
        if self.nominal or len(self.edges) < 2:
            bins = self.bins(values)
            factors = [bins == number for number in range(len(self.edges) + (len(self.edges) > 1))]
        else:
            rank = self.rank(values)
            factors = [
                np.clip(ndtri(rank), -2.5, 2.5),
                np.cos(2 * np.pi * rank, dtype=np.float32),
                np.abs(rank - 0.5) > 0.48,
            ]
        return factors[:1] + [np.isnan(values)] * self.has_missing + factors[1:]


class RankBasis:
    def __init__(self, source: Encoded) -> None:
        """The source's rows must be in random order."""
        source = source.rows(np.arange(min(len(source), _ROWS)))
        self.names = source.names
        self._scales = [_Scale.of(values, nominal) for _, values, nominal in source.variables()]
        self.most_bins = max(len(scale.edges) + 2 for scale in self._scales)
        offers = [
            (turn, position, factor.mean(), factor.std())
            for position, scale in enumerate(self._scales)
            for turn, factor in enumerate(scale.factors(source.values[:, position]))
            if factor.std() > 1e-9
        ]
        self._factors = sorted(offers)[: max(_FACTORS, 2 * len(self.names))]
        self.owners = [self.names[position] for _, position, _, _ in self._factors]

    def bins(self, table: Encoded) -> np.ndarray:
        """Rows by variables. Missing values have a bin of their own."""
        return np.column_stack([scale.bins(values) for scale, values in zip(self._scales, table.values.T, strict=True)])

    def normal_scores(self, table: Encoded) -> np.ndarray:
        """Rows by any of the variables, with 0 for missing."""
        ranks = [self._scales[self.names.index(name)].rank(values) for name, values, _ in table.variables()]
        return np.asarray(np.clip(ndtri(np.column_stack(ranks)), -3, 3))

    def leading_factor(self, table: Encoded, name: str) -> np.ndarray:
        turn, position, mean, deviation = self._factors[self.owners.index(name)]
        return np.asarray((self._scales[position].factors(table.column(name))[turn] - mean) / deviation)

    def factors(self, table: Encoded) -> np.ndarray:
        """Bounded functions of single variables, standardised on the source, in the order of `owners`."""
        offered = [scale.factors(values) for scale, values in zip(self._scales, table.values.T, strict=True)]
        columns = [(offered[position][turn] - mean) / deviation for turn, position, mean, deviation in self._factors]
        return np.array(columns, dtype=np.float32).reshape(len(columns), len(table)).T
