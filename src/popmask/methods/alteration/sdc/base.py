"""What the classical methods for microdata share: the roles of columns, and the ways to change one."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from popmask.core.errors import InputError, require_columns
from popmask.core.sections import Names
from popmask.marking.pairing import first_rows
from popmask.methods.alteration.base import Altered, Alterer
from popmask.methods.alteration.sdc.linking import Concealment, Loss, are_merged, coarsened_along
from popmask.methods.alteration.sdc.matching import Perturbation
from popmask.methods.alteration.sdc.units import holders_of, shared_among
from popmask.methods.base import Inputs, Promise
from popmask.metrics.frequencies import classes_of, key_codes
from popmask.tables.arrays import without_arrays
from popmask.tables.encode import units_of
from popmask.tables.kinds import Kind, is_text, kind_of, plain, replace_column
from popmask.tables.names import all_spelt_as
from popmask.tables.text import holds_amounts

ROLES = ("keys", "confidential", "weight", "unit")


class Control(Alterer):
    promises = frozenset({Promise.OWN_RECORDS, Promise.HIDDEN_IDENTITIES})
    keeps_units = True

    public: ClassVar[tuple[str, ...]] = ()
    """The options that recipients may see. Most would help to undo the method, or describe the source."""

    keys: Names = Field([], description="The columns that an intruder knows. By default data.keys.")
    confidential: Names = Field([], description="Those that an intruder wants. By default data.confidential.")
    weight: str | None = Field(None, description="The column of survey weights, as in data.weight.")
    unit: str | None = Field(None, description="The column that names each row's household, as in data.unit.")

    @property
    def promised(self) -> frozenset[Promise]:
        return super().promised.union([Promise.WHOLE_UNITS] * bool(self.unit))

    @property
    def public_options(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(self.public))

    @property
    def public_notes(self) -> list[str]:
        return [*self.own_notes, "Each record was made from a real one. Handle them with care."]

    @property
    def own_notes(self) -> list[str]:
        """What its options add to its summary. Each must hold of any table, unless a check measures it."""
        return []

    @property
    def geographies(self) -> list[list[str]]:
        """The columns of areas whose counts it promises to keep."""
        return []

    @property
    def guards_keys(self) -> bool:
        """Whether it treats every record whose keys are rare, so that it may rightly find little to do."""
        return False

    def with_chosen(self, chosen: Sequence[Mapping[str, Any]]) -> Self:
        """With the options that it chose when it ran."""
        return self.model_copy(update=chosen[0]) if chosen else self

    def with_roles(self, roles: Mapping[str, Any]) -> Self:
        """Those that it does not have of its own."""
        return self.model_copy(update={key: own for key, own in roles.items() if own and not getattr(self, key)})

    def recoded(self, records: pa.Table) -> pa.Table:
        """With the changes that it makes to the meaning of codes, and no others."""
        return records

    def unit_among(self, records: pa.Table) -> str | None:
        return next(iter(self.named(records, "unit")), None)

    def units_among(self, records: pa.Table) -> np.ndarray:
        """Each row's unit, from 0. Without a unit, a row is its own."""
        return units_of(records, self.unit_among(records))

    def concealments(self, records: pa.Table) -> list[Concealment]:
        """What it hides of single columns, for the gate to attack."""
        return []

    def perturbations(self, records: pa.Table) -> list[Perturbation]:
        """The columns whose values it replaces, for the gate to link."""
        return []

    def each_altered(self, records: pa.Table, names: list[str], alter: Callable[[pa.Table, str], pa.Table]) -> pa.Table:
        """Alter the columns one by one. For a unit's variable, `alter` sees one row of each unit."""
        units = self.units_among(records)
        shared = shared_among(records, names, units)
        for name in names:
            if name in shared:
                holders = holders_of(records, name, units)
                altered = alter(records.select([name]).take(first_rows(holders)), name)
                records = replace_column(records, name, altered[name].take(holders))
            else:
                records = alter(records, name)
        return records

    def keys_among(self, records: pa.Table) -> list[str]:
        return self.named(records, "keys")

    def known_among(self, records: pa.Table) -> list[str]:
        """What an intruder is taken to know: the keys or, if none is named, every column that has no role."""
        names = [name for name in without_arrays(records).column_names if name != self.unit_among(records)]
        roles = [name for key in ROLES for name in self.named(records, key)]
        return self.keys_among(records) or [name for name in names if name not in roles] or names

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


