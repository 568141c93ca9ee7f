"""An analyst's formula or function, fitted to one table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from popmask.core.errors import InputError, quoted, require_columns

Family = Literal["gaussian", "binomial", "poisson"]
_RETURNS = "The function must return a fitted statsmodels model, or (estimates, variances) with a variance for each."


@dataclass(frozen=True)
class Fit:
    """The estimates from one table, by term."""

    estimates: "pd.Series[float]"
    covariance: pd.DataFrame
    """NaN off the diagonal if only variances were given."""
    outcome: str = ""
    """Of a formula, with the category that it models."""

    @property
    def variances(self) -> np.ndarray:
        return np.diag(self.covariance)


@dataclass(frozen=True)
class Fitter:
    """An analysis, to run alike on each synthesis and on the source."""

    analysis: str | Callable[[pd.DataFrame], Any]
    family: Family = "gaussian"
    weight: str | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        if not (callable(self.analysis) or (isinstance(self.analysis, str) and "~" in self.analysis)):
            raise InputError("The analysis must be a formula, such as 'income ~ age', or a function of a frame.")
        if self.family not in get_args(Family):
            raise InputError(f"family must be one of {quoted(get_args(Family))}. For another, give a function.")

    def __call__(self, rows: pd.DataFrame, title: str, first: Fit | None = None) -> Fit:
        """`title` names the table in messages. It must give the terms of the `first` synthesis, in their order."""
        rows = rows.reset_index(drop=True)
        fit = _fit_from(self.analysis(rows)) if callable(self.analysis) else self._glm(self.analysis, rows, title)
        if not (np.isfinite(fit.estimates + fit.variances).all() and (fit.variances >= 0).all()):
            raise InputError(f"In {title}, an estimate or its variance is missing or infinite, or a variance negative.")
        if first is None:
            return fit
        terms = first.estimates.index
        if set(terms) != set(fit.estimates.index) or fit.outcome != first.outcome:
            raise InputError(
                f"The analysis gives other terms in {title} than in the first synthesis, as when one lacks a category "
                "or has them in another order. Merge the rare categories, or give both the same dtype."
            )
        return Fit(fit.estimates.loc[terms], fit.covariance.loc[terms, terms], fit.outcome)

    def _glm(self, formula: str, rows: pd.DataFrame, title: str) -> Fit:
        """With a weight or a unit, the covariance is Binder's sandwich."""
        from statsmodels.genmod import families
        from statsmodels.genmod.generalized_linear_model import GLM

        require_columns(filter(None, (self.weight, self.unit)), map(str, rows), f"The weight or unit, in {title}")
        if self.unit and rows[self.unit].isna().any():
            raise InputError(f"In {title}, the unit '{self.unit}' needs a value in every row.")
        weights = _weights(rows, self.weight)
        outcome, terms = _matrices(formula, rows[weights > 0], title)
        _require_estimable(outcome, terms, self.family, title)
        weights = weights[terms.index]
        model = GLM(outcome, terms, getattr(families, self.family.title())(), var_weights=weights / weights.mean())
        result = model.fit()
        if not (self.weight or self.unit):
            return Fit(result.params, result.cov_params(), str(outcome.name))
        params = result.params.to_numpy()
        scores = pd.DataFrame(model.score_obs(params, scale=1), terms.index).reindex(rows.index, fill_value=0)
        sums = (scores.groupby(rows[self.unit], observed=True).sum() if self.unit else scores).to_numpy()
        influences = np.linalg.solve(model.hessian(params, scale=1), sums.T)
        covariance = influences @ influences.T * (len(sums) / (len(sums) - 1) if len(sums) > 1 else np.nan)
        return Fit(result.params, pd.DataFrame(covariance, terms.columns, terms.columns), str(outcome.name))


def _weights(rows: pd.DataFrame, name: str | None) -> np.ndarray:
    if name is None:
        return np.ones(len(rows))
    weights = rows[name].astype(float).fillna(0).to_numpy() if rows[name].dtype.kind in "iuf" else np.zeros(1)
    if (weights < 0).any() or not 0 < weights.sum() < np.inf:
        raise InputError(f"The weight '{name}' must hold numbers that are not negative, and not all zero.")
    return weights


