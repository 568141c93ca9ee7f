"""Smooth markings that no listed family has: python -m benchmarks.smooth OUT [KEY=VALUE ...]

Under each, g's coordinates are normal, with a correlation of 0.8 in two dimensions and 0.6 in five.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.estimators import run_study

SHAPES = {
    "bend": (2, {"a": "x1", "b": "x2 - 0.7 * x1 ** 2"}, {"x1": "a", "x2": "b + 0.7 * a ** 2"}, ["a"]),
    "wave": (2, {"a": "x1 - sin(1.5 * x2)", "b": "x2"}, {"x1": "a + sin(1.5 * b)", "x2": "b"}, ["a"]),
    "saddle": (
        5,
        {"a": "x1 - 0.6 * x2 * x3 + tanh(2 * x4)", "b": "x2", "c": "x3", "d": "x4"},
        {"x1": "a + 0.6 * b * c - tanh(2 * d)", "x2": "b", "x3": "c", "x4": "d"},
        ["a"],
    ),
    "fan": (
        5,
        {"a": "x1 / exp(0.4 * x3)", "b": "x2 - cos(1.5 * x4)", "c": "x3", "d": "x4"},
        {"x1": "a * exp(0.4 * c)", "x2": "b + cos(1.5 * d)", "x3": "c", "x4": "d"},
        ["a", "b"],
    ),
}
"""Each one's dimensions, g, its inverse, and what is marked."""


def population(name, rows, rng):
    width, _, inverse, _ = SHAPES[name]
    link = 0.8 if width == 2 else 0.6
    values = np.sqrt(link) * rng.normal(size=(rows, 1)) + np.sqrt(1 - link) * rng.normal(size=(rows, width))
    variables = pd.DataFrame(values, columns=["a", "b", "c", "d", "x5"][:width])
    return pd.DataFrame({f"x{at}": variables.eval(inverse.get(f"x{at}", "x5")) for at in range(1, width + 1)})


def marking(name):
    return dict(zip(("variables", "inverse", "marked"), SHAPES[name][1:], strict=True))


def main(out, *settings):
    with tempfile.TemporaryDirectory() as folder:
        subjects = []
        for name in SHAPES:
            population(name, 60_000, np.random.default_rng(0)).to_parquet(path := Path(folder) / f"{name}.parquet")
            subjects.append({"name": name, "source": str(path), "markings": {name: marking(name)}})
        study = {"name": "smooth", "methods": ["recovery"], "target_rows": 300, "populations": subjects}
        return run_study(study, out, settings)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
