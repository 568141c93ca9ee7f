"""From a run's reference to the objects that the library works on."""

import pyarrow.parquet as pq

from popmask.gate.comparison import Comparison
from popmask.gate.reference import Reference
from popmask.marking.build import build_marking
from popmask.release.store import Run


def reference_of(run: Run) -> Reference:
    config, source = run.config(), run.table("source")
    marking = build_marking(source, config.marking, config.data.weight, config.data.unit) if config.marking else None
    target = run.table("held-out-target") if run.has_table("held-out-target") else None
    return Reference(source, run.streams(), marking, target, config.gate)


def comparison_of(run: Run, label: str, reference: Reference) -> Comparison:
    """Read back from the file, so that the rows are judged exactly as they would be published."""
    return Comparison(reference, pq.read_table(run.candidate_file(label)))
