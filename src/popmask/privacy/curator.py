"""The only way from the rows to a model: every answer is noisy, and entered in the account before it is given.

Neighbouring tables differ by one row that is added or removed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from popmask.errors import PopmaskError
from popmask.privacy.accounting import Account, Mechanism, best_order
from popmask.privacy.noise import Noise

# So that rounding cannot take the shares' sum past the whole.
_MARGIN = 1e-9


@dataclass(frozen=True)
class Counted:
    counts: list[np.ndarray]
    scale: float


class Curator:
    """A `share` is of the whole budget."""

    def __init__(self, epsilon: float, delta: float, noise: Noise) -> None:
        order = best_order(epsilon, delta)
        self.account, self.noise = Account(epsilon=epsilon, delta=delta, order=order, is_seeded=noise.is_seeded), noise
        self.rows = 0
        """The noisy number of rows, once it is known."""

    @property
    def share_left(self) -> float:
        return 1 - self.account.cost / self.account.allowance

    def scale_for(self, count: int, share: float) -> float:
        """Of the noise on so many histograms. Asking is free."""
        return float(np.sqrt(self.account.order * count / (2 * share * self.account.allowance)))

    def count(self, purpose: str, histograms: Sequence[np.ndarray], share: float) -> Counted:
        """A row must add at most 1 to at most one cell of each."""
        scale = self._spend(
            Mechanism(purpose=purpose, noise="discrete gaussian", scale=0, count=len(histograms)), share
        )
        ends = np.cumsum([own.size for own in histograms])
        noises = np.split(self.noise.integers(int(ends[-1]), scale), ends[:-1])
        noisy = [own + noise.reshape(own.shape) for own, noise in zip(histograms, noises, strict=True)]
        return Counted([own.astype(float) for own in noisy], scale)

    def choose(self, purpose: str, scores: np.ndarray, count: int, share: float) -> np.ndarray:
        """The positions of so many high scores. A row must move each by at most 1."""
        scale = self._spend(Mechanism(purpose=purpose, noise="gumbel", scale=0, count=count), share)
        return np.argsort(-(scores + scale * self.noise.gumbel(len(scores))))[:count]

    def noise_for_votes(self, rounds: int, votes: int, share: float) -> Iterator[np.ndarray]:
        """For each round, that of so many tallies. A row must move each by at most 1."""
        scale = self._spend(Mechanism(purpose="votes", noise="discrete gaussian", scale=0, count=rounds * votes), share)
        return iter(self.noise.integers(rounds * votes, scale).reshape(rounds, votes))

    def noisy_steps(self, shape: tuple[int, int], rate: float, steps: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each step of training, a Poisson sample of rows, and noise for a sum of gradients clipped to norm 1.

        `shape` is rows by weights. This takes all that is left of the budget.
        """
        mechanism = Mechanism(purpose="gradients", noise="gaussian", scale=0, count=steps, sampling_rate=rate)
        scale, (rows, weights) = self._spend(mechanism, self.share_left), shape
        return ((self.noise.poisson_sample(rows, rate), scale * self.noise.normal(weights)) for _ in range(steps))

    def _spend(self, mechanism: Mechanism, share: float) -> float:
        if not 0 < share <= self.share_left + _MARGIN / 2:
            raise PopmaskError(f"The privacy budget does not reach to {mechanism.purpose}.")
        mechanism = mechanism.costing(share * (1 - _MARGIN) * self.account.allowance, self.account.order)
        self.account.mechanisms.append(mechanism)
        return mechanism.scale
