"""The holder's estimates on source and release, as stored and as shown. None of it is fit for the public."""

import math
from dataclasses import dataclass
from itertools import groupby

from pydantic import BaseModel

from popmask.evaluation.analysis_spec import Statistic

_LITTLE_OVERLAP = 0.5
_FIGURES, _MOST_FIGURES, _MOST_DECIMALS = 4, 7, 7
_ABSENT = "–"  # noqa: RUF001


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

    @property
    def is_apart(self) -> bool:
        return self.overlap is not None and self.overlap < _LITTLE_OVERLAP

    @property
    def row_counts(self) -> str:
        return _row_counts(self.source.rows, self.release.rows)


@dataclass(frozen=True)
class Shown:
    source: tuple[str, str]
    release: tuple[str, str]
    """The value and its interval."""
    change: str
    overlap: str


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
    def basis(self) -> str:
        """How many rows it rests on."""
        domains = {estimate.domain: estimate for estimate in self.estimates}.values()
        counts = sum(own.source.rows for own in domains), sum(own.release.rows for own in domains)
        return f"({_row_counts(*counts)})" * bool(domains)

    @property
    def by_domain(self) -> list[tuple[str, list[Compared]]]:
        """Each domain that needs a heading, with its estimates."""
        headed = groupby(self.estimates, lambda estimate: estimate.domain if estimate.term else "")
        return [(domain, list(estimates)) for domain, estimates in headed]

    def shown(self, estimate: Compared) -> Shown:
        """Rounded alike, to two figures of the margin of error. A share is in percent."""
        scale, unit = (100, "%") if self.statistic == "table" else (1, "")
        source, release = sides = estimate.source, estimate.release
        decimals = _decimals(sides, scale)

        def side(own: Estimate) -> tuple[str, str]:
            value, low, high = (
                "" if x is None else _rounded(x * scale, decimals) for x in (own.value, own.low, own.high)
            )
            return value + unit if value else _ABSENT, f"{low} to {high}" if low and high else ""

        if source.value is None or release.value is None:
            change = _ABSENT
        elif self.statistic not in ("table", "regression") and (source.low or 0) > 0:
            change = _rounded(100 * (release.value / source.value - 1), 1, "+") + "%"
        else:
            change = _rounded((release.value - source.value) * scale, decimals, "+") + " points" * bool(unit)
        overlap = _ABSENT if estimate.overlap is None else f"{estimate.overlap:.2f}"
        return Shown(side(source), side(release), change, overlap)


class Analyses(BaseModel, frozen=True):
    """Those of one candidate."""

    results: list[Result]
    notes: list[str]
    """How the intervals were made."""


def _row_counts(source: int, release: int) -> str:
    return f"n = {source:,}" + f"; {release:,} in the release" * (release != source)


def _decimals(sides: tuple[Estimate, Estimate], scale: float) -> int:
    """Negative for tens, hundreds and so on."""
    largest = scale * max(abs(own.value or 0) for own in sides)
    margins = [scale * (own.high - own.low) / 2 for own in sides if own.high is not None and own.low is not None]
    margin = next((margin for margin in margins if margin > 0), 0)
    if not largest and not margin:
        return 0
    place = math.floor(math.log10(largest or margin))
    return min(1 - math.floor(math.log10(margin)) if margin else _FIGURES - 1 - place, _MOST_FIGURES - 1 - place)


def _rounded(value: float, decimals: int, sign: str = "") -> str:
    value = round(value, decimals) + 0.0  # which turns -0 into 0
    form = ".3g" if decimals > _MOST_DECIMALS else f",.{max(decimals, 0)}f"
    return format(value, sign * bool(value) + form)
