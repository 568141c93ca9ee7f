"""The combining rules against figures worked by hand, and what `combine` takes and refuses."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import popmask
from benchmarks import inference, planted
from popmask.evaluation.analysis_spec import Analysis
from popmask.evaluation.estimands import estimand_of
from popmask.metrics.combining import lack_of_fit, null_scale
from popmask.metrics.design import Design, Survey
from popmask.tables.parts import Parts

# Three syntheses of two rows. The mean estimate is 12, the mean variance 3, and the variance between estimates 4.
WORKED = pd.DataFrame({"synthesis": [1, 2, 3] * 2, "q": [10.0, 12, 14] * 2, "v": [2.0, 3, 4] * 2})


def stated(rows):
    return rows.q[0], rows.v[0]


def of_one(rows, analysis, **keys):
    return popmask.combine(rows, analysis, fitted_rows=len(rows), **keys).to_frame()


@pytest.mark.parametrize(
    ("rows", "keys", "variance", "critical"),
    [
        (WORKED, {"fitted_rows": 2}, 3 + 3 / 3, 1.959964),
        (WORKED, {"fitted_rows": 8, "level": 0.9}, 3 / 4 + 3 / 3, 1.644854),
        (WORKED.query("synthesis == 2").drop(columns="synthesis"), {"fitted_rows": 2}, 2 * 3, 1.959964),
        (WORKED, {"fitted_rows": 2, "rule": "partial"}, 3 + 4 / 3, stats.t.ppf(0.975, 2 * (1 + 3 / (4 / 3)) ** 2)),
    ],
)
def test_the_rules_give_the_papers_variances(rows, keys, variance, critical):
    error = variance**0.5
    found = popmask.combine(rows, stated, **keys).to_frame().iloc[0].tolist()
    assert found == pytest.approx([12, error, 12 - critical * error, 12 + critical * error])


def test_a_comparison_gives_the_closed_forms():
    comparison = popmask.combine(WORKED, stated, fitted_rows=2).compare(pd.DataFrame({"q": [11.0] * 2, "v": 4.0}))
    found = comparison.to_frame().iloc[0]
    # Intervals of one length overlap by 1 - |z| / (2 * 1.96), and under a right model z has the variance 1 / m.
    assert (found.standardised_difference, found.overlap) == pytest.approx((0.5, 1 - 0.5 / (2 * 1.959964)))
    assert (comparison.lack_of_fit, comparison.degrees_of_freedom) == pytest.approx((3 * 0.25, 1))
    assert comparison.p_value == pytest.approx(found.p_value) == pytest.approx(stats.chi2.sf(0.75, 1))
    assert [label.get_text() for label in comparison.plot().axes[0].get_yticklabels()] == ["estimate"]
    assert "Lack of fit: 0.8" in comparison._repr_html_()


def test_lack_of_fit_counts_shares_as_pearson_does():
    shares, seen = np.array([0.2, 0.3, 0.5]), np.array([25, 35, 40])
    found = lack_of_fit(seen / 100 - shares, (np.diag(shares) - np.outer(shares, shares)) / 100)
    expected = stats.chisquare(seen, 100 * shares)
    assert found == pytest.approx((expected.statistic, 2, expected.pvalue))


def test_rows_that_were_held_out_add_to_the_differences_by_chance(rng):
    source = rng.normal(size=(20_000, 50))
    synthetic = source[:, :40].mean(axis=1) + rng.normal(size=len(source)) / np.sqrt(200)
    assert 50 * np.var(synthetic - source.mean(axis=1)) == pytest.approx(null_scale(200, 40, 50), rel=0.03)


def test_the_rule_covers_where_pooling_does_not():
    found = inference.coverage("parametric", 12).mean()
    assert found["Five, pooled naively"] < 0.7 < 0.85 < found["Five, by the rule"]


def test_a_synthesis_that_lost_a_relation_shows_lack_of_fit(people, rng):
    rows = people.assign(weight=rng.permutation(people.weight))
    assert popmask.combine(rows, "weight ~ height", fitted_rows=len(rows)).compare(people).p_value < 1e-9


@pytest.mark.parametrize("outcome", ["is_male", "sex", "nullable", "coded"])
def test_a_formula_models_the_later_of_two_values_on_complete_rows(people, outcome):
    is_male, age = people.sex == "male", people.age.astype("Int64").where(people.index > 9)
    rows = people.assign(is_male=is_male, nullable=is_male.astype("boolean"), age=age)
    rows["coded"] = pd.Categorical(people.sex, ["female", "male", "unused"])
    plain = people.assign(y=1 * is_male)[10:]
    expected = smf.logit("y ~ np.log(height) + age", plain).fit(disp=False)
    found = of_one(rows, f"{outcome} ~ np.log(height) + age", family="binomial")
    assert found.estimate.tolist() == pytest.approx(expected.params.tolist())
    assert found.standard_error.tolist() == pytest.approx((2**0.5 * expected.bse).tolist(), rel=1e-4)


@pytest.mark.parametrize(("outcome", "family", "unit"), [("height", "gaussian", None), ("old", "binomial", "home")])
def test_a_formula_allows_for_weights_and_households(people, rng, outcome, family, unit):
    rows = people.assign(w=rng.uniform(1, 9, len(people)), home=people.index // 3, old=1 * (people.age > 50))
    rows = rows.fillna({"height": 170, "weight": 70})
    table, formula = Parts.of(pa.Table.from_pandas(rows)), f"{outcome} ~ weight"
    survey = Survey(table, Design("w", unit=unit))
    values, _, high = estimand_of(Analysis(regression=formula), [table], "").on(survey)[0].T
    errors = (high - values) / stats.t.ppf(0.975, len(rows) // (3 if unit else 1) - 1)
    found = of_one(rows, formula, family=family, weight="w", unit=unit)
    assert np.allclose(found[["estimate", "standard_error"]], np.column_stack([values, 2**0.5 * errors]), rtol=1e-5)


def test_a_row_of_no_weight_counts_for_nothing():
    rows = pd.DataFrame({"y": [1, 2, 4, 99], "w": [2, 1, 1, 0]})
    assert of_one(rows, "y ~ 1", weight="w").estimate.item() == pytest.approx(2)


def test_a_function_may_give_a_model_or_variances_in_any_order(people):
    by_model = of_one(people, lambda rows: smf.ols("weight ~ height", rows).fit())
    pd.testing.assert_frame_equal(by_model, of_one(people, "weight ~ height"))
    combined = popmask.combine(people, lambda _: ({"a": 1, "b": 2}, {"b": 8, "a": 2}), fitted_rows=len(people))
    assert combined.to_frame().standard_error.tolist() == [2, 4]
    assert combined.compare(people).p_value is None


LABELLED = pd.DataFrame({"synthesis": [1] * 6 + [2] * 6, "y": np.arange(12.0), "job": ["secret", "a", "b"] * 4})


@pytest.mark.parametrize(
    ("rows", "analysis", "keys", "message"),
    [
        (LABELLED, "y ~ 1", {"fitted_rows": None}, "needs fitted_rows"),
        (LABELLED[:0], "y ~ 1", {}, "no rows"),
        ("rows.csv", "y ~ 1", {}, "Give a release"),
        (LABELLED, "y", {}, "must be a formula"),
        (LABELLED, "y ~ rows", {}, "no column 'rows'"),
        (LABELLED, "job ~ y", {}, "has two categories"),
        (LABELLED, "y ~ job", {"family": "binomial"}, "must be 0 or 1"),
        (LABELLED, "y ~ job", {"family": "gamma"}, "family must be"),
        (LABELLED, "y ~ 1", {"weight": "job"}, "must hold numbers"),
        (LABELLED, "y ~ 1", {"unit": "home"}, "no column 'home'"),
        (LABELLED, "y ~ 1", {"level": 95}, "between 0 and 1"),
        (LABELLED, "y ~ 1", {"rule": "rubin"}, "rule must be"),
        (LABELLED[:6], "y ~ 1", {"rule": "partial"}, "at least two"),
        (LABELLED.assign(x=2), "y ~ x", {}, "follows from the others"),
        (LABELLED.drop([6, 9]), "y ~ job", {}, "other terms in synthesis 2"),
        (LABELLED.assign(y="secret"), "y ~ 1", {}, "only one value"),
        (LABELLED.assign(job=["a", "b"] * 3 + ["a", "secret"] * 3), "job ~ 1", {}, "other terms in synthesis 2"),
        (LABELLED.assign(home=None), "y ~ 1", {"unit": "home"}, "a value in every row"),
        (LABELLED, "y + I(y * y) ~ job", {}, "one outcome"),
        (LABELLED.assign(x=np.inf), "x ~ y", {}, "infinite"),
        (LABELLED, "I(-y) ~ 1", {"family": "poisson"}, "not be negative"),
        (LABELLED.assign(synthesis=None), "y ~ 1", {}, "a value in every row"),
        (LABELLED, lambda rows: rows.y.mean(), {}, "must return"),
        (LABELLED, lambda rows: ([1, 2], [1]), {}, "must return"),
        (LABELLED, lambda rows: (1, np.nan), {}, "is missing"),
        (LABELLED, stated, {"weight": "y"}, "are for a formula"),
    ],
)
def test_bad_input_is_refused_without_a_cell(rows, analysis, keys, message):
    with pytest.raises(popmask.InputError, match=message) as refusal:
        popmask.combine(rows, analysis, **{"fitted_rows": 6} | keys)
    assert "secret" not in str(refusal.value)


def test_a_model_draws_numbered_households_that_each_stand_for_the_population(rng):
    families = planted.families(rng, 200)
    model = popmask.synthesize(families, "households", unit="home", weight="weight", seed=1)
    syntheses = model.syntheses(3, 300, seed=2)
    rows = syntheses.rows
    assert (syntheses.fitted_rows, syntheses.weight, syntheses.unit) == (len(families), "weight", "home")
    assert rows.groupby("home").synthesis.nunique().max() == 1
    assert rows.groupby("synthesis").weight.sum().tolist() == pytest.approx([families.weight.sum()] * 3)
    assert rows.equals(model.syntheses(3, 300, seed=2).rows)
    with pytest.warns(popmask.PopmaskWarning, match="unequal weights"):
        popmask.combine(syntheses, "age ~ 1")


def test_a_model_refuses_syntheses_that_could_not_be_combined(people):
    rows = people[["age"]][:200]
    private = popmask.synthesize(rows, "marginals", epsilon=1, domain={"age": {"min": 0, "max": 100}})
    for model, count, message in [
        (private, 2, "leave out the noise"),
        (popmask.synthesize(rows), 0, "from 1 to 100"),
        (popmask.synthesize(rows.assign(Synthesis=1)), 2, "the source has one"),
    ]:
        with pytest.raises(popmask.InputError, match=message):
            model.syntheses(count)
