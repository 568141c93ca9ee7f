"""The task behind the approval form."""

from popmask.errors import InputError
from popmask.ledger.entries import Act
from popmask.release import history
from popmask.release.record import RunRecord
from popmask.release.store import Store
from popmask.tasks.artifacts import show_outcome
from popmask.tasks.guard import guarded_task


@guarded_task
def review(store: Store, run_id: str, approver: str, reject: bool) -> RunRecord:
    if not approver.strip():
        raise InputError("Give your name as approver.")
    run = history.find_run(store, run_id)
    (history.reject if reject else history.approve)(run, Act(by=approver.strip()))
    show_outcome(run, record := run.record())
    return record
