import re
import uuid
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

import popmask
from benchmarks.structure import CASES, ROWS, START, mean_stay, synthetic, unseen
from popmask import InputError
from popmask.core.sections import validated
from popmask.marking.constraints import Constraints, id_rules
from popmask.marking.spec import MarkingSpec
from popmask.release.adviser import Advice, advise
from popmask.release.config import Config
from popmask.tables.frames import from_frame


def notes_on(frame, method="cart", **options):
    return popmask.synthesize(frame, method, keep=list(frame), seed=0, **options).notes


@pytest.mark.parametrize("method", ["cart", "parametric"])
@pytest.mark.parametrize("name", CASES)
def test_no_row_is_impossible(name, method):
    case = CASES[name]
    source = case.source(seed=1)
    rows = synthetic(source, method)
    assert rows.dtypes.equals(source.dtypes)
    assert not np.any(case.impossible(source, rows))
    if case.kept:  # a rate of half a percent has a standard error of a tenth of itself here
        assert case.kept(rows) == pytest.approx(case.kept(source), rel=0.05 if case.kept is mean_stay else 0.35)


@pytest.mark.parametrize(("method", "options"), [("loglinear", {}), ("simulacrum", {})])
def test_every_synthesizer_gains(method, options):
    source = CASES["nights"].source().join(CASES["code and label"].source()[["code", "label"]])
    rows = popmask.synthesize(source, method, seed=0, **options).sample(500)
    assert not any(np.any(CASES[name].impossible(source, rows)) for name in ("nights", "code and label"))


@pytest.mark.parametrize("name", CASES)
def test_each_note_has_the_line_that_switches_it_off(name):
    source = CASES[name].source()
    first = notes_on(source, "simulacrum")[0]
    line = yaml.safe_load(first.split("Switch it off with ")[1].rstrip("."))
    assert first not in notes_on(source, "simulacrum", **line)


def test_all_of_it_can_be_switched_off():
    case = CASES["weekdays"]
    assert case.impossible(None, synthetic(case.source(), rows=500, discover=False)).mean() > 0.1
    with pytest.raises(InputError, match=r"constraints\.ignore\.calendars.*'day'"):
        synthetic(case.source(), ignore={"calendars": "dya"})


@pytest.mark.parametrize("rows", [12, 30, 60, 200, 2000])
def test_nothing_is_found_in_independent_columns(rows, rng):
    def column(kind):
        values = [
            rng.normal(rng.normal(0, 3), 1, rows),
            rng.lognormal(3, 1, rows).round(),
            rng.poisson(rng.uniform(1, 20), rows),
            rng.integers(0, rng.integers(2, 500), rows),
            rng.choice(list("abcdefg")[: rng.integers(2, 8)], rows),
            START + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
            START + pd.to_timedelta(rng.integers(0, 9000, rows), "h"),
        ][kind % 7]
        return pd.Series(values).mask(rng.random(rows) < rng.choice([0, 0, 0.05, 0.5]))

    table = from_frame(pd.DataFrame({f"c{kind}": column(kind) for kind in range(56)}), "The noise")
    assert "Structure" not in advise(table, Advice(MarkingSpec(marked=[]))).findings


def test_the_adviser_says_what_a_synthesizer_keeps():
    table = from_frame(CASES["sum and product"].source(), "The source")
    said = advise(table, Advice(MarkingSpec(marked=[]))).findings["Structure"]
    assert {"'total': it is rent + wages.", "'bmi': it is 10000 * weight / height ** 2."} <= set(said)


def test_a_declared_constraint_wins():
    source = CASES["sum and product"].source()
    model = popmask.synthesize(source, constraints={"derived": {"wages": "total - rent"}}, seed=0)
    assert "Structure found in 'total': it is rent + wages. It gives way to constraints.derived.wages." in model.notes
    assert not CASES["sum and product"].impossible(source, model.sample(2000)).any()


def test_the_columns_of_a_margin_stay_in_the_model():
    notes = notes_on(CASES["nights"].source(), "loglinear", margins=[["nights", "sex"]])
    assert notes[0].endswith("It gives way to loglinear's margins.")


