"""The generator of the private GANs. It sees no row, only a critic that has been paid for."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch

from popmask.methods.neural.networks import Perceptrons
from popmask.methods.neural.trainer import adam

CPU = torch.device("cpu")

_NOISE, _WIDTH = 16, 64
_INITIAL_SCALE = 0.3
_BATCH = 500
_AVERAGED_SHARE = 0.3
_CALIBRATION_ROWS, _CALIBRATION_STEPS = 4000, 20
_DRAWN_AT_ONCE = 20_000


class PrivateGenerator:
    """A generator of rows with an indicator for each level of each column, less that level's share."""

    def __init__(self, shares: Sequence[np.ndarray], rate: float, steps: int, rng: np.random.Generator) -> None:
        self._sizes, self._rng = [len(column) for column in shares], rng
        self._starts = torch.tensor(np.cumsum(self._sizes) - self._sizes)
        self._shares = torch.tensor(np.concatenate(shares), dtype=torch.float32).clamp(min=1e-9)
        self._offsets = self._shares.log()
        shapes = (_NOISE, _WIDTH), (_WIDTH, self.width)
        deviations = [
            np.full(shape, gain / np.sqrt(shape[0])) for shape, gain in zip(shapes, (1.4, _INITIAL_SCALE), strict=True)
        ]
        self._network = Perceptrons.normal(deviations, rng, CPU)
        self._optimiser = adam(self._network.parameters(), rate, CPU)
        self._averages = [parameter.detach().clone() for parameter in self._network.parameters()]
        self._averaging_rate = min(1 / (_AVERAGED_SHARE * steps), 1)

    @property
    def width(self) -> int:
        return len(self._shares)

    @cached_property
    def across_columns(self) -> torch.Tensor:
        """Levels by levels: whether they belong to different columns."""
        columns = torch.from_numpy(np.repeat(range(len(self._sizes)), self._sizes))
        return columns[:, None] != columns

    def rows_of(self, levels: np.ndarray) -> torch.Tensor:
        return (
            torch.zeros(len(levels), self.width).scatter_(1, torch.from_numpy(levels) + self._starts, 1) - self._shares
        )

    def sample(self, count: int) -> torch.Tensor:
        return self.rows_of(self(count, self._rng))

    def improve(self, critic: Callable[[torch.Tensor], torch.Tensor], *, links_only: bool = False) -> None:
        """One step towards rows that the critic rates highly. A drawn row's gradient stands for its probabilities'.

        `links_only` holds each column's shares, which keeps a critic of pairs from drawing all rows to one.
        """
        probabilities = self._probabilities(self._logits(_BATCH, self._rng))
        moves = probabilities - probabilities.mean(dim=0) if links_only else probabilities
        if links_only:
            self._calibrate(probabilities.detach())
        rows = self.rows_of(self._levels(probabilities.detach(), self._rng)) + moves - moves.detach()
        parameters = self._network.parameters()
        for parameter, gradient in zip(parameters, torch.autograd.grad(-critic(rows).mean(), parameters), strict=True):
            parameter.grad = gradient
        self._optimiser.step()
        for average, parameter in zip(self._averages, parameters, strict=True):
            average.lerp_(parameter.detach(), self._averaging_rate)

    @torch.no_grad()
    def finish(self) -> None:
        """Take the averaged weights, and restore each column's shares, which noisy training disturbs."""
        for average, parameter in zip(self._averages, self._network.parameters(), strict=True):
            parameter.copy_(average)
        logits = self._logits(_CALIBRATION_ROWS, self._rng)
        for _ in range(_CALIBRATION_STEPS):
            self._calibrate(self._probabilities(logits))

    @torch.no_grad()
    def __call__(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw so many rows of levels."""
        sizes = (min(_DRAWN_AT_ONCE, count - done) for done in range(0, count, _DRAWN_AT_ONCE))
        return np.vstack([self._levels(self._probabilities(self._logits(size, rng)), rng) for size in sizes])

    def _calibrate(self, probabilities: torch.Tensor) -> None:
        self._offsets = self._offsets + (self._shares / probabilities.mean(dim=0).clamp(min=1e-12)).log()

    def _logits(self, count: int, rng: np.random.Generator) -> torch.Tensor:
        return self._network(torch.from_numpy(rng.standard_normal((1, count, _NOISE), dtype=np.float32)))[0]

    def _probabilities(self, logits: torch.Tensor) -> torch.Tensor:
        by_level = (logits + self._offsets).T.contiguous()
        return torch.cat([column.softmax(dim=0) for column in torch.split(by_level, self._sizes)]).T

    def _levels(self, probabilities: torch.Tensor, rng: np.random.Generator) -> np.ndarray:
        by_column = np.split(probabilities.numpy().T, self._starts.numpy()[1:])
        return np.column_stack(
            [(column[:-1].cumsum(axis=0) < rng.random(len(probabilities))).sum(axis=0) for column in by_column]
        )
