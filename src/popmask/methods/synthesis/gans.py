"""The synthesizers that train a GAN: CTGAN (Xu et al., 2019) and ADS-GAN (Yoon et al., 2020)."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field
from scipy.stats import entropy

from popmask.core import limits
from popmask.core.errors import PopmaskError
from popmask.core.progress import Meter
from popmask.core.randomness import sample_rows
from popmask.methods.base import Inputs, Sampler
from popmask.methods.synthesis.base import EVERY_SYNTHESIZERS, Synthesizer
from popmask.methods.synthesis.modes import Modes

if TYPE_CHECKING:
    from popmask.methods.neural.tabular import Conditions, Distance, Examples

Contexts = Callable[[int, np.random.Generator], np.ndarray]
"""Draws so many contexts for the generator."""

_TRAINING_CELLS = 100_000_000
_BATCH_ROWS = 20_000
if TYPE_CHECKING:
    from popmask.methods.neural.tabular import Conditions, Examples

_CONDITIONS = 262_139
if TYPE_CHECKING:
    from popmask.methods.neural.tabular import Distance, Examples

_LEAST_ENTROPY = 0.1


class TabularGan(Synthesizer):
    guarantees = EVERY_SYNTHESIZERS
    uses_gpu = True

    epochs: int = Field(300, ge=1, le=limits.TRAINING_STEPS, description="Passes over the source.")
    batch: int = Field(500, ge=2, le=limits.BATCH_ROWS, description="Rows in each step.")
    pack: int = Field(
        1, ge=1, le=limits.LAYER_UNITS, description="Rows that the critic sees at once. CTGAN's authors use 10."
    )
    width: int = Field(128, ge=2, le=limits.LAYER_UNITS, description="Units in each of the two hidden layers.")
    learning_rate: float = Field(0.001, gt=0, le=1, description="The generator's.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where to train; auto prefers a GPU.")

    @abstractmethod
    def steering(
        self, examples: "Examples", is_continuous: np.ndarray, rng: np.random.Generator
    ) -> tuple["Conditions | Distance", Contexts]:
        """For training, and for drawing."""

    def model(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        from popmask.methods.neural.tabular import Examples, Schedule, train_generator
        from popmask.methods.neural.trainer import find_device

        device, modes = find_device(self.device), Modes(inputs.source, rng)
        shown = sample_rows(inputs.source.num_rows, min(_TRAINING_CELLS // sum(modes.sizes), 2**24), rng)
        options, places = modes.encode(shown, rng)
        examples = Examples(options, modes.sizes, places)
        steering, contexts = self.steering(examples, modes.is_continuous, rng)
        batch = max(min(self.batch, len(shown)) // self.pack, 1) * self.pack
        schedule = Schedule(self.epochs * max(len(shown) // batch, 1), batch, self.pack, self.width, self.learning_rate)
        meter = Meter(f"Training {self.name}", schedule.steps)
        generator = train_generator(examples, steering, schedule, rng, device, meter.advance)
        if not generator.is_finite:
            raise PopmaskError(f"{self.name}: training diverged. Lower learning_rate.")

        def draw(rows: int, rng: np.random.Generator) -> pa.Table:
            sizes = (min(_BATCH_ROWS, rows - done) for done in range(0, rows, _BATCH_ROWS))
            return pa.concat_tables(modes.decode(*generator.draw(contexts(size, rng), rng), rng) for size in sizes)

        return draw


class Ctgan(TabularGan):
    name = "ctgan"
    summary = "The rows are synthetic: they were drawn from a conditional generative adversarial network."

    def steering(
        self, examples: "Examples", is_continuous: np.ndarray, rng: np.random.Generator
    ) -> tuple["Conditions", Contexts]:
        from popmask.methods.neural.tabular import Conditions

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


class Adsgan(TabularGan):
    name = "adsgan"
    summary = "The rows are synthetic: a generative adversarial network made each one unlike a source record."

    identifiability: float = Field(0.1, ge=0, le=100, description="The weight of the penalty for staying close.")

    def steering(
        self, examples: "Examples", is_continuous: np.ndarray, rng: np.random.Generator
    ) -> tuple["Distance", Contexts]:
        from popmask.methods.neural.tabular import Distance

        # A variable that rarely differs identifies those in whom it does, so it weighs more.
        weights = 1 / np.maximum([entropy(np.bincount(options)) for options in examples.options.T], _LEAST_ENTROPY)
        weights = np.concatenate([np.repeat(weights, examples.sizes), weights[is_continuous]]) / weights.mean()
        rows = len(examples.options)
        return Distance(self.identifiability, weights), lambda count, rng: examples.dense(
            rng.integers(rows, size=count)
        )
