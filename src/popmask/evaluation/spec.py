"""What can be measured, and the config's section that says on which columns."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, model_validator

from popmask.core.errors import InputError, require_columns
from popmask.core.sections import Names, Section
from popmask.tables.names import all_spelt_as, spelt_as


@dataclass(frozen=True)
class Measure:
    kind: Literal["utility", "risk"]
    meaning: str
    needs: tuple[str, ...] = ()
    """The keys that a threshold on it cannot do without."""


_ROLES = ("keys", "sensitive")
MEASURES = {
    "shape_error": Measure("utility", "Mean change in a column's distribution; 0 is none"),
    "trend_error": Measure("utility", "Mean change in a strongly related pair; 0 is none"),
    "marginal_error": Measure("utility", "Mean change in the table of a few columns; 0 is none"),
    "count_error": Measure("utility", "Linked tables: mean change in a number of children; 0 is none"),
    "relation_error": Measure("utility", "Linked tables: mean change in a strong pair across them; 0 is none"),
    "autocorrelation_error": Measure("utility", "Series: mean change in a lag-1 autocorrelation; 0 is none"),
    "transition_error": Measure("utility", "Series: mean change in the table of a value by the next; 0 is none"),
    "pmse": Measure("utility", "How well a logit tells the tables apart; 0 is not at all"),
    "pmse_ratio": Measure("utility", "The same over its null; a correct model gives about 1"),
    "detection": Measure("utility", "AUC of boosted trees that tell the tables apart; 0.5 is ideal"),
    "model_score": Measure("utility", "Mean AUC or R² on real rows of models trained on the release", ("label",)),
    "ranking_agreement": Measure("utility", "Pairs of models that both tables rank alike; 1 is all", ("label",)),
    "interval_overlap": Measure("utility", "Mean overlap of the coefficients' intervals; 1 is full", ("regression",)),
    "davies_bouldin": Measure("utility", "How far the clusters run together", ("clusters",)),
    "cluster_distance": Measure("utility", "Mean distance to a cluster's centre", ("clusters",)),
    "copied_uniques": Measure("risk", "Unique records that are in the release"),
    "closest_record": Measure("risk", "Median distance from a released row to a real one; lower is closer"),
    "membership": Measure("risk", "Advantage (2 AUC - 1) of the best membership attack"),
    "membership_tpr": Measure("risk", "Members found at 1% false positives"),
    "attribute_inference": Measure("risk", "Sensitive values guessed from the nearest row", ("sensitive",)),
    "weap": Measure("risk", "Released rows whose keys settle the sensitive value", _ROLES),
    "tcap": Measure("risk", "Real records of which that value is true", _ROLES),
    "sample_uniques": Measure("risk", "Released rows whose keys no other row matches", ("keys",)),
    "individual_risk": Measure("risk", "Greatest chance that a match on the keys is the right person", ("keys",)),
    "expected_matches": Measure("risk", "Expected re-identifications: the sum of those chances", ("keys",)),
    "household_matches": Measure("risk", "The same, where finding one member finds the household", ("keys",)),
    "k_anonymity": Measure("risk", "Fewest released rows with the same keys", ("keys",)),
    "l_diversity": Measure("risk", "Fewest sensitive values among rows with the same keys", _ROLES),
    "t_closeness": Measure("risk", "Greatest distance of those values from the whole release's", _ROLES),
}


def regression_terms(formula: str) -> list[str]:
    """The outcome, then the predictors."""
    outcome, _, predictors = formula.partition("~")
    return [name.strip().strip("`") for name in (outcome, *predictors.split("+"))]


def require_regression(columns: list[str]) -> None:
    if not all(columns) or len(set(columns)) < len(columns):
        raise InputError("write the regression as OUTCOME ~ COLUMN + COLUMN, with each column once.")


class EvaluationSpec(Section):
    keys: Names = Field([], description="The columns that an intruder knows. By default `data.keys`, or else guessed.")
    sensitive: Names = Field(
        [], description="The columns that an intruder wants. By default `data.confidential`, or else guessed."
    )
    label: str | None = Field(None, description="Train models to predict this column.")
    regression: str | None = Field(
        None, description="A regression to fit to both tables, such as `income ~ age + sex`."
    )
    clusters: int | None = Field(None, ge=2, le=100, description="Find so many clusters in the numeric columns.")
    ways: int = Field(3, ge=1, le=6, description="How many columns each marginal has.")
    holdout: int | None = Field(
        None, ge=20, description="How many source rows, or units, to keep as the attacks' control."
    )

    @property
    def regression_columns(self) -> list[str]:
        """The outcome, then the predictors."""
        return regression_terms(self.regression) if self.regression else []

    def spelt_as(self, columns: Collection[str]) -> Self:
        """The spec with names in the letter case of the table's columns, which must include them all."""
        named = {key: all_spelt_as(getattr(self, key), columns) for key in _ROLES}
        terms, label = all_spelt_as(self.regression_columns, columns), self.label and spelt_as(self.label, columns)
        for key, names in (*named.items(), ("regression", terms), ("label", [label] if label else [])):
            require_columns(names, columns, f"evaluation.{key}")
        regression = f"{terms[0]} ~ {' + '.join(terms[1:])}" if terms else None
        return self.model_copy(update={**named, "label": label, "regression": regression})

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        require_regression(self.regression_columns)
        if both := set(self.keys) & set(self.sensitive):
            raise InputError(f"'{min(both)}' cannot be both a key and sensitive.")
        return self
