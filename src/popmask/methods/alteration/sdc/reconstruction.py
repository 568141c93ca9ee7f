"""Whether the rest of a classical release gives back what was blanked, coarsened or changed in a column."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import quoted
from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.overrides import as_written
from popmask.gate.verdict import Check, not_applicable
from popmask.methods.alteration.records import Alteration
from popmask.methods.alteration.sdc.linking import Concealment, Loss, are_merged
from popmask.methods.alteration.sdc.reconstruction_attack import Attack, Recovery
from popmask.metrics.frequencies import classes_of, key_codes
from popmask.tables.arrays import without_arrays
from popmask.tables.encode import Encoded, Encoder, units_of
from popmask.tables.hierarchy import codes_of
from popmask.tables.kinds import missing_mask

# Clues that are no columns. A column's name cannot clash with them, since it holds no line break.
_SIZE, _FELLOWS, _REPEATS = "\nsize", "\nfellows", "\nrepeats of "


@dataclass(frozen=True)
class Attacked:
    concealment: Concealment
    recovery: Recovery
    unit: str | None

    @property
    def is_undone(self) -> bool:
        return bool(self.recovery.culprits)

    @property
    def share(self) -> float:
        return self.recovery.recovered / max(self.recovery.unguessed, 1)

    @property
    def text(self) -> str:
        concealment, found = self.concealment, self.recovery
        figures = (
            f"Of the {found.lost:,} {concealment.loss} values of '{concealment.column}', "
            f"{'their class alone misses' if concealment.loss is Loss.COARSENED else 'the keys alone miss'} "
            f"{found.unguessed:,}, and {found.recovered:,} of those come back"
        )
        if not self.is_undone:
            return f"{figures}."
        named = {_SIZE: "the unit's number of rows", _FELLOWS: "fellow members"}
        sources = [quoted(self.columns)] * bool(self.columns) + [
            named[clue] for clue in named if clue in found.culprits
        ]
        return f"{figures} from {' and '.join(sources)}."

    @property
    def columns(self) -> list[str]:
        names = (name.removeprefix(_REPEATS) for name in self.recovery.culprits if name not in (_SIZE, _FELLOWS))
        return list(dict.fromkeys(names))

    @property
    def links(self) -> list[str]:
        """What its step must take along."""
        if _SIZE in self.recovery.culprits:  # which no link can mend
            return self.concealment.linked
        spreads = _FELLOWS in self.recovery.culprits and self.concealment.loss is Loss.BLANKED
        return list(dict.fromkeys([*self.concealment.linked, *self.columns, *[self.unit or ""] * spreads]))


def check_reconstruction(comparison: Comparison) -> Check:
    """Check that coarsened or changed values do not come back. Blanks are attacked under k-anonymity's check."""
    if not (attacked := attacks_on(comparison, Loss.COARSENED, Loss.CHANGED)):
        return not_applicable("reconstruction", "No value lost detail or was changed, so there is none to win back.")
    undone = [attack for attack in attacked if attack.is_undone]
    worst = max(undone or attacked, key=lambda attack: attack.share / attack.recovery.limit)
    return Check(
        name="reconstruction",
        status=policy.status_of(failed=bool(undone)),
        summary=" ".join([*(attack.text for attack in undone or attacked), *remedies(attacked)]),
        effect=worst.share,
        tolerance=worst.recovery.limit,
        columns=columns_of(attacked),
        advice=" ".join(remedies(attacked)),
    )


def attacks_on(comparison: Comparison, *losses: Loss) -> list[Attacked]:
    """The attack on each column that has lost anything in those ways."""
    concealments = [
        concealment for concealment in comparison.evidence(Alteration).concealments if concealment.loss in losses
    ]
    found = [(concealment, _attacked(comparison, concealment)) for concealment in concealments]
    return [Attacked(concealment, recovery, comparison.reference.unit) for concealment, recovery in found if recovery]


