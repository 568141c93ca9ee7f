"""The Prefect API that a flow started from the command line talks to."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from popmask.errors import InputError, PopmaskError

_START_SECONDS = 180
_SETTLE_SECONDS = 10


@contextmanager
def prefect_api(meanwhile: Callable[[], object] = lambda: None) -> Iterator[list[UUID]]:
    """Use the configured API, or a server on loopback for the length of the block.

    `meanwhile` runs first, while any server starts. Add flow runs to the yielded list to have their records completed.
    """
    flow_runs: list[UUID] = []
    if get_current_settings().api.url:
        require_api()
        meanwhile()
        yield flow_runs
        return
    from prefect.server.api.server import SubprocessASGIServer

    os.environ.setdefault("PREFECT_SERVER_REGISTER_BLOCKS_ON_START", "false")
    server = SubprocessASGIServer()
    try:
        with ThreadPoolExecutor(1) as pool:
            starting = pool.submit(server.start, _START_SECONDS)
            meanwhile()
            if starting.exception():
                home = get_current_settings().home
                raise PopmaskError(f"The embedded Prefect server did not start. Check that {home} is writable.")
        with temporary_settings({PREFECT_API_URL: server.api_url}):
            try:
                yield flow_runs
            finally:
                _settle(flow_runs)
    finally:
        server.stop()


def require_api() -> None:
    with get_client(sync_client=True) as client:
        if client.api_healthcheck() is not None:
            raise InputError("The Prefect API at PREFECT_API_URL does not answer. Start it, or unset the variable.")
        try:
            client.read_flows(limit=1)  # the health check needs no password
        except httpx.HTTPStatusError as error:
            status = error.response.status_code
            remedy = "Set PREFECT_API_AUTH_STRING" if status in (401, 403) else "Check that it ends in /api"
            raise InputError(f"The Prefect API at PREFECT_API_URL answers {status}. {remedy}.") from None


def _settle(flow_runs: list[UUID]) -> None:
    """Wait for the server to record every task run, which it does in the background and would lose on exit."""
    EventsWorker.drain_all()
    APILogWorker.drain_all()
    deadline = time.monotonic() + _SETTLE_SECONDS
    only_these = FlowRunFilter(id=FlowRunFilterId(any_=flow_runs))
    with get_client(sync_client=True) as client:
        seen = -1
        while flow_runs and time.monotonic() < deadline:
            task_runs = client.read_task_runs(flow_run_filter=only_these)
            if len(task_runs) == seen and all(task.state and task.state.is_final() for task in task_runs):
                return
            seen = len(task_runs)
            time.sleep(0.1)
