import numpy as np
import pandas as pd
import pytest

import popmask
from popmask.methods.estimation.base import Estimator, Problem, fold_problems, pooled
from popmask.methods.registry import METHODS, make_method
from popmask.tables.frames import from_frame
from tests.samples import correlated

ESTIMATORS = [name for name, method in METHODS.items() if issubclass(method, Estimator)]
PLAIN = {"gan": {}} | {name: {"form": "plain"} for name in ESTIMATORS if "form" in METHODS[name].model_fields}


@pytest.mark.parametrize("name", PLAIN)
def test_the_link_goes_and_the_rows_are_new(rng, name):
    source, target = correlated(rng, 3000, 0.7), correlated(rng, 400, 0)
    rows = popmask.estimate(source, target, name, seed=0, **PLAIN[name]).sample(10_000)
    assert abs(rows.x.corr(rows.y)) < 0.15
    np.testing.assert_allclose(rows.std(), 1, atol=0.12)
    assert len(rows.merge(pd.concat([source, target]))) < 3


def test_the_baseline_learns_nothing_from_the_source_but_augmentation_does(rng):
    source, target = correlated(rng, 2000, 0.9) * 5 + 20, correlated(rng, 200, 0)
    untrained = {
        name: popmask.estimate(source, target, name, steps=1, seed=0, **PLAIN[name]).sample(5000)
        for name in ESTIMATORS[:2]
    }
    np.testing.assert_allclose(untrained["gan"].cov(), np.diag(target.var()), atol=0.1)
    np.testing.assert_allclose(untrained["augmentation"].cov(), source.cov(), rtol=0.1)
    unit = popmask.estimate(source, target * 3, "gan", steps=1, noise="unit", seed=0).sample(5000)
    np.testing.assert_allclose([unit.mean(), unit.std()], [[0, 0], [1, 1]], atol=0.06)


def test_transfer_starts_from_the_source_and_the_hybrid_from_transport(rng):
    source, target = correlated(rng, 3000, 0.7), correlated(rng, 400, -0.4)
    transfer, hybrid = (
        popmask.estimate(source, target, m, form="plain", steps=1, seed=0).sample(5000) for m in ("transfer", "hybrid")
    )
    assert transfer.x.corr(transfer.y) == pytest.approx(0.7, abs=0.1)
    assert hybrid.x.corr(hybrid.y) == pytest.approx(-0.4, abs=0.1)


def test_samples_of_different_widths_are_fitted_together(rng):
    complete = correlated(rng, 500, 0.5)
    tables = [from_frame(frame, "") for frame in (complete, complete.mask(complete > 1), complete)]
    samplers = make_method("gan", {"steps": 2}).fit_each([Problem(table, table[:50], rng) for table in tables])
    assert [sampler(500, rng)["x"].null_count > 0 for sampler in samplers] == [False, True, False]


def test_no_pooled_row_comes_from_a_model_that_saw_its_fold(rng):
    target = from_frame(pd.DataFrame({"row": range(23)}), "")
    problems = fold_problems(Problem(target, target, rng))
    copiers = [lambda rows, rng, seen=p.target: seen.take(rng.choice(len(seen), rows)) for p in problems]
    rows, fitting = pooled(copiers, 1003, rng)
    folds = fitting.folds
    assert (rows["row"].to_numpy() % 5 != folds).all()
    assert (np.diff(folds) < 0).any()
    assert pooled(copiers, 2, rng)[0].num_rows == 2


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda source, target: target.rename(columns={"y": "z"}), "lacks 'y' and adds 'z'"),
        (lambda source, target: target.head(19), "at least 20 target rows"),
        (lambda source, target: target.assign(y="text"), "column 'y', row 1"),
        (lambda source, target: source.sample(50), "subset of the source"),
    ],
)
def test_bad_targets(rng, name, change, message):
    source = correlated(rng, 200, 0.5)
    with pytest.raises(popmask.InputError, match=message):
        popmask.estimate(source, change(source, correlated(rng, 50, 0)), name)


def test_a_coarse_target_is_not_mistaken_for_a_subset(rng):
    source, target = ((correlated(rng, rows, link) > 0) for rows, link in [(2000, 0.9), (300, 0)])
    rows = popmask.estimate(source, target, "recovery", seed=0).sample(5000)
    assert abs(rows.x.corr(rows.y)) < 0.05


def test_a_category_only_in_the_target_is_named_by_its_column_and_never_drawn(people):
    target = popmask.mask(people[1000:], ["weight"], seed=0)
    target.loc[:3, "region"] = "overseas"
    with pytest.warns(popmask.PopmaskWarning, match="column 'region': 4 values are not in the source"):
        rows = popmask.estimate(people[:1000], target, "gan", steps=5).sample(2000)
    assert set(rows.region) == set(people.region)


def test_training_that_diverges_says_so(rng):
    with pytest.raises(popmask.PopmaskError, match="gan: training diverged"):
        popmask.estimate(correlated(rng, 300, 0.5), correlated(rng, 50, 0), "gan", learning_rate=50, steps=50, seed=0)


def test_one_wild_target_value_does_not_set_the_spread(rng):
    target = correlated(rng, 60, 0)
    target.loc[7, "x"] = 1e6
    with pytest.warns(popmask.PopmaskWarning, match="'x': 1 value.* far outside .* row 8"):
        rows = popmask.estimate(correlated(rng, 1000, 0.5), target, "transport", map="linear", seed=0).sample(2000)
    assert rows.x.std() < 1.5
