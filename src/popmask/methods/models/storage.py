"""model.parquet: a masked population as one row of arrays, described by JSON in the file's metadata.

Recipients read it by docs/model-format.md.
"""

import base64
import json
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from popmask.core.errors import InputError
from popmask.core.storage.locations import Location, read_bytes
from popmask.marking.build import described_marking
from popmask.marking.equations import formula_equations
from popmask.marking.marking import Marking
from popmask.marking.spec import MarkingSpec
from popmask.marking.strata import FirstMet
from popmask.marking.system import as_matrix
from popmask.methods.models.cart import Cart, Step
from popmask.methods.models.cells import Cells
from popmask.methods.models.population import MaskedPopulation
from popmask.methods.models.tree import Tree
from popmask.tables.encode import Decoder
from popmask.tables.precision import Grid

MODEL = "model.parquet"
FORMAT_VERSION = 1
_KEY = b"popmask.model"
_PROBE_ROWS = 500


def no_model(release: str) -> InputError:
    return InputError(
        f"{release} has no {MODEL}. Only the population method publishes one, with publish.disclose_marking."
    )


def model_in(release: Path) -> Path:
    path = release / MODEL if release.is_dir() else release
    if release.is_dir() and not path.exists():
        raise no_model(str(release))
    if not path.exists():
        raise InputError(f"{release} does not exist. Check the path.")
    return path


def save_population(population: MaskedPopulation, path: Path, rng: np.random.Generator) -> None:
    marking = population.marking
    arrays: dict[str, Any] = {"cell_sizes": population.cell_sizes}
    # A numerical inverse starts from quantiles of its inputs. The source's would help to undo the masking,
    # so the stored marking is rebuilt from rows that the model itself draws.
    probe = _defined_rows(population(_PROBE_ROWS, rng), marking)
    for name in _inputs(marking.spec, marking.schema.names):
        arrays[f"probe/{name}"] = probe[name].combine_chunks()
    for group, model in enumerate(population.models):
        for turn, step in enumerate(model.steps):
            parts = {**asdict(step.tree), **vars(step.cells), **{f"ranking{n}": r for n, r in enumerate(step.rankings)}}
            if step.decoder.levels is not None:
                parts["levels"] = step.decoder.levels
            arrays |= {f"{group}/{turn}/{name}": array for name, array in parts.items()}
    description = {
        "format_version": FORMAT_VERSION,
        "schema": _schema_text(marking.schema),
        "marking": marking.spec.model_dump(exclude_defaults=True),
        "weight": marking.weight,
        "skips": {name: flag.conditions for name, flag in marking.derived.items() if isinstance(flag, FirstMet)},
        "total_weight": population.total_weight,
        "grids": {name: grid and asdict(grid) for system in marking.systems for name, grid in system.grids.items()},
        "groups": [
            {
                "schema": _schema_text(model.schema),
                "steps": [
                    [step.decoder.field.name, step.decoder.grid and asdict(step.decoder.grid)] for step in model.steps
                ],
            }
            for model in population.models
        ],
    }
    row = {name: pa.ListArray.from_arrays([0, len(array)], pa.array(array)) for name, array in arrays.items()}
    table = pa.table(row, metadata={_KEY: json.dumps(description)})
    pq.write_table(table, path, compression="zstd", write_page_checksum=True)


def load_population(path: Location) -> MaskedPopulation:
    return population_from(read_bytes(path), str(path))


def population_from(content: bytes, title: str) -> MaskedPopulation:
    """The model in a file's bytes. `title` names the file in messages."""
    try:
        table = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
        description = json.loads(table.schema.metadata[_KEY])
        if description["format_version"] > FORMAT_VERSION:
            raise InputError(f"{title} has a newer format than this popmask reads. Upgrade popmask.")
        arrays = {name: table[name][0].values for name in table.column_names}
        sizes = arrays["cell_sizes"].to_numpy()
        models = [_cart(group, described, arrays, len(sizes)) for group, described in enumerate(description["groups"])]
        population = MaskedPopulation(_marking(description, arrays), sizes, models, description.get("total_weight", 0))
        population(1, np.random.default_rng(0))
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{title} is damaged, or is not a popmask model. Download it again.") from None
    return population


def _cart(group: int, described: dict[str, Any], arrays: dict[str, pa.Array], strata: int) -> Cart:
    schema, steps = _schema_from(described["schema"]), list[Step]()
    for turn, (name, grid) in enumerate(described["steps"]):
        stored = {key.split("/")[2]: array for key, array in arrays.items() if key.startswith(f"{group}/{turn}/")}
        cells = Cells(stored["low"].to_numpy(), stored["high"].to_numpy())
        tree = Tree(*(stored[part.name].to_numpy() for part in fields(Tree)))
        if not tree.is_sound(turn, len(cells)) or len(tree.roots) != strata:
            raise ValueError
        field = schema.field(name)
        decoder = Decoder(field, stored.get("levels"), grid and Grid(**grid))
        steps.append(Step(decoder, cells, tree, [stored[f"ranking{number}"].to_numpy() for number in range(turn)]))
    return Cart(schema, steps)


def _marking(description: dict[str, Any], arrays: dict[str, pa.Array]) -> Marking:
    schema = _schema_from(description["schema"])
    probe = {key.removeprefix("probe/"): array for key, array in arrays.items() if key.startswith("probe/")}
    rows = max(map(len, probe.values()), default=0)
    table = pa.table([probe.get(field.name, pa.nulls(rows, field.type)) for field in schema], schema)
    marking = described_marking(table, MarkingSpec(**description["marking"]), is_stored=True)
    flags = {name: FirstMet(tuple(conditions)) for name, conditions in description.get("skips", {}).items()}
    marking = marking.deriving({**marking.derived, **flags})
    grids = {name: grid and Grid(**grid) for name, grid in description["grids"].items()}
    systems = [replace(system, grids={name: grids[name] for name in system.grids}) for system in marking.systems]
    return replace(marking, systems=tuple(systems), weight=description.get("weight"))


def _inputs(spec: MarkingSpec, columns: list[str]) -> list[str]:
    equations = formula_equations(spec.variables, spec.inverse, columns)
    return [*(spec.columns or []), *(name for system in equations for name in system.inputs)]


def _defined_rows(rows: pa.Table, marking: Marking) -> pa.Table:
    """The rows in which rounding has not left a variable undefined."""
    for system in marking.systems:
        is_defined = np.isfinite(system.equations.compute(as_matrix(rows, system.inputs))).all(axis=1)
        rows = rows.filter(is_defined | system.lacks_input(rows))
    return rows


def _schema_text(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def _schema_from(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))
