"""An analysis made definite for some tables: its domains and terms, and how their rows become its numbers."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError, quoted
from popmask.evaluation.analysis_spec import Analysis
from popmask.marking.condition import evaluate_condition
from popmask.metrics import estimators
from popmask.metrics.design import Domains, Survey
from popmask.tables.hashes import row_hashes
from popmask.tables.kinds import Kind, kind_of, missing_mask, stored_kind, to_numbers
from popmask.tables.names import all_spelt_as
from popmask.tables.parts import Parts

MOST_ESTIMATES = 300
_Found = dict[int, tuple[tuple[Any, ...], int]]
"""The values and the count of each combination, by its hash."""


@dataclass(frozen=True)
class _Levels:
    """The combinations of some columns' values, in the order to show them."""

    columns: list[str]
    found: _Found

    def __len__(self) -> int:
        return len(self.found)

    @property
    def labels(self) -> list[str]:
        return [
            ", ".join(f"{name} = {_label(value)}" for name, value in zip(self.columns, values, strict=True))
            for values, _ in self.found.values()
        ]

    @property
    def commonest(self) -> int:
        return int(np.argmax([count for _, count in self.found.values()]))

    def codes(self, table: pa.Table) -> np.ndarray:
        """Each row's place among them, or -1."""
        if not self.columns:
            return np.zeros(table.num_rows, dtype=np.int32)
        places = pc.index_in(pa.array(row_hashes(table.select(self.columns))), pa.array([*self.found], pa.uint64()))
        return np.asarray(places.fill_null(-1))


@dataclass(frozen=True)
class _Scope:
    """The rows that an analysis is about: those that meet its condition and lack none of its columns."""

    needed: list[str]
    where: str | None
    key: str

    def __call__(self, table: pa.Table) -> np.ndarray:
        is_in = ~np.any([missing_mask(table[name]) for name in self.needed], axis=0)
        if self.where:
            is_in &= np.asarray(evaluate_condition(self.where, table, f"{self.key}, where").fill_null(False))
        return np.asarray(is_in)

    def levels(self, columns: list[str], tables: list[Parts]) -> _Levels:
        """The first table's combinations in order, and then any that only a later one has. Counts are the first's."""
        found: _Found = {}
        for table in tables:
            own: _Found = {}
            for more in table.map(partial(_combinations, self, columns)):
                for code, (values, count) in more.items():
                    own[code] = values, count + own.get(code, ((), 0))[1]
                if len(own) > MOST_ESTIMATES:
                    break
            for code, (values, count) in sorted(own.items(), key=lambda entry: entry[1][0]):
                found.setdefault(code, (values, count * (table is tables[0])))
        return _Levels(columns, found)


