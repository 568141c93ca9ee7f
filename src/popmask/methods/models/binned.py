"""A table as the synthesizers see it: each variable in cells that stand for several records."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.methods.models.cells import Cells, into_cells
from popmask.tables.encode import Decoder, Encoder
from popmask.tables.rare import FEWEST_RECORDS, RECORDS_IN_A_CELL

_FEW_CELLS = 10
_SPIKE = 0.05
_RELATED_LEVELS, _RELATED_ROWS = 12, 20_000


@dataclass(frozen=True)
class Levels:
    """A variable's cells in fewer groups."""

    codes: np.ndarray
    """For each source row."""
    counts: np.ndarray
    urn: np.ndarray
    """The source rows' cells, by level and then ascending."""

    @classmethod
    def of(cls, level_of_cell: np.ndarray, cells: np.ndarray) -> "Levels":
        codes = np.unique(level_of_cell[cells], return_inverse=True)[1]
        return cls(codes, np.bincount(codes), cells[np.lexsort((cells, codes))])

    def __len__(self) -> int:
        return len(self.counts)

    def cells(self, levels: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        """A cell inside each level. Uniform quantiles give each its share in the source."""
        sizes, starts = self.counts[levels], np.cumsum(self.counts) - self.counts
        return np.asarray(self.urn[starts[levels] + np.minimum((quantiles * sizes).astype(np.int64), sizes - 1)])


@dataclass(frozen=True)
class Variable:
    values: np.ndarray
    nominal: bool
    cells: Cells
    codes: np.ndarray
    """Each source row's cell."""
    decoder: Decoder

    def column(self, cells: np.ndarray, rng: np.random.Generator) -> pa.Array:
        return self.decoder(*self.cells.draw(cells, rng))

    def levels(self, at_most: int) -> Levels:
        """The variable in levels: a category's commonest, or equal shares of a quantity, and one for missing."""
        shares, is_missing = self._shares, np.isnan(self.cells.low)
        if len(shares) <= at_most:
            level = np.arange(len(shares))
        elif self.nominal:
            level = np.minimum(np.argsort(np.argsort(-shares, kind="stable")), at_most - 1)
        else:
            # A spike would swallow its neighbours, and leave few levels for the rest.
            spread = np.minimum(shares, shares[shares < 1 / at_most].sum() / 3 or 1)
            level = ((np.cumsum(spread) - spread / 2) / spread.sum() * at_most).astype(np.int64)
        return Levels.of(np.where(is_missing, at_most, level), self.codes)

    def states(self, at_most: int) -> tuple[Levels, bool]:
        """Its levels, if it is discrete. Otherwise its spikes and missing values, after a level 0 for all other values.

        The flag says whether there is such a level.
        """
        is_state = np.isnan(self.cells.low) | ((self._shares >= _SPIKE) & (self.cells.low == self.cells.high))
        if (
            self.nominal
            or is_state.all()
            or (len(is_state) <= _FEW_CELLS and not (self.cells.high > self.cells.low).any())
        ):
            return self.levels(at_most), False
        return Levels.of(np.cumsum(is_state) * is_state, self.codes), True

    @property
    def _shares(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.cells)) / len(self.codes)


def require_enough_records(count: int, records: str = "row(s)") -> None:
    if count < FEWEST_RECORDS:
        raise InputError(
            f"The source has {count} {records}, and a model needs at least {FEWEST_RECORDS}: "
            "it holds no value that stands for fewer."
        )


def into_variables(
    table: pa.Table,
    most_records: int = RECORDS_IN_A_CELL,
    *,
    exact: Collection[str] = (),
) -> list[Variable]:
    """Each column of the table in cells. The `exact` columns keep every value.

    A label stays however rare it is, so the table must come from `without_rare_labels`.
    """
    encoder, variables = Encoder(table), []
    fewest = max(min(table.num_rows // 20, RECORDS_IN_A_CELL, most_records), FEWEST_RECORDS)
    for name, values, nominal in encoder.encode(table).variables():
        binned = into_cells(values, are_codes=encoder.levels(name) is not None, fewest=1 if name in exact else fewest)
        variables.append(Variable(values, nominal, *binned, encoder.decoder(name)))
    return variables


def most_related(variables: list[Variable], at_most: int) -> list[tuple[int, list[int]]]:
    """The variables' positions in an order to draw them in, each with the earlier ones that tell most about it.

    The first has the strongest links, and each next one the strongest link to those before it.
    """
    information = _mutual_information(variables)
    order = [int(information.sum(axis=1).argmax())]
    while len(order) < len(variables):
        links = information[order].max(axis=0)
        links[order] = -np.inf
        order.append(int(links.argmax()))
    return [
        (position, sorted(order[:turn], key=lambda other: -information[position, other])[:at_most])
        for turn, position in enumerate(order)
    ]


def draw_levels(shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A column for each row of shares, which need not add up to 1."""
    ends = np.cumsum(shares, axis=1)
    return np.asarray((ends[:, :-1] <= rng.random((len(ends), 1)) * ends[:, -1:]).sum(axis=1))


def _mutual_information(variables: list[Variable]) -> np.ndarray:
    """The mutual information of each pair of variables, less its mean under independence."""
    stride = -(-len(variables[0].codes) // _RELATED_ROWS)
    codes = [variable.levels(_RELATED_LEVELS).codes[::stride] for variable in variables]
    indicators = [column[:, None] == np.unique(column) for column in codes]
    sizes, matrix = np.array([block.shape[1] for block in indicators]), np.hstack(indicators, dtype=np.float32)
    joint = (matrix.T @ matrix).astype(float) / len(matrix)
    terms = joint * np.log(np.maximum(joint, 1e-300) / np.outer(joint.diagonal(), joint.diagonal()))
    starts = np.cumsum(sizes) - sizes
    information = np.add.reduceat(np.add.reduceat(terms, starts), starts, axis=1)
    information -= np.outer(sizes - 1, sizes - 1) / (2 * len(matrix))
    np.fill_diagonal(information, 0)
    return np.asarray(information)
