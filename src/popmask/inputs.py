"""From a config's data and marking sections to tables and a marking."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.config import DataConfig, MarkingConfig
from popmask.errors import InputError, require_columns
from popmask.marking.condition import columns_in, evaluate_condition
from popmask.marking.marking import Marking, build_marking
from popmask.tables.conform import conform_target
from popmask.tables.kinds import is_text, plain
from popmask.tables.read import file_name, read_untyped, with_types
from popmask.tables.write import neutralised, with_tidy_categories


def load_source(data: DataConfig) -> pa.Table:
    table, infer = read_untyped(data.source)
    file, known = file_name(data.source), table.column_names
    for key in "columns", "identifiers", "keep", "types":
        require_columns(getattr(data, key) or [], known, f"data.{key}")
    wanted = [name for name in dict.fromkeys(data.columns or known) if name not in data.identifiers]
    if not wanted:
        raise InputError("data.identifiers leaves no column to release.")
    filtered_on = columns_in(data.where, known, "data.where") if data.where else []
    stored = table.select(list(dict.fromkeys(wanted + filtered_on)))
    table = with_types(stored, file, infer=infer, types=data.types, missing=data.missing)
    if data.where:
        table = table.filter(evaluate_condition(data.where, table, "data.where"))
        if not table.num_rows:
            raise InputError(f"data.where leaves {file} empty. Loosen the condition.")
    return with_tidy_categories(table.select(wanted), stored)


def load_companion(location: str, data: DataConfig, source: pa.Table, *, keep_index: bool) -> pa.Table:
    """A target or a release, with its text still untyped, since the source decides the types."""
    texts = [plain(column) for column in source.columns if is_text(column.type)]
    has_empty_text = any(pc.any(pc.equal(text, "")).as_py() for text in texts)
    table, _ = read_untyped(location, keep_index=keep_index, keep_empty_text=has_empty_text)
    written_as = neutralised(pa.array(source.column_names)).to_pylist()
    original_names = dict(zip(written_as, source.column_names, strict=True))
    table = table.rename_columns([original_names.get(name, name) for name in table.column_names])
    return with_types(table, file_name(location), infer=False, types={}, missing=data.missing)


def load_target(location: str, data: DataConfig, source: pa.Table) -> pa.Table:
    table = load_companion(location, data, source, keep_index=False)
    unwanted = [name for name in table.column_names if name in data.identifiers or name not in (data.columns or [name])]
    return conform_target(table.drop_columns(unwanted), source, f"The target {file_name(location)}")


def marking_for(source: pa.Table, config: MarkingConfig) -> Marking:
    return build_marking(source, config.marked, config.variables, config.inverse)


def split_rows(table: pa.Table, held_out: int, rng: np.random.Generator) -> tuple[pa.Table, pa.Table]:
    """The rest, and that many rows chosen at random."""
    order = rng.permutation(table.num_rows)
    return table.take(order[held_out:]), table.take(order[:held_out])
