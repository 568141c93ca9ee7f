"""A marking as a user describes it."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from popmask.errors import InputError


def as_list(value: object) -> object:
    if isinstance(value, str | int | float):
        return [value]
    return value.tolist() if hasattr(value, "tolist") else value


Names = Annotated[list[str], BeforeValidator(as_list)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class MarkingSpec(Section):
    marked: Names = Field([], description="The columns or variables to separate from the rest.")
    groups: list[Names] = Field([], description="Groups to separate from each other and from the rest.")
    within: Names = Field([], description="Mask only among rows that agree on these columns.")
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

    @model_validator(mode="after")
    def _options_have_a_map(self) -> Self:
        if self.map is None and (self.map_options or self.columns):
            raise InputError("columns, angle, matrix and options describe a map, so name one, as in map: linear.")
        return self
