"""PASS (Chen et al., 2025, arXiv 2506.07308): a network that gives each record its chances of each substitute."""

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


class Chooser(nn.Module):
    def __init__(self, shapes: Shapes, substitutes: int, width: int) -> None:
        super().__init__()
        self.encoder = Encoder(shapes, _EMBEDDING, width)
        self.substitutes = nn.Parameter(torch.zeros(substitutes, _EMBEDDING))

    def forward(self, blocks: Sequence[torch.Tensor]) -> torch.Tensor:
        """The logits of the substitutes."""
        own, theirs = (nn.functional.normalize(vectors) for vectors in (self.encoder(blocks), self.substitutes))
        return own / _TEMPERATURE @ theirs.T

    @torch.no_grad()
    def chances(self, blocks: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """For a stretch of the records at a time."""
        for piece in pieces(blocks, self.substitutes.device):
            yield self(piece).log_softmax(dim=1).clamp_(min=_LEAST_LOG).exp_().cpu().numpy()

    def weights(self) -> dict[str, np.ndarray]:
        return {name: own.cpu().numpy() for name, own in self.state_dict().items()}

    def load(self, weights: dict[str, np.ndarray]) -> None:
        self.load_state_dict({name: torch.tensor(own) for name, own in weights.items()})


class _Sums(torch.autograd.Function):
    """All that the loss needs of the chances. By hand, its gradient takes a third of the passes over them."""

    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> tuple[torch.Tensor, ...]:
        logs = logits.log_softmax(dim=1).clamp_(min=_LEAST_LOG)
        ctx.save_for_backward(logs, chances := logs.exp(), left, right)
        return left.T @ chances, chances @ right, -torch.dot(chances.ravel(), logs.ravel())

    @staticmethod
    def backward(ctx: Any, *slopes: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        logs, chances, left, right = ctx.saved_tensors
        own = torch.cat([left, slopes[1]], dim=1) @ torch.cat([slopes[0], right.T])
        own.addcmul_(logs, -slopes[2]).mul_(chances)
        return own.addcmul_(chances, own.sum(dim=1, keepdim=True), value=-1), None, None


def substitution_loss(
    logits: torch.Tensor,
    private: Sequence[torch.Tensor],
    useful: Sequence[tuple[torch.Tensor, torch.Tensor]],
    weights: tuple[float, float],
) -> torch.Tensor:
    """Labels are indicators: the records' for a private one, and the records' and substitutes' for a useful one."""
    counts, offered = (classes := torch.cat(list(private), dim=1)).sum(dim=0), [theirs for _, theirs in useful]
    sums = _Sums.apply(logits, classes / counts.clamp(min=1), torch.cat(offered, dim=1))  # type: ignore[no-untyped-call]
    means, masses, entropy = sums
    loss: torch.Tensor = (weights[1] * entropy + counts @ (means * (means + _TINY).log()).sum(dim=1)) / len(logits)
    for (own, _), mass in zip(useful, masses.split([theirs.shape[1] for theirs in offered], dim=1), strict=True):
        loss = loss - weights[0] * float(np.log(own.shape[1])) * ((mass * own).sum(dim=1) + _TINY).log().mean()
    return loss


def train_chooser(
    chooser: Chooser,
    blocks: Sequence[np.ndarray],
    labels: np.ndarray,
    offered: np.ndarray,
    weights: tuple[float, float],
    course: TrainingPlan,
    progress: Progress,
) -> None:
    """`labels` has the private columns and then the useful ones, which `offered` has for the substitutes."""
    initialised(chooser, course.rng, course.device)
    chooser.substitutes.data.copy_(torch.from_numpy(_first_embeddings(offered, course.rng)))
    classes = [torch.arange(count, device=course.device) for count in labels.max(axis=0) + 1]
    first_useful = labels.shape[1] - offered.shape[1]
    theirs = _indicators(torch.from_numpy(offered).to(course.device), classes[first_useful:])

    def loss(batch: list[torch.Tensor], codes: torch.Tensor) -> torch.Tensor:
        own = _indicators(codes, classes)
        useful = list(zip(own[first_useful:], theirs, strict=True))
        return substitution_loss(chooser(batch), own[:first_useful], useful, weights)

    course.run(loss, list(chooser.parameters()), blocks, labels, progress)


def _first_embeddings(offered: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Close together, and grouped by useful class. From random ones, the chances start too sharp to learn."""
    common, own = rng.normal(size=_EMBEDDING), rng.normal(0, _SPREAD_WITHIN, (len(offered), _EMBEDDING))
    by_class = sum(rng.normal(0, _SPREAD_OF_CLASSES, (codes.max() + 2, _EMBEDDING))[codes] for codes in offered.T)
    return np.asarray(common + by_class + own)


def _indicators(codes: torch.Tensor, classes: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [(column[:, None] == own).float() for column, own in zip(codes.T, classes, strict=True)]
