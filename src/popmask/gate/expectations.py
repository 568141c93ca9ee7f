"""The checks as Great Expectations expectations, and the gate as a suite of them.

Importing this module registers them, which a process must do before it loads a saved suite: see `add_to_project`.
"""

import json
import os
from collections.abc import Mapping, Sequence
from string import Template
from typing import Any, ClassVar, Literal
from urllib.parse import urlsplit

from great_expectations.compatibility import pydantic
from great_expectations.core import ExpectationValidationResult
from great_expectations.data_context import AbstractDataContext
from great_expectations.data_context.store import Store
from great_expectations.execution_engine import ExecutionEngine, PandasExecutionEngine
from great_expectations.expectations.expectation import BatchExpectation
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.expectations.metrics.metric_provider import metric_value
from great_expectations.expectations.metrics.table_metric_provider import TableMetricProvider
from great_expectations.render import LegacyDiagnosticRendererType, LegacyRendererType, RenderedStringTemplateContent
from great_expectations.render.renderer.renderer import renderer
from great_expectations.render.renderer_configuration import RendererConfiguration, RendererValueType

from popmask.core.errors import InputError
from popmask.gate.checks import Checks, named
from popmask.gate.comparison import Comparison, Step
from popmask.gate.sources import Comparisons, registered_gate
from popmask.gate.validation import validate
from popmask.gate.verdict import NEW_DEPENDENCE, Check, Status, Verdict
from popmask.tables.files import is_url

_SuiteParameter = dict[Literal["$PARAMETER"], str]
_Names = list[str] | str | _SuiteParameter | None
_Number = float | _SuiteParameter | None


class _BatchComparisons(TableMetricProvider):
    """One value for the whole validation, through which a suite's checks share their work."""

    metric_name = "table.popmask_comparisons"

    @metric_value(engine=PandasExecutionEngine)
    def _pandas(
        cls,  # noqa: N805 (the decorator makes it a class method)
        execution_engine: PandasExecutionEngine,
        metric_domain_kwargs: dict[str, Any],
        **_: Any,
    ) -> Comparisons:
        return Comparisons(execution_engine.get_domain_records(metric_domain_kwargs))


