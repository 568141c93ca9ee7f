"""What an evaluation finds. All of it describes the source, so none of it is fit for the public."""

import math
from dataclasses import asdict
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, field_validator

from popmask.evaluation.spec import MEASURES
from popmask.metrics.rates import Interval

_DETAILS_SHOWN = 10


class Figure(BaseModel):
    model_config = ConfigDict(frozen=True)

    value: float | None = None
    """None where the measure is inconclusive."""
    low: float | None = None
    high: float | None = None
    """The 95% interval, for an attack."""
    rate: float | None = None
    """An attack's own success, where the value is its excess over the control."""
    control: float | None = None
    """The same on held-out records or, for utility, on the original."""
    remark: str = ""
    details: dict[str, float] = {}
    """By column, model, coefficient or attack."""

    @field_validator("value", "low", "high", "rate", "control")
    @classmethod
    def _finite_or_none(cls, value: float | None) -> float | None:
        """NaN would pass every comparison with a threshold."""
        return value if value is not None and math.isfinite(value) else None

    @field_validator("details")
    @classmethod
    def _only_finite(cls, details: dict[str, float]) -> dict[str, float]:
        return {title: value for title, value in details.items() if math.isfinite(value)}

    @classmethod
    def of(cls, interval: Interval, **more: Any) -> Self:
        return cls(**asdict(interval), **more)

    @property
    def shown(self) -> str:
        return "inconclusive" if self.value is None else _rounded(self.value)

    @property
    def context(self) -> str:
        """The interval, and what the value should be read against."""
        parts = [] if self.low is None or self.high is None else [f"{_rounded(self.low)} to {_rounded(self.high)}"]
        beside = {"attack": self.rate, "control": self.control}
        return ", ".join(parts + [f"{title} {_rounded(value)}" for title, value in beside.items() if value is not None])

    @property
    def breakdown(self) -> str:
        parts = [f"{title} {_rounded(value)}" for title, value in self.details.items()]
        return "; ".join(parts[:_DETAILS_SHOWN] + ["…"] * (len(parts) > _DETAILS_SHOWN)) if len(parts) > 1 else ""


class Evaluation(BaseModel):
    model_config = ConfigDict(frozen=True)

    figures: dict[str, Figure]
    members: int = 0
    controls: int = 0
    """How many records of each kind the membership attacks were tried on."""
    notes: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Figure:
        return self.figures[name]

    def value_of(self, name: str) -> float | None:
        return self.figures.get(name, Figure()).value

    def adding(self, figures: dict[str, Figure]) -> Self:
        return self.model_copy(update={"figures": self.figures | figures})

    def noting(self, *notes: str) -> Self:
        return self.model_copy(update={"notes": (*notes, *self.notes)})

    def rows(self, kind: str) -> list[tuple[str, str, Figure]]:
        """Each figure of that kind, after its name and meaning."""
        known = [(name, measure) for name, measure in MEASURES.items() if name in self.figures]
        return [(name, measure.meaning, self[name]) for name, measure in known if measure.kind == kind]

    def __str__(self) -> str:
        lines = []
        for kind in "utility", "risk":
            lines.append(kind.capitalize())
            for name, meaning, figure in self.rows(kind):
                lines.append(f"  {name:<20}{figure.shown:>12}  {meaning}")
                lines += [" " * 36 + extra for extra in (figure.context, figure.remark) if extra]
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


def _rounded(value: float) -> str:
    if value == round(value):
        return f"{value:,.0f}"
    return f"{value:.3f}" if abs(value) >= 0.001 else f"{value:.1e}"


class Finding(BaseModel):
    title: str
    text: str
    header: list[str] = []
    rows: list[list[str | int | float | None]] = []
