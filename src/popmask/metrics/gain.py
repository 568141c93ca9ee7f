"""Normalised accuracy gain (NAG): how much of what the original tells about a label a release still tells."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

_RESAMPLES, _MOST_BLOCKS = 1000, 500
# Chance passes this once in 4,000 tries, and the best of a few attackers is taken.
_DEVIATIONS = 3.5


class Gain(BaseModel):
    value: float | None
    """None where the original tells nothing beyond chance."""
    low: float | None
    high: float | None
    """The 95% interval."""
    accuracy: float
    original: float
    guessing: float
    beats_guessing: bool
    """Whether the release does, beyond chance."""


@dataclass(frozen=True)
class Guesses:
    """The true classes that guesses are scored against."""

    truth: np.ndarray
    shares: np.ndarray
    """Of the classes, among all records."""
    groups: np.ndarray


def normalised_gain(
    guesses: Guesses,
    original: Mapping[str, np.ndarray],
    released: Mapping[str, np.ndarray],
    rng: np.random.Generator,
    *,
    balanced: bool = False,
) -> tuple[str, Gain]:
    """The best attacker of the release, and its gain. Probabilities are records by classes; groups are resampled."""
    truth, counts = guesses.truth, np.bincount(guesses.truth, minlength=len(guesses.shares))
    weights, priors = (1 / counts[truth], guesses.shares) if balanced else (np.ones(len(truth)), 1)

    def best(attackers: Mapping[str, np.ndarray]) -> tuple[str, np.ndarray]:
        hits = {name: (probabilities / priors).argmax(axis=1) == truth for name, probabilities in attackers.items()}
        return max(hits.items(), key=lambda attack: attack[1] @ weights)

    (_, before), (attacker, after) = best(original), best(released)
    # No rule that ignores the records does better on balanced accuracy than naming any one class.
    guessing = np.full(len(truth), 1 / np.count_nonzero(counts)) if balanced else truth == guesses.shares.argmax()
    blocks = np.unique(guesses.groups, return_inverse=True)[1]
    blocks = rng.permutation(blocks.max() + 1)[blocks] % _MOST_BLOCKS
    sums = np.column_stack([np.bincount(blocks, weights * values) for values in (after, before, guessing, 1)])
    resampled = rng.multinomial(len(sums), np.full(len(sums), 1 / len(sums)), _RESAMPLES) @ sums
    gains, rooms = (resampled[:, :2] - resampled[:, 2:3]).T
    accuracy, baseline, guessed = (sums.sum(axis=0)[:3] / weights.sum()).tolist()
    value = low = high = None
    if _is_beyond_chance(rooms):
        value = max((accuracy - guessed) / (baseline - guessed), 0)
        low, high = np.quantile(np.maximum(gains, 0) / np.maximum(rooms, 1e-12), [0.025, 0.975]).tolist()
    figures = {"accuracy": accuracy, "original": baseline, "guessing": guessed}
    return attacker, Gain(value=value, low=low, high=high, beats_guessing=_is_beyond_chance(gains), **figures)


def _is_beyond_chance(resampled: np.ndarray) -> bool:
    return bool(resampled.mean() > _DEVIATIONS * resampled.std() + 1e-9)