class ExpectMaskingCheckToPass(BatchExpectation):
    """Expect the batch, as a release of a confidential source, to pass one of the gate's checks.

    This is the base of the named expectations, and serves the checks that have none. A check that is inconclusive,
    does not apply or cannot run is not a success.

    The result's `observed_value` is the check's effect. Its `details` hold the status, a summary that says why, the
    tolerance and the uncertainty. They quote no cell, but they do describe the source.

    Parameters
    ----------
    source : str or path
        A file, which is read anew in each validation, or a name from `register_source`.
    check : str
        The check's name, such as "strata".
    marked : list of str, optional
        The columns or variables that should be independent of the rest.
    target : str or path, optional
        A file or a registered name with masked rows, in place of a marking.
    reading : dict, optional
        How to read the files: the keywords of `popmask.read_table`.
    groups, within, variables, inverse, map, columns, angle, matrix, options : optional
        The rest of the marking. These and those below are as in `register_source`, and override what it was given.
    weight, unit, identifiers, keep, evaluation : optional
        The columns' roles.
    max_leak, max_surviving, max_marginal, max_detection, max_copies, max_out_of_range : float, optional
        The limits.
    rules, max_broken_rules, min_stratum, allow_proxies, at_most, at_least : optional
        The gate's other settings.

    Examples
    --------
    >>> import great_expectations as gx, numpy as np, pandas as pd, popmask
    >>> from popmask.gate import register_source
    >>> rng = np.random.default_rng(0)
    >>> height = rng.normal(170, 9, 500).round()
    >>> people = pd.DataFrame({"height": height, "weight": (height - 100 + rng.normal(0, 9, 500)).round()})
    >>> rows = gx.get_context(mode="ephemeral").data_sources.pandas_default.read_dataframe
    >>> source = register_source(people, marked=["weight"])
    >>> expectation = ExpectMaskingCheckToPass(source=source, check="surviving_pairs")
    >>> rows(popmask.mask(people, ["weight"], seed=1)).validate(expectation).success
    True
    >>> rows(people).validate(expectation).result["details"]["status"]
    'failed'
    """

    source: str | _SuiteParameter
    check: str
    reading: dict[str, Any] | None = None
    marked: _Names = None
    groups: list[list[str] | str] | _SuiteParameter | None = None
    within: _Names = None
    thin: str | None = None
    given: _Names = None
    skips: str | dict[str, str] | None = None
    variables: dict[str, str] | None = None
    inverse: dict[str, str] | None = None
    map: str | None = None
    columns: _Names = None
    angle: _Number = None
    matrix: list[list[float]] | _SuiteParameter | None = None
    options: dict[str, Any] | None = None
    weight: str | None = None
    unit: str | None = None
    identifiers: _Names = None
    keep: _Names = None
    target: str | _SuiteParameter | None = None
    evaluation: dict[str, Any] | None = None
    max_leak: _Number = None
    max_surviving: _Number = None
    max_marginal: _Number = None
    max_detection: _Number = None
    max_copies: _Number = None
    max_out_of_range: _Number = None
    rules: _Names = None
    max_broken_rules: _Number = None
    min_stratum: int | _SuiteParameter | None = None
    allow_proxies: bool | None = None
    at_most: dict[str, Any] | None = None
    at_least: dict[str, Any] | None = None

    success_keys: ClassVar[tuple[str, ...]] = tuple(__annotations__)  # the fields above
    metric_dependencies: ClassVar[tuple[str, ...]] = (_BatchComparisons.metric_name,)
    sentence: ClassVar[str] = "The batch must pass the check $check against $source."
    defaults: ClassVar[Mapping[str, float]] = {}

    class Config:
        validate_assignment = True

    @pydantic.validator(*success_keys, pre=True)
    def _can_be_saved(cls, value: object) -> object:  # noqa: N805
        """Great Expectations would write a frame's cells, or a URL's password, into the suite and its results."""
        try:
            value = json.loads(json.dumps(value, default=os.fspath))
        except TypeError:
            raise InputError("give plain text, numbers and lists. For a frame, use register_source.") from None
        if isinstance(value, str) and is_url(value) and (urlsplit(value).password or urlsplit(value).query):
            raise InputError("a suite stores this address, so give its credentials in the environment.")
        return value

    def _get_success_kwargs(self) -> dict[str, Any]:
        # The inherited method serialises the whole expectation once for each key.
        return {key: getattr(self, key) for key in (*self.success_keys, *self.domain_keys)}

    def _validate(
        self,
        metrics: dict[str, Any],
        runtime_configuration: dict[str, Any] | None = None,
        execution_engine: ExecutionEngine[Any] | None = None,
    ) -> dict[str, Any]:
        given = {key: getattr(self, key) for key in self.success_keys if getattr(self, key) is not None}
        comparisons: Comparisons = metrics[_BatchComparisons.metric_name]
        check = comparisons.check(given.pop("check"), given.pop("source"), given, self.defaults)
        return {
            "success": check.passed,
            "result": {"observed_value": check.effect, "details": check.model_dump(mode="json")},
        }

    @classmethod
    def _wording(cls, arguments: Mapping[str, Any]) -> tuple[str, dict[str, str]]:
        """A template and its values. Data Docs escape only the values."""
        shown = {key: _as_text(arguments[key]) for key in cls.success_keys if arguments.get(key) is not None}
        in_sentence = Template(cls.sentence).get_identifiers()
        others = ", ".join(f"{key} ${key}" for key in shown if key not in in_sentence)
        return cls.sentence + f" With {others}." * bool(others), shown

    @classmethod
    def _prescriptive_template(cls, renderer_configuration: RendererConfiguration[Any]) -> RendererConfiguration[Any]:
        renderer_configuration.template_str, values = cls._wording(renderer_configuration.kwargs)
        for key, value in values.items():
            renderer_configuration.add_param(key, RendererValueType.STRING, value)
        return renderer_configuration

    @classmethod
    @renderer(renderer_type=LegacyRendererType.PRESCRIPTIVE)
    def _prescriptive_renderer(
        cls,
        configuration: ExpectationConfiguration | None = None,
        result: ExpectationValidationResult | None = None,
        runtime_configuration: dict[str, Any] | None = None,
        **_: Any,
    ) -> list[RenderedStringTemplateContent]:
        arguments = RendererConfiguration[Any](configuration=configuration, result=result).kwargs
        return [_text(*cls._wording(arguments), (runtime_configuration or {}).get("styling"))]

    @classmethod
    @renderer(renderer_type=LegacyDiagnosticRendererType.UNEXPECTED_STATEMENT)
    def _diagnostic_unexpected_statement_renderer(
        cls,
        configuration: ExpectationConfiguration | None = None,
        result: ExpectationValidationResult | None = None,
        runtime_configuration: dict[str, Any] | None = None,
    ) -> list[Any]:
        check = _check_in(result)
        if check is None:
            return super()._diagnostic_unexpected_statement_renderer(configuration, result, runtime_configuration)
        values = {"status": check.status.capitalize(), "summary": check.summary}
        return [_text("\n$status: $summary", values, {"classes": ["text-muted" if check.passed else "text-danger"]})]

    @classmethod
    @renderer(renderer_type=LegacyDiagnosticRendererType.OBSERVED_VALUE)
    def _diagnostic_observed_value_renderer(
        cls,
        configuration: ExpectationConfiguration | None = None,
        result: ExpectationValidationResult | None = None,
        runtime_configuration: dict[str, Any] | None = None,
    ) -> str:
        check = _check_in(result)
        if check is not None and check.lacks_baseline:
            return NEW_DEPENDENCE
        if check is None or check.effect is None or check.status is Status.INCONCLUSIVE:
            return "--"
        bounds = {"limit": check.tolerance, "chance": check.uncertainty}
        beside = ", ".join(f"{word} {bound:.2g}" for word, bound in bounds.items() if bound is not None)
        return f"{check.effect:.3g}" + f" ({beside})" * bool(beside)


