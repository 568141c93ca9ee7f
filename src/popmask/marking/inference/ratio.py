"""How much likelier a row is under one marking's masking than under the source.

A density ratio is the same in any coordinates, so this puts every family of markings on one scale.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.marking.marking import Marking
from popmask.metrics.rank_basis import RankBasis
from popmask.metrics.trees import BoostedTrees
from popmask.tables.encode import Encoder
from popmask.tables.kinds import to_numbers

_PAIRS = 3
_GROUPS = 5
_RIDGE_ROWS = 50


class Ratio:
    """Boosted trees that tell the source from its masking. They are handed the groups' canonical variates, since
    with equal marginals no first split would help.
    """

    def __init__(self, marking: Marking, source: pa.Table, masked: pa.Table) -> None:
        """The source's rows must be in random order."""
        variables = marking.forward(source)
        self._marking, self._encoder = marking, Encoder(variables)
        self._exponents = {  # which bring any size of number into single precision, and change no digit
            name: np.frexp(np.nanmax(np.abs(to_numbers(source[name])), initial=0))[1]
            for system in marking.systems
            for name in system.inputs
        }
        encoded = self._encoder.encode(variables)
        self._basis = RankBasis(encoded)
        # What the strata explain stays, so only the rest tells the two apart.
        self._means = pd.DataFrame(self._basis.factors(encoded)).groupby(marking.stratum_hashes(source)).mean()
        factors, self._pairs = self._factors(source).astype(np.float64), []
        for position, group in enumerate(marking.groups[1 : _GROUPS + 1], 1):
            earlier = [name for names in marking.groups[:position] for name in names]
            self._pairs += _canonical_pairs(factors, *(np.isin(self._basis.owners, side) for side in (group, earlier)))
        inputs = np.vstack([self._inputs(source), self._inputs(masked)])
        is_masked = np.arange(len(inputs)) >= source.num_rows
        self._trees = BoostedTrees(rounds=25, leaves=8, classify=True).fit(inputs, is_masked)

    def __call__(self, table: pa.Table) -> np.ndarray:
        """log(T / M) for each row."""
        return self._trees.log_odds(self._inputs(table))

    def _factors(self, table: pa.Table) -> np.ndarray:
        factors = self._basis.factors(self._encoder.encode(self._marking.forward(table)))
        return np.asarray(factors - self._means.reindex(self._marking.stratum_hashes(table), fill_value=0).to_numpy())

    def _inputs(self, table: pa.Table) -> np.ndarray:
        factors = self._factors(table)
        information, columns = np.zeros(table.num_rows), []
        for left, right, correlation in self._pairs:
            a, b = factors @ left, factors @ right
            # The pointwise mutual information of a normal pair, less its constant.
            information += (correlation * a * b - correlation**2 * (a**2 + b**2) / 2) / (1 - correlation**2)
            columns += [a, b, a * b]
        # Inverting a formula can leave the source's range, which only its inputs show.
        columns += [np.ldexp(to_numbers(table[name]), -exponent) for name, exponent in self._exponents.items()]
        return np.column_stack([information, *columns]).astype(np.float32)


def _canonical_pairs(
    factors: np.ndarray, left: np.ndarray, right: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """The strongest canonical pairs above the noise: each side's coefficients, and their correlation."""
    if not (left.any() and right.any()):
        return []
    covariance, whitening = factors.T @ factors / len(factors), []
    for side in left, right:
        variances, axes = np.linalg.eigh(covariance[np.ix_(side, side)])
        whitening.append(np.eye(len(side))[:, side] @ axes / np.sqrt(variances + _RIDGE_ROWS / len(factors)))
    first, correlations, second = np.linalg.svd(whitening[0].T @ covariance @ whitening[1], full_matrices=False)
    noise_level = (np.sqrt(left.sum()) + np.sqrt(right.sum())) / np.sqrt(len(factors))
    count = int(np.clip((correlations > noise_level).sum(), 1, _PAIRS))
    return [(whitening[0] @ first[:, k], whitening[1] @ second[k], min(correlations[k], 0.98)) for k in range(count)]
