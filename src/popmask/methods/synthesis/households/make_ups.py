"""A household's make-up, which is its members' ages, and new make-ups in place of those that are rare."""

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.marking.pairing import first_rows, is_constant_within
from popmask.tables.encode import combination_codes
from popmask.tables.hashes import are_among, combined, row_hashes, value_hashes
from popmask.tables.kinds import to_numbers
from popmask.tables.rare import FEWEST_RECORDS

# Smaller households so often coincide with real ones that leaving those out would show where they are.
FEWEST_TELLING_MEMBERS = 3
_SHARED_YEARS, _OWN_YEARS = 3, 2
_ROUNDS, _ROUNDS_FOR_A_DONOR = 40, 8
_MOST_LOST = 0.25
_YEARS_TO_A_PARENT = 12, 18


def make_ups(units: np.ndarray, ages: np.ndarray, traits: np.ndarray | None = None) -> np.ndarray:
    """For each household, a hash of its members' years of age, with any hashed traits, in whatever order."""
    members = [np.ones(len(units), np.uint64), value_hashes(pa.chunked_array([np.floor(ages)]))]
    hashes = np.zeros(units.max() + 1, dtype=np.uint64)
    np.add.at(hashes, units, combined([*members, members[0] if traits is None else traits, members[0]], len(units)))
    return hashes


