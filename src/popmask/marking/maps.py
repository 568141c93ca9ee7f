"""Marking maps that are named rather than written as formulas."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from popmask.core import plugins
from popmask.core.errors import InputError
from popmask.marking.couplings import Network
from popmask.marking.inverse import Map, is_regular


@dataclass(frozen=True)
class NamedMap:
    """An installed map returns any object with the first three of these attributes."""

    variables: Sequence[str]
    forward: Map
    inverse: Map
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Names that stand, in a group, for one or more variables."""


def linear(columns: list[str], angle: float | None = None, matrix: list[list[float]] | None = None) -> NamedMap:
    """z = U x, where an angle gives U = [[cos, sin], [-sin, cos]]."""
    width = len(columns)
    if (angle is None) == (matrix is None):
        raise InputError("marking: the linear map needs either angle or matrix.")
    if angle is not None:
        if width != 2:
            raise InputError(f"marking.angle turns two columns, not {width}. Name them under marking.columns.")
        cosine, sine = np.cos(np.radians(angle)), np.sin(np.radians(angle))
        matrix = [[cosine, sine], [-sine, cosine]]
    if matrix is None or [len(row) for row in matrix] != [width] * width:
        raise InputError(f"marking.matrix must have {width} rows of {width} numbers, to match marking.columns.")
    if not is_regular(np.array(matrix).T):
        raise InputError("marking.matrix is singular, so the map is not invertible. Make its rows independent.")
    return _by_matrix([f"z{number}" for number in range(1, width + 1)], np.array(matrix))


def spherical(columns: list[str]) -> NamedMap:
    """The radius, the azimuth of the first two columns, and each further column's elevation above those before."""

    def forward(points: np.ndarray) -> np.ndarray:
        lengths = np.sqrt(np.cumsum(points**2, axis=1))
        bases = np.column_stack([points[:, 0], lengths[:, 1:-1]])
        return np.column_stack([lengths[:, -1], np.arctan2(points[:, 1:], bases)])

    def inverse(values: np.ndarray) -> np.ndarray:
        points, length = np.empty_like(values), values[:, 0]
        for axis in range(len(columns) - 1, 0, -1):
            points[:, axis], length = length * np.sin(values[:, axis]), length * np.cos(values[:, axis])
        points[:, 0] = length
        return points

    angles = [f"angle{number}" for number in range(1, len(columns))]
    return NamedMap(["radius", *angles], forward, inverse, {"angles": angles})


def fourier(columns: list[str]) -> NamedMap:
    """The real, orthonormal Fourier basis. Frequencies k and N - k are conjugates, so they are one unit."""
    length = len(columns)
    waves: dict[str, np.ndarray] = {}
    aliases: dict[str, Sequence[str]] = {}
    for frequency in range(length // 2 + 1):
        phases = 2 * np.pi * frequency * np.arange(length) / length
        parts = {f"f{frequency}_cos": np.cos(phases), f"f{frequency}_sin": np.sin(phases)}
        if 2 * frequency in (0, length):
            parts = {f"f{frequency}": np.cos(phases)}
        waves |= parts
        spellings = [f"{prefix}{k}" for k in (frequency, (length - frequency) % length) for prefix in ("f", "")]
        aliases |= dict.fromkeys([*spellings, *parts], tuple(parts))
    basis = np.array([wave / np.linalg.norm(wave) for wave in waves.values()])
    return _by_matrix(list(waves), basis, aliases)


def learned(
    columns: list[str],
    centre: list[float],
    spread: list[float],
    mixes: list[list[list[float]]],
    couplings: list[list[list[float]]],
) -> NamedMap:
    """An invertible network on standardised columns, as an estimator has learned it."""
    network, mean, deviation = Network(list(np.array(mixes)), list(np.array(couplings))), *np.array([centre, spread])
    return NamedMap(
        [f"z{number}" for number in range(1, len(columns) + 1)],
        lambda points: network.forward((points - mean) / deviation)[0],
        lambda values: network.inverse(values) * deviation + mean,
    )


_BUILT_IN: dict[str, Callable[..., Any]] = {each.__name__: each for each in (linear, spherical, fourier, learned)}


def make_map(name: str, columns: list[str], options: Mapping[str, Any]) -> NamedMap:
    function, title = plugins.find("map", name, _BUILT_IN), f"The map '{name}'"
    if len(columns) < 2:
        raise InputError(f"{title} needs at least two numeric columns. Name them under marking.columns.")
    made = plugins.call(function, title, (columns,), options)
    if isinstance(made, NamedMap):
        return made
    if not all(hasattr(made, part) for part in ("variables", "forward", "inverse")):
        raise InputError(f"{title} must return an object with variables, forward and inverse.")
    return NamedMap(list(made.variables), made.forward, made.inverse)


def _by_matrix(names: list[str], matrix: np.ndarray, aliases: Mapping[str, Sequence[str]] | None = None) -> NamedMap:
    undo = np.linalg.inv(matrix)
    return NamedMap(names, lambda points: points @ matrix.T, lambda values: values @ undo.T, aliases or {})
