"""Masking given other variables, and within conditions and bands."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import popmask
from benchmarks.leaks import judge
from benchmarks.planted import BMI_BY_HEIGHT, Case
from benchmarks.surveys import GIVEN, LEAKS, from_the_true_model, made_up, r_squared
from popmask import InputError, RefusedError
from popmask.gate.reference import reference_for_frame
from popmask.marking.strata import merged
from tests.marking.test_gaps import judged
from tests.samples import same_rows


@pytest.fixture
def survey(rng):
    return made_up(rng, 3000).drop(columns="factor")


def test_the_relation_to_the_given_stays_and_no_other(survey):
    masked = popmask.mask(survey, ["income"], given=GIVEN, seed=0)
    assert same_rows(masked[["income"]], survey[["income"]])
    (on_given, on_all), (kept, left) = (
        [r_squared(table, "income", names) for names in (GIVEN, list(table.drop(columns="income")))]
        for table in (survey, masked)
    )
    assert kept > 0.85 * on_given
    assert left - kept < 0.1 * (on_all - on_given)
    assert popmask.check(survey, masked, ["income"], given=GIVEN).passed
    assert judged("independence", survey, masked, ["income"]).status == "failed"


def test_blocks_do_not_follow_a_rows_own_value(survey, rng):
    frame = survey.assign(**{f"noise {at}": rng.random(3000) for at in range(8)})
    reference = reference_for_frame(frame, 0, {"marked": "rent", "given": list(frame.filter(like="noise"))})
    assert (
        frame.rent.groupby(reference.marking.cells(reference.source)).transform("mean").var() < 0.05 * frame.rent.var()
    )


@pytest.mark.parametrize("leak", LEAKS)
def test_the_gate_finds_a_conditional_leak(rng, leak):
    source = made_up(rng, 5000).drop(columns="factor")
    rows = LEAKS[leak](rng, source, "income", GIVEN, "region").sample(frac=1, random_state=0)
    checks = judge(Case(source, rows, ["income"], {"given": GIVEN}), ["independence", "surviving_pairs"])
    assert "failed" in [check.status for check in checks]


def test_the_gate_passes_rows_from_the_true_conditional_model(rng):
    assert judge(from_the_true_model(rng, 5000), ["independence"])[0].passed


def test_it_goes_with_weights_units_skips_and_a_formula(people, rng):
    people = people.fillna({"height": 170})
    frame = people.assign(
        home=np.arange(len(people)) // 2, factor=np.repeat(rng.lognormal(5, 0.5, len(people) // 2), 2)
    )
    frame["rent"] = (
        frame.groupby("home").age.transform("max") * 10 + np.repeat(rng.normal(0, 150, len(people) // 2), 2)
    ).round()
    frame["pension"] = rng.lognormal(7, 0.5, len(frame)).round() * np.where(frame.age >= 60, 1, np.nan)
    marked = ["bmi", "rent", "pension"]
    settings = {"variables": BMI_BY_HEIGHT, "given": ["age", "sex"], "weight": "factor", "unit": "home"}
    masked = popmask.mask(frame, marked, seed=0, **settings)
    assert popmask.check(frame, masked, marked, **settings).passed
    assert (masked.pension.isna() == (masked.age < 60)).all()
    assert masked.rent.corr(masked.age) > 0.8 * frame.rent.corr(frame.age)
    for name in "rent", "pension":
        assert (masked[name] * masked.factor).sum() == pytest.approx((frame[name] * frame.factor).sum(), rel=0.005)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"given": "income"}, "'income' is marked, so it cannot be given"),
        ({"given": "agee"}, "Did you mean 'age'"),
        ({"given": ["age", "sex", "school", "region", "disabled", "rent"]}, "every free column"),
        ({"given": "age", "method": "population"}, r"steps: \[cart, swap\]"),
        ({"within": {"age": [40, 18]}}, "rising"),
        ({"within": ["agee >= 15"]}, "Did you mean 'age'"),
        ({"within": ["income > 5"]}, "'income' must stay free"),
    ],
)
def test_bad_input(survey, settings, message):
    with pytest.raises(InputError, match=message):
        popmask.mask(survey, ["income"], **settings)


def test_a_given_variable_that_gives_the_value_back_is_refused(survey):
    with pytest.raises(RefusedError, match="Mark or drop 'tax' in place of giving it"):
        popmask.mask(survey.assign(tax=survey.income * 0.2), ["income"], given="tax")


@pytest.mark.parametrize("method", ["swap", "population"])
def test_strata_may_be_conditions_and_bands(survey, method):
    def strata(frame):
        return [frame.age // 30, frame.sex, frame.school >= 12]

    frame = survey.assign(code=survey.groupby(strata(survey)).ngroup() * 1000 + np.arange(3000) % 900)
    within = [{"age": [30, 60]}, "sex", "school >= 12"]
    masked = popmask.mask(frame, ["code"], within=within, method=method, allow_proxies=True, keep="code", seed=0)
    assert (masked.code // 1000 == masked.groupby(strata(masked)).ngroup()).mean() > 0.95  # a model smooths the codes


def test_thin_strata_are_merged_on_request(survey):
    settings = {"within": ["region", "age"]}
    with pytest.raises(RefusedError, match="thin='merge'"):
        popmask.mask(survey, ["income"], **settings)
    masked = popmask.mask(survey, ["income"], thin="merge", seed=0, **settings)
    assert same_rows(masked[["region", "income"]], survey[["region", "income"]])
    assert popmask.check(survey, masked, ["income"], thin="merge", **settings).passed


def test_a_thin_stratum_joins_its_nearest_neighbour():
    strata = pa.table({"sex": list("fffmmm"), "age": [1, 2, 3, 1, 2, 3]})
    assert merged(strata, np.array([[30], [12], [4], [3], [4], [50]]), 10)(strata).to_pylist() == [0, 1, 1, 2, 2, 2]


def test_the_few_adults_who_lack_a_height_give_no_infant_their_weight(public_table):
    frame = popmask.read_table(public_table("nhanes_2017_2018.csv.gz"))[["RIDAGEYR", "RIDRETH3", "BMXWT", "BMXHT"]]
    variables = {"bmi": "BMXWT / (BMXHT / 100) ** 2", "height": "BMXHT"}
    masked = popmask.mask(frame, ["bmi"], variables=variables, given=["RIDAGEYR"], seed=0)
    assert masked.query("RIDAGEYR < 2").BMXWT.max() < 25


def test_a_link_whose_sign_follows_a_given_variable_is_seen(rng):
    """Among men it rises with the free variable and among women it falls, so on average there is none."""
    frame = pd.DataFrame(
        {"sex": rng.choice([-1, 1], 3000), "rural": rng.choice([-1, 1], 3000), "age": rng.random(3000)}
    )
    source, leaky = (frame.assign(y=frame.age + rng.normal(size=3000) + 0.25 * frame.sex * frame.rural) for _ in "ab")
    assert judged("independence", source, leaky, ["y"], given=["sex", "age"]).status == "failed"
