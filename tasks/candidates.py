"""The tasks that run once for each method: make a candidate, evaluate it, and gate it."""

from dataclasses import dataclass

from popmask.gate.checks import checks_for
from popmask.gate.error import error_of
from popmask.gate.expectations import run_gate
from popmask.methods.contract import Inputs, Need
from popmask.models.population import MaskedPopulation
from popmask.models.storage import load_population, save_population
from popmask.release.publish import may_publish
from popmask.release.record import CandidateRecord
from popmask.release.store import Run, owner_only, sha256_of
from popmask.tables.write import write_parquet
from popmask.tasks.guard import guarded_task, progress
from popmask.tasks.loading import comparison_of, reference_of


@dataclass(frozen=True)
class Candidate:
    """A reference to one method's rows."""

    run: Run
    label: str


@guarded_task
def apply_method(run: Run, label: str) -> Candidate:
    progress.info("Running %s", label)
    config, reference = run.config(), reference_of(run)
    method, source, marking = config.candidates[label], reference.source, reference.marking
    with run.editing() as record:
        record.candidates.append(CandidateRecord(label=label, method=method.name, options=method.model_dump()))
    is_rehearsed = Need.TARGET in method.needs and run.has_table("rehearsal-source")
    target = run.table("target") if run.has_table("target") else None
    inputs = Inputs(run.table("rehearsal-source") if is_rehearsed else source, marking, target)
    rng = reference.streams.generator("method", label)
    sampler = method.fit_on_needs(inputs, rng)
    # This model holds the marking and nothing else that is secret. No other model may ever leave.
    if isinstance(sampler, MaskedPopulation) and config.publish.disclose_marking:
        with owner_only(run.model_file(label)) as path:
            save_population(sampler, path, rng)
        sampler = load_population(run.model_file(label))  # so that the gate judges what recipients will draw
        with run.editing() as record:
            record.candidate(label).model_sha256 = sha256_of(run.model_file(label))
    rows = sampler(config.rows or source.num_rows, rng)
    with owner_only(run.candidate_file(label)) as path:
        write_parquet([marking.blanked(rows) if marking else rows], path)
    return Candidate(run, label)


@guarded_task
def evaluate(candidate: Candidate) -> Candidate:
    run, label = candidate.run, candidate.label
    progress.info("Evaluating %s", label)
    comparison = comparison_of(run, label, reference_of(run))
    error = error_of(comparison)
    with run.editing() as record:
        record.candidate(label).rows, record.candidate(label).error = comparison.rows.num_rows, error
    return candidate


@guarded_task
def gate(candidate: Candidate) -> Candidate:
    run, label = candidate.run, candidate.label
    progress.info("Checking %s", label)
    method, reference = run.config().candidates[label], reference_of(run)
    digest = sha256_of(run.candidate_file(label))
    verdict = run_gate(comparison_of(run, label, reference), checks_for(method.promises, reference))
    with run.editing() as record:
        judged = record.candidate(label)
        judged.sha256, judged.verdict, judged.publishable = digest, verdict, may_publish(method, verdict)
    return candidate
