"""The config's `analyses` and `design`: the holder's own estimates, and how the sample was drawn."""

import re
from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from popmask.core.errors import InputError
from popmask.core.sections import Names, Section, as_list
from popmask.evaluation.spec import regression_terms, require_regression
from popmask.marking.condition import columns_in
from popmask.tables.names import all_spelt_as

Statistic = Literal["mean", "total", "median", "quantiles", "table", "regression"]
_STATISTICS: tuple[Statistic, ...] = ("mean", "total", "median", "quantiles", "table", "regression")
_QUARTILES = [0.25, 0.5, 0.75]
_FACTOR = re.compile(r"(?:C|factor)\(\s*`?(.+?)`?\s*\)")


class DesignSpec(Section):
    strata: str | None = Field(None, description="The column of sampling strata.")
    psu: str | None = Field(
        None,
        description="The column of primary sampling units, which may be numbered anew in each stratum. By default "
        "`data.unit`, or else each row.",
    )


class Analysis(Section):
    mean: str | None = Field(None, description="The mean of this column of numbers or booleans.")
    total: str | None = Field(None, description="The total of this column of numbers or booleans.")
    median: str | None = Field(
        None, description="This column's median: the least value with half of the weight at or below it."
    )
    quantiles: str | None = Field(
        None, description="This column's quantiles: the least value with each share of the weight at or below it."
    )
    at: Annotated[list[float], BeforeValidator(as_list)] = Field(
        [], description="For `quantiles`: the shares. By default the quartiles."
    )
    table: Names = Field(
        [], description="The share of each combination of these columns. Shares add up to 100% in each domain."
    )
    regression: str | None = Field(
        None,
        description="Such as `income ~ age + C(region)`. It is linear or, where the outcome has two values, logistic, "
        "of the later value in sorted order.",
    )
    by: Names = Field([], description="Estimate it for each combination of these columns, as a domain.")
    where: str | None = Field(None, description="Estimate it only for the domain that meets this condition.")

    @property
    def statistic(self) -> Statistic:
        return next(key for key in _STATISTICS if getattr(self, key))

    @property
    def shares(self) -> list[float]:
        """Those below its quantiles."""
        return [0.5] if self.median else self.at or _QUARTILES

    def variables(self, known: Collection[str]) -> list[str]:
        """What it estimates, with an outcome first. Names are in the letter case of the known columns."""
        if self.regression:
            return all_spelt_as((_FACTOR.sub(r"\1", term) for term in regression_terms(self.regression)), known)
        return all_spelt_as(self.table or [getattr(self, self.statistic)], known)

    def factors(self, known: Collection[str]) -> list[str]:
        """The variables that its regression takes as categories, whatever their type."""
        found = map(_FACTOR.fullmatch, regression_terms(self.regression or ""))
        return all_spelt_as((match[1] for match in found if match), known)

    def columns(self, known: list[str], key: str = "analyses") -> list[str]:
        """All that it reads."""
        conditioned = columns_in(self.where, known, f"{key}, where") if self.where else []
        return list(dict.fromkeys([*self.variables(known), *all_spelt_as(self.by, known), *conditioned]))

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if sum(bool(getattr(self, key)) for key in _STATISTICS) != 1:
            raise InputError(f"each entry takes one of {', '.join(_STATISTICS)}, as in {{mean: COLUMN}}.")
        if self.at and not self.quantiles:
            raise InputError("at goes with quantiles, as in {quantiles: COLUMN, at: [0.1, 0.9]}.")
        if not all(0 < share < 1 for share in self.at):
            raise InputError("at takes shares between 0 and 1, such as 0.9 for the 90th percentile.")
        if self.regression:
            require_regression(self.variables(()))
        return self
