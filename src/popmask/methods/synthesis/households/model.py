"""Households whose structure follows a real one's, drawn by weight, and whose other variables come from trees.

The household's own variables come first, then the head's, and then each other member's, given the head's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError, require_columns
from popmask.marking import households
from popmask.marking.constraints import Derived
from popmask.marking.pairing import first_rows
from popmask.methods.models.binned import require_enough_records
from popmask.methods.models.cart import fit_cart
from popmask.methods.synthesis.households.make_ups import MakeUps, least, rare_make_ups
from popmask.tables.encode import Encoder, combination_codes
from popmask.tables.kinds import from_numbers, kind_of, replace_column, to_numbers
from popmask.tables.names import all_spelt_as, spelt_as

_HEAPS = range(25, 100, 5)
_NEIGHBOURS = np.array([-2, -1, 1, 2])
_CRITICAL_Z = 4
_PREDICTOR_LEVELS = np.linspace(0, 1, 200)
_CHILDREN_UNDER = (6, 14, 18)


def unheaped(ages: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The ages with the heaps on multiples of five spread out.

    Each heap's excess over its five years' mean goes to the years that lack it. Unheaped ages stay as they are.
    """
    counts = np.array([[np.sum(ages == heap + step) for step in (0, *_NEIGHBOURS)] for heap in _HEAPS])
    if counts[:, 0].sum() - counts.sum() / 5 <= _CRITICAL_Z * np.sqrt(counts.sum() * 4 / 25):
        return ages
    ages = ages.copy()
    for heap, window in zip(_HEAPS, counts, strict=True):
        excess = int(window[0] - window.mean())
        if excess > 0:
            lacking = np.maximum(window.mean() - window[1:], 0)
            moved = rng.choice(np.flatnonzero(ages == heap), excess, replace=False)
            ages[moved] += rng.choice(_NEIGHBOURS, excess, p=lacking / lacking.sum())
    return ages


class Total:
    """A column that is the total of others.

    A missing component counts as 0. In a household's total, a member's column stands for its sum over members.
    """

    def __init__(self, name: str, formula: str, source: pa.Table, units: np.ndarray, shared: list[str]) -> None:
        self.derived = Derived.of(name, formula, source, "households, totals")
        self._summed = [part for part in self.derived.formula.names if name in shared and part not in shared]
        broken = self.derived.differs(source, self._values(source, units))
        if broken.any():
            raise InputError(
                f"households, totals.{name} is not its components' total in {broken.sum():,} of the source's own rows, "
                f"first in row {broken.argmax() + 1}."
            )

    def column(self, table: pa.Table, units: np.ndarray) -> pa.Array:
        return self.derived.decoder(self._values(table, units))

    def _values(self, table: pa.Table, units: np.ndarray) -> np.ndarray:
        parts, is_known = {}, np.zeros(table.num_rows, dtype=bool)
        for name in self.derived.formula.names:
            values = to_numbers(table[name])
            parts[name], present = np.nan_to_num(values), ~np.isnan(values)
            if name in self._summed:
                parts[name], present = np.bincount(units, parts[name])[units], np.bincount(units, present)[units] > 0
            is_known |= present
        return np.where(is_known, self.derived.values(pa.table(parts)), np.nan)


def totals_of(
    given: Mapping[str, str | list[str]], source: pa.Table, units: np.ndarray, shared: list[str]
) -> list[Total]:
    totals = []
    for name, parts in given.items():
        formula = parts if isinstance(parts, str) else " + ".join(f"`{part}`" for part in parts)
        totals.append(Total(spelt_as(name, source.column_names), formula, source, units, shared))
    for position, total in enumerate(totals):
        if later := [other for other in totals[position:] if other.derived.name in total.derived.formula.names]:
            raise InputError(f"households, totals: put '{later[0].derived.name}' before '{total.derived.name}'.")
    return totals


@dataclass(frozen=True)
class Design:
    unit: str
    weight: str | None
    structure: Sequence[str]
    age: str | None
    totals: Mapping[str, str | list[str]]
    corrects_heaping: bool
    min_leaf: int
    rare_make_ups: Mapping[str, np.ndarray]


