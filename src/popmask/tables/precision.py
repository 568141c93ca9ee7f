"""The grid that a column was recorded on.

Computed values must go back onto it: extra digits let a reader search the grid for the true record.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from popmask.tables.kinds import SECONDS_PER_DAY, to_numbers

_MOST_DECIMALS = 9
_TIME_UNITS_PER_DAY = (1, 24, 24 * 60, SECONDS_PER_DAY, SECONDS_PER_DAY * 1000)
# Imputed or converted values must not make a coarse column look precise.
_SHARE_ON_GRID = 0.5
_DISTINCT_ON_GRID = 20


@dataclass(frozen=True)
class Grid:
    """Multiples of `step / divisions`. Two integers keep 0.1 exact."""

    step: int
    divisions: int
    relative_error: float = 1e-14

    def round(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.rint(values * self.divisions / self.step) * self.step / self.divisions)

    def holds(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(self.round(values) - values) <= self.relative_error * np.abs(values))


def grid_of(column: pa.ChunkedArray) -> Grid | None:
    """The coarsest grid that the column lies on, or None if it has full precision."""
    values = to_numbers(column)
    values = values[np.isfinite(values) & (values != 0)]
    if not len(values):
        return None
    relative_error = 2.0**-23 if pa.types.is_float32(column.type) else 1e-14
    is_time = pa.types.is_timestamp(column.type)
    bulk = None
    for divisions in _TIME_UNITS_PER_DAY if is_time else [10**n for n in range(_MOST_DECIMALS + 1)]:
        # Past this point the type's own rounding error would put any value on the grid.
        if divisions > 1 and np.median(np.abs(values)) * divisions * relative_error > 0.05:
            break
        on_grid = values[Grid(1, divisions, relative_error).holds(values)]
        if len(on_grid) >= 0.98 * len(values):
            return _coarsest(on_grid, divisions, relative_error)
        is_bulk = len(on_grid) >= _SHARE_ON_GRID * len(values) and len(np.unique(on_grid)) >= _DISTINCT_ON_GRID
        if is_bulk and (bulk is None or len(on_grid) > bulk[0] + 0.1 * len(values)):
            bulk = len(on_grid), _coarsest(on_grid, divisions, relative_error)
    return bulk[1] if bulk else None


def round_like(values: np.ndarray, grid: Grid | None) -> np.ndarray:
    return grid.round(values) if grid else values


def _coarsest(on_grid: np.ndarray, divisions: int, relative_error: float) -> Grid:
    units = np.unique(np.rint(np.abs(on_grid) * divisions))
    # A handful of values can share a factor by accident.
    has_common_step = len(units) >= _DISTINCT_ON_GRID and units[-1] < 2**53
    step = int(np.gcd.reduce(units.astype(np.int64))) if has_common_step else 1
    return Grid(step, divisions, relative_error)
