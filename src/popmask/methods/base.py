"""What every method provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.core.sections import Section
from popmask.core.storage.locations import Location
from popmask.marking.constraints import Constraints
from popmask.marking.marking import Marking
from popmask.methods.privacy.curator import Curator
from popmask.tables.parts import Parts
from popmask.tables.rare import Rare

if TYPE_CHECKING:
    from popmask.methods.privacy.base import PrivateSynthesizer

CHAIN = "steps"

Sampler = Callable[[int, np.random.Generator], pa.Table]
"""Draws a number of rows, in random order, with the source's schema."""


class Need(StrEnum):
    MARKING = "marking"
    TARGET = "target"


class Promise(StrEnum):
    """What a method claims of its rows. Each promise brings its checks into the gate."""

    INDEPENDENCE = "independence"
    MARGINALS = "marginals"
    SHAPES = "each column's distribution"
    NEW_ROWS = "new rows"
    COMMON_LABELS = "no label of fewer than three people"
    HIDDEN_MEMBERS = "hidden members"
    CONSTRAINTS = "constraints"
    HOUSEHOLDS = "households"
    PRIVACY = "differential privacy"
    HIDDEN_LABELS = "hidden labels"
    OWN_RECORDS = "each record made from its own original"
    HIDDEN_IDENTITIES = "records that the keys do not identify"
    ANONYMITY = "k, l or t"
    AREAS = "the counts of areas"
    WHOLE_UNITS = "whole units"
    LOST_DETAIL = "detail that stays lost"
    HIDDEN_CELLS = "hidden cells"
    KEYED_NOISE = "noise by cell keys"
    NO_SMALL_COUNTS = "no small counts"
    SAFE_SQUARES = "safe squares"
    NEW_VALUES = "values that are not the originals"


@dataclass(frozen=True)
class Inputs:
    source: pa.Table
    marking: Marking | None = None
    target: pa.Table | None = None
    constraints: Constraints = field(default_factory=Constraints)
    unit: str | None = None
    weight: str | None = None
    weight_held_out: float = 0
    """Of the rows that were kept from `source` as a control, which still count towards the population."""
    curator: Curator | None = None
    """For a differentially private method. By default one with secure noise."""
    substitutes: pa.Table | None = None
    people: np.ndarray | None = None
    """For a differentially private method, each row's person. By default each row is one."""
    rare: Rare = field(default_factory=Rare)

    def require_substitutes(self) -> pa.Table:
        if self.substitutes is None:
            raise InputError("This method needs substitutes.")
        return self.substitutes

    def require_marking(self) -> Marking:
        if self.marking is None:
            raise InputError("This method needs a marking. Say which variables are marked.")
        return self.marking

    def require_target(self) -> pa.Table:
        if self.target is None:
            raise InputError("This method needs a target: a sample of the masked population.")
        return self.target


class Method(Section, ABC):
    """A method's fields are its options, as written in a config or passed as keywords."""

    name: ClassVar[str]
    summary: ClassVar[str]
    """One sentence for recipients."""
    needs: ClassVar[frozenset[Need]]
    promises: ClassVar[frozenset[Promise]]
    independent_by_construction: ClassVar[bool] = False
    publishes_real_records: ClassVar[bool] = False
    keeps_units: ClassVar[bool] = False
    uses_gpu: ClassVar[bool] = False
    generates: ClassVar[bool] = True
    """Whether it can make any number of rows, rather than one for each source row."""

    @property
    def label(self) -> str:
        return self.name

    @property
    def private_step(self) -> "PrivateSynthesizer | None":
        """Itself, or its step, if that is differentially private."""
        return None

    @property
    def promised(self) -> frozenset[Promise]:
        """With any promises that its options add."""
        return self.promises

    @property
    def files(self) -> list[str]:
        """Those that its options name, whose contents count as input."""
        return []

    @property
    def public_notes(self) -> list[str]:
        return []

    @property
    def public_options(self) -> dict[str, Any]:
        """As recipients may see them."""
        return self.model_dump()

    @abstractmethod
    def fit(self, inputs: Inputs, rng: np.random.Generator) -> Sampler: ...

    def fit_on_needs(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        """Fit on nothing but what the method declares, so that an estimator never sees the marking."""
        if (inputs.unit or (inputs.marking and inputs.marking.unit)) and not self.keeps_units:
            raise InputError(
                f"{self.label} draws single rows, so it cannot keep data.unit whole. Use swap, resample or households."
            )
        marking = inputs.marking if Need.MARKING in self.needs else None
        target = inputs.target if Need.TARGET in self.needs else None
        return self.fit(replace(inputs, marking=marking, target=target), rng)


class PartwiseMethod(Method):
    """One that can also work on a table in parts, and so on one that does not fit in memory."""

    @abstractmethod
    def in_parts(
        self, source: Parts, marking: Marking, scratch: Location, rng: np.random.Generator
    ) -> Iterator[pa.Table]:
        """One row for each source row, in random order."""
