"""A marking as a user describes it."""

from collections.abc import Collection
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from popmask.core.errors import InputError
from popmask.core.sections import Names, Section, as_list
from popmask.tables.names import all_spelt_as, spelt_as


class MarkingSpec(Section):
    marked: Names = Field([], description="The columns or variables to separate from the rest.")
    groups: list[Names] = Field([], description="Groups to separate from each other and from the rest.")
    within: Names = Field([], description="Mask only among rows that agree on these columns, or formulas that round.")
    variables: dict[str, str] = Field({}, description="Formulas that replace the columns they use.")
    inverse: dict[str, str] = Field({}, description="Each replaced column in terms of the variables.")
    map: str | None = Field(None, description="linear, spherical, fourier, or an installed map.")
    columns: Names | None = Field(None, description="The map's inputs; by default every numeric column.")
    angle: float | None = Field(None, description="For linear: a rotation, in degrees.")
    matrix: Annotated[list[list[float]] | None, BeforeValidator(as_list)] = Field(
        None, description="For linear: a row of coefficients for each variable."
    )
    options: dict[str, Any] = Field({}, description="For an installed map.")

    @property
    def marked_groups(self) -> list[list[str]]:
        return [group for group in (self.marked, *self.groups) if group]

    @property
    def map_options(self) -> dict[str, Any]:
        return self.model_dump(include={"angle", "matrix"}, exclude_none=True) | self.options

    def spelt_as(self, columns: Collection[str]) -> Self:
        """The spec with names in the letter case of the columns and variables that they mean."""
        names = [*self.variables, *(name for name in columns if spelt_as(name, self.variables) not in self.variables)]
        return self.model_copy(
            update={
                "marked": all_spelt_as(self.marked, names),
                "groups": [all_spelt_as(group, names) for group in self.groups],
                "within": all_spelt_as(self.within, columns),
                "inverse": {spelt_as(name, columns): text for name, text in self.inverse.items()},
                "columns": self.columns and all_spelt_as(self.columns, columns),
            }
        )

    @model_validator(mode="after")
    def _options_have_a_map(self) -> Self:
        if self.map is None and (self.map_options or self.columns):
            raise InputError("columns, angle, matrix and options describe a map, so name one, as in map: linear.")
        return self
