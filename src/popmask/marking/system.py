"""A system: variables that share inputs, and so must be inverted together."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError, quoted
from popmask.marking.heaping import Heap, find_heaps
from popmask.marking.inverse import Map, agree
from popmask.tables.hashes import combined
from popmask.tables.kinds import Kind, from_numbers, kind_of, missing_mask, to_numbers
from popmask.tables.precision import Grid, grid_of, round_like

_FEW_VALUES = 30


@dataclass(frozen=True)
class Equations:
    """A system before its inverse is proved."""

    key: str
    inputs: tuple[str, ...]
    variables: tuple[str, ...]
    compute: Map
    standing: Mapping[str, str]
    """The variables that are an input as it is, each with that input."""
    inverses: Callable[[np.ndarray], Iterable[Map]]
    """From the complete rows of the inputs to the inverses to try."""
    inverse_key: str | None = None
    """Where the holder wrote the inverse, if it is not derived."""
    stepped: tuple[str, ...] = ()
    """The variables that round or cap a part of their formula."""


@dataclass(frozen=True)
class System:
    equations: Equations
    solve: Map
    grids: Mapping[str, Grid | None]
    """The precision of each input that has to be computed."""
    heaps: Mapping[str, list[Heap]]

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.equations.inputs

    @property
    def variables(self) -> tuple[str, ...]:
        return self.equations.variables

    def lacks_input(self, table: pa.Table) -> np.ndarray:
        return np.asarray(np.any([missing_mask(table[name]) for name in self.inputs], axis=0))

    def missing_pattern(self, table: pa.Table) -> np.ndarray:
        """A hash of which inputs each row lacks, 0 for none. Rows that lack every computed input count as alike."""
        if not any(table[name].null_count for name in self.inputs):
            return np.zeros(table.num_rows, dtype=np.uint64)
        is_bare = np.all([missing_mask(table[name]) for name in self.grids], axis=0)
        return combined(((missing_mask(table[name]) | is_bare).astype(np.uint64) for name in self.inputs), len(is_bare))

    def forward(self, table: pa.Table) -> dict[str, pa.Array]:
        """The variables. One that is computed is missing where it is undefined, or the row lacks any input."""
        values, standing = self.equations.compute(as_matrix(table, self.inputs)), self.equations.standing
        are_missing = ~np.isfinite(values) | self.lacks_input(table)[:, None]
        return {
            name: table[standing[name]] if name in standing else pa.array(column, mask=is_missing)
            for name, column, is_missing in zip(self.variables, values.T, are_missing.T, strict=True)
        }

    def inverse(self, variables: pa.Table, schema: pa.Schema) -> dict[str, pa.Array]:
        """The inputs, at the source's precision."""
        values = as_matrix(variables, self.variables)
        complete = ~np.isnan(values).any(axis=1)
        solved = np.full(values.shape, np.nan)
        if complete.any():
            solved[complete] = self._solve_all(values[complete])
        columns = {column: variables[name] for name, column in self.equations.standing.items()}
        for name, grid in self.grids.items():
            columns[name] = from_numbers(round_like(solved[:, self.inputs.index(name)], grid), schema.field(name))
        return columns

    def _solve_all(self, values: np.ndarray) -> np.ndarray:
        solved = self.solve(values)
        # Dropping or blanking the unsolved rows would tie the groups together again.
        if unsolved := (~agree(self.equations.compute(solved), values)).sum():
            raise InputError(
                f"{self.equations.key}: the map is not invertible once masked: no {quoted(self.inputs)} give the "
                f"new {quoted(self.variables)} in {unsolved:,} rows. Choose variables that do not limit each other."
            )
        return solved


def prove(equations: Equations, source: pa.Table, positions: np.ndarray | None = None) -> System:
    """Find an inverse that gives every source row back. `positions` places a sample's rows in the whole source."""
    _require_square(equations, source.schema)
    data, values = _complete_rows(equations, source, positions)
    if not len(data):
        raise InputError(f"{equations.key}: no row has all of {quoted(equations.inputs)}, so there is nothing to mask.")
    fewest = len(data)
    for inverse in equations.inverses(data):
        fewest = min(fewest, int((~agree(inverse(values), data)).sum()))
        if not fewest:
            grids = {
                name: grid_of(source[name]) for name in equations.inputs if name not in equations.standing.values()
            }
            return System(equations, inverse, grids, _heaps(equations, grids, source))
    raise _not_invertible(equations, fewest, len(data))


