"""A published popmask model as a population."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from popmask.models.storage import load_population, model_in


def published(rows: int, rng: np.random.Generator, path: str) -> pa.Table:
    return load_population(model_in(Path(path)))(rows, rng)
