"""One network that predicts several labels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from popmask.methods.neural.encoders import Encoder, Shapes, TrainingPlan, initialised, pieces, shapes_of


class Classifier(nn.Module):
    def __init__(self, shapes: Shapes, classes: Sequence[int], width: int, depth: int = 3) -> None:
        super().__init__()
        self.classes, self.encoder = list(classes), Encoder(shapes, sum(classes), width, depth)

    def forward(self, blocks: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return list(torch.split(self.encoder(blocks), self.classes, dim=1))

    def loss(self, blocks: Sequence[torch.Tensor], codes: torch.Tensor) -> torch.Tensor:
        return torch.stack(list(map(nn.functional.cross_entropy, self(blocks), codes.T))).sum()

    @torch.no_grad()
    def probabilities(self, blocks: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The class probabilities of each label, as records by classes."""
        logits = [self(piece) for piece in pieces(blocks, next(self.parameters()).device)]
        return [torch.cat(label_logits).softmax(dim=1).cpu().numpy() for label_logits in zip(*logits, strict=True)]


def train_classifier(
    blocks: Sequence[np.ndarray],
    labels: np.ndarray,
    classes: Sequence[int],
    size: tuple[int, int],
    plan: TrainingPlan,
) -> Classifier:
    """Train a classifier of the labels. `size` is the width and the depth."""
    network = Classifier(shapes_of(blocks), classes, *size)
    initialised(network, plan.rng, plan.device)
    plan.run(network.loss, list(network.parameters()), blocks, labels, lambda _: None)
    return network
