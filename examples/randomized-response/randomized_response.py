"""Randomized response (Warner, 1965) as a popmask method: each answer to a yes-or-no question may be flipped."""

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field
from scipy.stats import binom

from popmask import InputError
from popmask.gate import Check, Status
from popmask.methods import Comparison, Disclosure, Guarantee, Makes, Method, Output


class Truth(BaseModel):
    """The evidence: the true answers, in the order of the released rows."""

    column: str
    answers: list[bool]
    chance: float


def check_flips(comparison: Comparison) -> Check:
    truth = comparison.evidence(Truth)
    flipped = int(np.sum(comparison.published.table()[truth.column].to_numpy() != truth.answers))
    is_enough = flipped >= max(binom.ppf(1e-6, len(truth.answers), truth.chance), 1)
    status = Status.PASSED if is_enough else Status.FAILED
    return Check(name="flips", status=status, summary=f"{flipped:,} answers were flipped.")


class RandomizedResponse(Method):
    name = "randomized_response"
    summary = "The records are real, but each answer in one column was flipped with a known chance."
    guarantees = frozenset({Guarantee({"flips": check_flips})})
    makes, generates = Makes.RECORDS, False

    column: str
    chance: float = Field(0.25, gt=0, le=0.5)

    def generate(self, inputs, context):
        rows = inputs.source  # which the run has shuffled
        position = rows.schema.get_field_index(self.column)
        if position < 0 or rows[position].type != pa.bool_() or rows[position].null_count:
            raise InputError(f"{self.name}: '{self.column}' must be a column with yes or no in every row.")
        answers = rows[position].to_numpy()
        flipped = pa.array(answers ^ (context.rng.random(len(answers)) < self.chance))
        truth = Truth(column=self.column, answers=answers.tolist(), chance=self.chance)
        return Output(rows.set_column(position, rows.field(position), flipped), truth)

    def compare(self, candidate):
        truth = candidate.evidence(Truth)
        return Comparison(candidate.reference, candidate.rows, evaluation=candidate.evaluation, evidence=truth)

    def disclosure(self, candidate):
        return Disclosure(self.model_dump(), ["For a share, take (released share - chance) / (1 - 2 chance)."])
