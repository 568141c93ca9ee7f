"""The generator of the private GANs. It sees no row, only a critic that has been paid for."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch

from popmask.methods.neural.networks import Perceptrons
from popmask.methods.neural.trainer import adam

CPU = torch.device("cpu")

_NOISE, _WIDTH = 16, 64
_FIRST_VARIETY = 0.3
_BATCH = 500
_AVERAGED_SHARE = 0.3
_CALIBRATION_ROWS, _CALIBRATION_STEPS = 4000, 20
_DRAWN_AT_ONCE = 20_000


class PrivateGenerator:
    """Its rows have an indicator for each level of each column, less that level's share."""

    def __init__(self, shares: Sequence[np.ndarray], rate: float, steps: int, rng: np.random.Generator) -> None:
        self._sizes, self._rng = [len(own) for own in shares], rng
        self._starts = torch.tensor(np.cumsum(self._sizes) - self._sizes)
        self._shares = torch.tensor(np.concatenate(shares), dtype=torch.float32).clamp(min=1e-9)
        self._offsets = self._shares.log()
        shapes = (_NOISE, _WIDTH), (_WIDTH, self.width)
        deviations = [
            np.full(shape, gain / np.sqrt(shape[0])) for shape, gain in zip(shapes, (1.4, _FIRST_VARIETY), strict=True)
        ]
        self._network = Perceptrons.lively(deviations, rng, CPU)
        self._optimiser = adam(self._network.parameters(), rate, CPU)
        self._averages = [own.detach().clone() for own in self._network.parameters()]
        self._recency = min(1 / (_AVERAGED_SHARE * steps), 1)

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

    def forge(self, count: int) -> torch.Tensor:
        return self.rows_of(self(count, self._rng))

    def improve(self, belief: Callable[[torch.Tensor], torch.Tensor], *, links_only: bool = False) -> None:
        """Towards rows that the critic believes. Its gradient at a drawn row stands for that at the row's chances.

        `links_only` holds each column's shares, which keeps a critic of pairs from drawing all rows to one.
        """
        chances = self._chances(self._logits(_BATCH, self._rng))
        moves = chances - chances.mean(dim=0) if links_only else chances
        if links_only:
            self._calibrate(chances.detach())
        rows = self.rows_of(self._levels(chances.detach(), self._rng)) + moves - moves.detach()
        parameters = self._network.parameters()
        for parameter, gradient in zip(parameters, torch.autograd.grad(-belief(rows).mean(), parameters), strict=True):
            parameter.grad = gradient
        self._optimiser.step()
        for average, parameter in zip(self._averages, parameters, strict=True):
            average.lerp_(parameter.detach(), self._recency)

    @torch.no_grad()
    def finish(self) -> None:
        """Noisy training disturbs each column's shares, which were measured far better, so they are put back."""
        for average, parameter in zip(self._averages, self._network.parameters(), strict=True):
            parameter.copy_(average)
        logits = self._logits(_CALIBRATION_ROWS, self._rng)
        for _ in range(_CALIBRATION_STEPS):
            self._calibrate(self._chances(logits))

    @torch.no_grad()
    def __call__(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Rows by columns, of levels."""
        sizes = (min(_DRAWN_AT_ONCE, count - done) for done in range(0, count, _DRAWN_AT_ONCE))
        return np.vstack([self._levels(self._chances(self._logits(size, rng)), rng) for size in sizes])

    def _calibrate(self, chances: torch.Tensor) -> None:
        self._offsets = self._offsets + (self._shares / chances.mean(dim=0).clamp(min=1e-12)).log()

    def _logits(self, count: int, rng: np.random.Generator) -> torch.Tensor:
        return self._network(torch.from_numpy(rng.standard_normal((1, count, _NOISE), dtype=np.float32)))[0]

    def _chances(self, logits: torch.Tensor) -> torch.Tensor:
        by_level = (logits + self._offsets).T.contiguous()
        return torch.cat([own.softmax(dim=0) for own in torch.split(by_level, self._sizes)]).T

    def _levels(self, chances: torch.Tensor, rng: np.random.Generator) -> np.ndarray:
        by_column = np.split(chances.numpy().T, self._starts.numpy()[1:])
        return np.column_stack([(own[:-1].cumsum(axis=0) < rng.random(len(chances))).sum(axis=0) for own in by_column])
