"""Looking every row of a candidate up among every row of the source, by hashes of some of their variables."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from popmask.marking.marking import Group, Marking
from popmask.tables.engine import spread
from popmask.tables.hashes import combined, value_hashes
from popmask.tables.parts import Parts, slices_in_cache

_T = TypeVar("_T")
_HASHES_AT_ONCE = 120_000_000
_BLOCK = 2048


class Hashed:
    """Some rows' variables, whose hashes several questions share."""

    def __init__(self, variables: pa.Table, cells: np.ndarray | None = None) -> None:
        self.rows, self._variables, self._groups = variables.num_rows, variables, dict[Group, np.ndarray]()
        self._columns: dict[str, np.ndarray] = {}
        self.cells = np.zeros(self.rows, dtype=np.uint64) if cells is None else cells

    def of(self, group: Group) -> np.ndarray:
        if group not in self._groups:
            self._columns |= {name: value_hashes(self._variables[name]) for name in group if name not in self._columns}
            self._groups[group] = combined((self._columns[name] for name in group), self.rows)
        return self._groups[group]


@dataclass(frozen=True)
class Question(ABC, Generic[_T]):
    groups: tuple[Group, ...]

    def hashes(self, rows: Hashed) -> np.ndarray:
        return combined(map(rows.of, filter(None, self.groups)), rows.rows)

    @abstractmethod
    def answer(self, known: np.ndarray, sought: np.ndarray) -> _T:
        """The answer, from the source's hashes and the candidate's, each in ascending order."""


@dataclass(frozen=True)
class Matches:
    found: int
    """Candidate rows that equal a source row."""
    found_unique: int
    """Those that equal a row which the source has only once."""
    singles: int
    doubles: int
    """How many values the source has exactly once, and exactly twice."""
    is_rearranged: bool = False
    """Whether the candidate has exactly the source's values, as often as the source does."""


class Matching(Question[Matches]):
    def answer(self, known: np.ndarray, sought: np.ndarray) -> Matches:
        is_first = np.concatenate([[True], known[1:] != known[:-1], [True, True]])
        singles = int(np.count_nonzero(is_first[:-2] & is_first[1:-1]))
        doubles = int(np.count_nonzero(is_first[:-2] & ~is_first[1:-1] & is_first[2:]))
        if np.array_equal(known, sought):
            return Matches(len(known), singles, singles, doubles, is_rearranged=True)
        found = unique = 0
        for start in range(0, len(sought), _BLOCK):  # each is sought in a stretch that fits in the cache
            block = sought[start : start + _BLOCK]
            low, high = np.searchsorted(known, block[[0, -1]])
            places = low + np.searchsorted(known[low:high], block)
            places = places[known.take(places, mode="clip") == block]
            found, unique = found + len(places), unique + int(np.count_nonzero(is_first[places + 1]))
        return Matches(found, unique, singles, doubles)


def matches_of(names: Group, source: Parts, candidate: Parts, marking: Marking | None) -> Matches:
    found: Matches = look_up([Matching((names,))], source, candidate, marking)[0]
    return found


def look_up(questions: Sequence[Question[Any]], source: Parts, candidate: Parts, marking: Marking | None) -> list[Any]:
    """The answers, in as few passes over the tables as memory allows."""
    at_once = max(_HASHES_AT_ONCE // (source.num_rows + candidate.num_rows), 1)
    # Those that share a wide group should share a pass.
    order = sorted(range(len(questions)), key=lambda at: -max(map(len, questions[at].groups)))
    answers: dict[int, Any] = {}
    for batch in (order[start : start + at_once] for start in range(0, len(order), at_once)):
        answers.update(zip(batch, _answers([questions[at] for at in batch], source, candidate, marking), strict=True))
    return [answers[at] for at in range(len(questions))]


def _answers(questions: list[Question[Any]], source: Parts, candidate: Parts, marking: Marking | None) -> list[Any]:
    known, sought = (_all_hashes(questions, rows, marking) for rows in (source, candidate))
    return list(spread(_answer, questions, known, sought, here=True))


def _answer(question: Question[_T], known: np.ndarray, sought: np.ndarray) -> _T:
    known.sort()
    sought.sort()
    return question.answer(known, sought)


def _all_hashes(questions: list[Question[Any]], rows: Parts, marking: Marking | None) -> np.ndarray:
    hashes = np.empty((len(questions), rows.num_rows), dtype=np.uint64)
    for start, part_hashes in zip(rows.starts, rows.map(partial(_part_hashes, questions, marking)), strict=True):
        hashes[:, start : start + part_hashes.shape[1]] = part_hashes
    return hashes


def _part_hashes(questions: list[Question[Any]], marking: Marking | None, part: pa.Table) -> np.ndarray:
    # A unit's size needs all its rows.
    slices: Iterable[pa.Table] = [part] if marking and marking.unit else slices_in_cache(part)
    slices = map(marking.blanked, slices) if marking else slices
    hashed = (Hashed(marking.forward(rows), marking.cell_hashes(rows)) if marking else Hashed(rows) for rows in slices)
    return np.hstack([[question.hashes(rows) for question in questions] for rows in hashed])
