"""Skip patterns: finding them, keeping them, and the gate on rows that break them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import popmask
from benchmarks.planted import shuffled
from benchmarks.surveys import made_up
from popmask import InputError
from popmask.gate.reference import reference_for_frame
from popmask.marking.shuffle import masked_in_parts
from popmask.methods.models.population import fit_population
from popmask.methods.models.storage import load_population, save_population
from popmask.tables.parts import Parts
from tests.marking.test_gaps import judged
from tests.samples import same_rows


@pytest.fixture
def survey(rng):
    return made_up(rng, 2000).drop(columns="factor")


def rules(frame, marked="x", **settings):
    return [skip.statement for skip in reference_for_frame(frame, 0, {"marked": marked, **settings}).marking.skips]


def asked(frame, rng, skipped, code=np.nan):
    return frame.drop(columns="income").assign(x=np.where(skipped, code, rng.integers(1, 60, len(frame))))


@pytest.mark.parametrize("code", [np.nan, 0, -8, 999])
@pytest.mark.parametrize(
    "condition",
    [
        "age < 15",
        "age < 20 or age >= 60",
        'region in ["north", "west"]',
        'sex == "male" or age < 20',
        'age >= 50 and sex == "male"',
    ],
)
def test_a_rule_is_found_and_kept(survey, rng, condition, code):
    frame = asked(survey, rng, survey.eval(condition), code)
    marking = reference_for_frame(frame, 0, {"marked": "x"}).marking
    ((skip,), table) = marking.skips, pa.Table.from_pandas(frame)
    assert (skip.covers(table) == frame.eval(condition)).all()
    masked = marking.masked(table, rng).to_pandas()
    assert (masked.eval(condition) == masked.x.isin([code])).all()
    assert same_rows(masked[["x"]], frame[["x"]])


@pytest.mark.parametrize("exceptions", [0.01, 0.02, 0.04])
@pytest.mark.parametrize("nonresponse", [0, 0.2])
def test_a_rule_is_found_beside_nonresponse_and_despite_exceptions(survey, rng, exceptions, nonresponse):
    skipped = rng.random(2000) < np.where(survey.age < 15, 1 - exceptions, nonresponse)
    assert rules(asked(survey, rng, skipped)) == ["'x' is missing where age < 15"]


def test_exceptions_are_not_spread_over_a_rule_that_has_none(survey, rng):
    frame = asked(survey, rng, (survey.age < 15) | ((survey.region == "west") & (rng.random(2000) < 0.97)))
    assert popmask.mask(frame, ["x"], seed=0).query("age < 15").x.isna().all()


@pytest.mark.parametrize(
    "skipped",
    [
        lambda frame, rng: rng.random(2000) < 0.5,
        lambda frame, rng: rng.random(2000) < 0.97,
        lambda frame, rng: rng.logistic(size=2000) > (frame.age - 30) / 4,
        lambda frame, rng: rng.random(2000) < np.where(frame.sex == "male", 0.8, 0.1),
        lambda frame, rng: frame.rent >= frame.rent.nlargest(8).min(),
    ],
    ids=["at random", "nearly all", "a steep trend", "a tendency", "a handful"],
)
@pytest.mark.parametrize("code", [np.nan, 0])
def test_what_is_no_rule(survey, rng, skipped, code):
    """Years of school are left out, since under eight of them make a sharp edge where age has none."""
    assert rules(asked(survey.drop(columns="school"), rng, skipped(survey, rng), code)) == []


def test_an_ordinary_answer_is_masked_even_where_everyone_gives_it(survey, rng):
    frame = survey.assign(x=np.where(survey.region == "west", "HIV", rng.choice(["flu", "gout", "burn"], 2000)))
    assert rules(frame) == rules(frame.assign(x=1 * (survey.age >= 15) * rng.integers(2, size=2000))) == []
    assert rules(frame.replace("HIV", "Not applicable")) == ['\'x\' is "Not applicable" where region == "west"']


@pytest.mark.parametrize(("nothing", "answers"), [("none", ["heroin", "cocaine", "meth"]), (0, [1, 2, 3])])
def test_a_rule_on_what_may_be_an_answer_hides_no_proxy_unless_it_is_stated(survey, rng, nothing, answers):
    frame = survey.assign(x=np.where(survey.region == "west", rng.choice(answers, 2000), nothing))
    with pytest.raises(popmask.PopmaskError, match=r"'region'.*under marking\.skips"):
        popmask.mask(frame, ["x"])
    masked = popmask.mask(frame, ["x"], skips={"x": "region != 'west'"}, seed=0)
    assert ((masked.x == nothing) == (masked.region != "west")).all()


def test_the_blank_of_a_flag_and_the_99_of_a_percentage_are_answers(survey, rng):
    is_west = survey.region == "west"
    assert rules(survey.assign(x=np.where(is_west, "HIV", None))) == []
    assert rules(survey.assign(x=np.where(is_west, 99, rng.integers(0, 100, 2000)))) == []


def test_a_rule_is_found_where_few_just_beyond_it_have_an_answer(rng):
    age = rng.integers(0, 40, 20_000)
    has_job = rng.random(20_000) < np.select([age < 7, age < 12], [0, 0.12], 0.8)
    frame = pd.DataFrame({"age": age, "x": np.where(has_job, rng.choice(["farm", "shop", "mine"], 20_000), "none")})
    assert rules(frame) == ["'x' is \"none\" where age < 7"]


@pytest.mark.parametrize(
    "how", [{"method": "resample"}, {"method": "population"}, {"steps": ["cart", "swap"]}, {"given": "school"}], ids=str
)
def test_every_masking_keeps_them(survey, how):
    masked = popmask.mask(survey, ["income"], seed=0, **how)
    assert (masked.income.isna() == (masked.age < 15)).all()


def test_a_published_model_and_a_table_in_parts_keep_them(survey, rng, tmp_path):
    reference = reference_for_frame(asked(survey, rng, survey.eval("sex == 'male' or age < 20")), 0, {"marked": "x"})
    save_population(fit_population(reference.source, reference.marking, 15, rng), tmp_path / "model", rng)
    in_parts = masked_in_parts(Parts.of(reference.source, 300), reference.marking, tmp_path / "scratch", rng)
    for rows in load_population(tmp_path / "model")(5000, rng).to_pandas(), pa.concat_tables(in_parts).to_pandas():
        assert (rows.x.isna() == rows.eval("sex == 'male' or age < 20")).all()


def test_the_gate_fails_a_broken_rule_and_a_leak_among_those_asked(survey, rng):
    masked = popmask.mask(survey, ["income"], seed=0)
    assert popmask.check(survey, masked, ["income"]).passed
    masked.loc[masked.age.idxmin(), "income"] = 100
    assert judged("skips", survey, masked, ["income"]).status == "failed"
    adults = survey[survey.age >= 15]
    leaky = pd.concat([survey[survey.age < 15], shuffled(rng, adults, ["income"], rng.random(len(adults)) < 0.5)])
    assert judged("independence", survey, leaky, ["income"]).status == "failed"


def test_rows_that_were_not_asked_are_no_evidence(survey, rng):
    frame = asked(survey, rng, survey.age < 80)
    assert judged("independence", frame, popmask.mask(frame, ["x"], seed=0), ["x"]).status == "inconclusive"


def test_they_can_be_masked_too(survey):
    masked = popmask.mask(survey, ["income"], skips="ignore", seed=0)
    assert masked.query("age < 15").income.notna().mean() > 0.7
    assert "skips='ignore'" in judged("skips", survey, masked, ["income"]).summary
    assert judged("independence", survey, masked, ["income"], skips="ignore").passed


def test_a_few_rows_under_two_rules_hide_among_the_others(survey, rng):
    frame = survey.assign(home=np.where((survey.age < 15) | (np.arange(2000) < 4), "shared", "own"))
    frame = frame.assign(age=frame.age.mask(frame.index < 4, 40), income=frame.income.mask(frame.index < 4, 0.5))
    frame["loan"] = np.where(frame.home == "shared", np.nan, rng.integers(1, 500, 2000))
    masked = popmask.mask(frame, ["income", "loan"], seed=0)
    assert (masked.income.isna() == (masked.age < 15)).all()
    assert (masked.loan.isna() == (masked.home == "shared")).all()
    assert not (masked.query("home == 'shared'").income == 0.5).any()
    assert all(same_rows(masked[[name]], frame[[name]]) for name in ("income", "loan"))
    assert popmask.check(frame, masked, ["income", "loan"]).passed


@pytest.mark.parametrize("method", ["swap", "population"])
def test_one_groups_rule_keeps_no_link_of_another(survey, rng, method):
    frame = survey.assign(sport=rng.random(2000) < np.where(survey.age < 15, 0.8, 0.2))
    masked = popmask.mask(frame, ["income"], groups=[["sport"]], method=method, seed=0)
    assert masked.query("age < 15").income.isna().all()
    assert masked.query("age < 15").sport.mean() == pytest.approx(frame.sport.mean(), abs=0.08)


def test_a_declared_rule_takes_the_place_of_a_found_one(survey):
    assert rules(survey, "income", skips={"INCOME": "age < 10"}) == ["'income' is missing where age < 10"]


@pytest.mark.parametrize(
    ("marked", "skips", "message"),
    [
        (["income", "age"], {"income": "age < 15"}, "depends on 'age', which is masked"),
        (["income"], {"income": "income > 5"}, "depends on 'income', which is masked"),
        (["income"], {"income": "age < 40"}, "do not share one code"),
        (["income"], {"rent": "age < 15"}, "not a marked column"),
        (["income"], "no", "write keep, ignore"),
    ],
)
def test_bad_rules(survey, marked, skips, message):
    with pytest.raises(InputError, match=message):
        popmask.mask(survey, marked, skips=skips)


def test_a_marked_answer_that_decides_a_free_question_stops_with_a_remedy(survey, rng):
    job = rng.choice(list("abcdefgh"), 2000)
    frame = asked(survey, rng, np.isin(job, ["a"]) | (rng.random(2000) < 0.01)).assign(job=job)
    with pytest.raises(popmask.PopmaskError, match=r"marked=\['job', 'x'\]"):
        popmask.mask(frame, ["job"])
    assert popmask.mask(frame, ["job", "x"], seed=0).query("job == 'a'").x.isna().all()
