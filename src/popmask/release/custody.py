"""Whether the ledger is whole, and starting a new one from what is left when it is not.

A ledger cannot show by itself that a part of it is gone. The witnesses lie outside it: a receipt for each record,
and the versions themselves. Call these under the ledger's lock.
"""

from collections.abc import Iterator
from contextlib import suppress

from popmask.core.errors import InputError
from popmask.core.storage.locations import Location, create, names_in, remove
from popmask.release import versions
from popmask.release.ledger.entries import Act, Entry, LedgerError, State, read_record
from popmask.release.ledger.spending import Charge, Spending
from popmask.release.manifest import read_manifest
from popmask.release.record import Outcome
from popmask.release.store import Store

_COMPLETE = ".complete"


def require_records(store: Store, entries: list[Entry]) -> None:
    """That no entry or charge is missing. `entries` are the settled ones."""
    ledger, spending = store.ledger, Spending(store.ledger)
    records = {*map(ledger.entry_file, entries), *map(spending.charge_file, spending.charges())}
    receipted = ledger.receipted()
    unaccounted = [ledger.record_file(name, version) for name, version in _unaccounted(store, entries)]
    has_receipts = (ledger.receipts / _COMPLETE).exists()
    implied = [] if has_receipts else _implied(store, entries)
    if missing := sorted({*unaccounted, *({*receipted, *implied} - records)}, key=str):
        if not names_in(ledger.folder):
            raise LedgerError.of(f"{ledger.folder} is missing or empty, but this store has been used")
        more = f", like {len(missing) - 1:,} more of the ledger's files" * (len(missing) > 1)
        raise LedgerError.of(f"{missing[0]} is {'out of date' if missing[0] in records else 'missing'}{more}")
    for file in records - receipted:
        ledger.give_receipt(file)
    if not has_receipts:
        create(ledger.receipts / _COMPLETE, "complete")


def require_files(store: Store, entries: list[Entry]) -> None:
    """That the key, the fingerprints and the batches are as they were entered. This reads them all."""
    spending = Spending(store.ledger)
    for entry in entries:
        _require_fingerprints(store, entry)
        _require_batch(store, entry)
    for charge in spending.charges():
        spending.views(charge)


def _require_fingerprints(store: Store, entry: Entry) -> None:
    if entry.key_check:
        store.ledger.all_views(entry)


def _require_batch(store: Store, entry: Entry) -> None:
    if entry.batch_sha256:
        store.ledger.checked_batch(entry)


def _unaccounted(store: Store, entries: list[Entry]) -> dict[tuple[str, str], Location]:
    """The versions that are or were public, and that the ledger does not have as released."""
    folders = [(name, store.private / name / "withdrawn") for name in versions.release_names(store.private)]
    folders += [(name, store.public / name) for name in versions.release_names(store.public)]
    released = {(entry.name, entry.version) for entry in entries if entry.is_released}
    return {
        (name, version): folder / version
        for name, folder in folders
        for version in names_in(folder)
        if versions.is_version(version) and (name, version) not in released and names_in(folder / version)
    }


def _implied(store: Store, entries: list[Entry]) -> Iterator[Location]:
    """The records that a store with no receipts yet must have, by its other files. There can be many to read."""
    ledger, spending = store.ledger, Spending(store.ledger)
    yield from (ledger.record_file(entry.name, entry.extends) for entry in entries if entry.extends)
    yield from spending.implied([str(entry.run) for entry in entries if entry.is_private])
    for run in (run for name in versions.release_names(store.private) for run in store.runs(name)):
        with suppress(FileNotFoundError, ValueError):  # the ledger does not depend on a run's folder
            record = run.record()
            if record.published and record.version:
                yield ledger.record_file(run.name, record.version)
            elif record.outcome is Outcome.HELD and versions.is_whole(run.staged):
                yield ledger.record_file(run.name, read_manifest(run.staged).version)


def write_off(store: Store, act: Act) -> None:
    """Make a whole ledger of what can still be read. The versions whose rows it no longer knows record the act."""
    ledger, spending = store.ledger, Spending(store.ledger)
    for file in ledger.records():
        try:
            read_record(Charge if file.parent == spending.folder else Entry, file)
        except LedgerError:
            remove(file)
    ledger.renew_key()
    for entry in ledger.entries():
        try:
            _require_fingerprints(store, entry)
        except LedgerError:
            entry.key_check, entry.write_off = None, act
        try:
            _require_batch(store, entry)
        except LedgerError:
            entry.batch_sha256 = None
        if entry.write_off and entry.is_pending:  # nothing would show that a later run has its rows
            ledger.forget(entry)
        else:
            ledger.save(entry)
    for charge in spending.charges():
        try:
            spending.views(charge)
        except LedgerError:
            spending.enter(charge.model_copy(update={"key_check": ledger.key_check}), [])
    entries = ledger.entries()
    for entry in _stand_ins(store, entries):
        ledger.save(entry.model_copy(update={"write_off": act}))
    for file in ledger.receipted() - set(ledger.records()):
        ledger.take_receipt_back(file)
    create(ledger.receipts / _COMPLETE, "complete")


def _stand_ins(store: Store, entries: list[Entry]) -> Iterator[Entry]:
    """Entries with no fingerprints, so that the versions can still be listed and withdrawn."""
    unaccounted, known = _unaccounted(store, entries), {(entry.name, entry.version) for entry in entries}
    for (name, version), folder in unaccounted.items():
        method, rows = "", 0
        with suppress(InputError):
            method, rows = (facts := read_manifest(folder).popmask).method, facts.rows
        state = State.PUBLISHED if folder.parent == store.public / name else State.WITHDRAWN
        yield Entry(name=name, version=version, state=state, method=method, rows=rows)
    for name, version in {(e.name, e.extends) for e in entries if e.extends} - known - unaccounted.keys():
        yield Entry(name=name, version=version, state=State.PUBLISHED, method="", rows=0)
