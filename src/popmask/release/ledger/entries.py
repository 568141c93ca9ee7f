"""The ledger's folder, OUT/private/.ledger: one entry for each version that was staged, published or withdrawn."""

import getpass
import hmac
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Literal, TypeVar

import pyarrow as pa
from pydantic import BaseModel, Field

from popmask.core.editions import edition_order
from popmask.core.errors import PopmaskError
from popmask.core.storage.locations import Location, create, names_in, remove, sha256_of, stored_key, write_text
from popmask.release.ledger.seals import sealed, unsealed
from popmask.release.ledger.views import View, load_views
from popmask.release.lineage import replacement

FORMAT_VERSION = 1
_PUBLISHED = ".published"
_REMEDY = (
    "Restore it from a backup: without it, popmask cannot tell which rows were released. "
    "With no backup, 'popmask releases --new-ledger' starts again from what is left."
)

_Record = TypeVar("_Record", bound=BaseModel)
_T = TypeVar("_T")
_Optional = Annotated[_T | None, Field(exclude_if=lambda value: value is None)]


class LedgerError(PopmaskError):
    """A part of the ledger is missing or damaged."""

    @classmethod
    def of(cls, finding: str) -> "LedgerError":
        return cls(f"{finding}. {_REMEDY}")


class State(StrEnum):
    STAGED = "staged"
    HELD = "held"
    PUBLISHING = "publishing"
    """Some files may be public, so its rows count as released."""
    PUBLISHED = "published"
    WITHDRAWN = "withdrawn"
    REJECTED = "rejected"


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


class Act(BaseModel):
    """Who did something, and when."""

    by: str = Field(default_factory=login_name)
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    reason: str | None = None


class Request(BaseModel):
    """Keyed digests of what a run asked for."""

    inputs: str
    settings: str
    masking: str
    """The settings that appended batches must share."""
    description: _Optional[str] = None
    """The codebook, the title and whatever else changes no row."""

    def has_rows_of(self, other: "Request | None") -> bool:
        """Whether the two differ at most in their description."""
        return other is not None and (other.inputs, other.settings) == (self.inputs, self.settings)


