"""What synthetic linked tables keep, against closed forms and rules that the source obeys."""

import numpy as np
import pandas as pd
import pytest

import popmask
from popmask import InputError, RefusedError
from tests.linked.samples import LINKS, clinic
from tests.linked.series import CHAIN, LINK, SERIES, autoregression, joined, markov, panel, synthetic


def test_an_autoregression_keeps_its_correlations_its_trend_and_its_parents_effect(rng):
    level = rng.normal(size=300).round(2)
    x = autoregression(rng, 300, 12, 0.7) + np.repeat(2 * level, 12) + np.tile(0.2 * np.arange(12), 300)
    rows = joined(synthetic(panel([12] * 300, {"level": level}, x=x), 1000))
    assert rows.t.tolist() == list(range(12)) * 1000
    design = np.column_stack([np.ones(len(rows)), rows.level, rows.t])
    slopes = np.linalg.lstsq(design, rows.x)[0]
    assert slopes[1] == pytest.approx(2, abs=0.15)
    assert slopes[2] == pytest.approx(0.2, abs=0.03)
    noise = rows.x - design @ slopes
    assert noise.std() == pytest.approx(1, abs=0.1)
    for lag in 1, 2, 3:
        assert noise.corr(noise.groupby(rows.unit).shift(lag)) == pytest.approx(0.7**lag, abs=0.06)


def test_long_series_stay_as_calm_or_as_wild_as_their_parents_say(rng):
    spread = np.resize([0.1, 3], 40)
    x = autoregression(rng, 40, 200, 0.6) * np.repeat(spread, 200)
    rows = joined(synthetic(panel([200] * 40, {"kind": np.where(spread < 1, "calm", "wild")}, x=x)))
    late = rows[rows.t >= 100]
    assert late.groupby(["kind", "unit"]).x.std().groupby("kind").median().tolist() == pytest.approx([0.1, 3], rel=0.25)
    assert late.x.corr(late.groupby("unit").x.shift()) == pytest.approx(0.6, abs=0.07)


def test_a_markov_chain_keeps_its_transitions_and_makes_no_impossible_one(rng):
    rows = synthetic(panel([20] * 300, state=markov(rng, 300, 20)))["rows"]
    shares = pd.crosstab(rows.groupby("unit").state.shift(), rows.state, normalize="index").to_numpy()
    assert np.abs(shares - CHAIN).max() < 0.04
    assert not shares[CHAIN == 0].any()


def test_three_tables_keep_their_dtypes_counts_and_gaps_under_new_keys():
    real = clinic(homes=300)
    real["visits"]["ward"] = real["visits"].ward.astype("category")
    model = popmask.synthesize(real, links=LINKS, seed=0)
    drawn = model.sample(900, seed=1)
    assert len(drawn["homes"]) == 900
    for name, frame in drawn.items():
        assert frame.dtypes.equals(real[name].dtypes)
        assert frame.id.is_unique
        assert not frame.id.isin(real[name].id).any()
    assert drawn["people"].home.isin(drawn["homes"].id).all()
    assert drawn["visits"].person.isin(drawn["people"].id).all()

    def figures(frames):
        people, visits = frames["people"], frames["visits"]
        counts = people.id.map(visits.person.value_counts()).fillna(0)
        gaps, wealth = visits.groupby("person").day.diff().dt.days, np.log(people.income)
        assert gaps.min() >= 5
        return (
            counts.mean() / 3,
            counts.corr(wealth),
            gaps.mean() / 30,
            wealth.corr(wealth.groupby(people.home).shift()),
        )

    assert figures(drawn) == pytest.approx(figures(real), abs=0.1)
    assert model.sample(1, seed=2)["visits"].equals(model.sample(1, seed=2)["visits"])


def test_a_parents_count_and_sum_stay_so_with_the_total_that_is_made_of_them(rng):
    counts, fee = rng.integers(0, 5, 200), rng.integers(1, 300, 200)
    frames = panel(counts, {"size": counts, "fee": fee}, cost=rng.uniform(5, 90, counts.sum()).round(2))
    frames["units"]["spent"] = frames["units"].id.map(frames["rows"].groupby("unit").cost.sum()).fillna(0).round(2)
    frames["units"]["bill"] = (frames["units"].spent + fee).round(2)
    units, rows = synthetic(frames).values()
    found = rows.groupby("unit").cost.agg(["size", "sum"]).reindex(units.id, fill_value=0)
    assert np.allclose(units[["size", "spent"]], found)
    assert np.allclose(units.bill, units.spent + units.fee)


