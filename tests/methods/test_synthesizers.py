import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import popmask
from popmask import InputError
from popmask.gate.checks import COMMON_LABELS, CONSTRAINTS, HIDDEN_MEMBERS, INDEPENDENCE, MARGINALS, NEW_ROWS, SHAPES
from popmask.methods.registry import make_method
from popmask.methods.synthesis.gans import Modes
from popmask.methods.synthesis.loglinear import fit_margins
from popmask.tables.frames import from_frame
from tests.samples import correlated

QUICK = {
    "cart": {},
    "parametric": {},
    "loglinear": {},
    "simulacrum": {},
    "ctgan": {"epochs": 2},
    "adsgan": {"epochs": 2},
}


def drawn(frame, method, rows=20_000, **options):
    return popmask.synthesize(frame, method, seed=0, **options).sample(rows)


@pytest.fixture
def xor(rng):
    a, b = rng.random((2, 2000)) < 0.5
    return pd.DataFrame({"a": a, "b": b, "c": a ^ b})


def test_parametric_keeps_linear_and_logistic_coefficients(rng):
    frame = correlated(rng, 5000, 0.6)
    frame["z"] = (frame.x + rng.logistic(size=5000) > 0).astype(int)
    rows = drawn(frame, "parametric")
    for model, formula in (smf.ols, "y ~ x"), (smf.logit, "z ~ x + y"):
        np.testing.assert_allclose(*(model(formula, own).fit().params for own in (frame, rows)), atol=0.1)


def test_proportional_fitting_is_the_poisson_models_fit(rng):
    observed = rng.integers(1, 60, (3, 4, 2)).astype(float)
    cells = pd.DataFrame([*np.ndindex(observed.shape)], columns=list("abc")).astype(str).assign(n=observed.ravel())
    expected = smf.glm("n ~ a * b + a * c + b * c", cells, family=sm.families.Poisson()).fit().fittedvalues
    np.testing.assert_allclose(fit_margins(observed, [(0, 1), (0, 2), (1, 2)]).ravel(), expected, rtol=1e-3)


@pytest.mark.parametrize(("margins", "kept"), [(None, 0.5), ([["a", "b", "c"]], 1)])
def test_loglinear_keeps_the_margins_that_it_is_given_and_no_more(xor, margins, kept):
    rows = drawn(xor, "loglinear", margins=margins)
    assert (rows.c == rows.a ^ rows.b).mean() == pytest.approx(kept, abs=0.03)


def test_simulacrum_has_two_parents_and_pools_small_groups(xor, rng):
    rows = drawn(xor, "simulacrum")
    assert (rows.c == rows.a ^ rows.b).all()
    parity = pd.DataFrame(rng.random((2000, 3)) < 0.5).rename(columns=str).assign(odd=lambda bits: bits.sum(axis=1) % 2)
    assert (drawn(parity, "simulacrum").sum(axis=1) % 2).mean() == pytest.approx(0.5, abs=0.05)
    for size, is_given_away in (49, False), (50, True):
        is_rare = np.arange(1000) < size
        rows = drawn(pd.DataFrame({"rare": is_rare, "ill": is_rare}), "simulacrum")
        assert rows.ill[rows.rare].all() == is_given_away


def test_modes_give_values_back(rng):
    frame = pd.DataFrame({"x": np.append(rng.normal(size=700), rng.normal(100, 5, 300)).round(2)})
    modes = Modes(from_frame(frame, "table"), rng)
    options, places = modes.encode(np.arange(1000), rng)
    assert set(options[:700, 0]).isdisjoint(options[700:, 0])
    assert np.isclose(modes.decode(options, places, rng)["x"], frame.x).mean() > 0.97


@pytest.mark.parametrize("method", ["ctgan", "adsgan"])
def test_the_gans_learn_links_and_rare_values(method, rng):
    frame = correlated(rng, 1000, 0.9).assign(rare=rng.random(1000) < 0.04)
    rows = drawn(frame.assign(high=frame.x > 0), method, epochs=100, batch=200, width=48)
    assert rows.x.corr(rows.y) > 0.5  # it starts with none, and so few epochs are far from the end
    assert (rows.high == (rows.x > 0)).mean() > 0.75
    assert 0.015 < rows.rare.mean() < 0.1


