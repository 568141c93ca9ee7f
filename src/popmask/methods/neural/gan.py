"""Generative adversarial networks (Goodfellow et al., 2014) whose generator starts as the identity."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from popmask.methods.neural.networks import Perceptrons
from popmask.methods.neural.trainer import Pool, Progress, adam, on_device, train

Generator = Callable[[np.ndarray], np.ndarray]

POOL_ROWS = 16_381
_DRIVING_ROWS, _NOISE_ROWS = 16_369, 8191
_AVERAGED_SHARE = 0.15
_DISCRIMINATOR_RATE_RATIO = 4
_WEIGHT_DECAY = 3


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    learning_rate: float
    instance_noise: float
    """Blurs both samples, so that the discriminator cannot learn a small one by heart."""
    frozen: int = 0
    """How many of each network's first layers stay as they are."""


@dataclass(frozen=True)
class TrainingSet:
    """What one GAN learns in one stage: to turn the driving points into the real ones."""

    real: np.ndarray
    driving: np.ndarray
    records: int
    """How many distinct records the real points stand for."""


@dataclass(frozen=True)
class Generators:
    """x, plus a linear function of x, plus a perceptron of x."""

    linear: Perceptrons
    curved: Perceptrons

    def __call__(self, driving: torch.Tensor) -> torch.Tensor:
        return driving + self.linear(driving) + self.curved(driving)

    def parameters(self, frozen: int) -> list[torch.Tensor]:
        return self.curved.parameters(frozen) + self.linear.parameters()

    def model(self, number: int) -> Generator:
        alone = Generators(self.linear.model(number), self.curved.model(number))
        return lambda driving: alone(torch.from_numpy(driving.astype(np.float32))[None])[0].double().numpy()


class Gans:
    """One GAN for each random generator. What each learns does not depend on the others."""

    def __init__(self, columns: int, width: int, rngs: Sequence[np.random.Generator], device: torch.device) -> None:
        self._columns, self._rngs, self._device = columns, rngs, device
        self._generators = Generators(
            Perceptrons.new([columns, columns], rngs, device),
            Perceptrons.new([columns, width, width, columns], rngs, device),
        )
        self._discriminators = Perceptrons.new([columns, width, width, 1], rngs, device)

    def train(self, training_sets: Sequence[TrainingSet], schedule: Schedule, progress: Progress) -> list[Generator]:
        """Train each GAN on its training set. A second call carries on from where the first ended."""
        rngs, device, batch = self._rngs, self._device, schedule.batch
        real = Pool([data.real for data in training_sets], POOL_ROWS, rngs, device)
        driving = Pool([data.driving for data in training_sets], _DRIVING_ROWS, rngs, device)
        blurs = [rng.normal(0, schedule.instance_noise, (_NOISE_ROWS, 2 * self._columns)) for rng in rngs]
        noise = Pool(blurs, _NOISE_ROWS, rngs, device)
        generator_weights, discriminator_weights = (
            nets.parameters(schedule.frozen) for nets in (self._generators, self._discriminators)
        )
        optimiser = adam(generator_weights, schedule.learning_rate, device)
        optimiser.add_param_group(
            {"params": discriminator_weights, "lr": _DISCRIMINATOR_RATE_RATIO * schedule.learning_rate}
        )
        # The fewer the records, the more of their curves are chance, so the harder the perceptron is held back.
        held = [(p.detach(), p.detach().clone()) for p in self._generators.curved.parameters(schedule.frozen)]
        decay = on_device([np.full((1, 1), min(_WEIGHT_DECAY / data.records, 0.5)) for data in training_sets], device)
        # Adversaries circle their equilibrium, so an average of the generator's weights lies nearer to it.
        averaged = [(parameter.detach().clone(), parameter.detach()) for parameter in generator_weights]
        averaging_rate = min(1 / (_AVERAGED_SHARE * schedule.steps), 1)
        is_real = (torch.arange(2 * batch, device=device) < batch).float()[:, None]

        def step(positions: torch.Tensor) -> None:
            rows = torch.cat([real.at(positions), self._generators(driving.at(positions))], dim=1)
            logits = self._discriminators(rows + noise.at(positions).view(rows.shape))
            probability = logits.detach().sigmoid()
            # The gradients of the two cross-entropies with respect to the logits. The generator's is non-saturating.
            gradients = torch.autograd.grad(logits, generator_weights, (probability - 1) / batch, retain_graph=True)
            gradients += torch.autograd.grad(logits, discriminator_weights, (probability - is_real) / batch)
            for parameter, gradient in zip(generator_weights + discriminator_weights, gradients, strict=True):
                parameter.grad = gradient
            optimiser.step()
            for weights, start in held:
                weights.lerp_(start, decay)
            for mean, weights in averaged:
                mean.lerp_(weights, averaging_rate)

        train(step, schedule.steps, batch, device, progress)
        for mean, weights in averaged:
            weights.copy_(mean)
        return [self._generators.model(number) for number in range(len(rngs))]
