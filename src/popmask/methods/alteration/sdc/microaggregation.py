"""Microaggregation: near records are grouped, and each gets its group's means."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import Field

from popmask.core.errors import InputError, warn
from popmask.core.sections import Names
from popmask.core.threads import one_thread
from popmask.marking.pairing import first_rows, is_constant_within
from popmask.methods.alteration.base import Altered
from popmask.methods.alteration.checks import ANONYMITY
from popmask.methods.alteration.sdc.base import ROLES, Control, OnNumbers
from popmask.methods.alteration.sdc.criterion import Criterion
from popmask.methods.alteration.sdc.matching import Perturbation
from popmask.methods.alteration.sdc.mdav import improved, mdav, mdav_in_blocks
from popmask.methods.alteration.sdc.units import shared_among, units_alike
from popmask.metrics.features import standardised
from popmask.metrics.frequencies import classes_of, key_codes
from popmask.tables.kinds import replace_column, to_numbers

_BLOCK_ROWS = 5000


class Microaggregation(OnNumbers):
    name = "microaggregation"
    summary = (
        "Some numbers were replaced by their means in small groups of similar records, or blanked for want of one."
    )
    guarantees = Control.guarantees | {ANONYMITY}
    public = ("k",)

    k: int = Field(3, ge=2, description="The fewest rows in a group.")
    improve: bool = Field(True, description="Lower MDAV's loss by swaps and moves. `false` gives plain MDAV.")
    within: Names = Field(
        [],
        description="Group rows with the same values of these, where there are k. If keys are averaged, by default "
        "the other keys.",
    )

    def numbers_among(self, records: pa.Table) -> list[str]:
        return super().numbers_among(records if self.columns else records.drop_columns(self._only_within(records)))

    def perturbations(self, records: pa.Table) -> list[Perturbation]:
        return [Perturbation(self.name, self.numbers_among(records), "k", is_grouped=True)]

    def controlled(self, records: pa.Table, rng: np.random.Generator) -> Altered:
        if self.k > records.num_rows:
            raise InputError(f"microaggregation: k is {self.k:,}, above the number of rows, {records.num_rows:,}.")
        names, units = self.numbers_among(records), self.units_among(records)
        shared = shared_among(records, names, units)
        personal = [name for name in names if name not in shared]
        values = pd.DataFrame({name: to_numbers(records[name]) for name in names})
        strata = [key_codes(records, [name]) for name in self._within(records, names, units)]
        means, criteria, homes = values.copy(), [], []
        if shared:
            if self.k > units.max() + 1:
                raise InputError(f"microaggregation: k is {self.k:,}, above the number of units, {units.max() + 1:,}.")
            # Members are grouped inside their units' groups, so that k holds over both kinds of column together.
            by_unit, heads = values.groupby(units).mean(), first_rows(units)
            alike = [codes[heads] for codes in strata if is_constant_within(units, codes)]
            averaged, groups = self._averaged(by_unit[shared].to_numpy(), by_unit.to_numpy(), alike, [])
            means[shared] = np.where(values[shared].isna(), np.nan, averaged[units])
            homes = [groups[units, None]]
            criteria.append(Criterion(shared, self.k, False, ignores_missing_keys=True, counts_units=True))
        if personal:
            given = values[[*personal, *shared]].to_numpy()  # since a missing value of either kind sets a row apart
            means[personal] = self._averaged(given, given[:, : len(personal)], strata, homes)[0][:, : len(personal)]
            criteria.append(Criterion(personal, self.k, False, ignores_missing_keys=True))
        criteria += [Criterion(names, self.k, False, ignores_missing_keys=True)] * bool(shared and personal)
        if lost := int((means.isna() > values.isna()).to_numpy().sum()):
            warn(f"microaggregation: {lost:,} value(s) are blanked, since no k rows have numbers in the same columns.")
        for name in names:
            records = replace_column(records, name, pa.array(means[name].to_numpy(), from_pandas=True))
        return Altered(records.replace_schema_metadata(), criteria=criteria)

    def _within(self, records: pa.Table, names: list[str], units: np.ndarray) -> list[str]:
        """Where it averages keys, by default the other keys, so that k holds over them all."""
        known = self.known_among(records)
        others = [name for name in known if name not in names]
        if self.within or not others or others == known:
            return self.named(records, "within")
        return others if units_alike(key_codes(records, others), units).min() >= self.k else []

    def _averaged(
        self, values: np.ndarray, measures: np.ndarray, within: list[np.ndarray], apart: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's means and its group, among rows that are near in `measures`. A row with no group gets NaN and -1.

        A group spans values of `within` only for rows that would otherwise have none, and never those of `apart`.
        """
        points = standardised(np.ascontiguousarray(measures))  # the layout sets the last bits, which break ties
        has, groups = ~np.isnan(values), np.full(len(values), -1)
        measured = np.where(np.isnan(measures), np.nan, points)
        for codes in [*within, *apart], apart:
            strata = classes_of(np.hstack([np.zeros((len(values), 1), int), *codes]))
            # Rows with the same missing values go together, or a mean could be one row's own value.
            alike, left = classes_of(np.column_stack([has.astype(int), strata])), np.flatnonzero(groups < 0)
            count = groups.max() + 1
            for rows in pd.Series(left).groupby(alike[left]).indices.values():
                if len(rows := left[rows]) >= self.k:
                    local = self._groups(points[rows]) if len(rows) >= 2 * self.k else np.zeros(len(rows), np.int64)
                    groups[rows], count = local + count, count + local.max() + 1
            _join_nearest(groups, measured, has, strata, in_full=True)
        _join_nearest(groups, measured, has, strata, in_full=False)
        kept = pd.DataFrame(np.where(has & (groups >= 0)[:, None], values, np.nan))
        return np.where(kept.isna(), np.nan, kept.groupby(groups).transform("mean")), groups

    def _only_within(self, records: pa.Table) -> list[str]:
        roles = [name for key in ROLES for name in self.named(records, key)]
        return [name for name in self.named(records, "within") if name not in roles]

    def _groups(self, points: np.ndarray) -> np.ndarray:
        with one_thread():
            if not self.improve:
                return mdav(points, self.k)
            return improved(points, mdav_in_blocks(points, self.k, _BLOCK_ROWS), self.k)


def _join_nearest(groups: np.ndarray, points: np.ndarray, has: np.ndarray, strata: np.ndarray, in_full: bool) -> None:
    """Put each row that has no group into the nearest of its stratum that has numbers in all of the row's columns.

    Unless `in_full`, the group need only have the most of them, and the row gives up the rest in `has`.
    """
    hosts = np.flatnonzero(groups >= 0)
    # The rows that have a group's every column are the k that made it, and those that joined with none missing.
    widths = pd.Series(has[hosts].sum(axis=1))
    hosts = hosts[widths == widths.groupby(groups[hosts]).transform("max")]
    by_stratum = pd.Series(hosts).groupby(strata[hosts]).indices
    for row in np.flatnonzero((groups < 0) & has.any(axis=1) & np.isin(strata, strata[hosts])):
        near = hosts[by_stratum[strata[row]]]
        shared = has[near][:, has[row]].sum(axis=1)
        if shared.max() == has[row].sum() or not in_full:
            near = near[shared == shared.max()]
            host = near[np.nansum(np.square(points[near] - points[row]), axis=1).argmin()]
            groups[row], has[row] = groups[host], has[row] & has[host]
