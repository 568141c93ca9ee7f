"""The Python functions refuse what a run refuses, and take the same overrides."""

import re
import shlex
from functools import partial

import numpy as np
import pandas as pd
import pytest

import popmask
from benchmarks.defaults import following_remedies
from benchmarks.planted import shuffled


def with_emails(people):
    return people.assign(**{"e mail": [f"person{number}@example.org" for number in range(len(people))]})


def estimated(frame, **keywords):
    target = shuffled(np.random.default_rng(0), frame[1100:], ["weight"])
    return popmask.estimate(frame[:1100], target, seed=0, **keywords).sample(50)


FUNCTIONS = {
    "mask": lambda frame, **keywords: popmask.mask(frame, ["weight"], **keywords),
    "synthesize": lambda frame, **keywords: popmask.synthesize(frame, **keywords).sample(50),
    "estimate": estimated,
    "protect": lambda frame, **keywords: popmask.protect(frame, "suppression", keys=["sex", "region"], **keywords),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_identifier_stops_each_function_until_it_is_dropped(people, name):
    frame = with_emails(people)
    with pytest.raises(popmask.RefusedError, match=re.escape("identifiers=['e mail'], or release with keep=")):
        FUNCTIONS[name](frame)
    assert list(FUNCTIONS[name](frame, identifiers=["E Mail"]).columns) == list(people.columns)
    assert "e mail" in frame


def test_an_identifier_is_kept_by_name(people):
    frame = with_emails(people)
    masked = popmask.mask(frame, ["weight"], keep="e mail")
    assert set(masked["e mail"]) == set(frame["e mail"])
    assert popmask.check(frame, masked, ["weight"]).objection == "failed identifiers"
    assert popmask.check(frame, masked, ["weight"], keep=["e mail"])["identifiers"].passed


def test_a_marked_identifier_is_not_told_to_go(people):
    refusals, keywords = following_remedies(partial(popmask.mask, with_emails(people)), marked=["e mail"])
    assert "identifiers=" not in refusals[0]
    assert keywords["keep"] == ["e mail"]


def test_a_dropped_column_may_hold_anything(people):
    frame = people.assign(id=[1, "a", (2, 3)] * 500)
    assert popmask.mask(frame, ["weight"], identifiers=["id"], seed=1).equals(popmask.mask(people, ["weight"], seed=1))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"identifiers": ["agee"]}, "Did you mean 'age'"),
        ({"identifiers": ["age"], "keep": ["age"]}, "cannot be kept"),
        ({"identifiers": ["weight"]}, "cannot be marked"),
    ],
)
def test_overrides_that_make_no_sense(people, keywords, message):
    with pytest.raises(popmask.InputError, match=message):
        popmask.mask(people, ["weight"], **keywords)


def test_a_stratum_too_small_to_hide_in_is_refused(people):
    frame = people.assign(area=np.where(np.arange(len(people)) < 6, "isle", "mainland"))
    with pytest.raises(popmask.RefusedError, match="fewer than 10"):
        popmask.mask(frame, ["weight"], within=["area"])
    assert len(popmask.mask(frame, ["weight"], within=["area"], min_stratum=6)) == len(frame)


def households(rng, count=700):
    sizes = rng.integers(1, 6, count)
    rent, size = np.repeat(rng.lognormal(7, 0.5, count).round(2), sizes), np.repeat(sizes, sizes)
    home = np.repeat(np.arange(count), sizes)
    return pd.DataFrame({"hid": home, "size": size, "age": rng.integers(0, 90, len(home)), "rent": rent})


def test_a_households_value_is_not_masked_row_by_row(rng):
    frame = households(rng).drop(columns="size").sample(frac=1, random_state=0)
    refusals, keywords = following_remedies(partial(popmask.mask, frame), marked=["rent"])
    assert (len(refusals), keywords) == (1, {"marked": ["rent"], "unit": "hid"})
    assert "hid" not in popmask.mask(frame, identifiers=["hid"], **keywords)
    with pytest.raises(popmask.RefusedError, match="unit='hid'"):
        popmask.mask(frame, ["rent"], identifiers=["hid"])


@pytest.mark.parametrize("columns", [["age", "rent"], ["size", "age", "rent"]])
def test_clusters_show_in_the_order_or_beside_their_size(rng, columns):
    frame = households(rng)[columns].sample(frac=1, random_state=0) if "size" in columns else households(rng)[columns]
    with pytest.raises(popmask.RefusedError, match="'rent' repeats in clusters"):
        popmask.mask(frame, ["rent"])
    assert len(popmask.mask(frame, ["rent"], allow_proxies=True)) == len(frame)


@pytest.mark.parametrize("keywords", [{}, {"unit": "hid"}])
def test_a_members_variable_is_not_offered_to_be_masked_with_a_households(rng, keywords):
    frame = households(rng).rename(columns={"rent": "total"})
    frame["wage"] = (frame.total / frame["size"] * rng.normal(1, 0.01, len(frame))).round(2)
    refusals, settled = following_remedies(partial(popmask.mask, frame, ["wage"]), identifiers=["hid"], **keywords)
    assert (len(refusals), settled["identifiers"]) == (1, ["hid", "total"])


def test_ties_in_a_sorted_file_are_no_clusters(people, rng):
    frame = people.assign(pay=rng.integers(0, 600, len(people))).sort_values(["region", "pay"])
    assert len(popmask.mask(frame, ["pay"])) == len(frame)


def test_the_gate_tells_a_masking_by_rows_from_one_by_households(rng):
    frame = households(rng)
    by_units = popmask.mask(frame, ["rent"], unit="hid", identifiers=["hid"], seed=0)
    by_rows = shuffled(rng, frame.drop(columns="hid"), ["rent"])
    statuses = [popmask.check(frame, rows, ["rent"])["clusters"].status for rows in (by_units, by_rows)]
    assert statuses == ["passed", "failed"]


def test_a_check_finds_the_households_by_an_identifier_that_was_dropped(cli, rng, tmp_path):
    frame = households(rng).drop(columns="size").sample(frac=1, random_state=0)
    by_rows = shuffled(rng, frame.drop(columns="hid"), ["rent"])
    assert popmask.check(frame, by_rows, ["rent"], identifiers=["hid"])["clusters"].status == "failed"
    frame.to_csv(tmp_path / "a.csv", index=False)
    by_rows.to_csv(tmp_path / "b.csv", index=False)
    result = cli("check", tmp_path / "a.csv", tmp_path / "b.csv", "--marked", "rent", "--identifiers", "hid")
    assert (result.exit_code, "failed clusters" in result.stderr) == (3, True)


def test_the_flags_that_a_refusal_prints_work(cli, prefect_server, rng, tmp_path):
    households(rng).rename(columns={"hid": "home id"}).to_csv(tmp_path / "homes.csv", index=False)
    command = ["mask", tmp_path / "homes.csv", "--marked", "rent", "--out", tmp_path / "out"]
    refused = cli(*command, "--identifiers", "home id")
    assert refused.exit_code == 3
    flag = re.search(r"with (--unit .*?) \(", refused.output)[1]
    assert cli(*command, "--identifiers", "home id", *shlex.split(flag)).exit_code == 0
