"""Local suppression: blanking keys until every row is safe.

In an array of keys, columns come in the order in which they may go, and only the first `count` may.
"""

from itertools import accumulate, groupby, pairwise
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from popmask.core.errors import InputError
from popmask.core.sections import Names
from popmask.marking.pairing import first_rows
from popmask.methods.alteration.base import Altered
from popmask.methods.alteration.checks import ANONYMITY
from popmask.methods.alteration.sdc.base import Control, Linking
from popmask.methods.alteration.sdc.criterion import AnonymityTest, Criterion
from popmask.methods.alteration.sdc.linking import Loss, blanked_along
from popmask.methods.alteration.sdc.matching import LEAST_K
from popmask.methods.alteration.sdc.units import shared_among, tells_the_size, whole_units
from popmask.metrics.frequencies import (
    CATEGORY_RULE,
    MISSING,
    WILDCARD_RULE,
    classes_of,
    frequencies,
    key_codes,
    matching,
)
from popmask.tables.kinds import blank, plain, replace_column

_ROUNDS = 6


def among_wildcards(keys: np.ndarray, k: int, count: int, *, is_ranked: bool) -> np.ndarray:
    """The rarest rows go first, since a blanked row then counts for its neighbours too. No safe row is touched."""
    classes = classes_of(keys)
    weights, distinct = np.bincount(classes), keys[first_rows(classes)]
    for most in np.unique(np.linspace(1, k - 1, _ROUNDS).round()):
        if len(rows := np.flatnonzero(frequencies(distinct, weights) <= most)):
            distinct[rows] = _least_blanked(distinct[rows], distinct, weights, k, count, is_ranked)
    return np.asarray(distinct[classes])


def _least_blanked(
    rows: np.ndarray, known: np.ndarray, weights: np.ndarray, k: int, count: int, is_ranked: bool
) -> np.ndarray:
    """Blanking never lowers a count, so each row can be decided on its own."""
    blanked, left = _without(rows, list(range(count))), np.arange(len(rows))
    for column in () if is_ranked else range(count):
        tried = _without(rows[left], [column])
        is_enough = matching(tried, known, weights) >= k
        blanked[left[is_enough]], left = tried[is_enough], left[~is_enough]
        if not len(left):
            return blanked
    for column in reversed(range(count)):  # give back each key that can be afforded, the dearest first
        tried = blanked[left]
        tried[:, column] = rows[left, column]
        is_enough = matching(tried, known, weights) >= k
        blanked[left[is_enough]] = tried[is_enough]
    return blanked


def into_classes(keys: np.ndarray, standing: AnonymityTest, count: int) -> np.ndarray:
    """Unsafe rows lose more and more keys, until they make safe classes. The keys that stay must make such."""
    keys = keys.copy()
    unsafe = ~standing.are_safe(keys)
    choices = [[*range(first), last] for last in range(count) for first in range(last + 1)]
    for columns in sorted(choices, key=len):
        if not unsafe.any():
            return keys
        tried = np.where(unsafe[:, None], _without(keys, columns), keys)
        settled = unsafe & standing.are_safe(tried)
        keys[settled], unsafe = tried[settled], unsafe & ~settled
    # The last few of each stratum need company, which its largest class can best spare.
    keys[unsafe, :count], strata, more = MISSING, classes_of(keys[:, count:]), 1
    while (unsafe := ~standing.are_safe(keys)).any():
        classes, is_blank = classes_of(keys), (keys[:, :count] == MISSING).all(axis=1)
        rows = np.flatnonzero(np.isin(strata, strata[unsafe & is_blank]) & ~is_blank)
        rows = rows[np.lexsort([classes[rows], -np.bincount(classes)[classes[rows]], strata[rows]])]
        places = np.arange(len(rows)) - np.searchsorted(strata[rows], strata[rows])
        keys[rows[places < more], :count] = keys[unsafe, :count] = MISSING
        more += (more + 1) // 2 * bool(len(rows))
    return keys


def _without(keys: np.ndarray, columns: list[int]) -> np.ndarray:
    return np.where(np.isin(np.arange(keys.shape[1]), columns), MISSING, keys)