class ExpectGroupsToBeIndependent(ExpectMaskingCheckToPass):
    """Expect the marked variables to be independent of the free ones, and each marked group of the others.

    Parameters
    ----------
    source, marked
        As in `ExpectMaskingCheckToPass`, whose other parameters apply too.
    max_leak : float, default 0.1, or 0.3 with a `target`
        The share of the source's dependence that may remain.

    Examples
    --------
    >>> import great_expectations as gx, numpy as np, pandas as pd, popmask
    >>> from popmask.gate import register_source
    >>> rng = np.random.default_rng(0)
    >>> height = rng.normal(170, 9, 500).round()
    >>> people = pd.DataFrame({"height": height, "weight": (height - 100 + rng.normal(0, 9, 500)).round()})
    >>> rows = gx.get_context(mode="ephemeral").data_sources.pandas_default.read_dataframe
    >>> expectation = ExpectGroupsToBeIndependent(source=register_source(people), marked=["weight"])
    >>> rows(popmask.mask(people, ["weight"], seed=1)).validate(expectation).success
    True
    >>> rows(people).validate(expectation).success
    False
    """

    check: Literal["independence"] = "independence"
    sentence: ClassVar[str] = "The marked variables of $source must be independent of the rest."


class ExpectMarginalsToBePreserved(ExpectMaskingCheckToPass):
    """Expect each variable to have the distribution that it has in the source.

    Parameters
    ----------
    source
        As in `ExpectMaskingCheckToPass`, whose other parameters apply too.
    max_marginal : float, default 0.05
        The largest Kolmogorov-Smirnov or total variation distance.

    Examples
    --------
    >>> import great_expectations as gx, pandas as pd
    >>> from popmask.gate import register_source
    >>> people = pd.DataFrame({"age": [*range(20, 70)] * 10, "sex": ["f", "m"] * 250})
    >>> rows = gx.get_context(mode="ephemeral").data_sources.pandas_default.read_dataframe
    >>> expectation = ExpectMarginalsToBePreserved(source=register_source(people), max_marginal=0.1)
    >>> result = rows(people.assign(age=people["age"] + 20)).validate(expectation)
    >>> result.success, round(result.result["observed_value"], 2)
    (False, 0.4)
    """

    check: Literal["marginals"] = "marginals"
    sentence: ClassVar[str] = "Each variable must have the distribution that it has in $source."


