"""Whether the target is what a marking would give. A misfit must be both beyond chance and large enough to matter."""

import numpy as np
from scipy.special import expit, ndtri

from popmask.metrics.detection import auc
from popmask.metrics.products import Products

_ALPHA = 0.0005
_MOST_DISPLACEMENT = 0.25
_MOST_DETECTION = 0.05
_LEADING_FACTORS = 24


def is_displaced(source: np.ndarray, masked: np.ndarray, target: np.ndarray) -> bool:
    """From each one's log ratios: whether the target falls short of the masking, or lies beyond it."""
    before, after, seen = expit(source), expit(masked), expit(target)
    chance = -ndtri(_ALPHA / 2) * after.std() * np.sqrt(1 / len(seen) + 1 / len(after))
    return bool(abs(seen.mean() - after.mean()) > max(chance, _MOST_DISPLACEMENT * (after.mean() - before.mean())))


def differ(large: np.ndarray, small: np.ndarray) -> bool:
    """From the factors of two samples in random order: whether they differ in one pair, or a little in many."""
    if Products.of(large).gaps_to(Products.of(small), _ALPHA).any():
        return True
    large, small = (np.column_stack([np.ones(len(side)), side[:, :_LEADING_FACTORS]]) for side in (large, small))
    usual, halves = large.T @ large / len(large), np.array_split(small, 2)
    precision = np.linalg.inv(usual + 0.01 * np.eye(len(usual)))
    for trained, tested in halves, halves[::-1]:
        form = precision @ (trained.T @ trained / len(trained) - usual) @ precision
        known, seen = ((side @ form * side).sum(axis=1) for side in (large, tested))
        area = auc(seen, known)
        if area - 0.5 > max(-ndtri(_ALPHA / 2) * np.sqrt((1 / len(seen) + 1 / len(known)) / 12), _MOST_DETECTION):
            return True
    return False
