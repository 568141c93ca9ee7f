"""Nearest records by Gower's distance: the mean over columns of a difference that is at most 1."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from popmask.metrics.features import ranks
from popmask.tables.encode import Encoded

_QUERIES_AT_ONCE, _ROWS_AT_ONCE = 24, 4096
# Further than 1 from every code and every scaled value.
_MISSING = -4


def by_range(table: Encoded, scale: Encoded) -> np.ndarray:
    """Columns by rows, with each quantity as a share of its range in `scale`."""
    columns = []
    for name, values, nominal in table.variables():
        known = _present(scale.column(name))
        if not nominal and len(known):
            values = np.clip((values - known.min()) / (np.ptp(known) or 1e-300), -2, 3)
        columns.append(values)
    return _packed(columns)


def by_rank(table: Encoded, scale: Encoded) -> np.ndarray:
    """Columns by rows, by rank in `scale`, so that a long tail does not make all other values look alike."""
    columns = []
    for name, values, nominal in table.variables():
        known = np.sort(_present(scale.column(name)))
        if not nominal and len(known):
            values = np.where(np.isnan(values), np.nan, np.interp(values, known, ranks(known)))
        columns.append(values)
    return _packed(columns)


def nearest(queries: np.ndarray, rows: np.ndarray, *, skip_self: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each query's distance to its nearest row, and that row's number. With `skip_self`, the queries are the rows."""
    count = queries.shape[1]
    distances, found = np.full(count, np.inf), np.zeros(count, dtype=np.int64)
    spans = np.maximum(queries.max(axis=1), rows.max(axis=1)) - np.minimum(queries.min(axis=1), rows.min(axis=1))

    def search(batch: np.ndarray) -> None:
        for start in range(0, rows.shape[1], _ROWS_AT_ONCE):
            sums = _summed_differences(queries[:, batch], rows[:, start : start + _ROWS_AT_ONCE], spans > 1)
            if skip_self:
                sums[batch[:, None] == start + np.arange(sums.shape[1])] = np.inf
            best = sums.argmin(axis=1)
            least = sums[np.arange(len(batch)), best]
            is_nearer = least < distances[batch]
            distances[batch[is_nearer]], found[batch[is_nearer]] = least[is_nearer], start + best[is_nearer]

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(search, np.array_split(np.arange(count), -(-count // _QUERIES_AT_ONCE))))
    return distances / len(rows), found


def _summed_differences(queries: np.ndarray, rows: np.ndarray, need_cap: np.ndarray) -> np.ndarray:
    sums = np.zeros((queries.shape[1], rows.shape[1]), dtype=np.float32)
    differences = np.empty_like(sums)
    for query, others, needs_cap in zip(queries, rows, need_cap, strict=True):
        np.abs(np.subtract(query[:, None], others, out=differences), out=differences)
        sums += differences.clip(0, 1, out=differences) if needs_cap else differences
    return sums


def _present(values: np.ndarray) -> np.ndarray:
    return np.asarray(values[~np.isnan(values)])


def _packed(columns: list[np.ndarray]) -> np.ndarray:
    return np.asarray(np.nan_to_num(np.array(columns, dtype=np.float32), copy=False, nan=_MISSING))