class ExpectJointDistributionsToBePreserved(ExpectMaskingCheckToPass):
    """Expect each group of variables, or with no marking the whole table, to be distributed as in the source.

    Parameters
    ----------
    max_detection : float, default 0.6
        The AUC with which boosted trees may tell the two apart. `ExpectMaskingCheckToPass` has the others.

    Examples
    --------
    >>> expectation = ExpectJointDistributionsToBePreserved(source="people.csv", marked=["weight"], max_detection=0.55)
    """

    check: Literal["joint_distributions"] = "joint_distributions"
    sentence: ClassVar[str] = "Each group of variables must have the joint distribution that it has in $source."


class ExpectMissingRatesToBePreserved(ExpectMaskingCheckToPass):
    """Expect each variable to be missing as often as in the source.

    Parameters
    ----------
    max_marginal : float, default 0.05
        How far a missing rate may move. `ExpectMaskingCheckToPass` has the others.

    Examples
    --------
    >>> expectation = ExpectMissingRatesToBePreserved(source="people.csv", max_marginal=0.01)
    """

    check: Literal["missing_rates"] = "missing_rates"
    sentence: ClassVar[str] = "Each variable must be missing as often as in $source."


class ExpectSourcePairsToNotSurvive(ExpectMaskingCheckToPass):
    """Expect no more rows than chance leaves to hold marked and free values that belonged together.

    Parameters
    ----------
    max_surviving : float, default 0.005
        The share of rows that may. `ExpectMaskingCheckToPass` has the others.

    Examples
    --------
    >>> expectation = ExpectSourcePairsToNotSurvive(source="people.csv", marked=["weight"])
    """

    check: Literal["surviving_pairs"] = "surviving_pairs"
    sentence: ClassVar[str] = "Rows must not keep the marked values that they have in $source."


class ExpectRowOrderToNotRevealValues(ExpectMaskingCheckToPass):
    """Expect neither a row's position nor its index to tell a true value, or where to find it.

    Parameters
    ----------
    max_surviving : float, default 0.005
        The share of true values that may lie a fixed number of rows away. `ExpectMaskingCheckToPass` has the others.

    Examples
    --------
    >>> expectation = ExpectRowOrderToNotRevealValues(source="people.csv", marked=["weight"])
    """

    check: Literal["order"] = "order"
    sentence: ClassVar[str] = "The order of the rows must not reveal their true values in $source."


class ExpectMarkedVariablesToHaveNoProxies(ExpectMaskingCheckToPass):
    """Expect the source's free variables not to give a marked one back. The batch plays no part.

    The parameters are those of `ExpectMaskingCheckToPass`.

    Examples
    --------
    >>> expectation = ExpectMarkedVariablesToHaveNoProxies(source="people.csv", marked=["weight"])
    """

    check: Literal["proxies"] = "proxies"
    sentence: ClassVar[str] = "The free variables of $source must not give a marked one back."


class ExpectRowsToNotBeCopies(ExpectMaskingCheckToPass):
    """Expect no more rows to equal a unique source record than fresh records would.

    Parameters
    ----------
    max_copies : float, default 0.005
        The share of rows that may, beyond that. `ExpectMaskingCheckToPass` has the others.

    Examples
    --------
    >>> expectation = ExpectRowsToNotBeCopies(source="people.csv", identifiers=["id"])
    """

    check: Literal["copies"] = "copies"
    sentence: ClassVar[str] = "Rows must not be copies of unique records in $source."


class ExpectRareLabelsToBeAbsent(ExpectMaskingCheckToPass):
    """Expect no row to hold a label that fewer than three of the source's rows have.

    The parameters are those of `ExpectMaskingCheckToPass`.

    Examples
    --------
    >>> expectation = ExpectRareLabelsToBeAbsent(source="people.csv")
    """

    check: Literal["rare_labels"] = "rare_labels"
    sentence: ClassVar[str] = "No row may hold a label that fewer than three rows have in $source."