class _Stage:
    """Trees for some columns, given others."""

    def __init__(self, rows: pa.Table, given: pa.Table, strata: np.ndarray, min_leaf: int, rng: np.random.Generator):
        self._encoder = Encoder(given)
        known = self._encoder.encode(given)
        self._edges = [_edges(values[~np.isnan(values)]) for values in known.values.T]
        predictors = list(zip(self._codes(given), known.nominal, strict=True))
        self._cart = fit_cart(rows, rng, min_leaf, strata=strata, given=predictors)

    def draw(self, given: pa.Table, strata: np.ndarray, rng: np.random.Generator) -> pa.Table:
        return self._cart.draw(strata, rng, self._codes(given))

    def _codes(self, given: pa.Table) -> list[np.ndarray]:
        columns = zip(self._edges, self._encoder.encode(given).values.T, strict=True)
        return [np.where(np.isnan(values), 0, np.searchsorted(edges, values) + 1) for edges, values in columns]


class Households:
    def __init__(self, source: pa.Table, design: Design, rng: np.random.Generator) -> None:
        self._schema, self._design = source.schema, design
        if source[design.unit].null_count:
            raise InputError(f"data.unit: '{design.unit}' is missing in some rows. Every row needs its household.")
        units, age = combination_codes([source[design.unit]]), age_column(source, design.age)
        require_enough_records(units.max() + 1, "household(s)")
        columns = source.drop_columns([design.unit, *[design.weight] * bool(design.weight)])
        table, ages = Encoder(columns).encode(columns), to_numbers(columns[age]) if age else np.zeros(len(units))
        shared = households.shared_columns(table, units)
        personal = table.select([name for name in table.names if name not in shared])
        role, is_head = households.find_heads(personal, units) or (None, np.zeros(len(units), dtype=bool))
        self._totals = totals_of(design.totals, columns, units, shared)
        named = all_spelt_as(design.structure, table.names)
        require_columns(named, table.names, "households, structure")
        following = households.following_from_composition(table.select(shared), units, ages)
        copied = {*named, age, role, *following}
        computed = {total.derived.name for total in self._totals}
        copied -= computed

        groups = households.age_groups(personal, ages)
        bands = groups + (groups.max() + 1) * np.searchsorted(sorted(filter(None, following.values())), ages, "right")
        rare = np.empty(0, np.uint64)
        if age:
            rare = np.union1d(rare_make_ups(source, design.unit, age), design.rare_make_ups.get(age, rare))
        if age and design.corrects_heaping:
            spread = unheaped(ages, rng)
            # Nobody may move to an age at which other questions are asked.
            is_safe = (spread >= least(ages, bands)[bands]) & (-spread >= least(-ages, bands)[bands])
            ages = np.where(is_safe, spread, ages)
            columns = replace_column(columns, age, from_numbers(ages, columns.field(age))) if is_safe.any() else columns
        order = np.lexsort((~is_head, units))
        columns, units, self._groups = columns.take(order), units[order], groups[order]
        weights = np.nan_to_num(to_numbers(source[design.weight]))[order] if design.weight else np.ones(len(units))
        weights = np.bincount(units, weights) / np.bincount(units)
        if (weights < 0).any() or not weights.any():
            raise InputError(f"data.weight: '{design.weight}' must be positive, or 0 for some households.")
        self._structure = columns.select([name for name in table.names if name in copied])
        self._age, self._weights = age, weights[units]
        traits = columns.select([name for name in personal.names if name in copied - {age}])
        self._make_ups = MakeUps(units, weights, ages[order], traits, bands[order], rare, rng)
        drawn = [name for name in table.names if name not in copied | computed]
        self._fit(columns, [n for n in drawn if n in shared], [n for n in drawn if n not in shared], units, rng)

    def __call__(self, rows: int, rng: np.random.Generator) -> pa.Table:
        """Whole households, until there are at least so many rows. The weight column is left empty."""
        units, originals, ages = self._make_ups(rows, rng)
        structure = self._structure.take(originals)
        if self._age and self._age in structure.column_names:
            structure = replace_column(structure, self._age, from_numbers(ages, structure.field(self._age)))
        context = _context(structure, units, self._weights[originals], self._age)
        columns = _columns_of(structure, *self._draw(context, self._groups[originals], units, rng))
        for total in self._totals:
            columns[total.derived.name] = total.column(pa.table(columns), units)
        table = pa.table(
            [columns.get(field.name, pa.nulls(len(units), field.type)) for field in self._schema], self._schema
        )
        # Or the head would always come first, whether or not any column says who that is.
        return households.renumbered(table, self._design.unit, units).take(np.lexsort((rng.random(len(units)), units)))

    def _fit(
        self, table: pa.Table, shared: list[str], personal: list[str], units: np.ndarray, rng: np.random.Generator
    ) -> None:
        heads, min_leaf = first_rows(units), self._design.min_leaf
        others = np.setdiff1d(np.arange(len(units)), heads)
        if personal:
            require_enough_records(len(others), "member(s) besides the heads of households")

        def stage(names: list[str], given: pa.Table, rows: np.ndarray, strata: np.ndarray) -> _Stage | None:
            return (
                _Stage(table.select(names).take(rows), given.take(rows), strata[rows], min_leaf, rng) if names else None
            )

        context = _context(self._structure, units, self._weights, self._age)
        given = _beside(context, table.select(shared))
        self._shared = stage(shared, context, heads, 0 * units)
        self._heads = stage(personal, given, heads, self._groups)
        self._others = stage(personal, _beside(given, table.select(personal).take(heads[units])), others, self._groups)

    def _draw(self, given: pa.Table, groups: np.ndarray, units: np.ndarray, rng: np.random.Generator) -> list[pa.Table]:
        heads, parts = first_rows(units), []
        others = np.setdiff1d(np.arange(len(units)), heads)
        if self._shared:
            parts.append(self._shared.draw(given.take(heads), 0 * heads, rng).take(units))
            given = _beside(given, parts[0])
        if self._heads and self._others:
            people = [self._heads.draw(given.take(heads), groups[heads], rng)]
            if len(others):
                people.append(
                    self._others.draw(_beside(given, people[0].take(units)).take(others), groups[others], rng)
                )
            parts.append(pa.concat_tables(people).take(np.argsort(np.concatenate([heads, others]))))
        return parts


