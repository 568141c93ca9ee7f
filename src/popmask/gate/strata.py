"""The check on rows that can exchange values only among themselves."""

import numpy as np

from popmask.errors import quoted
from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.verdict import Check
from popmask.marking.pairing import first_rows
from popmask.tables.kinds import missing_mask


def check_strata(comparison: Comparison) -> Check:
    """A formula's inputs are blank together, and every stratum has enough rows to hide among."""
    marking, candidate = comparison.reference.require_marking(), comparison.candidate
    problems, notes = [], []
    for system in marking.systems:
        gaps = np.array([missing_mask(candidate[name]) for name in system.inputs])
        if partial := (gaps.any(axis=0) & ~gaps.all(axis=0)).sum():
            problems.append(f"{partial:,} rows show only some of {quoted(system.inputs)}, which cannot be masked.")
        if lacking := gaps.any(axis=0).sum():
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


def _small_cells(comparison: Comparison) -> list[str]:
    marking, source = comparison.reference.require_marking(), comparison.baseline
    variables, cells = marking.forward(source), marking.cells(source)
    holds_values = [
        np.bincount(cells, np.any([~missing_mask(variables[name]) for name in group], axis=0)) > 0
        for group in marking.groups
    ]
    sizes = np.bincount(cells[first_rows(marking.units(source))] if marking.unit_groups else cells)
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
