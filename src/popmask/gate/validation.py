"""Running expectations in any thread without letting a value out, and the suite that every input must meet."""

import sys
from collections.abc import Sequence

import great_expectations.expectations as gxe
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from great_expectations.core import ExpectationValidationResult
from great_expectations.core.batch import Batch
from great_expectations.execution_engine import PandasExecutionEngine
from great_expectations.expectations.expectation import Expectation
from great_expectations.validator.validator import Validator

from popmask.core.errors import InputError, safe_error
from popmask.tables.parts import Parts


class _QuietValidator(Validator):
    def _determine_progress_bars(self) -> bool:
        return False


def validate(table: pa.Table, expectations: Sequence[Expectation]) -> list[ExpectationValidationResult]:
    """A result for each expectation, in order.

    This makes no data context, since Great Expectations keeps one current context for the whole process.
    Results hold cell values, so callers copy out only the fields that they know to be safe.
    """
    try:
        batch = Batch(table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True))
        validator = _QuietValidator(PandasExecutionEngine(caching=False), batches=[batch])
        # It would log the text of any exception that it caught, and that may quote the data.
        settings = {"catch_exceptions": False, "result_format": "BASIC"}
        return validator.graph_validate([expectation.configuration for expectation in expectations], settings)
    except Exception as error:
        failure = safe_error(error, "Validation")
    raise failure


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
    ends = (pc.min_max(col).as_py().values() if pa.types.is_floating(col.type) else [0] for col in part.columns)
    return [max(abs(end or 0.0) for end in pair) for pair in ends]
