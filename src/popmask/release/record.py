"""The private record of a run, stored as metrics.json."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field, computed_field, model_validator

from popmask.evaluation.analysis_results import Analyses
from popmask.evaluation.figures import Evaluation, Finding
from popmask.gate.verdict import Check, Verdict
from popmask.gate.wording import WAIVED
from popmask.release.ledger.entries import Act, Entry, State

_T = TypeVar("_T")
_Optional = Annotated[_T | None, Field(exclude_if=lambda value: value is None)]


class Outcome(StrEnum):
    PUBLISHED = "published"
    UNCHANGED = "unchanged"
    WAITING = "waiting"
    HELD = "held"
    DRY_RUN = "dry run"
    REFUSED = "refused"
    REJECTED = "rejected"
    ABANDONED = "abandoned"


_FORECASTS = {
    Outcome.PUBLISHED: "publish",
    Outcome.HELD: "be held for approval",
    Outcome.REFUSED: "be refused",
    Outcome.UNCHANGED: "publish nothing new",
    Outcome.WAITING: "wait for more rows",
}


class CandidateRecord(BaseModel, frozen=True, extra="allow"):
    """Its further keys are the details of the method's assessment."""

    label: str
    method: str
    options: dict[str, Any] = {}
    rows: int | None = None
    sha256: str | None = None
    """Of the file that the gate judged."""
    tables: _Optional[dict[str, str]] = None
    """For linked tables, the SHA-256 of each one's file."""
    model_sha256: str | None = None
    """Of the model that those rows were drawn from, if it is to be published."""
    error: float | None = None
    """The energy distance to the masked population or, with private and useful labels, 1 less mNAG."""
    verdict: Verdict | None = None
    publishable: bool = False
    failure: str | None = None
    """Why the method gave no candidate."""
    evaluation: _Optional[Evaluation] = None
    findings: _Optional[list[Finding]] = None
    analyses: _Optional[Analyses] = None

    @model_validator(mode="before")
    @classmethod
    def _without_computed_keys(cls, content: Any) -> Any:
        return {key: value for key, value in content.items() if key != "leak"} if isinstance(content, dict) else content

    @computed_field  # type: ignore[prop-decorator]
    @property
    def leak(self) -> float | None:
        return self.leak_check.effect if self.leak_check else None

    @property
    def leak_check(self) -> Check | None:
        checks = self.verdict.checks if self.verdict is not None else ()
        return next((check for check in checks if check.measures_leak), None)

    @property
    def leak_in_words(self) -> str | None:
        return self.leak_check.leak_in_words if self.leak_check else None

    @property
    def counted_leak(self) -> float:
        """The leak by which candidates are compared. Dependence with no baseline counts in full."""
        return 1.0 if self.leak_check and self.leak_check.lacks_baseline else max(self.leak or 0, 0)

    @property
    def status(self) -> str:
        return self.verdict.status if self.verdict is not None else "error"

    @property
    def passage(self) -> str:
        """How a publishable candidate got through, since inconclusive is not passed."""
        why = "passed the gate" if self.status == "passed" else f"is independent by construction but {self.objection}"
        return f"{self.label} {why}"

    @property
    def objection(self) -> str:
        if self.verdict is None:
            return "gave no candidate"
        return "declined" if self.failure else self.verdict.objection


class Balance(BaseModel):
    """What a data set has spent, over how many runs."""

    epsilon: float
    delta: float
    runs: int
    cap: float

    def __str__(self) -> str:
        spent = f"epsilon {self.epsilon:g} and delta {self.delta:g} in {self.runs:,} run(s)"
        return f"This data set has spent {spent}. Its cap is epsilon {self.cap:g}."


