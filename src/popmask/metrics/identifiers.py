"""Recognising columns that name a person or a unit."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.tables.kinds import Kind, is_text, plain, stored_kind, to_numbers
from popmask.tables.text import matches

_TELLING_WORDS = {
    *(
        "id",
        "hid",
        "hhid",
        "pid",
        "uid",
        "uuid",
        "guid",
        "identifier",
        "serial",
        "seqn",
        "mrn",
        "ssn",
        "passport",
    ),
    *("name", "surname", "firstname", "lastname", "fullname", "username"),
    *("address", "street", "email", "phone", "telephone", "mobile", "iban"),
}
_CONTACT = r"[^@\s]+@[^@\s]+\.[A-Za-z]+|\d{3}-\d{2}-\d{4}"
_AMOUNT = r"[-+\p{Sc}\s]*\d[\d\s']*([.,]\d+)+[\s%\p{Sc}]*"
_FEWEST_ROWS = 20


def identifier_columns(table: pa.Table) -> dict[str, str]:
    """The columns that look like identifiers, each with the reason."""
    reasons = {name: _reason(name, plain(table[name]).drop_null()) for name in table.column_names}
    return {name: reason for name, reason in reasons.items() if reason}


def _reason(name: str, values: pa.ChunkedArray) -> str | None:
    kind, rows = stored_kind(values.type), len(values)
    if not rows or not (is_text(values.type) or kind in (Kind.INTEGER, Kind.NUMBER)):
        return None
    distinct = pc.unique(values)
    if kind is Kind.NUMBER and (to_numbers(distinct) % 1).any():
        return None
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if _TELLING_WORDS.intersection(words) and (len(distinct) > max(5, rows / 10) or len(distinct) == rows):
        return "its name says so"
    if is_text(values.type):
        if matches(distinct, _CONTACT).mean() > 0.5:
            return "it holds e-mail addresses or personal numbers"
        is_mostly_unique = rows >= _FEWEST_ROWS and len(distinct) > 0.7 * rows
        return "most of its values are unique" if is_mostly_unique and matches(distinct, _AMOUNT).mean() < 0.5 else None
    return "it looks like a serial number" if _is_serial(to_numbers(values), np.sort(to_numbers(distinct))) else None


def _is_serial(values: np.ndarray, distinct: np.ndarray) -> bool:
    rows = len(values)
    if len(distinct) < _FEWEST_ROWS:
        return False
    gaps = np.diff(distinct)
    if len(distinct) >= 0.99 * rows:
        # Measurements this crowded would have repeated: the birthday problem expects about rows / gap / 3 ties.
        is_too_crowded = rows / np.median(gaps) / 3 > 15 + 3 * (rows - len(distinct))
        is_one_long_format = distinct[0] >= 1e7 and len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}")
        return bool(is_too_crowded or (gaps == 1).all() or is_one_long_format)
    # A household's or a patient's number: it counts upwards, and repeats only in neighbouring rows.
    return bool(len(distinct) > max(200, rows / 20) and (np.diff(values) >= 0).all() and np.median(gaps) <= 2)
