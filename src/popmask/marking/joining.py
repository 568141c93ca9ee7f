"""Equation 3 of Frey et al.: one independent draw for each group, joined by the inverse of the marking."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.core.errors import InputError, quoted
from popmask.marking.marking import Group, Marking
from popmask.marking.system import confirm

Draw = Callable[[int], pa.Table]
"""So many fresh rows of the unmasked population, in random order."""
_FEWEST_FURTHER_ROWS = 1000
_MOST_DRAWS_A_ROW, _SPARE_DRAWS = 20, 200_000


def joined(marking: Marking, draw: Draw, rows: int, rng: np.random.Generator) -> pa.Table:
    """Rows of the masked population. No drawn row gives to more than one of them, or gives more than one group."""

    def checked(count: int) -> pa.Table:
        require_exact(marking, table := draw(count))
        return table

    takers = checked(rows)
    free = marking.forward(takers, jitter=rng)
    variables = {name: free[name] for name in marking.free}
    for group in marking.all_groups[1:]:
        given = marking.forward(_donors(marking, group, takers, checked), jitter=rng)
        variables |= {name: given[name] for name in group}
    return marking.inverse(pa.table(variables))


def require_exact(marking: Marking, table: pa.Table) -> None:
    """Refuse rows on which what the marking learnt from the pilot does not hold."""
    for system in marking.systems:
        confirm(system, table, np.arange(table.num_rows))
    blanked = marking.blanked(table)
    if lost := [name for name in table.column_names if blanked[name].null_count > table[name].null_count]:
        raise InputError(
            f"A few of the generator's rows lack an input of the marking, too few to exchange their {quoted(lost)}. "
            "Have it fill them in or leave them out."
        )
    for skip in (skip for skip in marking.skips if skip.variable not in marking.spec.stated_skips):
        now = skip.counted_in(table)
        if (now.exceptions and not skip.exceptions) or (now.others and not skip.others):
            raise InputError(
                f"The pilot showed a rule for when '{skip.variable}' is skipped, and a later draw breaks it. "
                f"State the rule, as in skips={{{skip.variable!r}: CONDITION}}, or mask across it with skips='ignore'."
            )


def _donors(marking: Marking, group: Group, takers: pa.Table, draw: Draw) -> pa.Table:
    """For each taker, a fresh row of its own cell. Drawing until one comes is drawing from the cell itself."""
    rows, wanted = takers.num_rows, marking.cell_hashes(takers, group)
    waiting, size, spent, parts, served = np.arange(rows), rows, 0, [], []
    while len(waiting):
        if spent > _MOST_DRAWS_A_ROW * rows + _SPARE_DRAWS:
            raise InputError(
                f"In {spent:,} further rows the generator gave too few of some stratum to mask {quoted(group)} in it. "
                "Use wider strata."
            )
        offered = draw(size)
        found = _matched(wanted[waiting], marking.cell_hashes(offered, group))
        parts.append(offered.take(found[found >= 0]))
        served.append(waiting[found >= 0])
        waiting, spent = waiting[found < 0], spent + size
        size = max(_FEWEST_FURTHER_ROWS, rows // 10, spent - rows)
    return pa.concat_tables(parts).take(np.argsort(np.concatenate(served), kind="stable"))


def _matched(wanted: np.ndarray, offered: np.ndarray) -> np.ndarray:
    """For a cell's k-th taker, the place of that cell's k-th offer, or -1."""
    if np.array_equal(wanted, offered):  # as with no strata
        return np.arange(len(wanted))
    turns, order = pd.Series(wanted).groupby(wanted).cumcount().to_numpy(), np.argsort(offered, kind="stable")
    places = np.searchsorted(offered[order], wanted) + turns
    return np.where(places < np.searchsorted(offered[order], wanted, "right"), order.take(places, mode="clip"), -1)
