"""The task behind the approval form."""

from popmask.core.errors import InputError
from popmask.release.ledger.entries import Act
from popmask.release.record import RunRecord
from popmask.release.review import approve, find_run, reject
from popmask.release.store import Store
from popmask.tasks.artifacts import show_outcome
from popmask.tasks.guard import guarded_task


@guarded_task
def review(store: Store, run_id: str, approver: str, is_rejected: bool) -> RunRecord:
    if not approver.strip():
        raise InputError("Give your name as approver.")
    run = find_run(store, run_id)
    (reject if is_rejected else approve)(run, Act(by=approver.strip()))
    show_outcome(run, record := run.record())
    return record
