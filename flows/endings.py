"""How a run ends in Prefect: in a state that is named after its outcome, and with no traceback of popmask's own."""

import functools
import logging
from collections.abc import Callable
from typing import Any, ParamSpec, cast

from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from popmask.core.errors import InputError, PopmaskError, RefusedError
from popmask.release.store import Run

P = ParamSpec("P")


def with_named_ending(function: Callable[P, Run]) -> Callable[P, Run]:
    """For a flow's function. The flow's caller still gets the run, or the error."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> State[Any]:
        for name in "prefect.flow_runs", "prefect.task_runs":
            logging.getLogger(name).addFilter(_without_traceback)
        try:
            record = (run := function(*args, **kwargs)).record()
        except RefusedError as error:
            return Failed(name="Refused", message=str(error), data=error)
        except InputError as error:
            return Failed(name="Bad input", message=str(error), data=error)
        return Completed(name=str(record.outcome).capitalize(), message=record.headline, data=run)

    return cast(Callable[P, Run], call)


def _without_traceback(record: logging.LogRecord) -> bool:
    """Such an error's message says all that is known."""
    if record.exc_info and isinstance(record.exc_info[1], PopmaskError):
        record.exc_info = record.exc_text = None
    return True
