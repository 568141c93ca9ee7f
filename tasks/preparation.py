"""The tasks before any method runs: start, ingest, validate, consult the ledger, mark, and spend a privacy budget."""

import numpy as np
import pyarrow as pa
from prefect import get_run_logger, runtime

from popmask.core.errors import InputError
from popmask.core.limits import require_room
from popmask.core.progress import progress
from popmask.core.randomness import shuffled
from popmask.evaluation.analyses import require_suitable
from popmask.evaluation.reidentification import weights_of
from popmask.gate.disclosure import published_summary_note
from popmask.gate.independence import is_inherently_masked
from popmask.gate.leak import target_shortfall
from popmask.gate.overrides import Overrides
from popmask.gate.policy import SAMPLE_ROWS
from popmask.gate.screening import check_identifiers, identifiers_in, screen
from popmask.gate.validation import validate_input
from popmask.gate.verdict import Verdict
from popmask.marking.condition import evaluate_condition
from popmask.marking.constraints import bind, require_met
from popmask.methods.alteration.sdc.base import Control
from popmask.release.altering import require_records, shown, take_in_substitutes
from popmask.release.attempts import attempt_of, begin, is_dry
from popmask.release.budget import charge
from popmask.release.config import Config, Rehearsal
from popmask.release.formats import require_fit
from popmask.release.ingest import cells_in, take_in, take_in_by_parts
from popmask.release.inputs import load_target, split_rows
from popmask.release.record import CandidateRecord, Outcome
from popmask.release.repeats import make_plan
from popmask.release.store import Run, Store
from popmask.release.tabulating import tabulation_of
from popmask.release.trials import require_room_for_holdout
from popmask.tables.files import file_name
from popmask.tables.frames import content_hash, require_moderate
from popmask.tables.parts import Parts
from popmask.tasks.guard import guarded_task
from popmask.tasks.loading import keeping_warnings, record_warnings, reference_of
from popmask.tasks.remote import close_interrupted
from popmask.tasks.stages import stage

_SUITABLE_ROWS = 1_000_000


@guarded_task
def start(store: Store, config: Config, dry_run: bool) -> Run:
    run, interrupted = begin(store, config, dry_run=dry_run, flow_run=runtime.flow_run.id)
    close_interrupted([flow_run for flow_run in interrupted if flow_run != runtime.flow_run.id])
    get_run_logger().info("%s run %s.", "Starting" if run.record().reused is None else "Resuming", run.id)
    return run


@stage
def ingest(run: Run) -> None:
    config = run.config()
    progress.info("Reading %s", config.data.title)
    with keeping_warnings(run, "ingest"):
        (take_in_by_parts if config.engine == "dask" else take_in)(run)
        pa.default_memory_pool().release_unused()
        source = run.source()
        run.derive_streams(_source_hash(run, source))
        if isinstance(target := run.config().data.target, str):  # now the run's own copy
            run.put_table("target", load_target(target, config.data, source.table()))
        take_in_substitutes(run)
    with run.editing() as record:
        record.source_rows = source.num_rows
    record_warnings(run)


def _source_hash(run: Run, source: Parts) -> bytes:
    """For a large source, the file's digest and the way that it was read stand for all parts but the first."""
    first, attempt = content_hash(source.loaders[0]()), attempt_of(run)
    if len(source) == 1 or attempt is None:
        return first
    data = run.given_config().data
    data = data.model_copy(update={"footer": data.footer or 0})  # the streams were pinned with 0 for no footer
    return first + "".join([*attempt.files, data.model_dump_json(exclude={"source"})]).encode()


@stage
def validate(run: Run) -> None:
    progress.info("Validating")
    config, source = run.config(), run.source()
    validate_input(source, config.data.title)
    if isinstance(config.data.target, str):
        validate_input(Parts.of(run.table("target")), file_name(config.data.target))
    if not all(method.independent_by_construction for method in config.methods):  # masking squares no value
        for part in source:
            require_moderate(part, config.data.title)
    if config.tabulates:
        return
    for number, rule in enumerate(config.gate.rules, 1):
        evaluate_condition(rule, source.head(1), f"gate.rules, rule {number}")
    generates = any(method.generates for method in config.methods)
    rows = (generates and config.rows) or source.num_rows
    if generates and config.rows:
        require_room(rows, len(source.schema), "rows")
    if config.labelling.named:
        with keeping_warnings(run, "validate"):
            rows = require_records(run)
    if any(isinstance(method, Control) for method in config.methods):
        weights_of(source.table(), config.data.weight)
    measured = shown(run, source)
    require_suitable(config.evaluation.spelt_as(measured.schema.names), measured.stretches(_SUITABLE_ROWS))
    require_room_for_holdout(source.num_rows, config.evaluation.holdout)
    if config.private_step:
        config.private_step.require_suitable(source.num_rows)
    if config.constraints:
        require_met(bind(config.constraints, source.table()).rules, source.table())
    require_fit(config.publish.formats, rows, source)


