"""What the methods that estimate the masked population share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from popmask.core.errors import InputError, PopmaskError
from popmask.gate.checks import COMMON_LABELS, INDEPENDENCE, MARGINALS
from popmask.gate.comparison import Comparison
from popmask.gate.target import FOLDS, folds_of
from popmask.methods.base import Candidate, Context, Disclosure, Inputs, Method, Need, Output, Positions, Sampler
from popmask.methods.models.binned import require_enough_records
from popmask.tables.frames import require_moderate
from popmask.tables.rare import Labels, without_rare_labels

if TYPE_CHECKING:
    from popmask.marking.inference.proposals import Proposal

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
    weight: str | None = None

    def __post_init__(self) -> None:
        require_enough_records(self.source.num_rows)
        require_moderate(self.source, "The source")
        require_moderate(self.target, "The target")


@dataclass(frozen=True)
class Masking:
    """A sampler that draws the groups of some marking apart."""

    sample: Sampler
    learned: "Proposal | None" = None
    """The marking's coordinates, if they are none that the gate's own search could find."""

    def __call__(self, rows: int, rng: np.random.Generator) -> pa.Table:
        return self.sample(rows, rng)


class CrossFitting(BaseModel):
    folds: Positions
    """For each row, the fold of the target that its model did not see."""


class Estimator(Method):
    needs = frozenset({Need.TARGET})
    shuffles = True
    guarantees = frozenset({INDEPENDENCE, MARGINALS, COMMON_LABELS})

    @abstractmethod
    def fit_each(self, problems: Sequence[Problem]) -> list[Outcome]:
        """Solve several problems at once, such as folds or replicates. One that fails leaves the others standing."""

    def generate(self, inputs: Inputs, context: Context) -> Output:
        """A release is cross-fitted, so that the gate can judge each row by target rows that its model never saw."""
        self.require_enough(target := inputs.require_target())
        problem = Problem(inputs.source, target, context.rng, inputs.rare.labels, inputs.weight)
        if not context.judged_by_target:
            return Output.drawn(sampler_of(self.fit_each([problem])[0]), inputs, context.rng)
        rows, folds = pooled(self.fit_each(fold_problems(problem)), inputs.count, context.rng)
        return Output(rows, CrossFitting(folds=folds))

    def compare(self, candidate: Candidate) -> Comparison:
        folds = None if candidate.reference.target is None else candidate.evidence(CrossFitting).folds
        return Comparison(candidate.reference, candidate.rows, folds, candidate.evaluation)

    def disclosure(self, candidate: Candidate) -> Disclosure:
        return Disclosure(self.model_dump())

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


def fold_problems(whole: Problem) -> list[Problem]:
    folds, rngs = folds_of(whole.target.num_rows), whole.rng.spawn(FOLDS)
    return [replace(whole, target=whole.target.filter(folds != fold), rng=rng) for fold, rng in enumerate(rngs)]


def pooled(outcomes: Sequence[Outcome], rows: int, rng: np.random.Generator) -> tuple[pa.Table, np.ndarray]:
    """An equal share of rows from each fold's model, shuffled together, and the fold that may judge each."""
    samplers, folds = [sampler_of(outcome) for outcome in outcomes], np.sort(folds_of(rows))
    parts = [sampler(int(count), rng) for sampler, count in zip(samplers, np.bincount(folds), strict=False)]
    order = rng.permutation(rows)
    return pa.concat_tables(parts).take(order), folds[order]
