from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal

from popmask.marking.inference import partitions
from popmask.marking.inference.links import Binned, Links
from popmask.marking.inference.moments import Moments
from popmask.metrics.normals import Normal
from popmask.metrics.rank_basis import RankBasis
from popmask.tables.encode import Encoded


@given(st.integers(0, 10**6), st.integers(1, 2))
def test_linear_evidence_is_the_normal_likelihood_ratio(seed, marked):
    rng = np.random.default_rng(seed)
    covariance, matrix, rows = (
        np.cov(rng.normal(size=(4, 30))),
        rng.normal(size=(4, 4)) / 4 + np.eye(4),
        rng.normal(size=(50, 4)),
    )
    moments = Moments.of(covariance, rows.T @ rows / 50, 50)
    bases = matrix[:marked].T, np.linalg.inv(matrix)[:, :marked]
    value, by_marking, _ = moments._evidence_per_row(*bases)
    masked = Normal.centred(covariance).masked(matrix, marked).covariance
    expected = multivariate_normal(cov=masked).logpdf(rows) - multivariate_normal(cov=covariance).logpdf(rows)
    assert value == pytest.approx(expected.mean(), abs=2e-3, rel=2e-3)
    slopes = approx_fprime(bases[0].ravel(), lambda w: moments._evidence_per_row(w.reshape(4, -1), bases[1])[0])
    np.testing.assert_allclose(by_marking.ravel(), slopes, atol=1e-4, rtol=1e-4)


@given(st.integers(0, 10**6))
def test_the_climb_finds_what_trying_every_partition_does(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(3, size=6)
    weights = np.triu(np.where(truth[:, None] == truth, 1, -1) * rng.gamma(2, 10, (6, 6)) + rng.normal(0, 2, (6, 6)), 1)
    weights += weights.T

    def loss(labels):
        return partitions.cut_weight(weights, labels) + partitions.cost_of(np.bincount(labels))

    least = min(loss(np.array([0, *rest])) for rest in product(range(3), repeat=5))
    assert loss(partitions.best_partition(weights)) <= least + 1e-9


def test_a_variable_on_which_the_target_is_silent_is_doubtful():
    weights = np.array([[0, 50, -50, 0], [50, 0, -50, 0], [-50, -50, 0, 0], [0, 0, 0, 0]], dtype=float)
    best = partitions.best_partition(weights)
    assert best.tolist() == [0, 0, 1, 0]
    nearby = partitions.plausible_partitions(weights, best, lambda signs: 1.0)
    assert partitions.refinement([best, *nearby]).tolist() == [0, 0, 1, 2]


def test_a_links_weight_is_its_mutual_information_and_chance_weighs_nothing(rng):
    def table(rows):
        a = rng.integers(2, size=rows)
        values = np.column_stack([a, a ^ (rng.random(rows) < 0.2), rng.normal(size=(rows, 30))])
        return Encoded(values, tuple(map(str, range(32))), (True, True) + (False,) * 30)

    source = table(10_000)
    basis = RankBasis(source)
    known, seen = (Binned(basis.bins(rows), np.zeros(len(rows), int)) for rows in (source, table(5000)))
    weights = Links(known, basis.most_bins).weights(seen) / 5000
    assert weights[0, 1] == pytest.approx(np.log(2) + 0.2 * np.log(0.2) + 0.8 * np.log(0.8), rel=0.1)
    assert abs(weights[2:].sum() / 2) < 0.01
