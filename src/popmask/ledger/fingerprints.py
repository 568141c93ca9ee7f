"""Keyed fingerprints of rows, which do not depend on the file's format or on the order of its rows and columns.

Each cell is enciphered with its column's name, the results are added up, and the sum is enciphered again. So the
fingerprint over any set of columns is one pass over numbers. They are stored: never change how they are computed.
"""

import hashlib
import hmac
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from popmask.tables.kinds import blank, is_maskable, is_text, plain, replace_column
from popmask.tables.text import DATETIME, NO_VALUE, NUMBER, ZONE, matches, without

_MISSING = np.uint64(2**64 - 1)


def cells_of(table: pa.Table) -> pa.Table:
    """One 64-bit number for each cell, the same whether it was stored as text or with a type."""
    return pa.table(
        {field.name: _numbers(plain(table[field.name])) for field in table.schema if is_maskable(field.type)}
    )


def exact_cells_of(table: pa.Table) -> pa.Table:
    """For a typed table, in which the text 007 is not the text 7."""
    for field in table.schema:
        if is_text(field.type):
            table = replace_column(
                table, field.name, pc.binary_join_element_wise("'", plain(table[field.name]).cast(pa.string()), "'", "")
            )
    return cells_of(table)


def _numbers(column: pa.ChunkedArray) -> np.ndarray:
    if pa.types.is_integer(column.type) or pa.types.is_float64(column.type):
        return _bits(column.cast(pa.float64(), safe=False))
    encoded = column.cast(pa.large_string()).combine_chunks().dictionary_encode(null_encoding="encode")
    text = without(pc.utf8_trim_whitespace(encoded.dictionary), NO_VALUE)
    is_number = matches(text, NUMBER)
    numbers = _bits(pc.utf8_ltrim(blank(text, ~is_number), "+").cast(pa.float64()))
    is_word = ~is_number & np.asarray(text.is_valid())
    words = _in_one_spelling(text.filter(is_word)).to_pylist()
    digests = b"".join(hashlib.blake2b(word.encode(), digest_size=8).digest() for word in words)
    numbers[is_word] = np.frombuffer(digests, "<u8")
    return np.asarray(numbers[encoded.indices.to_numpy()])


def _bits(column: pa.ChunkedArray) -> np.ndarray:
    values = column.to_numpy(zero_copy_only=False) + 0.0  # which turns -0 into 0
    return np.where(np.isnan(values), _MISSING, values.view(np.uint64))


def _in_one_spelling(words: pa.Array) -> pa.Array:
    words = pc.if_else(matches(words, "(?i)true|false"), pc.utf8_lower(words), words)
    if (is_zoned := matches(words, DATETIME + ZONE)).any():
        with suppress(pa.ArrowInvalid):  # such as a 13th month
            utc = blank(words, ~is_zoned).cast(pa.timestamp("us", "UTC")).cast(pa.timestamp("us"))
            words = pc.if_else(is_zoned, utc.cast(words.type), words)
    moments = pc.replace_substring(words, "T", " ")
    moments = pc.replace_substring_regex(pc.replace_substring_regex(moments, r"\.0+$", ""), " 00:00(:00)?$", "")
    return pc.if_else(matches(words, DATETIME), moments, words)


def column_key(name: str) -> str:
    return name.strip().casefold()


class Fingerprints:
    """Of one table's rows, over whichever columns are asked for."""

    def __init__(self, cells: Mapping[str, np.ndarray], key: bytes) -> None:
        self._cells, self._key = dict[str, np.ndarray](), key
        for name, values in cells.items():
            namesake = self._cells.get(column_key(name))  # columns whose names differ only in case count as one
            self._cells[column_key(name)] = (
                values if namesake is None else self._encipher("namesake", namesake) + values
            )
        self._enciphered: dict[str, np.ndarray] = {}
        self._last_sum: tuple[frozenset[str], np.ndarray] | None = None
        self.columns = list(self._cells)

    @classmethod
    def of(cls, cells: pa.Table, key: bytes) -> "Fingerprints":
        return cls({name: cells[name].to_numpy() for name in cells.column_names}, key)

    def __len__(self) -> int:
        return len(self._cells[self.columns[0]])

    def tells_rows_apart(self, column: str) -> bool:
        return bool(pc.count_distinct(pa.array(self._cells[column])).as_py() == len(self))

    def agreement(self, column: str) -> float:
        """The chance that two rows have the same value there."""
        counts = pc.value_counts(pa.array(self._cells[column])).field("counts").to_numpy()
        return float(((counts / len(self)) ** 2).sum())

    def renamed(self, names: Iterable[str]) -> "Fingerprints":
        return Fingerprints(dict(zip(names, self._cells.values(), strict=True)), self._key)

    def rows(self, which: np.ndarray) -> "Fingerprints":
        return Fingerprints({name: values[which] for name, values in self._cells.items()}, self._key)

    def over(self, columns: Iterable[str]) -> np.ndarray:
        return self._encipher("row", self._sum(frozenset(columns)))

    def _sum(self, columns: frozenset[str]) -> np.ndarray:
        """Starts from the last sum where that is less work, as when each column is left out in turn."""
        known, total = frozenset[str](), np.zeros(len(self), np.uint64)
        if self._last_sum and len(self._last_sum[0] ^ columns) < len(columns):
            known, total = self._last_sum
        for name in columns - known:
            total += self._column(name)
        for name in known - columns:
            total -= self._column(name)
        self._last_sum = columns, total
        return total

    def _column(self, name: str) -> np.ndarray:
        if name not in self._enciphered:
            self._enciphered[name] = self._encipher(f"column {name}", self._cells[name])
        return self._enciphered[name]

    def _encipher(self, purpose: str, values: np.ndarray) -> np.ndarray:
        """AES on one block for each value, as a fast pseudorandom function."""
        blocks = np.zeros((len(values), 2), "<u8")
        blocks[:, 0] = values
        cipher = Cipher(algorithms.AES(hmac.digest(self._key, purpose.encode(), "sha256")), modes.ECB())
        return np.frombuffer(cipher.encryptor().update(blocks.tobytes()), "<u8")[::2].copy()
