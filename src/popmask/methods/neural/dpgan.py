"""A GAN whose critic is trained by DP-SGD (Abadi et al., 2016), with Opacus's clipping and accounting.

The critic takes one row at a time, with no batch normalisation, packing or gradient penalty, so that clipping bounds
all that a row can do.
"""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.accountants.analysis.rdp import compute_rdp
from opacus.optimizers import DPOptimizer

from popmask.methods.neural.private_generator import CPU, PrivateGenerator
from popmask.methods.neural.trainer import Progress, adam, on_one_thread

NoisySteps = Callable[[int], Iterator[tuple[np.ndarray, np.ndarray]]]
"""Is told the number of weights. Gives each step's row numbers, and its noise for gradients of norm 1."""

_CRITIC_RATE = 0.02


def renyi_cost(sampling_rate: float, scale: float, steps: int, order: int) -> float:
    return float(compute_rdp(q=sampling_rate, noise_multiplier=scale, steps=steps, orders=[order])[0])


class Critic:
    def __init__(self, inputs: int, width: int, rng: np.random.Generator) -> None:
        first, last = torch.nn.Linear(inputs, width), torch.nn.Linear(width, 1)
        self.network = torch.nn.Sequential(first, torch.nn.LeakyReLU(0.2), last)
        for layer in first, last:
            layer.weight.data.copy_(torch.from_numpy(rng.normal(0, layer.in_features**-0.5, layer.weight.shape)))
            layer.bias.data.zero_()
        self._hooked = GradSampleModule(self.network, loss_reduction="sum")
        optimiser = adam(self.network.parameters(), _CRITIC_RATE, CPU)
        # Opacus's own noise is not secure, so `step` adds it.
        self._clipper = DPOptimizer(
            optimiser, noise_multiplier=0, max_grad_norm=1, expected_batch_size=None, loss_reduction="sum"
        )

    @property
    def weights(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())

    def clipped_sum(self, real: torch.Tensor, fake: torch.Tensor) -> torch.Tensor:
        """The sum of the rows' clipped gradients. Nothing is averaged, since the size of a Poisson sample is secret."""
        self._clipper.zero_grad(set_to_none=True)
        signs = torch.cat([-torch.ones(len(real)), torch.ones(len(fake))])
        self._hooked.enable_hooks()
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # that the inputs need no gradient
            torch.autograd.backward(
                torch.nn.functional.softplus(signs * self._hooked(torch.cat([real, fake]))[:, 0]).sum()
            )
        self._hooked.disable_hooks()
        self._clipper.clip_and_accumulate()
        return torch.cat([parameter.summed_grad.ravel() for parameter in self._clipper.params])

    def step(self, real: torch.Tensor, fake: torch.Tensor, noise: np.ndarray) -> None:
        noisy, parameters = (self.clipped_sum(real, fake) + torch.from_numpy(noise)).float(), self._clipper.params
        for parameter, gradient in zip(
            parameters, torch.split(noisy, [parameter.numel() for parameter in parameters]), strict=True
        ):
            parameter.grad = gradient.view_as(parameter)
        self._clipper.original_optimizer.step()


def train_dpgan(
    levels: np.ndarray,
    generator: PrivateGenerator,
    noisy_steps: NoisySteps,
    batch: int,
    width: int,
    rng: np.random.Generator,
    progress: Progress,
) -> None:
    critic = Critic(generator.width, width, rng)
    with on_one_thread():
        for rows, noise in noisy_steps(critic.weights):
            critic.step(generator.rows_of(levels[rows]), generator.sample(batch), noise)
            generator.improve(critic.network)
            progress(1)
        generator.finish()
