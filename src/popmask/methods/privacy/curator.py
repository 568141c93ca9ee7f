"""The only way from the rows to a model: every answer is noisy, and entered in the account before it is given.

Neighbouring tables differ by one person, who is added or removed with all their rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from popmask.core.errors import PopmaskError
from popmask.methods.privacy.accounting import Account, Mechanism, best_order
from popmask.methods.privacy.noise import Noise

# So that rounding cannot take the shares' sum past the whole.
_MARGIN = 1e-9


@dataclass(frozen=True)
class Counted:
    counts: list[np.ndarray]
    scale: float


class Curator:
    """Answers queries with noise, and accounts for each. A `share` is of the whole budget."""

    def __init__(self, epsilon: float, delta: float, noise: Noise, max_rows: int = 1) -> None:
        order, self.noise = best_order(epsilon, delta), noise
        self.account = Account(epsilon=epsilon, delta=delta, order=order, is_seeded=noise.is_seeded, max_rows=max_rows)
        self.rows = 0
        """The noisy number of rows, once it is known."""
        self._people: np.ndarray | None = None

    def admit(self, people: np.ndarray) -> np.ndarray:
        """Which rows may be used, given each one's person: at most `max_rows` of anyone, chosen at random."""
        # A seed's noise follows the released columns alone, and one noise on two answers could be solved for.
        self.noise.fork(people.astype("<i8").tobytes())
        order = np.lexsort((self.noise.uniform(len(people)), people))
        turns = np.arange(len(people)) - np.searchsorted(people[order], people[order])
        admitted = np.sort(order[turns < self.account.max_rows])
        self._people = people[admitted]
        return admitted

    def draw_lots(self, rows: int) -> np.ndarray:
        """A secret uniform number for each row, which is the same for all of a person's."""
        if self._people is None:
            return self.noise.uniform(rows)
        return np.asarray(self.noise.uniform(self._people.max() + 1)[self._people])

    @property
    def share_left(self) -> float:
        return 1 - self.account.cost / self.account.allowance

    def scale_for(self, count: int, share: float) -> float:
        """The scale of the noise on so many histograms. Asking is free."""
        return self.account.max_rows * float(np.sqrt(self.account.order * count / (2 * share * self.account.allowance)))

    def count(self, purpose: str, histograms: Sequence[np.ndarray], share: float) -> Counted:
        """The histograms with noise. A row must add at most 1 to at most one cell of each."""
        mechanism = Mechanism(purpose=purpose, noise="discrete gaussian", scale=0, count=len(histograms))
        scale = self._spend(self._for_a_person(mechanism), share)
        ends = np.cumsum([histogram.size for histogram in histograms])
        noises = np.split(self.noise.integers(int(ends[-1]), scale), ends[:-1])
        noisy = [
            histogram + noise.reshape(histogram.shape) for histogram, noise in zip(histograms, noises, strict=True)
        ]
        return Counted([histogram.astype(float) for histogram in noisy], scale)

    def choose(self, purpose: str, scores: np.ndarray, count: int, share: float) -> np.ndarray:
        """The positions of so many high scores. A row must move each by at most 1."""
        scale = self._spend(self._for_a_person(Mechanism(purpose=purpose, noise="gumbel", scale=0, count=count)), share)
        return np.argsort(-(scores + scale * self.noise.gumbel(len(scores))))[:count]

    def noise_for_votes(self, rounds: int, votes: int, share: float) -> Iterator[np.ndarray]:
        """For each round, the noise on so many tallies. A person, with all their rows, must move each by at most 1."""
        scale = self._spend(Mechanism(purpose="votes", noise="discrete gaussian", scale=0, count=rounds * votes), share)
        return iter(self.noise.integers(rounds * votes, scale).reshape(rounds, votes))

    def noisy_steps(self, shape: tuple[int, int], rate: float, steps: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each step of training, a Poisson sample of people's rows, and noise for their gradients, each of norm 1.

        `shape` is rows by weights. This takes all that is left of the budget.
        """
        mechanism = Mechanism(purpose="gradients", noise="gaussian", scale=0, count=steps, sampling_rate=rate)
        scale, (rows, weights) = self._spend(self._for_a_person(mechanism), self.share_left), shape
        samples = (np.flatnonzero(self.draw_lots(rows) < rate) for _ in range(steps))
        return ((sample, scale * self.noise.normal(weights)) for sample in samples)

    def _for_a_person(self, of_a_row: Mechanism) -> Mechanism:
        return of_a_row.model_copy(update={"sensitivity": self.account.max_rows})

    def _spend(self, mechanism: Mechanism, share: float) -> float:
        if not 0 < share <= self.share_left + _MARGIN / 2:
            raise PopmaskError(f"The privacy budget does not reach to {mechanism.purpose}.")
        mechanism = mechanism.costing(share * (1 - _MARGIN) * self.account.allowance, self.account.order)
        self.account.mechanisms.append(mechanism)
        return mechanism.scale
