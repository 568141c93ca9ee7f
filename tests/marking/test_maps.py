import numpy as np
import pandas as pd
import pytest

import popmask
from popmask.gate.independence import is_inherently_masked
from popmask.gate.reference import reference_for_frame
from popmask.marking.maps import fourier, spherical
from popmask.metrics.dependence import distance_correlation
from popmask.release.populations import generate


def drawn(name, rows, rng, **options):
    return generate(name, rows, options, rng).to_pandas()


@pytest.mark.parametrize("width", [2, 3, 6])
def test_spherical_coordinates(rng, width):
    points, named = rng.normal(size=(50, width)), spherical(list("abcdef"[:width]))
    values = named.forward(points)
    np.testing.assert_allclose(values[:, 0], np.linalg.norm(points, axis=1))
    np.testing.assert_allclose(values[:, 1], np.arctan2(points[:, 1], points[:, 0]))
    np.testing.assert_allclose(named.inverse(values), points)


def test_the_cubes_radius_becomes_independent_of_its_angles(rng):
    cube = drawn("cube", 2000, rng)
    masked = popmask.mask(cube, ["radius"], map="spherical", seed=0).to_numpy()

    def dependence(points):
        radius = np.linalg.norm(points, axis=1, keepdims=True)
        return distance_correlation(radius, points / radius)

    assert dependence(masked) < 0.1 * dependence(cube.to_numpy())
    assert (masked > 1).any(axis=1).mean() == pytest.approx(0.16, abs=0.025)


@pytest.mark.parametrize("length", [7, 8])
def test_fourier_variables_are_numpys_transform(rng, length):
    series, named = rng.normal(size=(5, length)), fourier([f"x{n}" for n in range(length)])
    values, spectrum = pd.DataFrame(named.forward(series), columns=named.variables), np.fft.fft(series, norm="ortho")
    np.testing.assert_allclose(values.f0, spectrum[:, 0].real)
    np.testing.assert_allclose(values.f2_cos - 1j * values.f2_sin, np.sqrt(2) * spectrum[:, 2])


@pytest.mark.parametrize("spelling", [1, 7, "f1", "f7", "f1_sin"])
def test_conjugate_frequencies_stay_together(rng, spelling):
    series = drawn("moving_average", 50, rng, length=8)
    assert reference_for_frame(series, 0, {"map": "fourier", "marked": [spelling]}).marking.marked == (
        "f1_cos",
        "f1_sin",
    )


@pytest.mark.parametrize(
    ("rows", "trend", "marked", "answer"),
    [
        (2000, 0, [0], "yes"),
        (2000, 0, [1, 4], "yes"),
        (2000, 0, [2, 3], "yes"),
        (2000, 3, [1], "no"),
        (40, 0, [1], "cannot tell"),
    ],
)
def test_inherent_masking_of_a_moving_average(rng, rows, trend, marked, answer):
    series = drawn("moving_average", rows, rng, length=8, trend=trend)
    assert is_inherently_masked(reference_for_frame(series, 0, {"map": "fourier", "marked": marked})) == answer


def test_a_matrix_does_what_its_formulas_do(rng):
    source = drawn("mixture", 300, rng, dimensions=2)
    masked = popmask.mask(source, ["z1"], map="linear", matrix=np.array([[1, 2], [0, 1]]), seed=0)
    np.testing.assert_allclose(np.sort(masked.x1 + 2 * masked.x2), np.sort(source.x1 + 2 * source.x2))
    np.testing.assert_allclose(np.sort(masked.x2), np.sort(source.x2))


def test_any_number_of_groups_become_mutually_independent(rng):
    a, b = rng.integers(0, 2, (2, 3000))
    source = pd.DataFrame({"a": a, "b": b, "c": a ^ b, "d": a + rng.normal(size=3000)})
    settings = {"groups": [["a", "d"], ["b"], ["c"]]}
    masked = popmask.mask(source, **settings, seed=0)
    assert popmask.check(source, masked, **settings).passed
    assert masked.a.corr(masked.d) == pytest.approx(source.a.corr(source.d))
    # Every pair is independent here, and the three together are not.
    assert not popmask.check(source, masked.assign(c=masked.a ^ masked.b), **settings)["independence"].passed


def test_two_groups_that_moved_together_fail(rng):
    source = pd.DataFrame(rng.normal(size=(600, 3)), columns=list("abc"))
    verdict = popmask.check(source, popmask.mask(source, ["b", "c"], seed=0), groups=[["b"], ["c"]])
    assert [check.name for check in verdict.objections] == ["surviving_pairs"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"map": "linear", "matrix": [[1, 2, 3], [2, 4, 6], [0, 0, 1]]}, "marking.matrix is singular"),
        ({"map": "linear", "matrix": [[1, 2], [3]]}, "3 rows of 3 numbers"),
        ({"map": "linear", "angle": 10}, "turns two columns, not 3"),
        ({"map": "linear"}, "either angle or matrix"),
        ({"map": "sphericle"}, "Did you mean 'spherical'"),
        ({"map": "os:getcwd"}, "There is no map"),
        ({"map": "spherical", "angle": 3}, "has no option 'angle'"),
        ({"angle": 3}, "name one"),
        ({"marked": [], "groups": [["x1"], ["x1", "x2"]]}, "'x1' is in two groups"),
        ({"marked": [], "map": "fourier", "groups": [[1], [2]]}, "in two groups"),
    ],
)
def test_bad_maps(rng, settings, message):
    with pytest.raises(popmask.InputError, match=message):
        popmask.mask(drawn("cube", 50, rng), **{"marked": ["z1"], **settings})
