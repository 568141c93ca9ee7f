"""The guided trees: their regressions, their even draws, and what they keep of a wide table."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from sklearn.linear_model import Ridge as ReferenceRidge

from benchmarks import inference, planted
from popmask.methods.models import ridge
from popmask.methods.models.binned import into_variables
from popmask.methods.models.guided import GuidedCart, even_quantiles


def test_a_rows_prediction_is_that_of_a_ridge_regression_on_the_other_folds(rng, monkeypatch):
    monkeypatch.setattr(ridge, "_PENALTIES", [3])
    frame = planted.measures(rng, 400, 4).iloc[:, ::-1]
    frame.loc[:60, "m0"] = np.nan
    variables = into_variables(pa.Table.from_pandas(frame))
    model, scores = ridge.Ridge(variables, rng), ridge.normal_scores(variables[4])
    _, predictions = model.fit(4, np.arange(4), scores)
    design, outcome = model._design(np.arange(400))[:, : model._starts[4]], scores[variables[4].codes]
    for fold in model._folds:
        others = np.setdiff1d(np.flatnonzero(~np.isnan(outcome)), fold)
        expected = ReferenceRidge(3, fit_intercept=False).fit(design[others], outcome[others]).predict(design[fold])
        assert predictions[0, fold] == pytest.approx(expected, abs=1e-3)


def test_even_quantiles_are_uniform_for_each_row_and_spaced_in_each_leaf(rng):
    leaves = np.array([0, 0, 1, 2, 2, 2, 2, 2])
    draws = np.array([even_quantiles(leaves, np.arange(8), rng) for _ in range(1500)])
    assert min(stats.kstest(row, "uniform").pvalue for row in draws.T) > 1e-3
    assert np.diff(np.sort(draws[:, 3:])) == pytest.approx(0.2)


def test_correlations_and_shapes_of_a_wide_table_hold(rng):
    frame = planted.measures(rng, 1500, 30)
    drawn = GuidedCart(pa.Table.from_pandas(frame), rng, 15)(6000, rng).to_pandas()
    real, made = (rows.drop(columns="sex") for rows in (frame, drawn))
    assert (real.corr() - made.corr()).abs().to_numpy().mean() < 0.02
    assert max(stats.ks_2samp(real[name], made[name]).statistic for name in real) < 0.035
    assert drawn.merge(frame).empty


def test_independent_columns_stay_so_whatever_the_order_of_drawing(rng):
    table = pa.table({str(at): rng.integers(0, 3, 6000).astype(str) for at in range(6)})
    drawn = GuidedCart(table, rng, 15)(30_000, rng).to_pandas().astype(int).reset_index()
    assert (drawn.corr() - np.eye(7)).abs().to_numpy().max() < 0.04


def test_the_model_adds_little_to_an_estimates_error():
    """A tree that splits on a guide's folds must still draw from all its donors."""
    errors = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        estimates, variances = inference.analysis(source := inference.sample(rng))
        drawn = GuidedCart(pa.Table.from_pandas(source), rng, 15)(10_000, rng).to_pandas()
        errors.append((inference.analysis(drawn)[0] - estimates) / np.sqrt(variances))
    assert np.sqrt(np.mean(np.square(errors), axis=0))[[1, 7]].max() < 0.5