def test_a_private_method_looks_for_nothing(monkeypatch):
    def refuse(*arguments, **keywords):
        raise AssertionError("The source was studied outside the budget.")

    monkeypatch.setattr("popmask.marking.structure.search.Search.__init__", refuse)
    monkeypatch.setattr("popmask.api.with_dates", refuse)
    source = pd.DataFrame({"a": ["x", "y"] * 500, "b": ["x", "y"] * 500})
    options = {"epsilon": 1, "domain": {name: {"values": ["x", "y"]} for name in source}}
    assert not [note for note in notes_on(source, "marginals", **options) if "Structure" in note]
    with pytest.raises(InputError, match="not private"):
        notes_on(source, "marginals", constraints={"ids": "a"}, **options)
    with pytest.raises(AssertionError, match="outside the budget"):
        notes_on(source)


def test_a_code_or_a_sentinel_of_two_people_is_not_released():
    source = CASES["postcode, town and region"].source().join(CASES["sentinels"].source().hours)
    source.loc[:1, ["postcode", "town", "hours"]] = 55_555, "hamlet", 998
    rows = synthetic(source)
    counts = source.postcode.value_counts()
    assert rows.postcode.isin(counts.index[counts >= 3]).all()
    assert "hamlet" not in set(rows.town)
    assert set(rows.hours[rows.hours > 100]) == {999}


def test_a_long_tail_of_postcodes_leaves_the_common_towns_theirs(rng):
    place = rng.zipf(1.3, ROWS) % 900
    source = pd.DataFrame({"zip": 10_000 + 37 * place, "town": [f"{number // 3} town" for number in place]})
    rows, counts = synthetic(source), source.value_counts()
    common = counts[counts >= 3].reset_index()
    rows = rows[rows.town.isin(common.town)]
    assert len(rows.merge(common)) == len(rows) > 10_000


def test_mended_rows_repeat_unique_records_no_more_than_fresh_ones_would():
    source = CASES["postcode, town and region"].source()
    rows, fresh = synthetic(source), 2 * (source.value_counts() == 2).sum() / len(source)
    assert len(rows.merge(source.drop_duplicates(keep=False))) / len(rows) < fresh + 0.01


def test_a_number_that_one_person_repeats_is_no_code(rng):
    person = np.repeat(np.arange(250), 8)
    source = pd.DataFrame({"patient": person, "savings": rng.integers(0, 10**6, 250)[person]})
    source["town"] = rng.choice(list("abcde"), 250)[person]
    source["award"] = np.where(person == 0, 4321, 0)
    rows = popmask.synthesize(source, identifiers="patient", seed=0).sample(2000)
    assert not rows.award.any()
    assert rows.savings.isin(source.savings).mean() < 0.02


def test_an_outlier_does_not_show_in_a_duration():
    source = CASES["stay in hours"].source()
    source.loc[0, "end"] += pd.Timedelta(days=400)
    rows = synthetic(source)
    assert (rows.end - rows.start).max() < pd.Timedelta(days=4)


