import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opendp import combinators, domains, measurements, metrics, mod
from scipy import special, stats

from benchmarks.accountants import tight_epsilon
from popmask import PopmaskError
from popmask.methods.privacy import noise as noise_module
from popmask.methods.privacy.accounting import Mechanism
from popmask.methods.privacy.curator import Curator
from popmask.methods.privacy.noise import SecureNoise, SeededNoise


@pytest.mark.parametrize(("epsilon", "delta"), [(0.05, 1e-9), (1, 1e-5), (4, 1e-9)])
def test_opendp_agrees_on_counts(epsilon, delta):
    curator = Curator(epsilon, delta, SecureNoise())
    scale = curator.count("all", [np.zeros(3, int)] * 4, 1).scale
    mod.enable_features("contrib")
    counts = measurements.make_gaussian(
        domains.vector_domain(domains.atom_domain(T=int)), metrics.l2_distance(T=float), scale
    )
    theirs = combinators.make_zCDP_to_approxDP(counts).map(2.0).epsilon(delta)
    assert 0.995 * epsilon < theirs <= epsilon


def test_a_second_accountant_agrees_on_sampled_steps(rng):
    curator = Curator(2, 1e-6, SeededNoise(rng))
    curator.count("columns", [np.zeros(3, int)] * 4, 0.2)
    curator.noisy_steps((100, 1), 0.05, 300)
    assert curator.account.epsilon_spent == pytest.approx(2, abs=1e-4)
    assert 1.75 < tight_epsilon(curator.account) < 2


@pytest.mark.parametrize(("rate", "steps", "order"), [(1e-4, 1, 20), (0.05, 300, 12), (0.999, 5000, 2)])
def test_sampled_steps_get_the_least_noise_that_is_enough(rate, steps, order):
    found = Mechanism(purpose="any", noise="gaussian", scale=0, count=steps, sampling_rate=rate).costing(0.5, order)
    assert found.cost(order) <= 0.5 < found.model_copy(update={"scale": found.scale * (1 - 1e-6)}).cost(order)


@given(st.floats(0.001, 1000), st.floats(1e-15, 0.01), st.lists(st.floats(0.01, 1), min_size=1, max_size=6))
def test_any_split_stays_within_the_budget(epsilon, delta, weights):
    curator = Curator(epsilon, delta, SeededNoise(np.random.default_rng(0)))
    for weight in weights:
        curator.choose("any", np.zeros(3), 2, weight / sum(weights))
    assert 0.999 * epsilon < curator.account.epsilon_spent <= epsilon
    with pytest.raises(PopmaskError, match="does not reach"):
        curator.count("more", [np.zeros(1)], 0.001)


@pytest.mark.parametrize("scale", [0.6, 7.5])
def test_integers_are_discrete_gaussian(scale, rng):
    support = np.arange(-round(3 * scale), round(3 * scale) + 1)
    for noise in SeededNoise(rng), SecureNoise():
        drawn = noise.integers(5000, scale)
        counts = (drawn[:, None] == support).sum(axis=0)
        assert counts.sum() > 4900
        assert stats.chisquare(counts, counts.sum() * special.softmax(-(support**2) / 2 / scale**2)).pvalue > 1e-8


def test_each_answer_has_the_noise_that_is_on_record(rng):
    curator = Curator(1, 1e-6, SeededNoise(rng))
    (counts,) = curator.count("counts", [np.full((100, 100), 7)], 0.2).counts
    votes = np.array(list(curator.noise_for_votes(100, 100, 0.2)))
    samples, gradients = zip(*curator.noisy_steps((400, 20), 0.25, 500), strict=True)
    for drawn, mechanism in zip((counts - 7, votes, np.array(gradients)), curator.account.mechanisms, strict=True):
        assert np.sqrt(np.mean(drawn**2.0)) == pytest.approx(mechanism.scale, rel=0.03)
    assert stats.kstest(np.ravel(gradients) / mechanism.scale, "norm").pvalue > 0.001
    sizes = [len(sample) for sample in samples]
    assert (np.mean(sizes), np.var(sizes)) == (pytest.approx(100, rel=0.02), pytest.approx(75, rel=0.2))


def test_choosing_is_the_exponential_mechanism(rng):
    curators = [Curator(3, 1e-6, SeededNoise(rng)) for _ in range(1500)]
    chosen = [curator.choose("one", scores := np.array([0.0, 1, 3]), 1, 1)[0] for curator in curators]
    # An exponential mechanism of epsilon e has a rho of e² / 8, and weights exp(e score / 2).
    own_epsilon = np.sqrt(8 * curators[0].account.allowance / curators[0].account.order)
    assert np.bincount(chosen) / 1500 == pytest.approx(special.softmax(own_epsilon * scores / 2), abs=0.03)


def test_secure_noise_repeats_only_from_its_journal(tmp_path, monkeypatch):
    def draws(journal):
        noise = SecureNoise(journal)
        return [noise.integers(20, 50).tolist(), noise.integers(20, 50).tolist(), noise.normal(3).tolist()]

    first = draws(tmp_path)
    assert first[0] != first[1]
    assert all(ours != theirs for ours, theirs in zip(draws(None), draws(None), strict=True))
    monkeypatch.setattr(noise_module, "_from_opendp", None)
    assert draws(tmp_path) == first
