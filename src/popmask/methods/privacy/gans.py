"""The private GANs: one trained by DP-SGD (Abadi et al., 2016), and PATE-GAN (Jordon et al., 2019)."""

import numpy as np
from pydantic import Field

from popmask.core import limits
from popmask.core.errors import InputError
from popmask.core.progress import Meter
from popmask.methods.privacy.base import Levels, PrivateSynthesizer
from popmask.methods.privacy.columns import Column
from popmask.methods.privacy.curator import Curator

_FEWEST_ROWS_EACH, _USUAL_ROWS_EACH = 10, 20
_USUAL_TEACHERS = (5, 1000)


class Dpgan(PrivateSynthesizer):
    name = "dpgan"
    summary = "The rows are synthetic: a generative adversarial network made them, whose critic learnt through noise."
    share_for_columns = 0.2

    steps: int = Field(
        300, ge=1, le=limits.TRAINING_STEPS, description="Training steps. More steps need more noise in each."
    )
    batch: int = Field(500, ge=1, le=limits.BATCH_ROWS, description="Real rows in each step, on average.")
    width: int = Field(32, ge=2, le=limits.LAYER_UNITS, description="Units in the critic's hidden layer.")
    learning_rate: float = Field(0.002, gt=0, le=1, description="The size of the generator's steps.")

    def joint(self, columns: list[Column], levels: np.ndarray, curator: Curator, rng: np.random.Generator) -> Levels:
        from popmask.methods.neural.dpgan import train_dpgan
        from popmask.methods.neural.private_generator import PrivateGenerator

        batch = min(self.batch, curator.rows)
        generator = PrivateGenerator([column.shares for column in columns], self.learning_rate, self.steps, rng)
        train_dpgan(
            levels,
            generator,
            lambda weights: curator.noisy_steps((len(levels), weights), batch / curator.rows, self.steps),
            batch,
            self.width,
            rng,
            Meter("Training dpgan", self.steps).advance,
        )
        return generator


class Pategan(PrivateSynthesizer):
    name = "pategan"
    summary = (
        "The rows are synthetic: a generative adversarial network made them, whose critic learnt from noisy votes."
    )
    share_for_columns = 0.2

    teachers: int | None = Field(
        None,
        ge=2,
        le=5000,
        description="How many vote. By default one for 20 rows, from 5 to 1,000. Each needs 10 rows and uses at most "
        "50.",
    )
    steps: int = Field(
        300, ge=1, le=limits.TRAINING_STEPS, description="Rounds of voting. More rounds need more noise in each."
    )
    batch: int = Field(100, ge=2, le=limits.BATCH_ROWS, description="Generated rows that are voted on in each round.")
    learning_rate: float = Field(0.001, gt=0, le=1, description="The size of the generator's steps.")

    def require_suitable_size(self, rows: int) -> None:
        super().require_suitable_size(rows)
        if rows < _FEWEST_ROWS_EACH * (teachers := self.teachers or _USUAL_TEACHERS[0]):
            raise InputError(
                f"pategan: there are too few rows for {teachers:,} teachers, who need {_FEWEST_ROWS_EACH} each. "
                "Set fewer teachers, or use marginals."
            )

    def joint(self, columns: list[Column], levels: np.ndarray, curator: Curator, rng: np.random.Generator) -> Levels:
        from popmask.methods.neural.pategan import Teachers, train_pategan
        from popmask.methods.neural.private_generator import PrivateGenerator

        count = self.teachers or int(np.clip(curator.rows // _USUAL_ROWS_EACH, *_USUAL_TEACHERS))
        generator = PrivateGenerator([column.shares for column in columns], self.learning_rate, self.steps, rng)
        noises = curator.noise_for_votes(self.steps, self.batch, curator.share_left)
        # Each person is dealt on their own, and whole. Equal shares would let one more move many others.
        owners = (curator.draw_lots(len(levels)) * count).astype(int)
        teachers = Teachers(levels, owners, count, generator)
        train_pategan(teachers, generator, noises, Meter("Training pategan", self.steps).advance)
        return generator
