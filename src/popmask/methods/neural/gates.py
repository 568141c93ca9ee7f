"""The paired GAN. Its generator joins two draws of the source, and learns only which gives each variable.

The critic is a quadratic form in the factors of different variables, since nothing else can tell such rows apart.
"""

from collections.abc import Sequence

import numpy as np
import torch

from popmask.methods.neural.samples import Samples
from popmask.methods.neural.trainer import Pool, Progress, adam, on_device, train

RESTARTS = 6
_BATCH = 96
_FIRST_ROWS, _SECOND_ROWS, _TARGET_ROWS, _NOISE_ROWS = 4093, 4091, 4079, 1021
_GATE_RATE, _CRITIC_RATE, _GAIN_RATE = 0.06, 0.004, 0.02
_CRITIC_DECAY, _GAIN_DECAY = 6.0, 0.05
_HEAD_START = 1.0


def learn_gates(
    problems: Sequence[Samples],
    steps: int,
    device: torch.device,
    progress: Progress,
    source_steps: int = 0,
    starts: Sequence[np.ndarray] = (),
) -> list[np.ndarray]:
    """For each variable of each problem, whether the first draw gives it. All restarts train together.

    With `source_steps` the critic first learns to tell the source from its shuffled variables, and the target then only
    sets how much each pair counts. `starts` are gates to lean towards at first.
    """
    models = [problem for problem in problems for _ in range(RESTARTS)]
    factors, variables = max(len(p.owners) for p in problems), max(p.variables for p in problems)
    rngs = [model.rng for model in models]

    def pool(tables: Sequence[np.ndarray], rows: int) -> Pool:
        padded = [np.pad(table[:rows], ((0, 0), (0, factors - table.shape[1]))) for table in tables]
        return Pool(padded, rows, rngs, device)

    first, second = (pool([model.source for model in models], rows) for rows in (_FIRST_ROWS, _SECOND_ROWS))
    target = pool([model.target for model in models], _TARGET_ROWS)
    noise = Pool([rng.logistic(size=(_NOISE_ROWS, variables)) for rng in rngs], _NOISE_ROWS, rngs, device)
    owned = [np.pad(np.eye(variables)[model.owners], ((0, factors - len(model.owners)), (0, 0))) for model in models]
    owners = on_device(owned, device)
    across = 1 - owners @ owners.mT
    leanings = np.zeros((len(problems), variables))
    for leaning, start in zip(leanings, starts, strict=False):
        leaning[: len(start)] = _HEAD_START * (2 * start - 1)
    is_led = np.arange(len(models))[:, None] % 2  # only every other restart, since a poor start can hold them all
    leanings = np.repeat(leanings, RESTARTS, axis=0) * is_led + [rng.normal(0, 0.7, variables) for rng in rngs]
    gates = on_device(list(leanings[:, None]), device).requires_grad_()
    form, gains = (
        torch.zeros(len(models), size, size, device=device, requires_grad=True) for size in (factors, variables)
    )

    def critic(real: torch.Tensor, fake: torch.Tensor, matrix: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Its cross-entropy, and the generator's loss."""
        rows = torch.cat([real, fake], dim=1)
        logits = (rows @ matrix * rows).sum(dim=2)
        for_real, for_fake = (logits - logits.detach().mean(dim=1, keepdim=True)).chunk(2, dim=1)
        entropy = torch.nn.functional.softplus(-for_real) + torch.nn.functional.softplus(for_fake)
        return entropy.sum() / _BATCH, -for_fake.sum() / _BATCH

    if source_steps:
        shuffled = pool([_shuffled(model) for model in models], _SECOND_ROWS)
        learner = adam([form], _CRITIC_RATE, device)

        def source_step(positions: torch.Tensor) -> None:
            entropy = critic(first.at(positions), shuffled.at(positions), form * across)[0]
            (form.grad,) = torch.autograd.grad(entropy + _CRITIC_DECAY * (form**2).sum(), form)
            learner.step()

        train(source_step, source_steps, _BATCH, device, progress)
        form = form.detach() * across
    trained, rate, decay = (gains, _GAIN_RATE, _GAIN_DECAY) if source_steps else (form, _CRITIC_RATE, _CRITIC_DECAY)
    optimiser = adam([gates], _GATE_RATE, device)
    optimiser.add_param_group({"params": [trained], "lr": rate})

    def step(positions: torch.Tensor) -> None:
        chances = gates.sigmoid()
        # The critic is linear in each gate, so this gradient through a hard choice is unbiased.
        chosen = (gates.detach() > noise.at(positions)) + chances - chances.detach()
        fake = torch.lerp(second.at(positions), first.at(positions), chosen @ owners.mT)
        matrix = form * (owners @ gains @ owners.mT if source_steps else across)
        entropy, loss = critic(target.at(positions), fake, matrix)
        (gates.grad,) = torch.autograd.grad(loss, gates, retain_graph=True)
        (trained.grad,) = torch.autograd.grad(entropy + decay * (trained**2).sum(), trained)
        optimiser.step()

    train(step, steps, _BATCH, device, progress)
    ends = (gates.detach() > 0).cpu().numpy().reshape(len(problems), RESTARTS, variables)
    return [_best(restarts[:, : problem.variables], problem) for problem, restarts in zip(problems, ends, strict=True)]


def _best(restarts: np.ndarray, samples: Samples) -> np.ndarray:
    """The gates that leave such a critic the least to find."""
    kept = samples.kept_links
    return np.asarray(max(restarts, key=lambda gates: kept[np.equal.outer(gates, gates)].sum()))


def _shuffled(samples: Samples) -> np.ndarray:
    source = samples.source[:_SECOND_ROWS]
    orders = np.array([samples.rng.permutation(len(source)) for _ in range(samples.variables)])
    return np.take_along_axis(source, orders[samples.owners].T, axis=0)
