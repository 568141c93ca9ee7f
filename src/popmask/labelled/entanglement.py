"""What the labels alone say of the best that any method can do (Chen et al., 2025, arXiv 2506.07308)."""

from dataclasses import dataclass

import numpy as np

from popmask.labelled.classes import Label
from popmask.metrics.features import cell_codes


@dataclass(frozen=True)
class Entanglement:
    """Of one private label with all the useful ones. Information is in bits."""

    shared: float
    wanted: float
    """The sum of the useful labels' entropies."""

    @property
    def keepable(self) -> float:
        """The share of `wanted` that can stay if nothing of the private label does: H(U | S) + TC(U), over it."""
        return 1 - self.shared / self.wanted


def entanglement(private: Label, useful: list[Label]) -> Entanglement:
    joint = cell_codes([label.codes for label in useful])
    shared = _entropy(joint) + _entropy(private.codes) - _entropy(cell_codes([joint, private.codes]))
    return Entanglement(max(shared, 0), sum(_entropy(label.codes) for label in useful))


def _entropy(codes: np.ndarray) -> float:
    shares = np.unique(codes, return_counts=True)[1] / len(codes)
    return float(-(shares * np.log2(shares)).sum())
