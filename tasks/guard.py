"""What every task does: keep cell values out of Prefect, which stores each exception's text, and show progress."""

import functools
import logging
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast
from uuid import UUID

from prefect import Task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE

from popmask.errors import PopmaskError, safe_message
from popmask.progress import progress

P = ParamSpec("P")
R = TypeVar("R")

_PERCENT_BETWEEN_UPDATES = 20


def guarded_task(function: Callable[P, R]) -> Task[P, R]:
    """A task that stores no result, and raises only messages of popmask's own, with nothing chained."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        progress.addHandler(bars := _ProgressBars())
        try:
            return function(*args, **kwargs)
        except PopmaskError as error:
            safe = error
        except Exception as error:
            safe = PopmaskError(f"{function.__name__}: {safe_message(error)}")
        finally:
            progress.removeHandler(bars)
        safe.__cause__ = safe.__context__ = None
        raise safe

    return Task(guarded, cache_policy=NO_CACHE, persist_result=False, log_prints=False)


class _ProgressBars(logging.Handler):
    """Shows each of this task's meters as a Prefect artifact."""

    def __init__(self) -> None:
        super().__init__()
        self._thread, self._bars = threading.get_ident(), dict[str, tuple[UUID, float]]()

    def emit(self, record: logging.LogRecord) -> None:
        work, percent = getattr(record, "work", None), 100 * getattr(record, "share", 0)
        if work is None or record.thread != self._thread:
            return
        if work not in self._bars:
            self._bars[work] = cast(UUID, create_progress_artifact(percent, description=work)), percent
        bar, shown = self._bars[work]
        if percent >= min(shown + _PERCENT_BETWEEN_UPDATES, 100) > shown:
            update_progress_artifact(bar, percent)
            self._bars[work] = bar, percent
