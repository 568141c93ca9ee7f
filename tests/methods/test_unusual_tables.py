"""Tables that are tiny, of extreme numbers, or of pandas's less usual types."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import popmask
from popmask.methods.estimation.base import Estimator
from popmask.methods.registry import METHODS
from popmask.methods.synthesis.base import Synthesizer
from tests.samples import correlated

MASK = partial(popmask.mask, marked=["x"])
ESTIMATORS = [name for name, kind in METHODS.items() if issubclass(kind, Estimator)]
# A private one draws from its domain, and must not tell how few the rows are.
SYNTHESIZERS = [
    name for name, kind in METHODS.items() if issubclass(kind, Synthesizer) and "epsilon" not in kind.model_fields
]


@pytest.mark.parametrize("name", [*SYNTHESIZERS, *ESTIMATORS])
def test_two_rows_are_too_few_for_any_model(name, rng):
    frame = correlated(rng, 2, 0.5)
    estimate = partial(popmask.estimate, target=correlated(rng, 30, 0))
    fit = popmask.synthesize if name in SYNTHESIZERS else estimate
    with pytest.raises(popmask.InputError, match=r"has 2 row\(s\), and a model needs at least 3"):
        fit(frame, method=name)


def test_or_to_hide_among(rng):
    with pytest.raises(popmask.RefusedError, match="fewer than 5"):
        MASK(correlated(rng, 2, 0.5), method="population")


def test_so_are_two_households(rng):
    frame = correlated(rng, 40, 0.5)
    with pytest.raises(popmask.InputError, match="2 household"):
        popmask.synthesize(frame.assign(home=[1, 2] * 20), "households", unit="home")
    with pytest.raises(popmask.InputError, match=r"2 member\(s\) besides"):
        popmask.synthesize(frame.assign(home=[0, 1, *range(38)]), "households", unit="home")


@pytest.mark.parametrize(("scale", "problem"), [(1e200, "large"), (1e-200, "small")])
def test_extreme_numbers_are_refused_where_they_would_be_squared(scale, problem, rng):
    source, target = (correlated(rng, 300, correlation) * [scale, 1] for correlation in (0.8, 0))
    for name in ESTIMATORS:
        with pytest.raises(popmask.InputError, match=f"'x' that are too {problem}"):
            popmask.estimate(source, target, name)
    with pytest.raises(popmask.InputError, match=f"'x' that are too {problem}"):
        popmask.synthesize(source, "ctgan")
    assert sorted(popmask.mask(source, ["x"]).x) == sorted(source.x)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("scale", [1e99, 1e-99])
def test_recovery_works_up_to_the_limit(scale, rng):
    source, target = (correlated(rng, 300, correlation) * [scale, 1] for correlation in (0.8, 0))
    rows = popmask.estimate(source, target, "recovery", seed=0).sample(1000) / [scale, 1]
    assert abs(rows.x.corr(rows.y)) < 0.15
    assert rows.x.std() == pytest.approx(1, abs=0.2)


def test_columns_may_be_named_by_any_integer(rng):
    frame = pd.DataFrame(rng.integers(0, 3, (300, 4)))
    first, second, third, _ = frame.columns.to_numpy()
    masked = popmask.mask(frame, [third], groups=[(second,)], within=first, seed=0)
    assert masked.equals(popmask.mask(frame, ["2"], groups=[["1"]], within=["0"], seed=0))
    assert list(masked.columns) == [0, 1, 2, 3]


@pytest.mark.parametrize("frequency", ["Y", "Q-MAR", "M", "W", "D", "h", "ns"])
def test_periods_come_back_as_they_were(frequency, rng):
    periods = pd.Series(pd.period_range("1990-01-01", periods=300, freq=frequency)).mask(rng.random(300) < 0.1)
    masked = popmask.mask(frame := pd.DataFrame({"when": periods, "x": rng.normal(size=300)}), ["when"])
    assert masked.dtypes.equals(frame.dtypes)
    assert masked.when.sort_values(ignore_index=True).equals(periods.sort_values(ignore_index=True))


def test_new_periods_meet_the_rules(rng):
    start = pd.Series(pd.period_range("1500-01", periods=300, freq="M"))
    frame = pd.DataFrame({"start": start, "end": start + rng.integers(1, 4, 300)})
    rows = popmask.synthesize(frame, constraints=["end > start"], seed=0).sample(500, where="start >= '1510-01-01'")
    assert rows.dtypes.equals(frame.dtypes)
    assert np.all((rows.end > rows.start) & (rows.start >= "1510-01"))


def test_options_may_name_columns_by_integers(rng):
    frame = pd.DataFrame(rng.integers(0, 9, (300, 4))).assign(home=np.arange(300) // 3)
    first, second = np.arange(2)
    assert popmask.protect(frame, "noise", columns=[first], level=1, seed=0).ne(frame).any().tolist() == [1, 0, 0, 0, 0]
    for method, options in ("loglinear", {"margins": [[0, second]]}), ("households", {"unit": "home", "age": second}):
        assert list(popmask.synthesize(frame, method, **options).sample(9)) == list(frame)


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_extreme_numbers_are_neither_altered_nor_evaluated(scale, rng):
    frame = correlated(rng, 100, 0.5) * [scale, 1]
    for call in partial(popmask.protect, frame, "noise"), partial(popmask.evaluate, frame, frame):
        with pytest.raises(popmask.InputError, match="'x' that are too"):
            call()
