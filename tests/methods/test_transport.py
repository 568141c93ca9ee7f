import numpy as np
import ot
import pandas as pd
import pytest

import popmask
from popmask.methods.estimation.transport import Target, Transporter, barycentric_map, linear_map

# The bivariate normal of Frey et al. with rho 2.5, and its masking at 15 degrees.
SOURCE = np.diag([2.5, 0.4])
TARGET = np.array([[2.2375, 0.454663], [0.454663, 0.6625]])
CONTINUOUS = np.zeros(2, dtype=bool)


def with_covariance(rng, covariance, rows):
    white = rng.normal(size=(rows, 2))
    white = (white - white.mean(axis=0)) @ np.linalg.inv(np.linalg.cholesky(np.cov(white.T))).T
    return white @ np.linalg.cholesky(covariance).T


def test_the_map_is_the_optimal_one():
    matrix, shift = linear_map(np.zeros(2), np.full(2, 3.0), SOURCE, TARGET)
    np.testing.assert_allclose(matrix, [[0.943889, 0.159579], [0.159579, 1.223557]], atol=1e-5)
    np.testing.assert_allclose(shift, 3)


def test_draws_have_the_targets_covariance_and_are_not_source_rows(rng):
    source, target = (pd.DataFrame(with_covariance(rng, c, n)) for c, n in [(SOURCE, 5000), (TARGET, 1000)])
    estimate = popmask.estimate(source, target, "transport", seed=0)
    rows = estimate.sample(50_000)
    np.testing.assert_allclose(rows.cov(), TARGET, atol=0.05)
    # Moved source rows could take no more than 5,000 distinct values.
    assert len(rows.drop_duplicates()) == 50_000
    assert not estimate.sample(5).equals(estimate.sample(5))
    assert estimate.sample(5, seed=3).equals(estimate.sample(5, seed=3))


def test_mixed_columns_keep_their_shares_and_precision(people):
    rows = popmask.estimate(people, popmask.mask(people, ["weight"], seed=0).head(600), "transport", seed=0).sample(
        10_000
    )
    assert (rows.region.value_counts(normalize=True) - people.region.value_counts(normalize=True)).abs().max() < 0.06
    assert rows.weight.equals(rows.weight.round(1))
    assert people.weight.corr(people.height) > 0.4
    assert abs(rows.weight.corr(rows.height)) < 0.15


@pytest.mark.parametrize("family", ["linear", "gmm", "entropic"])
def test_every_map_keeps_the_targets_spread_and_a_real_shift(rng, family):
    source, target = with_covariance(rng, SOURCE, 20_000), with_covariance(rng, TARGET, 600) + np.array([1, 0])
    moved = Transporter(source, CONTINUOUS, rng).fit(family, Target(target[None]))(source, rng)
    np.testing.assert_allclose(np.cov(moved.T), TARGET, atol=0.2)
    np.testing.assert_allclose(moved.mean(axis=0), [1, 0], atol=0.06)


def test_a_shift_within_noise_is_ignored(rng):
    source, target = with_covariance(rng, SOURCE, 5000), with_covariance(rng, TARGET, 100) + 0.1
    moved = Transporter(source, CONTINUOUS, rng).fit("linear", Target(target[None]))(source, rng)
    np.testing.assert_allclose(moved.mean(axis=0), 0, atol=1e-9)


def test_the_entropic_map_is_pots_and_survives_an_outlier(rng):
    start, end = rng.normal(size=(60, 2)), rng.normal(size=(40, 2)) + 1
    plan = ot.sinkhorn(ot.unif(60), ot.unif(40), ot.dist(start, end), 0.5)
    np.testing.assert_allclose(barycentric_map(start, end, 0.5)(start), 60 * plan @ end, atol=1e-3)
    assert np.isfinite(barycentric_map(start, np.vstack([end, [[200, 0]]]), 0.5)(start)).all()


def test_cross_validation_leaves_the_linear_map_only_for_cause(rng):
    transporter, normal = Transporter(rng.normal(size=(5000, 2)), CONTINUOUS, rng), rng.normal(size=(1, 300, 2))
    assert transporter.choose(Target(normal * [1, 2])) == "linear"
    assert transporter.choose(Target(0.2 * normal + np.sign(normal[..., :1]) * [1, 0])) != "linear"