@dataclass(frozen=True)
class Estimand:
    analysis: Analysis
    variables: list[str]
    scope: _Scope
    by: _Levels
    cells: _Levels | None = None
    """Those of a table, or the two outcomes of a logistic regression."""
    factors: tuple[_Levels, ...] = ()
    """A regression's categories."""

    @property
    def title(self) -> str:
        analysis, (first, *others) = self.analysis, self.variables
        if analysis.table:
            title = f"Shares of {' and '.join(self.variables)}"
        elif analysis.regression:
            kind = f"Logistic regression of {self.cells.labels[1]}" if self.cells else f"Linear regression of {first}"
            title = f"{kind} on {' + '.join(others)}"
        else:
            title = f"{analysis.statistic.capitalize()} of {first}"
        by = f", by {' and '.join(self.by.columns)}" * bool(self.by.columns)
        return title + by + f", where {analysis.where}" * bool(analysis.where)

    @property
    def terms(self) -> list[str]:
        """The estimates in each domain. The only one has no name."""
        if self.analysis.regression:
            terms = ["Intercept"]
            for name, levels in self._predictors:
                labels = levels.labels if levels else [name]
                base = labels.pop(levels.commonest).removeprefix(f"{name} = ") if levels else None
                terms += [label + f" (against {base})" * bool(levels) for label in labels]
            return terms
        if self.analysis.quantiles:
            return [f"{100 * share:g}%" for share in self.analysis.shares]
        return self.cells.labels if self.cells else [""]

    @property
    def rows(self) -> list[tuple[str, str]]:
        """The domain and term of each estimate."""
        return list(product(self.by.labels, self.terms))

    def on(self, survey: Survey) -> tuple[np.ndarray, np.ndarray]:
        """For each estimate: its value and its interval's ends, and the rows of its domain."""
        domains = Domains(survey, self.read, len(self.by))
        with np.errstate(all="ignore"):
            match self.analysis.statistic:
                case "mean":
                    found = estimators.means(domains)
                case "total":
                    found = estimators.totals(domains)
                case "median" | "quantiles":
                    found = estimators.quantiles(domains, self.analysis.shares)
                case "table":
                    found = estimators.shares(domains, len(self.terms))
                case "regression":
                    found = estimators.regression(domains, is_binary=bool(self.cells))
        return found.reshape(-1, 3), np.repeat(domains.sizes, found.shape[1])

    def read(self, table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        columns = [self.cells.codes(table) if self.cells else to_numbers(table[self.variables[0]])]
        for name, levels in self._predictors if self.analysis.regression else ():
            if levels:
                columns.append(levels.codes(table)[:, None] == np.delete(np.arange(len(levels)), levels.commonest))
            else:
                columns.append(to_numbers(table[name]))
        return np.where(self.scope(table), self.by.codes(table), -1), np.column_stack(columns).astype(float)

    @property
    def _predictors(self) -> list[tuple[str, _Levels | None]]:
        factors = {levels.columns[0]: levels for levels in self.factors}
        return [(name, factors.get(name)) for name in self.variables[1:]]


def estimand_of(analysis: Analysis, tables: list[Parts], key: str) -> Estimand:
    """The first table is the source, whose types count. An `InputError` says why the analysis cannot be made."""
    schema = tables[0].schema
    variables, by = analysis.variables(schema.names), all_spelt_as(analysis.by, schema.names)
    if twice := [name for name in (*variables, *by) if (variables + by).count(name) > 1]:
        raise InputError(f"{key} names '{twice[0]}' twice. Name each column once.")
    scope = _Scope([*variables, *by], analysis.where, key)
    estimand = Estimand(analysis, variables, scope, scope.levels(by, tables))
    if not estimand.by:
        meeting = "meets its where and " * bool(analysis.where)
        raise InputError(f"{key}: no row {meeting}has a value in {quoted(scope.needed)}. Loosen it, or leave it out.")
    if analysis.table:
        estimand = replace(estimand, cells=scope.levels(variables, tables))
    elif analysis.regression:
        estimand = _with_regression_terms(estimand, tables, key)
    else:
        _require_number(schema.field(variables[0]), analysis, key)
    if len(estimand.by) * len(estimand.terms) > MOST_ESTIMATES:
        widest = max(filter(None, (estimand.by, estimand.cells, *estimand.factors)), key=len)
        raise InputError(
            f"{key} would give over {MOST_ESTIMATES} estimates, for the many values of {quoted(widest.columns)}. "
            "Use columns with fewer values, or narrow it with where."
        )
    return estimand


def _with_regression_terms(estimand: Estimand, tables: list[Parts], key: str) -> Estimand:
    schema, scope, (outcome, *predictors) = tables[0].schema, estimand.scope, estimand.variables
    named = estimand.analysis.factors(schema.names)
    categories = [name for name in estimand.variables if name in named or not kind_of(schema.field(name)).is_quantity]
    outcomes = scope.levels([outcome], tables[:1])
    if len(outcomes) < 2:
        raise InputError(f"{key}: '{outcome}' has only one value, so there is nothing to explain. Choose another.")
    if len(outcomes) > 2 and outcome in categories:
        raise InputError(f"{key}: '{outcome}' has over two categories. Choose a number, or a column with two values.")
    if len(outcomes) == 2 and len(scope.levels([outcome], tables)) > 2:
        raise InputError(f"{key}: '{outcome}' has values in the release beyond the source's two.")
    factors = tuple(scope.levels([name], tables) for name in predictors if name in categories)
    if constant := [levels.columns[0] for levels in factors if len(levels) < 2]:
        raise InputError(f"{key}: '{constant[0]}' has only one value in its rows. Leave it out of the regression.")
    return replace(estimand, cells=outcomes if len(outcomes) == 2 else None, factors=factors)


def _require_number(field: pa.Field, analysis: Analysis, key: str) -> None:
    kind = kind_of(field)
    if kind in (Kind.NUMBER, Kind.INTEGER, Kind.BOOLEAN):
        return
    remedy = f"For its shares, write {{table: [{field.name}]}}." if kind is Kind.CATEGORY else "Choose another column."
    if stored_kind(field.type) is Kind.CATEGORY:
        remedy += " If it holds numbers beside codes for no answer, list those under data.missing."
    raise InputError(f"{key}: '{field.name}' is a {kind}, and {analysis.statistic} takes a number. {remedy}")


def _combinations(scope: _Scope, columns: list[str], part: pa.Table) -> _Found:
    """At most one more than an analysis may have."""
    rows = np.flatnonzero(scope(part))
    hashes, first, counts = np.unique(row_hashes(part.select(columns))[rows], return_index=True, return_counts=True)
    cells = [part[name].take(rows[first[: MOST_ESTIMATES + 1]]).to_pylist() for name in columns]
    return {
        int(code): (tuple(column[at] for column in cells), int(counts[at]))
        for at, code in enumerate(hashes[: MOST_ESTIMATES + 1])
    }


def _label(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)
