"""What is public about a table: the values that each column may take.

A cell's place in its domain depends on that cell alone, and never on the type that its column was read as.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    FiniteFloat,
    StrictBool,
    Tag,
    model_validator,
)

from popmask.core.errors import InputError, quoted
from popmask.tables.kinds import Kind, as_category, from_numbers, is_text, plain, stored_kind, to_numbers
from popmask.tables.names import spelt_as
from popmask.tables.text import NO_VALUE, NUMBER, parse

_MOST_VALUES = 100_000
_MOST_STEPS = 2**50
_STEPS_OF_A_DECIMAL = 10_000
_EPOCH = date(1970, 1, 1)

Value = StrictBool | int | FiniteFloat | str
Bound = int | FiniteFloat | date


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Range(_Entry):
    min: Bound = Field(description="For a column of numbers or dates: the lowest value. Lower ones are clamped.")
    max: Bound = Field(description="The highest value. Higher ones are clamped.")
    step: Annotated[FiniteFloat, Field(gt=0)] | None = Field(
        None, description="Values are multiples of this above `min`."
    )

    @property
    def kind(self) -> Kind:
        return Kind.DATE if isinstance(self.min, date) else Kind.NUMBER

    @property
    def read_as(self) -> Kind:
        return Kind.DATETIME if self.kind is Kind.DATE else Kind.NUMBER

    @property
    def ends(self) -> tuple[float, float]:
        """The minimum and the maximum, as `to_numbers` counts them."""
        low, high = ((end - _EPOCH).days if isinstance(end, date) else end for end in (self.min, self.max))
        return low, high

    @property
    def may_be_whole(self) -> bool:
        """Whether only the rows could say if this holds whole numbers."""
        return self.step is None and isinstance(self.min, int) and isinstance(self.max, int)

    def spacing(self, *, is_whole: bool) -> float:
        if self.step or is_whole or self.kind is Kind.DATE:
            return self.step or 1
        return float(10 ** min(np.floor(np.log10(np.ptp(self.ends) / _STEPS_OF_A_DECIMAL)), -1))

    def field(self, name: str) -> pa.Field:
        return pa.field(name, pa.date32() if self.kind is Kind.DATE else pa.float64())

    def values_at(self, steps: np.ndarray, spacing: float) -> pa.Array:
        """The values so many steps above the minimum. NaN is missing."""
        low, high = self.ends
        decimals = max(-int(Decimal(str(number)).normalize().as_tuple().exponent) for number in (low, spacing, 1))
        field = self.field("") if decimals or self.kind is Kind.DATE else pa.field("", pa.int64())
        return from_numbers(np.round(low + steps * spacing, decimals).clip(low, high), field)

    def applied(self, column: pa.ChunkedArray, name: str) -> tuple[pa.Array, np.ndarray]:
        """The column clamped to the range, and which cells were outside."""
        column = plain(column)
        is_temporal = stored_kind(column.type) in (Kind.DATE, Kind.DATETIME)
        if is_text(column.type):
            column = parse(column.cast(pa.string()), self.read_as, f"domain.{name}")
        elif pa.types.is_duration(column.type) or pa.types.is_time(column.type):
            raise InputError(f"domain.{name}: a range takes numbers or dates. Turn the column's times into numbers.")
        elif is_temporal != (self.kind is Kind.DATE):
            raise InputError(f"domain.{name}: write min and max as {'dates' if is_temporal else 'numbers'}.")
        elif pa.types.is_timestamp(column.type) and column.type.tz:
            column = pc.local_timestamp(column)
        values, (low, high) = to_numbers(column), self.ends
        values = np.floor(values) if self.kind is Kind.DATE else values
        return from_numbers(values.clip(low, high), self.field(name)), (values < low) | (values > high)

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if isinstance(self.min, date) != isinstance(self.max, date) or self.ends[0] >= self.ends[1]:
            raise InputError("min must be below max, and both must be numbers or both dates.")
        if self.step and (round(np.ptp(self.ends) / self.step, 6) < 1 or (self.kind is Kind.DATE and self.step % 1)):
            raise InputError("step must fit between min and max, and for dates be a number of days.")
        if max(map(abs, self.ends)) > _MOST_STEPS * min(self.spacing(is_whole=False), self.step or 1):
            raise InputError("min and max are too large for their step. Rescale the column, or give a larger step.")
        return self


class Choices(_Entry):
    values: list[Value] = Field(
        min_length=1, max_length=_MOST_VALUES, description="For a column of categories: all of them."
    )
    other: Value | None = Field(None, description="What any other value becomes. By default missing.")
    """What any other value becomes. By default it becomes missing."""

    @property
    def listed(self) -> list[Value]:
        return [*self.values, self.other] if self.other is not None and self.other not in self.values else self.values

    @property
    def read_as(self) -> Kind:
        if all(isinstance(value, bool) for value in self.values):
            return Kind.BOOLEAN
        are_numbers = all(isinstance(value, int | float) and abs(value) < _MOST_STEPS for value in self.values)
        return Kind.NUMBER if are_numbers else Kind.CATEGORY

    @property
    def array(self) -> pa.Array:
        kinds = {type(value) for value in self.listed}
        return pa.array(self.listed if len(kinds) == 1 or kinds == {int, float} else map(_as_text, self.listed))

    def field(self, name: str) -> pa.Field:
        field = pa.field(name, self.array.type)
        return as_category(field) if stored_kind(field.type).is_quantity else field

    def applied(self, column: pa.ChunkedArray, name: str) -> tuple[pa.Array, np.ndarray]:
        """The column mapped to the listed values, and which cells were outside."""
        places: dict[object, int | None] = dict.fromkeys(NO_VALUE)
        places |= {_meaning(value): at for at, value in enumerate(self.listed)}
        places |= {value: at for at, value in enumerate(self.listed) if isinstance(value, str)}
        column = plain(column)
        column = column.cast(pa.string()) if pa.types.is_floating(column.type) else column  # a float32 0.1 is not 0.1
        coded = column.combine_chunks().dictionary_encode()
        found = [
            places.get(cell if isinstance(cell, str) and cell in places else _meaning(cell), -1)
            for cell in coded.dictionary.to_pylist()
        ]
        positions = pa.array(found, pa.int64()).take(coded.indices)
        is_outside = pc.equal(positions, -1).fill_null(False)
        other = pa.scalar(None if self.other is None else self.listed.index(self.other), pa.int64())
        return self.array.take(pc.if_else(is_outside, other, positions)), np.asarray(is_outside)

    @model_validator(mode="before")
    @classmethod
    def _with_plain_values(cls, content: Any) -> Any:
        values = content.get("values") if isinstance(content, Mapping) else None
        if isinstance(values, Iterable) and not isinstance(values, str | Mapping | set):
            plain_values = [value.item() if isinstance(value, np.generic) else value for value in values]
            if any(value is None or (isinstance(value, float) and np.isnan(value)) for value in plain_values):
                raise InputError("leave missing out of values. Any column may have gaps.")
            return {**content, "values": [str(value) if isinstance(value, date) else value for value in plain_values]}
        return content

    @model_validator(mode="after")
    def _has_no_repeats(self) -> Self:
        if len(set(map(_as_text, self.listed))) < len(self.listed) or len(set(self.listed)) < len(self.listed):
            raise InputError("a value is listed twice.")
        return self


def _with_known_keys(entry: object) -> object:
    keys = set(entry) if isinstance(entry, Mapping) else set()
    is_shaped = {"min", "max"} <= keys <= set(Range.model_fields) or {"values"} <= keys <= set(Choices.model_fields)
    if not (is_shaped or isinstance(entry, _Entry)):
        raise InputError("write {min: A, max: B}, perhaps with step, or {values: [A, B]}, perhaps with other.")
    return entry


def _shape(entry: object) -> str:
    return " " if isinstance(entry, Choices) or (isinstance(entry, Mapping) and "values" in entry) else ""


# Blank tags keep the union's branches out of the keys that messages show.
Entry = Annotated[
    Annotated[Range, Tag("")] | Annotated[Choices, Tag(" ")], Discriminator(_shape), BeforeValidator(_with_known_keys)
]
Domain = Mapping[str, Range | Choices]


def domain_of(given: Domain, columns: Sequence[str]) -> Domain:
    """The domain in the order and letter case of the columns, all of which it must cover."""
    spelt = {spelt_as(name, columns): entry for name, entry in given.items()}
    if lacking := [name for name in columns if name not in spelt]:
        raise InputError(
            f"domain lacks {quoted(lacking)}. Give each column its public {{min: A, max: B}} or {{values: [A, B]}}, "
            "or leave it out of the release."
        )
    return {name: spelt[name] for name in columns}


def inside(domain: Domain, table: pa.Table) -> tuple[pa.Table, dict[str, int]]:
    """The table with the domain's types and values alone, and how many cells of each column were outside."""
    domain = domain_of(domain, table.column_names)
    results = {name: entry.applied(table[name], name) for name, entry in domain.items()}
    schema = pa.schema([entry.field(name) for name, entry in domain.items()])
    outside = {name: int(is_outside.sum()) for name, (_, is_outside) in results.items() if is_outside.any()}
    return pa.table([column for column, _ in results.values()], schema), outside


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _meaning(cell: object) -> object:
    """A key for a value that is the same whether it is stored as text or with a type."""
    text = _as_text(cell).strip()
    text = text.removesuffix(" 00:00:00") if isinstance(cell, datetime) else text
    if re.fullmatch(NUMBER, text):
        return Decimal(text)
    return {"true": 1, "false": 0}.get(text.lower(), text)
