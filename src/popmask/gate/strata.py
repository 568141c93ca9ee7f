"""The check on rows that can exchange values only among themselves."""

from functools import partial

import numpy as np
import pyarrow as pa

from popmask.errors import quoted
from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.verdict import Check
from popmask.marking.marking import Marking
from popmask.marking.pairing import first_rows
from popmask.tables.kinds import missing_mask


def check_strata(comparison: Comparison) -> Check:
    """A formula's inputs are blank together, and every stratum has enough rows to hide among."""
    marking, candidate = comparison.reference.require_marking(), comparison.all_rows
    problems, notes = [], []
    for system in marking.systems:
        lacking, blank = np.sum(list(candidate.map(partial(_count_gaps, system.inputs))), axis=0)
        if lacking > blank:
            problems.append(
                f"{lacking - blank:,} rows show only some of {quoted(system.inputs)}, which cannot be masked."
            )
        if lacking:
            notes.append(
                f"{lacking:,} rows lack one of {quoted(system.inputs)}, so all of these are blank there. "
                "This missingness stays linked to the free variables."
            )
    if within := marking.spec.within:
        notes.append(f"Masking stays within {quoted(within)}, so the marked variables' link to that remains visible.")
    problems += _small_cells(comparison)
    return Check(
        name="strata",
        status=policy.status_of(failed=bool(problems)),
        summary=" ".join(problems) or "Every row has others to hide among.",
        notes=tuple(notes),
    )


def _count_gaps(names: tuple[str, ...], part: pa.Table) -> tuple[int, int]:
    """The rows that lack any of these, and that lack all."""
    gaps = np.array([missing_mask(part[name]) for name in names])
    return int(gaps.any(axis=0).sum()), int(gaps.all(axis=0).sum())


def _tally_cells(marking: Marking, part: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """The cells' hashes. For each, its rows or units, and then its rows with a value in each group."""
    variables, hashes = marking.forward(part), marking.cell_hashes(part)
    distinct = np.unique(hashes)
    cells = np.searchsorted(distinct, hashes)
    counted = [cells[first_rows(marking.units(part))] if marking.unit_groups else cells]
    counted += [cells[np.any([~missing_mask(variables[name]) for name in group], axis=0)] for group in marking.groups]
    return distinct, np.array([np.bincount(rows, minlength=len(distinct)) for rows in counted])


def _small_cells(comparison: Comparison) -> list[str]:
    marking = comparison.reference.require_marking()
    hashes, counts = zip(*comparison.reference.all_rows.map(partial(_tally_cells, marking)), strict=True)
    cells = np.unique(np.concatenate(hashes), return_inverse=True)[1]
    sizes, *with_values = (np.bincount(cells, line).astype(np.int64) for line in np.hstack(counts))
    holds_values = [rows > 0 for rows in with_values]
    fewest = comparison.limits.min_stratum if len(sizes) > 1 else policy.FEWEST_ROWS_TO_HIDE_IN
    small = (sizes < fewest) & (np.sum(holds_values, axis=0) > 1)
    if not small.any():
        return []
    problem = (
        f"{sizes[small].sum():,} {'unit' if marking.unit_groups else 'row'}(s) are in {small.sum():,} stratum(s) "
        f"of fewer than {fewest}, which hides no one."
    )
    if marking.spec.within:
        return [f"{problem} Merge levels of {quoted(marking.spec.within)}, or leave those rows out with data.where."]
    return [problem + " Leave them out with data.where: not missing(COLUMN)." * (len(sizes) > 1)]
