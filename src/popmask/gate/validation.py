"""The suite that an input must meet before any method sees it."""

import sys

import great_expectations.expectations as gxe
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from great_expectations.expectations.expectation import Expectation

from popmask.core.errors import InputError
from popmask.gate.suites import validate
from popmask.tables.parts import Parts


def validate_input(rows: Parts, role: str) -> None:
    """The suite sees a profile, with a row for each column, so that its cost does not grow with the table."""
    names = rows.schema.names
    largest = np.max(list(rows.map(_largest_numbers)), axis=0)
    profile = pa.table({"rows": [rows.num_rows] * len(names), "largest": largest})
    demands: list[tuple[Expectation, str]] = [
        (gxe.ExpectColumnValuesToBeBetween(column="rows", min_value=2), "needs at least two rows"),
        (gxe.ExpectTableRowCountToBeBetween(min_value=2), "needs at least two columns. Check data.separator"),
        (
            gxe.ExpectColumnValuesToBeBetween(column="largest", max_value=sys.float_info.max),
            f"has infinite values in '{names[largest.argmax()]}'. Blank them, or filter with data.where",
        ),
    ]
    results = validate(profile, [expectation for expectation, _ in demands])
    for (_, complaint), result in zip(demands, results, strict=True):
        if not result.success:
            raise InputError(f"{role} {complaint}.")


def _largest_numbers(part: pa.Table) -> list[float]:
    ends = (pc.min_max(own).as_py().values() if pa.types.is_floating(own.type) else [0] for own in part.columns)
    return [max(abs(end or 0.0) for end in own) for own in ends]
