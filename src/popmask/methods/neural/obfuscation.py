"""The usual adversarial obfuscator: it changes records so that a classifier, trained beside it, cannot read them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn
from torch.func import functional_call

from popmask.methods.neural.classifier import Classifier
from popmask.methods.neural.encoders import Shapes, TrainingPlan, initialised, pieces, shapes_of
from popmask.methods.neural.trainer import Progress

_SHARPNESS = 4


class Obfuscator(nn.Module):
    def __init__(self, shapes: Shapes, categories: Sequence[slice], width: int) -> None:
        """`categories` are the indicators among the vectors' channels."""
        super().__init__()
        self.categories = categories
        self.changes = nn.ModuleList(_changer(shape, width) for shape in shapes)

    def forward(self, blocks: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        changed = [block + change(block) for change, block in zip(self.changes, blocks, strict=True)]
        return [self._with_whole_levels(block) if block.ndim == 2 else block for block in changed]

    @torch.no_grad()
    def applied(self, blocks: Sequence[np.ndarray]) -> list[np.ndarray]:
        changed = [self(piece) for piece in pieces(blocks, next(self.parameters()).device)]
        return [torch.cat(block).cpu().numpy() for block in zip(*changed, strict=True)]

    def _with_whole_levels(self, vectors: torch.Tensor) -> torch.Tensor:
        """The vectors with each category made one-hot, as it will be released, by the straight-through estimator."""
        vectors = vectors.clone()
        for channels in self.categories:
            probabilities = (_SHARPNESS * vectors[:, channels]).softmax(dim=1)
            vectors[:, channels] = (probabilities == probabilities.amax(dim=1, keepdim=True)) + (
                probabilities - probabilities.detach()
            )
        return vectors


def train_obfuscator(
    blocks: Sequence[np.ndarray],
    categories: Sequence[slice],
    labels: tuple[np.ndarray, np.ndarray],
    width: int,
    fidelity: float,
    plan: TrainingPlan,
    progress: Progress,
) -> tuple[Obfuscator, Classifier]:
    """Train an obfuscator and its adversary. `labels` are the private columns and the useful ones."""
    shapes, private = shapes_of(blocks), labels[0].shape[1]
    obfuscator = Obfuscator(shapes, categories, width)
    adversary, user = (Classifier(shapes, (codes.max(axis=0) + 1).tolist(), width // 2) for codes in labels)
    networks = nn.ModuleList([obfuscator, adversary, user])
    initialised(networks, plan.rng, plan.device)
    for change in obfuscator.changes:
        nn.init.zeros_(list(change.parameters())[-2])
    shares = [
        torch.tensor(np.bincount(codes) / len(codes), dtype=torch.float32).to(plan.device) for codes in labels[0].T
    ]

    def loss(batch: list[torch.Tensor], codes: torch.Tensor) -> torch.Tensor:
        changed = obfuscator(batch)
        logits = functional_call(
            adversary, {name: parameter.detach() for name, parameter in adversary.named_parameters()}, (changed,)
        )
        confusion = sum(
            -(label_logits.log_softmax(dim=1) @ usual).mean()
            for label_logits, usual in zip(logits, shares, strict=True)
        )
        distortion = sum((after - before).square().mean() for after, before in zip(changed, batch, strict=True))
        learning = adversary.loss([block.detach() for block in changed], codes[:, :private])
        return user.loss(changed, codes[:, private:]) + confusion + fidelity * distortion + learning

    plan.run(loss, list(networks.parameters()), blocks, np.hstack(labels), progress)
    return obfuscator, adversary


def _changer(shape: Sequence[int], width: int) -> nn.Module:
    def layer(inputs: int, outputs: int) -> nn.Module:
        if len(shape) == 1:
            return nn.Linear(inputs, outputs)
        return nn.Conv1d(inputs, outputs, 7, padding=3) if len(shape) == 2 else nn.Conv2d(inputs, outputs, 3, padding=1)

    inner = 4 * width if len(shape) == 1 else width // 4
    return nn.Sequential(layer(shape[0], inner), nn.ReLU(), layer(inner, inner), nn.ReLU(), layer(inner, shape[0]))
