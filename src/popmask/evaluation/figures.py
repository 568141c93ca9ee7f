"""What an evaluation finds. All of it describes the source, so none of it is fit for the public."""

import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, field_validator

from popmask.core.charts import BLUE, INK, RED, shortened
from popmask.core.notebook import html_table, plot, rounded
from popmask.evaluation.spec import MEASURES
from popmask.metrics.rates import Interval

if TYPE_CHECKING:
    import matplotlib.figure
    import pandas as pd

_DETAILS_SHOWN = 10
_KINDS = "utility", "risk"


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
        return "inconclusive" if self.value is None else rounded(self.value)

    @property
    def context(self) -> str:
        """The interval, and what the value should be read against."""
        parts = [] if self.low is None or self.high is None else [f"{rounded(self.low)} to {rounded(self.high)}"]
        beside = {"attack": self.rate, "control": self.control}
        return ", ".join(parts + [f"{title} {rounded(value)}" for title, value in beside.items() if value is not None])

    @property
    def breakdown(self) -> str:
        parts = [f"{title} {rounded(value)}" for title, value in self.details.items()]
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

    def to_frame(self) -> "pd.DataFrame":
        """A row for each measure, by name, with its kind, value, 95% interval, control and meaning."""
        import pandas as pd

        numbers = "value", "low", "high", "rate", "control"
        rows = [
            [name, kind, *(getattr(figure, key) for key in numbers), meaning, figure.remark]
            for kind in _KINDS
            for name, meaning, figure in self.rows(kind)
        ]
        frame = pd.DataFrame(rows, columns=["measure", "kind", *numbers, "meaning", "remark"]).set_index("measure")
        return frame.astype(dict.fromkeys(numbers, float))

    def plot(self) -> "matplotlib.figure.Figure":
        """The change in each column's distribution, beside each attack's success with its 95% interval."""
        changes = sorted(self.figures.get("shape_error", Figure()).details.items(), key=lambda pair: pair[1])[-15:]
        attacks = [
            (name, figure)
            for name, _, figure in self.rows("risk")
            if (figure.high or figure.value is None) and name != "closest_record"
        ]
        with plot(9, 1.2 + 0.3 * max(len(changes), len(attacks), 4)) as picture:
            left, right = picture.subplots(1, 2)
            left.set(title="Utility lost", xlabel="Change in the distribution; 0 is none")
            left.barh(range(len(changes)), [change for _, change in changes], color=BLUE)
            left.set_yticks(range(len(changes)), [shortened(name, 24) for name, _ in changes])
            right.set(title="Risk", xlabel="Success beyond the control; 0 is none", ylim=(len(attacks) - 0.4, -0.6))
            for row, (_, figure) in enumerate(attacks):
                if figure.value is None:
                    right.text(0.03, row, "inconclusive", va="center", transform=right.get_yaxis_transform())
                else:
                    right.plot([figure.low, figure.high], [row, row], color=INK)
                    right.plot(figure.value, row, "o", color=RED)
            right.set_yticks(range(len(attacks)), [name for name, _ in attacks])
            right.set_xlim(min(right.get_xlim()[0], -0.01) if any(f.high for _, f in attacks) else 0, None)
            return picture

    def _repr_html_(self) -> str:
        rows = [
            (kind, name, "inconclusive" if figure.value is None else figure.value, figure.context, meaning)
            for kind in _KINDS
            for name, meaning, figure in self.rows(kind)
        ]
        header = "kind", "measure", "value", "95% interval and control", "meaning"
        remarks = dict.fromkeys(figure.remark for figure in self.figures.values() if figure.remark)
        return html_table("Utility and risk", header, rows, [*self.notes, *remarks])

    def __str__(self) -> str:
        lines = []
        for kind in _KINDS:
            lines.append(kind.capitalize())
            for name, meaning, figure in self.rows(kind):
                lines.append(f"  {name}{figure.shown:>{32 - len(name)}}  {meaning}")
                lines += [" " * 36 + extra for extra in (figure.context, figure.remark) if extra]
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


class Finding(BaseModel):
    title: str
    text: str
    header: list[str] = []
    rows: list[list[str | int | float | None]] = []
