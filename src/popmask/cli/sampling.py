"""The sample command: rows from a published model, a batch at a time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

from popmask.cli.output import Output
from popmask.core import limits
from popmask.core.errors import InputError
from popmask.core.storage.locations import owner_only
from popmask.marking.weights import total_weight, with_total
from popmask.methods.models.storage import load_population, model_in
from popmask.release.manifest import MANIFEST, read_manifest
from popmask.tables.parts import Parts
from popmask.tables.write import write_csv, write_parquet

_BATCH_ROWS = 200_000
_WRITERS = {".parquet": write_parquet, ".csv": write_csv}


def write_sample(release: Path, rows: int, file: Path, seed: int | None, output: Output) -> None:
    if rows > limits.ROWS:
        raise InputError(f"--rows: the limit is {limits.ROWS:,}.")
    if file.suffix.lower() not in _WRITERS:
        raise InputError(f"--output must end in .parquet or .csv, which {file.name} does not.")
    if file.exists():
        raise InputError(f"{file} exists already. Choose another name.")
    if not file.parent.is_dir():
        raise InputError(f"{file.parent} is not a folder.")
    model = model_in(release)
    population, entropy = load_population(model), np.random.SeedSequence(seed).entropy
    has_manifest = (model.parent / MANIFEST).exists()
    if has_manifest and not any(resource.describes(model) for resource in read_manifest(model.parent).resources):
        raise InputError(f"{model} is damaged: it does not match its manifest. Download it again.")

    def batches() -> Iterator[pa.Table]:
        """The same on every call. The next batch is drawn while this one is used."""
        rng = np.random.default_rng(entropy)
        with ThreadPoolExecutor(1) as pool:
            drawing = pool.submit(population, min(_BATCH_ROWS, rows), rng)
            for done in range(_BATCH_ROWS, rows, _BATCH_ROWS):
                batch, drawing = drawing.result(), pool.submit(population, min(_BATCH_ROWS, rows - done), rng)
                output.progress(f"Drawing rows: {done:,} of {rows:,}")
                yield batch
            yield drawing.result()

    drawn = batches()
    if weight := population.marking.weight:  # one factor serves every batch, so a first pass adds their weights up
        total = sum(total_weight(Parts.single(batch), weight) for batch in batches())
        drawn = (with_total(batch, weight, population.total_weight, total) for batch in drawn)
    with owner_only(file) as draft:
        _WRITERS[file.suffix.lower()](drawn, draft)
    file.chmod(0o644)
    output.facts |= {"rows": rows, "output": file}
    output.say(f"Wrote {rows:,} rows to {file}.")
