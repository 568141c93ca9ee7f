"""PATE-GAN (Jordon et al., 2019): a student critic learns from the noisy votes of teachers on generated rows."""

from collections import deque
from collections.abc import Iterable

import numpy as np
import torch

from popmask.neural.forger import CPU, Forger
from popmask.neural.networks import Perceptrons
from popmask.neural.trainer import Progress, adam, on_one_thread

_MOST_ROWS_EACH = 50
_FAKE_ROWS = 2000
_STUDENT_WIDTH, _STUDENT_RATE, _STUDENT_STEPS = 16, 0.005, 4
_ROUNDS_REMEMBERED, _LESSONS_A_STEP = 100, 4


class Teachers:
    """Each has rows of its own, for good, so one row can change only one teacher's votes.

    A teacher is a quadratic kernel discriminator. On a few dozen rows, a network's votes carry a fifth of the signal.
    """

    def __init__(self, levels: np.ndarray, owners: np.ndarray, count: int, forger: Forger) -> None:
        order = np.argsort(owners, kind="stable")
        kept = order[np.arange(len(order)) - np.searchsorted(owners[order], owners[order]) < _MOST_ROWS_EACH]
        self._rows, self._owners, self._count = forger.rows_of(levels[kept]), torch.from_numpy(owners[kept]), count

    def votes(self, asked: torch.Tensor, fake: torch.Tensor) -> np.ndarray:
        """Teachers by rows asked. Each votes for the half that is most like its own rows, beside the fake ones."""
        likeness = torch.zeros(self._count, len(asked)).index_add_(0, self._owners, (self._rows @ asked.T).square())
        beliefs = likeness / ((fake @ asked.T).square().mean(dim=0) + 1e-9)
        return np.asarray(beliefs > beliefs.median(dim=1, keepdim=True).values)


def train_pategan(
    teachers: Teachers, forger: Forger, noises: Iterable[np.ndarray], rng: np.random.Generator, progress: Progress
) -> None:
    """`noises` has an array for each round, with the noise on each tally of votes."""
    student = Perceptrons.new([forger.width, _STUDENT_WIDTH, 1], [rng], CPU)
    lessons = deque[torch.Tensor](maxlen=_ROUNDS_REMEMBERED)
    optimiser = adam(student.parameters(), _STUDENT_RATE, CPU)
    with on_one_thread():
        for noise in noises:
            asked = forger.forge(len(noise))
            tallies = teachers.votes(asked, forger.forge(_FAKE_ROWS)).sum(axis=0) + noise
            # The tally is the label, since a majority would throw away part of what was paid for.
            labels = torch.from_numpy((tallies - tallies.mean()) / (tallies.std() + 1)).float()
            lessons.append(torch.column_stack([asked, labels]))
            for _ in range(_STUDENT_STEPS):  # going over old votes again costs no budget
                lesson = torch.cat([lessons[at] for at in rng.integers(len(lessons), size=_LESSONS_A_STEP)])
                optimiser.zero_grad()
                torch.autograd.backward((student(lesson[None, :, :-1])[0, :, 0] - lesson[:, -1]).square().mean())
                optimiser.step()
            forger.improve(lambda rows: student(rows[None]))
            progress(1)
        forger.finish()
