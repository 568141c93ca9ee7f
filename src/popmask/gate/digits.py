"""Checks that the digits of computed values do not lead back to the records that they came from."""

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from popmask.core.errors import quoted
from popmask.core.randomness import sample_rows
from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.verdict import Check, not_applicable
from popmask.marking.system import System, as_matrix
from popmask.metrics.null_distribution import Measure
from popmask.tables.kinds import to_numbers
from popmask.tables.precision import round_like

_STRAY_DIGITS = 0.005
_TRACEABLE = 0.05
_ROWS = 20_000


def check_heaping(comparison: Comparison) -> Check:
    """Check that no marked value still carries its source record's round number."""
    marking, rng = comparison.reference.require_marking(), comparison.generator("heaping")
    heaped = [system for system in marking.systems if system.heaps]
    if not heaped:
        return not_applicable("heaping", "No formula has an input that crowds onto round numbers.")
    results = {}
    for system in heaped:
        tables = comparison.candidate, marking.masked(comparison.baseline, rng)
        samples = [table.take(sample_rows(table.num_rows, _ROWS, rng)) for table in tables]
        for name in set(system.variables) & set(marking.marked) - set(system.equations.standing):
            found, usual = (_fits_a_source_value(system, name, comparison.baseline, rows) for rows in samples)
            if len(found) and len(usual) and usual.mean() < 1:
                pooled = np.concatenate([found, usual]).mean()
                deviation = np.sqrt(pooled * (1 - pooled) * (1 / len(found) + 1 / len(usual)))
                room, bound = 1 - usual.mean(), -ndtri(policy.HEAPING_ALPHA / len(marking.marked)) * deviation
                results[name] = Measure(float((found.mean() - usual.mean()) / room), float(bound / room))
    if not results:
        return not_applicable("heaping", "No marked value could be traced by its round number.")
    traceable = [name for name, found in results.items() if found.is_shown and found.value > _TRACEABLE]
    inputs = quoted(name for system in heaped for name in system.heaps)
    summary = "Round numbers give nothing back."
    if traceable:
        summary = f"{quoted(traceable)} still shows the round values of {inputs}, which point to the donor."
    worst = max(
        results.values(),
        key=lambda found: found.value,
    )
    return Check(
        name="heaping",
        status=policy.status_of(failed=bool(traceable)),
        summary=summary,
        effect=max(worst.value, 0),
        tolerance=_TRACEABLE,
        uncertainty=worst.critical_value,
        notes=(f"Round values of {inputs} were spread out before masking, since they would point to the donor.",)
        * (not traceable),
        columns=tuple(sorted(traceable, key=lambda name: -results[name].value)),
    )


def _fits_a_source_value(system: System, name: str, source: pa.Table, rows: pa.Table) -> np.ndarray:
    """For each complete row, whether the source's nearest value of the variable would round to the same inputs."""
    position, compute = system.variables.index(name), system.equations.compute
    known = compute(as_matrix(source, system.inputs))[:, position]
    known = np.unique(known[np.isfinite(known)])
    inputs = as_matrix(rows, system.inputs)
    values = compute(inputs)
    is_complete = np.isfinite(values).all(axis=1)
    inputs, values = inputs[is_complete], values[is_complete]
    if not len(values):
        return np.zeros(0, dtype=bool)
    values[:, position] = known[np.searchsorted((known[1:] + known[:-1]) / 2, values[:, position])]
    solved = system.solve(values)
    places = {system.inputs.index(column): system.grids[column] for column in system.heaps}
    agreeing = [np.isclose(round_like(solved[:, at], grid), inputs[:, at], rtol=1e-7) for at, grid in places.items()]
    return np.asarray(np.all(agreeing, axis=0))


def check_precision(comparison: Comparison) -> Check:
    """Check that computed values have no more digits than the source's, which would lead back to true inputs."""
    marking = comparison.reference.marking
    excess = {}
    for system in marking.systems if marking else ():
        for name, grid in system.grids.items():
            before, after = (
                to_numbers(table[name].drop_null()) for table in (comparison.baseline, comparison.candidate)
            )
            if grid and len(after):
                excess[name] = max(grid.holds(before).mean() - grid.holds(after).mean(), 0)
    if not excess:
        return not_applicable("precision", "No column with rounded values is computed from a formula.")
    too_fine = [name for name, share in excess.items() if share > _STRAY_DIGITS]
    return Check(
        name="precision",
        status=policy.status_of(failed=bool(too_fine)),
        summary=(
            f"{quoted(too_fine)}: more digits than in the source, which gives true values away. Round them."
            if too_fine
            else "No computed value has more digits than the source's."
        ),
        effect=max(excess.values()),
        tolerance=_STRAY_DIGITS,
        columns=tuple(sorted(too_fine, key=lambda name: -excess[name])),
    )
