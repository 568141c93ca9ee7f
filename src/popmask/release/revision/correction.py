"""A published swap, with a corrected source put into its pairing."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError, RefusedError, note, quoted
from popmask.marking.marking import Marking
from popmask.marking.pairing import first_rows, recipients
from popmask.marking.skips import Skip, holds
from popmask.release.ledger.fingerprints import cells_of
from popmask.release.revision.differencing import exceptions, exposures
from popmask.release.revision.pairings import Deal, Pairing, dealt_columns, formula_columns
from popmask.tables.encode import combination_codes
from popmask.tables.hashes import combined
from popmask.tables.kinds import Kind, plain, stored_kind
from popmask.tables.labels import reason_column

_ERASED = -1
_LISTED_ROWS = 200


@dataclass(frozen=True)
class Corrected:
    rows: pa.Table
    pairing: Pairing
    summary: str


@dataclass(frozen=True)
class Correction:
    """Raises `InputError` if the source is not the one that was published, and `RefusedError` if it would leak."""

    published: pa.Table
    pairing: Pairing
    source: pa.Table
    keys: np.ndarray
    formula_inputs: np.ndarray
    """These two are the corrected source's, made as the pairing's were."""
    marking: Marking

    def apply(self, fewest: int, rng: np.random.Generator, *, must_shuffle: bool) -> Corrected:
        self._require_same_groups()
        places, marking, takers = self._places(), self.marking, self.pairing.takers
        stays = places[takers] != _ERASED
        changed = self._changed(places)
        self._require_same_people(places, changed)
        self._require_no_formula_touched(places)
        units = marking.units(self.published)
        deals = [self._dealt_again(deal, places, changed, units, fewest, rng) for deal in self.pairing.deals]

        kept, numbers = np.flatnonzero(stays), None
        if must_shuffle or not stays.all():  # which also closes the gaps in the units' numbers
            order, numbers = recipients(pd.factorize(units[kept])[0], None, rng)
            kept = kept[order]
        people = np.argsort(places)[(places == _ERASED).sum() :]
        deals = [
            Deal(
                {n: places[d[kept]] for n, d in deal.donors.items()},
                deal.cells[people],
                deal.cohorts[people],
                deal.by_unit,
            )
            for deal in deals
        ]
        pairing = Pairing(self.pairing.key_columns, self.keys, self.formula_inputs, places[takers[kept]], deals)

        origins = {name: donors for deal in deals for name, donors in deal.donors.items()}
        columns = {name: self.source[name].take(origins.get(name, pairing.takers)) for name in self.source.column_names}
        columns |= {name: self.published[name].take(kept) for name in self._made_columns}
        if marking.unit and numbers is not None:
            columns[marking.unit] = pa.array(numbers + 1).cast(plain(self.source[marking.unit]).type)
        rows = pa.table(columns).cast(self.source.schema)
        is_corrected = np.any([np.zeros(len(places)), *changed.values()], axis=0)[people]
        self._require_possible(rows, self.published.take(kept), pairing.takers, origins, is_corrected)
        return Corrected(rows, pairing, _summary(changed))

    @property
    def _made_columns(self) -> list[str]:
        """Those in which the release has values that the source does not."""
        return [*formula_columns(self.marking), *filter(None, [self.marking.unit])]

    def _require_possible(
        self,
        rows: pa.Table,
        before: pa.Table,
        takers: np.ndarray,
        donors: dict[str, np.ndarray],
        is_corrected: np.ndarray,
    ) -> None:
        """An adult who is corrected into a child keeps a dealt income. The other way, the income goes to a child."""
        for skip in self.marking.skips:
            is_broken = _breaks(skip, rows)
            with suppress(InputError):  # where the correction has changed a type that the rule rests on
                is_broken &= ~_breaks(skip, before)
            people = np.union1d(takers[is_broken], donors.get(skip.variable, takers)[is_broken])
            if is_corrected[people].any():
                _list_rows("corrections in rows {} of this source", people[is_corrected[people]])
                raise RefusedError(
                    f"the corrections change to whom '{skip.variable}' applies, so the earlier pairing would give "
                    "impossible records. The private report lists their rows. Leave them out, or withdraw the version"
                )

    def _require_same_groups(self) -> None:
        """A new free column could be a proxy together with one that an earlier version had."""
        known = {*self.published.column_names, *map(reason_column, self.published.column_names)}
        if added := [name for name in self.source.column_names if name not in known]:
            raise InputError(
                f"it has no {quoted(added)}, and a revision adds no column. Leave it out with data.columns"
            )
        now = {(frozenset(names), group in self.marking.unit_groups) for group, names in dealt_columns(self.marking)}
        if odd := now ^ {(frozenset(deal.donors), deal.by_unit) for deal in self.pairing.deals}:
            raise InputError(
                f"the marked columns {quoted(sorted({name for names, _ in odd for name in names}))} are no longer "
                "grouped as they were. One has gained or lost a kind of missing value, or differs within a unit"
            )

    def _places(self) -> np.ndarray:
        """Each person's row in the corrected source."""
        before, names = self.pairing.keys, self.pairing.key_columns
        if not names and not np.array_equal(np.sort(before), self.keys):
            raise InputError(_unmatched(names, "the number of rows has changed"))
        if not (pd.Index(self.keys).is_unique and pd.Index(before).is_unique):
            raise InputError(_unmatched(names, "some rows have the same identifier"))
        places = pd.Index(self.keys).get_indexer(pd.Index(before))
        found = int((places != _ERASED).sum())
        if 2 * found < len(self.keys):
            raise InputError(_unmatched(names, "most of the identifiers are new"))
        if found < len(self.keys):
            raise RefusedError(
                f"some rows have a {quoted(names)} that the version lacks, and comparing the two would show their "
                "marked values. Leave new records out of the revision, and add them afterwards with refresh: append"
            )
        return np.asarray(places)

    def _changed(self, places: np.ndarray) -> dict[str, np.ndarray]:
        """For each column, the people whose published value is not their corrected one."""
        origins = {name: donors for deal in self.pairing.deals for name, donors in deal.donors.items()}
        changed = {}
        for name in self.source.column_names:
            if name in self.published.column_names and name not in self._made_columns:
                people = origins.get(name, self.pairing.takers)
                rows = np.flatnonzero(places[people] != _ERASED)
                differs = differ(self.published[name].take(rows), self.source[name].take(places[people[rows]]))
                changed[name] = np.bincount(people[rows[differs]], minlength=len(places)) > 0
        return changed

    def _require_same_people(self, places: np.ndarray, changed: dict[str, np.ndarray]) -> None:
        """Serial numbers start again in every table, and a file may have been sorted."""
        names, stays = self.pairing.key_columns, places != _ERASED
        is_stranger = 2 * np.sum([np.zeros(len(places)), *changed.values()], axis=0) > max(len(changed), 2)
        if is_stranger[stays].mean() > (0.5 if names else 0):
            raise InputError(_unmatched(names, f"{'most' if names else 'some'} rows differ in most of their columns"))
        if unit := self.marking.unit:
            before, rows = self.marking.units(self.published), places[self.pairing.takers]
            now = np.where(rows == _ERASED, _ERASED, self.marking.units(self.source)[rows])
            pairs = combination_codes([pa.chunked_array([before]), pa.chunked_array([now])])
            if len(np.unique(pairs)) != before.max() + 1 or len(np.unique(pairs[now != _ERASED])) != now.max() + 1:
                raise InputError(f"a '{unit}' has gained or lost a member. A unit can only be erased whole")

    def _require_no_formula_touched(self, places: np.ndarray) -> None:
        names = formula_columns(self.marking)
        if names and ((places == _ERASED).any() or (self.formula_inputs[places] != self.pairing.formula_inputs).any()):
            raise RefusedError(
                f"{quoted(names)} feed the marking's formulas, and working them out a second time would give digits "
                "away. Correct only the other columns and erase no record, or withdraw the version"
            )

    def _dealt_again(
        self,
        deal: Deal,
        places: np.ndarray,
        changed: dict[str, np.ndarray],
        units: np.ndarray,
        fewest: int,
        rng: np.random.Generator,
    ) -> Deal:
        """With its cohorts split, and other donors for the rows whose own is erased."""
        is_erased, takers = places == _ERASED, self.pairing.takers
        values = [name for name in deal.donors if name not in map(reason_column, deal.donors)]
        flags = [changed[name] | changed.get(reason_column(name), False) for name in values]
        versions = {name: self._both_versions(name, deal.donors[name], places) for name in values}
        flags += [exceptions(*versions[name], changed[name]) for name in values]
        fates = combined((flag.astype(np.uint64) for flag in flags), len(places)).view(np.int64)
        fates[is_erased] = _ERASED
        # Under weights some people gave their values to no one. The versions show nothing of them.
        givers = np.unique(np.concatenate(list(deal.donors.values())))
        shown = pa.table({name: pc.coalesce(now, before).take(givers) for name, (before, now) in versions.items()})
        own_units = units[np.argsort(takers)]
        if found := list(exposures(shown, deal.cohorts[givers], fates[givers], own_units[givers], fewest)):
            raise _refusal(values, found[0][0], np.unique(givers[np.concatenate([who for _, who in found])]), places)

        cases = first_rows(units) if deal.by_unit else np.arange(len(takers))
        is_lost = np.any([is_erased[donors[cases]] for donors in deal.donors.values()], axis=0)
        heirs = cases[_inherited(deal.cells[takers[cases]], is_erased[takers[cases]], is_lost, rng)]
        rows = heirs[units] if deal.by_unit else heirs
        cohorts = np.where(fates == 0, deal.cohorts, combined([deal.cohorts, fates.view(np.uint64)], len(fates)))
        return replace(deal, donors={name: donors[rows] for name, donors in deal.donors.items()}, cohorts=cohorts)

    def _both_versions(
        self, name: str, donors: np.ndarray, places: np.ndarray
    ) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
        """Each person's published value and their corrected one, in one type."""
        now = plain(self.source[name]).take(pa.array(places, mask=places == _ERASED))
        carriers = np.full(len(places), _ERASED)
        carriers[donors] = np.arange(len(donors))
        before = plain(self.published[name]).take(pa.array(carriers, mask=carriers == _ERASED))
        if before.type == now.type:
            return before, now
        are_numbers = {stored_kind(before.type), stored_kind(now.type)} <= {Kind.INTEGER, Kind.NUMBER}
        common = pa.float64() if are_numbers else pa.string()
        return before.cast(common, safe=False), now.cast(common, safe=False)