def test_the_identifiability_penalty_moves_rows_away(rng):
    frame = pd.DataFrame(rng.random((40, 12)) < 0.5).rename(columns=str)
    made = [drawn(frame, "adsgan", 2000, epochs=400, width=48, identifiability=weight) for weight in (0, 3)]
    copied = [len(rows.merge(frame.drop_duplicates())) for rows in made]
    assert copied[1] < copied[0] / 2


@pytest.mark.parametrize("method", QUICK)
def test_constraints_and_conditions(method, people):
    frame = people.dropna().assign(coast=lambda own: own.region.isin(["east", "west"]), retires=lambda own: own.age + 1)
    frame["bmi"] = (frame.weight / (frame.height / 100) ** 2).round(1)
    constraints = {
        "rules": ["20 <= age <= 80", "retires > age"],
        "derived": {"bmi": "weight / (height / 100) ** 2"},
        "combinations": [["region", "coast"]],
    }
    model = popmask.synthesize(frame, method, constraints=constraints, seed=0, **QUICK[method])
    rows = model.sample(700, where="sex == 'male' and weight > 80")
    assert (len(rows), rows.dtypes.tolist()) == (700, frame.dtypes.tolist())
    assert rows.eval("20 <= age < retires and age <= 80 and sex == 'male' and weight > 80").all()
    assert rows.coast.equals(rows.region.isin(["east", "west"]))
    np.testing.assert_allclose(rows.bmi, rows.weight / (rows.height / 100) ** 2, atol=0.0501)


@pytest.mark.parametrize(
    ("constraints", "where", "message"),
    [
        (["age >= 20", "age < 70"], None, r"rule 2 is broken by \d+ of the source's own rows"),
        ({"derived": {"age": "weight + 1"}}, None, "derived.age is broken"),
        ({"derived": {"age": "weight", "weight": "age"}}, None, "derived from each other"),
        ({"derived": {"sex": "age"}}, None, "not a number"),
        ({"combinations": [["sex", "regoin"]]}, None, "Did you mean 'region'"),
        ({"ranges": []}, None, "unknown key"),
        ((), "region == 'moon'", "no source row meets the condition"),
    ],
)
def test_bad_constraints_are_named(people, constraints, where, message):
    with pytest.raises(InputError, match=message):
        popmask.synthesize(people, constraints=constraints).sample(10, where=where)


def test_what_a_model_cannot_meet_ends_in_an_error(rng):
    frame = pd.DataFrame({"a": (values := rng.random(500)), "b": values})
    with pytest.raises(InputError, match="rule 1 cannot be met"):
        drawn(frame, "loglinear", constraints={"rules": "a == b", "discover": False})


def test_masked_rows_cannot_be_chosen_by_a_condition(people):
    model = popmask.estimate(people[:1200], popmask.mask(people[1200:], ["weight"], seed=0), "transport", map="linear")
    with pytest.raises(InputError, match="is for synthesizers"):
        model.sample(5, where="age > 50")


def test_a_chain_gives_new_and_masked_rows(people):
    rows = popmask.mask(people, ["weight"], steps=["parametric", "swap"], rows=4000, seed=0)
    assert len(rows) == 4000
    assert abs(rows.weight.corr(rows.height)) < 0.05
    assert len(rows.merge(people.drop(columns="weight"))) < 400


def test_a_chain_promises_what_survives():
    def promises(*steps):
        return make_method("steps", {"steps": steps}).guarantees

    hidden = {NEW_ROWS, COMMON_LABELS, HIDDEN_MEMBERS}
    assert promises("cart", "swap") == {*hidden, INDEPENDENCE, MARGINALS}
    assert promises("ctgan", "swap") == {*hidden, INDEPENDENCE}
    assert promises("swap", "parametric") == {*hidden, SHAPES, CONSTRAINTS}


def test_cart_repeats_unique_records_no_more_often_than_fresh_ones_would(public_table):
    table = popmask.read_table(public_table("adult.csv.gz")).drop(columns="fnlwgt")[:20_000]
    counts = table.value_counts(dropna=False)
    rows = popmask.synthesize(table, "cart", seed=0).sample(len(table))
    replicas = pd.MultiIndex.from_frame(rows).isin(counts.index[counts == 1]).mean()
    assert replicas == pytest.approx(2 * (counts == 2).sum() / len(table), abs=0.003)
