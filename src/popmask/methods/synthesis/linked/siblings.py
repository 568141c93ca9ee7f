"""The model of a child table. Each row is drawn given its ancestors, its place, and the siblings before it.

A parent's first row has models of its own. In a series, each later row's time is a gap after the one before.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from popmask.core.randomness import sample_rows
from popmask.marking.linked.series import positions_of
from popmask.methods.synthesis.linked.clock import Clock
from popmask.methods.synthesis.linked.history import History, Traits
from popmask.methods.synthesis.linked.scales import UNITS_IN_A_LEAF, Scale
from popmask.methods.synthesis.linked.steps import Step
from popmask.tables.encode import Encoder
from popmask.tables.rare import FEWEST_RECORDS

_FITTING_ROWS, _FITTING_CELLS = 60_000, 20_000_000
_TIME, _GAP = 0, 1
"""A series' first two columns."""
_LONG = 30


class _Column(NamedTuple):
    name: str
    values: np.ndarray
    is_label: bool


class Siblings:
    def __init__(
        self,
        table: pa.Table,
        time: str | None,
        context: np.ndarray,
        owners: np.ndarray,
        units: np.ndarray,
        min_leaf: int,
        rng: np.random.Generator,
    ) -> None:
        """The rows must be in order. `context` has the features of each parent, and `units` each row's unit."""
        encoder, self._schema, self._clock = Encoder(table), table.schema, None
        encoded, is_later = encoder.encode(table), positions_of(owners) > 0
        self._decoders = {name: encoder.decoder(name) for name in table.column_names}
        others = [name for name in table.column_names if name != time]
        columns = [_Column(name, encoded.column(name), encoder.levels(name) is not None) for name in others]
        if time is not None:
            self._clock = Clock(encoded.column(time), self._decoders[time].grid, is_later, units)
            columns[:0] = [_Column(time, self._clock.times, False), _Column("", self._clock.gaps, False)]
        self._timing = len(columns) - len(others)
        first, later = (_thinned(np.flatnonzero(is_later == side), units, rng) for side in (False, True))
        has_later = len(np.unique(units[later])) >= UNITS_IN_A_LEAF
        usual = later if has_later else first
        scaled = [(column, Scale.of(column.values[usual], units[usual], column.is_label)) for column in columns]
        # The quantities last, where their regressions know most.
        scaled[self._timing :] = sorted(scaled[self._timing :], key=lambda pair: pair[1].is_continuous)
        self._names, self._scales = [column.name for column, _ in scaled], [scale for _, scale in scaled]
        self._starts = np.cumsum([0, *(scale.width for scale in self._scales)])
        history = self.history(context, owners)
        for at, (column, _) in enumerate(scaled):
            self._set(history, slice(None), at, column.values)
        for rows in history.turns():
            history.record(rows)
        is_long = self._clock and has_later and history.counts[owners].mean() >= _LONG
        self._traits = Traits(history, units, min_leaf, rng) if is_long else None
        are_labels = [column.is_label for column, _ in scaled]
        most = _FITTING_CELLS // (context.shape[1] + 5 * history.width)
        self._first = dict(self._fit(history, first[:most], are_labels, units, min_leaf, rng))
        self._later = dict(self._fit(history, later[:most], are_labels, units, min_leaf, rng)) if has_later else {}

    def history(self, context: np.ndarray, owners: np.ndarray) -> History:
        return History(context, owners, len(self._scales), self._starts[-1])

    def draw(self, context: np.ndarray, owners: np.ndarray, rng: np.random.Generator) -> History:
        history = self.history(context, owners)
        history.traits = self._traits.draw(history, rng) if self._traits else None
        for rows in history.turns():
            self._draw(history, rows, 0, rng)
            history.record(rows)
        return history

    def draw_again(self, history: History, rows: np.ndarray, rng: np.random.Generator) -> History:
        """Give some rows new values, at the same times. The rows after them stay as they are."""
        is_later = history.positions[rows] > 0
        for alike in filter(len, (rows[~is_later], rows[is_later])):
            self._draw(history, alike, self._timing, rng)
        return history

    def table(self, history: History) -> pa.Table:
        columns = []
        for name, decoder in self._decoders.items():
            at = self._names.index(name)
            values = history.values[:, at]
            if self._clock and at == _TIME:
                columns.append(decoder(values * self._clock.tick))
            else:
                columns.append(decoder(values, ~np.isin(values, self._scales[at].states)))
        return pa.table(columns, self._schema)

    def _fit(
        self,
        history: History,
        rows: np.ndarray,
        are_labels: list[bool],
        units: np.ndarray,
        min_leaf: int,
        rng: np.random.Generator,
    ) -> Iterator[tuple[int, Step]]:
        is_later, past, units = bool(history.positions[rows[0]]), self._past(history, rows), units[rows]
        # A long series puts many neighbouring rows in one leaf, so it takes a larger one to hold several units.
        min_leaf = max(min_leaf, int(np.sqrt(len(rows) - len(np.unique(units))) / 2))
        for at, is_label in enumerate(are_labels):
            if self._clock and at == (_TIME if is_later else _GAP):
                continue
            values, previous = history.values[rows, at], history.values[rows - 1, at] if is_later else None
            lags = history.lags(self._starts[at]) if is_later and self._clock else None
            scale = self._scales[at] if is_later else Scale.of(values, units, is_label)
            previous = None if self._clock and at == _GAP else previous  # a second row has no gap to repeat
            known = self._known(history, rows, at, past)
            yield at, Step(scale, is_label, values, previous, known, units, min_leaf, rng, lags)

    def _draw(self, history: History, rows: np.ndarray, start: int, rng: np.random.Generator) -> None:
        past = self._past(history, rows)
        for at, step in (self._later if history.positions[rows[0]] else self._first).items():
            if at < start:
                continue
            values = step.draw(self._known(history, rows, at, past), history.values[rows - 1, at], rng)
            if self._clock and at < self._timing:
                remaining, before = history.remaining[rows], history.values[rows - 1, _TIME]
                times = self._clock.after(before, values, remaining) if at else self._clock.starts(values, remaining)
                self._set(history, rows, _TIME, times)
                self._set(history, rows, _GAP, times - before if at else np.full(len(rows), np.nan))
            else:
                self._set(history, rows, at, values)

    def _set(self, history: History, rows: np.ndarray | slice, at: int, values: np.ndarray) -> None:
        history.values[rows, at] = values
        history.features[rows, self._starts[at] : self._starts[at + 1]] = self._scales[at].features(values)

    def _past(self, history: History, rows: np.ndarray) -> np.ndarray:
        if not (self._clock and history.positions[rows[0]]):
            return history.past(rows)
        pace = self._clock.pace(history.values[rows - 1, _TIME], history.remaining[rows])
        return np.column_stack([history.past(rows), pace])

    def _known(self, history: History, rows: np.ndarray, at: int, past: np.ndarray) -> np.ndarray:
        return np.hstack([past, history.features[rows, : 0 if at < self._timing else self._starts[at]]])


def _thinned(rows: np.ndarray, units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A sample of the rows, in random order. No unit has more of them than three do, so none can dominate."""
    rows = rows[rng.permutation(len(rows))]
    rows = rows[np.argsort(units[rows], kind="stable")]
    most = np.sort(np.bincount(units[rows], minlength=FEWEST_RECORDS))[-FEWEST_RECORDS]
    rows = rows[positions_of(units[rows]) < most]
    return np.asarray(rows[sample_rows(len(rows), _FITTING_ROWS, rng)])