class RunRecord(BaseModel, frozen=True):
    format_version: Literal[1] = 1
    name: str
    run: str
    started: datetime
    started_by: _Optional[str] = None
    """A login name. None for a run that a schedule or Prefect's form started."""
    flow_run: _Optional[str] = None
    """Prefect's id for it."""
    source_rows: int = 0
    warnings: list[str] = []
    findings: _Optional[list[str]] = None
    """What was found or done, and asks nothing of the holder."""
    inherently_masked: Literal["yes", "no", "cannot tell"] | None = None
    screening: Verdict | None = None
    """The checks on the source itself, which apply to every candidate."""
    candidates: list[CandidateRecord] = []
    published: str | None = None
    """The label of the published candidate."""
    version: str | None = None
    """The version that this run published, or found to be up to date."""
    refusal: str | None = None
    outcome: _Optional[Outcome] = None
    remark: _Optional[str] = None
    """Why no candidate was published although nothing was refused."""
    would_be: _Optional[Outcome] = None
    """For a dry run, the outcome that a real one would have."""
    chosen: _Optional[str] = None
    """The label of the candidate that was selected, whether or not it was published."""
    awaiting: _Optional[str] = None
    """The run to approve: this one, or an earlier one on the same input."""
    review: _Optional[Act] = None
    """Who approved or rejected it."""
    reused: _Optional[list[str]] = None
    """The stages that an interrupted attempt had finished."""
    balance: _Optional[Balance] = None
    earlier_tiers: _Optional[list[str]] = None
    """Their runs, as NAME/RUN."""

    def candidate(self, label: str) -> CandidateRecord:
        return next(candidate for candidate in self.candidates if candidate.label == label)

    def updated(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def told(self, warnings: Sequence[str], notes: Sequence[str]) -> Self:
        findings = list(dict.fromkeys([*(self.findings or ()), *notes]))
        return self.updated(warnings=list(dict.fromkeys([*self.warnings, *warnings])), findings=findings or None)

    def following(self, entry: Entry) -> Self:
        """With what the ledger says of this run's version."""
        record = self.updated(review=entry.approval or entry.rejection, awaiting=None, remark=None)
        if entry.is_reissue and entry.state in (State.HELD, State.PUBLISHED):
            remark = f"it has the rows of version {entry.extends}, described anew"
            if entry.state is State.PUBLISHED:
                return record.updated(outcome=Outcome.PUBLISHED, version=entry.version, remark=remark)
            return record.updated(outcome=Outcome.HELD, remark=f"{remark}, and awaits 'popmask approve {self.run}'")
        if entry.state is State.HELD:
            remark = f"{self.featured.passage if self.featured else 'it passed the gate'}, and awaits approval"
            return record.updated(outcome=Outcome.HELD, awaiting=self.run, remark=remark)
        if entry.state is State.PUBLISHED:
            return record.updated(outcome=Outcome.PUBLISHED, published=self.chosen, version=entry.version)
        if entry.state is State.WITHDRAWN:
            return record.refused(f"its version, {entry.version}, has been withdrawn")
        return record.updated(outcome=Outcome.REJECTED if entry.state is State.REJECTED else Outcome.ABANDONED)

    def refused(self, reason: str) -> Self:
        return self.updated(outcome=Outcome.REFUSED, refusal=reason)

    @property
    def headline(self) -> str:
        """One sentence that is fit for Prefect."""
        if self.would_be:
            return f"This was a dry run. A real run would {_FORECASTS[self.would_be]}: {self.refusal or self.remark}."
        if self.published:
            return f"Published {self.published} as {self.version}."
        if self.outcome is Outcome.PUBLISHED and self.remark:
            return f"Published {self.version}: {self.remark}."
        if self.outcome is Outcome.REJECTED:
            return f"Run {self.run} was rejected."
        return f"Nothing {'new ' * (self.version is not None)}was published: {self.refusal or self.remark}."

    @property
    def is_held(self) -> bool:
        """Whether this run itself awaits approval, and does not only point to one that does."""
        return self.outcome is Outcome.HELD and self.awaiting in (None, self.run)

    @property
    def advice(self) -> list[str]:
        """What stopped a refused run and what would mend it. Unlike `reasons`, it is fit for Prefect."""
        judged = {"The source": self.screening} | {c.label: c.verdict for c in self.candidates if not c.publishable}
        return [
            f"{label}, {check.name}: {check.explanation}"
            for label, verdict in judged.items()
            if verdict is not None and self.refusal
            for check in verdict.objections
        ]

    @property
    def source_passed(self) -> bool:
        return self.screening is not None and self.screening.passed

    @property
    def waived(self) -> list[str]:
        """The checks that the source would have failed, but for gate.allow_proxies."""
        checks = self.screening.not_applicable if self.screening is not None else ()
        return [check.name for check in checks if check.summary == WAIVED]

    @property
    def featured(self) -> CandidateRecord | None:
        """The selected candidate or, failing that, the one that came nearest."""
        if label := self.published or self.chosen:
            return self.candidate(label)
        judged = [
            (len(c.verdict.objections), position, c)
            for position, c in enumerate(self.candidates)
            if c.verdict is not None and not c.failure
        ]
        return min(judged)[2] if judged else None

    @property
    def notes(self) -> list[str]:
        verdicts = self.screening, self.featured.verdict if self.featured else None
        of_checks = [note for verdict in verdicts if verdict is not None for note in verdict.notes]
        return [*(self.findings or ()), *of_checks]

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
