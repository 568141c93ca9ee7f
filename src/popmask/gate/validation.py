"""The suite that an input must meet before any method sees it."""

import sys

import great_expectations.expectations as gxe
import pyarrow as pa
from great_expectations.expectations.expectation import Expectation

from popmask.errors import InputError
from popmask.gate.suites import validate


def validate_input(table: pa.Table, role: str) -> None:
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
