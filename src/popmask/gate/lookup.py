"""Looking every row of a candidate up among every row of the source, by hashes of some of their variables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pyarrow as pa

from popmask.marking.marking import Group, Marking
from popmask.tables.engine import spread
from popmask.tables.hashes import are_among, combined, value_hashes
from popmask.tables.parts import Parts

Key = tuple[Group, ...]
"""The variables to match on, in sets whose hashes several keys may share."""
_HASHES_AT_ONCE = 40_000_000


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
    keys, at_once = list(dict.fromkeys(keys)), max(_HASHES_AT_ONCE // source.num_rows, 1)
    batches = (keys[start : start + at_once] for start in range(0, len(keys), at_once))
    return dict(entry for batch in batches for entry in _matches(batch, source, candidate, marking, controls or {}))


def _matches(
    keys: list[Key], source: Parts, candidate: Parts, marking: Marking | None, controls: Mapping[Key, pa.Table]
) -> Iterator[tuple[Key, Matches]]:
    known = np.empty((len(keys), source.num_rows), dtype=np.uint64)
    for start, hashes in zip(source.starts, source.map(partial(_part_hashes, keys, marking, False)), strict=True):
        known[:, start : start + hashes.shape[1]] = hashes
    repeats = list(spread(_sort_and_find_repeats, known, here=True))
    found = np.zeros((len(keys), 2), dtype=np.int64)
    for hashes in candidate.map(partial(_part_hashes, keys, marking, True)):
        found += list(spread(_count_among, hashes, known, repeats, here=True))
    for key, ascending, is_repeat, (every, unique) in zip(keys, known, repeats, found.tolist(), strict=True):
        in_control = are_among(np.sort(_hashes([key], controls[key])[0]), ascending).sum() if key in controls else 0
        is_first = ~is_repeat
        singles, doubles = (
            (is_first[:-2] & is_first[1:-1]).sum(),
            (is_first[:-2] & is_repeat[1:-1] & is_first[2:]).sum(),
        )
        yield key, Matches(every, unique, int(singles), int(doubles), int(in_control))


def _part_hashes(keys: list[Key], marking: Marking | None, ascending: bool, part: pa.Table) -> np.ndarray:
    hashes = _hashes(keys, marking.forward(part) if marking else part)
    if ascending:
        hashes.sort()
    return hashes


def _hashes(keys: list[Key], variables: pa.Table) -> np.ndarray:
    @cache
    def of_group(names: Group) -> np.ndarray:
        return combined((value_hashes(variables[name]) for name in names), variables.num_rows)

    return np.array([combined(map(of_group, key), variables.num_rows) for key in keys])


def _sort_and_find_repeats(hashes: np.ndarray) -> np.ndarray:
    """Whether each equals the one before it, with two more entries that do not."""
    hashes.sort()
    return np.concatenate([[False], hashes[1:] == hashes[:-1], [False, False]])


def _count_among(hashes: np.ndarray, ascending: np.ndarray, is_repeat: np.ndarray) -> tuple[int, int]:
    places = np.searchsorted(ascending, hashes)
    is_found = ascending.take(places, mode="clip") == hashes
    return int(is_found.sum()), int((is_found & ~is_repeat[places + 1]).sum())