@stage
def ledger(run: Run) -> None:
    """Gives the record an outcome if the run ends here."""
    progress.info("Comparing with earlier releases")
    with keeping_warnings(run, "ledger"):
        stop = make_plan(run)
    record_warnings(run)
    if stop and is_dry(run):
        record_warnings(run, f"A real run would publish nothing: {stop.reason}.")
    elif stop:
        if stop.outcome is Outcome.REFUSED and run.config().marking:
            reference_of(run)  # a mistake in the marking is the better thing to say
        with run.editing() as record:
            record.outcome = stop.outcome
            if stop.entry is None:
                record.refusal = stop.reason
            elif stop.outcome is Outcome.HELD:
                record.remark, record.awaiting = stop.reason, stop.entry.run
            else:
                record.remark, record.version = stop.reason, stop.entry.version


@stage
def mark(run: Run) -> None:
    """Prove the marking, screen the source, and set aside the rows that estimators must not see."""
    progress.info("Marking, and looking for identifiers and proxies")
    config, rng = run.config(), run.streams().generator("held out")
    if config.tabulates:
        _list_tabulators(run)
        return
    if config.marking is None and config.data.target:
        run.put_table("shuffled-target", shuffled(run.table("target"), rng))  # a row's place gives its fold
    reference = reference_of(run)
    source, notes = reference.all_rows, []
    marking = reference.marking
    if marking is None:
        suspects = identifiers_in(shown(run, run.rows_to_protect()), config.data.unit)
        checks = [check_identifiers(suspects, reference.overrides)]
    else:
        checks = screen(reference, _identifier_codes(run))
        marking.masked(reference.source, rng)  # a map that fails only on new pairs is still the config's fault
        if isinstance(rehearsal := config.data.target, Rehearsal):
            if 2 * rehearsal.rehearse > source.num_rows:
                raise InputError(f"data.target.rehearse can take at most half of the {source.num_rows:,} source rows.")
            rest, held_out = split_rows(marking.blanked(source.table()), rehearsal.rehearse, rng)
            run.put_table("rehearsal-source", rest)
            run.put_table("target", marking.masked(held_out, rng))
    with run.editing() as record:
        record.screening = Verdict.of(checks)
        if marking:
            record.inherently_masked = is_inherently_masked(reference)
            notes = published_summary_note(reference)
        elif reference.target is not None and record.source_passed and (shortfall := target_shortfall(reference)):
            notes = [shortfall]
        record.candidates = _candidates_of(run.given_config()) if record.source_passed else []
    record_warnings(run, notes=notes)


def _identifier_codes(run: Run) -> pa.Table:
    """The dropped columns of the first rows to protect, as the ledger numbers them."""
    cells, is_new = cells_in(run), run.batch()
    names = [name for name in run.config().data.identifiers if name in cells.schema.names]
    if not names:
        return pa.table({})
    rows = np.arange(min(cells.num_rows, SAMPLE_ROWS)) if is_new is None else np.flatnonzero(is_new)[:SAMPLE_ROWS]
    return cells.head(rows[-1] + 1).select(names).take(rows)


def _list_tabulators(run: Run) -> None:
    """Only the tables' codes are published, so only their columns are screened."""
    config = run.config()
    names = [name for cube in tabulation_of(run).cubes[:1] for name in cube.dimensions]
    codes = run.source().then(lambda part: part.select(names))
    cells = sum(len(table) for cube in tabulation_of(run).cubes for table in cube.tables.values())
    require_fit(config.publish.formats, cells, codes)
    check = check_identifiers(identifiers_in(codes), Overrides(config.data.identifiers, config.data.keep))
    with run.editing() as record:
        record.screening = Verdict(checks=(check,))
        record.candidates = _candidates_of(run.given_config()) if record.source_passed else []


def _candidates_of(config: Config) -> list[CandidateRecord]:
    listed = config.candidates.items()
    return [CandidateRecord(label=label, method=method.label, options=method.model_dump()) for label, method in listed]


@stage
def spend(run: Run) -> None:
    """Gives the record an outcome if the budget does not reach."""
    if (method := run.config().private_step) is None or not run.record().source_passed:
        return
    progress.info("Charging the privacy budget")
    balance, refusal = charge(run, method, is_dry=is_dry(run))
    if is_dry(run):
        free = "A dry run spends nothing. Choosing settings by what it shows is outside the guarantee."
        record_warnings(run, *[f"A real run would publish nothing: {refusal}."] * bool(refusal), notes=[free])
    with run.editing() as record:
        record.balance = balance
        if refusal and not is_dry(run):
            record.outcome, record.refusal, record.candidates = Outcome.REFUSED, refusal, []