class Entry(BaseModel):
    format_version: Literal[1] = 1
    name: str
    version: str
    state: State
    method: str
    rows: int
    run: str | None = None
    """None for a version whose first entry was lost, of which nothing below is known."""
    source_rows: int = 0
    """With those of the versions that it extends."""
    asked_rows: int | None = None
    """The config's `rows`, which whole units can overshoot."""
    columns: list[str] = []
    is_conclusive: bool = True
    extends: str | None = None
    is_reissue: bool = Field(False, exclude_if=lambda is_reissue: not is_reissue)
    """Whether it adds no row to the version that it extends, and only describes those anew."""
    edition: _Optional[str] = None
    replaces: _Optional[str] = None
    """The version that it corrects."""
    original: _Optional[str] = None
    """The first version of its edition that it builds on, through any others."""
    erratum: _Optional[str] = None
    request: Request | None = None
    files: dict[str, str] = {}
    batch_sha256: str | None = None
    """Of its own masked rows, if they were kept for appending to."""
    key_check: str | None = None
    """Tells which key made its fingerprints, if it has any."""
    has_labelled_views: bool = False
    """Whether it has a second set, with value labels in place of their codes."""
    further_views: int = Field(0, exclude_if=lambda count: not count)
    """How many more sets it has, for linked tables."""
    shares_rows_with: list[str] = []
    """Runs, whether or not they had been published by then."""
    allows_repeats: bool = False
    has_keyed_noise: bool = False
    is_private: bool = False
    """Differentially, so that a budget accounts for sharing rows with another such version."""
    barred_approver: _Optional[str] = None
    """Who started its run, if the config asks that someone else approve it."""
    approval: Act | None = None
    rejection: Act | None = None
    withdrawal: Act | None = None
    write_off: Act | None = None
    """Who started a new ledger without its fingerprints."""

    def has_noise_of(self, request: Request | None) -> bool:
        """Whether that request draws the same cell keys, so that a cell which both releases have is equal in them."""
        return self.has_keyed_noise and bool(self.request and request and self.request.masking == request.masking)

    @property
    def title(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def is_revision(self) -> bool:
        return self.replaces is not None and self.extends is None

    @property
    def builds_on(self) -> str | None:
        return self.extends or self.replaces

    @property
    def is_released(self) -> bool:
        return self.state in (State.PUBLISHING, State.PUBLISHED, State.WITHDRAWN)

    @property
    def is_pending(self) -> bool:
        return self.state in (State.STAGED, State.HELD)


@dataclass(frozen=True)
class Ledger:
    folder: Location

    @cached_property
    def key(self) -> bytes:
        """The ledger's own key, since the store's may be replaced and this one may not."""
        if not self.key_file.exists() and (self.records() or self.receipted()):
            raise LedgerError.of(f"{self.key_file} is missing")
        try:
            return stored_key(self.key_file, "")
        except PopmaskError:
            raise LedgerError.of(f"{self.key_file} is damaged") from None

    def renew_key(self) -> None:
        """Replace the key, if it is missing or damaged."""
        try:
            _ = self.key
        except LedgerError:
            remove(self.key_file)
            stored_key(self.key_file, _REMEDY)

    @property
    def key_file(self) -> Location:
        return self.folder / ".key.json"

    def digest(self, text: str) -> str:
        return hmac.digest(self.key, f"digest {text}".encode(), "sha256").hex()

    @property
    def key_check(self) -> str:
        return self.digest("")[:16]

    def entries(self) -> list[Entry]:
        return [read_record(Entry, file) for file in self.records() if not file.parent.name.startswith(".")]

    def records(self) -> list[Location]:
        """The files of the entries and the charges."""
        return [self.folder / folder / name for folder, name in _records_under(self.folder)]

    def save(self, entry: Entry) -> None:
        self.write_record(entry, self.entry_file(entry))
        if entry.state is State.PUBLISHED:
            self.give_receipt(self._file(entry, _PUBLISHED))

    def write_record(self, record: BaseModel, file: Location) -> None:
        write_text(file, sealed(record.model_dump(mode="json"), indent=2))
        self.give_receipt(file)

    @property
    def receipts(self) -> Location:
        """The receipts, kept beside the ledger to show what that lacks if it is lost or restored too old."""
        return self.folder.with_name(".receipts")

    def receipted(self) -> set[Location]:
        """The records that must exist."""
        return {self.folder / folder / name for folder, name in _records_under(self.receipts)}

    def give_receipt(self, file: Location) -> None:
        create(self._receipt(file), json.dumps({"format_version": FORMAT_VERSION}))

    def _receipt(self, file: Location) -> Location:
        return self.receipts / file.parent.name / file.name

    def take_receipt_back(self, file: Location) -> None:
        remove(self._receipt(file))

    @contextmanager
    def entering(self, entry: Entry) -> Iterator[None]:
        """For writing a new entry's files. If it is never saved they go, since the next attempt has another version."""
        try:
            yield
        except Exception:
            with suppress(OSError):
                if not self.entry_file(entry).exists():
                    self._remove_rows(entry)
            raise

    def forget(self, entry: Entry) -> None:
        if entry.is_released:
            raise PopmaskError(f"{entry.title} was released, so the ledger keeps it.")
        # If it was published, this entry is from an old backup, and the true one must be missed.
        if not self._receipt(self._file(entry, _PUBLISHED)).exists():
            self.take_receipt_back(self.entry_file(entry))
        remove(self.entry_file(entry))
        self._remove_rows(entry)

    def reject(self, entry: Entry, act: Act) -> None:
        """Mark an entry as rejected. It stays, so that a schedule does not ask the same again."""
        entry.state, entry.rejection, entry.key_check, entry.batch_sha256 = State.REJECTED, act, None, None
        self.save(entry)
        self._remove_rows(entry)

    def _remove_rows(self, entry: Entry) -> None:
        for file in {*self.views_files(entry), self.views_file(entry, is_labelled=True)}:
            remove(file)
        remove(self.batch_file(entry))
        remove(self.provenance_folder(entry))

    def provenance_folder(self, entry: Entry) -> Location:
        """Beside the ledger, and like it out of retention's reach."""
        return self.folder.with_name(".provenance") / entry.name / entry.version

    def record_file(self, folder: str, stem: str) -> Location:
        return self.folder / folder / f"{stem}.json"

    def entry_file(self, entry: Entry) -> Location:
        return self.record_file(entry.name, entry.version)

    def views_file(self, entry: Entry, *, is_labelled: bool = False) -> Location:
        return self._file(entry, ".labelled" * is_labelled + ".fingerprints.parquet")

    def views_files(self, entry: Entry) -> list[Location]:
        """One for each table, and each spelling of it."""
        first = [self.views_file(entry, is_labelled=form) for form in (False, True)[: 1 + entry.has_labelled_views]]
        return first + [self._file(entry, f".{at + 2}.fingerprints.parquet") for at in range(entry.further_views)]

    def batch_file(self, entry: Entry) -> Location:
        return self._file(entry, ".batch.parquet")

    def checked_batch(self, entry: Entry) -> Location:
        file = self.batch_file(entry)
        if not file.exists() or sha256_of(file) != entry.batch_sha256:
            raise LedgerError.of(f"{file} is missing or damaged")
        return file

    def views(self, entry: Entry) -> list[View]:
        return self.checked_views(self.views_file(entry), entry.key_check, entry.title)

    def all_views(self, entry: Entry) -> list[list[View]]:
        return [self.checked_views(file, entry.key_check, entry.title) for file in self.views_files(entry)]

    def checked_views(self, file: Location, key_check: str | None, title: str) -> list[View]:
        if key_check != self.key_check:
            raise LedgerError.of(f"{self.key_file} is not the key that {title} was entered with")
        try:
            return load_views(file)
        except (OSError, pa.ArrowException, ValueError, KeyError, TypeError) as error:
            if isinstance(error, OSError) and error.errno and not isinstance(error, FileNotFoundError):
                raise
            raise LedgerError.of(f"{file} is missing or damaged") from None

    def _file(self, entry: Entry, suffix: str) -> Location:
        return self.folder / entry.name / f"{entry.version}{suffix}"


def _records_under(root: Location) -> list[tuple[str, str]]:
    found = [(folder, name) for folder in names_in(root) for name in names_in(root / folder)]
    return [(folder, name) for folder, name in found if name.endswith(".json") and not name.startswith(".")]


def read_record(kind: type[_Record], file: Location) -> _Record:
    try:
        content = unsealed(file.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise PopmaskError(f"{file} has a newer format than this popmask reads. Upgrade popmask.")
        return kind.model_validate(content)
    except (ValueError, KeyError, TypeError):
        raise LedgerError.of(f"{file} is damaged") from None


def obstacle(entry: Entry, entries: list[Entry]) -> str | None:
    """Why a pending entry can no longer be released. The entries are in order of version."""
    is_later = False
    for other in entries:
        is_namesake = other.name == entry.name
        if is_namesake and other.version == entry.version:
            is_later = True
            continue
        if is_namesake and other.version == entry.builds_on and other.state is not State.PUBLISHED:
            return f"it {'adds to' if entry.extends else 'revises'} {other.title}, which has been withdrawn"
        is_of_its_edition = is_namesake and edition_order(other.edition) == edition_order(entry.edition)
        is_rival = entry.edition and is_of_its_edition and not entry.builds_on and other.state is State.PUBLISHED
        if is_rival and replacement(other, (e for e in entries if e.name == entry.name and e.is_released)) is None:
            return f"edition {entry.edition} has been published since, as {other.title}"
        is_sibling = is_namesake and entry.builds_on and other.builds_on == entry.builds_on and not other.withdrawal
        is_fork = is_namesake and entry.builds_on == other.builds_on and (entry.is_revision or other.is_revision)
        if is_fork and other.is_released:  # the two would differ by changes that no one has judged
            remedy = "reinstate that and build on it" if other.withdrawal else "build on that"
            return f"{other.title} was made from the same version, and was released first, so {remedy}"
        shares_rows = is_sibling or other.run in entry.shares_rows_with or entry.run in other.shares_rows_with
        is_allowed = (
            entry.allows_repeats or (entry.is_private and other.is_private) or entry.has_noise_of(other.request)
        )
        if shares_rows and other.is_released and not is_allowed:
            return f"it shares source rows with {other.title}, which was released first"
        is_newer = is_of_its_edition and is_later and other.state is not State.REJECTED
        if is_newer and _settings(other) != _settings(entry):
            return f"the config has changed since, and run {other.run} has the new one"
    return None


def _settings(entry: Entry) -> object:
    return entry.request and (entry.request.settings, entry.request.description)


def ancestors_of(entry: Entry, entries: list[Entry]) -> list[Entry]:
    """The entry, and all those that it adds to, describes anew or corrects."""
    by_version, line = {other.version: other for other in entries if other.name == entry.name}, [entry]
    while earlier := by_version.get(line[-1].builds_on or ""):
        line.append(earlier)
    return line


def masked_batches(entry: Entry, entries: list[Entry]) -> list[Entry]:
    """Those of its batches that added rows."""
    return [batch for batch in batches_of(entry, entries) if not batch.is_reissue]


def batches_of(entry: Entry, entries: list[Entry]) -> list[Entry]:
    """The entries whose masked rows this version holds, earliest first."""
    by_version = {other.version: other for other in entries if other.name == entry.name}
    batches = [entry]
    while (earlier := batches[0].extends) is not None:
        if earlier not in by_version:
            raise LedgerError.of(f"The ledger's entry for {entry.name} {earlier} is missing")
        batches.insert(0, by_version[earlier])
    return batches
