"""What the methods that estimate the masked population share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from popmask.core.errors import InputError, PopmaskError
from popmask.evaluation.figures import Evaluation
from popmask.gate.checks import COMMON_LABELS, INDEPENDENCE, MARGINALS
from popmask.gate.comparison import Comparison
from popmask.gate.reference import Reference
from popmask.gate.target import FOLDS, folds_of
from popmask.marking.build import require_weight
from popmask.marking.inference.proposals import Proposal
from popmask.methods.base import Candidate, Context, Disclosure, Inputs, Method, Need, Output, Positions, Sampler
from popmask.methods.models.binned import require_enough_records
from popmask.tables.frames import require_moderate
from popmask.tables.parts import Parts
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
    weight: str | None = None

    def __post_init__(self) -> None:
        require_enough_records(self.source.num_rows)
        require_moderate(self.source, "The source")
        require_moderate(self.target, "The target")
        if self.weight:
            require_weight(self.source, self.weight)


@dataclass(frozen=True)
class Masking:
    """A sampler that draws the groups of some marking apart."""

    sample: Sampler
    learned: Proposal | None = None
    """The marking's coordinates, if they are none that the gate's own search could find."""

    def __call__(self, rows: int, rng: np.random.Generator) -> pa.Table:
        return self.sample(rows, rng)


class CrossFitting(BaseModel):
    folds: Positions
    """For each row, the fold of the target that its model did not see."""
    inferred: dict[int, Proposal] | None = None
    """If every model is a masking, the coordinates that were learned for each fold."""

    def comparison(
        self, reference: Reference, rows: pa.Table | Parts, evaluation: Evaluation | None = None
    ) -> Comparison:
        return Comparison(reference, rows, self.folds[: rows.num_rows], evaluation, inferred=self.inferred)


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
        return Output(*pooled(self.fit_each(fold_problems(problem)), inputs.count, context.rng))

    def compare(self, candidate: Candidate) -> Comparison:
        if candidate.reference.target is None:
            return Comparison(candidate.reference, candidate.rows, evaluation=candidate.evaluation)
        return candidate.evidence(CrossFitting).comparison(candidate.reference, candidate.rows, candidate.evaluation)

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


def pooled(outcomes: Sequence[Outcome], rows: int, rng: np.random.Generator) -> tuple[pa.Table, CrossFitting]:
    """An equal share of rows from each fold's model, shuffled together, and the fold that may judge each."""
    samplers, folds = [sampler_of(outcome) for outcome in outcomes], np.sort(folds_of(rows))
    parts = [sampler(int(count), rng) for sampler, count in zip(samplers, np.bincount(folds), strict=False)]
    order = rng.permutation(rows)
    maskings = [sampler for sampler in samplers if isinstance(sampler, Masking)]
    learned = {fold: masking.learned for fold, masking in enumerate(maskings) if masking.learned}
    fitting = CrossFitting(folds=folds[order], inferred=learned if len(maskings) == len(samplers) else None)
    return pa.concat_tables(parts).take(order), fitting
