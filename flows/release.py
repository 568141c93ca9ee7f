"""The release flow: ingest, validate, consult the ledger, mark, each method through the gate, select, publish."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import cast

from prefect.utilities.annotations import quote

from popmask.core.errors import InterruptionError, PopmaskError, RefusedError
from popmask.flows.server import public_flow
from popmask.release.attempts import finish
from popmask.release.cluster import on_dask
from popmask.release.config import Config, load_config
from popmask.release.operation import Cluster
from popmask.release.store import Run, Store
from popmask.release.tabulating import tabulation_of
from popmask.release.tiers import tiers_of
from popmask.tasks.candidates import apply_method, evaluate, gate
from popmask.tasks.cells import gate_cells, tabulate
from popmask.tasks.conclusion import publish, report, select
from popmask.tasks.guard import guarded, withheld
from popmask.tasks.loading import reference_of
from popmask.tasks.preparation import ingest, ledger, mark, spend, start, validate
from popmask.tasks.remote import gpu_pool, require_worker, sent_to_pool, wait_for
from popmask.tasks.stages import Candidate


@public_flow
def release(config: str, out: str = "out", dry_run: bool = False) -> Run:
    """Publish a masked release. The config is given as a path, because Prefect stores parameters."""
    return run_release(load_config(Path(config)), Store.at(out), dry_run)


@guarded
def run_release(config: Config, store: Store, dry_run: bool) -> Run:
    """Of several tiers, the last one's run. The first that is refused ends them."""
    store.require_writable()
    if pool := gpu_pool(config):
        require_worker(pool)
    runs: list[Run] = []
    for tier in tiers_of(config):
        runs.append(_run_one(tier, store, dry_run, runs))
    return runs[-1]


def _run_one(config: Config, store: Store, dry_run: bool, earlier_tiers: list[Run]) -> Run:
    with store.name_locked(config.name):
        # Prefect would walk the config with dict(), which a field named 'keys' defeats.
        run = start(store, cast(Config, quote(config)), dry_run)
        if earlier_tiers:
            with run.editing() as record:
                record.earlier_tiers = [f"{own.name}/{own.id}" for own in earlier_tiers]
        with _naming_what_is_left(run):
            # Only a run that was interrupted, or stopped by a signal, keeps its work for the next attempt.
            try:
                with _engine(config, run):
                    _run_stages(run)
            except PopmaskError as error:
                if not isinstance(error, InterruptionError):
                    finish(run)
                raise
            finally:
                reference_of.cache_clear()
                tabulation_of.cache_clear()
            finish(run)
    return run


@contextmanager
def _naming_what_is_left(run: Run) -> Iterator[None]:
    left = f"{run.work} holds a copy of the source. The same command or call resumes it. Otherwise delete that folder."
    try:
        yield
    except PopmaskError as error:
        if isinstance(error, InterruptionError):
            error.add_note(left)
        raise
    except Exception as error:
        (safe := withheld(error, "release")).add_note(left)
        raise safe from None
    except BaseException as error:
        error.add_note(left)
        raise


def _engine(config: Config, run: Run) -> AbstractContextManager[None]:
    return on_dask(config.dask or Cluster(workers=2), run.work) if config.engine == "dask" else nullcontext()


def _run_stages(run: Run) -> None:
    run = ledger(validate(ingest(run)))
    gated, failures = list[Candidate](), dict[str, PopmaskError]()
    if run.record().outcome is None:
        run = spend(mark(run)) if run.config().private_step else mark(run)
    if run.record().outcome is None:
        gated, failures = _try_methods(run)
        declined = [label for label, error in failures.items() if isinstance(error, RefusedError)]
        if chosen := select(run, gated, {label: str(error) for label, error in failures.items()}, declined):
            run = publish(chosen).run
    record = report(run).record()
    if record.refusal is None:
        return
    wanted = run.config().publish.method
    errors = {label: error for label, error in failures.items() if not isinstance(error, RefusedError)}
    if wanted in errors or (errors and not gated and errors == failures):
        raise errors[wanted or next(iter(errors))]
    raise RefusedError(f"Nothing was published: {record.refusal}.", run.folder)


def _try_methods(run: Run) -> tuple[list[Candidate], dict[str, PopmaskError]]:
    """Neural methods train on their pool, if there is one, while the others run here."""
    config, gated, failures = run.config(), [], {}
    pool, candidates = gpu_pool(config), [Candidate(run, made.label) for made in run.record().candidates]
    neural = [
        c for c in candidates if config.candidates[c.label].uses_gpu and not c.stage_file("apply_method").exists()
    ]
    with sent_to_pool(neural if pool else [], str(pool)) as sent:
        for candidate in sorted(candidates, key=lambda candidate: candidate in sent):
            label = candidate.label
            try:
                if config.tabulates:
                    candidate = tabulate.with_options(name=label)(candidate)
                    gated.append(gate_cells.with_options(task_run_name=f"gate-{label}")(candidate))
                    continue
                if candidate in sent:
                    wait_for(candidate, sent[candidate], str(pool), config.gpu.timeout)
                else:
                    candidate = apply_method.with_options(name=label)(candidate)
                candidate = evaluate.with_options(task_run_name=f"evaluate-{label}")(candidate)
                gated.append(gate.with_options(task_run_name=f"gate-{label}")(candidate))
            except InterruptionError:
                raise  # rows are released once, so a lesser candidate must not win by accident
            except PopmaskError as error:
                failures[label] = error
    return gated, failures
