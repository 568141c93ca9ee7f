"""Looking every row of a candidate up among every row of the source, by hashes of some of their variables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pyarrow as pa

from popmask.marking.marking import Group, Marking
from popmask.tables.engine import spread
from popmask.tables.hashes import combined, value_hashes
from popmask.tables.parts import Parts, slices_in_cache

Key = tuple[Group, ...]
"""The variables to match on, in sets whose hashes several keys may share."""
_HASHES_AT_ONCE = 100_000_000
_BLOCK = 2048


@dataclass(frozen=True)
class Matches:
    found: int
    """Candidate rows that equal a source row."""
    found_unique: int
    """Those that equal a row which the source has only once."""
    singles: int
    doubles: int
    """How many values the source has exactly once, and exactly twice."""
    in_control: int


def look_up(
    keys: Sequence[Key],
    source: Parts,
    candidate: Parts,
    marking: Marking | None,
    controls: Mapping[Key, pa.Table] | None = None,
) -> dict[Key, Matches]:
    """`controls` holds, for any key, a table of variables to look up as well."""
    keys, at_once = list(dict.fromkeys(keys)), max(_HASHES_AT_ONCE // (source.num_rows + candidate.num_rows), 1)
    keys.sort(key=lambda key: -max(map(len, key)))  # so that those which share a wide group share a pass
    batches = (keys[start : start + at_once] for start in range(0, len(keys), at_once))
    return dict(entry for batch in batches for entry in _matches(batch, source, candidate, marking, controls or {}))


def _matches(
    keys: list[Key], source: Parts, candidate: Parts, marking: Marking | None, controls: Mapping[Key, pa.Table]
) -> Iterator[tuple[Key, Matches]]:
    known, sought = (_all_hashes(keys, rows, marking) for rows in (source, candidate))
    in_controls = [_hashes([key], controls[key])[0] if key in controls else np.empty(0, np.uint64) for key in keys]
    return zip(keys, list(spread(_match, known, sought, in_controls, here=True)), strict=True)


def _all_hashes(keys: list[Key], rows: Parts, marking: Marking | None) -> np.ndarray:
    hashes = np.empty((len(keys), rows.num_rows), dtype=np.uint64)
    for start, own in zip(rows.starts, rows.map(partial(_part_hashes, keys, marking)), strict=True):
        hashes[:, start : start + own.shape[1]] = own
    return hashes


def _part_hashes(keys: list[Key], marking: Marking | None, part: pa.Table) -> np.ndarray:
    return _hashes(keys, marking.forward(part) if marking else part)


def _hashes(keys: list[Key], variables: pa.Table) -> np.ndarray:
    def of_slice(rows: pa.Table) -> list[np.ndarray]:
        of_variable = cache(lambda name: value_hashes(rows[name]))
        of_group = cache(lambda names: combined(map(of_variable, names), rows.num_rows))
        return [combined(map(of_group, filter(None, key)), rows.num_rows) for key in keys]

    return np.hstack([of_slice(rows) for rows in slices_in_cache(variables)])


def _match(known: np.ndarray, sought: np.ndarray, control: np.ndarray) -> Matches:
    """Sorts all three in place."""
    for hashes in known, sought, control:
        hashes.sort()
    is_first = np.concatenate([[True], known[1:] != known[:-1], [True, True]])
    singles = np.count_nonzero(is_first[:-2] & is_first[1:-1])
    doubles = np.count_nonzero(is_first[:-2] & ~is_first[1:-1] & is_first[2:])
    found = (len(known), singles) if np.array_equal(known, sought) else _count_among(sought, known, is_first)
    return Matches(int(found[0]), int(found[1]), int(singles), int(doubles), _count_among(control, known, is_first)[0])


def _count_among(sought: np.ndarray, known: np.ndarray, is_first: np.ndarray) -> tuple[int, int]:
    """Both ascend, so each block is sought in a stretch that fits in the cache."""
    found = unique = 0
    for start in range(0, len(sought), _BLOCK):
        block = sought[start : start + _BLOCK]
        low, high = np.searchsorted(known, block[[0, -1]])
        places = low + np.searchsorted(known[low:high], block)
        places = places[known.take(places, mode="clip") == block]
        found, unique = found + len(places), unique + int(np.count_nonzero(is_first[places + 1]))
    return found, unique
