"""The tasks before any method runs: ingest, validate and mark."""

from pathlib import Path

from popmask.config import Rehearsal, load_config
from popmask.errors import InputError
from popmask.gate.disclosure import check_identifiers, check_proxies, published_summary_note
from popmask.gate.inherent import is_inherently_masked
from popmask.gate.leak import target_shortfall
from popmask.gate.units import cluster_notes
from popmask.gate.validation import validate_input
from popmask.gate.verdict import Verdict
from popmask.inputs import load_source, load_target, split_rows
from popmask.marking.condition import evaluate_condition
from popmask.progress import progress
from popmask.randomness import shuffled
from popmask.release.store import Run
from popmask.tables.read import file_name
from popmask.tasks.guard import guarded_task
from popmask.tasks.loading import recording_warnings, reference_of


@guarded_task
def start(config: str, out: str) -> Run:
    return Run.start(Path(out), load_config(Path(config)))


@guarded_task
def ingest(run: Run) -> Run:
    data = run.config().data
    progress.info("Reading %s", data.title)
    with recording_warnings(run):
        source = load_source(data, run.source_generator())
        if isinstance(data.target, str):
            run.put_table("target", load_target(data.target, data, source))
    run.put_table("source", source)
    run.derive_streams(source)
    with run.editing() as record:
        record.source_rows = source.num_rows
    return run


@guarded_task
def validate(run: Run) -> Run:
    progress.info("Validating")
    config, source = run.config(), run.table("source")
    validate_input(source, config.data.title)
    if isinstance(config.data.target, str):
        validate_input(run.table("target"), file_name(config.data.target))
    for number, rule in enumerate(config.gate.rules, 1):
        evaluate_condition(rule, source, f"gate.rules, rule {number}")
    return run


@guarded_task
def mark(run: Run) -> Run:
    """Prove the marking, screen the source, and set aside the rows that estimators must not see."""
    progress.info("Marking, and looking for identifiers and proxies")
    config, source = run.config(), run.table("source")
    rng = run.streams().generator("held out")
    if config.marking is None and config.data.target:
        run.put_table("target", shuffled(run.table("target"), rng))  # a row's place gives its fold
    reference = reference_of(run)
    checks = [check_identifiers(source, [*config.data.keep, config.data.unit or ""])]
    if marking := reference.marking:
        checks.append(check_proxies(reference))
        marking.masked(source, rng)  # a map that fails only on new pairs is still the config's fault
        if isinstance(rehearsal := config.data.target, Rehearsal):
            if 2 * rehearsal.rehearse > source.num_rows:
                raise InputError(f"data.target.rehearse can take at most half of the {source.num_rows:,} source rows.")
            rest, held_out = split_rows(marking.blanked(source), rehearsal.rehearse, rng)
            run.put_table("rehearsal-source", rest)
            run.put_table("target", marking.masked(held_out, rng))
    with run.editing() as record:
        record.screening = Verdict(checks=tuple(checks))
        if marking:
            record.inherently_masked = is_inherently_masked(reference)
            record.warnings += [*published_summary_note(reference), *cluster_notes(reference)]
        elif reference.target is not None and record.source_passed and (shortfall := target_shortfall(reference)):
            record.warnings.append(shortfall)
    return run
