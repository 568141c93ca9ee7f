import numpy as np
import pandas as pd
import pytest

import popmask
from popmask.methods.estimation.transport import linear_map
from tests.samples import correlated

# The bivariate normal of Frey et al. with rho 2.5, and its masking at 15 degrees.
SOURCE = np.diag([2.5, 0.4])
TARGET = np.array([[2.2375, 0.454663], [0.454663, 0.6625]])


def with_covariance(rng, covariance, rows):
    white = rng.normal(size=(rows, 2))
    white = (white - white.mean(axis=0)) @ np.linalg.inv(np.linalg.cholesky(np.cov(white.T))).T
    return white @ np.linalg.cholesky(covariance).T


def test_the_map_is_the_optimal_one(rng):
    matrix, shift = linear_map(with_covariance(rng, SOURCE, 500), with_covariance(rng, TARGET, 500) + 3, 10**9)
    np.testing.assert_allclose(matrix, [[0.943889, 0.159579], [0.159579, 1.223557]], atol=1e-5)
    np.testing.assert_allclose(shift, 3)


def test_draws_have_the_targets_covariance_and_are_not_source_rows(rng):
    source, target = (pd.DataFrame(with_covariance(rng, c, n)) for c, n in [(SOURCE, 5000), (TARGET, 1000)])
    estimate = popmask.estimate(source, target, seed=0)
    rows = estimate.sample(50_000)
    np.testing.assert_allclose(rows.cov(), TARGET, atol=0.05)
    # Moved source rows could take no more than 5,000 distinct values.
    assert len(rows.drop_duplicates()) == 50_000
    assert not estimate.sample(5).equals(estimate.sample(5))
    assert estimate.sample(5, seed=3).equals(estimate.sample(5, seed=3))


def test_mixed_columns_keep_their_shares_and_precision(people):
    rows = popmask.estimate(people, popmask.mask(people, ["weight"], seed=0).head(600), seed=0).sample(10_000)
    assert (rows.region.value_counts(normalize=True) - people.region.value_counts(normalize=True)).abs().max() < 0.06
    assert rows.weight.equals(rows.weight.round(1))
    assert people.weight.corr(people.height) > 0.4
    assert abs(rows.weight.corr(rows.height)) < 0.15


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda target: target.rename(columns={"y": "z"}), "lacks 'y' and adds 'z'"),
        (lambda target: target.head(5), "at least 20 target rows"),
        (lambda target: target.assign(y="text"), "column 'y', row 1"),
    ],
)
def test_bad_targets(rng, change, message):
    with pytest.raises(popmask.InputError, match=message):
        popmask.estimate(correlated(rng, 200, 0.5), change(correlated(rng, 50, 0)))
