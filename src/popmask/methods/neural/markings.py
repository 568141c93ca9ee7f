"""Learning a smooth marking: an invertible network under which the target is likeliest.

Under a marking g, T has the density p(marked) p(free) |det Dg|, where both factors are the source's own. Each is taken
as normal after a warp of its coordinates, and is worked out afresh from source rows at every step.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from popmask.marking.couplings import Network, terms
from popmask.methods.neural.trainer import Pool, Progress, on_device, train

POOL_ROWS = 8191
_BATCH = 384
_LEARNING_RATE = 0.03
_AVERAGED_SHARE = 0.12
_SPARSITY = 1.05
_UNSHRUNK = 0.15
_RIDGE = 1.0
_NEGLIGIBLE = 0.012


@dataclass(frozen=True)
class Attempt:
    """One network to train. All that train together have as many columns and target rows."""

    source: np.ndarray
    target: np.ndarray
    counts: np.ndarray
    """1 for each target row to train on, and 0 for one that is held out or is padding."""
    side: np.ndarray
    """The coordinates of one group."""
    curves: bool = True
    """Without its couplings, it is linear."""


def _families(width: int) -> np.ndarray:
    """Terms by families, each of which is switched on or off as a whole: an input's bumps, or any other term."""
    listed = terms(width)
    bumps = width * (width + 3) // 2
    return np.eye(bumps + width)[[at if at < bumps else bumps + term[0] for at, term in enumerate(listed)]]


def allowed_weights(side: np.ndarray) -> list[np.ndarray]:
    return [
        np.outer([read[list(term)].all() for term in terms(len(side))], np.tile(~read, 2)) for read in (side, ~side)
    ]


def trained(
    attempts: Sequence[Attempt], steps: int, rng: np.random.Generator, progress: Progress
) -> list[tuple[Network, np.ndarray, float]]:
    """Each attempt's network, the log-likelihood of each target row, and what the prior charges for its weights."""
    width, count, device = len(attempts[0].side), len(attempts), torch.device("cpu")  # which is quick enough
    sources = Pool([attempt.source for attempt in attempts], POOL_ROWS, [rng] * count, device)
    targets, counts = (on_device([getattr(each, part) for each in attempts], device) for part in ("target", "counts"))
    together = on_device([np.equal.outer(attempt.side, attempt.side) for attempt in attempts], device)
    allowed = on_device([np.array(allowed_weights(attempt.side)) * attempt.curves for attempt in attempts], device)
    families, eye = on_device([_families(width).T], device), torch.eye(width, device=device)
    weights = [
        torch.zeros(count, *shape, device=device, requires_grad=True)
        for shape in ((2, width, width), allowed.shape[1:], (2, 1, width))
    ]
    mixes, couplings, warps = weights

    def network() -> Network:
        shears = (eye + mixes.tril(-1)) @ (eye + mixes.triu(1))
        return Network(shears.unbind(1), (couplings * allowed).unbind(1), torch)

    def log_likelihoods(source: torch.Tensor) -> torch.Tensor:
        rows = source.shape[1]
        values, log_jacobian = network().forward(torch.cat([source, targets], dim=1))
        spread = values[:, :rows].std(dim=1, keepdim=True)
        values = (values - values[:, :rows].mean(dim=1, keepdim=True)) / spread
        # The sinh-arcsinh warp of Jones and Pewsey (2009) takes up skew and heavy tails.
        inner = warps[:, 0].exp() * values.asinh() + warps[:, 1]
        slopes = warps[:, 0] + inner.cosh().log() - (1 + values**2).log() / 2 - spread.log()
        values = inner.sinh() - inner[:, :rows].sinh().mean(dim=1, keepdim=True)
        covariance = values[:, :rows].mT @ values[:, :rows] / rows * together + 1e-4 * eye
        root = torch.linalg.cholesky_ex(covariance).L
        whitened = values[:, rows:] @ torch.linalg.solve_triangular(root, eye, upper=False).mT
        volume = root.diagonal(dim1=1, dim2=2).log().sum(dim=1, keepdim=True)
        return torch.sub((log_jacobian + slopes.sum(dim=2))[:, rows:], (whitened**2).sum(dim=2) / 2 + volume)

    def sizes() -> list[torch.Tensor]:
        return [(squares + 1e-6).sqrt() for squares in (mixes**2, families @ couplings**2)]

    def charge() -> torch.Tensor:
        """Steep at zero, so that a term stays off unless the target asks for it, and then nearly flat."""
        concave = sum((_UNSHRUNK * (size / _UNSHRUNK).log1p()).sum(dim=(1, 2, 3)) for size in sizes())
        ridge = (couplings**2).sum(dim=(1, 2, 3)) + (warps**2).sum(dim=(1, 2, 3))
        return _SPARSITY * (width * counts.sum(dim=1)).sqrt() * concave + _RIDGE * ridge

    optimiser = torch.optim.Adam(weights, _LEARNING_RATE, (0.8, 0.95), fused=True)
    averaged = [weight.detach().clone() for weight in weights]

    def step(positions: torch.Tensor) -> None:
        loss = charge().sum() - (log_likelihoods(sources.at(positions)) * counts).sum()
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            weight.grad = gradient
        optimiser.step()
        for mean, weight in zip(averaged, weights, strict=True):
            mean.lerp_(weight.detach(), min(1 / (_AVERAGED_SHARE * steps), 1))

    train(step, steps, _BATCH, device, progress)
    with torch.no_grad():
        for mean, weight in zip(averaged, weights, strict=True):
            weight.copy_(mean)
        are_on = [size > _NEGLIGIBLE for size in sizes()]
        mixes.mul_(are_on[0])
        couplings.mul_(families.mT @ are_on[1].float())
        fitted = network()
        scores = log_likelihoods(sources.at(torch.arange(POOL_ROWS // 2, device=device))).cpu().numpy()
        layers = [torch.stack(list(part), 1).cpu().double().numpy() for part in (fitted.mixes, fitted.couplings)]
        return list(zip(map(Network, *layers), scores, charge().tolist(), strict=True))
