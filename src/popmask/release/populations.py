"""Generators of rows, by name: the reference populations, digits, and the model of a published release."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from popmask.core import limits, plugins
from popmask.core.errors import InputError
from popmask.marking.weights import with_total
from popmask.methods.models.storage import load_population, model_in
from popmask.tables.arrays import from_tensor, values_per_row
from popmask.tables.frames import from_frame

_MOST_COMPONENTS = 10_000
Dimensions = Annotated[int, Field(ge=2, le=limits.COLUMNS_TO_MASK)]
_RED, _BLUE, _NOISE = [15, 9, 7], [7, 9, 15], 8
_TRIAL_ROWS = 300


def normal(rows: int, rng: np.random.Generator, rho: PositiveFloat = 2.5, gamma: float | None = None) -> pa.Table:
    """N(0, diag(rho, 1 / rho)). The angle `gamma` belongs to its marking, which the config takes from here."""
    return _table(rng.normal(size=(rows, 2)) * np.sqrt([rho, 1 / rho]))


def cube(rows: int, rng: np.random.Generator, dimensions: Dimensions = 3) -> pa.Table:
    return _table(rng.random((rows, dimensions)))


def moving_average(
    rows: int,
    rng: np.random.Generator,
    length: Dimensions = 16,
    coefficients: Sequence[float] = (1.0, 0.5),
    trend: NonNegativeFloat = 0.0,
) -> pa.Table:
    """A circular Gaussian moving average in each row, plus a line whose rise has the standard deviation `trend`."""
    if not 0 < len(coefficients) <= length:
        raise InputError(f"The population 'moving_average' needs between 1 and {length} coefficients.")
    noise = rng.normal(size=(rows, length))
    series = np.sum([weight * np.roll(noise, lag, axis=1) for lag, weight in enumerate(coefficients)], axis=0)
    return _table(series + rng.normal(0, trend, (rows, 1)) * np.linspace(-0.5, 0.5, length))


def mixture(
    rows: int,
    rng: np.random.Generator,
    dimensions: Dimensions = 6,
    components: Annotated[int, Field(ge=1, le=_MOST_COMPONENTS)] = 3,
    variant: NonNegativeInt = 0,
) -> pa.Table:
    """Equally likely normal components. `variant` picks their means and covariances, whatever the run's seed."""
    limits.require_room(components, dimensions**2, "The population 'mixture', option components")
    shape = np.random.default_rng(variant)
    means = shape.normal(0, 1.5, (components, dimensions))
    factors = shape.normal(size=(components, dimensions, dimensions)) / np.sqrt(2 * dimensions)
    component = rng.integers(components, size=rows)
    values = means[component] + rng.normal(0, np.sqrt(0.5), (rows, dimensions))
    for number, factor in enumerate(factors):
        values[component == number] += rng.normal(size=((component == number).sum(), dimensions)) @ factor
    return _table(values)


def _table(values: np.ndarray) -> pa.Table:
    return pa.table({f"x{number}": column for number, column in enumerate(values.T, 1)})


def tinted_digits(rows: int, rng: np.random.Generator) -> pa.Table:
    """Noisy copies of 1,797 drawings, each in red or blue at random."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    drawings, is_red = np.resize(rng.permutation(len(digits.target)), rows), rng.random(rows) < 0.5
    images = digits.images[drawings][..., None] * np.where(is_red[:, None], _RED, _BLUE)[:, None, None]
    images = (images + rng.normal(0, _NOISE, images.shape)).clip(0, 255).astype(np.uint8)
    labels = {"tint": np.where(is_red, "red", "blue"), "is_even": digits.target[drawings] % 2 == 0}
    return pa.table({"image": from_tensor(images), **labels, "digit": digits.target[drawings], "drawing": drawings})


def published(rows: int, rng: np.random.Generator, path: str) -> pa.Table:
    population = load_population(model_in(Path(path)))
    drawn, weight = population(rows, rng), population.marking.weight
    return with_total(drawn, weight, population.total_weight) if weight else drawn


_BUILT_IN: dict[str, Callable[..., Any]] = {
    "normal": normal,
    "cube": cube,
    "moving_average": moving_average,
    "mixture": mixture,
    "digits": tinted_digits,
    "release": published,
}


def find_population(name: str) -> Callable[..., Any]:
    return plugins.find("population", name, _BUILT_IN)


def generate(name: str, rows: int, options: Mapping[str, Any], rng: np.random.Generator) -> pa.Table:
    title = f"The population '{name}'"
    if rows > _TRIAL_ROWS**2:  # only drawing tells how wide a row is
        trial = generate(name, _TRIAL_ROWS, options, np.random.default_rng(0))
        limits.require_room(rows, values_per_row(trial), title)
    drawn = plugins.call(find_population(name), title, (rows, rng), options)
    return drawn if isinstance(drawn, pa.Table) else from_frame(drawn, title)