def test_a_household_has_one_head_and_members_who_resemble_each_other(rng):
    counts = rng.integers(1, 6, 300)
    frames = panel(counts, age=rng.integers(0, 70, counts.sum()), church=np.repeat(rng.integers(0, 3, 300), counts))
    rows = frames["rows"].assign(role=lambda rows: np.where(rows.t == 0, "head", "other")).drop(columns="t")
    rows["wage"] = np.where(rows.age < 16, np.nan, rng.integers(100, 900, len(rows)))
    rows = synthetic(frames | {"rows": rows.sample(frac=1, random_state=0)}, keywords=LINK)["rows"]
    assert ((rows.role == "head").groupby(rows.unit).sum() == 1).all()
    assert (rows.groupby("unit").church.nunique() == 1).all()
    assert (rows.wage.isna() == (rows.age < 16)).all()


def test_visits_keep_to_weekdays_and_lie_between_their_parents_dates(rng):
    counts, entry = (
        rng.integers(1, 5, 200),
        pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 200), "D"),
    )
    frames = panel(counts, {"entry": entry, "exit": entry + pd.to_timedelta(rng.integers(130, 200, 200), "D")})
    rows = joined(frames)
    waits = pd.Series(rng.integers(4, 30, len(rows))).groupby(rows.unit).cumsum()
    frames["rows"]["t"] = rows.entry + pd.to_timedelta(waits, "D") + pd.offsets.BDay(0)
    rows = joined(synthetic(frames))
    assert (rows.t.dt.day_of_week < 5).all()
    assert rows.t.between(rows.entry, rows.exit).all()


@pytest.mark.parametrize(
    "times", [pd.date_range("2020", periods=9, freq=step) for step in ("MS", "20min")] + [[1, 3, 4, 9]]
)
def test_a_panel_keeps_to_its_waves(times, rng):
    frames = panel([len(times)] * 100, t=np.tile(times, 100), x=rng.normal(size=100 * len(times)))
    frames["rows"] = frames["rows"].sample(frac=0.9, random_state=0)
    rows = synthetic(frames)["rows"]
    assert rows.t.isin(times).all()
    assert not rows.duplicated(["unit", "t"]).any()


def test_two_child_tables_depend_on_each_other_and_a_table_of_keys_is_drawn_too(rng):
    level = np.repeat(rng.normal(size=200), 2)
    frames = panel([2] * 200, x=level + rng.normal(0, 0.3, 400))
    frames["others"] = pd.DataFrame({"unit": frames["rows"].unit, "y": level + rng.normal(0, 0.3, 400)})
    frames["clicks"] = pd.DataFrame({"unit": rng.integers(1, 201, 500)})
    drawn = synthetic(frames, keywords={"links": {f"{name}.unit": "units.id" for name in list(frames)[1:]}})
    assert drawn["rows"].groupby("unit").x.mean().corr(drawn["others"].groupby("unit").y.mean()) > 0.85
    assert len(drawn["clicks"]) == pytest.approx(500, rel=0.1)


def test_an_identifier_in_any_table_is_refused_until_it_is_dropped():
    frames = panel([2] * 20, email=[f"n{number}@example.org" for number in range(40)])
    with pytest.raises(RefusedError, match=r"'rows.email' looks like an identifier.*identifiers=\['rows.email'\]"):
        synthetic(frames)
    assert list(synthetic(frames, identifiers=["rows.email"])["rows"]) == ["unit", "t"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "ctgan"}, "Only cart does"),
        ({"unit": "id"}, "unit= is for one table"),
        ({"constraints": ["t > 0"]}, "takes only discover and ignore"),
        ({"constraints": {"ignore": {"skips": ["t"]}}}, "constraints.ignore.skips"),
        ({"epsilon": 1}, "epsilon"),
        ({"keep": ["t"]}, "keep"),
        ({"links": None}, "have no parent"),
    ],
)
def test_what_does_not_apply_is_named(keywords, message):
    with pytest.raises(InputError, match=message):
        popmask.synthesize(panel([2] * 20), **SERIES | keywords)


def test_links_need_a_dict():
    with pytest.raises(InputError, match="are for linked tables"):
        popmask.synthesize(panel([2] * 20)["rows"], times="t")


def test_structure_can_be_switched_off():
    frames = clinic(homes=100)
    frames["visits"]["double"] = 2 * frames["visits"].cost
    notes = [
        popmask.synthesize(frames, links=LINKS, constraints=given).notes
        for given in ({}, {"discover": False}, {"ignore": {"formulas": ["visits.double", "visits.cost"]}})
    ]
    assert [any("it is" in note for note in found) for found in notes] == [True, False, False]
    with pytest.raises(popmask.InputError, match=r"Did you mean .visits\.cost"):
        popmask.synthesize(frames, links=LINKS, constraints={"ignore": {"formulas": ["visits.cots"]}})
