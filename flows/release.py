"""The release flow: ingest, validate, mark, then each method through the gate, then select and publish."""

from prefect import flow

from popmask.errors import PopmaskError, RefusedError
from popmask.release.store import Run
from popmask.tasks.candidates import Candidate, apply_method, evaluate, gate
from popmask.tasks.conclusion import publish, report, select
from popmask.tasks.loading import reference_of
from popmask.tasks.preparation import ingest, mark, start, validate


@flow(name="release", persist_result=False, log_prints=False)
def release(config: str, out: str = "out") -> Run:
    """Publish a masked release. Both parameters are paths, because Prefect stores parameters."""
    run = start(config, out)
    try:
        run = mark(validate(ingest(run)))
        gated, failures = _try_methods(run) if run.record().source_passed else ([], {})
        declined = [label for label, error in failures.items() if isinstance(error, RefusedError)]
        chosen = select(run, gated, {label: str(error) for label, error in failures.items()}, declined)
        report(publish(chosen) if chosen else run)
        if chosen:
            return run
        wanted = run.config().publish.method
        errors = {label: error for label, error in failures.items() if label not in declined}
        if wanted in errors or (errors and not gated and not declined):
            raise errors[wanted or next(iter(errors))]
        raise RefusedError(f"Nothing was published: {run.record().refusal}.", run.folder)
    finally:
        reference_of.cache_clear()
        run.clean_up()


def _try_methods(run: Run) -> tuple[list[Candidate], dict[str, PopmaskError]]:
    gated, failures = [], {}
    for label in run.config().candidates:
        try:
            candidate = apply_method.with_options(name=label)(run, label)
            candidate = evaluate.with_options(task_run_name=f"evaluate-{label}")(candidate)
            gated.append(gate.with_options(task_run_name=f"gate-{label}")(candidate))
        except PopmaskError as error:
            failures[label] = error
    return gated, failures
