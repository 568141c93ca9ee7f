"""The propensity mean squared error (Snoke et al., 2018)."""

from itertools import combinations

import numpy as np
from scipy.special import expit

from popmask.metrics.features import main_effects, standardised
from popmask.tables.encode import Encoded

_MAIN_EFFECTS, _INTERACTING = 60, 12
_ROWS_PER_TERM = 20
_NEWTON_STEPS = 25


def propensity_error(real: Encoded, released: Encoded) -> tuple[float, float]:
    """The error of a logit that tells the two apart, and its mean under a correct synthesis.

    The logit has main effects, and the products of the first few. Under the null the error's mean is
    (k - 1)(1 - c)²c / N, for k terms and a share c of released rows among N.
    """
    both = real.stacked_on(released)
    is_released = np.arange(len(both)) >= len(real)
    terms = _independent_terms(both)
    design, weights = np.column_stack([np.ones(len(both)), terms]), np.zeros(terms.shape[1] + 1)
    for _ in range(_NEWTON_STEPS):
        scores = expit(design @ weights)
        scaled = design * np.sqrt(scores * (1 - scores))[:, None]
        # The slight ridge keeps the steps finite where the two can be told apart perfectly.
        curvature = scaled.T @ scaled + 1e-3 * np.eye(len(weights))
        step = np.linalg.solve(curvature, design.T @ (is_released - scores) - 1e-3 * weights)
        weights += step
        if np.abs(step).max() < 1e-4:
            break
    share = is_released.mean()
    error = np.mean((expit(design @ weights) - share) ** 2)
    return float(error), float(terms.shape[1] * (1 - share) ** 2 * share / len(both))


def _independent_terms(table: Encoded) -> np.ndarray:
    factors, _ = main_effects(table, _MAIN_EFFECTS)
    products = [left * right for left, right in combinations(factors.T[:_INTERACTING], 2)]
    terms = standardised(np.column_stack([factors, *products])[:, : max(len(table) // _ROWS_PER_TERM, 1)])
    variances, directions = np.linalg.eigh(terms.T @ terms / len(table))
    return np.asarray(terms @ (directions[:, variances > 1e-8] / np.sqrt(variances[variances > 1e-8])))
