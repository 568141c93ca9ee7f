"""Data augmentation (Frey et al., section 4.1): the estimate of the marked population drives the GAN."""

from collections.abc import Sequence

from popmask.methods.adversarial import Adversarial
from popmask.methods.estimator import Problem
from popmask.models.marked import Draw, MarkedEstimate


class Augmentation(Adversarial):
    name = "augmentation"
    summary = "The rows are synthetic: drawn from a model of the source, then moved by a neural network."

    def drivers(self, problems: Sequence[Problem], estimates: Sequence[MarkedEstimate]) -> list[Draw]:
        return [estimate.draw for estimate in estimates]
