"""The cell key method (Fraser and Wooton, 2005): noise that depends on who is in a cell, and on nothing else."""

import hashlib
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import optimize, special

from popmask.core.errors import InputError
from popmask.methods.base import Promise
from popmask.methods.tabulation.base import CellMethod, Tabulation
from popmask.methods.tabulation.cube import Cube

_EDGE = 1e-3


def perturbation_table(deviation: int, variance: float, smallest: int) -> np.ndarray:
    """Counts by deviations from -`deviation`, of chances. The last row serves all greater counts.

    Each row is unbiased, and gives no count from 1 to below `smallest`. Its variance is the nearest that allows that.
    """
    steps = np.arange(-deviation, deviation + 1)
    table = np.zeros((deviation + smallest + 1, len(steps)))
    table[0, deviation] = 1
    for count in range(1, len(table)):
        is_allowed = (count + steps == 0) | (count + steps >= smallest)
        table[count, is_allowed] = _greatest_entropy(steps[is_allowed], variance)
    return table


def cell_keys(cube: Cube, record_keys: np.ndarray) -> np.ndarray:
    """The sum of its rows' keys of 32 bits, which wraps round, as a share of their range."""
    inner = np.zeros(len(cube.inner), dtype=np.int64)
    np.add.at(inner, cube.homes, record_keys.astype(np.int64) * (cube.amounts != 0))
    return np.asarray((cube.sums.astype(np.int64) @ (inner % 2**32)) % 2**32 / 2**32)


def perturbed_counts(cube: Cube, keys: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The noise adds or removes contributors, each with as many rows as the cell's have on average."""
    ends = np.cumsum(table, axis=1)[np.minimum(cube.contributors, len(table) - 1)]
    steps = (ends <= keys[:, None] * ends[:, -1:]).sum(axis=1) - table.shape[1] // 2
    return np.asarray(cube.values + np.round(steps * rows_per_contributor(cube)))


def rows_per_contributor(cube: Cube) -> np.ndarray:
    return np.asarray(cube.values / np.maximum(cube.contributors, 1))


def perturbed_sums(cube: Cube, keys: np.ndarray, rises: np.ndarray, share: float) -> np.ndarray:
    """Up or down by half to all of that share of the largest part, and by at least one in the last digit."""
    largest = cube.largest(1)[:, 0]
    sizes = np.maximum(share * largest * np.maximum(keys, 1 - keys), (largest > 0) * 10.0**-cube.decimals)
    return np.asarray((cube.values + np.where(rises, 1, -1) * sizes.round(cube.decimals)).round(cube.decimals))


def _greatest_entropy(steps: np.ndarray, variance: float) -> np.ndarray:
    if steps.min() >= 0:
        return np.asarray(steps == 0, dtype=float)
    least = 0 if 0 in steps else -steps[steps < 0].max() * steps[steps > 0].min()
    most = -steps.min() * steps.max()
    moments = np.array(
        [steps, steps**2 - np.clip(variance, least + _EDGE * (most - least), most - _EDGE * (most - least))]
    )

    def dual(weights: np.ndarray) -> tuple[float, np.ndarray]:
        return float(special.logsumexp(weights @ moments)), moments @ special.softmax(weights @ moments)

    weights = optimize.minimize(dual, np.zeros(2), jac=True, method="BFGS", options={"gtol": 1e-12}).x
    return np.asarray(special.softmax(weights @ moments))


def mixed(record_keys: np.ndarray, purpose: str) -> np.ndarray:
    """Other keys for the same records."""
    salt = hashlib.sha256(purpose.encode()).digest()
    digests = b"".join(
        hashlib.blake2b(own.tobytes(), digest_size=8, key=salt).digest() for own in record_keys.astype("<u8")
    )
    return np.frombuffer(digests, "<u8")


class CellKey(CellMethod):
    name = "cell_key"
    summary = "Any cell that is not empty may have noise, the same wherever it appears. Totals need not add up."
    promises = frozenset({Promise.KEYED_NOISE})

    max_deviation: int = Field(3, ge=1, le=50, description="Of a count, in contributors.")
    variance: float = Field(1.5, gt=0, description="Of a count's noise.")
    smallest: int = Field(1, ge=1, description="No count above 0 and below this is published.")
    sum_noise: float = Field(0.3, gt=0, le=1, description="A sum moves by up to this share of its largest part.")

    @property
    def public_options(self) -> dict[str, Any]:
        """Known bounds on the noise help to undo it."""
        return {}

    def protected(self, tabulation: Tabulation, rng: np.random.Generator) -> list[np.ndarray]:
        if tabulation.record_keys is None:
            raise InputError("cell_key needs the store's record keys.")
        return [self._perturbed(cube, tabulation.record_keys, tabulation.contributors) for cube in tabulation.cubes]

    def _perturbed(self, cube: Cube, record_keys: np.ndarray, contributors: np.ndarray | None) -> np.ndarray:
        if cube.measure is None:
            table = perturbation_table(self.max_deviation, self.variance, self.smallest)
            return perturbed_counts(cube, cell_keys(cube, record_keys >> 32), table)
        # Each measure has keys of its own, or the noise in one would show that in another.
        keys = cell_keys(cube, mixed(record_keys, cube.measure) >> 32)
        rises = keys >= 0.5
        if contributors is not None:
            # One with several rows moves all its cells the same way, or adding them up would average the noise away.
            own_keys, rows = (own[cube.leaders] for own in np.unique(contributors, return_counts=True))
            rises = np.where(rows > 1, mixed(own_keys, f"side of {cube.measure}") % 2 == 1, rises)
        return perturbed_sums(cube, keys, rises, self.sum_noise)

    @model_validator(mode="after")
    def _has_a_table(self) -> Self:
        if self.variance >= self.max_deviation**2:
            raise InputError("variance must be below the square of max_deviation.")
        if self.smallest > self.max_deviation + 1:
            raise InputError("smallest can be at most max_deviation + 1, or some count could not reach 0.")
        return self
