"""Hashes of values and rows that need no shared encoding, so that parts of a table can be hashed apart."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popmask.tables.kinds import Kind, plain, stored_kind, to_numbers

MISSING = np.array(np.inf).view(np.uint64)[()]
_ODD = np.uint64(0x9E3779B97F4A7C15)
_NOISY_BITS = 18
_EXACT_DESPITE_NOISE = 2.0**33


def value_hashes(column: pa.ChunkedArray) -> np.ndarray:
    """Blind to a number's type, and to a fraction's digits past the tenth, which arithmetic and files change."""
    column = plain(column)
    if stored_kind(column.type) is Kind.CATEGORY:
        encoded = column.combine_chunks().dictionary_encode()
        words = np.asarray(encoded.dictionary.cast(pa.large_string()), dtype=object)
        hashes = np.append(pd.util.hash_array(words, categorize=False), MISSING)
        return np.asarray(hashes[encoded.indices.fill_null(len(words)).to_numpy()])
    values = to_numbers(column) + 0.0  # which turns -0 into 0
    largest = max(-np.fmin.reduce(values, initial=0), np.fmax.reduce(values, initial=0))
    values[np.isnan(values)] = np.inf
    exact = values.view(np.uint64)
    hashes = exact + np.uint64(1 << _NOISY_BITS - 1)
    hashes &= ~np.uint64((1 << _NOISY_BITS) - 1)
    if largest > _EXACT_DESPITE_NOISE:
        hashes = np.where(np.floor(values) == values, exact, hashes)
        if pa.types.is_integer(column.type):  # what a float cannot hold of it
            lowest = pc.bit_wise_and(column.cast(pa.uint64(), safe=False), pa.scalar(0xFFFF, pa.uint64()))
            hashes += np.where(np.abs(values) > 2**53, lowest.fill_null(0).to_numpy() * _ODD, 0).astype(np.uint64)
    return np.asarray(hashes)


def combined(hashes: Iterable[np.ndarray], rows: int) -> np.ndarray:
    """One hash for each row, which depends on the order of the columns."""
    total = np.zeros(rows, dtype=np.uint64)
    for column in hashes:
        total ^= column
        total *= _ODD
        total ^= total >> np.uint64(29)
    return total


def row_hashes(table: pa.Table) -> np.ndarray:
    return combined(map(value_hashes, table.columns), table.num_rows)


def are_among(hashes: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    """Fastest where `hashes` ascend too."""
    if not len(ascending):
        return np.zeros(len(hashes), dtype=bool)
    return np.asarray(ascending.take(np.searchsorted(ascending, hashes), mode="clip") == hashes)
