"""A sequential tree synthesizer, in the manner of synthpop.

Each column is drawn from a leaf of a tree that was grown on the columns before it.
"""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from popmask.errors import warn
from popmask.metrics.features import ranks, standardised
from popmask.models.cells import Cells, into_cells
from popmask.models.tree import GROWING_ROWS, Tree, grow
from popmask.tables.encode import Decoder, Encoder

MIN_LEAF = 15
_FEWEST_RECORDS = 3
_BATCH_ROWS = 25_000
_FEATURES = 16
_PREDICTOR_CELLS = 70_000_000
_FEWEST_PREDICTORS = 10
_SCREENING_ROWS = 20_000


@dataclass(frozen=True)
class Step:
    """How one column is drawn."""

    decoder: Decoder
    cells: Cells
    tree: Tree
    rankings: list[np.ndarray]
    """For each earlier column, where each of its cells stands on the scale that this tree splits."""


@dataclass(frozen=True)
class Cart:
    schema: pa.Schema
    steps: list[Step]

    def __call__(self, rows: int, rng: np.random.Generator) -> pa.Table:
        return self.draw(np.zeros(rows, dtype=np.int64), rng)

    def draw(self, strata: np.ndarray, rng: np.random.Generator) -> pa.Table:
        """A row for each of the given strata. Batches keep the arrays in cache, and each has its own stream."""
        batches = np.array_split(strata, -(-len(strata) // _BATCH_ROWS))
        with ThreadPoolExecutor(2) as pool:
            return pa.concat_tables(pool.map(self._draw_batch, batches, rng.spawn(len(batches))))

    def _draw_batch(self, strata: np.ndarray, rng: np.random.Generator) -> pa.Table:
        drawn: list[np.ndarray] = []
        columns = {}
        for step in self.steps:
            drawn.append(step.tree.draw(_predictors(step.rankings, drawn, len(strata)), strata, rng))
            columns[step.decoder.field.name] = step.decoder(*step.cells.draw(drawn[-1], rng))
        return pa.table([columns[name] for name in self.schema.names], self.schema)


def fit_cart(
    table: pa.Table,
    rng: np.random.Generator,
    min_leaf: int = MIN_LEAF,
    *,
    strata: np.ndarray | None = None,
    copies: int = 1,
    exact: Collection[str] = (),
) -> Cart:
    """Each stratum gets trees of its own. The `exact` columns keep every value, however rare.

    Where a record may occur as many as `copies` times, leaves and cells grow so as to hold several records still.
    """
    encoder = Encoder(table)
    encoded, rows = encoder.encode(table), table.num_rows
    strata = np.zeros(rows, dtype=np.int64) if strata is None else strata
    fewest = max(min(rows // 20, 10, min_leaf), _FEWEST_RECORDS * copies)
    min_leaf = max(min_leaf, _FEWEST_RECORDS * copies)
    for name, values, nominal in encoded.variables():
        if nominal and name not in exact:
            _replace_rare_labels(name, values, (_FEWEST_RECORDS - 1) * copies + 1, rng)
    binned = [
        into_cells(values, are_codes=encoder.levels(name) is not None, fewest=1 if name in exact else fewest)
        for name, values, _ in encoded.variables()
    ]
    order = _column_order([codes for _, codes in binned], encoded.nominal)

    choices = _choices_of_predictors([(binned[at][1], encoded.nominal[at]) for at in order])

    def fit_step(turn: int, rng: np.random.Generator) -> Step:
        cells, codes = binned[order[turn]]
        features = _features(cells, codes, encoded.nominal[order[turn]], rng)
        earlier, chosen = [binned[position][1] for position in order[:turn]], choices[turn]
        outcomes = features[codes]
        rankings = [np.arange(len(binned[position][0])) for position in order[:turn]]
        for at in (at for at in chosen if encoded.nominal[order[at]]):
            rankings[at] = _ranking(earlier[at], outcomes, min_leaf)
        predictors = _predictors([rankings[at] for at in chosen], [earlier[at] for at in chosen], rows)
        tree = grow(predictors, codes, features, strata, min_leaf, rng)
        tree = replace(tree, feature=chosen[tree.feature]) if turn else tree
        decoder = encoder.decoder(encoded.names[order[turn]]).restricted_to(cells.low, cells.high)
        return Step(decoder, cells, tree, rankings)

    with ThreadPoolExecutor(2) as pool:
        return Cart(table.schema, list(pool.map(fit_step, range(len(order)), rng.spawn(len(order)))))


def _replace_rare_labels(name: str, codes: np.ndarray, fewest: int, rng: np.random.Generator) -> None:
    """Give the rows of nearly unique labels those of other rows, in place, unless that would distort the column."""
    present = np.flatnonzero(~np.isnan(codes))
    labels = codes[present].astype(np.int64)
    is_rare = np.bincount(labels)[labels] < fewest
    if is_rare.any() and not is_rare.all() and is_rare.mean() < 0.03 + 2 / np.sqrt(len(present)):
        codes[present[is_rare]] = rng.choice(codes[present[~is_rare]], is_rare.sum())
    elif is_rare.any():
        warn(f"'{name}' has too many labels of just one or two records to leave them out, so the model keeps them.")


def _choices_of_predictors(columns: list[tuple[np.ndarray, bool]]) -> list[np.ndarray]:
    """For each column, all earlier ones or, where so many trees would take too long, those most related to it."""
    rows = len(columns[0][0])
    most = max(_PREDICTOR_CELLS // (min(rows, GROWING_ROWS) * len(columns)), _FEWEST_PREDICTORS)
    if most >= len(columns) - 1:
        return [np.arange(turn) for turn in range(len(columns))]
    profiles = []
    for codes, nominal in ((codes[:: -(-rows // _SCREENING_ROWS)], nominal) for codes, nominal in columns):
        rank = ranks(codes.astype(float))
        profiles += (
            [codes == 0, codes == 1, codes == 2] if nominal else [rank, np.abs(rank - 0.5), codes == codes.max()]
        )
    scaled = standardised(np.array(profiles, dtype=float).T).astype(np.float32)
    related = ((scaled.T @ scaled) ** 2).reshape(len(columns), 3, len(columns), 3).max(axis=(1, 3))
    return [np.sort(np.argsort(-related[turn, :turn], kind="stable")[:most]) for turn in range(len(columns))]


def _predictors(rankings: list[np.ndarray], cells: list[np.ndarray], rows: int) -> np.ndarray:
    predictors = np.empty((len(rankings), rows), dtype=np.int32)
    for line, ranking, column in zip(predictors, rankings, cells, strict=True):
        ranking.astype(np.int32).take(column, out=line, mode="clip")
    return predictors


def _features(cells: Cells, codes: np.ndarray, nominal: bool, rng: np.random.Generator) -> np.ndarray:
    """A point for each cell, such that a split that lowers their variance makes the variable more predictable."""
    if nominal:
        # Random signs keep the distances of indicators, at a cost that does not grow with the levels.
        return np.eye(len(cells)) if len(cells) <= _FEATURES else rng.choice([-1.0, 1.0], (len(cells), _FEATURES))
    shares = np.bincount(codes, minlength=len(cells)) / len(codes)
    rank, position = np.cumsum(shares) - shares / 2, np.linspace(0, 1, len(cells))
    features = [rank, position, np.abs(rank - 0.5)]
    features += [0.5 * (np.arange(len(cells)) == cell) for cell in np.flatnonzero((shares > 0.2) | np.isnan(cells.low))]
    return np.column_stack(features)


def _ranking(levels: np.ndarray, outcomes: np.ndarray, min_leaf: int) -> np.ndarray:
    """Order a category's levels along the direction in which their mean outcomes differ most."""
    counts = np.bincount(levels)
    sums = np.column_stack([np.bincount(levels, column - column.mean()) for column in outcomes.T])
    # Shrinking keeps a rare level's own outcomes from placing it.
    means = sums / (counts + min_leaf)[:, None]
    direction = np.linalg.eigh(means.T @ (means * counts[:, None]))[1][:, -1]
    return np.argsort(np.argsort(means @ direction, kind="stable"))


def _column_order(codes: list[np.ndarray], nominal: tuple[bool, ...]) -> list[int]:
    """Categories before quantities, and the coarse before the fine.

    A leaf keeps a fine variable's distribution but blurs its links, which matters least when it comes last.
    """
    return sorted(range(len(codes)), key=lambda position: (not nominal[position], codes[position].max()))
