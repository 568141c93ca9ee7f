"""PASS (Chen et al., 2025, arXiv 2506.07308): a network that gives each record its probability of each substitute."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from popmask.methods.neural.encoders import Encoder, Shapes, TrainingPlan, initialised, pieces
from popmask.methods.neural.trainer import Progress

_EMBEDDING, _TEMPERATURE = 64, 0.01
_SPREAD_OF_CLASSES, _SPREAD_WITHIN = 0.15, 0.05
_TINY = 1e-12
# Numbers far below this leave float32's normal range, where a processor is many times slower.
_LEAST_LOG = -30


class SubstitutionNetwork(nn.Module):
    def __init__(self, shapes: Shapes, substitutes: int, width: int) -> None:
        super().__init__()
        self.encoder = Encoder(shapes, _EMBEDDING, width)
        self.substitutes = nn.Parameter(torch.zeros(substitutes, _EMBEDDING))

    def forward(self, blocks: Sequence[torch.Tensor]) -> torch.Tensor:
        """The logits of the substitutes."""
        records, substitutes = (
            nn.functional.normalize(vectors) for vectors in (self.encoder(blocks), self.substitutes)
        )
        return records / _TEMPERATURE @ substitutes.T

    @torch.no_grad()
    def probabilities(self, blocks: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """Each record's probability of each substitute, a batch of records at a time."""
        for piece in pieces(blocks, self.substitutes.device):
            yield self(piece).log_softmax(dim=1).clamp_(min=_LEAST_LOG).exp_().cpu().numpy()

    def weights(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}

    def load(self, weights: dict[str, np.ndarray]) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


class _Sums(torch.autograd.Function):
    """The sums of probabilities that the loss needs. By hand, their gradient takes a third of the passes."""

    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> tuple[torch.Tensor, ...]:
        logs = logits.log_softmax(dim=1).clamp_(min=_LEAST_LOG)
        probabilities = logs.exp()
        ctx.save_for_backward(logs, probabilities, left, right)
        return left.T @ probabilities, probabilities @ right, -torch.dot(probabilities.ravel(), logs.ravel())

    @staticmethod
    def backward(ctx: Any, *slopes: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        logs, probabilities, left, right = ctx.saved_tensors
        gradient = torch.cat([left, slopes[1]], dim=1) @ torch.cat([slopes[0], right.T])
        gradient.addcmul_(logs, -slopes[2]).mul_(probabilities)
        return gradient.addcmul_(probabilities, gradient.sum(dim=1, keepdim=True), value=-1), None, None


def substitution_loss(
    logits: torch.Tensor,
    private: Sequence[torch.Tensor],
    useful: Sequence[tuple[torch.Tensor, torch.Tensor]],
    weights: tuple[float, float],
) -> torch.Tensor:
    """The loss of PASS.

    Labels are indicators: the records' for a private one, and the records' and substitutes' for a useful one.
    """
    classes = torch.cat(list(private), dim=1)
    counts, offered = classes.sum(dim=0), [theirs for _, theirs in useful]
    sums = _Sums.apply(logits, classes / counts.clamp(min=1), torch.cat(offered, dim=1))  # type: ignore[no-untyped-call]
    means, masses, entropy = sums
    loss: torch.Tensor = (weights[1] * entropy + counts @ (means * (means + _TINY).log()).sum(dim=1)) / len(logits)
    for (indicators, _), mass in zip(useful, masses.split([theirs.shape[1] for theirs in offered], dim=1), strict=True):
        loss = (
            loss
            - weights[0] * float(np.log(indicators.shape[1])) * ((mass * indicators).sum(dim=1) + _TINY).log().mean()
        )
    return loss


def train_chooser(
    chooser: SubstitutionNetwork,
    blocks: Sequence[np.ndarray],
    labels: np.ndarray,
    offered: np.ndarray,
    weights: tuple[float, float],
    plan: TrainingPlan,
    progress: Progress,
) -> None:
    """Train the network.

    `labels` has the private columns and then the useful ones, which `offered` has for the substitutes.
    """
    initialised(chooser, plan.rng, plan.device)
    chooser.substitutes.data.copy_(torch.from_numpy(_first_embeddings(offered, plan.rng)))
    classes = [torch.arange(count, device=plan.device) for count in labels.max(axis=0) + 1]
    first_useful = labels.shape[1] - offered.shape[1]
    theirs = _indicators(torch.from_numpy(offered).to(plan.device), classes[first_useful:])

    def loss(batch: list[torch.Tensor], codes: torch.Tensor) -> torch.Tensor:
        indicators = _indicators(codes, classes)
        useful = list(zip(indicators[first_useful:], theirs, strict=True))
        return substitution_loss(chooser(batch), indicators[:first_useful], useful, weights)

    plan.run(loss, list(chooser.parameters()), blocks, labels, progress)


def _first_embeddings(offered: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The substitutes' first embeddings: close together, and by useful class. Random ones are too sharp to learn."""
    common, individual = rng.normal(size=_EMBEDDING), rng.normal(0, _SPREAD_WITHIN, (len(offered), _EMBEDDING))
    by_class = sum(rng.normal(0, _SPREAD_OF_CLASSES, (codes.max() + 2, _EMBEDDING))[codes] for codes in offered.T)
    return np.asarray(common + by_class + individual)


def _indicators(codes: torch.Tensor, classes: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [(column[:, None] == levels).float() for column, levels in zip(codes.T, classes, strict=True)]
