"""Errors and warnings.

Their messages reach terminals and Prefect's database, so they name files, columns, keys and row numbers,
and never a cell's value.
"""

import difflib
import traceback
import warnings
from collections.abc import Iterable
from pathlib import Path


class PopmaskError(Exception):
    """Any failure that popmask can describe."""

    exit_status = 1


class InputError(PopmaskError, ValueError):
    """The data, the config or an argument cannot be used as given."""

    exit_status = 2


class RefusedError(PopmaskError):
    """A check stopped the release. `run` is the private folder whose report says why, if there is one."""

    exit_status = 3

    def __init__(self, message: str, run: Path | None = None) -> None:
        super().__init__(message)
        self.run = run


class PopmaskWarning(UserWarning):
    """Something that the holder of the data should know before releasing it."""


def warn(message: str) -> None:
    warnings.warn(message, PopmaskWarning, stacklevel=3)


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


def safe_message(error: BaseException) -> str:
    """Describe any exception without the text of a foreign one, which may quote the data."""
    if isinstance(error, PopmaskError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(Path(__file__).parent)] or frames
    place = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
    return f"Unexpected {type(error).__name__}{place}. Its text is withheld because it may quote the data."
