"""The transport estimate, which is both a method and the driver of another."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from popmask.methods.estimator import Problem
from popmask.models.marked import Draw, MarkedEstimate
from popmask.models.transport import DRAWS, Target, Transporter
from popmask.randomness import shuffled
from popmask.threads import one_thread

Family = Annotated[
    Literal["auto", "linear", "gmm", "entropic"],
    Field(description="The family of transport maps; auto chooses by cross-validation."),
]

_TARGET_POINTS = 5000


@one_thread()
def transported(problems: Sequence[Problem], estimates: Sequence[MarkedEstimate], family: str) -> list[Draw]:
    """For each problem, draws from its estimate of M that have been moved towards its target."""
    transporters: dict[MarkedEstimate, Transporter] = {}

    def solve(problem: Problem, estimate: MarkedEstimate) -> Draw:
        rng, count = problem.rng, problem.target.num_rows
        if estimate not in transporters:
            transporters[estimate] = Transporter(estimate.draw(DRAWS, rng), estimate.space.is_discrete, rng)
        points = estimate.lift(shuffled(problem.target, rng), rng, _TARGET_POINTS)
        move = transporters[estimate].fit(family, Target(points.reshape(-1, count, points.shape[1])))
        return lambda rows, rng: move(estimate.draw(rows, rng), rng)

    return [solve(problem, estimate) for problem, estimate in zip(problems, estimates, strict=True)]
