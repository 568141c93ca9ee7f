"""Dates that keep to a calendar, such as weekdays or the first of a month, and times that keep to certain hours."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtr

from popmask.marking.structure.search import Search, present, put, whole
from popmask.tables.kinds import SECONDS_PER_DAY, from_numbers, to_numbers
from popmask.tables.rare import FEWEST_RECORDS

_BY_CHANCE = 1e-8
_WEEKDAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"
_MARGIN, _LONGEST = 800, 400_000


@dataclass(frozen=True)
class Calendar:
    days: np.ndarray
    """All that it has around the column's dates, whether or not a row has them."""
    has_times: bool

    def index(self, values: np.ndarray) -> np.ndarray:
        """The position of the nearest day."""
        positions = np.searchsorted((self.days[1:] + self.days[:-1]) / 2, np.floor(values))
        return np.where(np.isnan(values), np.nan, positions)

    def day(self, index: np.ndarray) -> np.ndarray:
        positions = np.clip(np.nan_to_num(index), 0, len(self.days) - 1).astype(np.int64)
        return np.where(np.isnan(index), np.nan, self.days[positions])


def find_calendars(search: Search) -> dict[str, Calendar]:
    """Dates are moved onto their calendar last of all, since one may be drawn as a duration."""
    found = {}
    for name in filter(search.is_time, search.quantities()):
        field, known = search.source.field(name), present(_local(search.table[name]))
        if not len(known) or np.ptp(known) > _LONGEST:
            continue
        days = np.floor(known)
        span = np.arange(days.min() - _MARGIN, days.max() + _MARGIN)
        fitting = [(text, span[has]) for text, has in _calendars(span, days) if _keeps_to(days, span[has], has.mean())]
        text, calendar = min(fitting, key=lambda entry: len(entry[1]), default=("", span))
        has_hours = _has_hours(known - days) and bool((to_numbers(search.table[name].drop_null()) % 1).any())
        has_times = bool((known - days).any())
        hours = "some times of day are commoner than others" if has_times else "the times are local midnights"
        said = [f"the dates are {text}"] * bool(text) + [hours] * has_hours
        if said and search.accepts("calendars", name, ", and ".join(said)):
            found[name] = Calendar(calendar, has_times)
            search.restores.append(partial(_on_calendar, field, found[name]))
    return found


def index_calendars(search: Search, calendars: dict[str, Calendar]) -> None:
    """The model sees a day's position in its calendar, and the time of day apart."""
    for name, calendar in calendars.items():
        if name in search.names:
            values = _local(search.table[name])
            seconds = np.round(values % 1 * SECONDS_PER_DAY, 3)
            clock = search.add(f"{name} (time)", pa.array(seconds, from_pandas=True)) if calendar.has_times else None
            search.rewrite(name, whole(calendar.index(values)))
            search.restores.append(partial(_from_index, search.source.field(name), calendar, clock))


def _calendars(span: np.ndarray, days: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Those that the dates suggest, each with the days of the span that it has."""
    weekday, month, day, is_last = _parts(span)
    rows = (days - span[0]).astype(np.int64)
    is_open = np.bincount(weekday[rows], minlength=7) >= FEWEST_RECORDS
    yield "on " + ", ".join(np.array(_WEEKDAYS)[is_open]), is_open[weekday]
    usual_day = np.bincount(day[rows]).argmax()
    for text, has in (f"day {usual_day}", day == usual_day), ("the last day", is_last):
        yield f"{text} of a month", has
        for months in 3, 6, 12:
            yield f"{text} of a month, every {months} months", has & (month % months == np.median(month[rows] % months))


def _parts(days: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    dates = days.astype(np.int64).astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    is_last = (dates + 1).astype("datetime64[M]") != months
    return (days.astype(np.int64) + 3) % 7, months.astype(np.int64), (dates - months).astype(np.int64) + 1, is_last


def _keeps_to(days: np.ndarray, calendar: np.ndarray, share: float) -> bool:
    """Whether all but a row or two lie on it, on too many different days for chance."""
    strays = days[~np.isin(days, calendar)]
    by_chance = bdtr(len(np.unique(strays)), len(np.unique(days)), 1 - share)
    return bool(len(strays) < FEWEST_RECORDS and by_chance < _BY_CHANCE)


def _has_hours(fractions: np.ndarray) -> bool:
    """Whether the times of day are uneven beyond chance, by the Dvoretzky-Kiefer-Wolfowitz bound."""
    shares = np.bincount((fractions * 24 + 1e-6).astype(np.int64) % 24, minlength=24) / len(fractions)
    distance = np.abs(np.cumsum(shares - 1 / 24)).max()
    return bool(2 * np.exp(-2 * len(fractions) * distance**2) < _BY_CHANCE)


def _on_calendar(field: pa.Field, calendar: Calendar, table: pa.Table, rng: np.random.Generator) -> pa.Table:
    values = _local(table[field.name])
    values = values if calendar.has_times else np.rint(values)  # a duration may cross a change of the clocks
    return put(table, field, _from_local(calendar.day(calendar.index(values)) + values % 1, field))


def _from_index(
    field: pa.Field, calendar: Calendar, clock: str | None, table: pa.Table, rng: np.random.Generator
) -> pa.Table:
    values = calendar.day(to_numbers(table[field.name]))
    if clock:
        seconds = to_numbers(table[clock])
        spare = rng.choice(present(seconds), len(seconds)) if len(present(seconds)) else 0
        values += np.minimum(np.where(np.isnan(seconds), spare, seconds), SECONDS_PER_DAY - 0.001) / SECONDS_PER_DAY
    return put(table, field, _from_local(values, field))


def _local(column: pa.ChunkedArray) -> np.ndarray:
    """Days since 1970 by the clocks of the column's time zone."""
    return to_numbers(pc.local_timestamp(column) if getattr(column.type, "tz", None) else column)


def _from_local(values: np.ndarray, field: pa.Field) -> pa.Array:
    if not getattr(field.type, "tz", None):
        return from_numbers(values, field)
    clocks = from_numbers(values, field.with_type(pa.timestamp(field.type.unit)))
    return pc.assume_timezone(clocks, field.type.tz, ambiguous="earliest", nonexistent="latest")