def remedies(attacked: list[Attacked]) -> list[str]:
    """For each step that is undone, the option that mends it, as it is written in a config."""
    found = []
    for step, option in dict.fromkeys((attack.concealment.step, attack.concealment.option) for attack in attacked):
        of_step = [attack for attack in attacked if attack.concealment.step == step]
        if any(attack.links != attack.concealment.linked for attack in of_step):
            links = {attack.concealment.column: attack.links for attack in of_step if attack.links}
            value = links if option == "linked" else list(dict.fromkeys(chain(*links.values())))
            found.append(f"Give the {step} step `{option}: {as_written(value)}`.")
    for attack in attacked:
        concealment = attack.concealment
        if _SIZE in attack.recovery.culprits:
            found.append(
                f"Rows can always be counted, so take '{concealment.column}' out of the {concealment.step} step, and "
                "leave units of a rare size out with data.where."
            )
        elif stubborn := [name for name in attack.columns if name in concealment.linked]:
            found.append(f"Linking is not enough for {quoted(stubborn)}. Leave that out with data.identifiers.")
        elif _FELLOWS in attack.recovery.culprits and concealment.loss is not Loss.BLANKED:
            found.append(f"Make '{concealment.column}' the same for every member, or blank it with suppression.")
    return found


def columns_of(attacked: list[Attacked]) -> tuple[str, ...]:
    """Each column that comes back, worst first, followed by those that give it back."""
    undone = sorted((attack for attack in attacked if attack.is_undone), key=lambda attack: -attack.share)
    return tuple(dict.fromkeys(name for attack in undone for name in (attack.concealment.column, *attack.columns)))


def _attacked(comparison: Comparison, concealment: Concealment) -> Recovery | None:
    alteration, unit, name = comparison.evidence(Alteration), comparison.reference.unit, concealment.column
    released, recoded = without_arrays(alteration.released), alteration.recoded or alteration.original
    rng, classes, others = comparison.generator("reconstruction"), None, released.drop_columns([name])
    others = others.drop_columns([unit]) if unit and unit != name else others
    keys = [key for key in alteration.keys if key in others.column_names]
    if concealment.loss is Loss.COARSENED:
        classes, hidden, keys = classes_of(key_codes(recoded, [name])), alteration.original.select([name]), []
        is_lost = are_merged(classes, key_codes(hidden, [name])[:, 0]) & ~missing_mask(hidden[name])
    elif concealment.loss is Loss.BLANKED:
        hidden = recoded.select([name])
        is_lost = missing_mask(released[name]) & ~missing_mask(hidden[name])
    else:
        hidden = recoded.select([name])
        is_lost = np.asarray(pc.not_equal(codes_of(released[name]), codes_of(hidden[name])).fill_null(False))
    if not is_lost.any():
        return None
    truth, table, units = _encoded(hidden), _encoded(others), units_of(released, unit)
    values = truth.values[:, 0]
    attack = Attack(values, truth.nominal[0], is_lost, units, table.select(keys), rng, classes)
    # A linked column that is one value in all those rows tells nothing, and a model would read its blank as a value.
    spent = set(concealment.linked) - set(table.rows(is_lost).varying().names) if classes is None else set()
    clues = table.select([clue for clue in table.names if clue not in {*keys, *spent}])
    derived = {_SIZE: np.bincount(units)[units]} if unit else _repeats(clues)
    if unit and classes is None:
        fellows = _of_fellows(np.where(is_lost, np.nan, values), units)
        # Where whole households are blanked, no fellow is left to tell.
        derived |= {} if np.isnan(fellows[is_lost]).all() else {_FELLOWS: fellows}
    matrix = np.array([*derived.values()], dtype=float).reshape(len(derived), len(units)).T
    return attack.on(clues, Encoded(matrix, tuple(derived), (True,) * len(derived)))


def _encoded(table: pa.Table) -> Encoded:
    if not table.num_columns:
        return Encoded(np.empty((table.num_rows, 0)), (), ())
    encoded = Encoder(table).encode(table)
    exponents = np.frexp(np.abs(np.nan_to_num(encoded.values)).max(axis=0))[1]
    return replace(encoded, values=np.ldexp(encoded.values, -exponents))  # exactly, so that no square overflows


def _repeats(clues: Encoded) -> dict[str, np.ndarray]:
    """How often each row's value occurs: a household's income tells its size so, where no unit is named."""
    found = {}
    for name, values, _ in clues.variables():
        _, levels, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(values) / 20 < len(counts) < len(values):
            found[_REPEATS + name] = counts[levels]
    return found


def _of_fellows(shown: np.ndarray, units: np.ndarray) -> np.ndarray:
    """For each row, the value of another member who shows one."""
    by_unit = pd.Series(shown).groupby(units)
    before, after = by_unit.shift(1).groupby(units).ffill(), by_unit.shift(-1).groupby(units).bfill()
    return np.asarray(before.fillna(after))