class Linking(Control):
    """A method that hides something of a column, and takes the columns that would give it back along."""

    promises = Control.promises | {Promise.LOST_DETAIL}
    loss: ClassVar[Loss] = Loss.COARSENED

    linked: dict[str, Names] = Field({}, description="For a column, others that lose their detail where it does.")

    @property
    def own_notes(self) -> list[str]:
        notes, is_blanked = [], self.loss is Loss.BLANKED
        for name, others in self.linked.items():
            for other in (own for own in others if own.lower() != (self.unit or "").lower()):
                is_weight = other.lower() == (self.weight or "").lower()
                done = "averaged" if is_weight else "blanked" if is_blanked else "averaged or blanked"
                notes.append(
                    f"'{other}' was {done} wherever '{name}' {'was blanked' if is_blanked else 'lost detail'}."
                )
        return notes

    @abstractmethod
    def concealed_among(self, records: pa.Table) -> list[str]: ...

    def concealments(self, records: pa.Table) -> list[Concealment]:
        links = self.links_among(records)
        return [Concealment(name, self.loss, self.name, links.get(name, [])) for name in self.concealed_among(records)]

    def links_among(self, records: pa.Table) -> dict[str, list[str]]:
        """As the table spells them."""
        known, concealed, links = records.column_names, self.concealed_among(records), {}
        for given, others in self.linked.items():
            name, *others = all_spelt_as([given, *others], known)
            require_columns([name, *others], known, f"{self.name}, linked")
            if name not in concealed:
                raise InputError(f"{self.name}, linked: '{name}' is not among the columns that it protects.")
            if name in others:
                raise InputError(f"{self.name}, linked: '{name}' cannot be linked to itself.")
            links[name] = others
        return links

    def with_linked_coarsened(self, before: pa.Table, after: pa.Table) -> pa.Table:
        units, weight, records = self.units_among(before), self.named(before, "weight"), after
        for name, others in self.links_among(before).items():
            classes = classes_of(key_codes(after, [name]))
            classes = np.where(are_merged(classes, key_codes(before, [name])[:, 0]), classes, -1)
            for other in others:
                if other == self.unit_among(before):
                    raise InputError(f"{self.name}, linked: '{other}' is the unit, which cannot be coarsened.")
                records = coarsened_along(records, other, classes, units, other in weight)
        return records


class OnNumbers(Control):
    columns: Names = Field([], description="By default the confidential numbers, or else all that have no role.")

    def numbers_among(self, records: pa.Table) -> list[str]:
        numbers = [field.name for field in records.schema if kind_of(field) in (Kind.NUMBER, Kind.INTEGER)]
        if odd := [name for name in self.named(records, "columns") if name not in numbers]:
            raise InputError(f"{self.name} alters numbers, which '{odd[0]}' does not hold.")
        apart = {*all_spelt_as(self.useful, numbers), *(name for key in ROLES for name in self.named(records, key))}
        confidential = [name for name in self.named(records, "confidential") if name in numbers]
        meant = self.named(records, "confidential") or [own for own in records.column_names if own not in apart]
        for name in () if self.columns else meant:
            if is_text(records[name].type) and holds_amounts(plain(records[name])):
                raise InputError(
                    f"{self.name} would leave '{name}' as it is, since words or signs among its amounts make it text. "
                    "List its codes for no answer under data.missing, or name the columns to alter under columns."
                )
        if not (
            names := self.named(records, "columns") or confidential or [own for own in numbers if own not in apart]
        ):
            raise InputError(f"{self.name} finds no column of numbers to alter. Name some under columns.")
        return names
