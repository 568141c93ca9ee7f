"""Recognising columns that name a person or a unit, and values that a household shares."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popmask.metrics.features import ranks, standardised
from popmask.tables.encode import Encoded
from popmask.tables.hashes import value_hashes
from popmask.tables.kinds import Kind, is_text, plain, stored_kind, to_numbers
from popmask.tables.text import matches

SERIAL = "its values run like serial numbers"
_TELLING_WORDS = {
    *("id", "hid", "hhid", "pid", "uid", "uuid", "guid", "identifier", "serial", "seqn", "mrn", "ssn", "passport"),
    *("name", "surname", "firstname", "lastname", "fullname", "username"),
    *("address", "street", "email", "phone", "telephone", "mobile", "iban"),
}
_NUMBERING = r".*((?<!pa)(?<!lip)(?<!flu)(?<!ac)id|(?<![a-z])(no|nr|number|code|key))"
AN_ID = r"(?!(aid|bid|grid|.*(paid|caid|oid|lipid|fluid|acid|valid|covid))$).*id"
# These name someone however many rows each has, as a patient's visits or a firm's months.
_OF_SOMEONE = (
    r"id|hhid|pid|uid|ssn|mrn|(last|sur|full|user) ?name|person|patient|respondent|participant"
    r"|.*(person|patient|respondent|participant|subject|customer|client|member|user|employee|student|household|firm"
    r"|company) ?(id|no|nr|number|code)|hh ?code"
)
_CONTACT = r"(?s).*([^@\s]@[^@\s]+\.[A-Za-z]{2}|\b\d{3}-\d{2}-\d{4}\b).*"
_AMOUNT = r"[-+\p{Sc}\s]*\d+(([.,' ]\d{3})+([.,]\d{1,2})?|[.,]\d+)[\s%\p{Sc}]*"
_FEWEST_ROWS = 20
_FEWEST_PEOPLE = 30
_LONG_LIST = 100
_LARGEST_CLUSTER = 20
_MANY_ROWS = 0.25
_FEWEST_CLUSTERS = 20


def identifier_columns(table: pa.Table) -> dict[str, str]:
    """The columns that look like identifiers, each with the reason."""
    reasons = {name: _reason(name, plain(table[name]).drop_null()) for name in table.column_names}
    return {name: reason for name, reason in reasons.items() if reason}


def words_in(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _reason(name: str, values: pa.ChunkedArray) -> str | None:
    kind, rows = stored_kind(values.type), len(values)
    if not rows or not (is_text(values.type) or kind in (Kind.INTEGER, Kind.NUMBER)):
        return None
    if kind is Kind.NUMBER and (to_numbers(values) % 1).any():
        return None
    distinct = pc.unique(values)
    words = words_in(name)
    ending = words[-2:] if words[-1:] in (["number"], ["no"], ["line"]) else words[-1:]
    if _TELLING_WORDS.intersection(ending) and (len(distinct) > max(5, rows / 10) or len(distinct) == rows):
        return "its name says so"
    if re.fullmatch(_NUMBERING, " ".join(words)) and len(distinct) >= max(_FEWEST_ROWS, 0.98 * rows):
        return "its name says so"
    if re.fullmatch(_OF_SOMEONE, " ".join(words)) and len(distinct) >= _FEWEST_PEOPLE:
        return "its name says so"
    # In a panel each id or name has many rows, and there are more of them than of regions or wards.
    if re.fullmatch(rf"{AN_ID}|.*name", "".join(words[-1:])) and len(distinct) > _LONG_LIST:
        return "its name says so"
    if is_text(values.type):
        return _reason_in_text(distinct, rows)
    return SERIAL if _is_serial(to_numbers(values), np.sort(to_numbers(distinct))) else None


def _reason_in_text(distinct: pa.Array, rows: int) -> str | None:
    if matches(distinct, _CONTACT).sum() > min(2, len(distinct) / 2):
        return "it holds e-mail addresses or personal numbers"
    if rows >= _FEWEST_ROWS and len(distinct) > 0.7 * rows and matches(distinct, _AMOUNT).mean() < 0.5:
        return "most of its values are unique"
    if len(distinct) > max(200, rows / 10) and matches(distinct, r"[A-Za-z]\D*\d+").all():
        prefixes = pc.unique(pc.replace_substring_regex(distinct, r"\d+$", ""))
        return SERIAL if len(prefixes) == 1 else None
    return None


def _is_serial(values: np.ndarray, distinct: np.ndarray) -> bool:
    rows = len(values)
    if len(distinct) < _FEWEST_ROWS:
        return False
    gap, counts_upwards = np.median(np.diff(distinct)), (np.diff(values) >= 0).all()
    if len(distinct) < 0.99 * rows:
        # A household's or a patient's number repeats, but only in neighbouring rows.
        return bool(len(distinct) > max(200, rows / 20) and counts_upwards and gap <= 2)
    # Measurements this crowded would have repeated: the birthday problem expects about rows / gap / 3 ties.
    is_too_crowded = rows / gap / 3 > 15 + 3 * (rows - len(distinct))
    unevenness = np.abs((distinct - distinct[0]) / np.ptp(distinct) - np.linspace(0, 1, len(distinct))).max()
    is_even = unevenness < 2 / np.sqrt(rows)
    is_one_long_format = distinct[0] >= 1e7 and len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}")
    is_dense = gap == 1 or (is_too_crowded and (is_even or counts_upwards))
    return bool(is_dense or is_one_long_format or (is_even and np.median(distinct) >= 1e8))


def counts_members(values: np.ndarray, clusters: np.ndarray) -> bool:
    """Whether many values are each held by all the members of one small cluster, and by no one else."""
    present = ~np.isnan(values)
    codes, clusters = pd.factorize(values[present])[0], pd.factorize(clusters[present])[0]
    pairs = pd.factorize(codes * len(codes) + clusters)[0]
    holders, members, both = (np.bincount(labels)[labels] for labels in (codes, clusters, pairs))
    telling = (holders == both) & (members == both) & (both > 1) & (both <= _LARGEST_CLUSTER)
    return len(np.unique(codes[telling])) >= _FEWEST_CLUSTERS and bool(telling.mean() >= _MANY_ROWS)


def repeats_in_clusters(values: np.ndarray, free: Encoded) -> bool:
    """`counts_members` for unnamed clusters: they are neighbouring rows, or a free variable is their size."""
    present = ~np.isnan(values)
    codes = pd.factorize(values[present])[0]
    counts = np.bincount(codes)[codes]
    is_small = counts <= _LARGEST_CLUSTER
    if len(np.unique(codes[is_small])) < _FEWEST_CLUSTERS or np.mean(is_small & (counts > 1)) < _MANY_ROWS:
        return False
    steps = np.sign(np.diff(values[present]))
    # A sort by the value, even within groups, also puts equal values side by side.
    is_sorted = abs(steps.sum()) > 0.5 * np.count_nonzero(steps)
    if not is_sorted and counts_members(values[present], np.r_[0, np.cumsum(steps != 0)]):
        return True
    if is_small.mean() < 0.5:
        return False
    others = standardised(np.column_stack([ranks(column[present][is_small]) for column in free.values.T]))
    sizes = standardised(ranks(counts[is_small].astype(float))[:, None])
    return bool(np.abs(sizes.T @ others).max() / is_small.sum() > 0.7)


def counts_survive(source: pa.ChunkedArray, released: pa.ChunkedArray) -> bool:
    """Whether how often a rare value occurs in the release follows how often it does in the source."""
    before = pd.Series(value_hashes(source)).value_counts()
    before = before[before <= _LARGEST_CLUSTER]
    after = pd.Series(value_hashes(released)).value_counts().reindex(before.index, fill_value=0)
    counts = standardised(np.column_stack([before, after]).astype(float))
    return bool(np.mean(counts[:, 0] * counts[:, 1]) > 0.3)
