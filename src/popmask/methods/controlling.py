"""What the classical methods for microdata share: the roles of columns, and the ways to change one."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from popmask.errors import InputError, require_columns
from popmask.methods.altering import Altered, Alterer
from popmask.methods.contract import Inputs, Promise
from popmask.sections import Names
from popmask.tables.kinds import Kind, kind_of
from popmask.tables.names import all_spelt_as

ROLES = ("keys", "confidential", "weight", "unit")


class Control(Alterer):
    promises = frozenset({Promise.OWN_RECORDS})
    keeps_units = True

    public: ClassVar[tuple[str, ...]] = ()
    """The options that recipients may see. Most would help to undo the method, or describe the source."""

    keys: Names = Field([], description="The columns that an intruder knows. By default data.keys.")
    confidential: Names = Field([], description="Those that an intruder wants. By default data.confidential.")
    weight: str | None = Field(None, description="The column of survey weights, as in data.weight.")
    unit: str | None = Field(None, description="The column that names each row's household, as in data.unit.")

    @property
    def public_options(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(self.public))

    @property
    def public_notes(self) -> list[str]:
        return ["The records are real ones, with less detail or some values changed. Handle them with care."]

    @property
    def geographies(self) -> list[list[str]]:
        """The columns of areas whose counts it promises to keep."""
        return []

    def with_roles(self, roles: Mapping[str, Any]) -> Self:
        """Those that it does not have of its own."""
        return self.model_copy(update={key: own for key, own in roles.items() if own and not getattr(self, key)})

    def recoded(self, records: pa.Table) -> pa.Table:
        """With the changes that it makes to the meaning of codes, and no others."""
        return records

    def unit_among(self, records: pa.Table) -> str | None:
        return next(iter(self.named(records, "unit")), None)

    def keys_among(self, records: pa.Table) -> list[str]:
        return self.named(records, "keys")

    def alter(self, inputs: Inputs, rng: np.random.Generator) -> Altered:
        labelling = self.labelling.spelt_as(inputs.source.column_names)
        records = inputs.source.select(labelling.released_among(inputs.source.column_names))
        for key in ROLES:
            self.named(records, key)
        return self.controlled(records, rng)

    @abstractmethod
    def controlled(self, records: pa.Table, rng: np.random.Generator) -> Altered: ...

    def named(self, records: pa.Table, key: str) -> list[str]:
        """The columns that an option names, as the table spells them."""
        given = getattr(self, key) or []
        names = all_spelt_as([given] if isinstance(given, str) else list(given), records.column_names)
        require_columns(names, records.column_names, f"{self.name}, {key}")
        return list(dict.fromkeys(names))


class OnNumbers(Control):
    columns: Names = Field([], description="By default the confidential numbers, or else all that have no role.")

    def numbers_among(self, records: pa.Table) -> list[str]:
        numbers = [field.name for field in records.schema if kind_of(field) in (Kind.NUMBER, Kind.INTEGER)]
        if odd := [name for name in self.named(records, "columns") if name not in numbers]:
            raise InputError(f"{self.name} alters numbers, which '{odd[0]}' does not hold.")
        apart = {*all_spelt_as(self.useful, numbers), *(name for key in ROLES for name in self.named(records, key))}
        confidential = [name for name in self.named(records, "confidential") if name in numbers]
        if not (
            names := self.named(records, "columns") or confidential or [own for own in numbers if own not in apart]
        ):
            raise InputError(f"{self.name} finds no column of numbers to alter. Name some under columns.")
        return names
