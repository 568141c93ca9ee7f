"""A codebook in a run, and what a run does when only the description has changed."""

import json

import frictionless
import numpy as np
import pandas as pd
import pytest

from popmask.release.attempts import begin, finish
from popmask.release.config import load_config
from popmask.release.ingest import ingest
from popmask.release.record import Outcome
from popmask.release.repeats import make_plan, plan_of
from popmask.release.store import Store

MARKING = {"marked": ["pay"]}
CODES = {"pay": {"missing": [-8]}}
WORDS = {"pay": {"label": "<b>Pay</b>", "missing": {-8: "refused"}}, "sex": {"values": {1: "male", 2: "female"}}}
PUBLISH = {"title": "Pay survey", "license": "CC0-1.0", "missing_codes": True, "allow_repeats": True}


def people(rows):
    rng = np.random.default_rng(0)
    draws = rng.integers(1000, size=(rows, 3))
    pay = pd.array(np.where(draws[:, 0] < 100, -8, draws[:, 0]), "Int64")
    pay[draws[:, 0] > 950] = None
    hours = np.where(draws[:, 1] < 200, "N", draws[:, 1] // 20)
    return pd.DataFrame({"id": range(rows), "sex": 1 + draws[:, 2] % 2, "pay": pay, "hours": hours})


@pytest.fixture(scope="module")
def reissued(run_in, cli, tmp_path_factory):
    folder, keys = tmp_path_factory.mktemp("reissue"), {"identifiers": ["id"], "missing": ["N"]}
    run_in(folder, people(500), keys | {"codebook": CODES}, marking=MARKING, publish={"disclose_marking": True})
    publish = PUBLISH | {"disclose_marking": True, "approval": "required"}
    held = run_in(folder, "source.csv", keys | {"codebook": WORDS}, marking=MARKING, publish=publish)
    assert (held.metrics["outcome"], len(held.releases)) == ("held", 1)
    assert f"popmask approve {held.run.name}" in held.text
    assert cli("approve", held.run).exit_code == 0
    return held


def test_new_words_give_a_new_version_of_the_same_rows(reissued, cli):
    first, second = reissued.releases
    assert (first / "data.parquet").read_bytes() == (second / "data.parquet").read_bytes()
    assert (reissued.metrics["outcome"], reissued.metrics["candidates"]) == ("published", [])
    manifest, page = reissued.manifest, (second / "report.html").read_text()
    assert (manifest["title"], manifest["licenses"]) == ("Pay survey", [{"name": "CC0-1.0"}])
    assert manifest["popmask"]["reissues"] == first.name
    assert manifest["popmask"]["missing_codes"] == {"pay": [[-8, "refused"]], "hours": [["N", ""]]}
    fields = manifest["resources"][1]["schema"]["fields"]
    assert [(field["name"], field["group"], field["blanks"]) for field in fields] == [
        ("sex", "free", 0),
        ("pay", "marked", people(500).pay.fillna(-8).eq(-8).sum()),
        ("pay_missing_reason", "marked", 500 - people(500).pay.eq(-8).sum()),
        ("hours", "free", people(500).hours.eq("N").sum()),
    ]
    for words in "Pay survey", "&lt;b&gt;Pay", "= refused", "= female", "Relating pay", "described anew":
        assert words in page
    assert frictionless.validate(str(second / "datapackage.json")).valid
    assert cli("verify", second).exit_code == 0


def test_a_release_with_its_codes_back_passes_the_check(reissued, cli):
    folder, file = reissued.out.parent, reissued.release / "data.csv"
    for name in "pay", "hours":
        spelt = (pd.read_csv(path, dtype=str)[name].fillna("") for path in (file, folder / "source.csv"))
        assert sorted(next(spelt)) == sorted(next(spelt))
    result = cli("check", folder / "source.csv", file, "--config", folder / "config.yaml", "--json")
    assert json.loads(result.stdout)["exit_status"] == 0


def planned(outcome, old="", new=""):
    """What the ledger says to the same config with one change."""
    folder = outcome.out.parent
    (folder / "next.yaml").write_text((folder / "config.yaml").read_text().replace(old, new))
    run, _ = begin(Store.at(outcome.out), load_config(folder / "next.yaml"), dry_run=True, flow_run=None)
    stop, plan = make_plan(ingest(run)), plan_of(run)
    finish(run)
    return stop, plan


def test_what_the_ledger_allows_after_a_reissue(reissued, cli):
    first, second = (release.name for release in reissued.releases)
    assert planned(reissued)[0].outcome is Outcome.UNCHANGED
    assert planned(reissued, "refused", "declined")[0].outcome is Outcome.PUBLISHED

    people(900).to_csv(reissued.out.parent / "grown.csv", index=False)
    stop, plan = planned(reissued, "data:\n  source: source.csv", "refresh: append\ndata:\n  source: grown.csv")
    assert (stop, plan.extends, len(plan.batches)) == (None, second, 1)

    assert cli("releases", "test", "--withdraw", first, "--out", reissued.out).exit_code == 0
    try:
        assert reissued.releases == []
        stop, _ = planned(reissued, "refused", "declined")
        assert (stop.outcome, "--reinstate" in stop.reason) == (Outcome.REFUSED, True)
    finally:
        for version in first, second:
            assert cli("releases", "test", "--reinstate", version, "--out", reissued.out).exit_code == 0


@pytest.mark.parametrize("engine", ["memory", "dask"])
def test_reasons_are_settled_over_all_parts(engine, tmp_path, monkeypatch):
    monkeypatch.setattr("popmask.tables.parts.CELLS_PER_PART", 20)
    pd.DataFrame({"a": [-8, 1, 2, -9], "b": [-8, 1, 2, 3]}).to_parquet(tmp_path / "s.parquet", row_group_size=2)
    config = {"data": {"source": "s.parquet", "missing": [-8, -9]}, "marking": {"marked": ["a"]}, "engine": engine}
    (tmp_path / "c.yaml").write_text(json.dumps(config | {"publish": {"missing_codes": True}}))
    (store := Store.at(tmp_path / "out")).require_writable()
    run = ingest(begin(store, load_config(tmp_path / "c.yaml"), dry_run=True, flow_run=None)[0])
    assert (len(run.source()), run.source().table().column_names) == (2, ["a", "a_missing_reason", "b"])
    assert run.labels()["b"].sole_reason.code == -8
