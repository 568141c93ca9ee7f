"""Line charts, as the coordinates that a template draws in SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

Numbers = Sequence[float] | np.ndarray


@dataclass(frozen=True)
class Series:
    label: str
    colour: str
    x: Numbers
    y: Numbers
    intervals: Sequence[tuple[float, float]] = ()
    is_dashed: bool = False


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: list[float]
    is_log: bool = False

    @classmethod
    def linear(cls, title: str, low: float, high: float) -> "Axis":
        steps = [digit * 10.0**power for power in range(-4, 5) for digit in (1, 2, 5)]
        step = next(step for step in steps if (high - low) / step <= 6)
        ticks = np.arange(np.ceil(low / step), np.floor(high / step + 1e-9) + 1) * step + 0.0
        return cls(title, low, high, ticks.round(6).tolist())

    @classmethod
    def logarithmic(cls, title: str, values: Numbers, ticks: Numbers | None = None) -> "Axis":
        low, high = max(min(values), 1e-9) / 1.4, max(*values, 1e-9) * 1.4
        if ticks is None:
            digits = (1,) if high / low > 300 else (1, 2, 5)
            ticks = [float(f"{digit}e{power}") for power in range(-9, 9) for digit in digits]
        return cls(title, low, high, [tick for tick in ticks if low <= tick <= high], is_log=True)

    def share(self, value: float) -> float:
        ends = np.array([self.low, self.high, min(max(value, self.low), self.high)])
        low, high, place = np.log(ends) if self.is_log else ends
        return float((place - low) / (high - low))


@dataclass(frozen=True)
class Chart:
    title: str
    across: Axis
    up: Axis
    series: list[Series]
    height: int = 220

    left: ClassVar[int] = 56
    top: ClassVar[int] = 8
    width: ClassVar[int] = 320

    def x(self, value: float) -> float:
        return round(self.left + self.width * self.across.share(value), 1)

    def y(self, value: float) -> float:
        return round(self.top + self.height * (1 - self.up.share(value)), 1)

    def points(self, series: Series) -> list[tuple[float, float]]:
        """Series with intervals stand a little apart, so that their bars do not hide each other."""
        spacing = min(2.5, 24 / len(self.series)) * bool(series.intervals)
        nudge = spacing * ([other.label for other in self.series].index(series.label) - (len(self.series) - 1) / 2)
        return [(round(self.x(x) + nudge, 1), self.y(y)) for x, y in zip(series.x, series.y, strict=True)]