def test_dates_keep_their_calendar_hours_and_order_together(rng):
    days = pd.Series(rng.choice(pd.bdate_range(START, periods=500), ROWS))
    start = days + pd.to_timedelta(rng.integers(9 * 60, 17 * 60, ROWS), "min")
    end = (start + pd.to_timedelta(rng.integers(1, 9000, ROWS), "min")).mask(rng.random(ROWS) < 0.2)
    start, end = (times.dt.tz_localize("Asia/Tokyo") for times in (start, end))
    billed = [date(2020 + month // 12, month % 12 + 1, 15) for month in rng.integers(0, 200, ROWS)]
    rows = synthetic(pd.DataFrame({"start": start, "end": end, "billed": billed}))
    assert (rows.start.dt.day_of_week < 5).all()
    assert rows.start.dt.hour.between(9, 16).all()
    assert not (rows.end <= rows.start).any()
    assert rows.end.isna().mean() == pytest.approx(end.isna().mean(), abs=0.02)
    assert {day.day for day in rows.billed} == {15}


def test_a_total_of_parts_that_may_be_blank(rng):
    parts = pd.DataFrame(rng.lognormal(5, 1, (ROWS, 3)).round(2), columns=list("abc")).mask(rng.random((ROWS, 3)) < 0.3)
    rows = synthetic(parts.assign(total=parts.sum(axis=1).round(2).mask(rng.random(ROWS) < 0.1)))
    assert (rows.total - rows[list("abc")].sum(axis=1)).abs().max() < 0.006
    assert rows.total.isna().mean() == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(
    ("make", "pattern"),
    [
        (lambda n, rng: n + 1, r"\d{3,4}"),
        (lambda n, rng: f"P-{n:06d}", r"P-\d{6}"),
        (lambda n, rng: int(rng.integers(10**8, 10**9)), r"\d{9}"),
        (
            lambda n, rng: f"{'ABCDEFGHKL'[n % 10]}{'MNPQRSTUVW'[n // 10 % 10]} {n * 7919 % 10**4:04d}",
            r"[A-Z]{2} \d{4}",
        ),
        (lambda n, rng: str(uuid.UUID(bytes=rng.bytes(16), version=4)), r"[0-9a-f]{8}-[0-9a-f]{4}-4[-0-9a-f]{21}"),
    ],
)
def test_fresh_ids_are_unique_in_the_pattern_and_never_real(make, pattern, rng):
    source = pd.DataFrame({"age": rng.integers(0, 90, 500), "id": [make(n, rng) for n in range(500)], "n": 1})
    rows = popmask.synthesize(source, constraints={"ids": "id"}, seed=0).sample(3000, where="age > 20")
    assert rows.dtypes.equals(source.dtypes)
    assert rows.id.is_unique
    assert not rows.id.isin(source.id).any()
    assert all(re.fullmatch(pattern, str(text)) for text in rows.id)


@pytest.mark.parametrize(
    ("ids", "message"), [("visit", "repeats"), ("weight", "neither text nor whole"), ("persn", "'person'")]
)
def test_what_is_no_id_is_refused(ids, message, rng):
    source = pd.DataFrame({"person": range(50), "visit": [1, 2] * 25, "weight": rng.random(50)})
    with pytest.raises(InputError, match=message):
        notes_on(source, constraints={"ids": ids})


def test_no_rule_can_name_a_fresh_id():
    with pytest.raises(InputError, match="whose ids are fresh"):
        notes_on(CASES["serial id"].source(), constraints={"ids": "id", "rules": "id > 0"})


@pytest.mark.parametrize(
    "keys",
    [
        {"methods": ["cart", "swap"], "marking": {"marked": "age"}},
        {"methods": [{"steps": ["cart", "parametric"]}]},
        {"methods": ["cart"], "data": {"source": "a.csv", "identifiers": "id"}},
    ],
)
def test_a_config_cannot_ask_for_fresh_ids_where_real_ones_would_pass(keys):
    with pytest.raises(InputError, match=r"constraints\.ids"):
        validated(Config, {"name": "a", "data": {"source": "a.csv"}, "constraints": {"ids": "id"}} | keys)


@pytest.mark.parametrize(("ids", "stale"), [([7, 8, 9], 0), ([7, 8, 1], 1), ([7, 7, 9], 1), ([7, None, 9], 1)])
def test_the_gate_knows_a_real_repeated_or_missing_id(ids, stale):
    (rule,) = id_rules(Constraints(ids=["id"]), pa.table({"id": [1, 2, 3]}))
    assert rule.broken(pa.table({"id": ids})).sum() == stale


@pytest.mark.parametrize("rows", [1, 3000])
def test_structure_in_columns_of_every_dtype(rows):
    names = "postcode, town and region", "nights", "sentinels", "skip patterns", "sum and product"
    source = pd.concat([CASES[name].source(seed).iloc[:, :-2] for seed, name in enumerate(names)], axis=1)
    labels = dict.fromkeys(["town", "region", "job"], "category")
    source = source.astype(labels | {"postcode": "UInt32", "nights": "int16", "hours": "float32", "total": "Int64"})
    source[["start", "end"]] = source[["start", "end"]].apply(lambda times: times.dt.tz_localize("Asia/Tokyo"))
    drawn = synthetic(source, rows=rows)
    assert drawn.dtypes.equals(source.dtypes)
    assert not any(np.any(CASES[name].impossible(source, drawn)) for name in names)


@pytest.mark.parametrize(("people", "visits", "has_label"), [(250, 6, False), (250, 6, True), (600, 11, False)])
def test_an_amount_is_no_code_where_the_id_of_its_person_was_dropped(people, visits, has_label, rng):
    person = np.repeat(np.arange(people), visits)
    source = pd.DataFrame({"savings": rng.integers(0, 10**6, people), "town": rng.choice(list("abcde"), people)})
    source = source.assign(**{"file": [f"{n} f" for n in range(people)]} if has_label else {}).iloc[person]
    rows = popmask.synthesize(source.assign(cost=rng.random(len(source))), seed=0).sample(1000)
    assert rows.savings.isin(source.savings).mean() < 0.02


def test_an_unnamed_number_decides_only_groups_that_nest(rng):
    at = rng.integers(0, 100, ROWS)
    source = pd.DataFrame({"x": rng.choice(10**6, 100)[at], "town": at % 20, "region": at % 4, "born": at % 7})
    assert "in 'x': it decides" not in " ".join(notes_on(source, "simulacrum"))
    assert "in 'x': it decides" in " ".join(notes_on(source.drop(columns="born"), "simulacrum"))


@pytest.mark.parametrize("name", ["patient_code", "hhcode"])
def test_the_code_of_a_person_is_an_identifier(name, rng):
    with pytest.raises(popmask.RefusedError, match=name):
        popmask.synthesize(pd.DataFrame({name: rng.choice(10**6, 50).repeat(6), "age": 40}))


@pytest.mark.parametrize("group", [["postcode", "town"], ["region", "town"], ["postcode", "sex"]])
def test_a_declared_combination_loses_no_dependency(group):
    case = CASES["postcode, town and region"]
    rows = synthetic(source := case.source(), rows=1000, combinations=[group])
    assert not (case.impossible(source, rows) | unseen(*group)(source, rows)).any()


def test_a_serial_number_gives_way_to_a_rule_or_a_condition():
    source = CASES["serial id"].source().eval("later = id + age ** 2")
    with pytest.warns(popmask.PopmaskWarning, match=r"gives way to constraints\.derived\.later"):
        rows = synthetic(source, rows=500, derived={"later": "id + age ** 2"})
    assert rows.eval("later == id + age ** 2").all()
    with pytest.warns(popmask.PopmaskWarning, match="gives way to where"):
        assert popmask.synthesize(source[["id", "age"]], keep="id", seed=0).sample(500, where="id < 99").id.max() < 99


@pytest.mark.parametrize("last", [date(9999, 12, 31), date(2023, 12, 20)])
def test_spells_that_still_run_keep_their_last_day(last, rng):
    start = pd.Series(rng.choice(pd.date_range(START, periods=700), ROWS))
    end = (start + pd.to_timedelta(rng.integers(1, 400, ROWS), "D")).dt.date
    source = pd.DataFrame({"start": start.dt.date, "end": end.mask(end > date(2023, 12, 20), last)})
    rows = synthetic(source, rows=ROWS)
    assert (rows.end == last).mean() == pytest.approx((source.end == last).mean(), abs=0.03)
    assert rows.end[rows.end != last].max() <= date(2023, 12, 20)
    assert (rows.start < rows.end).all()


def test_an_order_thins_out_no_one_who_has_both_values(rng):
    age = np.minimum(rng.integers(1, 95, ROWS), 80)
    onset = pd.Series(np.ceil(age * rng.random(ROWS) ** 0.3)).mask(rng.random(ROWS) < 0.8)
    rows = synthetic(pd.DataFrame({"age": age, "onset": onset}), "loglinear")
    assert not (rows.onset > rows.age).any()
    assert rows.onset.count() / len(rows) == pytest.approx(onset.count() / ROWS, rel=0.04)


def test_a_short_table_keeps_its_ends_in_order_where_the_middle_is_missing():
    case = CASES["missing middle"]
    assert not case.impossible(None, synthetic(case.source()[:300])).any()


def test_a_formula_gives_its_finest_column_and_stays_in_range(rng):
    height, weight = rng.normal(170, 9, ROWS).round(), rng.normal(75, 12, ROWS).round()
    source = pd.DataFrame({"height": height, "weight": weight, "bmi": 1e4 * weight / height**2})
    model = popmask.synthesize(source, seed=0)
    assert "in 'bmi': it is" in model.notes[0]
    assert model.sample(20_000).bmi.between(source.bmi.min(), source.bmi.max()).all()


def test_rare_values_fit_a_narrow_type():
    source = pd.DataFrame({"award": np.r_[np.zeros(500), 101:110].astype("int8")})
    assert synthetic(source, rows=2000).award.max() > 100
