"""The names of editions, such as 2019, 2019-Q4 or wave-12, and their order."""

import re
from datetime import date
from typing import Annotated

from pydantic import BeforeValidator

from popmask.core.errors import InputError

_EDITION = re.compile(r"([A-Za-z]{1,20}[-_]?)?\d{1,8}(([-_.][A-Za-z]?|[A-Za-z])\d{1,4}){0,3}", re.ASCII)
_YEAR_DIGITS = 4


def is_edition(text: str) -> bool:
    return _EDITION.fullmatch(text) is not None


def edition_order(edition: str | None) -> tuple[int, ...]:
    """Its numbers, so that wave-10 follows wave-9. A version with no edition comes before all that have one."""
    return tuple(map(int, re.findall(r"\d+", edition or "")))


def _as_edition(value: object) -> str:
    if isinstance(value, float):
        raise InputError('put it in quotes, as in "2019.10", or YAML reads it as a number.')
    if not (isinstance(value, str | int | date) and is_edition(text := str(value))):
        raise InputError("name the period by its numbers, as in 2019, 2019-03, 2019-Q4 or wave-12.")
    first, *others = map(len, re.findall(r"\d+", text))
    if first < _YEAR_DIGITS and _YEAR_DIGITS in others:
        raise InputError("put the year first, as in 2019-Q4, since editions are ordered by their numbers.")
    return text


Edition = Annotated[str, BeforeValidator(_as_edition)]
