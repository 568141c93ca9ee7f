"""Codes that are not quantities, and columns that decide others, as a postcode does its town and region."""

import re
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import quoted
from popmask.marking.structure.search import BEYOND_CHANCE, Search, overwritten, present, put, spread_rows, whole
from popmask.metrics.identifiers import words_in
from popmask.tables.kinds import as_category, from_numbers, is_maskable, kind_of, missing_mask, plain, to_numbers
from popmask.tables.rare import FEWEST_RECORDS, RECORDS_IN_A_CELL, fewest_to_keep, is_pooled

_CODE = re.compile(r"\w*code|zip|postal|plz|fips|puma|tract|county|district|municipality|naics|nace|sic|isco|icd")
_SCREENED_PAIRS = 200
_MANY_CODES, _MOST_NOMINAL = 20, 50
_RARE_IF_NAMED, _RARE, _MOST_MOVED = 0.5, 0.15, 0.02
_MOST_UNNAMED = 500
"""Cells keep about so many of a quantity's own values."""


@dataclass(frozen=True)
class _Lookup:
    """The values of a determinant that enough rows have, with what each says of the dependants."""

    field: pa.Field
    keys: pa.ChunkedArray
    counts: np.ndarray
    dependants: dict[str, pa.ChunkedArray]
    """For each key. Missing where too few rows tell."""

    def disagreements(self, table: pa.Table) -> np.ndarray:
        """Which rows have a key beside another key's values. A missing or pooled value agrees with any."""
        at = _positions(table[self.field.name], self.keys)
        drawn, expected = self._coded(table)
        return np.asarray((at >= 0) & ((drawn >= 0) & (drawn != expected[at])).any(axis=1))

    def mended(self, table: pa.Table, rng: np.random.Generator) -> pa.Table:
        """The coarser columns are drawn better, so the key is drawn again among those that agree with them."""
        name, is_drawn = self.field.name, self.field.name in table.column_names
        drawn, expected = self._coded(table)
        table = table if is_drawn else put(table, self.field, self.keys.take(pa.nulls(table.num_rows, pa.int64())))
        chosen = _positions(table[name], self.keys)
        is_unlisted = (chosen < 0) & (drawn >= 0).any(axis=1) & ~(_is_blank(table[name]) & is_drawn)
        rows = np.flatnonzero(self.disagreements(table) | is_unlisted)
        patterns, pattern_of = np.unique(drawn[rows], axis=0, return_inverse=True)
        for number, pattern in enumerate(patterns):
            weights = self.counts * ((expected == pattern) | (pattern < 0)).all(axis=1)
            weights = weights if weights.any() or is_drawn else self.counts
            alike = rows[pattern_of == number]
            if weights.any():
                chosen[alike] = rng.choice(len(weights), len(alike), p=weights / weights.sum())
        rows = rows[chosen[rows] >= 0]
        chosen = chosen[rows]
        table = overwritten(table, name, rows, self.keys.take(chosen))
        for at, (other, values) in enumerate(self.dependants.items()):
            is_wrong = (drawn[rows, at] >= 0) & (drawn[rows, at] != expected[chosen, at])
            table = overwritten(table, other, rows[is_wrong], values.take(chosen[is_wrong]))
        return table

    def _coded(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """The dependants of the rows and of the keys, in one coding. A value that no key has gets a code of its own."""
        drawn, expected = [], []
        for name, values in self.dependants.items():
            at = _positions(table[name], values)
            drawn.append(np.where(_is_blank(table[name]), -1, np.where(at < 0, len(values), at)))
            expected.append(_positions(values, values))
        return np.column_stack(drawn), np.column_stack(expected)


def find_dependencies(search: Search) -> None:
    listed, complete = _listed_numbers(search)
    names = [name for name in search.names if is_maskable(search.source.field(name).type)]
    levels = {name: _levels(search, name) for name in names}
    sizes = {name: np.count_nonzero(np.bincount(codes + 1)[1:]) for name, codes in levels.items()}
    is_label = {name: not kind_of(search.source.field(name)).is_quantity for name in names}
    # Of two columns that match one to one, the label comes later, and so is the one that the model sees.
    names = sorted((name for name in names if sizes[name] > 1), key=lambda name: (-sizes[name], is_label[name]))
    # A lookup copies its values, so it gets no amount or date that may be one person's.
    names = [name for name in names if is_label[name] or name in listed or _is_shared(levels[name])]
    matrix, keys = np.array([levels[name] for name in names], dtype=np.int32), set()
    for at, name in enumerate(names):
        if not (is_label[name] or name in listed):
            continue
        others = [names[at + 1 + other] for other in _dependants(matrix[at], matrix[at + 1 :], search.fewest)]
        others = [other for other in others if not search.overruling("dependencies", [other])] or others
        is_amount = name in listed and not is_named_a_code(name) and _is_sparse(listed[name])
        # A code's groups nest, as towns do in regions. What one person's amount decides, like age and town, does not.
        if is_amount and not all(_dependants(levels[a], levels[b][None], 0) for a, b in pairwise(others)):
            continue
        lookup = _lookup(search, name, others, levels, listed.get(name)) if others else None
        if lookup and search.accepts("dependencies", name, f"it decides {quoted(others)}", others):
            keys.add(name)
            search.restores.append(lookup.mended)
            search.require(name, lookup.disagreements, [name, *others])
            twins = [search.table[other] for other in (name, *others) if sizes[other] == sizes[name]]
            if len(others) == len(twins) - 1 == 1 and _are_known_together(*twins) and name not in search.declared:
                search.rewrite(name, None)
    for name, codes in listed.items():
        if name in search.names and name in complete:
            _keep_to_codes(search, name, codes, is_key=name in keys and name not in search.declared)


def _listed_numbers(search: Search) -> tuple[dict[str, np.ndarray], set[str]]:
    """For each column of whole numbers that repeat, those that enough people have.

    The set has the columns whose other numbers can give way to the nearest of those without distorting them.
    """
    listed, complete = {}, set()
    # Where a person has many rows, a number that repeats may be one person's.
    for name, values in search.quantities().items() if search.rows_are_people else ():
        known, is_named = present(values), is_named_a_code(name)
        distinct, counts = np.unique(known, return_counts=True)
        if search.is_time(name) or (distinct % 1).any() or (counts >= FEWEST_RECORDS).sum() < 2:
            continue
        # Unless its name says that it is a code, it may be the amount of someone whose rows no identifier shows.
        is_common = counts >= (_fewest_to_a_code(search, name, counts) if is_named else RECORDS_IN_A_CELL)
        codes, rare = distinct[is_common], distinct[~is_common]
        rare_share = counts[~is_common].sum() / (len(known) - counts.max())
        are_many_amounts = len(codes) > _MOST_UNNAMED and _is_sparse(codes)
        if len(codes) < 2 or (not is_named and (rare_share > _RARE or are_many_amounts)):
            continue
        listed[name], nearest = codes, _nearest(codes, rare).astype(np.int64)
        moved = np.bincount(2 * nearest + (rare > codes[nearest]), counts[~is_common], 1)
        if rare_share <= _RARE_IF_NAMED and moved.max() <= max(_MOST_MOVED * len(known), FEWEST_RECORDS):
            complete.add(name)
    return listed, complete


def _is_shared(levels: np.ndarray) -> bool:
    """Whether nearly every value is one that a cell would keep too."""
    counts = np.bincount(levels[levels >= 0])
    is_common = counts >= RECORDS_IN_A_CELL
    return bool(is_common.sum() <= _MOST_UNNAMED and counts[~is_common].sum() <= _RARE * (counts.sum() - counts.max()))


def _is_sparse(codes: np.ndarray) -> bool:
    """Measurements that lie this far apart would not repeat, unless they were rounded."""
    return bool(len(codes) >= _MANY_CODES and np.median(np.diff(codes)) > 2 * np.gcd.reduce(codes.astype(np.int64)))


def _fewest_to_a_code(search: Search, name: str, counts: np.ndarray) -> int:
    """As for labels: three, or more where many have just three."""
    if counts[counts == FEWEST_RECORDS].sum() < 0.1 * counts.sum():
        return FEWEST_RECORDS
    return fewest_to_keep(pa.table([search.table[name]], pa.schema([as_category(search.table.field(name))])), [])


def _keep_to_codes(search: Search, name: str, codes: np.ndarray, *, is_key: bool) -> None:
    """The model sees a code's position among the codes, so that it cannot invent one."""
    values, is_named = to_numbers(search.table[name]), is_named_a_code(name)
    is_code = is_named or (_is_sparse(codes) and np.mean(codes % 5 == 0) < 0.5)
    if is_key or (is_code and search.accepts("codes", name, "only the source's own numbers occur, as with codes")):
        index = whole(_nearest(codes, values))
        field = pa.field(name, index.type)
        search.rewrite(name, index, as_category(field) if is_named and len(codes) <= _MOST_NOMINAL else field)
        search.restores.append(partial(_from_positions, search.source.field(name), codes))


def is_named_a_code(name: str) -> bool:
    return any(_CODE.fullmatch(word) for word in words_in(name)[-1:])


def _nearest(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), np.nan, np.searchsorted((codes[1:] + codes[:-1]) / 2, values))


