"""Checks on tables and maps, from the file that would be published."""

from typing import TypeVar

import numpy as np
from scipy import sparse

from popmask.core.errors import InputError
from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.verdict import Check, Status, not_applicable
from popmask.methods.tabulation.attacker import Attacker, UnsolvedError
from popmask.methods.tabulation.base import Tabulation
from popmask.methods.tabulation.cell_key import CellKey, rows_per_contributor
from popmask.methods.tabulation.cell_suppression import CellSuppression
from popmask.methods.tabulation.cube import Cube, values_in
from popmask.methods.tabulation.grid_map import GridMap, counted, smoothed
from popmask.methods.tabulation.small_counts import SmallCountRounding, step_of
from popmask.methods.tabulation.system import System
from popmask.metrics.frequencies import classes_of

_M = TypeVar("_M")
_ENOUGH_CELLS, _FEWEST_CHANGED = 200, 0.05


def check_primary(comparison: Comparison) -> Check:
    method, tabulation = _given(comparison, CellSuppression)
    cells = sensitive = shown = 0
    for cube, values in _released(comparison, tabulation):
        if not np.allclose(np.where(np.isnan(values), cube.values, values), cube.values, 1e-9, 0):
            return _check("primary", 1, "A published cell is not the source's, so the audit would not hold.")
        is_sensitive = method.are_sensitive(cube)
        cells, sensitive = cells + len(values), sensitive + int(is_sensitive.sum())
        shown += int((is_sensitive & ~np.isnan(values)).sum())
    return _check(
        "primary", shown, f"Of {cells:,} cells, {sensitive:,} are sensitive, and {shown:,} of those are shown."
    )


def check_audit(comparison: Comparison) -> Check:
    method, tabulation = _given(comparison, CellSuppression)
    patterns = [np.isnan(values) for _, values in _released(comparison, tabulation)]
    if not (total := sum(int(pattern.sum()) for pattern in patterns)):
        return not_applicable("audit", "No cell is suppressed, so there is none to work out.")
    system = System(tabulation.cubes, method.rules)
    try:
        exposed = Attacker(system, system.gathered(patterns, unions=True)).exposed()
    except UnsolvedError as error:
        return Check(name="audit", status=Status.INCONCLUSIVE, summary=str(error), tolerance=0)
    cells = int(np.isin(exposed, np.concatenate(system.places)).sum())
    summary = f"{cells:,} of the {total:,} suppressed cells can be recomputed, or bounded too tightly."
    if len(exposed) > cells:
        summary += f" {len(exposed) - cells:,} sum(s) of one contributor's cells can be."
    if exposed:
        summary += f" The first is {system.title_of(exposed[0])}."
    return _check("audit", len(exposed), summary)


def check_noise(comparison: Comparison) -> Check:
    method, tabulation = _given(comparison, CellKey)
    problems, changed, filled = [], 0, 0
    for cube, values in _released(comparison, tabulation):
        # Cells of the same contributors have the same sum of any numbers that stand for the inner cells.
        tokens = comparison.generator("tokens").integers(2**40, size=len(cube.inner)) * (cube.inner != 0)
        _, firsts, twins = np.unique(cube.sums.astype(np.int64) @ tokens, return_index=True, return_inverse=True)
        noise, exact = np.abs(values - cube.values), cube.values.round(cube.decimals)
        if not np.allclose(values, values[firsts][twins], 1e-9, 0):
            problems.append("Two cells of the same contributors differ.")
        farthest = np.round(method.max_deviation * rows_per_contributor(cube))
        if cube.measure is None and ((noise > farthest).any() or values.min() < 0):
            problems.append("A count is negative, or beyond max_deviation.")
        if cube.measure is None and ((values > 0) & (values < method.smallest)).any():
            problems.append("A count is below smallest.")
        if cube.measure and ((cube.contributors > 0) & (values == exact)).any():
            problems.append("A sum is exact.")
        rounding = 2 * 10.0**-cube.decimals + 1e-9 * np.abs(cube.values)
        if cube.measure and (noise > method.sum_noise * cube.largest(1)[:, 0] + rounding).any():
            problems.append("A sum is beyond sum_noise.")
        if len(firsts) >= _ENOUGH_CELLS and np.mean(values[firsts] != exact[firsts]) < _FEWEST_CHANGED:
            problems.append("Hardly any cell has changed. Raise variance or sum_noise.")
        changed, filled = changed + int((values != exact).sum()), filled + int((cube.contributors > 0).sum())
    if not (problems or filled):
        return not_applicable("noise", "Every cell is empty, so none has noise.")
    summary = (
        f"{changed:,} of the {filled:,} cells with contributors have noise, within bounds and alike for equal cells."
    )
    return _check("noise", len(problems), " ".join(problems) or summary)


def check_small_counts(comparison: Comparison) -> Check:
    method, tabulation = _given(comparison, SmallCountRounding)
    small = 0
    for cube, values in _released(comparison, tabulation):
        is_unrounded = method.are_sensitive(cube) & (values % step_of(cube, method.base) != 0)
        small += int((is_unrounded | (~(values >= method.base) & (values != 0))).sum())
    summary = f"{small:,} counts are above 0 and below {method.base}, or have fewer contributors and are not rounded."
    return _check("small_counts", small, summary)


def check_additivity(comparison: Comparison) -> Check:
    faults = 0
    for cube, values in _released(comparison, _given(comparison, SmallCountRounding)[1]):
        for cells in cube.tables.values():
            for codes, dimension in zip(cube.cells[cells].T, cube.dimensions.values(), strict=True):
                if codes.any():
                    faults += _wrong_margins(cube.cells[cells], values[cells], codes, dimension.paths)
    return _check("additivity", faults, f"{faults:,} margins differ from the sum of their parts.")


def check_squares(comparison: Comparison) -> Check:
    method, tabulation = _given(comparison, GridMap)
    points, squares, unsafe = method.points(tabulation), method.squares(comparison.rows), 0
    for side in squares.side.unique().tolist():
        if method.treatment == "smooth":
            known = smoothed(points, method.bandwidth)
        else:
            known = counted(points, side.bit_length() - 1)
        unsafe += int(
            (~(squares[squares.side == side].merge(known, "left", on=["x", "y"]).support >= method.threshold)).sum()
        )
    summary = f"{unsafe:,} of the {len(squares):,} published squares rest on under {method.threshold:,} contributors."
    return _check("squares", unsafe, summary)


def _wrong_margins(cells: np.ndarray, values: np.ndarray, codes: np.ndarray, paths: np.ndarray) -> int:
    """Along one dimension of a table."""
    others = classes_of(np.column_stack([own for own in cells.T if not np.array_equal(own, codes)] or [0 * codes]))
    grid = sparse.coo_array((values, (codes, others))).toarray()
    sums = np.zeros_like(grid)
    for level in paths.T:
        np.add.at(sums, level[level >= 0], grid[paths[level >= 0, 0]])
    return int((sums != grid).sum())


def _given(comparison: Comparison, kind: type[_M]) -> tuple[_M, Tabulation]:
    if comparison.tabulated is None or not isinstance(method := comparison.tabulated[0], kind):
        raise InputError("This check is for a run that publishes tables.")
    return method, comparison.tabulated[1]


def _released(comparison: Comparison, tabulation: Tabulation) -> list[tuple[Cube, np.ndarray]]:
    return list(zip(tabulation.cubes, values_in(comparison.rows, tabulation.cubes), strict=True))


def _check(name: str, faults: int, summary: str) -> Check:
    return Check(name=name, status=policy.status_of(failed=faults > 0), summary=summary, effect=faults, tolerance=0)
