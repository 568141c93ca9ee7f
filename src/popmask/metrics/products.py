"""The mean product of each pair of factors, by which a small sample is compared with large ones."""

from dataclasses import dataclass

import numpy as np

from popmask.metrics.null_distribution import upper_tail

_LEAST_DIFFERENCE = 0.1


@dataclass(frozen=True)
class Products:
    """Flat arrays over the pairs. Factor -1 is the constant, so single factors are among them."""

    left: np.ndarray
    right: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    peaks: np.ndarray
    rows: int

    @classmethod
    def of(cls, factors: np.ndarray) -> "Products":
        rows = len(factors)
        factors = np.column_stack([np.ones(rows, dtype=factors.dtype), factors])
        pairs, squares, peaks = np.triu_indices(factors.shape[1], 1), factors**2, np.abs(factors).max(axis=0)
        means = (factors.T @ factors / rows)[pairs].astype(np.float64)
        variances = np.maximum((squares.T @ squares / rows)[pairs] - means**2, 0)
        return cls(pairs[0] - 1, pairs[1] - 1, means, variances, np.outer(peaks, peaks)[pairs], rows)

    def standard_errors(self, small: "Products") -> np.ndarray:
        """The standard error of each mean's difference from a small sample of the same population."""
        pooled = (self.rows * self.variances + small.rows * small.variances) / (self.rows + small.rows)
        return np.asarray(np.sqrt(pooled * (1 / self.rows + 1 / small.rows)) + 1e-9)

    def p_values(self, small: "Products") -> np.ndarray:
        """Two-sided p-values of those differences, allowing for rare levels that meet in a row or two."""
        errors = self.standard_errors(small)
        steps = np.maximum(self.peaks, small.peaks) / min(self.rows, small.rows) / errors
        return np.asarray(2 * upper_tail(np.abs(self.means - small.means) / errors, steps))

    def differs_from(self, small: "Products", alpha: float) -> np.ndarray:
        """Which means differ by enough to matter, and beyond chance over all the pairs."""
        is_large = np.abs(self.means - small.means) > _LEAST_DIFFERENCE * np.sqrt(self.variances)
        return np.asarray(is_large & (self.p_values(small) * len(is_large) < alpha))

    def score(self, weights: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """Each row's products, summed with a weight for each pair."""
        factors = np.column_stack([factors, np.ones(len(factors), dtype=factors.dtype)])
        matrix = np.zeros((factors.shape[1],) * 2, dtype=factors.dtype)
        matrix[self.left, self.right] = weights
        return np.asarray((factors @ matrix * factors).sum(axis=1), dtype=np.float64)
