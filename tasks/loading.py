"""From a run's reference to the objects that the library works on, and back."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import pyarrow as pa

from popmask.errors import PopmaskWarning
from popmask.gate.comparison import Comparison
from popmask.gate.reference import Reference
from popmask.marking.build import build_marking
from popmask.release.store import Run
from popmask.storage.places import names_in, read_parquet, write_text


@lru_cache(maxsize=1)
def reference_of(run: Run) -> Reference:
    """Kept, since proving a marking and studying a target are slow. It is the same in whichever process makes it."""
    return reference_on(run, run.rows_to_protect())


def reference_on(run: Run, source: pa.Table) -> Reference:
    config = run.config()
    marking = build_marking(source, config.marking, config.data.weight, config.data.unit) if config.marking else None
    target = run.table("shuffled-target") if config.data.target and not marking else None
    return Reference(source, run.streams(), marking, target, config.gate)


def comparison_of(run: Run, label: str, reference: Reference) -> Comparison:
    """Read back from the file, so that the rows are judged exactly as they would be published."""
    folds = run.table(f"folds-{label}")["fold"].to_numpy() if run.has_table(f"folds-{label}") else None
    return Comparison(reference, read_parquet(run.candidate_file(label)), folds)


@contextmanager
def keeping_warnings(run: Run, stage: str) -> Iterator[None]:
    """Keep the library's warnings for the private report, in a file of their own: the stage may run on another host."""
    with warnings.catch_warnings(record=True, action="always", category=PopmaskWarning) as caught:
        try:
            yield
        finally:
            if raised := [str(warning.message) for warning in caught if warning.category is PopmaskWarning]:
                write_text(run.work / "warnings" / stage, json.dumps(raised))


def record_warnings(run: Run, *more: str) -> None:
    """Add those that were kept, and these, to the record."""
    folder = run.work / "warnings"
    files = [folder / name for name in names_in(folder) if not name.startswith(".")]
    kept = [warning for file in files for warning in json.loads(file.read_bytes())]
    with run.editing() as record:
        record.warnings = list(dict.fromkeys([*record.warnings, *kept, *more]))
