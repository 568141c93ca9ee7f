"""ADS-GAN (Yoon et al., 2020): a generator that is given a real row, and rewarded for moving away from it."""

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field
from scipy.stats import entropy

from popmask.methods.tabular_gan import Contexts, TabularGan

if TYPE_CHECKING:
    from popmask.neural.tabular import Distance, Examples

_LEAST_ENTROPY = 0.1


class Adsgan(TabularGan):
    name = "adsgan"
    summary = "The rows are synthetic: a generative adversarial network made each one unlike a source record."

    identifiability: float = Field(0.1, ge=0, le=100, description="The weight of the penalty for staying close.")

    def steering(
        self, examples: "Examples", is_continuous: np.ndarray, rng: np.random.Generator
    ) -> tuple["Distance", Contexts]:
        from popmask.neural.tabular import Distance

        # A variable that rarely differs identifies those in whom it does, so it weighs more.
        weights = 1 / np.maximum([entropy(np.bincount(options)) for options in examples.options.T], _LEAST_ENTROPY)
        weights = np.concatenate([np.repeat(weights, examples.sizes), weights[is_continuous]]) / weights.mean()
        rows = len(examples.options)
        return Distance(self.identifiability, weights), lambda count, rng: examples.dense(
            rng.integers(rows, size=count)
        )
