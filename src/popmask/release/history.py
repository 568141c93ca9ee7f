"""A version's life after it is staged: approved or rejected, published, withdrawn."""

from pathlib import Path

from pydantic import BaseModel

from popmask.config import is_release_name
from popmask.errors import InputError, RefusedError, quoted, suggestion
from popmask.ledger.entries import Act, Entry, State, obstacle
from popmask.release import shelf
from popmask.release.manifest import DESKTOP_LITTER, differences, read_manifest
from popmask.release.record import Outcome
from popmask.release.store import Run, Store
from popmask.storage.locks import Assurance
from popmask.storage.places import names_in, place_of, remove, sha256_of


def settled_entries(store: Store) -> list[Entry]:
    """The ledger in order of version. Call it under the ledger's lock: any publication under way was then cut short."""
    entries = store.ledger.entries()
    for entry in (entry for entry in entries if entry.state is State.PUBLISHING):
        folder = store.public / entry.name / entry.version
        if shelf.is_whole(folder):
            entry.state = State.PUBLISHED
        elif not names_in(folder) and run_of(store, entry).staged.exists():
            entry.state, entry.approval = State.HELD if entry.approval else State.STAGED, None
        store.ledger.save(entry)
    for entry in [entry for entry in entries if entry.is_pending and not names_in(run_of(store, entry).staged)]:
        store.ledger.forget(entry)  # its run's folder was deleted
        entries.remove(entry)
    return sorted(entries, key=lambda entry: (entry.name, shelf.version_order(entry.version)))


def run_of(store: Store, entry: Entry) -> Run:
    return Run(store.private / entry.name / str(entry.run))


def let_out(store: Store, entry: Entry, entries: list[Entry], assure: Assurance) -> None:
    """The only way into the public folder. The ledger learns of it first, so that no crash can hide a release."""
    if entry.is_pending and (reason := obstacle(entry, entries)):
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
    shelf.put_in_place(run.staged, run.releases / entry.version)
    entry.state = State.PUBLISHED
    store.ledger.save(entry)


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
    folder = place_of(text)
    is_run = folder.parent.parent.name == "private" and Run(folder).has_record
    return Run(folder).store if is_run else Store.at(out)


def approve(run: Run, act: Act) -> Entry:
    store = run.store
    with store.name_locked(run.name), store.ledger_locked() as assure:
        entries = settled_entries(store)
        entry = _entry_under_review(run, entries)
        record = run.record()
        if entry.state is not State.PUBLISHED:
            judged = record.candidate(str(record.chosen))
            file = run.candidate_file(judged.label)
            if not file.exists() or sha256_of(file) != judged.sha256:
                raise RefusedError(f"{file} is not as the gate left it, so it was not published.")
            entry.approval = act
            let_out(store, entry, entries, assure)
        elif record.outcome is Outcome.PUBLISHED:
            raise InputError(f"Run {run.id} was published already, as {entry.title}.")
        record.follow(entry)
        run.save(record)
    return entry


def reject(run: Run, act: Act) -> Entry:
    store = run.store
    with store.name_locked(run.name), store.ledger_locked():
        entry = _entry_under_review(run, settled_entries(store))
        if entry.is_released:
            raise InputError(f"Run {run.id} was published already. Withdraw it with 'popmask releases --withdraw'.")
        store.ledger.reject(entry, act)
        remove(run.staged)
        with run.editing() as record:
            record.follow(entry)
    return entry


def _entry_under_review(run: Run, entries: list[Entry]) -> Entry:
    entry = next((entry for entry in entries if entry.run == run.id), None)
    was_held = entry and (entry.state is State.HELD or entry.approval) and entry.state is not State.WITHDRAWN
    if entry is None or not was_held or not run.has_record or run.record().chosen is None:
        outcome = entry.state if entry else run.record().outcome if run.has_record else None
        raise InputError(f"Run {run.id} is not held for approval{f' (it is marked {outcome})' if outcome else ''}.")
    return entry


