"""Column names."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

from popmask.core import limits
from popmask.core.errors import InputError

Accept = Callable[[list[str]], object]
"""Is shown a file's column names before the work on its cells, and raises if they will not do."""


def spelt_as(name: str, known: Collection[str]) -> str:
    """The one known name that differs from this at most in letter case, or else the name itself."""
    if name in known:
        return name
    folded = _folded(name)
    alike = [option for option in known if _folded(option) == folded]
    return alike[0] if len(alike) == 1 else name


def all_spelt_as(names: Iterable[str], known: Collection[str]) -> list[str]:
    return [spelt_as(name, known) for name in names]


def require_few_enough(columns: int, file: str) -> None:
    if columns > limits.COLUMNS_IN_A_FILE:
        raise InputError(
            f"{file} has {columns:,} columns, and the limit is {limits.COLUMNS_IN_A_FILE:,}. Export those you need."
        )


def require_few_enough_to_release(columns: int, title: str, remedy: str) -> None:
    if columns > limits.COLUMNS_TO_MASK:
        raise InputError(
            f"{title} has {columns:,} columns to use, and the limit is {limits.COLUMNS_TO_MASK:,}. {remedy}"
        )


def require_distinct(names: Sequence[str], file: str) -> None:
    """By position, since names that repeat may be a record's values."""
    counts = Counter(names)
    if repeated := [str(position) for position, name in enumerate(names, 1) if counts[name] > 1]:
        raise InputError(f"{file}: columns {', '.join(repeated[:8])} repeat a name. Give each column its own.")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()
