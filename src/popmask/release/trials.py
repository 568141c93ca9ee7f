"""What each method of a run is fitted to, and how its candidate is tried against records that it never saw."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError, safe_message
from popmask.evaluation.attacks import FEWEST_CONTROLS, Holdout
from popmask.evaluation.figures import Evaluation
from popmask.evaluation.holdout import chosen_units, usual_size
from popmask.gate.comparison import Comparison, rescaled_weight
from popmask.gate.reference import Reference
from popmask.marking.constraints import units_meeting
from popmask.marking.weights import on_source_scale
from popmask.methods.alteration.base import Alterer
from popmask.methods.alteration.sdc.base import Control
from popmask.methods.base import Inputs, Method, Need, Promise
from popmask.release.altering import aligned, shown
from popmask.release.ingest import PEOPLE
from popmask.release.store import Run
from popmask.tables.encode import combination_codes, units_of
from popmask.tables.kinds import to_numbers
from popmask.tables.parts import Parts
from popmask.tables.rare import Rare

_STAND_IN_ROWS, _STAND_IN_CELLS = 20_000, 600_000
_MOST_DRAWS_A_ROW = 5


def holds_out(method: Method) -> bool:
    """A masking owes its recipients every record, so a stand-in is attacked in its place."""
    is_fitted = Need.MARKING not in method.needs or Promise.HIDDEN_MEMBERS in method.promises
    return is_fitted and method.private_step is None and not isinstance(method, Alterer)


def inputs_of(run: Run, method: Method, reference: Reference) -> tuple[Inputs, pa.Table | None]:
    """And the source rows that are held out from them."""
    is_rehearsed = Need.TARGET in method.needs and run.has_table("rehearsal-source")
    source = run.table("rehearsal-source") if is_rehearsed else run.rows_to_protect().table()
    seen, held_out = _split(source, reference) if holds_out(method) else (source, None)
    inputs = replace(_inputs(seen, reference), target=run.table("target") if run.has_table("target") else None)
    if held_out is not None and inputs.unit and inputs.weight:
        inputs = replace(inputs, weight_held_out=float(np.nansum(to_numbers(held_out[inputs.weight]))))
    if method.private_step and run.has_table(PEOPLE):
        inputs = replace(inputs, people=combination_codes(run.table(PEOPLE).columns))
    return inputs, held_out


def evaluation_of(run: Run, label: str, glance: Comparison) -> Evaluation:
    """`glance` holds the candidate, or a sample of a large one."""
    method, reference, whole = run.config().candidates[label], glance.reference, judged_rows(run, label)
    whole = aligned(reference, whole)[1] if isinstance(method, Control) else whole
    if method.generates and (weight := rescaled_weight(reference)):
        whole = on_source_scale(whole, reference.all_rows, weight)
    if method.private_step:
        note = "The guarantee takes the place of a control: it was fitted to every row, and only once."
        return glance.measured(Holdout(reference.source, glance.candidate, None), whole).noting(note)
    if isinstance(method, Control) or (isinstance(method, Alterer) and method.labelling.named):
        note = "No records were held out from it. The checks on its own records take the place of these attacks."
        return glance.measured(Holdout(reference.source, glance.candidate, None), whole).noting(note)
    if holds_out(method):
        inputs, held_out = inputs_of(run, method, reference)
        seen = inputs.source.filter(_eligible(inputs.source, reference)) if reference.condition else inputs.source
        trial = Holdout(seen, whole.table(), held_out)
        note = "It was fitted without {:,} source rows, which are the attacks' control."
    else:
        try:
            trial = _stand_in(method, glance, whole.num_rows / reference.all_rows.num_rows)
        except Exception as error:  # the attacks are then inconclusive, which stops only a threshold on them
            trial = Holdout(reference.source, glance.candidate, None)
            return glance.measured(trial, whole).noting(f"No stand-in could be made. {safe_message(error)}")
        note = (
            f"The attacks are on a stand-in: the same method on {trial.seen.num_rows:,} source rows, with "
            "{:,} others as the control."
        )
    return glance.measured(trial, whole).noting(*(note.format(control.num_rows) for control in trial.controls))


def judged_rows(run: Run, label: str) -> Parts:
    """A private method may find that a range holds whole numbers, which the source has as decimals."""
    rows = shown(run, run.candidate(label))
    return rows.then(partial(_as_decimals, run.source().schema)) if run.config().private_step else rows


def require_room_for_holdout(rows: int, asked: int | None) -> None:
    if asked and 2 * asked > rows:
        raise InputError(f"evaluation.holdout can take at most half of the source, which is {rows // 2:,}.")


def _as_decimals(source: pa.Schema, part: pa.Table) -> pa.Table:
    pairs = zip(part.schema, source, strict=True)
    return part.cast(pa.schema(theirs if pa.types.is_floating(theirs.type) else own for own, theirs in pairs))


def _stand_in(method: Method, glance: Comparison, draws_a_row: float) -> Holdout:
    reference, rng = glance.reference, glance.generator("stand-in")
    source = glance.baseline
    wanted = max(min(_STAND_IN_ROWS, _STAND_IN_CELLS // source.num_columns), 2 * (reference.measures.holdout or 0))
    units = units_of(source, reference.unit)
    count = wanted * (units.max() + 1) // source.num_rows
    seen, held_out = _split(source.filter(chosen_units(units, units >= 0, count, rng)), reference)
    if held_out is None:
        return Holdout(reference.source, glance.candidate, None)
    rows = max(round(seen.num_rows * min(draws_a_row, _MOST_DRAWS_A_ROW)), 1)
    with warnings.catch_warnings(action="ignore"):  # the candidate's own fit has given them
        return Holdout(seen, method.fit_on_needs(_inputs(seen, reference), rng)(rows, rng), held_out)


def _inputs(source: pa.Table, reference: Reference) -> Inputs:
    roles = reference.unit, reference.weight
    return Inputs(source, reference.marking, None, reference.constraints, *roles, rare=reference.rare or Rare())


def _split(source: pa.Table, reference: Reference) -> tuple[pa.Table, pa.Table | None]:
    """The same whole units for every method, among those that the release is about."""
    units, eligible = units_of(source, reference.unit), _eligible(source, reference)
    available = int(np.count_nonzero(np.bincount(units[eligible])))
    count = min(reference.measures.holdout or usual_size(available), available // 2)
    if count < FEWEST_CONTROLS:
        return source, None
    is_held_out = chosen_units(units, eligible, count, reference.streams.generator("controls"))
    return source.filter(~is_held_out), source.filter(is_held_out)


def _eligible(source: pa.Table, reference: Reference) -> np.ndarray:
    if reference.condition is None:
        return np.ones(source.num_rows, dtype=bool)
    return units_meeting(reference.condition, source, reference.unit, "condition")
