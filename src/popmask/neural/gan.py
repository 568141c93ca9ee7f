"""Generative adversarial networks (Goodfellow et al., 2014) whose generator starts as the identity."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from popmask.neural.networks import Perceptrons
from popmask.neural.trainer import Pool, Progress, adam, train

POOL_ROWS = 16_381
_DRIVING_ROWS, _NOISE_ROWS = 16_369, 8191
_AVERAGED_SHARE = 0.15
_DISCRIMINATOR_PACE = 4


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
class Generator:
    network: Perceptrons

    def __call__(self, driving: np.ndarray) -> np.ndarray:
        shifts = self.network(torch.from_numpy(driving.astype(np.float32))[None])[0]
        return np.asarray(driving + shifts.numpy())


class Gans:
    """One GAN for each random generator. What each learns does not depend on the others."""

    def __init__(self, columns: int, width: int, rngs: Sequence[np.random.Generator], device: torch.device) -> None:
        self._columns, self._rngs, self._device = columns, rngs, device
        self._generators = Perceptrons.new([columns, width, width, columns], rngs, device)
        self._discriminators = Perceptrons.new([columns, width, width, 1], rngs, device)

    def train(
        self, real: Sequence[np.ndarray], driving: Sequence[np.ndarray], schedule: Schedule, progress: Progress
    ) -> list[Generator]:
        """Teach each generator to turn its driving rows into its real ones. A second call carries on from here."""
        rngs, device, batch = self._rngs, self._device, schedule.batch
        real_pool, driving_pool = Pool(real, POOL_ROWS, rngs, device), Pool(driving, _DRIVING_ROWS, rngs, device)
        noise = [rng.normal(0, schedule.instance_noise, (_NOISE_ROWS, 2 * self._columns)) for rng in rngs]
        noise_pool = Pool(noise, _NOISE_ROWS, rngs, device)
        forging, judging = (nets.parameters(schedule.frozen) for nets in (self._generators, self._discriminators))
        optimiser = adam(forging, schedule.learning_rate, device)
        optimiser.add_param_group({"params": judging, "lr": _DISCRIMINATOR_PACE * schedule.learning_rate})
        # Adversaries circle their equilibrium, so an average of the generator's weights lies nearer to it.
        averaged, pull = self._generators.copy(), min(1 / (_AVERAGED_SHARE * schedule.steps), 1)
        is_real = (torch.arange(2 * batch, device=device) < batch).float()[:, None]

        def step(positions: torch.Tensor) -> None:
            driven = driving_pool.at(positions)
            rows = torch.cat([real_pool.at(positions), driven + self._generators(driven)], dim=1)
            logits = self._discriminators(rows + noise_pool.at(positions).view(rows.shape))
            belief = logits.detach().sigmoid()
            # The gradients of the two cross-entropies with respect to the logits. The generator's is non-saturating.
            gradients = torch.autograd.grad(logits, forging, (belief - 1) / batch, retain_graph=True)
            gradients += torch.autograd.grad(logits, judging, (belief - is_real) / batch)
            for parameter, gradient in zip(forging + judging, gradients, strict=True):
                parameter.grad = gradient
            optimiser.step()
            for mean, parameter in zip(averaged.parameters(schedule.frozen), forging, strict=True):
                mean.lerp_(parameter.detach(), pull)

        train(step, schedule.steps, batch, device, progress)
        with torch.no_grad():
            for parameter, mean in zip(forging, averaged.parameters(schedule.frozen), strict=True):
                parameter.copy_(mean)
        return [Generator(averaged.model(number)) for number in range(len(rngs))]
