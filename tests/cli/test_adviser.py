"""`popmask init --marked` writes a config that gives a sound release."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml

import popmask
from benchmarks.surveys import made_up
from popmask.marking.spec import MarkingSpec
from popmask.release.adviser import Advice, advise
from popmask.tables.frames import from_frame
from tests.samples import fix_key, same_rows


@pytest.fixture
def survey(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = made_up(rng, 1500).rename(columns={"factor": "final_weight"})
    frame = frame.assign(id=range(1500), hhid=np.arange(1500) // 3, band=pd.qcut(frame.income, 5, labels=False))
    frame.to_csv("survey.csv", index=False, na_rep="N")
    fix_key(tmp_path / "out")
    return frame


def require_sound(survey, answer):
    assert answer["exit_status"] == 0, answer
    rows = pd.read_csv(f"{answer['release']}/data.csv", na_values="N")
    assert (rows.income.isna() == (rows.age < 15)).all()
    assert (rows.income * rows.final_weight).sum() == pytest.approx(
        (survey.income * survey.final_weight).sum(), rel=0.005
    )
    free = ["age", "sex", "school", "region", "rent", "final_weight"]
    assert same_rows(rows[free], survey[free])
    return rows


def test_from_init_to_a_sound_release(cli, prefect_server, survey, tmp_path):
    said = cli("init", "survey.csv", "--marked", "income", "--given", "age,sex").stdout
    config = yaml.safe_load((tmp_path / "survey.yaml").read_text())
    expected = {"missing": ["N"], "identifiers": ["id"], "weight": "final_weight", "unit": "hhid"}
    assert config["data"].items() >= expected.items()
    assert config["marking"] == {"marked": ["income", "band"], "given": ["age", "sex"]}
    assert "'income' is missing where age < 15" in said
    answer = json.loads(cli("run", "survey.yaml", "--json").stdout)
    require_sound(survey, answer)
    assert "the survey weight among them" in (tmp_path / answer["report"]).read_text()
    assert "&#39;income&#39; is missing where age &lt; 15" in (tmp_path / answer["report"]).read_text()


def test_mask_asks_for_the_flags_that_it_needs(cli, prefect_server, survey):
    command = ["mask", "survey.csv", "--marked", "income,band", "--missing", "N", "--identifiers", "id"]
    refused = cli(*command)
    assert (refused.exit_code, "--weight final_weight" in refused.stdout, "--unit hhid" in refused.stdout) == (
        3,
        True,
        True,
    )
    flags = ["--weight", "final_weight", "--unit", "hhid", "--within", "sex,bands(age, 40, 65)", "--json"]
    rows = require_sound(survey, json.loads(cli(*command, *flags).stdout))
    assert rows.query("sex == 'male'").income.mean() > 1.15 * rows.query("sex == 'female'").income.mean()


def test_many_measures_of_one_thing_are_ranked_and_few_are_dropped(rng):
    size = rng.normal(size=900)
    noise = np.r_[np.linspace(0.3, 0.5, 4), np.linspace(1.5, 4, 26)]
    frame = pd.DataFrame(size[:, None] + noise * rng.normal(size=(900, 30))).add_prefix("m").assign(mass=size)
    advice = advise(from_frame(frame, ""), Advice(MarkingSpec(marked=["mass"])))
    moved = {*advice.marking.marked[1:], *advice.identifiers}
    assert {"m0"} <= moved <= {"m0", "m1", "m2", "m3"}
    assert len(popmask.mask(frame, advice.marking.marked, identifiers=list(advice.identifiers))) == 900
    assert any(line.split()[0] == "m0" for line in advice.findings["Proxies"])


def test_it_says_what_will_be_implausible(people, rng):
    people["waist"] = (people.weight + rng.normal(15, 7, len(people))).round()
    advice = advise(from_frame(people, ""), Advice(MarkingSpec(marked=["weight"])))
    assert advice.could_be_given[0] == "waist"
    assert "will have weight" in advice.findings["Implausible records"][0]


def test_the_type_of_a_dropped_identifier_is_no_guess(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"id": range(10_001, 10_061), "grade": [1, 2, 3] * 20}).to_csv("t.csv", index=False)
    assert "It flags 1 guess with" in cli("init", "t.csv").stdout
