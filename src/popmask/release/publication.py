"""Keeping the ledger and the public folder in step."""

from popmask.core.errors import RefusedError, quoted
from popmask.core.storage.locations import names_in, remove, sha256_of
from popmask.core.storage.locks import Assurance
from popmask.release import versions
from popmask.release.custody import require_files, require_records
from popmask.release.ledger.entries import Entry, State, obstacle
from popmask.release.lineage import version_order
from popmask.release.manifest import DESKTOP_LITTER
from popmask.release.store import Run, Store


def settled_entries(store: Store) -> list[Entry]:
    """The ledger in order of version. Call it under the ledger's lock: any publication under way was then cut short."""
    entries = store.ledger.entries()
    for entry in (entry for entry in entries if entry.state is State.PUBLISHING):
        folder = store.public / entry.name / entry.version
        if versions.is_whole(folder):
            entry.state = State.PUBLISHED
        elif not names_in(folder) and run_of(store, entry).staged.exists():
            entry.state, entry.approval = State.HELD if entry.approval else State.STAGED, None
        store.ledger.save(entry)
    for entry in [entry for entry in entries if entry.is_pending and not names_in(run_of(store, entry).staged)]:
        store.ledger.forget(entry)  # its run's folder was deleted
        entries.remove(entry)
    return sorted(entries, key=lambda entry: (entry.name, version_order(entry.version)))


def run_of(store: Store, entry: Entry) -> Run:
    return Run(store.private / entry.name / str(entry.run))


def make_public(store: Store, entry: Entry, entries: list[Entry], assure: Assurance) -> None:
    """The only way into the public folder. The ledger learns of it first, so that no crash can hide a release."""
    require_records(store, entries)
    require_files(store, entries)
    reason = obstacle(entry, entries) if entry.is_pending else None
    if reason:
        raise RefusedError(f"{entry.title} cannot be published: {reason}.")
    run = run_of(store, entry)
    for name in DESKTOP_LITTER & set(names_in(run.staged)):
        remove(run.staged / name)
    found = {name: sha256_of(run.staged / name) if name in entry.files else "" for name in names_in(run.staged)}
    if changed := sorted(name for name in {*found, *entry.files} if found.get(name) != entry.files.get(name)):
        raise RefusedError(f"{run.staged} is not as the gate left it ({quoted(changed)}), so it was not published.")
    assure()
    entry.state = State.PUBLISHING
    store.ledger.save(entry)
    versions.put_in_place(run.staged, run.releases / entry.version)
    entry.state = State.PUBLISHED
    store.ledger.save(entry)
