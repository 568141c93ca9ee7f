"""Errors and warnings.

Their messages reach terminals and Prefect's database, so they name files, columns, keys and row numbers,
and never a cell's value.
"""

import difflib
import errno
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from upath import UPath

# By name, since the classes belong to whichever package serves the URL.
_NETWORK_ERRORS = {"ConnectionError", "TimeoutError", "ClientConnectionError", "ClientPayloadError", "HTTPClientError"}
_PASSING_TROUBLE = {"EAGAIN", "EBUSY", "EHOSTUNREACH", "EIO", "ENETDOWN", "ENETUNREACH", "EREMOTEIO", "ESTALE"}


class PopmaskError(Exception):
    """Any failure that popmask can describe."""

    exit_status = 1


class InputError(PopmaskError, ValueError):
    """The data, the config or an argument cannot be used as given."""

    exit_status = 2


class RefusedError(PopmaskError):
    """A check stopped the release. `run` is the private folder whose report says why, if there is one."""

    exit_status = 3

    def __init__(self, message: str, run: "Path | UPath | None" = None) -> None:
        super().__init__(message)
        self.run = run


class InterruptionError(PopmaskError):
    """The work was sound, but a disk, a store or a worker let it down. A rerun resumes it."""


class TransientError(InterruptionError):
    """An interruption that is worth trying again at once."""


class PopmaskWarning(UserWarning):
    """Something that the holder of the data should know before releasing it."""


@dataclass
class Messages:
    """The warnings and notes of a piece of work."""

    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


_listener: ContextVar[Messages | None] = ContextVar("listener", default=None)


@contextmanager
def listening() -> Iterator[Messages]:
    """Collect the block's warnings and notes. Other threads' are not heard, so work can run side by side."""
    heard = Messages()
    token = _listener.set(heard)
    try:
        yield heard
    finally:
        _listener.reset(token)


def warn(message: str) -> None:
    if heard := _listener.get():
        heard.warnings.append(message)
    else:
        warnings.warn(message, PopmaskWarning, stacklevel=3)


def note(message: str) -> None:
    """Say what was found or done. Unlike a warning, it asks nothing of the holder, and it may describe the source."""
    if heard := _listener.get():
        heard.notes.append(message)


def quoted(names: Iterable[str], limit: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    listed = [f"'{name}'" for name in names]
    rest = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them when none is near."""
    by_lower_case = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"Choose from {quoted(by_lower_case.values())}."


def require_columns(names: Iterable[str], known: Iterable[str], key: str) -> None:
    columns = list(known)
    for name in names:
        if name not in columns:
            raise InputError(f"{key}: there is no column '{name}'. {suggestion(name, columns)}")


def is_transient(error: BaseException | None) -> bool:
    """Whether this, or what caused it, is a fault of the network or of a busy store."""
    while error is not None:
        if _NETWORK_ERRORS & {kind.__name__ for kind in type(error).__mro__}:
            return True
        if isinstance(error, OSError) and errno.errorcode.get(error.errno or 0) in _PASSING_TROUBLE:
            return True
        error = error.__cause__
    return False


def safe_error(error: Exception, during: str) -> PopmaskError:
    """Any exception as one of popmask's own, with nothing chained to it."""
    if isinstance(error, PopmaskError):
        error.__cause__ = error.__context__ = None
        return error
    if is_transient(error):
        return TransientError(f"{during}: the store did not answer. Run again to resume.")
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":  # torch's is not one
        return InterruptionError(f"{during}: out of memory. Free some and run again to resume, or ask for less.")
    if isinstance(error, OSError):
        return InterruptionError(f"{during}: {safe_message(error)} Run again to resume.")
    return PopmaskError(f"{during}: {safe_message(error)}")


def raise_if_interrupted(error: Exception, during: str) -> None:
    """For code that makes a verdict of any error. A fault of the machine says nothing about the rows."""
    safe = safe_error(error, during)
    if isinstance(safe, InterruptionError):
        raise safe from None


def safe_message(error: BaseException) -> str:
    """Describe any exception without the text of a foreign one, which may quote the data."""
    if isinstance(error, PopmaskError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if Path(frame.filename).is_relative_to(Path(__file__).parents[1])] or frames
    place = f" at {Path(ours[-1].filename).name}:{ours[-1].lineno}" if ours else ""
    return f"Unexpected {type(error).__name__}{place}. Its text is withheld because it may quote the data."