def _refusal(columns: list[str], why: str, people: np.ndarray, places: np.ndarray) -> RefusedError:
    """Only the private report says whose changes they are, since that is half of what the difference would tell."""
    erased, corrected = people[places[people] == _ERASED], np.setdiff1d(places[people], [_ERASED])
    _list_rows("corrections in rows {} of this source", corrected)
    _list_rows("erasure of rows {} of the earlier source", erased)
    who = " and ".join(["corrected"] * bool(len(corrected)) + ["erased"] * bool(len(erased)))
    return RefusedError(
        f"comparing the two versions would show {quoted(columns)} of {who} records, since {why}. The private report "
        "lists their rows. Leave those changes out until there are more, or withdraw the version"
    )


def _breaks(skip: Skip, rows: pa.Table) -> np.ndarray:
    return np.asarray(skip.covers(rows) & ~holds(rows[skip.variable], skip.code))


def _list_rows(what: str, rows: np.ndarray) -> None:
    if len(rows):
        listed = ", ".join(map(str, rows[:_LISTED_ROWS] + 1)) + " and more" * (len(rows) > _LISTED_ROWS)
        note(f"The {what.format(listed)} cannot be published. Rows are counted from 1, after any data.where.")


def _inherited(cells: np.ndarray, is_erased: np.ndarray, is_lost: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each released row, the one whose marked values it is to have.

    A row that has lost its donor gets what an erased row carried. Which one is left to chance: what its own donor
    carried would tie that person's free record to their true values.
    """
    heirs, in_need = np.arange(len(cells)), is_lost & ~is_erased
    for cell in np.unique(cells[in_need]):
        rows, offered = np.flatnonzero(in_need & (cells == cell)), np.flatnonzero(~is_lost & (cells == cell))
        if not len(offered):
            raise RefusedError("the erased records leave a stratum with no marked values to deal out")
        spare = rng.permutation(offered[is_erased[offered]])[: len(rows)]
        heirs[rows] = rng.permutation(np.append(spare, rng.choice(offered, len(rows) - len(spare))))
    return heirs


def differ(before: pa.ChunkedArray, now: pa.ChunkedArray) -> np.ndarray:
    """Correcting one cell can turn a column of text into numbers."""
    before, now = plain(before), plain(now)
    if before.type != now.type:
        before, now = cells_of(pa.table({"before": before, "now": now})).columns
    return np.asarray(pc.coalesce(pc.not_equal(before, now), pc.not_equal(before.is_null(), now.is_null())))


def _unmatched(key_columns: object, finding: str) -> str:
    if key_columns:
        return f"its rows cannot be matched to the source's, since {finding}. Check that this is the corrected file"
    return (
        f"its rows cannot be matched to the source's, since {finding}. It was made with no column in data.identifiers "
        "that tells rows apart, so the corrected file must have the same rows in the same order"
    )


def _summary(changed: dict[str, np.ndarray]) -> str:
    counts = [f"{count:,} of '{name}'" for name, flags in changed.items() if (count := int(flags.sum()))]
    return f"The revision keeps the earlier pairing. Cells corrected: {', '.join(counts) or 'none'}."