class Suppression(Linking):
    name = "suppression"
    summary = "Where too few records shared their keys, some of those were blanked."
    guarantees = Control.guarantees | {ANONYMITY}
    public = ("keys", "k", "l", "t", "missing")
    loss = Loss.BLANKED

    k: int = Field(3, ge=2, description="The fewest records that may share their keys.")
    l: int | None = Field(None, ge=2, description="The fewest distinct values of each confidential column among them.")  # noqa: E741
    t: float | None = Field(
        None, gt=0, lt=1, description="The greatest earth mover's distance of those values from the whole table's."
    )
    importance: Names = Field([], description="Keys to spare, the most important first.")
    missing: Literal["wildcard", "category"] | None = Field(
        None, description="What a missing key counts as. By default it matches any value towards `k`."
    )

    @property
    def public_options(self) -> dict[str, Any]:
        return super().public_options | {"missing": "wildcard" if self._has_wildcards else "category"}

    @property
    def own_notes(self) -> list[str]:
        rule = WILDCARD_RULE if self._has_wildcards else CATEGORY_RULE
        return [f"Each record is one of at least {self.k:,} that match in those keys, {rule}.", *super().own_notes]

    @property
    def _has_wildcards(self) -> bool:
        return self.missing != "category" and self.k > LEAST_K and not (self.l or self.t)

    @property
    def guards_keys(self) -> bool:
        return True

    def controlled(self, records: pa.Table, rng: np.random.Generator) -> Altered:
        secrets, dearest = (
            self.named(records, "confidential") if self.l or self.t else [],
            self.named(records, "importance"),
        )
        if not (names := self.named(records, "keys")):
            raise InputError("suppression needs keys: the columns that an intruder could know.")
        homes, unit, links = self.units_among(records), self.unit_among(records), self.links_among(records)
        # Wildcards alone can leave a person's own record as the only one that fits, so some equals are always exact.
        exact_k = LEAST_K if self._has_wildcards else self.k
        exact = Criterion(names, exact_k, False, self.l, self.t, secrets, counts_units=bool(unit))
        criteria = [*[Criterion(names, self.k, True)] * self._has_wildcards, exact]
        standings = [AnonymityTest(criterion, records, homes) for criterion in criteria]
        self._require_possible(exact, standings[-1], homes, dearest)
        # Blanking a key with many values joins the most rows, and blanking a household's key costs all its members.
        shared = shared_among(records, names, homes)
        shared += [name for name in names if unit in links.get(name, ())]
        names = sorted(names, key=lambda name: (name in shared, -pc.count_distinct(plain(records[name])).as_py()))
        names = [*(name for name in names if name not in dearest), *reversed(dearest)]
        if both := [name for others in links.values() for name in others if name in names and name != unit]:
            raise InputError(f"suppression, linked: '{both[0]}' is a key, so it is blanked on its own account.")
        # A blank in a household's size would hide nothing, since its rows can be counted.
        sizes = [name for name in names if tells_the_size(key_codes(records, [name])[:, 0], homes)]
        if sizes and not all(standing.are_safe(key_codes(records, sizes)).all() for standing in standings):
            raise InputError(
                f"suppression: a unit's number of rows tells '{sizes[0]}', so no blank can hide it, and some size is "
                "too rare for k, l or t. Leave those units out with data.where."
            )
        names = sorted(names, key=lambda name: name in sizes)
        given, count, is_ranked = key_codes(records, names), len(names) - len(sizes), bool(dearest)
        # Each tier is made safe before the lesser keys are, among its classes: the important keys, then households'.
        tiers = [name if name in dearest else name in shared for name in names[:count]]
        cuts = [0, *accumulate(len(list(tier)) for _, tier in groupby(tiers))]
        keys = given.copy()
        while unmet := [standing for standing in standings if not standing.are_safe(keys).all()]:
            if unmet[-1].criterion.wildcards:
                keys = among_wildcards(keys, self.k, count, is_ranked=is_ranked)
            else:
                for start, end in reversed(list(pairwise(cuts))):
                    keys[:, start:] = into_classes(keys[:, start:], unmet[-1], end - start)
            # A household's own key, such as its region, could be read from any other member.
            for at, name in enumerate(names):
                if name in shared:
                    keys[whole_units(keys[:, at] != given[:, at], homes), at] = MISSING
        weight = self.named(records, "weight")
        for name, is_lost in zip(names, (keys != given).T, strict=True):
            records = replace_column(records, name, blank(records[name], is_lost))
            for other in (link for link in links.get(name, ()) if link != unit):
                records = blanked_along(records, other, is_lost, homes, other in weight)
        return Altered(records, criteria=criteria)

    def concealed_among(self, records: pa.Table) -> list[str]:
        return self.named(records, "keys")

    def _require_possible(
        self, criterion: Criterion, standing: AnonymityTest, homes: np.ndarray, dearest: list[str]
    ) -> None:
        rows, units = len(homes), homes.max() + 1
        if self.k > rows:
            raise InputError(f"suppression: k is {self.k:,}, which is above the number of rows, {rows:,}.")
        if criterion.k > units:
            raise InputError(f"suppression: k is {self.k:,}, which is above the number of units, {units:,}.")
        if odd := [name for name in dearest if name not in criterion.keys]:
            raise InputError(f"suppression: importance lists '{odd[0]}', which is not a key.")
        if (self.l or self.t) and (not criterion.confidential or set(criterion.confidential) & set(criterion.keys)):
            raise InputError("suppression: l and t need confidential columns that are not keys.")
        if self.l and standing.diversities(np.zeros((rows, 1), np.int64))[0] < self.l:
            raise InputError(f"suppression: l is {self.l}, but a confidential column has fewer values than that.")

    @model_validator(mode="after")
    def _counts_missing_one_way(self) -> Self:
        if self.missing == "wildcard" and (self.l or self.t):
            raise InputError("l and t are about separate classes, so a missing key cannot be a wildcard.")
        return self
