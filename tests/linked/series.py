"""Series whose laws are known, and short ways to synthesize them."""

import numpy as np
import pandas as pd

import popmask

LINK = {"links": {"rows.unit": "units.id"}}
SERIES = LINK | {"times": "rows.t"}
CHAIN = np.array([[0.8, 0.2, 0.0], [0.1, 0.6, 0.3], [0.3, 0.0, 0.7]])


def panel(counts, parents=None, **columns):
    """Units with so many rows each, at the times 0, 1, 2, ... unless `t` is given."""
    ids = np.arange(len(counts)) + 1
    rows = pd.DataFrame({"unit": np.repeat(ids, counts)})
    rows = rows.assign(t=rows.groupby("unit").cumcount()).assign(**columns)
    return {"units": pd.DataFrame({"id": ids, **(parents or {})}), "rows": rows}


def autoregression(rng, units, length, slope):
    """Stationary, with variance 1."""
    values = rng.normal(size=(units, length))
    for t in range(1, length):
        values[:, t] = slope * values[:, t - 1] + np.sqrt(1 - slope**2) * values[:, t]
    return values.ravel()


def markov(rng, units, length):
    states = rng.integers(0, 3, (units, length))
    for t in range(1, length):
        states[:, t] = (rng.random((units, 1)) > CHAIN.cumsum(axis=1)[states[:, t - 1], :2]).sum(axis=1)
    return np.array(["a", "b", "c"])[states.ravel()]


def synthetic(frames, units=None, keywords=SERIES, **more):
    return popmask.synthesize(frames, **keywords, seed=0, **more).sample(units or len(frames["units"]))


def joined(frames):
    return frames["rows"].merge(frames["units"], left_on="unit", right_on="id")
