"""The values that a release's tasks hand each other, and the checkpoints from which a resumed run takes them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from prefect import Task, get_run_logger
from pydantic import BaseModel

from popmask.core.concurrency import stoppable
from popmask.core.errors import InputError, InterruptionError, Messages, PopmaskError, RefusedError, listening
from popmask.core.storage.locations import Location, read_bytes, write_text
from popmask.release.record import CandidateRecord, RunRecord
from popmask.release.store import Run
from popmask.tasks.guard import guarded, guarded_task

_ERRORS = {kind.exit_status: kind for kind in (PopmaskError, InputError, RefusedError)}
_Record = TypeVar("_Record", RunRecord, CandidateRecord)


class Checkpoint(BaseModel, Generic[_Record], frozen=True):
    """How a stage ended, and what it had to say."""

    record: _Record
    warnings: list[str] = []
    notes: list[str] = []
    exit_status: int = 0
    error: str = ""


@dataclass(frozen=True)
class Trunk:
    """What is known of a run, outside its branches."""

    run: Run
    record: RunRecord

    @property
    def goes_on(self) -> bool:
        return self.record.outcome is None

    def having(self, record: RunRecord) -> "Trunk":
        # Prefect draws an edge from any task whose result shares an object with a later task's argument.
        return Trunk(Run(self.run.folder), record.model_copy())


@dataclass(frozen=True)
class Branch:
    """What is known of one method's candidate."""

    run: Run
    reached: Checkpoint[CandidateRecord]


class BranchError(PopmaskError):
    """A method, or the work on its candidate, failed. The other branches go on."""

    def __init__(self, reached: Checkpoint[CandidateRecord]) -> None:
        super().__init__(reached.error)
        self.reached = reached


def error_of(reached: Checkpoint[_Record]) -> PopmaskError:
    return _ERRORS[reached.exit_status](reached.error)


def stage(function: Callable[[Run, RunRecord], RunRecord]) -> Task[[Trunk], Trunk]:
    """A task of the trunk that a resumed run does not repeat."""

    @functools.wraps(function, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def once(trunk: Trunk) -> Trunk:
        file, before = trunk.run.stage_file(function.__name__), Checkpoint[RunRecord](record=trunk.record)
        reached = checkpointed(file, before, function.__name__, functools.partial(function, trunk.run))
        if reached.exit_status:
            raise error_of(reached)
        attempt = trunk.record.model_dump(include={"reused", "started_by", "flow_run", "earlier_tiers"})
        return trunk.having(reached.record.told(reached.warnings, reached.notes).updated(**attempt))

    del once.__wrapped__  # or Prefect would pass the argument under the function's name for it
    return guarded_task(once)


def branch_stage(name: str, before: Branch, work: Callable[[CandidateRecord], CandidateRecord]) -> Branch:
    """The same for a branch."""
    reached = checkpointed(branch_file(before.run, name, before.reached.record.label), before.reached, name, work)
    if reached.exit_status:
        raise BranchError(reached)
    return Branch(Run(before.run.folder), reached)


def branch_file(run: Run, stage: str, label: str) -> Location:
    return run.stage_file(f"{stage}-{label}")


def _ending_of(work: Callable[[_Record], _Record], record: _Record) -> dict[str, object]:
    try:
        return {"record": work(record)}
    except InterruptionError:
        raise
    except PopmaskError as error:
        return {"exit_status": error.exit_status, "error": str(error)}


def checkpointed(
    file: Location, before: Checkpoint[_Record], name: str, work: Callable[[_Record], _Record]
) -> Checkpoint[_Record]:
    """Do the work unless the file says how it ended. It may be cut short anywhere, so must be safe to start again."""
    if file.exists():
        get_run_logger().info("Reusing this stage from the interrupted attempt.")
        return type(before).model_validate_json(read_bytes(file))
    heard: Messages
    with stoppable(), listening() as heard:
        ending = _ending_of(guarded(work, name), before.record)
    said = {"warnings": [*before.warnings, *heard.warnings], "notes": [*before.notes, *heard.notes]}
    write_text(file, stored := before.model_copy(update=ending | said).model_dump_json())
    return type(before).model_validate_json(stored)
