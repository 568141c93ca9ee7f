"""From a run's reference to the objects that the library works on, and back."""

import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError, PopmaskWarning
from popmask.core.findings import taking_notes
from popmask.core.storage.arrow import read_arrow, write_arrow
from popmask.core.storage.locations import Location, names_in, write_text
from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.overrides import Overrides
from popmask.gate.reference import Reference, can_be_sampled, sample_positions
from popmask.marking.build import build_marking, confirmed_marking
from popmask.marking.constraints import units_meeting
from popmask.marking.marking import Marking
from popmask.methods.alteration.sdc.base import Control
from popmask.release.altering import aligned, alteration_of, shown
from popmask.release.ingest import rare_in
from popmask.release.store import Run
from popmask.release.trials import judged_rows
from popmask.tables.parts import Parts


@lru_cache(maxsize=1)
def reference_of(run: Run) -> Reference:
    """Kept, since proving a marking and studying a target are slow. It is the same in whichever process makes it."""
    return reference_on(run, shown(run, run.rows_to_protect()))


def reference_on(run: Run, rows: Parts) -> Reference:
    config, streams = run.config(), run.streams()

    def marking_on(table: pa.Table, positions: np.ndarray | None = None) -> Marking | None:
        data, spec, fewest = config.data, config.marking, config.gate.min_stratum
        return build_marking(table, spec, data.weight, data.unit, positions, min_stratum=fewest) if spec else None

    reference_to = partial(
        Reference,
        streams=streams,
        limits=config.gate,
        measures=config.evaluation.spelt_as(rows.schema.names),
        constraints=config.constraints,
        condition=config.condition,
        unit=config.data.unit,
        weight=config.data.weight,
        private_step=config.private_step,
        overrides=Overrides(config.data.identifiers, config.data.keep),
        rare=rare_in(run),
    )
    if config.condition is not None:
        rows = Parts.of(
            rows.table().filter(units_meeting(config.condition, rows.table(), config.data.unit, "condition"))
        )
    target = run.table("shuffled-target") if config.data.target and not config.marking else None
    if rows.num_rows > policy.LARGE_ROWS and target is None and config.data.unit is None:
        positions = sample_positions(rows.num_rows, streams)
        marking = marking_on(sample := rows.take(positions), positions)
        if can_be_sampled(rows, marking):
            marking = marking and confirmed_marking(marking, rows, config.gate.min_stratum)
            return reference_to(sample, marking=marking, whole=rows)
        if config.engine == "dask":
            raise InputError(
                f"marking.within makes more than {policy.MOST_SAMPLED_STRATA} strata, the limit for engine: dask. "
                "Merge levels, or leave engine out."
            )
    return reference_to(source := rows.table(), marking=marking_on(source), target=target)


def comparison_of(run: Run, label: str, reference: Reference) -> Comparison:
    """Read back from the file, so that the rows are judged exactly as they would be published."""
    folds = run.table(f"folds-{label}")["fold"].to_numpy() if run.has_table(f"folds-{label}") else None
    (reference, rows), made = _side_by_side(run, label, reference), run.record().candidate(label)
    rows = rows if reference.whole is None else _decoded(rows, run.work / f"rows-{label}")
    return Comparison(reference, rows, folds, made.evaluation, made.account, alteration_of(run, label))


def _decoded(rows: Parts, folder: Location) -> Parts:
    """The checks pass over the rows several times, and Arrow files are far quicker to read than Parquet."""
    files = [folder / f"{number}.arrow" for number in range(len(rows))]
    for _ in rows.map(partial(write_arrow, is_durable=False), files):
        pass
    return replace(rows, loaders=[partial(read_arrow, file) for file in files])


def glance_at(run: Run, label: str, reference: Reference) -> Comparison:
    """Enough for an error or a picture. A large candidate's first rows are a sample, since its order is random."""
    if reference.whole is None:
        return comparison_of(run, label, reference)
    reference, rows = _side_by_side(run, label, reference)
    return Comparison(reference, rows.head(policy.SAMPLE_ROWS))


def _side_by_side(run: Run, label: str, reference: Reference) -> tuple[Reference, Parts]:
    rows = judged_rows(run, label)
    return aligned(reference, rows) if isinstance(run.config().candidates[label], Control) else (reference, rows)


@contextmanager
def keeping_warnings(run: Run, stage: str) -> Iterator[None]:
    """Keep the library's warnings and notes for the private report, in a file: the stage may run on another host."""
    with (
        warnings.catch_warnings(record=True, action="always", category=PopmaskWarning) as caught,
        taking_notes() as notes,
    ):
        try:
            yield
        finally:
            raised = [str(warning.message) for warning in caught if warning.category is PopmaskWarning]
            for folder, messages in ("warnings", raised), ("notes", notes):
                if messages:
                    write_text(run.work / folder / stage, json.dumps(messages))


def record_warnings(run: Run, *more: str, notes: Sequence[str] = ()) -> None:
    """Add the warnings and notes that were kept, and these, to the record."""
    with run.editing() as record:
        record.warnings = list(dict.fromkeys([*record.warnings, *_kept(run.work / "warnings"), *more]))
        record.findings = list(dict.fromkeys([*(record.findings or ()), *_kept(run.work / "notes"), *notes])) or None


def _kept(folder: Location) -> list[str]:
    files = [folder / name for name in names_in(folder) if not name.startswith(".")]
    return [message for file in files for message in json.loads(file.read_bytes())]
