"""Optimal transport from an estimate of the marked population to the target (Frey et al., section 4.2)."""

from collections.abc import Sequence

from popmask.methods.contract import Sampler
from popmask.methods.estimator import Estimator, Outcome, Problem, for_each_source
from popmask.methods.transporting import Family, transported
from popmask.models.marked import Draw, MarkedEstimate


class Transport(Estimator):
    name = "transport"
    summary = "The rows are synthetic: drawn from a model of the source, then moved to match a masked sample."

    map: Family = "auto"

    def fit_each(self, problems: Sequence[Problem]) -> list[Outcome]:
        estimates = for_each_source(problems, MarkedEstimate)
        return list(map(_sampler, estimates, transported(problems, estimates, self.map)))


def _sampler(estimate: MarkedEstimate, draw: Draw) -> Sampler:
    return lambda rows, rng: estimate.lower(draw(rows, rng))
