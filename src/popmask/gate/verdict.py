"""What the gate concludes."""

import math
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, computed_field, field_validator, model_validator

NO_BETTER = "no better than the source"
NEW_DEPENDENCE = "dependence that the source lacks"


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    NOT_APPLICABLE = "not applicable"


class Check(BaseModel):
    """One check's result. Only its name and status are fit for the public."""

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

    def __str__(self) -> str:
        lines = [f"{check.status:<16}{check.name}: {check.summary}" for check in self.all_checks]
        return "\n".join([f"Verdict: {self.status}", *lines, *(f"Note: {note}" for note in self.notes)])
