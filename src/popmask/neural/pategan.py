"""PATE-GAN (Jordon et al., 2019): a student critic learns from the noisy votes of teachers on generated rows."""

from collections import deque
from collections.abc import Iterable

import numpy as np
import torch

from popmask.neural.forger import CPU, Forger
from popmask.neural.networks import Perceptrons
from popmask.neural.trainer import Progress, adam, on_one_thread

_TEACHER_WIDTH, _TEACHER_BATCH, _TEACHER_RATE = 16, 16, 0.01
_FAKE_ROWS = 1000
_STUDENT_WIDTH, _STUDENT_RATE, _STUDENT_STEPS = 16, 0.005, 4
_ROUNDS_REMEMBERED, _LESSONS_A_STEP = 100, 4


class Teachers:
    """Each has its own weights and its own rows, for good, so one row can change only one teacher's votes."""

    def __init__(self, levels: np.ndarray, owners: np.ndarray, count: int, forger: Forger, rng: np.random.Generator):
        self._forger, self._rng = forger, rng
        # They start alike, so that they agree where their rows do.
        first = _critic(forger.width, _TEACHER_WIDTH, rng)
        self._networks = Perceptrons(
            [(_copies(weights, count), _copies(biases, count)) for weights, biases in first.layers]
        )
        self._optimiser = adam(self._networks.parameters(), _TEACHER_RATE, CPU)
        self._sizes = np.bincount(owners, minlength=count)[:, None]
        self._starts = np.cumsum(self._sizes)[:, None] - self._sizes
        # A teacher with no row reads a last one that belongs to nobody.
        self._levels = np.vstack([levels[np.argsort(owners, kind="stable")], np.zeros((1, levels.shape[1]), int)])

    def learn(self, fake: torch.Tensor) -> None:
        count = len(self._sizes)
        own = self._starts + (self._rng.random((count, _TEACHER_BATCH)) * self._sizes).astype(int)
        real = self._forger.rows_of(self._levels[np.where(self._sizes > 0, own, -1).ravel()])
        shown = fake[torch.from_numpy(self._rng.integers(len(fake), size=own.shape))]
        beliefs = self._networks(real.view(count, _TEACHER_BATCH, -1)), self._networks(shown)
        losses = torch.nn.functional.softplus(-beliefs[0]).mean(1) + torch.nn.functional.softplus(beliefs[1]).mean(1)
        self._optimiser.zero_grad()
        torch.autograd.backward(losses.sum())
        self._optimiser.step()

    @torch.no_grad()
    def votes(self, asked: torch.Tensor) -> np.ndarray:
        """Teachers by rows. Each takes half for real, since after a while it would take none."""
        beliefs = self._networks(asked.expand(len(self._sizes), -1, -1))[..., 0]
        return np.asarray(beliefs > beliefs.median(dim=1, keepdim=True).values)


def train_pategan(
    teachers: Teachers, forger: Forger, noises: Iterable[np.ndarray], rng: np.random.Generator, progress: Progress
) -> None:
    """`noises` has an array for each round, with the noise on each tally of votes."""
    student, lessons = _critic(forger.width, _STUDENT_WIDTH, rng), deque[torch.Tensor](maxlen=_ROUNDS_REMEMBERED)
    student.layers[-1][0].detach().zero_()  # or the generator would follow beliefs that it has not learnt
    optimiser = adam(student.parameters(), _STUDENT_RATE, CPU)
    with on_one_thread():
        for noise in noises:
            teachers.learn(forger.forge(_FAKE_ROWS))
            asked = forger.forge(len(noise))
            tallies = teachers.votes(asked).sum(axis=0) + noise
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


def _critic(inputs: int, width: int, rng: np.random.Generator) -> Perceptrons:
    return Perceptrons.lively([np.full((inputs, width), inputs**-0.5), np.full((width, 1), width**-0.5)], rng, CPU)


def _copies(tensor: torch.Tensor, count: int) -> torch.Tensor:
    return tensor.detach().repeat(count, 1, 1).requires_grad_()