def rare_among(hashes: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(hashes, return_counts=True)
    return np.asarray(distinct[counts < FEWEST_RECORDS])


def rare_make_ups(table: pa.Table, unit: str, age: str) -> np.ndarray:
    return rare_among(make_ups(combination_codes([table[unit]]), to_numbers(table[age])))


def copied_make_ups(units: np.ndarray, ages: np.ndarray, rare: np.ndarray) -> np.ndarray:
    """For each household, whether it is large enough to be recognised, and has one of the rare make-ups."""
    return np.asarray(are_among(make_ups(units, ages), rare) & (np.bincount(units) >= FEWEST_TELLING_MEMBERS))


class MakeUps:
    """Draws real households by weight, and moves their ages until the make-up is not a rare real one.

    The members move together by a few years, and each a little on its own. Nobody leaves the ages that the source has
    for their class, so children stay children. A household that cannot be made new gives way to another of its size.
    """

    def __init__(
        self,
        units: np.ndarray,
        weights: np.ndarray,
        ages: np.ndarray,
        traits: pa.Table,
        bands: np.ndarray,
        known: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """The rows are in the order of their units. `traits` are the members' other copied columns.

        `known` are rare make-ups, to which any that are rare among these rows are added.
        """
        self._sizes, self._ages = np.bincount(units), ages
        self._traits = row_hashes(traits) if traits.num_columns else np.zeros(len(units), np.uint64)
        self._originals = make_ups(units, ages, self._traits)
        self._rare_ages, self._rare = np.union1d(known, rare_among(make_ups(units, ages))), rare_among(self._originals)
        self._is_shared = is_constant_within(units, ages)

        # An extreme age would give its household away wherever the others moved.
        known_ages, classes = np.sort(ages[~np.isnan(ages)]), combination_codes([pa.chunked_array([bands]), *traits])
        trimmed = known_ages[FEWEST_RECORDS - 1 : 1 - FEWEST_RECORDS]
        self._levels, self._counts = np.unique(trimmed if len(trimmed) else [np.nan], return_counts=True)
        self._year = max(float(np.median(np.diff(self._levels))), 1) if len(self._levels) > 1 else 1
        self._least, self._most = least(ages, classes)[classes], -least(-ages, classes)[classes]

        # A rare size is a rare make-up at any ages.
        self._weights = weights * (np.bincount(self._sizes)[self._sizes] >= FEWEST_RECORDS)
        is_kept = self._weights > 0
        if is_kept.any():
            is_kept[is_kept] = self._made_new(np.flatnonzero(is_kept), rng)[1]
        if (weights * self._sizes)[~is_kept].sum() > _MOST_LOST * (weights @ self._sizes):
            raise InputError(
                "households: too many have a size or structure that fewer than three share, and would be copied. "
                "Name the column of ages as age, and put fewer of the members' columns in structure."
            )

    def __call__(self, rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For at least so many members, their households, the source rows that they follow, and their ages."""
        donors, count = np.empty(0, dtype=np.int64), 0
        originals, ages = list[np.ndarray](), list[np.ndarray]()
        while count < rows:
            drawn = self._drawn(rows - count, True, rng)
            drawn = drawn[: np.searchsorted(np.cumsum(self._sizes[drawn]), rows - count) + 1]
            drawn, is_new, moved = self._made_new(drawn, rng)
            donors = np.append(donors, drawn[is_new])
            originals.append(self._members(drawn[is_new])[1])
            ages.append(moved[np.repeat(is_new, self._sizes[drawn])])
            count += len(ages[-1])
        return np.repeat(np.arange(len(donors)), self._sizes[donors]), np.concatenate(originals), np.concatenate(ages)

    def _drawn(self, count: int, may_give: np.ndarray | bool, rng: np.random.Generator) -> np.ndarray:
        weights = self._weights * may_give
        return rng.choice(len(weights), count, p=weights / weights.sum())

    def _made_new(self, donors: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The donors after any replacement, whether each one's make-up may be released, and their members' ages."""
        donors, (units, originals) = donors.copy(), self._members(donors)
        ages, is_waiting = self._ages[originals], np.ones(len(donors), dtype=bool)
        for turn in range(1, _ROUNDS + 1):
            if not is_waiting.any():
                break
            if turn % _ROUNDS_FOR_A_DONOR == 0:
                for size in np.unique(self._sizes[donors[is_waiting]]):
                    which = is_waiting & (self._sizes[donors] == size)
                    donors[which] = self._drawn(which.sum(), self._sizes == size, rng)
            waiting = donors[is_waiting]
            new_units, rows = self._members(waiting)
            ages[is_waiting[units]] = moved = self._moved(new_units, rows, rng)
            hashes = make_ups(new_units, moved, self._traits[rows])
            is_large, is_unmoved = self._sizes[waiting] >= FEWEST_TELLING_MEMBERS, hashes == self._originals[waiting]
            is_copy = are_among(hashes, self._rare) & (is_large | is_unmoved)
            is_copy |= copied_make_ups(new_units, moved, self._rare_ages)
            # A common make-up may stay if it cannot move, but its households may be one that was entered thrice.
            is_copy |= is_large & is_unmoved & (turn < _ROUNDS_FOR_A_DONOR)
            is_waiting[is_waiting] = is_copy | _closes_a_generation(new_units, self._ages[rows], moved)
        return donors, ~is_waiting, ages

    def _moved(self, units: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The members' new ages. Each move is accepted by Metropolis's rule, which keeps the distribution of ages."""
        years = rng.integers(-_SHARED_YEARS, _SHARED_YEARS + 1, units[-1] + 1)[units]
        uniform = rng.random(units[-1] + 1)[units] if self._is_shared else rng.random(len(rows))
        years += 0 if self._is_shared else rng.integers(-_OWN_YEARS, _OWN_YEARS + 1, len(rows))
        levels, low, high = self._levels, self._least[rows], self._most[rows]
        ages = self._ages[rows].clip(levels[0], levels[-1]).clip(low, high)
        wanted = ages + self._year * years
        old, new = (np.searchsorted((levels[1:] + levels[:-1]) / 2, values) for values in (ages, wanted))
        is_inside = (low <= levels[new]) & (levels[new] <= high) & (np.abs(levels[new] - wanted) < self._year)
        return np.asarray(np.where(is_inside & (uniform * self._counts[old] < self._counts[new]), levels[new], ages))

    def _members(self, donors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The members of these households: their new households' numbers, and their source rows."""
        units = np.repeat(np.arange(len(donors)), self._sizes[donors])
        starts = np.cumsum(self._sizes) - self._sizes
        return units, starts[donors][units] + np.arange(len(units)) - first_rows(units)[units]


def _closes_a_generation(units: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For each household, whether a member who could be the next one's parent has come too close in age for that."""
    order, (fewest, enough) = np.lexsort((before, units)), _YEARS_TO_A_PARENT
    old, new = np.diff(before[order]), np.diff(after[order])
    is_closed = (np.diff(units) == 0) & (old >= fewest) & (new < np.minimum(old, enough))
    return np.asarray(np.bincount(units[1:], is_closed, units[-1] + 1) > 0)


def least(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each group's minimum, ignoring missing values."""
    found = np.full(groups.max() + 1, np.nan)
    np.fmin.at(found, groups, values)
    return found
