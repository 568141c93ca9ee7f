"""Running Great Expectations suites without letting a value out."""

import logging
import threading
from collections.abc import Sequence

import great_expectations as gx
import pandas as pd
import pyarrow as pa
from great_expectations.core import ExpectationValidationResult
from great_expectations.data_context import AbstractDataContext
from great_expectations.data_context.data_context.context_factory import project_manager
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)
from great_expectations.exceptions import DataContextRequiredError
from great_expectations.expectations.expectation import Expectation

# Great Expectations keeps one current context for the whole process.
_ONE_AT_A_TIME = threading.Lock()


def validate(table: pa.Table, expectations: Sequence[Expectation]) -> list[ExpectationValidationResult | None]:
    """A result for each expectation, in order; None where it gave none.

    Results hold cell values, so callers copy out only the fields that they know to be safe.
    """
    for position, expectation in enumerate(expectations):
        expectation.meta = {"position": position}
    config = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    logger = logging.getLogger("great_expectations")
    with _ONE_AT_A_TIME:
        level, callers_context = logger.level, _current_context()
        logger.setLevel(logging.CRITICAL + 1)  # its error logs quote exceptions, and so values
        try:
            asset = (
                gx.get_context(config, mode="ephemeral").data_sources.add_pandas("popmask").add_dataframe_asset("rows")
            )
            frame = table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
            batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
            results = batch.validate(gx.ExpectationSuite("popmask", list(expectations)), result_format="BASIC").results
        finally:
            logger.setLevel(level)
            project_manager.set_project(callers_context)
    by_position = {
        result.expectation_config.meta["position"]: result for result in results if result.expectation_config
    }
    return [by_position.get(position) for position in range(len(expectations))]


def _current_context() -> AbstractDataContext | None:
    try:
        return project_manager.get_current_project()
    except DataContextRequiredError:
        return None
