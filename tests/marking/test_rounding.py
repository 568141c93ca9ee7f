"""Variables and constraints whose formulas round or cap."""

import numpy as np
import pandas as pd
import pytest

import popmask
from popmask.methods.models.population import fit_population
from popmask.methods.models.storage import load_population, save_population
from popmask.tables.frames import from_frame
from tests.samples import marking_of

AGE = {"age": "floor((visit - birth) / 365.25)", "visit": "visit"}


@pytest.fixture
def visits(rng):
    days = rng.integers(6000, 30_000, 1000)
    visit = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1000, 1000), "D")
    pressure = (100 + days / 500 + rng.normal(0, 15, 1000)).round()
    return pd.DataFrame({"birth": visit - pd.to_timedelta(days, "D"), "visit": visit, "pressure": pressure})


def years(frame):
    return (frame.visit - frame.birth).dt.days // 365.25


@pytest.mark.parametrize(
    ("formula", "method"),
    [(AGE["age"], "swap"), ("5 * (min(visit - birth, 29000) // 1826.25)", "swap"), (AGE["age"], "population")],
)
def test_an_age_in_whole_years_is_masked(visits, formula, method):
    masked = popmask.mask(visits, ["age"], variables=AGE | {"age": formula}, method=method, seed=0)
    assert years(visits).corr(visits.pressure) > 0.6
    assert abs(years(masked).corr(masked.pressure)) < 0.1
    np.testing.assert_allclose(np.sort(years(masked)), np.sort(years(visits)), atol=0 if method == "swap" else 4)


def test_the_gate_sees_whole_years_that_survive(visits, rng):
    assert popmask.check(visits, popmask.mask(visits, ["age"], variables=AGE, seed=0), ["age"], variables=AGE).passed
    days = np.ceil((years(visits) + 0.99 * rng.random(len(visits))) * 365.25)
    leaky = visits.assign(birth=visits.visit - pd.to_timedelta(days, "D")).sample(frac=1, random_state=0)
    assert not popmask.check(visits, leaky.reset_index(drop=True), ["age"], variables=AGE)["independence"].passed


@pytest.mark.parametrize(
    ("formula", "reason", "remedy"),
    [
        ("(visit - birth) // 24000", "too much of its value", {"variables": AGE | {"age": "(visit - birth) / 24000"}}),
        ("visit // 365 - birth // 365", "loses detail .* mark 'birth', 'visit'", {"marked": ["birth", "visit"]}),
    ],
)
def test_what_cannot_be_undone_is_refused_with_a_remedy_that_works(visits, formula, reason, remedy):
    with pytest.raises(popmask.InputError, match=reason):
        popmask.mask(visits, ["age"], variables=AGE | {"age": formula})
    masked = popmask.mask(visits, **{"marked": ["age"], "seed": 0, **remedy})
    assert abs(years(masked).corr(masked.pressure)) < 0.1


def test_constraints_and_conditions_may_round(visits):
    constraints = {"derived": {"age": AGE["age"]}, "rules": ["min(age, round(pressure)) >= 16"]}
    model = popmask.synthesize(visits.assign(age=years(visits)), constraints=constraints, seed=0)
    rows = model.sample(200, where="age // 10 == 4")
    assert rows.age.equals(years(rows))
    assert set(rows.age) == set(range(40, 50))


def test_strata_may_be_bands_of_a_column(visits, rng):
    frame = pd.DataFrame({"age": years(visits), "height": rng.normal(170, 9, 1000), "pay": rng.normal(size=1000)})
    frame["pay"] += frame.age // 20 + frame.age % 20 / 10
    within = ["min(AGE // 20, 3)"]
    masked = popmask.mask(frame, ["pay"], within=within, seed=0)
    before, after = (rows.groupby((rows.age // 20).clip(upper=3)).pay.agg(sorted) for rows in (frame, masked))
    assert (before.equals(after), list(masked)) == (True, list(frame))
    assert popmask.check(frame, masked, ["pay"], within=within).passed
    unmasked = frame.sample(frac=1, random_state=0, ignore_index=True)
    assert not popmask.check(frame, unmasked, ["pay"], within=within)["independence"].passed


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"within": ["pressure // 10"]}, "'pressure' must stay free"),
        ({"within": ["vist // 365"]}, "Did you mean 'visit'"),
        ({"within": ["visit"], "variables": {"visit": "round(visit, -2)"}}, "write the formula of 'visit' here"),
    ],
)
def test_bands_that_cannot_hold_are_refused(visits, settings, message):
    with pytest.raises(popmask.InputError, match=message):
        popmask.mask(visits, ["pressure"], **settings)


def test_a_published_model_keeps_whole_years(visits, rng, tmp_path):
    source = from_frame(visits, "")
    save_population(fit_population(source, marking_of(source, ["age"], AGE), 15, rng), tmp_path / "model", rng)
    rows = load_population(tmp_path / "model")(3000, rng).to_pandas()
    assert abs(years(rows).corr(rows.pressure)) < 0.08
    assert years(rows).mean() == pytest.approx(years(visits).mean(), abs=1.5)
