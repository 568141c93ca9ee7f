"""Values that a model of a quantity would blur or lose: sentinels such as 999, and a few amounts among zeros."""

import re
from functools import partial

import numpy as np
import pyarrow as pa

from popmask.marking.structure.search import Search, overwritten, present
from popmask.tables.kinds import blank, missing_mask, replace_column, storable_range
from popmask.tables.precision import Grid, grid_of, round_like
from popmask.tables.rare import FEWEST_RECORDS, RECORDS_IN_A_CELL

_SENTINEL = re.compile(r"-\d|-?(9+[5-9]|([678])\2+|9{2,}\d)")
_FEWEST_VALUES, _APART, _DAYS_APART = 10, 0.1, 3650
_FEW_AMOUNTS, _RARE = 20, 0.05
_TRIES = 20


def find_sentinels(search: Search) -> None:
    """The model sees a sentinel as a missing value, and which one it was in a column apart."""
    fewest = FEWEST_RECORDS if search.rows_are_people else RECORDS_IN_A_CELL
    for name, values in search.quantities().items():
        codes = (_sentinel_dates if search.is_time(name) else _sentinels)(np.unique(present(values)))
        is_absent = np.isin(values, codes) | np.isnan(values)
        kinds, counts = np.unique(values[is_absent], return_counts=True)
        is_kept = counts >= fewest
        if search.units is not None:
            is_kept &= np.array([len(np.unique(search.units[values == kind])) for kind in kinds]) >= FEWEST_RECORDS
        is_kept |= np.isnan(kinds)
        kinds, shares = kinds[is_kept], counts[is_kept] / max(counts[is_kept].sum(), 1)
        listed = ", ".join(str(_day(code)) if search.is_time(name) else f"{code:.0f}" for code in present(kinds))
        if listed and search.accepts("sentinels", name, f"codes stand apart from the quantity ({listed})"):
            labels = pa.array(np.searchsorted(kinds, values).astype(str), mask=~is_absent)
            is_known = np.isin(values, kinds) | np.isnan(values)
            apart = search.add(f"{name} (code)", blank(labels, ~is_known)) if len(kinds) > 1 else None
            search.table = replace_column(search.table, name, blank(search.table[name], is_absent))
            search.sentinels[name] = codes
            search.restores.append(partial(_with_sentinels, name, apart, kinds, shares))


def _sentinels(distinct: np.ndarray) -> np.ndarray:
    """The values at either end that look like codes, and lie well beyond the spacing of the others."""
    found: list[float] = []
    for sign, inwards in (-1, distinct), (1, distinct[::-1]):
        looks = [v % 1 == 0 and v * sign > 0 and _SENTINEL.fullmatch(f"{v:.0f}") for v in inwards[:_FEWEST_VALUES]]
        run = next((at for at, look in enumerate(looks) if not look), 0)
        for count in range(run, 0, -1):
            rest = inwards[count:]
            if len(rest) < _FEWEST_VALUES or (sign < 0 and rest[0] < 0):
                continue
            spacing = np.median(np.abs(np.diff(rest[:_FEWEST_VALUES])))
            if abs(inwards[count - 1] - rest[0]) > max(3 * spacing, _APART * abs(rest[0])):
                found += inwards[:count].tolist()
                break
    return np.array(found)


def _sentinel_dates(distinct: np.ndarray) -> np.ndarray:
    """Such as 9999-12-31 for "still open": the first or last date, at the turn of a year and far from any other."""
    ends = [(distinct[0], distinct[1]), (distinct[-1], distinct[-2])] if len(distinct) > _FEWEST_VALUES else []
    return np.array(
        [end for end, other in ends if abs(end - other) > _DAYS_APART and str(_day(end)).endswith(("01-01", "12-31"))]
    )


def _day(days: float) -> np.datetime64:
    return np.datetime64(int(np.floor(days)), "D")


def _with_sentinels(
    name: str, apart: str | None, kinds: np.ndarray, shares: np.ndarray, table: pa.Table, rng: np.random.Generator
) -> pa.Table:
    rows = np.flatnonzero(missing_mask(table[name]))
    chosen = rng.choice(len(kinds), len(rows), p=shares)
    if apart:
        drawn = table[apart].take(rows).cast(pa.int64()).fill_null(-1).to_numpy()
        chosen = np.where(drawn < 0, chosen, drawn)
    return overwritten(table, name, rows, kinds[chosen])


def find_rare_values(search: Search) -> None:
    """The model sees amounts that are too few for cells as missing values, whose rate it keeps."""
    # Where a person has many rows, they may all be one person's.
    for name, values in search.quantities().items() if search.rows_are_people else ():
        is_amount = (values != 0) & ~np.isnan(values)
        amounts = np.sort(values[is_amount])
        is_rare = FEWEST_RECORDS <= len(amounts) < max(_RARE * np.count_nonzero(values == 0), RECORDS_IN_A_CELL)
        if not is_rare or len(amounts) >= _FEW_AMOUNTS or np.count_nonzero(values == 0) < _FEW_AMOUNTS:
            continue
        distinct, counts = np.unique(amounts, return_counts=True)
        if counts.max() >= RECORDS_IN_A_CELL:
            continue
        if search.accepts("rare_values", name, "a few values are not 0, and new ones are drawn at their rate"):
            column, own = search.table[name], distinct[counts < FEWEST_RECORDS]
            rate = len(amounts) / (len(amounts) + column.null_count)
            search.restores.append(partial(_with_amounts, name, rate, _inner_range(amounts, own), grid_of(column), own))
            search.rewrite(name, blank(column, is_amount), search.table.field(name))


def _inner_range(amounts: np.ndarray, own: np.ndarray) -> tuple[float, float]:
    """From the third smallest to the third largest, widened to one digit so that neither end is someone's value."""
    low, high = sorted([amounts[FEWEST_RECORDS - 1], amounts[-FEWEST_RECORDS]])
    if len(amounts) < 2 * FEWEST_RECORDS - 1:
        low = high = amounts[len(amounts) // 2]
    below, above = 10 ** np.floor(np.log10(np.abs([low, high])))
    return np.floor(low / below) * below, (np.floor(high / above) + 1 if high in own else np.ceil(high / above)) * above


def _with_amounts(
    name: str,
    rate: float,
    ends: tuple[float, float],
    grid: Grid | None,
    own: np.ndarray,
    table: pa.Table,
    rng: np.random.Generator,
) -> pa.Table:
    rows = np.flatnonzero(missing_mask(table[name]) & (rng.random(table.num_rows) < rate))
    amounts, (low, high) = np.zeros(len(rows)), np.clip(ends, *storable_range(table.field(name).type))
    for _ in range(_TRIES):
        drawn = round_like(rng.uniform(low, high, len(rows)), grid)
        is_own = np.isclose(drawn[:, None], own, rtol=1e-6, atol=0).any(axis=1)
        amounts = np.where((amounts == 0) & ~is_own, drawn, amounts)
    return overwritten(table, name, rows, amounts)