def _from_positions(field: pa.Field, codes: np.ndarray, table: pa.Table, rng: np.random.Generator) -> pa.Table:
    index = to_numbers(table[field.name])
    values = codes[np.clip(np.nan_to_num(index), 0, len(codes) - 1).astype(np.int64)]
    return put(table, field, from_numbers(np.where(np.isnan(index), np.nan, values), field))


def _levels(search: Search, name: str) -> np.ndarray:
    """A code for each row's value, or -1 where it is missing, or was rare and has given way to another."""
    column = plain(search.table[name])
    if column.null_count == len(column):
        return np.full(len(column), -1)
    is_own = np.asarray(pc.equal(column, plain(search.source[name])).fill_null(False))
    codes = column.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
    return np.where(is_own & ~_is_blank(column), codes, -1)


def _dependants(key: np.ndarray, others: np.ndarray, fewest: int) -> list[int]:
    """Those that never differ between two rows with one key, where by chance they often would."""
    order = np.argsort(key, kind="stable")
    pairs = np.flatnonzero((np.diff(key[order]) == 0) & (key[order][1:] >= 0))
    pairs = pairs[spread_rows(len(pairs), _SCREENED_PAIRS)]
    first, second = others[:, order[pairs]], others[:, order[pairs + 1]]
    found = []
    for at in np.flatnonzero(~((first != second) & (first >= 0) & (second >= 0)).any(axis=1)):
        rows = order[(key[order] >= 0) & (others[at, order] >= 0)]
        values, is_repeat = others[at, rows], np.diff(key[rows]) == 0
        if is_repeat.any() and not np.diff(values)[is_repeat].any():
            unusual = len(values) - np.bincount(values).max()
            found += [int(at)] * bool(is_repeat.mean() * unusual >= BEYOND_CHANCE and unusual >= fewest)
    return found