def withdraw(store: Store, name: str, version: str, act: Act) -> tuple[Entry, list[Entry]]:
    """The withdrawn entry, and the versions still published that hold its rows. The files move to private/."""
    with store.ledger_locked():
        entries = [entry for entry in all_entries(store) if entry.name == name]
        released = {entry.version: entry for entry in entries if entry.is_released}
        if (entry := released.get(version)) is None:
            hint = suggestion(version, released) if released else "'popmask releases' lists them."
            raise InputError(f"{name} has no published version '{version}'. {hint}")
        if entry.state is State.WITHDRAWN:
            raise InputError(f"{entry.title} was withdrawn already.")
        store.ledger.save(entry)
        shelf.take_down(store.public / name / version, store.private / name / "withdrawn" / version)
        entry.state, entry.withdrawal = State.WITHDRAWN, act
        store.ledger.save(entry)
    holding = {version}
    for later in entries:
        holding |= {later.version} if later.extends in holding else set()
    return entry, [later for later in entries if later.version in holding and later.state is State.PUBLISHED]


def reinstate(store: Store, name: str, version: str) -> Entry:
    """Put a withdrawn version back as it was, which shows nothing that was not public before."""
    kept = store.private / name / "withdrawn" / version
    with store.ledger_locked():
        entry = next(
            (entry for entry in settled_entries(store) if (entry.name, entry.version) == (name, version)), None
        )
        if entry is None or not shelf.is_whole(kept):
            raise InputError(f"{name} has no withdrawn version '{version}' that is whole.")
        if found := differences(kept, read_manifest(kept)):
            raise RefusedError(f"{kept} is not as it was published. {' '.join(found)}")
        entry.state, entry.withdrawal = State.PUBLISHED, None
        store.ledger.save(entry)
        shelf.put_in_place(kept, store.public / name / version)
    return entry


def all_entries(store: Store) -> list[Entry]:
    """With the public versions that are older than the ledger. Call it under the ledger's lock."""
    entries = settled_entries(store)
    known = {(entry.name, entry.version) for entry in entries}
    for name in shelf.release_names(store.public):
        for version in names_in(store.public / name):
            folder = store.public / name / version
            if (name, version) not in known and shelf.is_version(version) and shelf.is_whole(folder):
                try:
                    method, rows = (facts := read_manifest(folder).popmask).method, facts.rows
                except InputError:  # a damaged one can still be withdrawn
                    method, rows = "", 0
                entries.append(Entry(name=name, version=version, state=State.PUBLISHED, method=method, rows=rows))
    return sorted(entries, key=lambda entry: (entry.name, shelf.version_order(entry.version)))


class Line(BaseModel):
    """One version, as the history shows it."""

    name: str
    version: str
    state: str
    method: str
    rows: int
    run: str | None
    extends: str | None
    approval: Act | None
    rejection: Act | None
    withdrawal: Act | None


def history(store: Store) -> list[Line]:
    if not (names_in(store.private) or names_in(store.public)):
        where = (
            store.root if not isinstance(store.root, Path) or store.root.exists() else f"{store.root}, which is absent"
        )
        raise InputError(f"There is no store at {where}. Give the --out that the runs used.")
    with store.ledger_locked():
        entries = all_entries(store)
    shown = [entry for entry in entries if entry.state is not State.STAGED]
    return [Line.model_validate(dict(entry) | {"state": str(_state(store, entry, entries))}) for entry in shown]


def _state(store: Store, entry: Entry, entries: list[Entry]) -> str:
    if entry.state is State.HELD and obstacle(entry, entries):
        return "superseded"
    if entry.state is State.PUBLISHED and not shelf.is_whole(store.public / entry.name / entry.version):
        return "missing"
    return "interrupted" if entry.state is State.PUBLISHING else entry.state
