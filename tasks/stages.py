"""Tasks that a resumed run does not repeat. Each leaves a file that says how it ended."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from prefect import Task, get_run_logger

from popmask.core.errors import InputError, InterruptionError, PopmaskError, RefusedError
from popmask.core.storage.locations import Location, write_text
from popmask.release.store import Run
from popmask.tasks.guard import guarded, guarded_task

_ERRORS = {kind.exit_status: kind for kind in (PopmaskError, InputError, RefusedError)}


@dataclass(frozen=True)
class Candidate:
    """A reference to one method's rows."""

    run: Run
    label: str

    def stage_file(self, stage: str) -> Location:
        return self.run.stage_file(f"{stage}-{self.label}")


_Subject = TypeVar("_Subject", Run, Candidate)


def stage(function: Callable[[_Subject], None]) -> Task[[_Subject], _Subject]:
    """A task that hands its argument on. It may be cut short at any point, so it must be safe to start again."""

    @functools.wraps(function, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def once(subject: _Subject) -> _Subject:
        file = subject.stage_file(function.__name__)
        if has_finished(file):
            get_run_logger().info("Reusing this stage from the interrupted attempt.")
            return subject
        try:
            guarded(function)(subject)
        except InterruptionError:
            raise
        except PopmaskError as error:
            write_text(file, json.dumps({"status": error.exit_status, "message": str(error)}))
            raise
        write_text(file, json.dumps({"status": 0}))
        return subject

    del once.__wrapped__  # or Prefect would pass the argument under the function's name for it
    return guarded_task(once)


def has_finished(file: Location) -> bool:
    """Raises the stage's error, if it ended with one."""
    try:
        ending = json.loads(file.read_bytes())
    except FileNotFoundError:
        return False
    if ending["status"]:
        raise _ERRORS[ending["status"]](ending["message"])
    return True
