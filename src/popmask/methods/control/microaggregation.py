"""Microaggregation: near records are grouped, and each gets its group's means."""

import numpy as np
import pyarrow as pa
from pydantic import Field

from popmask.control.mdav import mdav, mdav_in_blocks
from popmask.control.pledge import Pledge
from popmask.control.regrouping import improved, means_of
from popmask.errors import InputError, warn
from popmask.methods.altering import Altered
from popmask.methods.contract import Promise
from popmask.methods.controlling import ROLES, Control, OnNumbers
from popmask.metrics.features import standardised
from popmask.metrics.frequencies import classes_of, key_codes
from popmask.sections import Names
from popmask.tables.kinds import replace_column, to_numbers
from popmask.threads import one_thread

_BLOCK_ROWS = 5000


class Microaggregation(OnNumbers):
    name = "microaggregation"
    summary = "Some numbers were replaced by their means in small groups of similar records, which keeps their totals."
    promises = Control.promises | {Promise.ANONYMITY}
    public = ("k",)

    k: int = Field(3, ge=2, description="The fewest rows in a group.")
    improve: bool = Field(True, description="false gives plain MDAV.")
    within: Names = Field([], description="No group spans two values of these.")

    def numbers_among(self, records: pa.Table) -> list[str]:
        return super().numbers_among(records if self.columns else records.drop_columns(self._only_within(records)))

    def controlled(self, records: pa.Table, rng: np.random.Generator) -> Altered:
        if self.k > records.num_rows:
            raise InputError(f"microaggregation: k is {self.k:,}, above the number of rows, {records.num_rows:,}.")
        names, within = self.numbers_among(records), self.named(records, "within")
        values = np.column_stack([to_numbers(records[name]) for name in names])
        points, means = standardised(values), np.full_like(values, np.nan)
        # Rows with the same gaps go together, or a mean could be one row's own value.
        strata = classes_of(np.hstack([np.isnan(values).astype(int), *(key_codes(records, [own]) for own in within)]))
        for rows in np.split(np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))[:-1]):
            if len(rows) >= self.k:
                groups = self._groups(points[rows])
                means[rows] = means_of(values[rows], groups)[groups]
        if lost := int((np.isnan(means) > np.isnan(values)).any(axis=1).sum()):
            warn(f"microaggregation: {lost:,} row(s) have under k others with their gaps and stratum, so are blanked.")
        for name, own in zip(names, means.T, strict=True):
            records = replace_column(records, name, pa.array(own, from_pandas=True))
        return Altered(
            records.replace_schema_metadata(), pledges=[Pledge(names, self.k, False, spares_blank_rows=True)]
        )

    def _only_within(self, records: pa.Table) -> list[str]:
        roles = [name for key in ROLES for name in self.named(records, key)]
        return [name for name in self.named(records, "within") if name not in roles]

    def _groups(self, points: np.ndarray) -> np.ndarray:
        with one_thread():
            if not self.improve:
                return mdav(points, self.k)
            return improved(points, mdav_in_blocks(points, self.k, _BLOCK_ROWS), self.k)
