"""From a run's reference to the objects that the library works on."""

import pyarrow.parquet as pq

from popmask.gate.comparison import Comparison, Reference
from popmask.inputs import marking_for
from popmask.release.store import Run


def reference_of(run: Run) -> Reference:
    config, source = run.config(), run.table("source")
    if config.marking is None:
        return Reference(source, run.streams(), target=run.table("held-out-target"), limits=config.gate)
    return Reference(source, run.streams(), marking_for(source, config.marking), limits=config.gate)


def comparison_of(run: Run, label: str, reference: Reference) -> Comparison:
    """Read back from the file, so that the rows are judged exactly as they would be published."""
    return Comparison(reference, pq.read_table(run.candidate_file(label)))
