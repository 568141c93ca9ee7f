"""Drawing tables from a user's generator, which is trusted in nothing."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, TypeGuard

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.tables.conform import column_difference
from popmask.tables.frames import from_frame, require_finite
from popmask.tables.kinds import Kind, is_text, plain, stored_kind

_SEED_KEYWORDS = ("rng", "seed", "random_state")


class Samples(Protocol):
    """Anything with `.sample(rows)`, whatever it calls that parameter."""

    def sample(self, rows: int, /) -> Any: ...


Generator = Callable[[int, np.random.Generator], Any] | Samples
"""A function `draw(rows, rng)` or an object with `.sample(rows)`. A draw is a frame or a 2-D array."""


def is_generator(source: object) -> TypeGuard[Generator]:
    """A table can have `.sample` too, as pandas' and Polars' do. Unlike a generator, it has a shape."""
    is_table = hasattr(source, "shape") and hasattr(source, "__getitem__")
    return not is_table and (callable(getattr(source, "sample", None)) or callable(source))


def drawn_frame(generator: Any, rows: int, rng: np.random.Generator, role: str = "The generator") -> pd.DataFrame:
    """One draw, in the generator's order. An array's columns are x1, x2 and so on."""
    # A generator that keeps or resets its stream must not touch the one that shuffles.
    function, arguments, keywords = _call_of(generator, rows, rng.spawn(1)[0])
    try:
        with suppress(ValueError):  # a built-in may have no signature
            inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        raise InputError(f"{role} must be a function draw(rows, rng), or an object with .sample(rows).") from None
    drawn = function(*arguments, **keywords)
    if isinstance(drawn, np.ndarray) and drawn.ndim == 2:
        drawn = pd.DataFrame(drawn, columns=[f"x{number}" for number in range(1, drawn.shape[1] + 1)])
    elif isinstance(drawn, pa.Table):
        drawn = drawn.to_pandas()
    if not isinstance(drawn, pd.DataFrame):
        raise InputError(f"{role} must give a frame or a 2-D array, and gave a {type(drawn).__name__} that is neither.")
    if len(drawn) != rows:
        raise InputError(f"{role} gave {len(drawn):,} rows when asked for {rows:,}. It must give exactly that many.")
    return drawn.copy()  # since the generator may fill the same array again


def _call_of(generator: Any, rows: int, rng: np.random.Generator) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The function to call and its arguments, with a seed if it takes one."""
    if not callable(getattr(generator, "sample", None)):
        return generator, (rows, rng), {}
    with suppress(ValueError):
        parameters = inspect.signature(generator.sample).parameters
        for name in (name for name in _SEED_KEYWORDS if name in parameters):
            # scikit-learn's seeds have 32 bits.
            seed = rng if name == "rng" else int(rng.integers(2**32))
            return generator.sample, (rows,), {name: seed}
    return generator.sample, (rows,), {}


def like_pilot(frame: pd.DataFrame, pilot: pa.Table) -> pa.Table:
    """A later draw with the pilot's columns and types, where that changes no value."""
    table = from_frame(frame, "The generator's draw")
    require_finite(table, "The generator's draw")
    if difference := column_difference(pilot, table):
        raise InputError(f"A later draw of the generator {difference}. It must give the same columns every time.")
    return pa.table([_cast(table[field.name], field) for field in pilot.schema], pilot.schema)


def _cast(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    """pandas makes integers floats beside a missing value, and gives each draw the categories that it has."""
    if column.type == field.type:
        return column
    values, wanted = plain(column), field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if values.null_count == len(values):
        values = pa.chunked_array([pa.nulls(len(values), wanted)])
    are_numbers = {stored_kind(values.type), stored_kind(wanted)} <= {Kind.NUMBER, Kind.INTEGER}
    if are_numbers or is_text(values.type) == is_text(wanted):
        with suppress(pa.ArrowException):
            cast = values.cast(wanted)
            is_alike = are_numbers or stored_kind(values.type) is stored_kind(wanted)
            if is_alike and cast.cast(values.type).equals(values):
                return (cast.dictionary_encode() if pa.types.is_dictionary(field.type) else cast).cast(field.type)
    raise InputError(
        f"The generator gave '{field.name}' as {field.type} at first, and later as {column.type}. "
        "It must give each column one dtype."
    )
