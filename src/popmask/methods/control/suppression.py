"""Local suppression to k-anonymity, and to l-diversity and t-closeness."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from popmask.control.pledge import Pledge, Standing
from popmask.control.suppressing import among_wildcards, into_classes
from popmask.errors import InputError
from popmask.marking.pairing import is_constant_within
from popmask.methods.altering import Altered
from popmask.methods.contract import Promise
from popmask.methods.controlling import Control
from popmask.metrics.frequencies import MISSING, key_codes
from popmask.sections import Names
from popmask.tables.encode import units_of
from popmask.tables.kinds import blank, plain, replace_column


class Suppression(Control):
    name = "suppression"
    summary = "Some values of the key columns were blanked, so that no record stands out by them."
    promises = Control.promises | {Promise.ANONYMITY}
    public = ("keys", "k", "l", "t", "missing")

    k: int = Field(3, ge=2, description="The fewest rows that may share their keys.")
    l: int | None = Field(None, ge=2, description="The fewest values of each confidential column among them.")  # noqa: E741
    t: float | None = Field(None, gt=0, lt=1, description="How far those may be from the whole table's.")
    importance: Names = Field([], description="Keys to spare, the most important first.")
    missing: Literal["wildcard", "category"] | None = Field(None, description="What a missing key counts as.")

    @property
    def public_options(self) -> dict[str, Any]:
        return super().public_options | {"missing": "wildcard" if self._has_wildcards else "category"}

    @property
    def _has_wildcards(self) -> bool:
        return self.missing != "category" and not (self.l or self.t)

    def controlled(self, records: pa.Table, rng: np.random.Generator) -> Altered:
        secrets, dearest = (
            self.named(records, "confidential") if self.l or self.t else [],
            self.named(records, "importance"),
        )
        pledge = Pledge(self.named(records, "keys"), self.k, self._has_wildcards, self.l, self.t, secrets)
        standing = Standing(pledge, records)
        self._require_possible(pledge, standing, records.num_rows, dearest)
        # Blanking a key with many values joins the most rows.
        names = sorted(pledge.keys, key=lambda name: -pc.count_distinct(plain(records[name])).as_py())
        names = [*(name for name in names if name not in dearest), *reversed(dearest)]
        keys, is_ranked = key_codes(records, names), bool(dearest)
        homes = units_of(records, self.unit_among(records))
        are_shared = np.array([is_constant_within(homes, own) for own in keys.T])
        while not standing.are_safe(keys).all():
            if pledge.wildcards:
                keys = among_wildcards(keys, self.k, is_ranked=is_ranked)
            else:
                keys = into_classes(keys, standing, is_ranked=is_ranked)
            # A household's own key, such as its region, could be read from any other member.
            for shared in np.flatnonzero(are_shared):
                keys[np.isin(homes, homes[keys[:, shared] == MISSING]), shared] = MISSING
        for name, codes in zip(names, keys.T, strict=True):
            records = replace_column(records, name, blank(records[name], codes == MISSING))
        return Altered(records, pledges=[replace(pledge, shared=np.array(names)[are_shared].tolist())])

    def _require_possible(self, pledge: Pledge, standing: Standing, rows: int, dearest: list[str]) -> None:
        if not pledge.keys:
            raise InputError("suppression needs keys: the columns that an intruder could know.")
        if self.k > rows:
            raise InputError(f"suppression: k is {self.k:,}, which is above the number of rows, {rows:,}.")
        if odd := [name for name in dearest if name not in pledge.keys]:
            raise InputError(f"suppression: importance lists '{odd[0]}', which is not a key.")
        if (self.l or self.t) and (not pledge.confidential or set(pledge.confidential) & set(pledge.keys)):
            raise InputError("suppression: l and t need confidential columns that are not keys.")
        if self.l and standing.diversities(np.zeros((rows, 1), np.int64))[0] < self.l:
            raise InputError(f"suppression: l is {self.l}, but a confidential column has fewer values than that.")

    @model_validator(mode="after")
    def _counts_missing_one_way(self) -> Self:
        if self.missing == "wildcard" and (self.l or self.t):
            raise InputError("l and t are about separate classes, so a missing key cannot be a wildcard.")
        return self
