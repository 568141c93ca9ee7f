"""A marking map that is given in Python, as a forward function and its inverse."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import Field

from popmask.core.errors import InputError, quoted, require_columns
from popmask.core.sections import validated
from popmask.marking.inverse import agree
from popmask.marking.spec import MarkingSpec
from popmask.marking.system import Equations, as_matrix, require_quantities

Functions = tuple[Callable[[Any], Any], Callable[[Any], Any]]
"""A map and its inverse. Each takes and gives rows, as a frame or a 2-D array."""
_KEY = "map"
_TRIAL_ROWS = 1000


class FunctionSpec(MarkingSpec):
    """A marking by a pair of functions. No config can hold one, and no dump does."""

    functions: Functions = Field(exclude=True)


def spec_from(keywords: Mapping[str, Any]) -> MarkingSpec:
    """The marking that a Python function's keywords describe."""
    pair = keywords.get("map")
    if pair is None or isinstance(pair, str):
        return validated(MarkingSpec, keywords)
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(map(callable, pair))):
        raise InputError("map must be the name of a map, or two functions, as in map=(forward, inverse).")
    spec = validated(FunctionSpec, {**keywords, "map": "functions", "functions": pair})
    if spec.map_options:
        raise InputError("angle, matrix and options are for a named map, so leave them out beside two functions.")
    return spec


@dataclass(frozen=True)
class _Function:
    """One of the pair, as a map of arrays. It is never shown a row that lacks a value."""

    title: str
    function: Callable[[Any], Any]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    takes_frame: bool

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        values, is_complete = np.full((len(rows), len(self.outputs)), np.nan), ~np.isnan(rows).any(axis=1)
        if is_complete.any():
            names, found = _called(self.title, self.function, rows[is_complete], self.inputs, self.takes_frame)
            if found.shape[1] != len(self.outputs) or (names and set(names) != set(self.outputs)):
                raise InputError(f"{_KEY}: {self.title} must give {quoted(self.outputs)}, and nothing else.")
            values[is_complete] = found[:, [names.index(name) for name in self.outputs]] if names else found
        return values


def function_equations(spec: FunctionSpec, source: pa.Table, numeric: Sequence[str]) -> Equations:
    """The pair as a system. It replaces `columns`, or else those that the inverse names, or else all the numeric."""
    inputs = tuple(spec.columns or numeric)
    if not inputs:
        raise InputError(f"{_KEY}: the functions need numeric columns, and there are none.")
    require_columns(inputs, source.column_names, "columns")
    require_quantities(inputs, source.schema, _KEY)
    data = as_matrix(source, inputs)
    rows = data[np.argsort(np.isnan(data).sum(axis=1), kind="stable")[:_TRIAL_ROWS]]
    rows = rows[np.isnan(rows).sum(axis=1) == np.isnan(rows[0]).sum()]
    forward, values = _tried("forward", spec.functions[0], rows, inputs, takes_frame=True)
    variables = forward.outputs or tuple(f"z{number}" for number in range(1, values.shape[1] + 1))
    inverse, _ = _tried("inverse", spec.functions[1], values, variables, takes_frame=bool(forward.outputs))
    if strange := [name for name in inverse.outputs if name not in inputs]:
        raise InputError(f"{_KEY}: inverse gives {quoted(strange)}, but forward's columns are {quoted(inputs)}.")
    if not spec.columns and 0 < len(set(inverse.outputs)) < len(inputs):
        return function_equations(spec, source, [name for name in inputs if name in inverse.outputs])
    if len(variables) != len(inputs):
        raise InputError(
            f"{_KEY}: forward gives {len(variables)} variable(s) for {len(inputs)} column(s) ({quoted(inputs)}), "
            "so it cannot be inverted. Give as many of each, or name the columns that it replaces with columns=."
        )
    forward, inverse = replace(forward, outputs=variables), replace(inverse, outputs=inputs)
    _require_row_by_row(forward, rows)
    standing = _standing(forward, data)
    if len(standing) == len(inputs):
        raise InputError(f"{_KEY}: forward changes none of {quoted(inputs)}. Leave it out, and mark the columns.")
    return Equations(_KEY, inputs, variables, forward, standing, lambda _: [inverse], f"{_KEY}'s inverse")


def _tried(
    title: str, function: Callable[[Any], Any], rows: np.ndarray, inputs: tuple[str, ...], takes_frame: bool
) -> tuple[_Function, np.ndarray]:
    """The function with what it takes and the names that it gives, if any, and its values."""
    try:
        names, values = _called(title, function, rows, inputs, takes_frame)
    except InputError:
        with suppress(InputError):  # it may be written for the other form, and otherwise the first error says more
            names, values = _called(title, function, rows, inputs, not takes_frame)
            return _Function(title, function, inputs, names, not takes_frame), values
        raise
    return _Function(title, function, inputs, names, takes_frame), values


def _called(
    title: str, function: Callable[[Any], Any], rows: np.ndarray, inputs: tuple[str, ...], takes_frame: bool
) -> tuple[tuple[str, ...], np.ndarray]:
    """The names, if any, and the values that the function gives. It gets a copy, which it may change."""
    try:
        with np.errstate(all="ignore"):
            result = function(pd.DataFrame(rows, columns=list(inputs), copy=True) if takes_frame else rows.copy())
    except Exception as error:
        raise InputError(f"{_KEY}: {title} raised {type(error).__name__} on {quoted(inputs)}.") from error
    wrong = InputError(f"{_KEY}: {title} must give a frame, a dict of columns or a 2-D array of numbers, row for row.")
    try:
        result = pd.DataFrame(result) if isinstance(result, Mapping) else result
        values = np.asarray(result, dtype=float)
    except (TypeError, ValueError):
        raise wrong from None
    if values.ndim != 2 or len(values) != len(rows):
        raise wrong
    is_named = isinstance(result, pd.DataFrame) and not isinstance(result.columns, pd.RangeIndex)
    return tuple(map(str, result.columns)) if is_named else (), values


def _require_row_by_row(forward: _Function, rows: np.ndarray) -> None:
    """A running total down the rows has an inverse too, but would tie the masked rows to their neighbours."""
    values = forward(rows)
    some = np.flatnonzero(np.isfinite(values).all(axis=1))[::-2]
    if len(some) and not agree(forward(rows[some]), values[some]).all():
        raise InputError(
            f"{_KEY}: forward gives a row other values among other rows. It must use nothing but the row, "
            "so fix any mean or scale beforehand."
        )


def _standing(forward: _Function, data: np.ndarray) -> dict[str, str]:
    """The variables that are an input as it is, each with that input."""
    data = data[~np.isnan(data).any(axis=1)]
    inputs = {column.tobytes(): name for name, column in zip(forward.inputs, data.T, strict=True)}
    variables = {name: column.tobytes() for name, column in zip(forward.outputs, forward(data).T, strict=True)}
    return {name: inputs[values] for name, values in variables.items() if values and values in inputs}
