"""The tasks after the gate: select, publish and report."""

from popmask.core.errors import RefusedError
from popmask.core.progress import progress
from popmask.core.storage.locations import write_text
from popmask.gate.verdict import Check, Status, Verdict
from popmask.release import publish as publication
from popmask.release import selection
from popmask.release.attempts import is_dry
from popmask.release.record import Outcome, RunRecord
from popmask.release.reports import private_report
from popmask.release.store import Run
from popmask.release.tabulating import maps_of
from popmask.tasks.artifacts import show_run
from popmask.tasks.guard import guarded_task
from popmask.tasks.loading import glance_at, record_warnings, reference_of
from popmask.tasks.stages import Candidate, stage


@guarded_task
def select(run: Run, gated: list[Candidate], failures: dict[str, str], declined: list[str]) -> Candidate | None:
    """The candidate to publish. Where there is none, the record says why."""
    config = run.config()
    named = config.publish.method
    record_warnings(run)
    with run.editing() as record:
        for label, message in failures.items():
            record.candidate(label).failure = message
        for label in declined:
            check = Check(name="estimate", status=Status.INCONCLUSIVE, summary=failures[label])
            record.candidate(label).verdict = Verdict(checks=(check,))
        chosen = selection.select(record.candidates, named, leak_first=config.marking is None)
        record.chosen = chosen.label if chosen else None
        if chosen is None:
            record.outcome, record.refusal = Outcome.REFUSED, _refusal(record, named)
        elif is_dry(run):
            record.outcome, record.remark = Outcome.DRY_RUN, f"this was a dry run, which selected {chosen.label}"
    return next((candidate for candidate in gated if candidate.label == record.chosen and not record.outcome), None)


@stage
def publish(candidate: Candidate) -> None:
    run, label = candidate.run, candidate.label
    progress.info("Publishing %s", label)
    with run.editing() as record:
        try:
            record.follow(publication.publish(run, label))
        except RefusedError as error:
            record.outcome, record.refusal = Outcome.REFUSED, str(error).rstrip(".")


@guarded_task
def report(run: Run) -> Run:
    progress.info("Writing the private report")
    record = run.record()
    judged = [c.label for c in record.candidates if c.verdict is not None and not c.failure]
    maps, judged = (maps_of(run), []) if judged and run.config().tabulates else ([], judged)
    comparisons = {label: glance_at(run, label, reference_of(run)) for label in judged}
    drawable = {label: comparison for label, comparison in comparisons.items() if comparison.is_comparable}
    batch_rows = 0 if (is_new := run.batch()) is None else int(is_new.sum())
    write_text(run.report, private_report(record, run.config(), drawable, batch_rows, maps))
    show_run(run, record)
    return run


def _refusal(record: RunRecord, named: str | None) -> str:
    if record.screening is not None and not record.source_passed:
        return f"the source {record.screening.objection}"
    return "; ".join(f"{c.label} {c.objection}" for c in record.candidates if named in (None, c.label))
