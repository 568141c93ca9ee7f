"""Points counted in square cells. Cells are numbered from the origin of the coordinates, not from the data's corner."""

import numpy as np
import pandas as pd
from scipy import ndimage

from popmask import limits
from popmask.errors import InputError

_REACH = 3


def counted(cells: np.ndarray, level: int = 0) -> pd.DataFrame:
    """The blocks of 2**level cells a side that have points."""
    corners, counts = np.unique(cells >> level << level, axis=0, return_counts=True)
    return pd.DataFrame({"x": corners[:, 0], "y": corners[:, 1], "side": 2**level, "count": counts})


def coarsened(cells: np.ndarray, threshold: int, levels: int) -> pd.DataFrame:
    """A quadtree: a block is split only if each of its quarters is empty or safe."""
    blocks = []
    for level in range(levels, 0, -1):
        _, quarter, sizes = np.unique(cells >> level - 1, axis=0, return_inverse=True, return_counts=True)
        block = np.unique(cells >> level, axis=0, return_inverse=True)[1]
        stays_whole = np.bincount(block, sizes[quarter] < threshold)[block] > 0
        blocks.append(counted(cells[stays_whole], level))
        cells = cells[~stays_whole]
    every = pd.concat([*blocks, counted(cells)], ignore_index=True)
    return every[every["count"] >= threshold]


def smoothed(cells: np.ndarray, bandwidth: float) -> pd.DataFrame:
    """By a normal kernel. `support` counts the points near a cell, each by its weight over that of one inside it."""
    margin = int(_REACH * bandwidth + 0.5)
    corner = cells.min(axis=0) - margin
    shape = cells.max(axis=0) + margin + 1 - corner
    if np.prod(shape.astype(float)) > limits.SMOOTHED_CELLS:
        raise InputError(f"grid_map: smoothing takes at most {limits.SMOOTHED_CELLS:,} cells. Raise size.")
    counts = np.zeros(shape)
    np.add.at(counts, tuple((cells - corner).T), 1)
    density = ndimage.gaussian_filter(counts, bandwidth, mode="constant", truncate=_REACH)
    peak = np.exp(-0.5 * (np.arange(-margin, margin + 1) / bandwidth) ** 2).sum() ** -2
    x, y = np.nonzero(density)
    columns = {"x": x + corner[0], "y": y + corner[1], "side": 1, "count": density[x, y]}
    return pd.DataFrame(columns | {"support": density[x, y] / peak})
