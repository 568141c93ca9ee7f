"""From a config's data section to tables."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.config import DataConfig
from popmask.errors import InputError, require_columns, warn
from popmask.marking.condition import columns_in, evaluate_condition
from popmask.metrics.features import row_keys
from popmask.populations import generate
from popmask.tables.conform import conform_target
from popmask.tables.encode import encode_together
from popmask.tables.frames import require_finite
from popmask.tables.kinds import blank, is_text, kind_of, plain, replace_column, to_numbers
from popmask.tables.read import file_name, read_untyped, with_types
from popmask.tables.write import neutralised, with_tidy_categories

_BEYOND_CHANCE = 1e-6
_RANGES_BEYOND = 3
_FEW = 0.1


def load_source(data: DataConfig, rng: np.random.Generator | None = None) -> pa.Table:
    return load_source_and_file(data, rng)[0]


def load_source_and_file(data: DataConfig, rng: np.random.Generator | None) -> tuple[pa.Table, pa.Table]:
    """The source, and the same rows as they are stored, with every column. `rng` is for a generated source."""
    if isinstance(data.source, str):
        table, infer = read_untyped(data.source)
    else:
        drawn = data.source
        table, infer = generate(drawn.population, drawn.rows, drawn.options, np.random.default_rng(rng)), False
    file, known = data.title, table.column_names
    for key in "columns", "identifiers", "keep", "types":
        require_columns(getattr(data, key) or [], known, f"data.{key}")
    roles = {key: name for key in ("weight", "unit") if (name := getattr(data, key))}
    for key, name in roles.items():
        require_columns([name], known, f"data.{key}")
    # Masking needs the unit, so one that is listed as an identifier is dropped only on publication.
    chosen = dict.fromkeys([*(data.columns or known), *roles.values()])
    wanted = [name for name in chosen if name not in data.identifiers or name == data.unit]
    if not wanted:
        raise InputError("data.identifiers leaves no column to release.")
    filtered_on = columns_in(data.where, known, "data.where") if data.where else []
    stored = table.select(list(dict.fromkeys(wanted + filtered_on)))
    typed = with_types(stored, file, infer=infer, types=data.types, missing=data.missing)
    if data.where:
        meets = evaluate_condition(data.where, typed, "data.where")
        typed, table = typed.filter(meets), table.filter(meets)
        if not typed.num_rows:
            raise InputError(f"data.where leaves {file} empty. Loosen the condition.")
    return with_tidy_categories(typed.select(wanted), stored), table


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
    left_out = [name for name in table.column_names if name not in source.column_names]
    unwanted = [name for name in left_out if data.columns or name in data.identifiers]
    return accepted_target(table.drop_columns(unwanted), source, f"The target {file_name(location)}")


def accepted_target(target: pa.Table, source: pa.Table, role: str) -> pa.Table:
    """The target with the source's types, unless it is plainly not a masked sample."""
    target = conform_target(target, source, role)
    require_finite(target, role)
    target = _without_wild_values(target, source, role)
    known, given = (row_keys(table.values) for table in encode_together(source, target))
    # By Good and Turing, this is how often a fresh record would match one of the source's.
    matching = 1 - (np.unique(known, return_counts=True)[1] == 1).sum() / max(len(known), 1)
    if matching ** len(np.unique(given)) < _BEYOND_CHANCE and np.isin(given, known).all():
        raise InputError(f"{role} is a subset of the source, so it is not masked. Give a sample of masked rows.")
    return target


def _without_wild_values(target: pa.Table, source: pa.Table, role: str) -> pa.Table:
    """One mistyped value would set a small target's whole covariance."""
    for field in source.schema:
        known = to_numbers(source[field.name].drop_null()) if kind_of(field).is_quantity else np.empty(0)
        if len(known) and (reach := _RANGES_BEYOND * np.ptp(known)):
            values = to_numbers(target[field.name])
            is_wild = (values < known.min() - reach) | (values > known.max() + reach)
            found = f"{role}, column '{field.name}': {is_wild.sum():,} value(s) lie far outside the source's range"
            if is_wild.sum() > _FEW * len(is_wild):
                warn(f"{found}. Check its units.")
            elif is_wild.any():
                warn(f"{found}, so count as missing. The first is in row {is_wild.argmax() + 1}.")
                target = replace_column(target, field.name, blank(target[field.name], is_wild))
    return target


def split_rows(table: pa.Table, held_out: int, rng: np.random.Generator) -> tuple[pa.Table, pa.Table]:
    """The rest, and that many rows chosen at random."""
    order = rng.permutation(table.num_rows)
    return table.take(order[held_out:]), table.take(order[:held_out])
