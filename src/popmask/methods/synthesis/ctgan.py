"""CTGAN (Xu et al., 2019): a conditional generator, trained by sampling."""

from typing import TYPE_CHECKING

import numpy as np

from popmask.methods.tabular_gan import Contexts, TabularGan

if TYPE_CHECKING:
    from popmask.neural.tabular import Conditions, Examples

_CONDITIONS = 262_139


class Ctgan(TabularGan):
    name = "ctgan"
    summary = "The rows are synthetic: they were drawn from a conditional generative adversarial network."

    def steering(
        self, examples: "Examples", is_continuous: np.ndarray, rng: np.random.Generator
    ) -> tuple["Conditions", Contexts]:
        from popmask.neural.tabular import Conditions

        # With no discrete variable, the modes stand in.
        variables = np.flatnonzero(~is_continuous | is_continuous.all())
        made = (examples.options + examples.starts)[:, variables].ravel()
        counts, owners = np.bincount(made, minlength=sum(examples.sizes)), np.repeat(examples.starts, examples.sizes)
        # Training meets each value by the logarithm of its frequency, so that rare ones are learnt too.
        weights = np.log1p(counts) / np.maximum(np.bincount(owners, np.log1p(counts))[owners], 1e-9)
        chances = (weights / np.maximum(counts, 1))[made]
        picked = rng.choice(len(made), _CONDITIONS, p=chances / chances.sum())

        def contexts(rows: int, rng: np.random.Generator) -> np.ndarray:
            return np.asarray(rng.choice(len(counts), rows, p=counts / counts.sum())[:, None] == np.arange(len(counts)))

        return Conditions(picked // len(variables), made[picked]), contexts