def _lookup(
    search: Search, name: str, others: list[str], levels: dict[str, np.ndarray], codes: np.ndarray | None
) -> _Lookup | None:
    key = levels[name] if codes is None else np.where(np.isin(to_numbers(search.table[name]), codes), levels[name], -1)
    keys, firsts, counts = np.unique(key, return_index=True, return_counts=True)
    is_kept = (keys >= 0) & (counts >= FEWEST_RECORDS)
    if is_kept.sum() < 2:
        return None
    dependants = {}
    for other in others:
        rows = np.flatnonzero((key >= 0) & (levels[other] >= 0))
        example, support = np.zeros(keys[-1] + 1, dtype=np.int64), np.bincount(key[rows], minlength=keys[-1] + 1)
        example[key[rows]] = rows
        taken = pa.array(example[keys[is_kept]], mask=support[keys[is_kept]] < FEWEST_RECORDS)
        dependants[other] = search.table[other].take(taken)
    return _Lookup(search.table.field(name), search.table[name].take(firsts[is_kept]), counts[is_kept], dependants)


def _positions(column: pa.ChunkedArray, among: pa.ChunkedArray) -> np.ndarray:
    found = pc.index_in(plain(column), plain(among).combine_chunks(), skip_nulls=True)
    return np.array(found.fill_null(-1), dtype=np.int64)


def _is_blank(column: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(is_pooled(column) | np.asarray(column.is_null()))


def _are_known_together(first: pa.ChunkedArray, second: pa.ChunkedArray) -> bool:
    """Whether both are missing in the same rows, and neither has a pool."""
    return bool((_is_blank(first) == missing_mask(second)).all() and (_is_blank(second) == missing_mask(first)).all())
