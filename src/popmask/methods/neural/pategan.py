"""PATE-GAN (Jordon et al., 2019): a student critic learns from the noisy votes of teachers on generated rows."""

from collections.abc import Iterable

import numpy as np
import torch

from popmask.methods.neural.private_generator import PrivateGenerator
from popmask.methods.neural.trainer import Progress, on_one_thread

_MOST_ROWS_EACH = 50
_FAKE_ROWS = 2000
_AVERAGING_RATE = 0.05


class Teachers:
    """PATE's teachers. Each has people of its own, for good, so one person can change only one teacher's votes.

    A teacher is a quadratic kernel discriminator. On a few dozen rows, a network's votes carry a fifth of the signal.
    """

    def __init__(self, levels: np.ndarray, owners: np.ndarray, count: int, generator: PrivateGenerator) -> None:
        order = np.argsort(owners, kind="stable")
        kept = order[np.arange(len(order)) - np.searchsorted(owners[order], owners[order]) < _MOST_ROWS_EACH]
        self._rows, self._owners, self._count = generator.rows_of(levels[kept]), torch.from_numpy(owners[kept]), count

    def votes(self, asked: torch.Tensor, fake: torch.Tensor) -> np.ndarray:
        """Teachers by rows asked. Each votes for the half that is most like its own rows, beside the fake ones."""
        likeness = torch.zeros(self._count, len(asked)).index_add_(0, self._owners, (self._rows @ asked.T).square())
        scores = likeness / ((fake @ asked.T).square().mean(dim=0) + 1e-9)
        return np.asarray(scores > scores.median(dim=1, keepdim=True).values)


def train_pategan(
    teachers: Teachers, generator: PrivateGenerator, noises: Iterable[np.ndarray], progress: Progress
) -> None:
    """Train the generator. `noises` has an array for each round, with the noise on each tally of votes.

    The student is a quadratic form too: a running mean of how the tallies vary with each pair of levels.
    """
    student = torch.zeros(generator.width, generator.width)
    with on_one_thread():
        for noise in noises:
            asked = generator.sample(len(noise))
            # The tally is the label, since a majority would throw away part of what was paid for.
            tallies = teachers.votes(asked, generator.sample(_FAKE_ROWS)).sum(axis=0) + noise
            labels = torch.from_numpy(tallies - tallies.mean()).float()
            student.lerp_((asked.T * labels) @ asked * generator.across_columns / len(asked), _AVERAGING_RATE)
            generator.improve(lambda rows: ((rows @ student) * rows).sum(dim=1), links_only=True)
            progress(1)
        generator.finish()
