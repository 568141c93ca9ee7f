"""The paired form of the approaches of Frey et al.

A free map of one draw of M must learn all of T from the target. But their Equation 3 says what T is: the inverse of g,
on parts of two independent draws. So the generator is given two, and learns only a gate for each of g's variables.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from popmask.core.errors import InputError
from popmask.core.threads import one_thread
from popmask.methods.base import Candidate, Disclosure
from popmask.methods.estimation.base import Estimator, Outcome, Problem
from popmask.methods.estimation.recovery import recovered
from popmask.methods.neural.samples import Samples

if TYPE_CHECKING:
    from popmask.marking.inference.finding import Finding


class Paired(Estimator):
    form: Literal["paired", "plain"] | None = Field(
        None,
        exclude_if=lambda form: form is None,  # since dumps seed the random streams
        description="By default paired, unless an option is given that only the plain form has.",
    )
    paired_options: ClassVar[frozenset[str]] = frozenset({"form"})

    @abstractmethod
    def gates(self, samples: Sequence[Samples]) -> list[np.ndarray]:
        """For each variable of each problem, whether the first draw gives it."""

    @abstractmethod
    def fit_plain(self, problems: Sequence[Problem]) -> list[Outcome]:
        """As the paper has it."""

    @property
    def _plain_options(self) -> list[str]:
        return [name for name in self.model_dump(exclude_defaults=True) if name not in self.paired_options]

    @property
    def is_paired(self) -> bool:
        return self.form != "plain" and not self._plain_options

    @model_validator(mode="after")
    def _options_fit_the_form(self) -> Self:
        if self.form == "paired" and self._plain_options:
            raise InputError(f"{self._plain_options[0]} is an option of form: plain. Leave one of the two out.")
        return self

    def fit_each(self, problems: Sequence[Problem]) -> list[Outcome]:
        return recovered(self.name, problems, self._grouping) if self.is_paired else self.fit_plain(problems)

    def disclosure(self, candidate: Candidate) -> Disclosure:
        options = self.model_dump(include=set(self.paired_options) if self.is_paired else None)
        return Disclosure(options | {"form": "paired" if self.is_paired else "plain"})

    @one_thread()
    def _grouping(self, cases: Sequence[tuple["Finding", pa.Table, np.random.Generator]]) -> list[np.ndarray]:
        samples = []
        for finding, target, rng in cases:
            frame = finding.split.frame
            source, seen = (rng.permutation(side).astype(np.float32) for side in frame.factors(target))
            samples.append(Samples(source, seen, frame.owners, len(frame.names), rng))
        return self.gates(samples)
