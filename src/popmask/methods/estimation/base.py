"""What the methods that estimate the masked population share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError, PopmaskError
from popmask.methods.base import Inputs, Method, Need, Promise, Sampler
from popmask.methods.models.binned import require_enough_records
from popmask.tables.frames import require_moderate
from popmask.tables.rare import Labels, without_rare_labels

FEWEST_TARGET_ROWS = 20

Outcome = Sampler | PopmaskError
_Made = TypeVar("_Made")


@dataclass(frozen=True)
class Problem:
    """Problem 8 of Frey et al.: given these two samples, estimate the target's population."""

    source: pa.Table
    target: pa.Table
    rng: np.random.Generator
    rare: Labels | None = None
    """Labels of too few people, beyond those of too few rows."""

    def __post_init__(self) -> None:
        require_enough_records(self.source.num_rows)
        require_moderate(self.source, "The source")
        require_moderate(self.target, "The target")


class Estimator(Method):
    needs = frozenset({Need.TARGET})
    promises = frozenset({Promise.INDEPENDENCE, Promise.MARGINALS, Promise.COMMON_LABELS})

    @abstractmethod
    def fit_each(self, problems: Sequence[Problem]) -> list[Outcome]:
        """Solve several problems at once, such as folds or replicates. One that fails leaves the others standing."""

    def fit(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        self.require_enough(inputs.require_target())
        return sampler_of(self.fit_each([Problem(inputs.source, inputs.require_target(), rng, inputs.rare.labels)])[0])

    def require_enough(self, target: pa.Table) -> None:
        if target.num_rows < FEWEST_TARGET_ROWS:
            raise InputError(
                f"{self.name} needs at least {FEWEST_TARGET_ROWS} target rows to fit on, and has {target.num_rows}."
            )


def sampler_of(outcome: Outcome) -> Sampler:
    if isinstance(outcome, PopmaskError):
        raise outcome
    return outcome


def for_each_source(
    problems: Sequence[Problem], make: Callable[[pa.Table, np.random.Generator], _Made], *, draws_rows: bool = True
) -> list[_Made]:
    """Something for each problem, made once for those that share a source. What draws rows sees no rare label."""
    made: dict[int, _Made] = {}
    for problem in problems:
        if id(problem.source) not in made:
            source = without_rare_labels(problem.source, problem.rng, problem.rare) if draws_rows else problem.source
            made[id(problem.source)] = make(source, problem.rng)
    return [made[id(problem.source)] for problem in problems]
