"""The estimators that train a GAN (Frey et al., section 5). They differ in what drives its generator."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field

from popmask.core import limits
from popmask.core.errors import PopmaskError
from popmask.core.progress import Meter
from popmask.methods.estimation.base import Estimator, Outcome, Problem, for_each_source
from popmask.methods.estimation.paired import Paired
from popmask.methods.estimation.transport import Draw, Family, MarkedEstimate, transported
from popmask.methods.estimation.wasserstein import nearest_gates
from popmask.methods.neural.samples import Samples

if TYPE_CHECKING:
    from popmask.methods.neural.gan import Gans, Generator, Schedule, TrainingSet

_TRIAL_ROWS = 2000
_WIDEST_SPREAD = 3
_STEPS, _PAIRED_STEPS, _PAIRED_SOURCE_STEPS = 700, 200, 100


class Adversarial(Estimator):
    uses_gpu = True

    steps: int = Field(
        _STEPS,
        ge=1,
        le=limits.TRAINING_STEPS,
        description="Training steps on the target. In the paired form, 200 by default.",
    )
    width: int = Field(32, ge=2, le=limits.LAYER_UNITS, description="Units in each of the two hidden layers.")
    batch: int = Field(128, ge=2, le=limits.BATCH_ROWS, description="Rows in each step.")
    learning_rate: float = Field(
        0.0015,
        gt=0,
        allow_inf_nan=False,
        description="The size of the generator's steps. The discriminator's are four times that.",
    )
    instance_noise: float = Field(
        0.7, ge=0, allow_inf_nan=False, description="Blur added to both samples, in standard deviations."
    )
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where to train; auto prefers a GPU.")
    deterministic: bool = Field(
        False,
        exclude_if=lambda is_on: not is_on,
        description="On a GPU, use only kernels that repeat to the bit. The CPU's always do.",
    )

    @abstractmethod
    def drivers(self, problems: Sequence[Problem], estimates: Sequence[MarkedEstimate]) -> list[Draw]:
        """The points that each problem's generator starts from."""

    def schedules(self) -> list["Schedule"]:
        """One for each stage of training."""
        from popmask.methods.neural.gan import Schedule

        return [Schedule(self.steps, self.batch, self.learning_rate, self.instance_noise)]

    def training_sets(self, problem: Problem, estimate: MarkedEstimate, driver: Draw, rows: int) -> list["TrainingSet"]:
        """One for each stage of training, the last on the target."""
        from popmask.methods.neural.gan import TrainingSet

        target, rng = problem.target, problem.rng
        return [TrainingSet(estimate.lift(target, rng, rows), driver(rows, rng), target.num_rows)]

    def fit_plain(self, problems: Sequence[Problem]) -> list[Outcome]:
        from popmask.methods.neural.gan import POOL_ROWS, Gans
        from popmask.methods.neural.trainer import find_device

        device = find_device(self.device)
        estimates = for_each_source(problems, MarkedEstimate)
        drivers = self.drivers(problems, estimates)
        # A column with missing values takes a coordinate more, so samples of one population can differ in width.
        batches = defaultdict(list)
        for number, estimate in enumerate(estimates):
            batches[estimate.space.width].append(number)
        meter = Meter(f"Training {self.name}", len(batches) * sum(schedule.steps for schedule in self.schedules()))
        outcomes: dict[int, Outcome] = {}
        for columns, numbers in batches.items():
            plans = [self.training_sets(problems[i], estimates[i], drivers[i], POOL_ROWS) for i in numbers]
            gans = Gans(columns, self.width, [problems[i].rng for i in numbers], device)
            for i, plan, generator in zip(numbers, plans, self._trained(gans, plans, meter), strict=True):
                outcomes[i] = self._outcome(generator, plan[-1], estimates[i], drivers[i])
        return [outcomes[number] for number in range(len(problems))]

    def _trained(self, gans: "Gans", plans: list[list["TrainingSet"]], meter: Meter) -> list["Generator"]:
        from popmask.methods.neural.trainer import repeatable

        with repeatable(self.deterministic):
            for schedule, *stage in zip(self.schedules(), *plans, strict=True):
                generators = gans.train(stage, schedule, meter.advance)
        return generators

    def _outcome(
        self, generator: "Generator", training_set: "TrainingSet", estimate: MarkedEstimate, driver: Draw
    ) -> Outcome:
        start = training_set.driving[:_TRIAL_ROWS]
        # Adam's steps are bounded, so a diverged generator is more often far away than infinite.
        if not _spread(generator(start)) <= _WIDEST_SPREAD * max(_spread(training_set.real), _spread(start)):
            return PopmaskError(f"{self.name}: training diverged. Lower learning_rate.")
        return lambda rows, rng: estimate.lower(generator(driver(rows, rng)))