def age_column(source: pa.Table, named: str | None) -> str | None:
    name = spelt_as(named or "age", source.column_names)
    if named:
        require_columns([name], source.column_names, "households, age")
    is_usable = name in source.column_names and kind_of(source.field(name)).is_quantity
    if named and not is_usable:
        raise InputError(f"households, age: '{name}' is not a number.")
    return name if is_usable else None


def _context(structure: pa.Table, units: np.ndarray, weights: np.ndarray, age: str | None) -> pa.Table:
    """What the trees know of each row's place in its household. The weight makes their draws hold when weighted."""
    heads = households.heads_of(units)
    numbers = [np.bincount(units)[units], np.arange(len(units)) - heads, weights]
    if age in structure.column_names:
        ages = to_numbers(structure[age])
        numbers += [ages - ages[heads], -least(-ages, units)[units], least(ages, units)[units]]
        numbers += [np.bincount(units, ages < limit)[units] for limit in _CHILDREN_UNDER]
    arrays = [pa.array(values, from_pandas=True) for values in numbers]
    return _beside(pa.table(arrays, names=[""] * len(arrays)), structure, structure.take(heads))


def _edges(values: np.ndarray) -> np.ndarray:
    distinct = np.unique(values)
    return distinct if len(distinct) <= len(_PREDICTOR_LEVELS) else np.unique(np.quantile(values, _PREDICTOR_LEVELS))


def _beside(*tables: pa.Table) -> pa.Table:
    """Their columns, named by number, since predictors need no names and some come twice."""
    fields = [field.with_name(str(at)) for at, field in enumerate(field for table in tables for field in table.schema)]
    return pa.table([column for table in tables for column in table.columns], pa.schema(fields))


def _columns_of(*tables: pa.Table) -> dict[str, pa.ChunkedArray]:
    return {name: table[name] for table in tables for name in table.column_names}
