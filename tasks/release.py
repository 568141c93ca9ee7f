"""The tasks of a release, before its branches and after them."""

from contextlib import suppress

from prefect import get_run_logger, runtime

from popmask.core.errors import RefusedError
from popmask.core.progress import progress
from popmask.core.storage.locations import write_text
from popmask.gate.verdict import Check, Status, Verdict
from popmask.release import ingest as ingestion
from popmask.release import preparation
from popmask.release import publish as publication
from popmask.release.attempts import begin, is_dry
from popmask.release.candidates import select_among, workspace_of
from popmask.release.config import Config
from popmask.release.provenance import provenance_in
from popmask.release.record import CandidateRecord, Outcome, RunRecord
from popmask.release.repeats import plan_of
from popmask.release.reports import private_report
from popmask.release.store import Run, Store
from popmask.release.tiers import Revision
from popmask.tasks.artifacts import link_to_review, show_run
from popmask.tasks.guard import guarded_task
from popmask.tasks.passwords import password_of
from popmask.tasks.remote import close_interrupted
from popmask.tasks.stages import Branch, BranchError, Checkpoint, Trunk, stage


@guarded_task
def start(store: Store, config: Config, dry_run: bool, started_by: str | None, earlier_tiers: list[str]) -> Trunk:
    run, interrupted = begin(store, config, dry_run=dry_run, flow_run=runtime.flow_run.id, password=password_of(config))
    close_interrupted([flow_run for flow_run in interrupted if flow_run != runtime.flow_run.id])
    begun = run.record()  # an interrupted attempt may have got further
    get_run_logger().info("%s run %s.", "Starting" if begun.reused is None else "Resuming", run.id)
    record = RunRecord(name=begun.name, run=run.id, started=begun.started, reused=begun.reused)
    started_by = begun.started_by or started_by  # whoever resumes a run does not make it theirs
    record = record.updated(started_by=started_by, flow_run=runtime.flow_run.id, earlier_tiers=earlier_tiers or None)
    run.save(record)
    link_to_review(run, record)
    return Trunk(run, record)


@stage
def ingest(run: Run, record: RunRecord) -> RunRecord:
    progress.info("Reading %s", run.config().data.title)
    return record.updated(source_rows=ingestion.ingest(run, password_of(run.config())).source().num_rows)


@stage
def validate(run: Run, record: RunRecord) -> RunRecord:
    progress.info("Validating")
    preparation.validate(run)
    return record


@stage
def ledger(run: Run, record: RunRecord) -> RunRecord:
    progress.info("Comparing with earlier releases")
    return preparation.consult_ledger(run, record)


@stage
def mark(run: Run, record: RunRecord) -> RunRecord:
    progress.info("Marking, and looking for identifiers and proxies")
    return preparation.mark(run, record)


@stage
def spend(run: Run, record: RunRecord) -> RunRecord:
    progress.info("Charging the privacy budget")
    cost = run.config().cost
    return preparation.spend(run, record, cost) if cost else record


@guarded_task
def select(trunk: Trunk, branches: list[Branch | BranchError]) -> Trunk:
    """Fold the branches into the run's record, and choose the candidate to publish."""
    run, record, config = trunk.run, trunk.record, trunk.run.config()
    for branch in branches:
        record = record.told(branch.reached.warnings, branch.reached.notes)
    candidates, named = [_as_recorded(branch.reached) for branch in branches], config.publish.method
    chosen = select_among(candidates, named, leak_first=config.marking is None)
    record = record.updated(candidates=candidates, chosen=chosen and chosen.label)
    if chosen is None:
        considered = [candidate for candidate in candidates if named in (None, candidate.label)]
        record = record.refused("; ".join(f"{candidate.label} {candidate.objection}" for candidate in considered))
    elif is_dry(run):
        would_be = record.would_be or (Outcome.PUBLISHED if config.publish.approval == "none" else Outcome.HELD)
        remark = record.remark or chosen.passage
        record = record.updated(outcome=Outcome.DRY_RUN, would_be=would_be, remark=remark)
    run.save(record)  # before the ledger hears of it, so that a held run can be approved even if this one is killed
    return trunk.having(record)


@guarded_task
def publish(trunk: Trunk) -> Trunk:
    """It has no checkpoint, since the ledger knows how far it got."""
    progress.info("Publishing %s", trunk.record.chosen)
    try:
        return trunk.having(trunk.record.following(publication.publish(trunk.run, str(trunk.record.chosen))))
    except RefusedError as error:
        return trunk.having(trunk.record.refused(str(error).rstrip(".")))


@guarded_task
def report(trunk: Trunk) -> Trunk:
    progress.info("Writing the private report")
    run, record, workspace = trunk.run, trunk.record, workspace_of(trunk.run)
    if record.refusal and is_dry(run):
        record = record.updated(would_be=Outcome.REFUSED, remark=None)
    run.save(record)
    comparisons, pictures, disclosed = {}, [], list[str]()
    for made in (made for made in record.candidates if not made.failure):
        method, candidate = workspace.config.candidates[made.label], workspace.candidate(made)
        pictures += method.pictures(candidate, made.label)
        if made is record.featured:
            disclosed += method.disclosure(candidate).notes
        preview = method.compare(candidate).preview()
        if preview.is_comparable and not workspace.config.makes_cells:
            comparisons[made.label] = preview
    is_new = run.batch()
    batch_rows = 0 if is_new is None else int(is_new.sum())
    maps, provenance = list(dict.fromkeys(pictures)), provenance_in(run.folder)
    write_text(
        run.report, private_report(record, _as_reported(run), comparisons, batch_rows, maps, disclosed, provenance)
    )
    show_run(run, record)
    return trunk.having(record)


def _as_reported(run: Run) -> Config:
    """The config with the version that it revises, which the holder may have named by its edition or its folder."""
    config = run.config()
    with suppress(FileNotFoundError):  # a run that stopped early has no plan
        if config.revision and (version := plan_of(run).replaces):
            return config.model_copy(update={"revision": Revision(version=version, reason=config.revision.reason)})
    return config


def _as_recorded(reached: Checkpoint[CandidateRecord]) -> CandidateRecord:
    if not reached.exit_status:
        return reached.record
    declined = Verdict(checks=(Check(name="estimate", status=Status.INCONCLUSIVE, summary=reached.error),))
    verdict = declined if reached.exit_status == RefusedError.exit_status else None
    return reached.record.model_copy(update={"failure": reached.error, "verdict": verdict})
