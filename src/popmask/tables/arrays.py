"""Columns whose cells are arrays of numbers of one shape, such as embeddings and images, as nested fixed-size lists."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError


def is_array(arrow_type: pa.DataType) -> bool:
    lists = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(arrow_type) for test in lists) or isinstance(arrow_type, pa.FixedShapeTensorType)


def without_arrays(table: pa.Table) -> pa.Table:
    return table.select([field.name for field in table.schema if not is_array(field.type)])


def to_tensor(column: pa.ChunkedArray, place: str = "A column") -> np.ndarray:
    """With a leading axis of rows."""
    values, shape = column.combine_chunks(), [len(column)]
    if isinstance(values.type, pa.FixedShapeTensorType) and not values.null_count:
        values = from_tensor(values.to_numpy_ndarray())
    while is_array(values.type) and not values.null_count:
        lengths = np.asarray(pc.list_value_length(values))
        if (is_odd := lengths != lengths[:1]).any():
            row = is_odd.argmax() * len(column) // len(lengths) + 1
            raise InputError(f"{place}, row {row}: the array is not of the first row's length. Pad or cut them alike.")
        shape.append(int(lengths.max(initial=0)))
        values = values.flatten()
    is_numeric = any(test(values.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean))
    if not is_numeric or values.null_count or not len(values) or not np.isfinite(np.asarray(values)).all():
        raise InputError(f"{place} must hold arrays of finite numbers, with no gaps.")
    return np.asarray(values).reshape(shape)


def from_tensor(tensor: np.ndarray) -> pa.Array:
    values = pa.array(tensor.ravel())
    for length in reversed(tensor.shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, length)
    return values


def digests(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text that stands for each array, whichever type of number it was saved with."""
    rows = to_tensor(column).astype(np.float32) if len(column) else ()
    return pa.chunked_array([["#" + hashlib.blake2b(row.tobytes(), digest_size=12).hexdigest() for row in rows]], "str")


def with_digests(table: pa.Table) -> pa.Table:
    columns = [digests(column) if is_array(column.type) else column for column in table.columns]
    return pa.table(columns, table.column_names)


def values_per_row(table: pa.Table) -> int:
    return sum(to_tensor(column[:1]).size if is_array(column.type) else 1 for column in table.columns)
