"""Independent perceptrons that are evaluated together."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import torch

from popmask.methods.neural.trainer import on_device

_LEAK = 0.2


@dataclass(frozen=True)
class Perceptrons:
    layers: list[tuple[torch.Tensor, torch.Tensor]]
    """Weights of shape (models, inputs, outputs), and biases of shape (models, 1, outputs)."""

    @classmethod
    def new(cls, sizes: Sequence[int], rngs: Sequence[np.random.Generator], device: torch.device) -> Self:
        """One model for each generator. The last layer starts at zero, and so does the output."""
        layers = []
        for depth, (inputs, outputs) in enumerate(pairwise(sizes), 2):
            bound = (depth < len(sizes)) / np.sqrt(inputs)
            weights, biases = (
                on_device([rng.uniform(-bound, bound, (rows, outputs)) for rng in rngs], device).requires_grad_()
                for rows in (inputs, 1)
            )
            layers.append((weights, biases))
        return cls(layers)

    @classmethod
    def normal(cls, deviations: Sequence[np.ndarray], rng: np.random.Generator, device: torch.device) -> Self:
        """One model with normal weights, from an array of their deviations for each layer."""
        arrays = [(rng.normal(0, deviation), np.zeros((1, deviation.shape[1]))) for deviation in deviations]
        return cls(
            [(on_device([w], device).requires_grad_(), on_device([b], device).requires_grad_()) for w, b in arrays]
        )

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        for depth, (weights, biases) in enumerate(self.layers):
            rows = torch.baddbmm(biases, torch.nn.functional.leaky_relu(rows, _LEAK) if depth else rows, weights)
        return rows

    def parameters(self, frozen: int = 0) -> list[torch.Tensor]:
        """Without those of the first `frozen` layers."""
        return [tensor for layer in self.layers[frozen:] for tensor in layer]

    def model(self, number: int) -> "Perceptrons":
        """A copy of one of the models, on the CPU."""

        def copied(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.detach()[number : number + 1].to("cpu", copy=True)

        return Perceptrons([(copied(weights), copied(biases)) for weights, biases in self.layers])
