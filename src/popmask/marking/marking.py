"""The map g from a table's columns to marked and free variables, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from popmask.errors import InputError, quoted, require_columns
from popmask.marking.formula import Formula, parse_formula
from popmask.marking.system import System, build_system
from popmask.tables.kinds import blank, missing_mask, replace_column


@dataclass(frozen=True)
class Marking:
    schema: pa.Schema
    marked: tuple[str, ...]
    free: tuple[str, ...]
    systems: tuple[System, ...]
    """Those that feed both groups. The inputs of any other system move with its group, unchanged."""

    def blanked(self, table: pa.Table) -> pa.Table:
        """Blank all of a system's inputs where one is missing: those that remain could not be masked."""
        for system in self.systems:
            lacking = lacks_input(table, system)
            for name in system.inputs if lacking.any() else ():
                table = replace_column(table, name, blank(table[name], lacking))
        return table

    def strata(self, table: pa.Table) -> np.ndarray:
        """A label for each row, 0 where it lacks no input. Rows exchange values only within a stratum."""
        labels = np.zeros(table.num_rows, dtype=np.int64)
        for system in self.systems:
            labels = 2 * labels + lacks_input(table, system)
        return labels

    def forward(self, table: pa.Table) -> pa.Table:
        table = self.blanked(table)
        variables = table.drop_columns([name for system in self.systems for name in system.inputs])
        for system in self.systems:
            for name, column in system.forward(table).items():
                variables = variables.append_column(name, column)
        return variables

    def inverse(self, variables: pa.Table) -> pa.Table:
        columns = dict(zip(variables.column_names, variables.columns, strict=True))
        for system in self.systems:
            columns |= system.inverse(variables, self.schema)
        return pa.table([columns[name] for name in self.schema.names], self.schema)

    def pair(self, variables: pa.Table, free_rows: np.ndarray, marked_rows: np.ndarray) -> pa.Table:
        """Variables that join one row's free group to another's marked group."""
        columns = [
            variables[name].take(marked_rows if name in self.marked else free_rows) for name in variables.column_names
        ]
        return pa.table(columns, variables.schema)

    def shuffled_pairs(self, table: pa.Table, rng: np.random.Generator) -> pa.Table:
        """Variables in random row order, with the marked groups dealt out again within each stratum."""
        strata = self.strata(table)
        free_rows = rng.permutation(table.num_rows)
        marked_rows = np.empty_like(free_rows)
        for label in np.unique(strata):
            marked_rows[strata[free_rows] == label] = rng.permutation(np.flatnonzero(strata == label))
        return self.pair(self.forward(table), free_rows, marked_rows)

    def swap(self, table: pa.Table, rng: np.random.Generator) -> pa.Table:
        """A correct masking of the table, in which every value of each group is used once."""
        return self.inverse(self.shuffled_pairs(table, rng))


def lacks_input(table: pa.Table, system: System) -> np.ndarray:
    return np.asarray(np.any([missing_mask(table[name]) for name in system.inputs], axis=0))


def build_marking(
    source: pa.Table,
    marked: Sequence[str],
    variables: Mapping[str, str] | None = None,
    inverse: Mapping[str, str] | None = None,
) -> Marking:
    columns = source.column_names
    formulas = {
        name: parse_formula(text, columns, f"marking.variables.{name}") for name, text in (variables or {}).items()
    }
    groups = [group for group in _sharing_inputs(formulas) if not _is_identity(group)]
    replaced = {name for group in groups for formula in group.values() for name in formula.names}
    standing = [name for name in columns if name not in replaced]
    derived = [name for group in groups for name in group]
    if clashes := [name for name in derived if name in columns and name not in _inputs_beside(name, groups)]:
        raise InputError(
            f"marking.variables.{clashes[0]} has the name of a column that it does not replace. Rename it."
        )

    used = {name for formula in formulas.values() for name in formula.names}
    require_columns(inverse or {}, [name for name in columns if name in used] or columns, "marking.inverse")
    given = {name: parse_formula(text, formulas, f"marking.inverse.{name}") for name, text in (inverse or {}).items()}
    systems = tuple(build_system(group, given, source) for group in groups)

    _require_two_groups(marked, standing + derived, replaced)
    is_marked = {name: name in marked for name in standing}
    straddling = []
    for system in systems:
        sides = {name: name in marked for name in system.formulas}
        if len(set(sides.values())) > 1:
            straddling.append(system)
            is_marked |= sides
        else:
            is_marked |= dict.fromkeys(system.inputs, any(sides.values()))
    return Marking(
        source.schema,
        marked=tuple(name for name, side in is_marked.items() if side),
        free=tuple(name for name, side in is_marked.items() if not side),
        systems=tuple(straddling),
    )


def _sharing_inputs(formulas: Mapping[str, Formula]) -> list[dict[str, Formula]]:
    groups: list[dict[str, Formula]] = []
    for name, formula in formulas.items():
        if not formula.names:
            raise InputError(f"marking.variables.{name} uses no column, so the map is not invertible.")
        touching = [group for group in groups if any(set(formula.names) & set(f.names) for f in group.values())]
        merged = {key: value for group in touching for key, value in group.items()} | {name: formula}
        groups = [group for group in groups if group not in touching] + [merged]
    return groups


def _inputs_beside(variable: str, groups: list[dict[str, Formula]]) -> set[str]:
    return {name for group in groups if variable in group for formula in group.values() for name in formula.names}


def _is_identity(group: Mapping[str, Formula]) -> bool:
    return all(formula.is_bare_name and formula.names == (name,) for name, formula in group.items())


def _require_two_groups(marked: Sequence[str], names: list[str], replaced: set[str]) -> None:
    if not marked:
        raise InputError(f"Nothing is marked. Mark at least one of {quoted(names)}.")
    for name in marked:
        if name in replaced and name not in names:
            raise InputError(f"marked: '{name}' is replaced by the variables that use it. Mark one of those.")
    require_columns(marked, names, "marked")
    if set(marked) == set(names):
        raise InputError("Every column is marked, so there is nothing to separate them from. Leave at least one free.")
