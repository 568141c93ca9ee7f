"""Locks that a killed process does not keep."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from popmask.core.errors import InterruptionError
from popmask.core.progress import progress
from popmask.core.storage.heartbeat import Listener, beating
from popmask.core.storage.locations import Location, create, make_folder, names_in, remove

_POLL_SECONDS = 0.5
_RELEASED = b"released"

Assurance = Callable[[], None]
"""Raises if the lock has been lost."""


@contextmanager
def locked(place: Location, holder: str) -> Iterator[Assurance]:
    """Wait for the lock, however long that takes. `holder` says in a progress message who is in the way."""
    make_folder(place.parent)
    if not isinstance(place, Path):
        with _leased(place, holder) as assurance:
            yield assurance
        return
    lock = filelock.FileLock(place, mode=0o600)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        progress.info("Waiting for %s", holder)
        lock.acquire(poll_interval=_POLL_SECONDS / 5)
    try:
        yield lambda: None
    finally:
        lock.release()


@contextmanager
def _leased(folder: Location, holder: str) -> Iterator[Assurance]:
    """The holder is whoever made the file with the highest number, so that taking over is one exclusive write."""
    number = _take_turn(folder, holder)

    def assure() -> None:
        if _last_turn(folder) != number:
            raise InterruptionError("This run stalled, and another took its lock on the store. Run it again.")

    try:
        with beating(folder / str(number)):
            yield assure
    finally:
        with suppress(Exception):  # the lease runs out by itself
            (folder / str(number)).write_bytes(_RELEASED)


def _take_turn(folder: Location, holder: str) -> int:
    listener = Listener(folder / "0")
    while True:
        last = _last_turn(folder)
        if listener.place.name != str(last):
            listener = Listener(folder / str(last))
        if last and not listener.finds_silence() and listener.heard != _RELEASED:
            progress.info("Waiting for %s", holder)
            time.sleep(_POLL_SECONDS)
        elif create(folder / str(last + 1), secrets.token_hex(16)) and _last_turn(folder) == last + 1:
            with suppress(OSError):  # only the highest number counts
                remove(folder / str(last))
            return last + 1


def _last_turn(folder: Location) -> int:
    return max((int(name) for name in names_in(folder) if name.isdigit()), default=0)
