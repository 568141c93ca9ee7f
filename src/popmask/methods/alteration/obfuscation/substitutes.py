"""Where the substitutes of pass come from: the source, a file, or a synthesizer."""

from typing import Any

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.gate.checks import NEW_ROWS
from popmask.methods.alteration.labels import Labelling
from popmask.methods.alteration.windows import records_of
from popmask.methods.base import Inputs
from popmask.tables.arrays import is_array, to_tensor, with_digests, without_arrays
from popmask.tables.conform import column_difference, conform
from popmask.tables.hashes import row_hashes
from popmask.tables.names import all_spelt_as
from popmask.tables.rare import Rare, rare_labels

_MOST_OF_THE_SOURCE, _RARE = 0.5, 5


def substitutes_for(
    inputs: Inputs, labelling: Labelling, origin: str | dict[str, Any] | None, pool: int, rng: np.random.Generator
) -> pa.Table:
    """`origin` is source, a file whose rows the inputs hold, or a synthesizer as a config lists it."""
    released = inputs.source.select(labelling.released_among(inputs.source.column_names))
    if origin == "source":
        return released
    if isinstance(origin, str):
        return _from_file(inputs.auxiliary, released, labelling)
    people = [inputs.source[labelling.group]] if labelling.group in inputs.source.column_names else []
    rare = Rare(rare_labels(released, people)) if people else inputs.rare
    return _synthetic(origin or "cart", pool, released, rare, rng)


def _synthetic(entry: object, pool: int, released: pa.Table, rare: Rare, rng: np.random.Generator) -> pa.Table:
    from popmask.methods.registry import method_from

    if without_arrays(released).num_columns < released.num_columns:
        raise InputError(
            "pass: no synthesizer makes arrays or windows, so the substitutes will be real records. Set substitutes "
            "to a file of public or consenting ones, or to source, which publishes records of the source."
        )
    synthesizer = method_from(entry)
    if synthesizer.needs or NEW_ROWS not in synthesizer.guarantees:
        raise InputError(
            f"pass: {synthesizer.label} cannot make substitutes here. Use cart, or give its rows as a file."
        )
    drawn = synthesizer.sampler(Inputs(released, rare=rare), rng)(max(pool, released.num_rows), rng)
    # A saved model outlives any gate that could compare its substitutes with these records, so copies go now.
    hashes, counts = np.unique(row_hashes(released), return_counts=True)
    drawn = drawn.filter(~np.isin(row_hashes(drawn), hashes[counts == 1]))
    if not drawn.num_rows:
        raise InputError(
            f"pass: {synthesizer.label} made nothing but copies of the source. Give a file of substitutes."
        )
    return drawn


def _from_file(rows: pa.Table, released: pa.Table, labelling: Labelling) -> pa.Table:
    rows = rows.rename_columns(all_spelt_as(rows.column_names, [*released.column_names, *labelling.named]))
    rows = rows.select([name for name in rows.column_names if name in (*released.column_names, *labelling.named)])
    cutting = labelling.windows.columns if labelling.windows else []
    if lacking := [name for name in (*released.column_names, *cutting) if name not in rows.column_names]:
        raise InputError(f"The substitutes lack the column '{lacking[0]}'. They need the features and useful labels.")
    records = records_of(rows, labelling).select(released.column_names)
    if column_difference(without_arrays(released), without_arrays(records)):
        raise InputError("The substitutes must hold arrays in the same columns as the source.")
    columns = conform(without_arrays(records), without_arrays(released), "The substitutes")
    for name in (field.name for field in released.schema if is_array(field.type)):
        if to_tensor(records[name][:1]).shape != to_tensor(released[name][:1]).shape:
            raise InputError(f"The substitutes' windows or arrays in '{name}' are not of the source's length.")
        columns = columns.append_column(name, records[name])
    return _apart_from(columns.select(released.column_names), released)


def _apart_from(substitutes: pa.Table, source: pa.Table) -> pa.Table:
    """Without those that equal a unique source record, which would be published whole."""
    theirs, own = (row_hashes(with_digests(table)) for table in (substitutes, source))
    hashes, counts = np.unique(own, return_counts=True)
    is_copy = np.isin(theirs, hashes[counts == 1])
    # A coarse table's common rows are in any sample of the population, so only rare ones are a sign.
    if is_copy.all() or counts[(counts <= _RARE) & np.isin(hashes, theirs)].sum() > _MOST_OF_THE_SOURCE * len(own):
        raise InputError("The substitutes are records of the source. To publish those, set substitutes: source.")
    return substitutes.filter(~is_copy)
