"""The state of a run, from the ledger, the run's record and Prefect, in that order of trust."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from prefect.client.schemas.objects import FlowRun, StateType

from popmask.core.errors import safe_message
from popmask.release.catalogue import STARTED_BY
from popmask.release.history import Line
from popmask.release.record import Outcome, RunRecord
from popmask.release.store import STAMP, Run

_UNDER_WAY = {
    StateType.SCHEDULED: "queued",
    StateType.PENDING: "queued",
    StateType.RUNNING: "running",
    StateType.CANCELLING: "running",
}
_PREFECT_PREAMBLE = r"^Flow run encountered an exception[:.] (\w+Error: )?"
_UNFINISHED = (
    "It is running outside this service, or was interrupted. The next run on the same input and config resumes it."
)


@dataclass(frozen=True)
class Summary:
    """A run as the site shows it."""

    name: str
    started: datetime
    started_by: str | None
    state: str
    headline: str
    run: str | None = None
    flow_run: str | None = None
    """All that there is of a run that has no folder."""

    @property
    def is_under_way(self) -> bool:
        return self.state in _UNDER_WAY.values()


def of_run(run: Run, record: RunRecord, line: Line | None, flow_run: FlowRun | None) -> Summary:
    state, headline = _state(run, record, line, flow_run)
    return Summary(run.name, record.started, record.started_by, state, headline, run.id, record.flow_run)


def of_unreadable(run: Run, error: Exception) -> Summary:
    started = datetime.strptime(run.id.partition("-")[0], STAMP).replace(tzinfo=UTC)
    return Summary(run.name, started, None, "unreadable", safe_message(error), run.id)


def of_flow_run(name: str, flow_run: FlowRun) -> Summary:
    """For one that has no folder: it is yet to start, or failed before it could."""
    starter, started = flow_run.labels.get(STARTED_BY), flow_run.expected_start_time or datetime.now(UTC)
    return Summary(name, started, str(starter) if starter else None, *_prefect_state(flow_run), None, str(flow_run.id))


def _state(run: Run, record: RunRecord, line: Line | None, flow_run: FlowRun | None) -> tuple[str, str]:
    has_work = run.work.exists()
    if flow_run and flow_run.state_type in _UNDER_WAY and (has_work or record.outcome is None):
        return _prefect_state(flow_run)
    if line:
        return line.state, _version_headline(record, line)
    if record.outcome is Outcome.HELD and record.awaiting not in (None, run.id):
        return "repeated", f"Run {record.awaiting} was held already, on the same input and config."
    if record.outcome is Outcome.ABANDONED:
        return "abandoned", "It was interrupted, and a later run had another input or config."
    if record.outcome:
        return str(record.outcome), record.headline
    if flow_run:
        return "interrupted" if has_work else "failed", _prefect_state(flow_run)[1]
    return ("unfinished", _UNFINISHED) if has_work else ("failed", "It stopped with an error before any verdict.")


def _version_headline(record: RunRecord, line: Line) -> str:
    """The record is not rewritten when a version is withdrawn or superseded."""
    return {
        "held": f"Version {line.version} awaits a decision. Nothing is public yet.",
        "superseded": f"Version {line.version} was held, and can no longer be published.",
        "rejected": "It was rejected, and nothing was published.",
        "published": record.headline,
    }.get(line.state, f"Its version, {line.version}, is {line.state}.")


def _prefect_state(flow_run: FlowRun) -> tuple[str, str]:
    if flow_run.state_type in _UNDER_WAY:
        state = _UNDER_WAY[flow_run.state_type]
        return state, "It waits for a worker." if state == "queued" else "It is under way."
    message = flow_run.state.message if flow_run.state else None
    return str(flow_run.state_name).lower(), re.sub(_PREFECT_PREAMBLE, "", message or "")