def confirm(system: System, part: pa.Table, positions: np.ndarray) -> None:
    """Prove the system's inverse on other rows of the source."""
    data, values = _complete_rows(system.equations, part, positions)
    failures = int((~agree(system.solve(values), data)).sum()) if len(data) else 0
    if failures:
        raise _not_invertible(system.equations, failures, len(data))


def rows_named(is_faulty: np.ndarray, positions: np.ndarray | None) -> str:
    count, first = is_faulty.sum(), int(is_faulty.argmax())
    if positions is None:
        return f"{count:,} row(s), first in row {first + 1}"
    return f"at least {count:,} row(s), such as row {positions[first] + 1}"


def _complete_rows(
    equations: Equations, table: pa.Table, positions: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The inputs and the variables of the rows that lack no input."""
    data = as_matrix(table, equations.inputs)
    is_complete = ~np.isnan(data).any(axis=1)
    data = data[is_complete]
    values = equations.compute(data) if len(data) else data
    for name, column in zip(equations.variables, values.T, strict=True):
        is_undefined = is_complete.copy()
        is_undefined[is_complete] = ~np.isfinite(column)
        if is_undefined.any():
            raise InputError(
                f"{equations.key}.{name} is undefined in {rows_named(is_undefined, positions)}: "
                "a division by zero, or the log or root of too small a value. Leave them out with data.where."
            )
    return data, values


def _not_invertible(equations: Equations, failures: int, rows: int) -> InputError:
    failure = (
        f"{quoted(equations.variables)} do not give {quoted(equations.inputs)} back in {failures:,} of {rows:,} rows"
    )
    if equations.stepped:
        return InputError(
            f"{equations.key}.{equations.stepped[0]} loses detail to floor, ceil, round, min, max or //: {failure}. "
            f"Leave out these variables and mark {quoted(equations.inputs)}, which masks every formula of them."
        )
    if equations.inverse_key:
        remedy = "Correct it" + ", or leave it out" * (equations.inverse_key == "marking.inverse")
        return InputError(f"{equations.inverse_key} does not invert the variables: {failure}. {remedy}.")
    return InputError(
        f"{equations.key}: the map is not invertible on the data: {failure}. "
        "Choose other variables, or write the inverse under marking.inverse."
    )


def as_matrix(table: pa.Table, names: tuple[str, ...]) -> np.ndarray:
    return np.column_stack([to_numbers(table[name]) for name in names])


def _heaps(equations: Equations, grids: Mapping[str, Grid | None], source: pa.Table) -> dict[str, list[Heap]]:
    # Beside a count such as a family's size, even the recording grid is a heap: it shows what divides evenly.
    has_count = any(pc.count_distinct(source[name]).as_py() <= _FEW_VALUES for name in equations.standing.values())
    heaps = {
        name: [Heap(grid, 1.0)] * has_count + find_heaps(to_numbers(source[name]), grid)
        for name, grid in grids.items()
        if grid and kind_of(source.schema.field(name)) in (Kind.NUMBER, Kind.INTEGER)
    }
    return {name: found for name, found in heaps.items() if found}


def require_quantities(names: Iterable[str], schema: pa.Schema, key: str) -> None:
    for name in names:
        kind = kind_of(schema.field(name))
        if not kind.is_quantity:
            raise InputError(
                f"{key}: '{name}' is a {kind}, and formulas need numbers. "
                "Set its type under data.types, and list any codes for no answer under data.missing."
            )


def _require_square(equations: Equations, schema: pa.Schema) -> None:
    key, inputs, variables = equations.key, equations.inputs, equations.variables
    require_quantities(inputs, schema, key)
    if len(variables) != len(inputs):
        remedy = f"Add one to keep free, such as '{inputs[0]}: {inputs[0]}'."
        raise InputError(
            f"{key}: the map is not invertible: {len(variables)} variable(s) ({quoted(variables)}) replace "
            f"{len(inputs)} column(s) ({quoted(inputs)}). {remedy if len(variables) < len(inputs) else 'Remove one.'}"
        )
