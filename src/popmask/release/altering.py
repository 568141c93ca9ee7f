"""A run's candidates that alter rows. Which record came from which stays in the work folder."""

import warnings

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from popmask.evaluation.alteration import Alteration
from popmask.findings import Finding
from popmask.inputs import load_substitutes
from popmask.labelled.classes import labels_of
from popmask.labelled.spec import Labelling
from popmask.labelled.windows import channels_of, folded, records_of, rows_of
from popmask.methods.altering import Alterer
from popmask.methods.contract import Inputs
from popmask.methods.substitutes import with_substitutes
from popmask.release.store import Run
from popmask.storage.places import owner_only, read_bytes, write_text
from popmask.tables.arrays import is_array, without_arrays
from popmask.tables.parts import Parts

_FINDINGS = TypeAdapter(list[Finding])


def labelling_of(run: Run) -> Labelling:
    return run.config().labelling.spelt_as(run.source().schema.names)


def shown(run: Run, rows: Parts) -> Parts:
    """The columns that source and release share, and that the gate's statistics can read."""
    if not (run.config().labelling.named or any(map(is_array, rows.schema.types))):
        return rows
    names = labelling_of(run).released_among(without_arrays(run.source().schema.empty_table()).column_names)
    return rows.then(lambda part: part.select([name for name in names if name in part.column_names]))


def take_in_substitutes(run: Run) -> None:
    config = run.config()
    for label, method in config.candidates.items():
        if isinstance(method, Alterer) and (file := method.substitutes_file):
            run.put_table(f"substitutes-{label}", load_substitutes(file, config.data, run.source().schema))


def require_records(run: Run) -> int:
    """That the labels and windows can be used. Gives the number of rows that a release will have."""
    labelling, source = labelling_of(run), run.source().table()
    labelling.require_among(source.column_names)
    labels_of(records := records_of(source, labelling), labelling)
    channels = channels_of(source.schema, labelling)
    return int(records.num_rows * (records[channels[0]].type.list_size if channels else 1))


def altered_rows(run: Run, label: str, method: Alterer, rng: np.random.Generator) -> pa.Table:
    """In random order."""
    labelling = labelling_of(run)
    file = run.table(f"substitutes-{label}") if run.has_table(f"substitutes-{label}") else None
    inputs = Inputs(records_of(run.source().table(), labelling))
    altered = method.alter(with_substitutes(method, inputs, file, rng), rng)
    run.put_table(f"origins-{label}", pa.table({"origin": (order := rng.permutation(altered.records.num_rows))}))
    write_text(run.work / f"findings-{label}.json", _FINDINGS.dump_json(altered.findings).decode())
    if altered.model is not None:
        with owner_only(run.protector_file(label)) as path:
            path.write_bytes(altered.model)
    return rows_of(altered.records.take(order), labelling)


def findings_of(run: Run, label: str) -> list[Finding]:
    return _FINDINGS.validate_json(read_bytes(run.work / f"findings-{label}.json"))


def alteration_of(run: Run, label: str) -> Alteration | None:
    """Read back from the candidate's file."""
    method, labelling = run.config().candidates[label], labelling_of(run)
    if not isinstance(method, Alterer):
        return None
    with warnings.catch_warnings(action="ignore"):  # validation has given them
        original = records_of(run.source().table(), labelling).take(run.table(f"origins-{label}")[0])
    released, probed = folded(run.candidate(label).table(), original, labelling), run.record().candidate(label).probing
    return Alteration(original, released, labelling, run.streams(), method.attacked_width, probed)
