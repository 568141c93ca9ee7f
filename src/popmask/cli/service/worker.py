"""A Prefect process worker. As a program, it takes a pool and how many runs to do at once."""

import asyncio
import os
import shlex
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterState, FlowRunFilterStateType
from prefect.client.schemas.objects import StateType
from prefect.settings import PREFECT_WORKER_QUERY_SECONDS, get_current_settings, temporary_settings
from prefect.states import Crashed
from prefect.workers.process import ProcessJobConfiguration, ProcessWorker

from popmask.cli.service.deployments import deploy_estimation
from popmask.core.errors import InputError
from popmask.core.sections import validated
from popmask.flows.parts import end_with_parent
from popmask.flows.server import configured_api
from popmask.release.operation import GpuConfig
from popmask.tasks.paging import read_all
from popmask.tasks.remote import best_effort

_HEARTBEAT_SECONDS = 10
_QUERY_SECONDS = 2


class _InstalledCode(ProcessJobConfiguration):
    """Starts the engine directly. With no command, Prefect first starts a process to fetch code that we have."""

    def prepare_for_flow_run(self, *arguments: Any, **options: Any) -> None:
        self.command = shlex.join([sys.executable, "-m", "prefect.engine"])
        super().prepare_for_flow_run(*arguments, **options)


def worker_name(pool: str, process: int) -> str:
    return f"{pool} on {socket.gethostname()}, process {process}"


def close_runs_of(worker: str) -> None:
    """They ended with their worker, and would otherwise be shown as running."""
    unfinished = FlowRunFilterStateType(any_=[StateType.PENDING, StateType.RUNNING])
    with best_effort() as client:
        for run in read_all(
            client.read_flow_runs, flow_run_filter=FlowRunFilter(state=FlowRunFilterState(type=unfinished))
        ):
            if run.labels.get("prefect.worker.name") == worker:
                client.set_flow_run_state(run.id, Crashed(message="Its worker stopped."), force=True)


def device_notice(pool: str) -> str:
    from popmask.methods.neural.trainer import gpu_name

    name = gpu_name()
    return (
        f"The {pool} worker trains on {name}." if name else f"The {pool} worker finds no CUDA, so it trains on the CPU."
    )


@contextmanager
def joined(pool: str) -> Iterator[None]:
    """Make the pool, and the deployment through which releases send it their methods."""
    if not get_current_settings().api.url:
        raise InputError("A worker needs a Prefect server. Set PREFECT_API_URL, as in http://127.0.0.1:4200/api.")
    validated(GpuConfig, {"pool": pool})
    with configured_api():
        with get_client(sync_client=True) as client:
            deploy_estimation(client, pool)
        yield


def work(pool: str, limit: int) -> None:
    """Until SIGINT or SIGTERM, which also ends the runs under way."""
    with temporary_settings(set_defaults={PREFECT_WORKER_QUERY_SECONDS: _QUERY_SECONDS}):
        asyncio.run(_work(pool, limit))


async def _work(pool: str, limit: int) -> None:
    worker = ProcessWorker(
        pool,
        name=worker_name(pool, os.getpid()),
        limit=limit,
        prefetch_seconds=1,
        heartbeat_interval_seconds=_HEARTBEAT_SECONDS,
        create_pool_if_not_found=False,
    )
    worker.job_configuration = _InstalledCode
    working = asyncio.create_task(worker.start(printer=lambda _: None))
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, working.cancel)
    with suppress(asyncio.CancelledError):
        await working


if __name__ == "__main__":
    end_with_parent()
    work(sys.argv[1], int(sys.argv[2]))
