"""The source rows that a method does not see, so that the attacks on its candidate have a control."""

import numpy as np
import pyarrow as pa

from popmask.evaluation.attacks import FEWEST_CONTROLS, chosen_units, usual_size
from popmask.gate.reference import Reference
from popmask.marking.constraints import units_meeting
from popmask.tables.encode import units_of

_STAND_IN_ROWS, _STAND_IN_CELLS = 20_000, 600_000


def split_off_holdout(source: pa.Table, reference: Reference) -> tuple[pa.Table, pa.Table | None]:
    """The rest, and the holdout: the same whole units for every method, among those that the release is about."""
    units, eligible = units_of(source, reference.unit), eligible_rows(source, reference)
    available = int(np.count_nonzero(np.bincount(units[eligible])))
    count = min(reference.measures.holdout or usual_size(available), available // 2)
    if count < FEWEST_CONTROLS:
        return source, None
    is_held_out = chosen_units(units, eligible, count, reference.streams.generator("controls"))
    return source.filter(~is_held_out), source.filter(is_held_out)


def stand_in_rows(source: pa.Table, reference: Reference, rng: np.random.Generator) -> tuple[pa.Table, pa.Table | None]:
    """The same for a sample, on which a method that used every row is run again."""
    wanted = max(min(_STAND_IN_ROWS, _STAND_IN_CELLS // source.num_columns), 2 * (reference.measures.holdout or 0))
    units = units_of(source, reference.unit)
    count = wanted * (units.max() + 1) // source.num_rows
    return split_off_holdout(source.filter(chosen_units(units, units >= 0, count, rng)), reference)


def eligible_rows(source: pa.Table, reference: Reference) -> np.ndarray:
    if reference.condition is None:
        return np.ones(source.num_rows, dtype=bool)
    return units_meeting(reference.condition, source, reference.unit, "condition")
