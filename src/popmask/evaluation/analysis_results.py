"""The holder's estimates on source and release, as stored and as shown. None of it is fit for the public."""

import math
from dataclasses import dataclass
from itertools import groupby
from statistics import median_low

from pydantic import BaseModel

from popmask.evaluation.analysis_spec import Statistic

_LITTLE_OVERLAP = 0.5
_FIGURES, _MOST_FIGURES, _MOST_DECIMALS = 4, 7, 7
_MILLION, _SHOWN_IN_MILLIONS = 1e6, 1e8
_ABSENT = "\N{EN DASH}"


class Estimate(BaseModel, frozen=True):
    """From one table. None stands for what its rows do not determine."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    rows: int = 0
    """Of its domain."""


class Compared(BaseModel, frozen=True):
    domain: str = ""
    """The values of the `by` columns."""
    term: str = ""
    """The quantile, cell or coefficient."""
    source: Estimate
    release: Estimate
    overlap: float | None = None


@dataclass(frozen=True)
class Line:
    """A row of the report's table."""

    label: str
    rows: str
    source: tuple[str, str]
    release: tuple[str, str]
    """The value and its interval."""
    change: str
    overlap: str
    is_amiss: bool


class Result(BaseModel, frozen=True):
    """Of one analysis."""

    title: str
    statistic: Statistic
    is_change_meant: bool | None
    """None where the marking is unknown."""
    intent: str
    """The same in words."""
    estimates: list[Compared] = []
    remark: str = ""

    @property
    def unit(self) -> tuple[str, float]:
        """What the figures are shown in, and its size."""
        if self.statistic == "table":
            return "percent", 0.01
        largest = max((abs(estimate.source.value or 0) for estimate in self.estimates), default=0)
        return ("millions", _MILLION) if self.statistic != "regression" and largest >= _SHOWN_IN_MILLIONS else ("", 1)

    @property
    def blocks(self) -> list[tuple[str, list[Line]]]:
        """The lines under each heading. Each is rounded to about two figures of its margin of error."""
        size, blocks = self.unit[1], []
        usual = median_low(_decimals(estimate, size) for estimate in self.estimates)
        for heading, estimates in groupby(self.estimates, lambda estimate: estimate.domain if estimate.term else ""):
            lines: list[Line] = []
            for estimate in estimates:
                own = _decimals(estimate, size)
                decimals = usual if self.statistic != "regression" and abs(own - usual) <= 1 else own
                lines.append(self._line(estimate, size, decimals, has_rows=not (lines and estimate.term)))
            blocks.append((heading, lines))
        return blocks

    def _line(self, estimate: Compared, size: float, decimals: int, *, has_rows: bool) -> Line:
        def side(own: Estimate) -> tuple[str, str]:
            value, low, high = (
                _ABSENT if number is None else _rounded(number / size, decimals)
                for number in (own.value, own.low, own.high)
            )
            return value, f"{low} to {high}" * (own.low is not None)

        source, release, overlap = estimate.source, estimate.release, estimate.overlap
        if source.value is None or release.value is None:
            change = _ABSENT
        elif self.statistic not in ("table", "regression") and (source.low or 0) > 0:
            change = _rounded(100 * (release.value / source.value - 1), 1, "+") + "%"
        else:
            change = _rounded((release.value - source.value) / size, decimals, "+")
        return Line(
            label=estimate.term or estimate.domain or "All",
            rows=" / ".join(f"{rows:,}" for rows in dict.fromkeys([source.rows, release.rows])) * has_rows,
            source=side(source),
            release=side(release),
            change=change,
            overlap=_ABSENT if overlap is None else f"{overlap:.2f}",
            is_amiss=self.is_change_meant is False and overlap is not None and overlap < _LITTLE_OVERLAP,
        )


class Analyses(BaseModel, frozen=True):
    """Those of one candidate."""

    results: list[Result]
    notes: list[str]
    """How the intervals were made."""


def _decimals(estimate: Compared, size: float) -> int:
    """Negative for tens, hundreds and so on."""
    sides = estimate.source, estimate.release
    largest = max(abs(own.value or 0) for own in sides) / size
    margins = [(own.high - own.low) / 2 / size for own in sides if own.high is not None and own.low is not None]
    margin = next((margin for margin in margins if margin > 0), 0)
    if not largest and not margin:
        return 0
    place = math.floor(math.log10(largest or margin))
    return min(1 - math.floor(math.log10(margin)) if margin else _FIGURES - 1 - place, _MOST_FIGURES - 1 - place)


def _rounded(value: float, decimals: int, sign: str = "") -> str:
    value = round(value, decimals) + 0.0  # which turns -0 into 0
    form = ".3g" if decimals > _MOST_DECIMALS else f",.{max(decimals, 0)}f"
    return format(value, sign * bool(value) + form)
