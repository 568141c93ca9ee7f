"""Ids for synthetic rows: fresh ones in the source's pattern, and serial numbers that stay unique."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from math import prod
from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError
from popmask.marking.structure.search import Restore, Search, put, spread_rows
from popmask.metrics.identifiers import SERIAL, identifier_columns
from popmask.tables.kinds import from_numbers, is_text, plain, storable_range, to_numbers
from popmask.tables.rare import FEWEST_RECORDS

KEY = "constraints.ids"
_ALPHABETS = (
    digits,
    "0123456789abcdef",
    "0123456789ABCDEF",
    ascii_uppercase,
    ascii_lowercase,
    digits + ascii_uppercase,
    digits + ascii_lowercase,
)
_SHAPES = str.maketrans(dict.fromkeys(digits + ascii_letters, "x"))
_STUDIED, _FEWEST_ALIKE = 20_000, 20
_SPARSE = 50
"""With so many possible ids to each one that is drawn, the absence of a real one shows next to nothing."""

_Draw = Callable[[int, np.random.Generator], list[str]]


def fresh_ids(field: pa.Field, real: pa.ChunkedArray) -> Restore:
    """A step that gives rows this column, with ids that are unique among them and none of which is real."""
    key, known = f"{KEY}: '{field.name}'", plain(real).drop_null()
    is_number = pa.types.is_integer(known.type) or pa.types.is_floating(known.type)
    if not (is_text(known.type) or (is_number and not (to_numbers(known) % 1).any())):
        raise InputError(f"{key} holds neither text nor whole numbers, so it is no id.")
    if len(pc.unique(known)) < len(known):
        raise InputError(f"{key} repeats, so it names a person with several rows. Give it as the unit, or drop it.")
    if len(known) < FEWEST_RECORDS:
        raise InputError(f"{key} has too few values to show a pattern. Drop it.")
    texts = [str(int(value)) for value in known.to_pylist()] if is_number else known.to_pylist()
    largest = int(min(storable_range(known.type)[1], np.inf if pa.types.is_integer(known.type) else 2**53))
    draw = _in_pattern(texts, largest if is_number else None)

    def with_ids(table: pa.Table, rng: np.random.Generator) -> pa.Table:
        ids = draw(table.num_rows, rng)
        try:
            column = pa.array([int(text) for text in ids] if is_number else ids).cast(known.type)
        except (pa.ArrowInvalid, OverflowError):
            raise InputError(f"{key} has a type too narrow for so many new ids. Make it text.") from None
        column = column.dictionary_encode() if pa.types.is_dictionary(field.type) else column
        return put(table, field.with_type(column.type), column)

    return with_ids


def _in_pattern(texts: list[str], largest: int | None) -> _Draw:
    """Random ids where the pattern has room for them, and otherwise serial ones. Numbers have a `largest`."""
    studied, real = [texts[at] for at in spread_rows(len(texts), _STUDIED)], set(texts)
    shape = Counter(text.translate(_SHAPES) for text in studied).most_common(1)[0][0]
    alike = [text for text in studied if text.translate(_SHAPES) == shape]
    alphabets = [_alphabet(place) for place in zip(*alike, strict=True)] if len(alike) >= _FEWEST_ALIKE else []
    if largest and alphabets:
        leading = (digit for digit in alphabets[0] if digit in "123456789")
        alphabets[0] = "".join(digit for digit in leading if int(digit.ljust(len(shape), "9")) <= largest)
    prefix, sharing = Counter(text.rstrip(digits) for text in studied).most_common(1)[0]
    is_serial = bool(largest) or sharing > max(len(studied) / 2, FEWEST_RECORDS - 1)
    prefix = prefix if is_serial and not largest else ""
    ends = [text.removeprefix(prefix) for text in texts if text.startswith(prefix)]
    numbers = sorted(int(end) for end in ends if re.fullmatch(r"[0-9]{1,30}", end))
    width = sorted(map(len, ends))[len(ends) // 2] * any(end.startswith("0") and end != "0" for end in ends)

    def draw(rows: int, rng: np.random.Generator) -> list[str]:
        places, needed = list(alphabets), _SPARSE * (rows + len(texts))
        if is_serial and prod(map(len, places)) < needed:
            start = _free_block(numbers, rows)
            return [f"{prefix}{number:0{width}d}" for number in range(start, start + rows)]
        while prod(map(len, places)) < needed:
            places.append(digits)
        ids: dict[str, None] = {}
        while len(ids) < rows:
            drawn = [rng.choice(list(alphabet), rows - len(ids)) for alphabet in places]
            ids |= dict.fromkeys(text for text in map("".join, zip(*drawn, strict=True)) if text not in real)
        return list(ids)

    return draw


def _alphabet(characters: tuple[str, ...]) -> str:
    """What one place of an id may hold."""
    counts = Counter(characters)
    common = {character for character, count in counts.items() if count >= FEWEST_RECORDS}
    if len(common) == 1 and max(counts.values()) > len(characters) / 2:
        return common.pop()
    return next((alphabet for alphabet in _ALPHABETS if set(counts) <= set(alphabet)), digits + ascii_letters)


def _free_block(numbers: list[int], rows: int) -> int:
    """The first round number above the real ones, or all but two, from which so many rows meet none.

    Counting around real ids would show them as gaps.
    """
    start = numbers[-FEWEST_RECORDS] if len(numbers) >= FEWEST_RECORDS else 0
    while True:
        unit = 10 ** (len(str(start)) - 1)
        start = (start // unit + 1) * unit
        if not any(start <= number < start + rows for number in numbers[-FEWEST_RECORDS:]):
            return int(start)


def find_serials(search: Search) -> list[Restore]:
    """For each serial number that the holder releases, a step that makes it unique in the finished rows."""
    steps: list[Restore] = []
    for name, values in search.quantities().items():
        is_unique = len(values) >= 20 and not (values % 1).any() and len(np.unique(values)) == len(values)
        reason = identifier_columns(search.table.select([name])).get(name) if is_unique else None
        if not reason or (reason == SERIAL and values.min() not in range(10)):  # which could be years
            continue
        if search.accepts("serials", name, f"no number repeats, though it may be a real one, unlike those of {KEY}"):
            search.names.remove(name)
            steps.append(partial(_made_unique, search.source.field(name)))
    return steps


def _made_unique(field: pa.Field, table: pa.Table, rng: np.random.Generator) -> pa.Table:
    """The drawn numbers in their order, each moved on as far as it takes not to repeat."""
    values = to_numbers(table[field.name])
    order, steps = np.argsort(values, kind="stable"), np.arange(len(values))
    rising = np.maximum.accumulate(values[order] - steps)
    values[order] = np.minimum(rising, max(values.max() - steps[-1], values.min())) + steps
    if values.max() > storable_range(field.type)[1]:
        raise InputError(f"'{field.name}' has a type too narrow for so many different numbers. Widen it.")
    return put(table, field, from_numbers(values, field))
