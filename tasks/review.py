"""The task behind the approval form."""

from popmask.core.errors import InputError, RefusedError
from popmask.release.ledger.entries import Act
from popmask.release.links import review_link
from popmask.release.review import approve, find_run, held_version, reject
from popmask.release.store import Run, Store
from popmask.tasks.artifacts import show_outcome
from popmask.tasks.guard import guarded_task


@guarded_task
def review(store: Store, run_id: str, approver: str, reason: str, is_rejected: bool) -> Run:
    if not (run_id.strip() and approver.strip()):
        raise InputError("Give the held run's id under Run, and your name under Approver.")
    run = find_run(store, run_id)
    _require_no_barred_approver(run)
    (reject if is_rejected else approve)(run, Act(by=approver.strip(), reason=reason.strip() or None))
    show_outcome(run, run.record())
    return run


def _require_no_barred_approver(run: Run) -> None:
    held = held_version(run)
    if held and held.entry.barred_approver:
        link = review_link(run.folder)
        place = f"on the review site: {link}" if link else "with 'popmask approve'."
        raise RefusedError(f"This run needs an independent approver, and this form cannot check a name. Decide {place}")
