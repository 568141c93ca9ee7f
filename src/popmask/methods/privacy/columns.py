"""Each column's noisy histogram on a public grid, which is the first thing that every private method learns.

The methods model a few levels for each column, pooled from that grid. The histogram then gives values inside a level.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.methods.privacy.curator import Curator
from popmask.methods.privacy.domain import Choices, Domain, Range
from popmask.tables.kinds import to_numbers

_SHARE_FOR_GRIDS = 0.02
_FEWEST_CELLS, _MOST_CELLS = 20, 400
_CELL_OVER_NOISE = 8
_MOST_LEVELS_OF_A_RANGE, _MOST_LEVELS = 24, 100
_FEWEST_ROWS = 20
# In deviations of the noise. Chance passes this in one column of 30,000.
_CLEARLY_THERE = 4


@dataclass(frozen=True)
class Grid:
    """A column's cells, of which the last is for missing."""

    name: str
    entry: Range | Choices
    spacing: float = 1
    edges: np.ndarray | None = None
    """For a range, in steps above its minimum."""

    @classmethod
    def of_range(cls, name: str, entry: Range, spacing: float, cells: int) -> "Grid":
        """About so many cells. Amounts pile up on zero and the ends, and crowd near zero, so cells are narrow there."""
        low, high = entry.ends
        last, zero = np.floor((high - low) / spacing + 1e-6), np.rint(-low / spacing)
        if last < 1.5 * cells:
            return cls(name, entry, spacing, np.arange(last + 2))
        zero = zero if 0 <= zero <= last else 0
        near = np.append(1, np.geomspace(max(last / cells**2, 1), last / 8, cells // 2))
        edges = np.concatenate([np.linspace(0, last, cells + 1), [zero, last + 1], zero + near, zero - near])
        return cls(name, entry, spacing, np.unique(np.rint(edges).clip(0, last + 1)))

    def __len__(self) -> int:
        return len(self.entry.listed) + 1 if isinstance(self.entry, Choices) else len(self._edges)

    def cells(self, column: pa.ChunkedArray) -> np.ndarray:
        if isinstance(self.entry, Choices):
            return np.asarray(pc.index_in(column, self.entry.array).fill_null(len(self) - 1), dtype=np.int64)
        steps = np.rint((to_numbers(column) - self.entry.ends[0]) / self.spacing).clip(0, self._edges[-1] - 1)
        return np.asarray(np.searchsorted(self._edges, steps, "right") - 1)  # NaN sorts last

    def values(self, cells: np.ndarray, rng: np.random.Generator) -> pa.Array:
        if isinstance(self.entry, Choices):
            return self.entry.array.take(pa.array(cells, mask=cells == len(self) - 1))
        widths = np.diff(self._edges, append=np.nan)[cells]
        return self.entry.values_at(self._edges[cells] + np.floor(widths * rng.random(len(cells))), self.spacing)

    @property
    def _edges(self) -> np.ndarray:
        return np.asarray(self.edges)


@dataclass(frozen=True)
class Column:
    grid: Grid
    counts: np.ndarray
    """For each cell, as the noisy histogram suggests."""
    level_of_cell: np.ndarray
    level_counts: np.ndarray
    """Unbiased, and so perhaps negative."""
    level_variances: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        return np.asarray(np.bincount(self.level_of_cell, self.counts) / self.counts.sum())

    def values(self, levels: np.ndarray, rng: np.random.Generator) -> pa.Array:
        cells = np.empty(len(levels), dtype=np.int64)
        for level in np.unique(levels):
            level_cells, rows = np.flatnonzero(self.level_of_cell == level), np.flatnonzero(levels == level)
            ends = np.cumsum(self.counts[level_cells])
            cells[rows] = level_cells[
                np.searchsorted(ends, evenly(len(rows), rng) * ends[-1], "right").clip(max=len(level_cells) - 1)
            ]
        return self.grid.values(cells, rng)


def evenly(count: int, rng: np.random.Generator) -> np.ndarray:
    """Uniform numbers, one from each of so many equal intervals, in random order. That adds less sampling error."""
    return np.asarray((rng.permutation(count) + rng.random(count)) / count)


def learn_columns(
    table: pa.Table, domain: Domain, curator: Curator, share: float, pooling: float
) -> tuple[list[Column], np.ndarray]:
    """The columns, and every row's levels, which are still confidential. A level deserves `pooling` rows."""
    grids = _grids(table, domain, curator, curator.scale_for(len(domain), share))
    cells = [grid.cells(table[grid.name]) for grid in grids]
    histograms = [np.bincount(codes, minlength=len(grid)) for grid, codes in zip(grids, cells, strict=True)]
    counted = curator.count("histograms", histograms, share)
    total = np.average([noisy.sum() for noisy in counted.counts], weights=[1 / len(grid) for grid in grids])
    curator.rows = max(round(total), _FEWEST_ROWS)
    columns = [
        _column(grid, noisy, counted.scale, curator.rows, pooling)
        for grid, noisy in zip(grids, counted.counts, strict=True)
    ]
    return columns, np.column_stack([column.level_of_cell[codes] for column, codes in zip(columns, cells, strict=True)])


def _grids(table: pa.Table, domain: Domain, curator: Curator, noise: float) -> list[Grid]:
    """Each column's grid, finer with more rows. Whole bounds mean whole numbers, unless fractions stand out."""
    ranges = {name: entry for name, entry in domain.items() if isinstance(entry, Range)}
    grids = {name: Grid(name, entry) for name, entry in domain.items()}
    if ranges:
        whole = [name for name, entry in ranges.items() if entry.may_be_whole]
        counts = [table.num_rows, *(np.sum(to_numbers(table[name]) % 1 > 0) for name in whole)]
        counted = curator.count("rows and fractions", [np.array([count]) for count in counts], _SHARE_FOR_GRIDS)
        rows, *fractions = np.concatenate(counted.counts)
        least = _CLEARLY_THERE * counted.scale + 1
        whole = [name for name, fractional in zip(whole, fractions, strict=True) if fractional <= least]
        if rows < 2 * least:  # too few to tell, and rounding would ruin a narrow range
            whole = [name for name in whole if np.ptp(ranges[name].ends) >= _FEWEST_CELLS]
        cells = int(np.clip(rows / (_CELL_OVER_NOISE * max(noise, 1)), _FEWEST_CELLS, _MOST_CELLS))
        for name, entry in ranges.items():
            grids[name] = Grid.of_range(name, entry, entry.spacing(is_whole=name in whole), cells)
    return list(grids.values())


def _column(grid: Grid, noisy: np.ndarray, scale: float, rows: int, pooling: float) -> Column:
    has_missing = noisy[-1] > _CLEARLY_THERE * scale + 1
    counts = np.zeros(len(noisy))
    counts[: len(noisy) - (not has_missing)] = _nearest_with_total(noisy[: len(noisy) - (not has_missing)], rows)
    if isinstance(grid.entry, Range):
        wanted = np.clip(np.sqrt(rows / pooling), 2, _MOST_LEVELS_OF_A_RANGE)
        levels = _pooled_neighbours(counts[:-1], counts[:-1].sum() / wanted)
    else:
        levels = _pooled_rarest(counts[:-1], min(pooling, rows / 4))
    # A cell with no count is never drawn, but its rows, if it has any, must have a level.
    levels = np.append(levels, -1)
    is_empty = np.bincount(levels + 1, counts)[levels + 1] == 0
    levels = np.unique(np.where(is_empty, levels[counts.argmax()], levels), return_inverse=True)[1]
    return Column(grid, counts, levels, np.bincount(levels, noisy), np.bincount(levels) * scale**2)


def _nearest_with_total(noisy: np.ndarray, total: float) -> np.ndarray:
    """The projection onto counts that are not negative and have this sum (Duchi et al., 2008)."""
    ordered = np.sort(noisy)[::-1]
    return np.asarray(np.maximum(noisy - np.max((np.cumsum(ordered) - total) / np.arange(1, len(noisy) + 1)), 0))


def _pooled_neighbours(counts: np.ndarray, size: float) -> np.ndarray:
    """Levels of about this size. A spike such as zero often takes most rows, so the others are cut more finely."""
    size = min(size, 4 * size * counts[counts < size].sum() / max(counts.sum(), 1e-9)) or size
    levels, level, held = np.empty(len(counts), dtype=np.int64), 0, 0.0
    for cell, count in enumerate(counts):
        if count > 0 and held > size / 4 and held + count / 2 > size:
            level, held = level + 1, 0.0
        levels[cell], held = level, held + count
    return levels


def _pooled_rarest(counts: np.ndarray, least: float) -> np.ndarray:
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return np.asarray(np.minimum(ranks, min((counts >= least).sum(), _MOST_LEVELS - 1)))
