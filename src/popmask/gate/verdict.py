"""What the gate concludes."""

import math
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, Field, computed_field, field_validator, model_validator

from popmask.core.charts import INK, STATUS_COLOURS
from popmask.core.errors import quoted
from popmask.core.notebook import html_table, plot, rounded
from popmask.gate.wording import NOT_RUN, Wording, wording_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

COULD_NOT_RUN = "The check could not run."
NO_BETTER = "no better than the source"
NEW_DEPENDENCE = "dependence that the source lacks"


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    NOT_APPLICABLE = "not applicable"


class Check(BaseModel):
    """One check's result.

    Only its name and status are fit for the public. Its `meaning`, `columns`, `remedy` and `explanation` name columns
    and limits, but hold no cell and no figure of the source, so Prefect may show them. The rest is private.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    status: Status
    summary: str
    effect: float | None = None
    tolerance: float | None = None
    uncertainty: float | None = None
    """How far chance alone could move the effect."""
    details: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What the holder should know even though it stops nothing."""
    lacks_baseline: bool = Field(False, exclude_if=lambda lacks: not lacks)
    """Whether dependence showed where the source has none to measure it against. There is then no effect."""
    columns: tuple[str, ...] = Field((), exclude_if=lambda columns: not columns)
    """The columns or variables behind a failed or inconclusive result, worst first, where any can be named."""
    case: str = Field("", exclude_if=lambda case: not case)
    """Which of the cases in the check's `Wording` this is, if not the usual one."""
    limit: str = Field("", exclude_if=lambda limit: not limit)
    """The limit in words, where the tolerance and its key do not say it."""
    advice: str = Field("", exclude_if=lambda advice: not advice)
    """A remedy for this very config, in place of the general one."""

    @model_validator(mode="before")
    @classmethod
    def _with_no_cause_unless_it_objects(cls, content: Any) -> Any:
        if isinstance(content, dict) and content.get("status") in (Status.PASSED, Status.NOT_APPLICABLE):
            return {key: value for key, value in content.items() if key not in ("columns", "case", "limit", "advice")}
        return content

    @model_validator(mode="before")
    @classmethod
    def _without_a_stand_in_leak(cls, content: Any) -> Any:
        """Older records have a leak of 1, with no uncertainty, where there was no baseline."""
        stand_in = {"name": "independence", "effect": 1, "uncertainty": None}
        if isinstance(content, dict) and stand_in.items() <= content.items():
            return content | {"effect": None, "lacks_baseline": True}
        return content

    @field_validator("effect", "uncertainty")
    @classmethod
    def _finite_or_none(cls, value: float | None) -> float | None:
        return value if value is not None and math.isfinite(value) else None

    @property
    def passed(self) -> bool:
        return self.status is Status.PASSED

    @property
    def meaning(self) -> str:
        """What this result means, in one plain sentence, with the limit that applied."""
        if self.status is Status.NOT_APPLICABLE:
            return "The check had nothing to judge, has no limit or was waived, so it stops nothing."
        wording = self._wording
        sentence = {Status.PASSED: wording.passed, Status.FAILED: wording.failed}.get(self.status, wording.inconclusive)
        limit = self.limit
        if not limit and wording.key and wording.key not in sentence and self.tolerance is not None:
            limit = f"{wording.key} is {self.tolerance:.4g}"
        return f"{sentence} ({limit})." if limit else f"{sentence}."

    @property
    def remedy(self) -> str:
        """What to change, with any config line in backticks. Empty unless the check failed or was inconclusive."""
        general = {Status.FAILED: self._wording.remedy, Status.INCONCLUSIVE: self._wording.to_conclude}
        return self.advice or general.get(self.status, "")

    @property
    def explanation(self) -> str:
        """The meaning, the columns and the remedy together."""
        columns = f"Column{'s' * (len(self.columns) > 1)}: {quoted(self.columns)}." if self.columns else ""
        return " ".join(filter(None, [self.meaning, columns, self.remedy]))

    @property
    def _wording(self) -> Wording:
        return NOT_RUN if self.summary.startswith(COULD_NOT_RUN) else wording_of(self.name, self.case)

    @property
    def measures_leak(self) -> bool:
        return self.name in ("independence", "probing")

    @property
    def leak_in_words(self) -> str | None:
        """What to show in place of a leak whose figure would mislead."""
        if self.lacks_baseline:
            return NEW_DEPENDENCE
        return NO_BETTER if self.measures_leak and (self.effect or 0) >= 1 else None


