"""The grid that a column was recorded on.

Computed values must go back onto it: extra digits let a reader search the grid for the true record.
"""

from collections.abc import Sequence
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
    """Multiples of `step / divisions`. Dividing last keeps 0.1 exact."""

    step: float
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
    if pa.types.is_timestamp(column.type):
        return _decimal_grid(values, _TIME_UNITS_PER_DAY, 1e-14)
    decimals = [10**places for places in range(_MOST_DECIMALS + 1)]
    with np.errstate(over="ignore"):
        was_single = bool((values.astype(np.float32) == values).all())  # as after a stay in a Stata file
    grid = None if pa.types.is_float32(column.type) else _decimal_grid(values, decimals, 1e-14)
    if was_single and (grid is None or grid.divisions > 1000):
        grid = _decimal_grid(values, decimals, 2.0**-23) or grid
    if grid is None or grid.divisions > 1000:
        grid = _converted_grid(values, grid) or grid
    return grid


def _decimal_grid(values: np.ndarray, ladder: Sequence[int], relative_error: float) -> Grid | None:
    bulk = None
    for divisions in ladder:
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


def _converted_grid(values: np.ndarray, written: Grid | None) -> Grid | None:
    """The spacing of values that were recorded coarsely and then converted, as from centimetres to inches."""
    distinct = np.unique(values)
    if len(distinct) < _DISTINCT_ON_GRID:
        return None
    spacings = np.diff(distinct)
    multiples = spacings / spacings.min()
    is_lattice = multiples.max() < 1e4 and np.abs(multiples - np.rint(multiples)).max() < 0.01
    if not is_lattice and len(distinct) > 0.5 * len(values):
        return None
    step = np.ptp(distinct) / np.rint(multiples).sum() if is_lattice else np.median(spacings)
    if written and step < 10 * written.step / written.divisions:
        return None
    return Grid(float(step), 1, relative_error=1e-6)


def round_like(values: np.ndarray, grid: Grid | None) -> np.ndarray:
    return grid.round(values) if grid else values


def _coarsest(on_grid: np.ndarray, divisions: int, relative_error: float) -> Grid:
    units = np.unique(np.rint(np.abs(on_grid) * divisions))
    # A handful of values can share a factor by accident.
    has_common_step = len(units) >= _DISTINCT_ON_GRID and units[-1] < 2**53
    step = int(np.gcd.reduce(units.astype(np.int64))) if has_common_step else 1
    return Grid(step, divisions, relative_error)
