"""The evaluation of a release that any tool may have made."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError, quoted
from popmask.evaluation.analyses import require_suitable
from popmask.evaluation.attacks import Holdout, require_unseen
from popmask.evaluation.figures import Evaluation
from popmask.evaluation.measuring import Subject, measure
from popmask.evaluation.reidentification import reidentification
from popmask.evaluation.spec import EvaluationSpec
from popmask.marking.marking import Marking
from popmask.metrics.identifiers import identifier_columns
from popmask.tables.conform import conform
from popmask.tables.frames import require_finite, require_moderate
from popmask.tables.hashes import value_hashes
from popmask.tables.kinds import plain
from popmask.tables.parts import Parts


def evaluate_release(
    original: pa.Table,
    released: pa.Table,
    held_out: pa.Table | None,
    spec: EvaluationSpec,
    rng: np.random.Generator,
    marking: Marking | None = None,
    unit: str | None = None,
    weight: str | None = None,
    fresh_ids: Collection[str] = (),
) -> Evaluation:
    """Evaluate on the columns that both tables have, less identifiers, whose new values would hide every copy."""
    shared = [name for name in original.column_names if name in released.column_names or name == unit]
    asked = spec.spelt_as(original.column_names)
    named = {*asked.keys, *asked.sensitive, *asked.regression_columns, asked.label}
    suspects = {*identifier_columns(original.select(shared)), *fresh_ids} - {*named, unit}
    identifiers = [name for name in shared if name in suspects]
    names = [name for name in shared if name not in (*identifiers, unit, weight)]
    if not names or not released.num_rows:
        raise InputError("The release has no rows, or none of the original's columns but identifiers.")
    if lacking := [name for name in original.column_names if name in named and name not in names]:
        raise InputError(f"The release lacks {quoted(lacking)}, which the evaluation names.")
    notes = [_identifier_note(name, original, released) for name in identifiers]
    if apart := [name for name in (*original.column_names, *released.column_names) if name not in shared]:
        notes.append(f"Only one of the tables has {quoted(apart)}, so no measure sees it.")
    if weight:
        notes.append(f"Only the risks of re-identification are weighted, and no other measure sees '{weight}'.")
    if held_out is None:
        notes.append("The attacks need real rows that the release was not made from: give --holdout, or holdout=.")
    seen = original.select([*names, *[unit] * bool(unit)])
    require_suitable(asked, seen)
    if held_out is not None:
        kept = [name for name in seen.column_names if name in held_out.column_names]
        held_out = conform(held_out.select(kept), seen, "The hold-out")
        require_unseen(held_out.select(names), seen.select(names))
    rows = conform(released.select(names), seen.select(names), "The release")
    for role, table in ("The original", seen), ("The release", rows), ("The hold-out", held_out):
        if table is not None:
            require_finite(table, role)
            require_moderate(table, role)
    holdout = Holdout(seen, rows, held_out)
    found = measure(seen, rows, Parts.of(rows), holdout, Subject(names, marking, unit), asked, rng).noting(*notes)
    return found.adding(reidentification(original, released, asked.keys, weight, unit)) if asked.keys else found


def _identifier_note(name: str, original: pa.Table, released: pa.Table) -> str:
    real, given = (value_hashes(plain(table[name]).drop_null().cast(pa.string())) for table in (original, released))
    return (
        f"'{name}' looks like an identifier, so no measure sees it. "
        f"{np.isin(given, real).sum() / released.num_rows:.0%} of the released rows hold one of the original's values."
    )
