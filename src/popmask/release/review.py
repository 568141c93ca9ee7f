"""Approving or rejecting a held run."""

from contextlib import AbstractContextManager, nullcontext

from popmask.core.errors import InputError, RefusedError
from popmask.core.storage.locations import location_of, names_in, remove, sha256_of
from popmask.release.config import is_release_name
from popmask.release.ledger.entries import Act, Entry, State
from popmask.release.publication import make_public, settled_entries
from popmask.release.record import Outcome
from popmask.release.store import Run, Store


def find_run(store: Store, text: str) -> Run:
    """From its id, NAME/RUN, or its folder in this store."""
    wanted = text.strip().rstrip("/").split("/")[-1]
    names = [name for name in names_in(store.private) if is_release_name(name)]
    found = next((run for name in names for run in store.runs(name) if run.id == wanted), None)
    if found is None:
        raise InputError(f"There is no such run in {store.root}. 'popmask releases' lists those that are held.")
    return found


def store_holding(text: str, out: str) -> Store:
    """A run's folder names its own store."""
    folder = location_of(text)
    is_run = folder.parent.parent.name == "private" and Run(folder).has_record
    return Run(folder).store if is_run else Store.at(out)


def approve(run: Run, act: Act) -> Entry:
    store = run.store
    store.require_private()
    with _left_alone(run), store.ledger_locked() as assure:
        entries = settled_entries(store)
        entry = _entry_under_review(run, entries)
        record = run.record()
        if entry.state is not State.PUBLISHED:
            if not entry.is_reissue:
                judged = record.candidate(str(record.chosen))
                file = run.candidate_file(judged.label)
                if not file.exists() or sha256_of(file) != judged.sha256:
                    raise RefusedError(f"{file} is not as the gate left it, so it was not published.")
            entry.approval = act
            make_public(store, entry, entries, assure)
        elif record.outcome is Outcome.PUBLISHED:
            raise InputError(f"Run {run.id} was published already, as {entry.title}.")
        run.save(record.following(entry))
    return entry


def reject(run: Run, act: Act) -> Entry:
    store = run.store
    with _left_alone(run), store.ledger_locked():
        entry = _entry_under_review(run, settled_entries(store))
        if entry.is_released:
            raise InputError(f"Run {run.id} was published already. Withdraw it with 'popmask releases --withdraw'.")
        store.ledger.reject(entry, act)
        remove(run.staged)
        run.save(run.record().following(entry))
    return entry


def _left_alone(run: Run) -> AbstractContextManager[object]:
    """Only an unfinished run can still change. A finished one need not wait for later runs of its name."""
    return run.store.name_locked(run.name) if run.work.exists() else nullcontext()


def _entry_under_review(run: Run, entries: list[Entry]) -> Entry:
    entry = next((entry for entry in entries if entry.run == run.id), None)
    was_held = entry and (entry.state is State.HELD or entry.approval) and entry.state is not State.WITHDRAWN
    if entry is None or not was_held or not run.has_record or not (entry.is_reissue or run.record().chosen):
        outcome = entry.state if entry else run.record().outcome if run.has_record else None
        raise InputError(f"Run {run.id} is not held for approval{f' (it is marked {outcome})' if outcome else ''}.")
    return entry
