"""Markings that no listed family has."""

import numpy as np
import pytest
import torch

import popmask
from benchmarks import smooth
from popmask.marking.couplings import Network, terms
from popmask.methods.neural.markings import allowed_weights
from tests.recovery.test_search import factor_table


def test_a_network_inverts_and_knows_its_jacobian(rng):
    side = np.array([True, False, True])
    couplings = [rng.normal(0, 0.3, (len(terms(3)), 6)) * allowed for allowed in allowed_weights(side)]
    mixes = [np.eye(3) + np.triu(rng.normal(size=(3, 3)), 1) for _ in range(2)]
    network, points = Network(mixes, couplings), rng.normal(0, 2, (50, 3))
    values, log_jacobians = network.forward(points)
    np.testing.assert_allclose(network.inverse(values), points, atol=1e-9)
    twin = Network(*([torch.from_numpy(layer) for layer in part] for part in (mixes, couplings)), torch)
    jacobian = torch.autograd.functional.jacobian(lambda point: twin.forward(point)[0], torch.from_numpy(points[0]))
    assert np.linalg.slogdet(jacobian)[1] == pytest.approx(log_jacobians[0])


@pytest.mark.parametrize("name", ["bend", "wave", pytest.param("fan", marks=pytest.mark.drill)])
def test_a_smooth_marking_is_learned(rng, name):
    table, marking = smooth.population(name, 4400, rng), smooth.marking(name)
    model = popmask.estimate(table[:4000], popmask.mask(table[4000:], **marking, allow_proxies=True, seed=0), seed=0)
    assert "(learned)" in model.notes[0]
    rows, free = model.sample(10_000), marking["variables"]["c" if name == "fan" else "b"]
    assert abs(rows.eval(marking["variables"]["a"]).corr(rows.eval(free))) < 0.12


def test_a_slight_curve_is_not_taken_for_a_column(rng):
    table = factor_table(rng, 4, 4500) / 1.7
    marking = {"variables": {"r": "c0 - 0.25 * c1 ** 2", "c1": "c1"}, "marked": ["r"]}
    rows = popmask.estimate(table[:4000], popmask.mask(table[4000:], **marking, seed=0), seed=0).sample(10_000)
    assert abs((rows.c0 - 0.25 * rows.c1**2).corr(rows.c1**2)) < 0.12
