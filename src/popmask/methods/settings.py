"""The config's tables and hierarchies."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from popmask.core.errors import InputError
from popmask.core.sections import Names, Section, as_list


class TableSpec(Section):
    by: Names = Field(min_length=1, description="The columns to cross. Every margin is included.")
    sum: str | None = Field(None, description="The column to add up. By default rows are counted.")
    name: str | None = None

    @property
    def title(self) -> str:
        return self.name or f"{self.sum or 'count'} by {' and '.join(self.by)}"


class HierarchySpec(Section):
    hierarchy: str | None = Field(None, description="A file of codes, from the finest to the coarsest.")
    digits: Annotated[list[PositiveInt], BeforeValidator(as_list)] = Field([], description="Of each coarser level.")

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if bool(self.hierarchy) == bool(self.digits):
            raise InputError("give either hierarchy: FILE or digits: [1, 2].")
        return self
