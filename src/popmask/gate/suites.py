"""Running expectations in any thread, without letting a value out."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
from great_expectations.core import ExpectationValidationResult
from great_expectations.core.batch import Batch
from great_expectations.execution_engine import PandasExecutionEngine
from great_expectations.expectations.expectation import Expectation
from great_expectations.validator.validator import Validator

from popmask.core.errors import safe_error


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
