"""The transport estimate, which is both a method and the driver of another."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from popmask.core.randomness import shuffled
from popmask.core.threads import one_thread
from popmask.methods.base import Sampler
from popmask.methods.estimation.base import Estimator, Outcome, Problem, for_each_source
from popmask.methods.estimation.marked import Draw, MarkedEstimate
from popmask.methods.estimation.transport_maps import DRAWS, Target, Transporter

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


class Transport(Estimator):
    name = "transport"
    summary = "The rows are synthetic: drawn from a model of the source, then moved to match a masked sample."

    map: Family = "auto"

    def fit_each(self, problems: Sequence[Problem]) -> list[Outcome]:
        estimates = for_each_source(problems, MarkedEstimate)
        return list(map(_sampler, estimates, transported(problems, estimates, self.map)))


def _sampler(estimate: MarkedEstimate, draw: Draw) -> Sampler:
    return lambda rows, rng: estimate.lower(draw(rows, rng))
