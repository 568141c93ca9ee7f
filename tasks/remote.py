"""Running a method as a flow run of its own, on another work pool, and watching over it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import (
    ArtifactFilter,
    ArtifactFilterFlowRunId,
    ArtifactFilterType,
    FlowRunFilter,
    FlowRunFilterParentFlowRunId,
    WorkerFilter,
    WorkerFilterStatus,
)
from prefect.client.schemas.objects import FlowRun, WorkerStatus
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound, PrefectException
from prefect.states import Cancelled, Cancelling, Crashed

from popmask.core.concurrency import stoppable
from popmask.core.errors import InterruptionError
from popmask.core.progress import progress, report_share
from popmask.core.storage.heartbeat import Listener
from popmask.core.storage.locations import Location
from popmask.release.attempts import attempt_of
from popmask.release.config import Config
from popmask.release.store import Run
from popmask.tasks.guard import guarded
from popmask.tasks.paging import read_all
from popmask.tasks.stages import branch_file

GPU_POOL = "POPMASK_GPU_POOL"
_POLL_SECONDS = 1
_START_SECONDS = 300


def pool_for(config: Config, label: str) -> str | None:
    """The work pool that this candidate is made on, unless it is made in this process."""
    return (config.gpu.pool or os.environ.get(GPU_POOL) or None) if config.candidates[label].uses_gpu else None


def heartbeat_file(run: Run, label: str) -> Location:
    return run.work / f"heartbeat-{label}"


@guarded
def require_under_way(run: Run, label: str) -> None:
    if attempt_of(run) is None or label not in run.config().candidates:
        raise InterruptionError(f"This worker finds no such run under way at {run.folder}. It must share the store.")


def live_workers(client: SyncPrefectClient, pool: str) -> list[str]:
    online = WorkerFilter(status=WorkerFilterStatus(any_=[WorkerStatus.ONLINE]))
    workers = read_all(client.read_workers_for_work_pool, work_pool_name=pool, worker_filter=online)
    return [worker.name for worker in workers]


def require_worker(pool: str) -> None:
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        client.read_deployment_by_name(f"estimate/{pool}")
        if live_workers(client, pool):
            return
    raise InterruptionError(
        f"No worker is alive on the work pool '{pool}'. Start one with 'popmask worker --pool {pool}', with the same "
        "PREFECT_API_URL as this run."
    )


def run_on_pool(run: Run, label: str, pool: str) -> None:
    """Returns once a worker has finished the stage. If the wait ends for any other reason, its run is cancelled."""
    parameters = {"run": str(run.folder), "label": label}
    flow_run = run_deployment(f"estimate/{pool}", parameters=parameters, flow_run_name=f"{run.name}-{label}", timeout=0)
    assert isinstance(flow_run, FlowRun)
    try:
        with stoppable():
            _wait_for(run, label, flow_run.id, pool)
    finally:
        with best_effort() as client:
            _cancel(client, client.read_flow_run(flow_run.id))


def _wait_for(run: Run, label: str, flow_run_id: UUID, pool: str) -> None:
    place, started, seconds = f"{label}, on the work pool '{pool}',", time.monotonic(), run.config().gpu.timeout
    progress.info("Waiting for %s on the work pool '%s'", label, pool)
    listener, queued_at = None, started
    with get_client(sync_client=True) as client:
        while state := client.read_flow_run(flow_run_id).state:
            if not (state.is_scheduled() or state.is_pending()):
                _relay_progress(client, flow_run_id)
            if state.is_final():
                break
            if time.monotonic() - started > seconds:
                raise InterruptionError(
                    f"{place} took over {seconds:,.0f} s. Raise gpu.timeout, and run again to resume."
                )
            if state.is_scheduled():
                require_worker(pool)
                queued_at = time.monotonic()
            elif state.is_pending():
                is_lost = time.monotonic() - queued_at > _START_SECONDS
            else:
                listener = listener or Listener(heartbeat_file(run, label))
                is_lost = listener.finds_silence()
            if not state.is_scheduled() and is_lost:  # with its worker dead too, nothing else would end it
                client.set_flow_run_state(flow_run_id, Crashed(message="Its process stopped responding."), force=True)
            time.sleep(_POLL_SECONDS)
    if not branch_file(run, "generate", label).exists():
        ending = f"{state.name}: {state.message}".rstrip(".") if state and state.message else state and state.name
        raise InterruptionError(f"{place} did not finish ({ending}). Run again to resume.")


def _relay_progress(client: SyncPrefectClient, flow_run_id: UUID) -> None:
    """People watch the release, and not the run that it has handed the work to."""
    bars = ArtifactFilter(
        flow_run_id=ArtifactFilterFlowRunId(any_=[flow_run_id]), type=ArtifactFilterType(any_=["progress"])
    )
    for bar in client.read_artifacts(artifact_filter=bars):
        report_share(str(bar.description), cast(float, bar.data) / 100)


def close_interrupted(flow_runs: list[str]) -> None:
    """A killed run stays Running in Prefect, and its methods keep their workers, until someone says otherwise."""
    for flow_run_id in map(UUID, flow_runs):
        with best_effort() as client:
            children = FlowRunFilter(parent_flow_run_id=FlowRunFilterParentFlowRunId(any_=[flow_run_id]))
            for child in read_all(client.read_flow_runs, flow_run_filter=children):
                _cancel(client, child)
            state = client.read_flow_run(flow_run_id).state
            if state and not state.is_final():
                client.set_flow_run_state(flow_run_id, Crashed(message="Its process ended early."), force=True)


def _cancel(client: SyncPrefectClient, flow_run: FlowRun) -> None:
    if flow_run.state and not flow_run.state.is_final() and not flow_run.state.is_cancelling():
        # Only a worker can stop a process, and it watches for Cancelling.
        ending = Cancelled if flow_run.state.is_scheduled() else Cancelling
        client.set_flow_run_state(flow_run.id, ending(message="Its release no longer waits for it."))


@contextmanager
def best_effort() -> Iterator[SyncPrefectClient]:
    """For tidying up, which must not hide why it was needed."""
    with get_client(sync_client=True) as client, suppress(PrefectException, httpx.HTTPError):
        yield client
