"""The baseline of Frey et al.: a GAN that sees only the target."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from popmask.methods.adversarial import Adversarial, white_noise
from popmask.methods.estimator import Problem
from popmask.models.marked import Draw, MarkedEstimate


class Gan(Adversarial):
    name = "gan"
    summary = "The rows are synthetic: drawn from a neural network that was trained on a masked sample."

    noise: Literal["scaled", "unit"] = Field(
        "scaled", description="White noise with the target's means and spreads, or N(0, I) in the columns' own units."
    )

    def drivers(self, problems: Sequence[Problem], estimates: Sequence[MarkedEstimate]) -> list[Draw]:
        if self.noise == "unit":
            return [white_noise(*estimate.space.standard_normal()) for estimate in estimates]
        targets = [estimate.lift(p.target, p.rng) for p, estimate in zip(problems, estimates, strict=True)]
        return [white_noise(points.mean(axis=0), points.std(axis=0)) for points in targets]
