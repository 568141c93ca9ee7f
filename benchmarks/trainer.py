"""The batched trainer against a plain loop over one GAN: python -m benchmarks.trainer [cpu | cuda]"""

import sys
import time

import numpy as np
import torch
from torch import nn
from torch.nn.functional import softplus

from popmask.methods.neural.gan import Gans, Schedule, TrainingSet
from popmask.methods.neural.trainer import find_device

REPLICATES, COLUMNS, WIDTH = 16, 2, 32
SCHEDULE = Schedule(steps=1000, batch=128, learning_rate=0.0015, instance_noise=0.7)


def plain(training_set, device):
    """The same networks and the same update, written the usual way."""

    def perceptron(outputs):
        layers = nn.Linear(COLUMNS, WIDTH), nn.LeakyReLU(0.2), nn.Linear(WIDTH, WIDTH), nn.LeakyReLU(0.2)
        return nn.Sequential(*layers, nn.Linear(WIDTH, outputs))

    generator = nn.ModuleList([nn.Linear(COLUMNS, COLUMNS), perceptron(COLUMNS)]).to(device)
    discriminator, batch = perceptron(1).to(device), SCHEDULE.batch
    forging, judging = list(generator.parameters()), list(discriminator.parameters())
    optimiser = torch.optim.Adam(forging + judging, SCHEDULE.learning_rate, betas=(0.5, 0.99), fused=True)
    averaged = [parameter.detach().clone() for parameter in forging]
    real, driving = (
        torch.tensor(rows, dtype=torch.float32, device=device) for rows in (training_set.real, training_set.driving)
    )
    for _ in range(SCHEDULE.steps):
        seen, start = (rows[torch.randint(len(rows), (batch,), device=device)] for rows in (real, driving))
        rows = torch.cat([seen, start + generator[0](start) + generator[1](start)])
        on_real, on_fake = discriminator(rows + SCHEDULE.instance_noise * torch.randn_like(rows)).chunk(2)
        optimiser.zero_grad()
        softplus(-on_fake).mean().backward(inputs=forging, retain_graph=True)
        (softplus(-on_real).mean() + softplus(on_fake).mean()).backward(inputs=judging)
        optimiser.step()
        for mean, parameter in zip(averaged, forging, strict=True):
            mean.lerp_(parameter.detach(), 0.01)
    averaged[0].cpu()  # waits for a GPU to finish


def batched(training_set, device, models):
    gans = Gans(COLUMNS, WIDTH, np.random.default_rng(0).spawn(models), device)
    gans.train([training_set] * models, SCHEDULE, lambda steps: None)


def seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def main():
    device, rng = find_device(sys.argv[1] if sys.argv[1:] else "auto"), np.random.default_rng(0)
    training_set = TrainingSet(rng.normal(size=(100, COLUMNS)), rng.normal(size=(10_000, COLUMNS)), 100)
    torch.set_num_threads(1)  # the faster setting for the plain loop too
    loops = [(plain,), (batched, 1), (batched, REPLICATES)]
    times = [[seconds(loop, training_set, device, *models) for loop, *models in loops] for _ in range(4)]
    usual, alone, together = 1000 * np.median(times[1:], axis=0) / SCHEDULE.steps / [1, 1, REPLICATES]
    print(f"On {torch.cuda.get_device_name(device) if device.type == 'cuda' else 'one CPU core'}, for each model-step:")
    print(f"{REPLICATES} together: {together:.3f} ms")
    print(f"a plain loop: {usual:.3f} ms, or {usual / together:.1f} times as long")
    print(f"this trainer, one model: {alone:.3f} ms, or {alone / together:.1f} times as long")


if __name__ == "__main__":
    main()
