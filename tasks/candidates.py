"""The tasks that run once for each method: make a candidate, evaluate it, and gate it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from popmask.gate.checks import checks_for
from popmask.gate.error import error_of
from popmask.gate.expectations import run_gate
from popmask.methods.contract import Inputs, Need, Sampler
from popmask.methods.estimator import Estimator, Problem
from popmask.methods.folds import fold_problems, pooled
from popmask.models.population import MaskedPopulation
from popmask.models.storage import load_population, save_population
from popmask.progress import progress
from popmask.release.publish import may_publish
from popmask.release.record import CandidateRecord
from popmask.release.store import Run, owner_only, sha256_of
from popmask.tables.write import write_parquet
from popmask.tasks.guard import guarded_task
from popmask.tasks.loading import comparison_of, recording_warnings, reference_of


@dataclass(frozen=True)
class Candidate:
    """A reference to one method's rows."""

    run: Run
    label: str


@guarded_task
def apply_method(run: Run, label: str) -> Candidate:
    progress.info("Running %s", label)
    config, reference = run.config(), reference_of(run)
    method, marking = config.candidates[label], reference.marking
    with run.editing() as record:
        record.candidates.append(CandidateRecord(label=label, method=method.name, options=method.model_dump()))
    rng, count = reference.streams.generator("method", label), config.rows or reference.source.num_rows
    with recording_warnings(run):
        if isinstance(method, Estimator) and reference.target is not None:
            method.require_enough(reference.target)
            outcomes = method.fit_each(fold_problems(Problem(reference.source, reference.target, rng)))
            rows, folds = pooled(outcomes, count, rng)
            run.put_table(f"folds-{label}", pa.table({"fold": folds}))
        else:
            rows = _fit_whole(run, label, rng)(count, rng)
    with owner_only(run.candidate_file(label)) as path:
        write_parquet([marking.blanked(rows) if marking else rows], path)
    return Candidate(run, label)


def _fit_whole(run: Run, label: str, rng: np.random.Generator) -> Sampler:
    config, reference = run.config(), reference_of(run)
    method = config.candidates[label]
    is_rehearsed = Need.TARGET in method.needs and run.has_table("rehearsal-source")
    source = run.table("rehearsal-source") if is_rehearsed else reference.source
    target = run.table("target") if run.has_table("target") else None
    sampler = method.fit_on_needs(Inputs(source, reference.marking, target), rng)
    # This model holds the marking and nothing else that is secret. No other model may ever leave.
    if not (isinstance(sampler, MaskedPopulation) and Need.MARKING in method.needs and config.publish.disclose_marking):
        return sampler
    with owner_only(run.model_file(label)) as path:
        save_population(sampler, path, rng)
    with run.editing() as record:
        record.candidate(label).model_sha256 = sha256_of(run.model_file(label))
    return load_population(run.model_file(label))  # so that the gate judges what recipients will draw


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
