"""A Wasserstein GAN with a gradient penalty (Gulrajani et al., 2017) for rows of choices and numbers.

Its generator is steered by a context. In CTGAN that is one choice which the row must make. In ADS-GAN it is a whole
real row, which the new one must stay away from.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from popmask.methods.neural.networks import Perceptrons
from popmask.methods.neural.trainer import Pool, Progress, adam, train

_NOISE = 32
_NOISE_ROWS, _GUMBEL_ROWS, _MIXING_ROWS = 16_369, 8191, 4093
_TEMPERATURE = 0.2
_PENALTY = 10
_CRITIC_RATE_RATIO = 2
_AVERAGED_SHARE = 0.1
_INITIAL_SCALE = 0.2


@dataclass(frozen=True)
class Examples:
    options: np.ndarray
    """Rows by variables."""
    sizes: tuple[int, ...]
    numbers: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return np.asarray(np.cumsum(self.sizes) - self.sizes)

    def dense(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """An indicator for each option, then the numbers."""
        indicators = np.zeros((len(self.options[rows]), sum(self.sizes)), dtype=np.float32)
        np.put_along_axis(indicators, self.options[rows] + self.starts, 1, axis=1)
        return np.hstack([indicators, self.numbers[rows]], dtype=np.float32)


@dataclass(frozen=True)
class Conditions:
    """Rows to train on, each with the place among the indicators of a choice that it made."""

    rows: np.ndarray
    places: np.ndarray


@dataclass(frozen=True)
class Distance:
    """The reward for moving away from the real row, and each coordinate's weight in that distance."""

    reward: float
    weights: np.ndarray


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    pack: int
    """How many rows the critic sees at once, which shows it a lack of variety (Lin et al., 2018)."""
    width: int
    learning_rate: float


