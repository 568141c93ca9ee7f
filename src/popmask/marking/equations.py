"""From written formulas to systems of equations."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError, quoted, require_columns
from popmask.marking.formula import Formula, arithmetic, before_rounding, parse_formula, parse_tree
from popmask.marking.inverse import Map, candidate_inverses
from popmask.marking.system import Equations, require_quantities
from popmask.tables.kinds import to_numbers

_KEPT_VARIANCE = 0.99


def formula_equations(variables: Mapping[str, str], inverse: Mapping[str, str], columns: list[str]) -> list[Equations]:
    formulas = {name: _unrounded(text, columns, f"marking.variables.{name}") for name, text in variables.items()}
    require_columns(inverse, _inputs_of(formulas, columns) or columns, "marking.inverse")
    given = {name: parse_formula(text, formulas, f"marking.inverse.{name}") for name, text in inverse.items()}
    return [_equations(group, given, columns) for group in _sharing_inputs(formulas) if not _is_identity(group)]


def require_fine_steps(name: str, text: str, source: pa.Table) -> None:
    """Refuse a marked formula whose rounding ranks the rows very differently from its exact value.

    It is judged before rounding, so a free column could give the rounded value away and seem to tell little.
    """
    key, columns = f"marking.variables.{name}", source.column_names
    written, unrounded = parse_formula(text, columns, key), _unrounded(text, columns, key)
    if not written.has_steps:
        return
    require_quantities(written.names, source.schema, key)
    inputs = {column: to_numbers(source[column]) for column in written.names}
    if _rank_variance(written(inputs)) < _KEPT_VARIANCE * _rank_variance(unrounded(inputs)):
        raise InputError(
            f"{key} rounds or caps too much of its value away to be masked as it is. Take floor, ceil, round, min and "
            "max out of it, and write / for //: masking the exact value masks the rounded one too."
        )


def _rank_variance(values: np.ndarray) -> float:
    """The variance of the ranks, as a share of what it would be without ties."""
    counts = np.unique(values[np.isfinite(values)], return_counts=True)[1]
    return float(1 - ((counts / max(counts.sum(), 1)) ** 3).sum())


def _unrounded(text: str, columns: list[str], key: str) -> Formula:
    """The formula before its rounding, which has no inverse. What is independent before rounding is so after it."""
    parse_formula(text, columns, key)  # the part that is cut off must be sound too
    return arithmetic(before_rounding(parse_tree(text, columns, key)), columns, key)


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

    stepped = tuple(name for name, formula in formulas.items() if formula.has_steps)
    inverse_key = "marking.inverse" if is_given else None
    return Equations("marking.variables", inputs, tuple(formulas), compute, standing, inverses, inverse_key, stepped)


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
