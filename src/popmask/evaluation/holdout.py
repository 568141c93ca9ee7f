"""Records that a method does not see, so that attacks have a control."""

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.marking.pairing import first_rows
from popmask.tables.encode import units_of
from popmask.tables.hashes import are_among, row_hashes

_ENOUGH, _PLENTY = 200, 2000


def usual_size(rows: int) -> int:
    """The default size of a holdout: a tenth, but at least 200 where that is no more than a fifth."""
    return min(max(rows // 10, min(rows // 5, _ENOUGH)), _PLENTY)


def chosen_units(units: np.ndarray, eligible: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Which rows belong to so many units, drawn from those with an eligible row."""
    return np.isin(units, rng.permutation(np.unique(units[eligible]))[:count])


def one_of_each(table: pa.Table, unit: str | None, rng: np.random.Generator) -> np.ndarray:
    """A random row of each unit, in random order."""
    order = rng.permutation(table.num_rows)
    return rng.permutation(order[first_rows(units_of(table, unit)[order])]) if unit else order


def require_unseen(held_out: pa.Table, original: pa.Table) -> None:
    """Refuse a holdout that overlaps the original, since it would make every attack look harmless."""
    hashes, counts = np.unique(row_hashes(original), return_counts=True)
    matched = are_among(row_hashes(held_out), hashes[counts == 1]).sum()
    # By Good and Turing, so many fresh records would equal a unique one.
    doubles = (counts == 2).sum()
    expected = held_out.num_rows * 2 * doubles / original.num_rows
    if matched > expected * (1 + 5 / np.sqrt(doubles + 1)) + 5 * np.sqrt(expected + 1) + 0.01 * held_out.num_rows:
        raise InputError(
            f"{matched:,} of the hold-out's {held_out.num_rows:,} rows are in the original. "
            "It must hold other records of the same population, which the release was not made from."
        )
