"""The times at which a series may have rows."""

import numpy as np

from popmask.methods.synthesis.linked.scales import Scale, extremes
from popmask.tables.precision import Grid


class Clock:
    """Times in whole ticks, which keep a regular series regular where fractions of a day would not."""

    def __init__(self, times: np.ndarray, grid: Grid | None, is_later: np.ndarray, units: np.ndarray) -> None:
        self.tick, self._is_whole = grid.step / grid.divisions if grid else 1, grid is not None
        self.times = np.rint(times / self.tick) if grid else times
        self.gaps = np.where(is_later, np.diff(self.times, prepend=0), np.nan)
        self._end, self._least_gap = extremes(self.times, units)[1], max(extremes(self.gaps, units)[0], 0)
        scale = Scale.of(self.times, units, False)
        self._waves = np.empty(0) if scale.is_continuous else scale.knots

    def pace(self, before: np.ndarray, remaining: np.ndarray) -> np.ndarray:
        """As a predictor: the time that is left for each row to come."""
        return np.asarray(np.arcsinh(np.nan_to_num((self._end - before) / (remaining + 1), posinf=0)), np.float32)

    def starts(self, drawn: np.ndarray, remaining: np.ndarray) -> np.ndarray:
        earliest = np.min(drawn, initial=np.inf, where=~np.isnan(drawn))
        return self._allowed(drawn, np.full(len(drawn), earliest), remaining)

    def after(self, before: np.ndarray, gaps: np.ndarray, remaining: np.ndarray) -> np.ndarray:
        return self._allowed(before + gaps, before + self._least_gap, remaining)

    def _allowed(self, times: np.ndarray, earliest: np.ndarray, remaining: np.ndarray) -> np.ndarray:
        """Each leaves room for the rest of its series before the source's end, and in a panel lies on a wave."""
        times = np.maximum(np.minimum(times, self._end - remaining * self._least_gap), earliest)
        if len(self._waves):
            waves = self._waves
            nearest = np.searchsorted((waves[1:] + waves[:-1]) / 2, times)
            latest = len(waves) - 1 - remaining * (self._least_gap > 0)
            chosen = np.maximum(np.minimum(nearest, latest), np.searchsorted(waves, earliest))
            times = np.where((chosen < len(waves)) & ~np.isnan(times), waves.take(chosen, mode="clip"), times)
        return np.asarray(np.rint(times) if self._is_whole else times)
