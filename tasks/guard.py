"""Keeping cell values out of Prefect, which stores every exception's text and cause."""

import functools
import logging
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE

from popmask.errors import PopmaskError, safe_message

P = ParamSpec("P")
R = TypeVar("R")

progress = logging.getLogger("popmask.progress")


def guarded_task(function: Callable[P, R]) -> Task[P, R]:
    """A task that stores no result, and raises only messages of popmask's own, with nothing chained."""

    @functools.wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except PopmaskError as error:
            safe = error
        except Exception as error:
            safe = PopmaskError(f"{function.__name__}: {safe_message(error)}")
        safe.__cause__ = safe.__context__ = None
        raise safe

    return Task(guarded, cache_policy=NO_CACHE, persist_result=False, log_prints=False)
