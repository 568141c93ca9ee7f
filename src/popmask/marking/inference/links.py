"""The evidence of a target on each pair of variables: whether it keeps their link or cuts it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

_PSEUDO_ROWS = 300
_CHUNK_ROWS = 5000


@dataclass(frozen=True)
class Binned:
    bins: np.ndarray
    """Rows by variables. -1 is for a row to which the variable does not apply."""
    strata: np.ndarray
    """Each row's, numbered from 0."""


class Links:
    """log(joint / product of marginals) for each pair of binned variables, as the source has it in each stratum."""

    def __init__(self, source: Binned, bins: int) -> None:
        self._size, self._strata = bins + 1, source.strata.max() + 1
        counts = self._counts(source)
        self._log_lifts = np.array([_log_lifts(each) for each in counts])
        self.information = np.einsum("sabij,sabij->ab", counts, self._log_lifts) / len(source.bins)
        """What one row that keeps a link adds to its weight, on average."""

    def weights(self, target: Binned) -> np.ndarray:
        """Variables by variables: positive where the target keeps the link, and negative where it is cut."""
        return np.asarray(np.einsum("sabij,sabij->ab", self._counts(target), self._log_lifts))

    def overcounting(self, target: Binned, signs: np.ndarray) -> float:
        """By what factor a signed sum of weights overstates the evidence, because its links overlap.

        A true log likelihood ratio has a variance of twice its mean.
        """
        (left, right), bins = np.nonzero(np.triu(signs)), target.bins
        by_row = (
            self._log_lifts[target.strata[:, None], left, right, bins[:, left], bins[:, right]] @ signs[left, right]
        )
        return float(max(by_row.var() / max(2 * self.information[left, right].sum(), 1e-9), 1))

    def _counts(self, rows: Binned) -> np.ndarray:
        """The joint counts of each pair: stratum by variable by variable by bin by bin. The last bin stays empty."""
        variables, size = rows.bins.shape[1], self._size
        counts = np.zeros((self._strata, variables * size, variables * size))
        one_hot = np.diag(np.arange(size) < size - 1).astype(np.float32)
        for stratum in range(self._strata):
            bins = rows.bins[rows.strata == stratum]
            for part in np.array_split(bins, len(bins) // _CHUNK_ROWS + 1):
                indicators = one_hot[part].reshape(len(part), variables * size)
                counts[stratum] += indicators.T @ indicators
        return counts.reshape(-1, variables, size, variables, size).transpose(0, 1, 3, 2, 4)


def _log_lifts(counts: np.ndarray) -> np.ndarray:
    left, right = np.triu_indices(len(counts), 1)
    rows = np.maximum(counts[left, right].sum(axis=(1, 2), keepdims=True), 1)
    joint = counts[left, right] / rows
    down, across = joint.sum(axis=2, keepdims=True), joint.sum(axis=1, keepdims=True)
    independent = down * across
    roots = np.sqrt(np.where(independent > 0, independent, 1))
    # The target lacks the source's chance patterns, which would count as cut links: many, in a wide table. So only the
    # components of each table that stand above the noise are kept.
    residuals, noise_scale = (joint - independent) / roots, np.sqrt(np.log1p(len(left)))
    trends = _trend(down[:, :, 0])[:, :, None] * _trend(across[:, 0])[:, None]
    slopes = (residuals * trends).sum(axis=(1, 2), keepdims=True)
    first, strengths, second = np.linalg.svd(residuals - slopes * trends)
    sides = [np.sqrt(np.maximum((margin > 0).sum(axis=(1, 2)) - 1, 0))[:, None] for margin in (down, across)]
    noise = (sum(sides) + noise_scale / np.sqrt(2)) / np.sqrt(rows[:, 0])
    kept = (first * _beyond(strengths, noise)[:, None]) @ second
    kept += _beyond(slopes, np.sqrt(2 / rows) * noise_scale) * trends
    lifts = np.maximum(1 + kept / roots, 0)
    totals = np.maximum((lifts * independent).sum(axis=(1, 2), keepdims=True), 1e-9)
    lifts = (rows * lifts / totals + _PSEUDO_ROWS) / (rows + _PSEUDO_ROWS)
    log_lifts = np.zeros(counts.shape)
    log_lifts[left, right] = np.where(independent > 0, np.log(lifts), 0)
    return np.asarray(log_lifts + log_lifts.transpose(1, 0, 3, 2))


def _trend(shares: np.ndarray) -> np.ndarray:
    """The bins' normal scores as unit vectors. A plain correlation needs far less to stand out than other patterns."""
    scores = ndtri(np.clip(shares.cumsum(axis=1) - shares / 2, 1e-9, 1 - 1e-9))
    vectors = np.sqrt(shares) * (scores - (scores * shares).sum(axis=1, keepdims=True))
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6))


def _beyond(values: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return np.asarray(np.sign(values) * np.sqrt(np.maximum(values**2 - noise**2, 0)))
