"""Deriving the inverse of a square system of formulas. Maps take and give arrays of rows by variables."""

from collections.abc import Callable, Iterator

import numpy as np

Map = Callable[[np.ndarray], np.ndarray]

_NEWTON_STEPS = 60
_HALVINGS = 25


def candidate_inverses(forward: Map, inputs: np.ndarray) -> Iterator[Map]:
    """Inverses to try, the exact ones first. The caller proves one on the data."""
    width = inputs.shape[1]
    if linear := _affine_form(forward, width):
        slopes, intercepts = linear
        if is_regular(slopes):
            yield lambda values: np.linalg.solve(slopes.T, (values - intercepts).T).T
        return
    if product := _affine_form(lambda logs: np.log(np.abs(forward(np.exp(logs)))), width):
        if not is_regular(product[0]):
            return
        yield _product_inverse(product[0], forward(np.ones((1, width))))
    yield _numerical_inverse(forward, inputs)


def agree(values: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For each row, whether the values are the expected ones up to rounding error."""
    with np.errstate(all="ignore"):
        return np.asarray((np.abs(values - expected) <= 1e-6 * _spread(expected) + 1e-9 * np.abs(expected)).all(1))


def _spread(values: np.ndarray) -> np.ndarray:
    """A scale for each column that outliers do not inflate."""
    deviations = np.abs(values - np.median(values, axis=0))
    return np.array([np.median(column[column > 0]) if column.any() else 1.0 for column in deviations.T])


def _affine_form(function: Map, width: int) -> tuple[np.ndarray, np.ndarray] | None:
    """(A, b) if the function is x A + b, judged at scattered points."""
    probes = np.random.default_rng(0).normal(scale=3, size=(32, width))
    with np.errstate(all="ignore"):
        intercepts = function(np.zeros((1, width)))
        slopes = function(np.eye(width)) - intercepts
        expected = probes @ slopes + intercepts
        fits = np.isfinite(expected).all() and np.allclose(function(probes), expected, rtol=1e-10, atol=1e-12)
    return (slopes, intercepts) if fits else None


def is_regular(matrix: np.ndarray) -> bool:
    lengths = np.linalg.norm(matrix, axis=0)
    return bool(lengths.all() and np.linalg.matrix_rank(matrix / lengths, tol=1e-10) == len(matrix))


def _product_inverse(exponents: np.ndarray, constants: np.ndarray) -> Map:
    powers = np.linalg.inv(exponents)
    # Exactly whole powers are defined for zero and negative values too.
    powers = np.where(np.abs(powers - np.rint(powers)) < 1e-9, np.rint(powers), powers)

    def inverse(values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(np.prod((values / constants)[:, :, None] ** powers, axis=1))

    return inverse


def _numerical_inverse(forward: Map, inputs: np.ndarray) -> Map:
    """Newton's method from fixed starting points.

    Starting from a row's own inputs would converge faster, but would let them choose among solutions.
    """
    scale = _spread(inputs)
    starts = [
        np.median(inputs, axis=0),
        inputs.mean(axis=0),
        *np.quantile(inputs, [0.1, 0.9, 0.01, 0.99], axis=0),
    ]
    centre, spread = starts[0], _spread(forward(inputs))
    # Logarithms keep positive inputs positive, and so on the branch that the data are on.
    positive = np.asarray((inputs > 0).all(axis=0))

    def solve(values: np.ndarray, start: np.ndarray, logged: np.ndarray) -> np.ndarray:
        def unpack(point: np.ndarray) -> np.ndarray:
            return np.asarray(np.where(logged, centre * np.exp(point), centre + scale * point))

        first = np.where(logged, np.log(start / centre), (start - centre) / scale)
        return unpack(_newton(lambda point: forward(unpack(point)) / spread, values / spread, first))

    def inverse(values: np.ndarray) -> np.ndarray:
        solution = np.full(values.shape, np.nan)
        for logged in [positive, np.zeros_like(positive)] if positive.any() else [positive]:
            for start in starts:
                unsolved = np.flatnonzero(np.isnan(solution).any(axis=1))
                if len(unsolved):
                    with np.errstate(all="ignore"):
                        solution[unsolved] = solve(values[unsolved], start, logged)
        return solution

    return inverse


def _newton(function: Map, goals: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Damped Newton steps on all rows at once; NaN where they do not converge."""

    def misfit(at: np.ndarray, rows: np.ndarray) -> np.ndarray:
        relative = (function(at) - goals[rows]) / (1 + np.abs(goals[rows]))
        return np.asarray(np.nan_to_num(np.linalg.norm(relative, axis=1), nan=np.inf, posinf=np.inf))

    points = np.tile(start, (len(goals), 1))
    active = np.arange(len(goals))
    errors = misfit(points, active)
    for _ in range(_NEWTON_STEPS):
        if not len(active):
            break
        steps = _newton_steps(function, points[active], goals[active])
        waiting = active
        for _ in range(_HALVINGS):
            trial_errors = misfit(points[waiting] + steps, waiting)
            better = trial_errors < errors[waiting]
            points[waiting[better]] += steps[better]
            errors[waiting[better]] = trial_errors[better]
            waiting, steps = waiting[~better], steps[~better] / 2
            if not len(waiting):
                break
        active = np.setdiff1d(active[errors[active] > 1e-14], waiting, assume_unique=True)
    points[errors > 1e-9] = np.nan
    return points


def _newton_steps(function: Map, points: np.ndarray, goals: np.ndarray) -> np.ndarray:
    values = function(points)
    identity = np.eye(points.shape[1])
    nudges = 1e-7 * (1 + np.abs(points))
    slopes = [(function(points + nudges * axis) - values) / (nudges @ axis)[:, None] for axis in identity]
    jacobians = np.stack(slopes, axis=2)
    determinants = np.linalg.det(jacobians)
    jacobians[~np.isfinite(determinants) | (determinants == 0)] = identity
    return np.asarray(np.linalg.solve(jacobians, (goals - values)[:, :, None])[:, :, 0])
