"""The private record of a run, stored as metrics.json."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, computed_field

from popmask.gate.verdict import Verdict


class CandidateRecord(BaseModel):
    label: str
    method: str
    options: dict[str, Any] = {}
    rows: int | None = None
    sha256: str | None = None
    """Of the file that the gate judged."""
    model_sha256: str | None = None
    """Of the model that those rows were drawn from, if it is to be published."""
    error: float | None = None
    """The energy distance to the masked population."""
    verdict: Verdict | None = None
    publishable: bool = False
    failure: str | None = None
    """Why the method gave no candidate."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def leak(self) -> float | None:
        checks = self.verdict.checks if self.verdict is not None else ()
        return next((check.effect for check in checks if check.name == "independence"), None)

    @property
    def status(self) -> str:
        return self.verdict.status if self.verdict is not None else "error"

    @property
    def objection(self) -> str:
        if self.verdict is None:
            return "gave no candidate"
        return "declined" if self.failure else self.verdict.objection


class RunRecord(BaseModel):
    format_version: Literal[1] = 1
    name: str
    run: str
    started: datetime
    source_rows: int = 0
    warnings: list[str] = []
    inherently_masked: Literal["yes", "no", "cannot tell"] | None = None
    screening: Verdict | None = None
    """The checks on the source itself, which apply to every candidate."""
    candidates: list[CandidateRecord] = []
    published: str | None = None
    """The label of the published candidate."""
    version: str | None = None
    refusal: str | None = None

    def candidate(self, label: str) -> CandidateRecord:
        return next(candidate for candidate in self.candidates if candidate.label == label)

    @property
    def source_passed(self) -> bool:
        return self.screening is not None and self.screening.passed

    @property
    def featured(self) -> CandidateRecord | None:
        """The published candidate or, failing that, the one that came nearest."""
        if self.published:
            return self.candidate(self.published)
        judged = [
            (len(c.verdict.objections), position, c)
            for position, c in enumerate(self.candidates)
            if c.verdict is not None and not c.failure
        ]
        return min(judged)[2] if judged else None

    @property
    def notes(self) -> list[str]:
        verdicts = self.screening, self.featured.verdict if self.featured else None
        return [*self.warnings, *(note for verdict in verdicts if verdict is not None for note in verdict.notes)]

    @property
    def reasons(self) -> list[str]:
        """Why nothing was published, in full."""
        reasons = (
            [f"{check.name}: {check.summary}" for check in self.screening.objections]
            if self.screening is not None
            else []
        )
        for candidate in self.candidates:
            if candidate.failure:
                reasons.append(f"{candidate.label}: {candidate.failure}")
            elif candidate.verdict is not None and not candidate.publishable:
                reasons += [
                    f"{candidate.label}, {check.name}: {check.summary}" for check in candidate.verdict.objections
                ]
        return reasons
