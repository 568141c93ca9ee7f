"""The tasks that run once for each method: make a candidate, evaluate it, and gate it."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from popmask.core.progress import progress
from popmask.core.storage.locations import owner_only, sha256_of, write_text
from popmask.gate.batches import check_batches
from popmask.gate.checks import checks_for, named
from popmask.gate.comparison import Comparison, rescaled_weight
from popmask.gate.error import error_of
from popmask.gate.expectations import run_gate
from popmask.gate.verdict import Verdict
from popmask.marking.weights import total_weight, with_total
from popmask.methods.alteration.base import Alterer
from popmask.methods.alteration.sdc.base import Control
from popmask.methods.base import Inputs, Need, PartwiseMethod, Sampler
from popmask.methods.estimation.base import Estimator, Problem
from popmask.methods.estimation.folds import fold_problems, pooled
from popmask.methods.models.population import MaskedPopulation
from popmask.methods.models.storage import load_population, save_population
from popmask.methods.privacy.accounting import Account
from popmask.methods.privacy.base import PrivateSynthesizer
from popmask.methods.synthesis.base import conditioned
from popmask.release.altering import alteration_of, altered_rows, by_keys, findings_of
from popmask.release.attempts import is_dry
from popmask.release.batches import earlier_batches, with_earlier_batches
from popmask.release.selection import may_publish
from popmask.release.store import Run
from popmask.release.trials import evaluation_of, inputs_of
from popmask.tables.write import write_parquet
from popmask.tasks.loading import comparison_of, glance_at, keeping_warnings, reference_of, reference_on
from popmask.tasks.stages import Candidate, stage


@stage
def apply_method(candidate: Candidate) -> None:
    """Leaves the run's record alone, since it may run on another worker, beside other stages."""
    run, label = candidate.run, candidate.label
    progress.info("Running %s", label)
    config, reference = run.config(), reference_of(run)
    method, marking = config.candidates[label], reference.marking
    rng, count = reference.streams.generator("method", label), config.rows or run.rows_to_protect().num_rows
    with keeping_warnings(run, f"method-{label}"):
        if isinstance(method, PartwiseMethod) and marking and (reference.whole is not None or config.engine == "dask"):
            with owner_only(run.candidate_file(label)) as path:
                write_parquet(method.in_parts(run.rows_to_protect(), marking, run.work / f"scratch-{label}", rng), path)
            return
        inputs, _ = inputs_of(run, method, reference)
        if method.private_step:
            rows = _private_rows(run, label, method.private_step, inputs)
        elif isinstance(method, Alterer):
            rows = altered_rows(run, label, method, rng)
        elif isinstance(method, Estimator) and reference.target is not None:
            method.require_enough(reference.target)
            outcomes = method.fit_each(fold_problems(Problem(inputs.source, reference.target, rng, inputs.rare.labels)))
            rows, folds = pooled(outcomes, count, rng)
            run.put_table(f"folds-{label}", pa.table({"fold": folds}))
        else:
            rows = _fit_whole(run, label, inputs, rng)(count, rng)
    if method.generates and (weight := rescaled_weight(reference)):
        rows = with_total(rows, weight, total_weight(reference.all_rows, weight))
    with owner_only(run.candidate_file(label)) as path:
        write_parquet([marking.blanked(rows) if marking else rows], path)


def _private_rows(run: Run, label: str, private: PrivateSynthesizer, inputs: Inputs) -> pa.Table:
    """A dry run is free, so under a seed it must not show what a real one would draw."""
    config, streams = run.config(), run.streams()
    rng, seeded = (streams.generator(use, label, str(is_dry(run))) for use in ("method", "noise"))
    curator = private.curator(None if config.seed is None else seeded, run.work / "noise")
    sampler = _fit_whole(run, label, replace(inputs, curator=curator), rng)
    write_text(run.account_file(label), curator.account.model_dump_json())
    return sampler(config.rows or curator.rows, rng)


def _fit_whole(run: Run, label: str, inputs: Inputs, rng: np.random.Generator) -> Sampler:
    config = run.config()
    method = config.candidates[label]
    sampler = method.fit_on_needs(inputs, rng)
    if config.condition is not None:
        return conditioned(sampler, config.condition, "condition")
    # This model holds the marking and nothing else that is secret. No other model may ever leave.
    if not (isinstance(sampler, MaskedPopulation) and Need.MARKING in method.needs and config.publish.disclose_marking):
        return sampler
    if run.batch() is not None:  # it would stand for the new rows alone
        return sampler
    with owner_only(run.model_file(label)) as path:
        save_population(sampler, path, rng)
    return load_population(run.model_file(label))  # so that the gate judges what recipients will draw


@stage
def evaluate(candidate: Candidate) -> None:
    run, label = candidate.run, candidate.label
    progress.info("Evaluating %s", label)
    glance = glance_at(run, label, reference_of(run))
    error, evaluation = error_of(glance), evaluation_of(run, label, glance)
    alteration, spec = alteration_of(run, label), reference_of(run).measures
    if spec.keys and isinstance(run.config().candidates[label], Control):
        evaluation = evaluation.adding(by_keys(run, label, spec))
    probing = alteration.probing if alteration and alteration.labelling.roles else None
    error = error if probing is None or probing.mnag is None else 1 - probing.mnag
    with run.editing() as record:
        made = record.candidate(label)
        made.rows, made.error, made.evaluation = run.candidate(label).num_rows, error, evaluation
        made.probing, made.findings = probing, findings_of(run, label, alteration) if alteration else None
        if (file := run.account_file(label)).exists():
            made.account = Account.model_validate_json(file.read_bytes())


@stage
def gate(candidate: Candidate) -> None:
    run, label = candidate.run, candidate.label
    progress.info("Checking %s", label)
    method, reference, model = run.config().candidates[label], reference_of(run), run.model_file(label)
    digests = sha256_of(run.candidate_file(label)), sha256_of(model) if model.exists() else None
    verdict = run_gate(comparison_of(run, label, reference), named(*checks_for(method.promised, reference)))
    if may_publish(method, verdict) and (earlier := earlier_batches(run)):
        whole = Comparison(reference_on(run, run.source()), with_earlier_batches(run, label, earlier))
        check = check_batches(whole, were_conclusive=all(entry.is_conclusive for entry in earlier))
        verdict = Verdict.of([*verdict.all_checks, check])
    with run.editing() as record:
        judged = record.candidate(label)
        judged.sha256, judged.model_sha256 = digests
        judged.verdict, judged.publishable = verdict, may_publish(method, verdict)