@dataclass(frozen=True)
class Generator:
    sizes: tuple[int, ...]
    linear: Perceptrons
    curved: Perceptrons

    def __call__(self, context: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        """The options' logits, then the numbers before they are squashed."""
        return self.linear(context) + self.curved(torch.cat([context, noise], dim=2))

    @property
    def is_finite(self) -> bool:
        return all(parameter.isfinite().all() for parameter in (*self.linear.parameters(), *self.curved.parameters()))

    def draw(self, context: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The options and numbers of a row for each context."""
        inputs = context.astype(np.float32), rng.standard_normal((len(context), _NOISE), dtype=np.float32)
        outputs = self(*(torch.from_numpy(array)[None] for array in inputs))[0].double().numpy()
        *logits, numbers = np.split(outputs, np.cumsum(self.sizes), axis=1)
        return np.column_stack([(scores + rng.gumbel(size=scores.shape)).argmax(axis=1) for scores in logits]), np.tanh(
            numbers
        )


def train_generator(
    examples: Examples,
    steering: Conditions | Distance,
    schedule: Schedule,
    rng: np.random.Generator,
    device: torch.device,
    progress: Progress,
) -> Generator:
    table, choices, batch = torch.from_numpy(examples.dense()).to(device), sum(examples.sizes), schedule.batch
    is_conditional = isinstance(steering, Conditions)
    generator = _first_generator(table, examples.sizes, is_conditional, schedule.width, rng)
    critic_width = schedule.pack * (table.shape[1] + choices * is_conditional)
    critic = Perceptrons.normal(_deviations([critic_width, schedule.width, schedule.width, 1]), rng, device)

    def pool(rows: np.ndarray) -> Pool:
        return Pool([rows], len(rows), [rng], device)

    if isinstance(steering, Conditions):
        picks, weights = pool(np.column_stack([steering.rows, steering.places])), None
    else:
        picks, weights = pool(np.arange(len(table))[:, None]), torch.from_numpy(steering.weights).float().to(device)
    noise, gumbel = pool(rng.normal(size=(_NOISE_ROWS, _NOISE))), pool(rng.gumbel(size=(_GUMBEL_ROWS, choices)))
    mixing, places = pool(rng.random((_MIXING_ROWS, 1))), torch.arange(choices, device=device)
    owners = torch.from_numpy(np.repeat(np.eye(len(examples.sizes), dtype=np.float32), examples.sizes, axis=0)).to(
        device
    )
    generator_weights, critic_weights = (
        generator.linear.parameters() + generator.curved.parameters(),
        critic.parameters(),
    )
    optimiser = adam(generator_weights, schedule.learning_rate, device)
    optimiser.add_param_group({"params": critic_weights, "lr": _CRITIC_RATE_RATIO * schedule.learning_rate})
    averaged = [(parameter.detach().clone(), parameter.detach()) for parameter in generator_weights]
    averaging_rate = min(1 / (_AVERAGED_SHARE * schedule.steps), 1)

    def packed(rows: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        return (torch.cat([rows, context], dim=2) if is_conditional else rows).view(1, batch // schedule.pack, -1)

    def step(positions: torch.Tensor) -> None:
        picked = picks.at(positions)
        real = table.index_select(0, picked[0, :, 0].long())[None]
        context = (picked[..., 1:] == places).float() if is_conditional else real
        logits, numbers = generator(context, noise.at(positions)).tensor_split([choices], dim=2)
        fake = torch.cat([_relaxed_choices(logits + gumbel.at(positions), examples.sizes), numbers.tanh()], dim=2)
        if isinstance(steering, Distance) and weights is not None:
            steer = -steering.reward * (((real - fake) * weights).square().sum(dim=2) + 1e-8).sqrt().mean()
        else:
            odds = logits.clamp(max=30).exp()
            steer = (((odds @ owners) * (context @ owners)).sum(dim=2) + 1e-30).log().mean() - (
                logits * context
            ).sum() / batch
        real_packs, fake_packs = packed(real, context), packed(fake, context)
        between = real_packs.lerp(fake_packs.detach(), mixing.at(positions[:: schedule.pack])).requires_grad_()
        (slopes,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
        penalty = ((slopes.square().sum(dim=2) + 1e-8).sqrt() - 1).square().mean()
        fake_score = critic(fake_packs).mean()
        gradients = torch.autograd.grad(steer - fake_score, generator_weights, retain_graph=True)
        gradients += torch.autograd.grad(fake_score - critic(real_packs).mean() + _PENALTY * penalty, critic_weights)
        for parameter, gradient in zip(generator_weights + critic_weights, gradients, strict=True):
            parameter.grad = gradient
        optimiser.step()
        for mean, current in averaged:
            mean.lerp_(current, averaging_rate)

    train(step, schedule.steps, batch, device, progress)
    for mean, current in averaged:
        current.copy_(mean)
    return Generator(examples.sizes, generator.linear.model(0), generator.curved.model(0))


def _first_generator(
    table: torch.Tensor, sizes: tuple[int, ...], is_conditional: bool, width: int, rng: np.random.Generator
) -> Generator:
    """The untrained generator, which has the right shares given any condition, and so only links to learn."""
    choices, outputs = sum(sizes), table.shape[1]
    context_width, indicators = choices if is_conditional else outputs, table[:, :choices]
    linear, shares = Perceptrons.new([context_width, outputs], [rng], table.device), indicators.mean(dim=0) + 1e-6
    slopes, intercepts = (parameter.detach()[0, :, :choices] for parameter in linear.layers[0])
    intercepts.copy_(shares.log())
    if is_conditional:
        together = indicators.T @ indicators
        slopes.copy_(((together / shares + 1) / (together.diagonal()[:, None] + 1)).log())
    # A link runs through noise that two outputs share, so it has no gradient while they share none.
    first, hidden, last = _deviations([context_width + _NOISE, width, width, outputs])
    first[context_width:] = np.sqrt(2 / _NOISE)
    return Generator(sizes, linear, Perceptrons.normal([first, hidden, _INITIAL_SCALE * last], rng, table.device))


def _deviations(sizes: list[int]) -> list[np.ndarray]:
    """He's initial deviations, which keep a signal's strength from layer to layer (He et al., 2015)."""
    return [np.full(shape, np.sqrt(2 / shape[0])) for shape in pairwise(sizes)]


def _relaxed_choices(scores: torch.Tensor, sizes: tuple[int, ...]) -> torch.Tensor:
    """The Gumbel softmax of each variable. It is quicker along the rows than along a few options."""
    by_option = (scores / _TEMPERATURE).transpose(1, 2).contiguous()
    return torch.cat(
        [variable.softmax(dim=1) for variable in torch.split(by_option, list(sizes), dim=1)], dim=1
    ).transpose(1, 2)
