import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist
from scipy.stats import norm, wasserstein_distance_nd

from popmask.metrics import divergences, normals
from popmask.metrics.normals import Normal
from popmask.study import report

CLOSED = [getattr(normals, name) for name in ("wasserstein", "sliced_wasserstein", "energy", "hellinger")]
CLOSED += [normals.bhattacharyya, normals.total_variation]
LEFT = Normal(np.array([0.5, 0]), np.array([[1.5, 0.6], [0.6, 0.8]]))
RIGHT = Normal.centred(np.array([[1.0, -0.1], [-0.1, 1.2]]))


def draw(normal, rng, rows):
    return rng.multivariate_normal(normal.mean, normal.covariance, rows)


@pytest.mark.parametrize(
    ("angle", "expected"),
    [(15, [0.101712, 0.357370, 0.153907, 0.180421]), (35, [0.406454, 0.121026, 0.63362, 0.314496])],
)
def test_the_papers_bivariate_normal(angle, expected):
    target = report.masked(angle)
    found = [normals.wasserstein(other, target) ** 2 for other in (report.MARKED, report.WHITE)]
    found += [normals.kullback_leibler(target, report.MARKED), normals.hellinger(report.MARKED, target)]
    np.testing.assert_allclose(found, expected, atol=2e-6)


def test_figure_7_crosses_where_it_should():
    assert report.crossing(normals.wasserstein) == pytest.approx(23.89, abs=0.005)


def test_a_shift_in_one_dimension():
    left, right = Normal(np.array([1.5]), np.eye(1)), Normal.centred(np.eye(1))
    assert normals.total_variation(left, right) == pytest.approx(2 * norm.cdf(0.75) - 1, abs=1e-3)
    assert normals.sliced_wasserstein(left, right) == pytest.approx(1.5)
    folded = 2 / np.sqrt(np.pi) * np.exp(-(1.5**2) / 4) + 1.5 * (2 * norm.cdf(1.5 / np.sqrt(2)) - 1)
    assert normals.energy(left, right) == pytest.approx(2 * folded - 4 / np.sqrt(np.pi))


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_closed_forms_are_symmetric_and_ordered(seed, width):
    rng = np.random.default_rng(seed)
    left, right = (Normal(rng.normal(size=width), np.atleast_2d(np.cov(rng.normal(size=(width, 12))))) for _ in "lr")
    for distance in CLOSED:
        assert distance(left, left) == pytest.approx(0, abs=1e-6)
        assert distance(left, right) == pytest.approx(distance(right, left), abs=0.01)
    hellinger, variation = normals.hellinger(left, right), normals.total_variation(left, right)
    assert hellinger**2 - 0.01 <= variation <= np.sqrt(normals.kullback_leibler(left, right) / 2) + 0.01
    assert normals.sliced_wasserstein(left, right) <= normals.wasserstein(left, right) + 1e-6


def test_samples_agree_with_the_closed_forms(rng):
    left, right = draw(LEFT, rng, 20_000), draw(RIGHT, rng, 15_000)
    ratio = divergences.DensityRatio.of(left, right, rng)
    for name in "kullback_leibler", "hellinger", "bhattacharyya", "total_variation":
        assert getattr(ratio, name)() == pytest.approx(getattr(normals, name)(LEFT, RIGHT), rel=0.07)
    sliced = divergences.sliced_wasserstein(left[:4000], right[:4000], rng)
    assert sliced == pytest.approx(normals.sliced_wasserstein(LEFT, RIGHT), rel=0.1)
    assert divergences.energy(left[:3000], right[:3000]) == pytest.approx(normals.energy(LEFT, RIGHT), rel=0.2)
    assert divergences.wasserstein(left[:1500], right[:1500]) == pytest.approx(
        normals.wasserstein(LEFT, RIGHT), rel=0.15
    )


def test_samples_agree_with_other_implementations(rng):
    left, right = draw(LEFT, rng, 40), draw(RIGHT, rng, 30)
    assert divergences.wasserstein(left, right, 1) == pytest.approx(wasserstein_distance_nd(left, right))
    assert divergences.wasserstein(left, left + np.array([3, 4]), 3) == pytest.approx(5)
    unbiased = 2 * cdist(left, right).mean() - pdist(left).mean() - pdist(right).mean()
    assert divergences.energy(left, right) == pytest.approx(unbiased)


def test_two_samples_of_a_discrete_population_are_near(rng):
    ratio = divergences.DensityRatio.of(*rng.integers(0, 3, (2, 2000, 4)).astype(float), rng)
    assert abs(ratio.kullback_leibler()) < 0.03
    assert abs(ratio.total_variation()) < 0.05
