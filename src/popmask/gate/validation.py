"""The suite that an input must meet before any method sees it."""

import sys

import great_expectations.expectations as gxe
import pyarrow as pa
import pyarrow.compute as pc
from great_expectations.expectations.expectation import Expectation

from popmask.errors import InputError
from popmask.gate import policy
from popmask.gate.suites import validate
from popmask.tables.parts import Parts


def validate_input(rows: Parts, role: str) -> None:
    table = rows.table() if rows.num_rows <= policy.LARGE_ROWS else pa.concat_tables(rows.map(_extreme_rows))
    demands: list[tuple[Expectation, str]] = [
        (gxe.ExpectTableRowCountToBeBetween(min_value=2), "needs at least two rows"),
        (
            gxe.ExpectTableColumnCountToBeBetween(min_value=2, max_value=None),
            "needs at least two columns. Check its separator",
        ),
    ]
    largest = sys.float_info.max
    for field in table.schema:
        if pa.types.is_floating(field.type) and table[field.name].null_count < table.num_rows:
            finite = gxe.ExpectColumnValuesToBeBetween(column=field.name, min_value=-largest, max_value=largest)
            demands.append((finite, f"has infinite values in '{field.name}'. Blank them, or filter with data.where"))
    results = validate(table, [expectation for expectation, _ in demands])
    for (_, complaint), result in zip(demands, results, strict=True):
        if result is None or not result.success:
            raise InputError(f"{role} {complaint}.")


def _extreme_rows(part: pa.Table) -> pa.Table:
    """Two rows, with each number's least and greatest value, which meet the suite only if all rows do."""
    rows = part.take([0, 0])
    for position, field in enumerate(part.schema):
        if pa.types.is_floating(field.type):
            ends = list(pc.min_max(part[position]).as_py().values())
            rows = rows.set_column(position, field, pa.array(ends, field.type))
    return rows