def white_noise(centre: np.ndarray, spread: np.ndarray) -> Draw:
    return lambda rows, rng: centre + spread * rng.normal(size=(rows, len(centre)))


def _spread(points: np.ndarray) -> float:
    return float(np.sqrt(np.mean(points**2)))


class Gan(Adversarial):
    name = "gan"
    summary = "The rows are synthetic: drawn from a neural network that was trained on a masked sample."

    noise: Literal["scaled", "unit"] = Field(
        "scaled",
        description="What drives it: white noise `scaled` to the target's means and spreads, or `unit` for N(0, I) in "
        "the columns' own units.",
    )

    def fit_each(self, problems: Sequence[Problem]) -> list[Outcome]:
        return self.fit_plain(problems)

    def drivers(self, problems: Sequence[Problem], estimates: Sequence[MarkedEstimate]) -> list[Draw]:
        if self.noise == "unit":
            return [white_noise(*estimate.space.standard_normal()) for estimate in estimates]
        targets = [estimate.lift(p.target, p.rng) for p, estimate in zip(problems, estimates, strict=True)]
        return [white_noise(points.mean(axis=0), points.std(axis=0)) for points in targets]


class PairedAdversarial(Adversarial, Paired):
    paired_options = frozenset({"form", "steps", "device", "deterministic"})

    def fit_each(self, problems: Sequence[Problem]) -> list[Outcome]:
        from popmask.methods.neural.trainer import find_device

        find_device(self.device)  # so that a missing GPU is told before the search
        return super().fit_each(problems)

    def gates(self, samples: Sequence[Samples]) -> list[np.ndarray]:
        return self._learned_gates(samples)

    def _learned_gates(
        self, samples: Sequence[Samples], source_steps: int = 0, starts: Sequence[np.ndarray] = ()
    ) -> list[np.ndarray]:
        from popmask.methods.neural.gates import learn_gates
        from popmask.methods.neural.trainer import find_device, repeatable

        steps = _PAIRED_STEPS if self.steps == _STEPS else self.steps
        meter = Meter(f"Training {self.name}", steps + source_steps)
        with repeatable(self.deterministic):
            return learn_gates(samples, steps, find_device(self.device), meter.advance, source_steps, starts)


class Augmentation(PairedAdversarial):
    name = "augmentation"
    summary = "The rows are synthetic: drawn from a model of the source, and matched to a masked sample by a GAN."

    def drivers(self, problems: Sequence[Problem], estimates: Sequence[MarkedEstimate]) -> list[Draw]:
        return [estimate.draw for estimate in estimates]


class Transfer(PairedAdversarial):
    name = "transfer"
    summary = "The rows are synthetic: made by a GAN that was trained on the source, and then on a masked sample."

    source_steps: int = Field(700, ge=1, le=limits.TRAINING_STEPS, description="Training steps on the source.")
    frozen: int = Field(
        0, ge=0, le=2, description="How many hidden layers of each network, up to 2, the target leaves alone."
    )

    def gates(self, samples: Sequence[Samples]) -> list[np.ndarray]:
        return self._learned_gates(samples, source_steps=_PAIRED_SOURCE_STEPS)

    def drivers(self, problems: Sequence[Problem], estimates: Sequence[MarkedEstimate]) -> list[Draw]:
        return [white_noise(np.zeros(e.space.width), np.ones(e.space.width)) for e in estimates]

    def schedules(self) -> list["Schedule"]:
        (usual,) = super().schedules()
        return [replace(usual, steps=self.source_steps), replace(usual, frozen=self.frozen)]

    def training_sets(self, problem: Problem, estimate: MarkedEstimate, driver: Draw, rows: int) -> list["TrainingSet"]:
        (on_target,) = super().training_sets(problem, estimate, driver, rows)
        return [replace(on_target, real=estimate.draw(rows, problem.rng), records=problem.source.num_rows), on_target]


class Hybrid(PairedAdversarial):
    name = "hybrid"
    summary = (
        "The rows are synthetic: drawn from a model of the source, and matched to a sample by transport and a GAN."
    )

    map: Family = "auto"

    def gates(self, samples: Sequence[Samples]) -> list[np.ndarray]:
        return self._learned_gates(samples, starts=list(map(nearest_gates, samples)))

    def drivers(self, problems: Sequence[Problem], estimates: Sequence[MarkedEstimate]) -> list[Draw]:
        return transported(problems, estimates, self.map)
