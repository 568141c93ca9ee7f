"""Networks that read records in blocks: vectors by a perceptron, and signals and images by convolutions."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import nn

from popmask.methods.neural.trainer import Progress, train

Shapes = Sequence[Sequence[int]]

_SIGNAL_STEPS, _IMAGE_SIDE, _IMAGE_GRID = 64, 8, 2
_READ_AT_ONCE = 2048
_WARM_UP_SHARE = 0.05


class Encoder(nn.Module):
    def __init__(self, shapes: Shapes, outputs: int, width: int, depth: int = 3) -> None:
        """`shapes` are those of one record's blocks."""
        super().__init__()
        branches = [(_vectors, _signals, _images)[len(shape) - 1](shape, width, depth) for shape in shapes]
        self.branches = nn.ModuleList(branch for branch, _ in branches)
        joined = sum(size for _, size in branches)
        self.head = nn.Sequential(nn.Linear(joined, 2 * width), nn.ReLU(), nn.Linear(2 * width, outputs))

    def forward(self, blocks: Sequence[torch.Tensor]) -> torch.Tensor:
        read = [branch(block) for branch, block in zip(self.branches, blocks, strict=True)]
        output: torch.Tensor = self.head(torch.cat(read, dim=1))
        return output


def initialised(network: nn.Module, rng: np.random.Generator, device: torch.device) -> None:
    """Draw every weight from `rng`, since torch's own generator is shared by the whole process."""
    with torch.no_grad():
        for parameter in network.parameters():
            deviation = np.sqrt(2 / parameter[0].numel()) if parameter.ndim > 1 else 0
            parameter.copy_(torch.from_numpy(rng.normal(0, deviation, parameter.shape)))
    network.to(device)


def shapes_of(blocks: Sequence[np.ndarray]) -> list[list[int]]:
    return [list(block.shape[1:]) for block in blocks]


def pieces(blocks: Sequence[np.ndarray], device: torch.device) -> Iterator[list[torch.Tensor]]:
    for start in range(0, len(blocks[0]), _READ_AT_ONCE):
        yield [torch.from_numpy(block[start : start + _READ_AT_ONCE]).to(device) for block in blocks]


class TrainingPlan:
    """Batches of records for the shared trainer, with a learning rate that rises briefly and then falls to zero."""

    def __init__(self, steps: int, batch: int, rate: float, rng: np.random.Generator, device: torch.device) -> None:
        self.steps, self.batch, self.rate, self.rng, self.device = steps, batch, rate, rng, device

    def run(
        self,
        loss: Callable[[list[torch.Tensor], torch.Tensor], torch.Tensor],
        parameters: list[nn.Parameter],
        blocks: Sequence[np.ndarray],
        labels: np.ndarray,
        progress: Progress,
    ) -> None:
        """Minimise `loss`, which gets a batch of blocks and labels. `labels` has a column of classes for each label."""
        device, batch = self.device, min(self.batch, len(labels))
        *held, classes = (torch.from_numpy(array).to(device) for array in (*blocks, labels))
        epochs = [self.rng.permutation(len(labels)) for _ in range(self.steps * batch // len(labels) + 1)]
        order, rate = torch.from_numpy(np.concatenate(epochs)).to(device), torch.zeros((), device=device)
        optimiser = torch.optim.AdamW(
            [{"params": parameters, "lr": rate}], fused=True, capturable=device.type == "cuda"
        )

        def step(positions: torch.Tensor) -> None:
            rows, done = order[positions], positions[-1] / (self.steps * batch)
            rate.copy_(self.rate * torch.minimum(done / _WARM_UP_SHARE, 1 - done))
            optimiser.zero_grad()
            torch.autograd.backward(loss([block[rows] for block in held], classes[rows]))
            optimiser.step()

        train(step, self.steps, batch, device, progress, is_small=False)


def _vectors(shape: Sequence[int], width: int, depth: int) -> tuple[nn.Module, int]:
    sizes = [shape[0], *[4 * width] * (depth - 1)]
    return nn.Sequential(
        *(layer for size in sizes[:-1] for layer in (nn.Linear(size, 4 * width), nn.ReLU()))
    ), 4 * width


class _OverTime(nn.Module):
    def forward(self, signals: torch.Tensor) -> torch.Tensor:
        return torch.cat([signals.mean(dim=2), signals.amax(dim=2)], dim=1)


def _signals(shape: Sequence[int], width: int, depth: int) -> tuple[nn.Module, int]:
    stride = max(shape[1] // _SIGNAL_STEPS, 1)
    layers = [nn.Conv1d(shape[0], width // 2, 2 * stride + 5, stride, stride + 2), nn.ReLU()]
    for layer in range(1, depth + 1):
        layers += [nn.Conv1d(width // 2 if layer == 1 else width, width, 5, 2, 2), nn.ReLU()]
    return nn.Sequential(*layers, _OverTime()), 2 * width


def _images(shape: Sequence[int], width: int, depth: int) -> tuple[nn.Module, int]:
    stride = max(min(shape[1:]) // (2 * _IMAGE_SIDE), 1)
    layers = [nn.Conv2d(shape[0], width // 2, 2 * stride + 1, stride, stride), nn.ReLU()]
    for layer in range(1, depth):
        layers += [nn.Conv2d(width // 2 if layer == 1 else width, width, 3, 1 + (layer < 3), 1), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(_IMAGE_GRID), nn.Flatten()), _IMAGE_GRID**2 * width
