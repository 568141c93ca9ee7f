"""What every task does: keep cell values out of Prefect, which stores each exception's text, and show progress."""

import functools
import logging
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast
from uuid import UUID

import httpx
from prefect import Task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State

from popmask.core.errors import InterruptionError, PopmaskError, TransientError, safe_error
from popmask.core.progress import progress

P = ParamSpec("P")
R = TypeVar("R")

_PERCENT_BETWEEN_UPDATES = 10
_RETRY_SECONDS: list[float] = [1, 5, 20]


def guarded(function: Callable[P, R], during: str = "") -> Callable[P, R]:
    """Raises only messages of popmask's own, with nothing chained."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            safe = withheld(error, during or function.__name__.strip("_"))
        raise safe

    return call


def withheld(error: Exception, during: str) -> PopmaskError:
    """The error to raise in its place."""
    if isinstance(error, httpx.HTTPError):
        return InterruptionError("The Prefect API failed to answer. Run again to resume.")
    return safe_error(error, during)


def guarded_task(function: Callable[P, R]) -> Task[P, R]:
    """A guarded task that stores no result, and is tried again only after a passing fault of a store."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        progress.addHandler(bars := _ProgressBars())
        try:
            return guarded(function)(*args, **kwargs)
        finally:
            progress.removeHandler(bars)

    return Task(
        call,
        cache_policy=NO_CACHE,
        persist_result=False,
        log_prints=False,
        retries=len(_RETRY_SECONDS),
        retry_delay_seconds=_RETRY_SECONDS,
        retry_condition_fn=_is_worth_retrying,
    )


def _is_worth_retrying(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)


class _ProgressBars(logging.Handler):
    """Shows each of this task's meters as a Prefect artifact."""

    def __init__(self) -> None:
        super().__init__()
        self._thread, self._bars = threading.get_ident(), dict[str, tuple[UUID, int]]()

    def emit(self, record: logging.LogRecord) -> None:
        work, percent = getattr(record, "work", None), round(100 * getattr(record, "share", 0))
        if work is None or record.thread != self._thread:
            return
        if work not in self._bars:
            self._bars[work] = cast(UUID, create_progress_artifact(percent, description=work)), percent
        bar, shown = self._bars[work]
        if percent >= min(shown + _PERCENT_BETWEEN_UPDATES, 100) > shown:
            update_progress_artifact(bar, percent)
            self._bars[work] = bar, percent
