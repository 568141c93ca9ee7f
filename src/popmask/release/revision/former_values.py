"""Whether a record's free values, as they stand in all the versions together, give its marked ones back.

A total that was corrected by adding a marked amount tells that amount, although no single version holds a proxy.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import special

from popmask.core.errors import RefusedError, quoted
from popmask.gate.proxies import check_proxies
from popmask.gate.reference import Reference
from popmask.gate.verdict import Status
from popmask.marking.marking import Marking
from popmask.release.revision.correction import differ
from popmask.tables.kinds import kind_of, to_numbers

_ALPHA = 0.005
_FEWEST_ROWS_TO_SEARCH = 20


def require_no_proxy(source: pa.Table, earlier: Sequence[tuple[np.ndarray, pa.Table]], reference: Reference) -> None:
    """For each earlier version, `earlier` has some of the source's rows, and the free values that it gave them."""
    marking = reference.require_marking()
    shown, causes, is_changed = dict[str, pa.ChunkedArray](), dict[str, str](), np.zeros(source.num_rows, dtype=bool)
    for number, (people, values) in enumerate(earlier):
        places = pd.Index(people).get_indexer(pd.RangeIndex(source.num_rows))
        values = values.take(pa.array(places, mask=places < 0))
        for name in values.column_names:
            rows = (places >= 0) & (differ(values[name], source[name]) if name in source.column_names else True)
            for title, column in _traces(name, values, source) if rows.any() else ():
                shown[key := f"{title} of {name} in version {number}"], causes[key] = column, name
                if hit := _copied(column.filter(rows), rows, source, marking):
                    raise _refusal([name], hit)
            is_changed |= rows
    if is_changed.sum() >= _FEWEST_ROWS_TO_SEARCH:
        together = pa.table(dict(zip(source.column_names, source.columns, strict=True)) | shown).filter(is_changed)
        widened = replace(marking, schema=together.schema, groups=((*shown, *marking.free), *marking.groups[1:]))
        check = check_proxies(replace(reference, source=together, whole=None, marking=widened))
        if check.status is Status.FAILED and (named := [causes[key] for key in check.columns if key in shown]):
            raise _refusal(named, [name for name in check.columns if name in marking.marked])


def _traces(name: str, before: pa.Table, now: pa.Table) -> Iterator[tuple[str, pa.ChunkedArray]]:
    yield "value", before[name]
    if name in now.column_names and all(kind_of(table.field(name)).is_quantity for table in (before, now)):
        change = (to_numbers(now[name]) - to_numbers(before[name])).round(8)
        yield "change", pa.chunked_array([pa.array(change, from_pandas=True)])


def _copied(trace: pa.ChunkedArray, rows: np.ndarray, source: pa.Table, marking: Marking) -> list[str]:
    """The marked amounts that the trace equals in more of these rows than chance would. One row can be enough."""
    if not kind_of(pa.field("", trace.type)).is_quantity:
        return []
    found, sizes = [], np.abs(to_numbers(trace))
    for name in (name for name in marking.marked if name in source.column_names):
        if kind_of(source.field(name)).is_quantity:
            amounts = np.abs(to_numbers(source[name])).round(8)
            matches = int(((sizes == amounts[rows]) & (sizes > 0)).sum())
            shares = pd.Series(amounts[amounts > 0]).value_counts(normalize=True)
            # Related columns match somewhat more often than chance, which a large correction would show.
            is_much = matches >= min(0.1 * len(sizes), _FEWEST_ROWS_TO_SEARCH)
            if matches and is_much and special.pdtrc(matches - 1, 2 * shares.reindex(sizes).sum()) < _ALPHA:
                found.append(name)
    return found


def _refusal(free: list[str], marked: list[str]) -> RefusedError:
    return RefusedError(
        f"the old and new values of {quoted(dict.fromkeys(free))} together give {quoted(marked)} back. Leave that "
        "correction out, drop the column with data.identifiers, or withdraw the version"
    )
