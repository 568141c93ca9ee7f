"""The hybrid of Frey et al., section 4.4: the transport estimate drives the GAN."""

from collections.abc import Sequence

from popmask.methods.adversarial import Adversarial
from popmask.methods.estimator import Problem
from popmask.methods.transporting import Family, transported
from popmask.models.marked import Draw, MarkedEstimate


class Hybrid(Adversarial):
    name = "hybrid"
    summary = "The rows are synthetic: drawn from a model of the source, then moved by transport and a neural network."

    map: Family = "auto"

    def drivers(self, problems: Sequence[Problem], estimates: Sequence[MarkedEstimate]) -> list[Draw]:
        return transported(problems, estimates, self.map)
