import numpy as np
import pandas as pd
import pytest
from scipy.linalg import circulant

import popmask
from popmask.release.populations import generate

PLUGIN = """
from types import SimpleNamespace
import pandas as pd

def dice(rows, rng, sides: int = 6):
    return pd.DataFrame({"a": rng.integers(sides, size=rows), "b": rng.integers(sides, size=rows)})

def running_total(columns):
    import numpy as np
    return SimpleNamespace(
        variables=["first", "both"], forward=lambda x: x.cumsum(axis=1), inverse=lambda z: np.diff(z, prepend=0)
    )
"""


def test_the_moving_average_is_circular(rng):
    series = generate("moving_average", 50_000, {"length": 5, "coefficients": [1, 0.6, -0.3]}, rng).to_pandas()
    filter_matrix = circulant([1, 0.6, -0.3, 0, 0])
    np.testing.assert_allclose(series.cov(), filter_matrix @ filter_matrix.T, atol=0.04)


def test_a_mixture_is_the_same_population_whatever_the_seed():
    first, second, other = (
        generate("mixture", 30_000, {"dimensions": 9, "variant": variant}, np.random.default_rng(seed)).to_pandas()
        for variant, seed in [(0, 1), (0, 2), (1, 1)]
    )
    assert first.shape == (30_000, 9)
    np.testing.assert_allclose(first.mean(), second.mean(), atol=0.08)
    assert (first.mean() - other.mean()).abs().max() > 0.5


def test_installed_populations_and_maps_are_found_by_entry_point(tmp_path, monkeypatch, rng):
    (tmp_path / "my_plugin.py").write_text(PLUGIN)
    (info := tmp_path / "my_plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[popmask.populations]\ndice = my_plugin:dice\n[popmask.maps]\nrunning = my_plugin:running_total\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert set(generate("dice", 200, {"sides": 3}, rng)["a"].to_pylist()) == {0, 1, 2}
    frame = pd.DataFrame(rng.normal(size=(100, 2)), columns=["a", "b"])
    masked = popmask.mask(frame, ["both"], map="running", seed=0)
    np.testing.assert_allclose(np.sort(masked.sum(axis=1)), np.sort(frame.sum(axis=1)))
    with pytest.raises(popmask.InputError, match="no population 'my_plugin:dice'"):
        generate("my_plugin:dice", 5, {}, rng)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("qube", {}, "no population 'qube'. Did you mean 'cube'"),
        ("normal", {"roh": 2}, "Did you mean 'rho'"),
        ("normal", {"rho": -1}, "option rho"),
        ("release", {}, "option 'path' is required"),
        ("release", {"path": "nowhere"}, "does not exist"),
    ],
)
def test_bad_generators(rng, name, options, message):
    with pytest.raises(popmask.InputError, match=message):
        generate(name, 10, options, rng)
