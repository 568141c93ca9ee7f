"""From a run's reference to the objects that the library works on, and back."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import pyarrow.parquet as pq

from popmask.errors import PopmaskWarning
from popmask.gate.comparison import Comparison
from popmask.gate.reference import Reference
from popmask.marking.build import build_marking
from popmask.release.store import Run


@lru_cache(maxsize=1)
def reference_of(run: Run) -> Reference:
    """Kept, since proving a marking and studying a target are slow. It is the same in whichever process makes it."""
    config, source = run.config(), run.table("source")
    marking = build_marking(source, config.marking, config.data.weight, config.data.unit) if config.marking else None
    target = run.table("target") if config.data.target and not marking else None
    return Reference(source, run.streams(), marking, target, config.gate)


def comparison_of(run: Run, label: str, reference: Reference) -> Comparison:
    """Read back from the file, so that the rows are judged exactly as they would be published."""
    folds = run.table(f"folds-{label}")["fold"].to_numpy() if run.has_table(f"folds-{label}") else None
    return Comparison(reference, pq.read_table(run.candidate_file(label)), folds)


@contextmanager
def recording_warnings(run: Run) -> Iterator[None]:
    """Keep the library's warnings for the private report."""
    with warnings.catch_warnings(record=True, action="always", category=PopmaskWarning) as caught:
        try:
            yield
        finally:
            raised = [str(warning.message) for warning in caught if warning.category is PopmaskWarning]
            with run.editing() as record:
                record.warnings = list(dict.fromkeys([*record.warnings, *raised]))
