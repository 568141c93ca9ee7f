"""The checks as a Great Expectations expectation, and the gate as a suite of them."""

import uuid
from collections.abc import Sequence
from typing import Any, ClassVar

import pandas as pd
from great_expectations.core.metric_domain_types import MetricDomainTypes
from great_expectations.execution_engine import ExecutionEngine, PandasExecutionEngine
from great_expectations.expectations.expectation import BatchExpectation
from great_expectations.expectations.metrics.metric_provider import metric_value
from great_expectations.expectations.metrics.table_metric_provider import TableMetricProvider

from popmask.core.errors import InputError, suggestion
from popmask.gate.checks import CHECKS, Checks, could_not_run, named, run_check
from popmask.gate.comparison import Comparison
from popmask.gate.reference import Reference, reference_for_frame
from popmask.gate.suites import validate
from popmask.gate.verdict import Check, Verdict
from popmask.tables.frames import from_frame

# An expectation's arguments are serialised, so confidential data travel by handle. The gate's own suite
# registers a whole comparison, so that its checks share their work.
_REGISTERED: dict[str, Reference | tuple[Comparison, Checks]] = {}


def register_source(original: pd.DataFrame, marked: Sequence[str] = (), *, seed: int = 0, **settings: Any) -> str:
    """Hold a source and its marking in this process, and return the handle that expectations refer to it by."""
    handle = uuid.uuid4().hex
    _REGISTERED[handle] = reference_for_frame(original, seed, {"marked": marked, **settings})
    return handle


class _MaskingCheck(TableMetricProvider):
    metric_name = "table.popmask_check"
    value_keys = ("source", "check")

    @metric_value(engine=PandasExecutionEngine)
    def _pandas(
        cls,  # noqa: N805 (the decorator makes it a class method)
        execution_engine: PandasExecutionEngine,
        metric_domain_kwargs: dict[str, Any],
        metric_value_kwargs: dict[str, Any],
        metrics: dict[str, Any],
        runtime_configuration: dict[str, Any],
    ) -> dict[str, Any]:
        name, registered = metric_value_kwargs["check"], _REGISTERED.get(metric_value_kwargs["source"])
        if isinstance(registered, tuple):
            return run_check(name, *registered).model_dump(mode="json")
        if name not in CHECKS:
            raise InputError(f"There is no check '{name}'. {suggestion(name, CHECKS)}")
        if registered is None:
            raise InputError("The source is not registered in this process. Call popmask.gate.register_source.")
        frame = execution_engine.get_compute_domain(metric_domain_kwargs, MetricDomainTypes.TABLE)[0]
        return run_check(name, Comparison(registered, from_frame(frame, "The batch"))).model_dump(mode="json")


class ExpectMaskingCheckToPass(BatchExpectation):
    """Expect the batch, as a release of a registered source, to pass one of the gate's checks.

    A check that is inconclusive or does not apply is not a success.
    The result's `details` hold the check, which is confidential.
    """

    source: str
    check: str

    metric_dependencies: ClassVar[tuple[str, ...]] = ("table.popmask_check",)
    success_keys: ClassVar[tuple[str, ...]] = ("source", "check")

    def _validate(
        self,
        metrics: dict[str, Any],
        runtime_configuration: dict[str, Any] | None = None,
        execution_engine: ExecutionEngine[Any] | None = None,
    ) -> dict[str, Any]:
        check = Check.model_validate(metrics["table.popmask_check"])
        return {
            "success": check.passed,
            "result": {"observed_value": check.effect, "details": check.model_dump(mode="json")},
        }


def run_gate(comparison: Comparison, checks: Checks) -> Verdict:
    if not comparison.is_comparable:
        checks = named("schema")  # the others would only repeat its complaint
    handle = uuid.uuid4().hex
    _REGISTERED[handle] = comparison, checks
    try:
        results = validate(comparison.rows, [ExpectMaskingCheckToPass(source=handle, check=name) for name in checks])
    finally:
        del _REGISTERED[handle]
    found = [
        Check.model_validate(result.result["details"])
        if result is not None and "details" in result.result
        else could_not_run(name, "Great Expectations gave no result.")
        for name, result in zip(checks, results, strict=True)
    ]
    return Verdict.of(found)