def _matrices(formula: str, rows: pd.DataFrame, title: str) -> tuple["pd.Series[float]", pd.DataFrame]:
    """The outcome and the terms, for the rows that lack neither."""
    try:
        data = _parsed(formula, pd.DataFrame({name: _plain(column) for name, column in rows.items()})).data
    except Exception as error:  # whose text may quote a cell
        if isinstance(error.__cause__, NameError):
            require_columns([str(error.__cause__.name)], map(str, rows), f"The formula, in {title}")
        raise InputError(
            f"The formula cannot be fitted to {title}. Check its syntax, that no term is infinite, and that the "
            "outcome is a number or has two categories. Write a name that has spaces as Q('the name')."
        ) from None
    outcomes, terms = data.orig_endog, data.orig_exog
    if terms.empty or (outcomes.shape[1] > 1 and (outcomes.sum(axis=1) != 1).any()):
        raise InputError("A formula takes one outcome and at least one term. For anything else, give a function.")
    # Of two categories statsmodels would take the first, and so model False or "no".
    return outcomes.iloc[:, -1], terms


def _require_estimable(outcome: "pd.Series[float]", terms: pd.DataFrame, family: Family, title: str) -> None:
    if not np.isfinite(np.column_stack([outcome, terms])).all():
        raise InputError(f"In {title}, the formula gives an infinite value, as the logarithm of 0 does.")
    if outcome.nunique() < 2:
        raise InputError(f"In {title}, the outcome has only one value, so there is nothing to estimate.")
    if family == "binomial" and not outcome.between(0, 1).all():
        raise InputError("A binomial outcome must be 0 or 1, or have two categories. For codes, write C(COLUMN).")
    if family == "poisson" and outcome.min() < 0:
        raise InputError("A Poisson outcome must not be negative.")
    if np.linalg.matrix_rank(terms / np.linalg.norm(terms, axis=0).clip(1e-300)) < terms.shape[1]:
        raise InputError(
            f"In {title}, a term is constant or follows from the others, as when a category has no rows. "
            "Merge the rare categories, or leave the term out."
        )


def _parsed(_formula: str, _rows: pd.DataFrame) -> Any:
    """A formula sees its caller's names: here NumPy, and no variable that could pass for a missing column."""
    from statsmodels.genmod.generalized_linear_model import GLM

    return GLM.from_formula(_formula, _rows)


def _plain(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Formulas cannot read pandas's NA, and would make a term of a category that no row has."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories()
    if not isinstance(column.dtype, pd.api.extensions.ExtensionDtype):
        return column
    return column.astype(float) if column.dtype.kind in "iuf" else column.astype(object).where(column.notna(), None)


def _fit_from(found: Any) -> Fit:
    if hasattr(found, "cov_params"):
        found = found.params, found.cov_params()
    if not isinstance(found, tuple):
        raise InputError(_RETURNS)
    try:
        given, spread = found
        if isinstance(given, pd.DataFrame):  # a multinomial model's, whose covariance runs outcome by outcome
            given, spread = given.unstack(), np.asarray(spread)
        estimates = pd.Series({"estimate": given} if np.isscalar(given) else given, dtype=float)
        terms = estimates.index
        if isinstance(spread, pd.DataFrame):
            spread = spread.loc[terms, terms]
        elif isinstance(spread, pd.Series | dict):
            spread = pd.Series(spread).loc[terms]
        spread = np.atleast_1d(np.asarray(spread, dtype=float))
        matrix = np.where(np.eye(len(spread)), spread, np.nan) if spread.ndim == 1 else spread
        fit = Fit(estimates, pd.DataFrame(matrix, terms, terms))
    except (LookupError, TypeError, ValueError):
        raise InputError(_RETURNS) from None
    if terms.empty or not terms.is_unique:
        raise InputError("The function must give at least one estimate, and each under a name of its own.")
    return fit
