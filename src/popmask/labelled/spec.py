"""Which columns are labels, and what a record is."""

from collections import Counter
from collections.abc import Collection
from typing import Self

from pydantic import Field, model_validator

from popmask.errors import InputError, require_columns
from popmask.sections import Names, Section
from popmask.tables.names import all_spelt_as, spelt_as

USUAL_WIDTH = 64
"""Of a network that protects records."""


class Windows(Section):
    series: Names = Field([], description="The columns that together name a series.")
    time: str | None = Field(None, description="Sort each series by this. By default the rows are in order.")
    length: int | None = Field(None, ge=2, description="In rows. By default each series is one window.")
    stride: int | None = Field(None, ge=1, description="Rows from one window's start to the next. By default length.")

    @property
    def columns(self) -> list[str]:
        return self.series if self.time is None else [*self.series, self.time]

    @model_validator(mode="after")
    def _says_where_to_cut(self) -> Self:
        if self.length is None and (self.stride or not self.series):
            raise InputError("give a length, or only the series that are windows already.")
        return self


class Labelling(Section):
    private: Names = Field([], description="Labels to hide. They are never released.")
    useful: Names = Field([], description="Labels that must stay readable.")
    hidden: Names = Field([], description="Useful labels that only the evaluation sees.")
    group: str | None = Field(None, description="Records with one value stay on one side of the attackers' split.")
    windows: Windows | None = Field(None, description="Cut long-format series into windows, which are the records.")
    signals: Names = Field([], description="Array columns that run over time, unlike embeddings.")

    @property
    def roles(self) -> dict[str, str]:
        """By label."""
        return {name: role for role in ("private", "useful", "hidden") for name in getattr(self, role)}

    @property
    def named(self) -> list[str]:
        """Every column that is not a feature."""
        cutting = self.windows.columns if self.windows else []
        return list(dict.fromkeys(name for name in (*self.roles, self.group, *cutting) if name is not None))

    def features_among(self, columns: Collection[str]) -> list[str]:
        return [name for name in columns if name not in self.named]

    def released_among(self, columns: Collection[str]) -> list[str]:
        return [name for name in columns if name not in self.named or name in self.useful]

    def spelt_as(self, columns: Collection[str]) -> Self:
        lists = {key: all_spelt_as(getattr(self, key), columns) for key in ("private", "useful", "hidden", "signals")}
        if own := self.windows:
            names = {"series": all_spelt_as(own.series, columns), "time": own.time and spelt_as(own.time, columns)}
            own = own.model_copy(update=names)
        spelt = self.model_copy(update={**lists, "group": self.group and spelt_as(self.group, columns), "windows": own})
        spelt.require_one_role_each()
        return spelt

    def require_among(self, columns: Collection[str]) -> None:
        for key in "private", "useful", "hidden", "signals":
            require_columns(getattr(self, key), columns, key)
        require_columns([self.group] if self.group else [], columns, "group")
        require_columns(self.named, columns, "windows")
        if not self.features_among(columns):
            raise InputError("Every column is a label, a group or a series, so there is nothing to protect.")

    def require_one_role_each(self) -> None:
        for name, count in Counter([*self.private, *self.useful, *self.hidden]).items():
            if name in self.private and name in (*self.useful, *self.hidden):
                raise InputError(f"'{name}' cannot be both private and useful: no method can hide it and keep it.")
            if count > 1:
                raise InputError(f"'{name}' is listed twice among the labels.")
        if self.group in self.roles:
            raise InputError(f"group cannot be the label '{self.group}': an attacker must learn from every class.")
