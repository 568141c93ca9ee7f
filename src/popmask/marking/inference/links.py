"""The evidence that each pair of variables is still linked in the target."""

import numpy as np
from scipy.special import ndtri

from popmask.metrics.rank_basis import RankBasis
from popmask.tables.encode import Encoded

_PSEUDO_ROWS = 300
_CHUNK_ROWS = 5000


class Links:
    """log(joint / product of marginals) for each pair of binned variables, as the source has it."""

    def __init__(self, source: Encoded, basis: RankBasis) -> None:
        self._basis = basis
        counts = self._counts(basis.bins(source))
        self._log_lifts = _log_lifts(counts, len(source))
        self._information = np.einsum("abij,abij->ab", counts, self._log_lifts) / len(source)

    def weights(self, target: Encoded) -> np.ndarray:
        """Variables by variables: positive where the target keeps the link, and negative where it is cut."""
        return np.asarray(np.einsum("abij,abij->ab", self._counts(self._basis.bins(target)), self._log_lifts))

    def overcounting(self, bins: np.ndarray, signs: np.ndarray) -> float:
        """By what factor a signed sum of weights overstates the evidence, because its links overlap.

        A true log likelihood ratio has a variance of twice its mean.
        """
        left, right = np.nonzero(np.triu(signs))
        by_row = self._log_lifts[left, right, bins[:, left], bins[:, right]] @ signs[left, right]
        return float(max(by_row.var() / max(2 * self._information[left, right].sum(), 1e-9), 1))

    def _counts(self, bins: np.ndarray) -> np.ndarray:
        """The joint counts of each pair: variable by variable by bin by bin."""
        variables, size = bins.shape[1], self._basis.most_bins
        counts = np.zeros((variables * size,) * 2)
        for part in np.array_split(bins, len(bins) // _CHUNK_ROWS + 1):
            indicators = np.eye(size, dtype=np.float32)[part].reshape(len(part), variables * size)
            counts += indicators.T @ indicators
        return counts.reshape(variables, size, variables, size).transpose(0, 2, 1, 3)


def _log_lifts(counts: np.ndarray, rows: int) -> np.ndarray:
    left, right = np.triu_indices(len(counts), 1)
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
    kept = (first * _beyond(strengths, (sum(sides) + noise_scale / np.sqrt(2)) / np.sqrt(rows))[:, None]) @ second
    kept += _beyond(slopes, np.sqrt(2 / rows) * noise_scale) * trends
    lifts = np.maximum(1 + kept / roots, 0)
    lifts = (rows * lifts / (lifts * independent).sum(axis=(1, 2), keepdims=True) + _PSEUDO_ROWS) / (
        rows + _PSEUDO_ROWS
    )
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
