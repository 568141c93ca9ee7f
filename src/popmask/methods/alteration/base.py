"""What the methods that alter rows share. Each record comes from one that was given, in their order."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from popmask.core.findings import Finding
from popmask.core.randomness import shuffled
from popmask.core.sections import Names
from popmask.methods.alteration.labels import USUAL_WIDTH, Labelling
from popmask.methods.alteration.sdc.criterion import Criterion
from popmask.methods.base import Inputs, Method, Promise, Sampler


@dataclass(frozen=True)
class Altered:
    records: pa.Table
    findings: list[Finding] = field(default_factory=list)
    model: bytes | None = None
    """A file from which later records can be protected alike. It is as confidential as the source."""
    origins: np.ndarray | None = None
    """Which of the given records they are, if not all."""
    pledges: list[Criterion] = field(default_factory=list)
    chosen: list[dict[str, Any]] = field(default_factory=list)
    """For each step, the options that were left open and that it chose to suit the records."""


class Alterer(Method):
    needs = frozenset()
    generates = False

    private: Names = Field([], description="Labels to hide. They are never released, and the gate attacks them.")
    useful: Names = Field([], description="Labels that should stay readable.")
    hidden: Names = Field([], description="Useful labels that only the evaluation sees.")
    group: str | None = Field(None, description="Records with one value stay on one side of the attackers' split.")

    @property
    def labelling(self) -> Labelling:
        return Labelling(**{key: getattr(self, key) for key in Labelling.model_fields if hasattr(self, key)})

    @property
    def substitutes_file(self) -> str | None:
        return None

    @property
    def attacked_width(self) -> int:
        """That of its network, which the attacker's must exceed."""
        return USUAL_WIDTH

    @property
    def attacker_device(self) -> str:
        return "auto"

    @property
    def promised(self) -> frozenset[Promise]:
        return self.promises.union([Promise.HIDDEN_LABELS] * bool(self.private))

    @property
    def public_options(self) -> dict[str, Any]:
        """Naming a private label would tell an attacker what to look for."""
        return self.model_dump(mode="json", exclude={*Labelling.model_fields} - {"useful"})

    @abstractmethod
    def alter(self, inputs: Inputs, rng: np.random.Generator) -> Altered:
        """The source holds the records with their labels. Of those, the result may have only the useful ones."""

    def fit(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        return lambda _, rng: shuffled(self.alter(inputs, rng).records, rng)

    @model_validator(mode="after")
    def _has_one_role_for_each_label(self) -> Self:
        self.labelling.require_one_role_each()
        return self


def labelling_of(method: Method) -> Labelling:
    return method.labelling if isinstance(method, Alterer) else Labelling()
