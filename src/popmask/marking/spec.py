"""A marking as a user describes it."""

from collections.abc import Collection
from itertools import pairwise
from numbers import Real
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from popmask.core.errors import InputError
from popmask.core.sections import Names, Section, as_list
from popmask.marking.formula import as_name
from popmask.tables.names import all_spelt_as, spelt_as


def _with_bands_as_formulas(within: object) -> object:
    """{age: [18, 65]} is bands(age, 18, 65)."""
    entries = [within] if isinstance(within, dict) else as_list(within)
    if not isinstance(entries, list | tuple):
        return entries
    return [
        text
        for entry in entries
        for text in ([*map(_bands, entry, entry.values())] if isinstance(entry, dict) else [entry])
    ]


def _bands(column: object, starts: object) -> str:
    starts = as_list(starts)
    are_numbers = isinstance(starts, list | tuple | range) and all(isinstance(start, Real) for start in starts)
    if not (
        isinstance(starts, list | tuple | range) and are_numbers and starts and all(a < b for a, b in pairwise(starts))
    ):
        raise InputError(f"give the numbers at which the bands of '{column}' start, rising, as in [18, 35, 65].")
    return f"bands({as_name(str(column))}, {', '.join(map(str, starts))})"


def _as_skips(skips: object) -> object:
    if skips in ("keep", "ignore") or isinstance(skips, dict):
        return skips
    raise InputError("write keep, ignore, or for a marked column the condition under which it is skipped.")


class MarkingSpec(Section):
    marked: Names = Field([], description="The columns or variables to separate from the rest, which are free.")
    groups: list[Names] = Field(
        [], description="Lists of columns or variables, each made independent of the others and of the rest."
    )
    within: Annotated[list[str], BeforeValidator(_with_bands_as_formulas)] = Field(
        [], description="Mask only among rows that agree on these columns, conditions or bands."
    )
    # These three are left out of dumps while unset, since dumps seed the random streams.
    thin: Literal["refuse", "merge"] = Field(
        "refuse",
        exclude_if=lambda thin: thin == "refuse",
        description="What to do with a stratum of too few rows. `merge` joins it to a neighbour.",
    )
    given: Names = Field(
        [], exclude_if=lambda given: not given, description="Columns to which the marked variables keep their relation."
    )
    skips: Annotated[Literal["keep", "ignore"] | dict[str, str], BeforeValidator(_as_skips)] = Field(
        "keep",
        exclude_if=lambda skips: skips == "keep",
        description="Whether to keep the skip patterns that the rows show. `{COLUMN: CONDITION}` states where a "
        "column is skipped.",
    )
    variables: dict[str, str] = Field(
        {},
        description="`{NAME: FORMULA}`. They replace the columns that they use, so there must be as many as those "
        "columns.",
    )
    inverse: dict[str, str] = Field(
        {}, description="`{COLUMN: FORMULA}` in terms of the variables, for when the inverse cannot be derived."
    )
    map: str | None = Field(
        None, description="`linear`, `spherical`, `fourier` or an installed map, in place of formulas or beside them."
    )
    columns: Names | None = Field(
        None, description="The map's inputs, in order. By default every numeric column with no other role."
    )
    angle: float | None = Field(None, description="For `linear`: a rotation, in degrees.")
    matrix: Annotated[list[list[float]] | None, BeforeValidator(as_list)] = Field(
        None, description="For `linear`: a row of coefficients for each variable."
    )
    options: dict[str, Any] = Field({}, description="The options of an installed map.")

    @property
    def marked_groups(self) -> list[list[str]]:
        return [group for group in (self.marked, *self.groups) if group]

    @property
    def stated_skips(self) -> dict[str, str]:
        """The conditions that the holder has written, by column."""
        return {} if isinstance(self.skips, str) else self.skips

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
                "given": list(dict.fromkeys(all_spelt_as(self.given, names))),
                "skips": self.skips
                if isinstance(self.skips, str)
                else {spelt_as(name, columns): text for name, text in self.skips.items()},
                "inverse": {spelt_as(name, columns): text for name, text in self.inverse.items()},
                "columns": self.columns and all_spelt_as(self.columns, columns),
            }
        )

    @model_validator(mode="after")
    def _options_have_a_map(self) -> Self:
        if self.map is None and (self.map_options or self.columns):
            raise InputError("columns, angle, matrix and options describe a map, so name one, as in map: linear.")
        return self
