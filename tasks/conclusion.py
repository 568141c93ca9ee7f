"""The tasks after the gate: select, publish and report."""

import re

from prefect.artifacts import create_table_artifact

from popmask.gate.verdict import Check, Status, Verdict
from popmask.progress import progress
from popmask.release import publish as publication
from popmask.release.record import RunRecord
from popmask.release.reports import private_report
from popmask.release.store import Run
from popmask.tasks.candidates import Candidate
from popmask.tasks.guard import guarded_task
from popmask.tasks.loading import comparison_of, reference_of


@guarded_task
def select(run: Run, gated: list[Candidate], failures: dict[str, str], declined: list[str]) -> Candidate | None:
    """The candidate to publish. Where there is none, the record says why."""
    config = run.config()
    named = config.publish.method
    with run.editing() as record:
        for label, message in failures.items():
            record.candidate(label).failure = message
        for label in declined:
            check = Check(name="estimate", status=Status.INCONCLUSIVE, summary=failures[label])
            record.candidate(label).verdict = Verdict(checks=(check,))
        chosen = publication.select(record.candidates, named, leak_first=config.marking is None)
        if chosen is None:
            record.refusal = _refusal(record, named)
    return next((candidate for candidate in gated if chosen and candidate.label == chosen.label), None)


@guarded_task
def publish(candidate: Candidate) -> Run:
    progress.info("Publishing %s", candidate.label)
    version = publication.publish(candidate.run, candidate.label)
    with candidate.run.editing() as record:
        record.published, record.version = candidate.label, version
    return candidate.run


@guarded_task
def report(run: Run) -> Run:
    progress.info("Writing the private report")
    record, reference = run.record(), reference_of(run)
    judged = [
        candidate.label for candidate in record.candidates if candidate.verdict is not None and not candidate.failure
    ]
    comparisons = {label: comparison_of(run, label, reference) for label in judged}
    drawable = {label: comparison for label, comparison in comparisons.items() if comparison.is_comparable}
    run.write_text(run.report.name, private_report(record, run.config(), drawable))
    create_table_artifact(
        _verdict_rows(record),
        key=re.sub(r"[^a-z0-9]+", "-", f"verdicts-{record.name}".lower()),
        description=f"Published {record.published} as {record.version}."
        if record.published
        else "Nothing was published.",
    )
    return run


def _refusal(record: RunRecord, named: str | None) -> str:
    if record.screening is not None and not record.source_passed:
        return f"the source {record.screening.objection}"
    return "; ".join(f"{c.label} {c.objection}" for c in record.candidates if named in (None, c.label))


def _verdict_rows(record: RunRecord) -> list[dict[str, str]]:
    """Names and statuses alone: effects describe the source, and Prefect is not private."""
    verdicts = {"source": record.screening} | {candidate.label: candidate.verdict for candidate in record.candidates}
    rows = []
    for label, verdict in verdicts.items():
        statuses = {"method": "error"} if verdict is None else {check.name: check.status for check in verdict.checks}
        rows += [{"candidate": label, "check": name, "status": str(status)} for name, status in statuses.items()]
    return rows
