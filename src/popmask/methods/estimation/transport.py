"""Optimal transport from an estimate of the marked population to the target (Frey et al., section 4)."""

from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from popmask.errors import InputError
from popmask.methods.contract import Inputs, Method, Need, Promise, Sampler
from popmask.models.cart import fit_cart
from popmask.tables.encode import Encoder

_FEWEST_TARGET_ROWS = 20
_MOMENT_DRAWS = 50_000


class Transport(Method):
    name = "transport"
    summary = "The rows are synthetic: drawn from a model of the source, then moved to match a masked sample."
    needs = frozenset({Need.TARGET})
    promises = frozenset({Promise.INDEPENDENCE, Promise.MARGINALS})

    map: Literal["linear"] = Field("linear", description="The family of transport maps.")

    def fit(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        from popmask.tables.latent import LatentSpace

        source, target = inputs.source, inputs.require_target()
        if target.num_rows < _FEWEST_TARGET_ROWS:
            raise InputError(
                f"transport needs at least {_FEWEST_TARGET_ROWS} target rows to fit on, and has {target.num_rows}."
            )
        encoder = Encoder(source)
        model, space = fit_cart(source, rng), LatentSpace(encoder.encode(source), encoder.quantities)

        def draws(rows: int, rng: np.random.Generator) -> np.ndarray:
            return space.lift(encoder.encode(model(rows, rng)).values, rng)

        # Lifting is random for discrete values, so copies of a small target average that noise away.
        copies = np.tile(encoder.encode(target).values, (max(1, _MOMENT_DRAWS // target.num_rows), 1))
        matrix, shift = linear_map(draws(_MOMENT_DRAWS, rng), space.lift(copies, rng), target.num_rows)

        def sample(rows: int, rng: np.random.Generator) -> pa.Table:
            moved = draws(rows, rng) @ matrix + shift
            return encoder.decode(space.lower(moved))

        return sample


def linear_map(source: np.ndarray, target: np.ndarray, target_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """(A, b) such that x A + b is the cheapest map from the source's mean and covariance to the target's.

    A = S^-1/2 (S^1/2 T S^1/2)^1/2 S^-1/2, where S and T are the covariances.
    """
    from ot.gaussian import bures_wasserstein_mapping

    width = source.shape[1]
    ridge = 1e-8 * np.eye(width)
    covariance = np.atleast_2d(np.cov(target.T))
    # Few rows give a noisy or singular covariance. Shrinking towards independence errs on the safe side.
    trust = target_rows / (target_rows + width)
    covariance = trust * covariance + (1 - trust) * np.diag(np.diag(covariance))
    matrix, shift = bures_wasserstein_mapping(
        source.mean(axis=0), target.mean(axis=0), np.atleast_2d(np.cov(source.T)) + ridge, covariance + ridge
    )
    return matrix, shift
