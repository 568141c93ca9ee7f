"""From written formulas to systems of equations."""

from collections.abc import Iterable, Mapping

import numpy as np

from popmask.errors import InputError, quoted, require_columns
from popmask.marking.formula import Formula, parse_formula
from popmask.marking.inverse import Map, candidate_inverses
from popmask.marking.system import Equations


def formula_equations(variables: Mapping[str, str], inverse: Mapping[str, str], columns: list[str]) -> list[Equations]:
    formulas = {name: parse_formula(text, columns, f"marking.variables.{name}") for name, text in variables.items()}
    require_columns(inverse, _inputs_of(formulas, columns) or columns, "marking.inverse")
    given = {name: parse_formula(text, formulas, f"marking.inverse.{name}") for name, text in inverse.items()}
    return [_equations(group, given, columns) for group in _sharing_inputs(formulas) if not _is_identity(group)]


def _equations(formulas: Mapping[str, Formula], given: Mapping[str, Formula], columns: list[str]) -> Equations:
    inputs = _inputs_of(formulas, columns)
    standing = {name: formula.names[0] for name, formula in formulas.items() if formula.is_bare_name}
    is_given = any(name in given for name in inputs)

    def compute(matrix: np.ndarray) -> np.ndarray:
        values = dict(zip(inputs, matrix.T, strict=True))
        return np.column_stack([formula(values) for formula in formulas.values()])

    def inverses(data: np.ndarray) -> Iterable[Map]:
        return (
            [_given_inverse(given, standing, inputs, tuple(formulas))]
            if is_given
            else candidate_inverses(compute, data)
        )

    return Equations("marking.variables", inputs, tuple(formulas), compute, standing, inverses, is_given)


def _given_inverse(
    given: Mapping[str, Formula], standing: Mapping[str, str], inputs: tuple[str, ...], variables: tuple[str, ...]
) -> Map:
    variable_of = {column: name for name, column in standing.items()}
    for name in inputs:
        if name not in given and name not in variable_of:
            raise InputError(f"marking.inverse lacks a formula for '{name}'. Give one for each of {quoted(inputs)}.")
        if name in given and not set(given[name].names) <= set(variables):
            raise InputError(f"marking.inverse.{name} may use only {quoted(variables)}.")

    def inverse(matrix: np.ndarray) -> np.ndarray:
        values = dict(zip(variables, matrix.T, strict=True))
        columns = [given[name](values) if name in given else values[variable_of[name]] for name in inputs]
        return np.column_stack([np.broadcast_to(column, len(matrix)) for column in columns])

    return inverse


def _inputs_of(formulas: Mapping[str, Formula], columns: list[str]) -> tuple[str, ...]:
    used = {name for formula in formulas.values() for name in formula.names}
    return tuple(name for name in columns if name in used)


def _sharing_inputs(formulas: Mapping[str, Formula]) -> list[dict[str, Formula]]:
    groups: list[dict[str, Formula]] = []
    for name, formula in formulas.items():
        if not formula.names:
            raise InputError(f"marking.variables.{name} uses no column, so the map is not invertible.")
        touching = [group for group in groups if any(set(formula.names) & set(f.names) for f in group.values())]
        merged = {key: value for group in touching for key, value in group.items()} | {name: formula}
        groups = [group for group in groups if group not in touching] + [merged]
    return groups


def _is_identity(group: Mapping[str, Formula]) -> bool:
    return all(formula.is_bare_name and formula.names == (name,) for name, formula in group.items())