def not_applicable(name: str, reason: str) -> Check:
    """A check that had nothing to judge. It neither passes nor stops a release."""
    return Check(name=name, status=Status.NOT_APPLICABLE, summary=reason)


class Verdict(BaseModel):
    """The gate's decision on one release, with the checks behind it."""

    model_config = ConfigDict(frozen=True)

    checks: tuple[Check, ...]
    """Those that judged the release."""
    not_applicable: tuple[Check, ...] = Field((), exclude_if=lambda checks: not checks)

    @classmethod
    def of(cls, checks: Sequence[Check]) -> Self:
        return cls(
            checks=tuple(check for check in checks if check.status is not Status.NOT_APPLICABLE),
            not_applicable=tuple(check for check in checks if check.status is Status.NOT_APPLICABLE),
        )

    @property
    def all_checks(self) -> tuple[Check, ...]:
        return (*self.checks, *self.not_applicable)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Status:
        statuses = {check.status for check in self.checks}
        if Status.FAILED in statuses:
            return Status.FAILED
        return Status.PASSED if statuses == {Status.PASSED} else Status.INCONCLUSIVE

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """True only if every check passed. Inconclusive is not passed."""
        return self.status is Status.PASSED

    @property
    def notes(self) -> list[str]:
        return [note for check in self.all_checks for note in check.notes]

    @property
    def objections(self) -> list[Check]:
        """The checks that decided a verdict other than passed."""
        return [check for check in self.checks if check.status is self.status and not check.passed]

    @property
    def objection(self) -> str:
        """The objections by name alone, as a phrase."""
        verb = "failed" if self.status is Status.FAILED else "was inconclusive on"
        return f"{verb} {', '.join(check.name for check in self.objections)}"

    def __bool__(self) -> bool:
        return self.passed

    def __getitem__(self, name: str) -> Check:
        return {check.name: check for check in self.all_checks}[name]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each check, by name, with its status, figures, summary, meaning and remedy."""
        import pandas as pd

        keys = "effect", "tolerance", "uncertainty", "summary", "meaning", "columns", "remedy"
        rows = [[check.name, str(check.status), *(getattr(check, key) for key in keys)] for check in self.all_checks]
        frame = pd.DataFrame(rows, columns=["check", "status", *keys]).set_index("check")
        return frame.astype(dict.fromkeys(keys[:3], float))

    def plot(self) -> "Figure":
        """Each check's effect as a bar, with its uncertainty as a line and its tolerance as a tick."""
        checks = self.checks[::-1]
        with plot(7, 0.9 + 0.34 * len(checks)) as figure:
            axes = figure.add_subplot(
                title=f"Verdict: {self.status}", xlabel="Effect and uncertainty; | is the tolerance"
            )
            for row, check in enumerate(checks):
                colour = STATUS_COLOURS[check.status]
                if check.effect is not None:
                    axes.barh(row, check.effect, 0.6, xerr=check.uncertainty, color=colour, ecolor=INK)
                    axes.plot(check.tolerance or math.nan, row, "k|", markersize=16, markeredgewidth=2)
                words = f"{check.status} {rounded(check.effect)}"
                axes.text(1.02, row, words, color=colour, va="center", transform=axes.get_yaxis_transform())
            axes.set_yticks(range(len(checks)), [check.name for check in checks])
            axes.set_ylim(-0.6, len(checks) - 0.4)
            return figure

    def _repr_html_(self) -> str:
        checks = sorted(self.checks, key=lambda check: (check.passed, check.status is not Status.FAILED))
        rows = [(c.name, str(c.status), c.leak_in_words or c.effect, c.tolerance, c.explanation) for c in checks]
        idle = [f"Not applicable: {', '.join(c.name for c in self.not_applicable)}."] * bool(self.not_applicable)
        header = "check", "status", "effect", "tolerance", "meaning"
        return html_table(f"Verdict: {self.status}", header, rows, [*self.notes, *idle])

    def __str__(self) -> str:
        lines = [f"{check.status:<16}{check.name}: {check.summary}" for check in self.all_checks]
        return "\n".join([f"Verdict: {self.status}", *lines, *(f"Note: {note}" for note in self.notes)])
