"""A system: formulas that share inputs, and so must be inverted together."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from popmask.errors import InputError, quoted
from popmask.marking.formula import Formula
from popmask.marking.inverse import Map, agree, candidate_inverses
from popmask.tables.kinds import from_numbers, kind_of, to_numbers
from popmask.tables.precision import Grid, grid_of, round_like


@dataclass(frozen=True)
class System:
    inputs: tuple[str, ...]
    formulas: Mapping[str, Formula]
    grids: Mapping[str, Grid | None]
    """The precision of each input that has to be computed. The others stand as variables themselves."""
    solve: Map

    def forward(self, table: pa.Table) -> dict[str, pa.Array]:
        """The variables; missing where a formula is undefined."""
        values = _apply(self.formulas, self.inputs, _matrix(table, self.inputs))
        return {
            name: table[formula.names[0]] if formula.is_bare_name else pa.array(column, mask=~np.isfinite(column))
            for (name, formula), column in zip(self.formulas.items(), values.T, strict=True)
        }

    def inverse(self, variables: pa.Table, schema: pa.Schema) -> dict[str, pa.Array]:
        """The inputs, at the source's precision."""
        values = _matrix(variables, tuple(self.formulas))
        complete = ~np.isnan(values).any(axis=1)
        solved = np.full(values.shape, np.nan)
        if complete.any():
            solved[complete] = self._solve_all(values[complete])
        columns = {formula.names[0]: variables[name] for name, formula in self.formulas.items() if formula.is_bare_name}
        for name, grid in self.grids.items():
            columns[name] = from_numbers(round_like(solved[:, self.inputs.index(name)], grid), schema.field(name))
        return columns

    def _solve_all(self, values: np.ndarray) -> np.ndarray:
        solved = self.solve(values)
        # Dropping or blanking the unsolved rows would tie the groups together again.
        if unsolved := (~agree(_apply(self.formulas, self.inputs, solved), values)).sum():
            raise InputError(
                f"marking.variables: the map is not invertible once masked: no {quoted(self.inputs)} give the "
                f"new {quoted(self.formulas)} in {unsolved:,} rows. Choose variables that do not limit each other."
            )
        return solved


def build_system(formulas: Mapping[str, Formula], given: Mapping[str, Formula], source: pa.Table) -> System:
    """Find the inverse, or take the `given` one, and prove the round trip on the source."""
    used = {name for formula in formulas.values() for name in formula.names}
    inputs = tuple(name for name in source.column_names if name in used)
    _require_square(formulas, inputs, source.schema)
    data = _matrix(source, inputs)
    rows = np.flatnonzero(~np.isnan(data).any(axis=1))
    if not len(rows):
        raise InputError(f"marking.variables: no row has all of {quoted(inputs)}, so there is nothing to mask.")
    data = data[rows]
    values = _apply(formulas, inputs, data)
    for name, column in zip(formulas, values.T, strict=True):
        if len(undefined := rows[~np.isfinite(column)]):
            raise InputError(
                f"marking.variables.{name} is undefined in {len(undefined):,} row(s), first in row {undefined[0] + 1}: "
                "a division by zero, or the log or root of too small a value. Leave them out with data.where."
            )

    standing = {formula.names[0]: name for name, formula in formulas.items() if formula.is_bare_name}
    grids = {name: grid_of(source[name]) for name in inputs if name not in standing}
    is_given = any(name in given for name in inputs)
    if is_given:
        inverses = iter([_given_inverse(given, standing, inputs, tuple(formulas))])
    else:
        inverses = candidate_inverses(lambda matrix: _apply(formulas, inputs, matrix), data)
    fewest = len(rows)
    for inverse in inverses:
        fewest = min(fewest, int((~agree(inverse(values), data)).sum()))
        if not fewest:
            return System(inputs, formulas, grids, inverse)
    failure = f"{quoted(formulas)} do not give {quoted(inputs)} back in {fewest:,} of {len(rows):,} rows"
    if is_given:
        raise InputError(f"marking.inverse does not invert the variables: {failure}. Correct it, or leave it out.")
    raise InputError(
        f"marking.variables: the map is not invertible on the data: {failure}. "
        "Choose other variables, or write the inverse under marking.inverse."
    )


def _require_square(formulas: Mapping[str, Formula], inputs: tuple[str, ...], schema: pa.Schema) -> None:
    for name in inputs:
        if not (kind := kind_of(schema.field(name))).is_quantity:
            raise InputError(
                f"marking.variables: '{name}' is a {kind}, and formulas need numbers. "
                "Set its type under data.types, and list any codes for no answer under data.missing."
            )
    if len(formulas) != len(inputs):
        remedy = f"Add one to keep free, such as '{inputs[0]}: {inputs[0]}'."
        raise InputError(
            f"marking.variables: the map is not invertible: {len(formulas)} variable(s) ({quoted(formulas)}) replace "
            f"{len(inputs)} column(s) ({quoted(inputs)}). {remedy if len(formulas) < len(inputs) else 'Remove one.'}"
        )


def _given_inverse(
    given: Mapping[str, Formula],
    standing: Mapping[str, str],
    inputs: tuple[str, ...],
    variables: tuple[str, ...],
) -> Map:
    for name in inputs:
        if name not in given and name not in standing:
            raise InputError(f"marking.inverse lacks a formula for '{name}'. Give one for each of {quoted(inputs)}.")
        if name in given and not set(given[name].names) <= set(variables):
            raise InputError(f"marking.inverse.{name} may use only {quoted(variables)}.")

    def inverse(matrix: np.ndarray) -> np.ndarray:
        values = dict(zip(variables, matrix.T, strict=True))
        columns = [given[name](values) if name in given else values[standing[name]] for name in inputs]
        return np.column_stack([np.broadcast_to(column, len(matrix)) for column in columns])

    return inverse


def _matrix(table: pa.Table, names: tuple[str, ...]) -> np.ndarray:
    return np.column_stack([to_numbers(table[name]) for name in names])


def _apply(formulas: Mapping[str, Formula], inputs: tuple[str, ...], matrix: np.ndarray) -> np.ndarray:
    values = dict(zip(inputs, matrix.T, strict=True))
    return np.column_stack([formula(values) for formula in formulas.values()])
