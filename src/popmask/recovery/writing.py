"""Writing what the search finds as the keys of a marking."""

from collections.abc import Collection
from itertools import count

import numpy as np


def formulas(
    rows: np.ndarray, columns: tuple[str, str], taken: Collection[str], *, are_products: bool
) -> dict[str, str]:
    """A variable for each row of powers or coefficients. A column that stands as it is keeps its name."""
    names = (name for number in count(1) if (name := f"formula_{number}") not in taken)
    write = _product if are_products else _sum
    return {columns[row.argmax()] if np.abs(row).sum() == 1 else next(names): write(row, columns) for row in rows}


def matrix(marking: np.ndarray, moving: np.ndarray, near: np.ndarray) -> list[list[float]]:
    """The marked variables' coefficients, then free ones like `near` that moving leaves alone."""
    free = near - marking @ np.linalg.lstsq(moving.T @ marking, moving.T @ near)[0]
    return [[float(f"{value:.4g}") for value in row / np.linalg.norm(row)] for row in np.hstack([marking, free]).T]


def _product(powers: np.ndarray, columns: tuple[str, str]) -> str:
    terms = sorted(zip(np.abs(powers).tolist(), columns, strict=True), key=lambda term: term[0])
    written = [f"`{name}`" + f" ** {power}" * (power > 1) for power, name in terms if power]
    return (" / " if powers.min() < 0 else " * ").join(written)


def _sum(factors: np.ndarray, columns: tuple[str, str]) -> str:
    terms = zip(np.abs(factors).tolist(), columns, strict=True)
    written = [f"{factor} * " * (factor > 1) + f"`{name}`" for factor, name in terms if factor]
    return (" - " if factors.min() < 0 else " + ").join(written)