class ExpectSchemaToMatchSource(ExpectMaskingCheckToPass):
    """Expect the batch to have the source's columns and types.

    Parameters
    ----------
    identifiers : list of str, optional
        The columns that the batch must lack. `ExpectMaskingCheckToPass` has the others.

    Examples
    --------
    >>> expectation = ExpectSchemaToMatchSource(source="people.csv", identifiers=["id"])
    """

    check: Literal["schema"] = "schema"
    sentence: ClassVar[str] = "The columns and their types must be those of $source."


class ExpectValuesToBeInSourceRange(ExpectMaskingCheckToPass):
    """Expect each quantity to lie within the source's range, and each category to be one of the source's.

    Parameters
    ----------
    max_out_of_range : float, default 0
        The share of rows that may leave the range. `ExpectMaskingCheckToPass` has the others.

    Examples
    --------
    >>> expectation = ExpectValuesToBeInSourceRange(source="people.csv", max_out_of_range=0.01)
    """

    check: Literal["range"] = "range"
    sentence: ClassVar[str] = "Values must lie within their range in $source."
    defaults: ClassVar[Mapping[str, float]] = {"max_out_of_range": 0}


class ExpectEditRulesToHold(ExpectMaskingCheckToPass):
    """Expect the rows to meet each edit rule.

    Parameters
    ----------
    rules : list of str
        Conditions on a row.
    max_broken_rules : float, default 0
        The share of rows that may break one. `ExpectMaskingCheckToPass` has the others.

    Examples
    --------
    >>> expectation = ExpectEditRulesToHold(source="people.csv", rules=["age >= 18"])
    """

    check: Literal["rules"] = "rules"
    sentence: ClassVar[str] = "A release of $source must meet the edit rules."
    defaults: ClassVar[Mapping[str, float]] = {"max_broken_rules": 0}


class PopmaskStore(Store):
    """A store that holds nothing. A project that names it imports this module whenever it is opened."""


def add_to_project(context: AbstractDataContext) -> None:
    """Make every process that opens a Great Expectations project load these expectations.

    Great Expectations leaves an expectation that it does not know out of a saved suite, and the rest may then succeed.
    This adds an empty store of popmask's to `great_expectations.yml`, so the project loads them or does not open.

    Parameters
    ----------
    context : great_expectations.data_context.FileDataContext
        The project.

    Examples
    --------
    >>> import great_expectations as gx, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     add_to_project(gx.get_context(mode="file", project_root_dir=folder))
    ...     "popmask" in gx.get_context(mode="file", project_root_dir=folder).stores
    True
    """
    store: Any = {"module_name": __name__, "class_name": PopmaskStore.__name__}
    context.add_store("popmask", store)


_BY_CHECK = {kind.__fields__["check"].default: kind for kind in ExpectMaskingCheckToPass.__subclasses__()}


def run_gate(comparison: Comparison, checks: Checks, steps: Sequence[Step] = ()) -> Verdict:
    """Run the checks as one suite. Gates in different threads do not wait for each other.

    `steps` are those of the method that made the rows. Without them, no remedy names a method to change to.
    """
    comparison.steps = steps
    if not comparison.is_comparable:
        checks = named("schema")  # the others would only repeat its complaint
    with registered_gate(comparison, checks) as source:
        suite = [_BY_CHECK.get(name, ExpectMaskingCheckToPass)(source=source, check=name) for name in checks]
        results = validate(comparison.rows, suite)
    return Verdict.of([Check.model_validate(found.result["details"]) for _, found in zip(suite, results, strict=True)])


def _check_in(result: ExpectationValidationResult | None) -> Check | None:
    """None where the result's format, or an error in Great Expectations, left it out."""
    details = result.result.get("details") if result is not None else None
    return Check.model_validate(details) if details else None


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} = {_as_text(inner)}" for key, inner in value.items())
    if isinstance(value, list):
        return ", ".join(f"({_as_text(inner)})" if isinstance(inner, list) else _as_text(inner) for inner in value)
    return str(value)


def _text(template: str, values: dict[str, str], styling: dict[str, Any] | None) -> RenderedStringTemplateContent:
    return RenderedStringTemplateContent({"template": template, "params": values, "styling": styling or {}})
