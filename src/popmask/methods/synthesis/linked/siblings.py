"""The model of a child table. Each row is drawn given its ancestors, its place, and the siblings before it.

A parent's first row has models of its own. In a series, each later row's time is a gap after the one before.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from popmask.core.randomness import sample_rows
from popmask.marking.linked.series import positions_of
from popmask.methods.synthesis.linked.history import History, Traits
from popmask.methods.synthesis.linked.scales import UNITS_IN_A_LEAF, Scale, extremes
from popmask.methods.synthesis.linked.steps import Step
from popmask.tables.encode import Encoder
from popmask.tables.rare import FEWEST_RECORDS

_FITTING_ROWS, _FITTING_CELLS = 60_000, 20_000_000
_TIME, _GAP = 0, 1
_LONG = 30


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
        encoder, self._schema, self._is_series = Encoder(table), table.schema, time is not None
        encoded, is_later = encoder.encode(table), positions_of(owners) > 0
        names = [name for name in table.column_names if name != time]
        columns = [(name, encoded.column(name), encoder.levels(name) is not None) for name in names]
        self._decoders = {name: encoder.decoder(name) for name in table.column_names}
        if time is not None:
            # Whole ticks keep a regular series regular, where fractions of a day would differ in their last digits.
            grid, times = self._decoders[time].grid, encoded.column(time)
            self._tick = grid.step / grid.divisions if grid else None
            times = np.rint(times / self._tick) if self._tick else times
            gaps = np.where(is_later, np.diff(times, prepend=0), np.nan)
            self._end, self._least_gap = extremes(times, units)[1], max(extremes(gaps, units)[0], 0)
            columns[:0] = [(time, times, False), ("", gaps, False)]
        first, later = (_thinned(np.flatnonzero(is_later == side), units, rng) for side in (False, True))
        has_later = len(np.unique(units[later])) >= UNITS_IN_A_LEAF
        usual = later if has_later else first
        scaled = [(*column, Scale.of(column[1][usual], units[usual], column[2])) for column in columns]
        # The quantities last, where their regressions know most.
        scaled[2 * self._is_series :] = sorted(scaled[2 * self._is_series :], key=lambda c: c[3].is_continuous)
        self._names, self._scales = [column[0] for column in scaled], [column[3] for column in scaled]
        self._starts = np.cumsum([0, *(scale.width for scale in self._scales)])
        history = self.history(context, owners)
        for at, column in enumerate(scaled):
            self._set(history, slice(None), at, column[1])
        for rows in history.turns():
            history.record(rows)
        is_long = self._is_series and has_later and history.counts[owners].mean() >= _LONG
        self._traits = Traits(history, units, min_leaf, rng) if is_long else None
        are_labels, most = [column[2] for column in scaled], _FITTING_CELLS // (context.shape[1] + 5 * history.width)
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
            self._draw(history, alike, 2 * self._is_series, rng)
        return history

    def table(self, history: History) -> pa.Table:
        values = dict(zip(self._names, history.values.T, strict=True))
        if self._is_series:
            values[self._names[_TIME]] = history.values[:, _TIME] * (self._tick or 1)
        scales = dict(zip(self._names, self._scales, strict=True))
        columns = []
        for name, decoder in self._decoders.items():
            is_time = self._is_series and name == self._names[_TIME]
            columns.append(decoder(values[name], is_time | ~np.isin(values[name], scales[name].states)))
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
            if self._is_series and at == (_TIME if is_later else _GAP):
                continue
            values, previous = history.values[rows, at], history.values[rows - 1, at] if is_later else None
            lags = history.lags(self._starts[at]) if is_later and self._is_series else None
            scale = self._scales[at] if is_later else Scale.of(values, units, is_label)
            previous = None if self._is_series and at == _GAP else previous  # a second row has no gap to repeat
            yield (
                at,
                Step(
                    scale, is_label, values, previous, self._known(history, rows, at, past), units, min_leaf, rng, lags
                ),
            )

    def _draw(self, history: History, rows: np.ndarray, start: int, rng: np.random.Generator) -> None:
        past = self._past(history, rows)
        for at, step in (self._later if history.positions[rows[0]] else self._first).items():
            if at < start:
                continue
            values = step.draw(self._known(history, rows, at, past), history.values[rows - 1, at], rng)
            if self._is_series and at <= _GAP:
                self._set_times(history, rows, values, is_gap=at == _GAP)
            else:
                self._set(history, rows, at, values)

    def _set_times(self, history: History, rows: np.ndarray, values: np.ndarray, *, is_gap: bool) -> None:
        """A row leaves room for the rest of its series before the time at which the source's series end."""
        before = history.values[rows - 1, _TIME] if is_gap else 0
        room = self._end - before - history.remaining[rows] * self._least_gap
        least = self._least_gap if is_gap else np.min(values, initial=np.inf, where=~np.isnan(values))
        values = np.maximum(np.minimum(values, room), least)
        values = np.rint(values) if self._tick else values
        waves = self._scales[_TIME].knots
        if is_gap and len(waves) and not self._scales[_TIME].is_continuous:  # a panel has no time between its waves
            nearest = np.searchsorted((waves[1:] + waves[:-1]) / 2, before + values)
            if self._least_gap:
                latest = len(waves) - 1 - history.remaining[rows]
                nearest = np.maximum(np.minimum(nearest, latest), np.searchsorted(waves, before, "right"))
            values = np.where(
                (nearest < len(waves)) & ~np.isnan(values), waves.take(nearest, mode="clip") - before, values
            )
        self._set(history, rows, _TIME, before + values)
        self._set(history, rows, _GAP, values if is_gap else np.full(len(rows), np.nan))

    def _set(self, history: History, rows: np.ndarray | slice, at: int, values: np.ndarray) -> None:
        history.values[rows, at] = values
        history.features[rows, self._starts[at] : self._starts[at + 1]] = self._scales[at].features(values)

    def _past(self, history: History, rows: np.ndarray) -> np.ndarray:
        if not (self._is_series and history.positions[rows[0]]):
            return history.past(rows)
        pace = (self._end - history.values[rows - 1, _TIME]) / (history.remaining[rows] + 1)
        return np.column_stack([history.past(rows), np.arcsinh(np.nan_to_num(pace, posinf=0), dtype=np.float32)])

    def _known(self, history: History, rows: np.ndarray, at: int, past: np.ndarray) -> np.ndarray:
        return np.hstack([past, history.features[rows, : 0 if self._is_series and at <= _GAP else self._starts[at]]])


def _thinned(rows: np.ndarray, units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A sample of the rows, in random order. No unit has more of them than three do, so none can dominate."""
    rows = rows[rng.permutation(len(rows))]
    rows = rows[np.argsort(units[rows], kind="stable")]
    most = np.sort(np.bincount(units[rows], minlength=FEWEST_RECORDS))[-FEWEST_RECORDS]
    rows = rows[positions_of(units[rows]) < most]
    return np.asarray(rows[sample_rows(len(rows), _FITTING_ROWS, rng)])
