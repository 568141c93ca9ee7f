"""Today's code carries on from a copy of the store that be6949d wrote."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

import popmask
from popmask.release.attempts import begin
from popmask.release.config import load_config
from popmask.release.ingest import ingest
from popmask.release.repeats import make_plan
from popmask.release.store import Store

RELEASED = Path(__file__).parent / "be6949d"


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "copy"))


@pytest.fixture
def command(cli):
    def run(*arguments, status=0):
        result = cli(*arguments, "--json", *["--out", "store"] * (arguments[0] not in ("verify", "sample")))
        assert result.exit_code == status, result.output
        return json.loads(result.stdout)

    return run


def edited(original, **keys):
    content = yaml.safe_load(Path(f"{original}.yaml").read_text())
    Path("edited.yaml").write_text(yaml.safe_dump(content | keys, sort_keys=False))
    return "edited.yaml"


def ledger_says(config):
    run, _ = begin(Store.at("store"), load_config(Path(config)), dry_run=False, flow_run=None)
    stop = make_plan(ingest(run))
    return stop and stop.outcome


def versions(name):
    return sorted(Path("store/public", name).iterdir())


def test_releases_are_listed_and_verified(command):
    listed = command("releases")
    assert [
        (line["name"], line["state"], line["rows"]) for line in listed["releases"] if line["name"] != "private"
    ] == [
        ("cells", "published", 16),
        ("grown", "published", 150),
        ("grown", "published", 300),
        ("held", "held", 120),
        ("hidden", "published", 300),
        ("withdrawn", "withdrawn", 300),
    ]
    assert [(charge["name"], charge["epsilon"]) for charge in listed["spending"]] == [("private", 1)]
    folders = list(Path("store/public").glob("*/*"))
    assert len(folders) == 5
    for folder in folders:
        command("verify", folder)


def test_run_records_open_whole():
    def is_within(stored, read):
        if isinstance(stored, dict):
            return all(key in read and is_within(value, read[key]) for key, value in stored.items())
        if isinstance(stored, list):
            return len(stored) == len(read) and all(map(is_within, stored, read))
        return stored == read

    runs = [run for file in Path().glob("*.yaml") for run in Store.at("store").runs(file.stem)]
    assert len(runs) == 7
    for run in runs:
        assert is_within(json.loads((run.folder / "metrics.json").read_text()), run.record().model_dump(mode="json"))


@pytest.mark.parametrize("name", ["grown", "private", "cells", "hidden", "held", "withdrawn"])
def test_unchanged_input_is_recognised(name):
    assert ledger_says(f"{name}.yaml") == {"held": "held", "withdrawn": "refused"}.get(name, "unchanged")


@pytest.mark.parametrize("name", ["grown", "private", "cells", "hidden", "withdrawn"])
def test_released_rows_are_known_under_another_name(name):
    pd.read_csv(f"{name}.csv")[20:].to_csv("part.csv", index=False)
    assert ledger_says(edited("withdrawn", name="other", data={"source": "part.csv"})) == "refused"


def test_a_grown_table_is_appended_to(command, prefect_server):
    pd.concat(map(pd.read_csv, ["grown.csv", "grown-later.csv"])).to_csv("grown.csv", index=False)
    assert command("run", "grown.yaml")["outcome"] == "published"
    _, earlier, latest = (pd.read_csv(version / "data.csv") for version in versions("grown"))
    assert len(latest) == 450
    assert len(latest.merge(earlier)) == 300
    assert sorted(latest.income) == sorted(pd.read_csv("grown.csv").income)
    assert ledger_says("grown.yaml") == "unchanged"


def test_a_held_run_is_approved_and_its_model_sampled(command):
    (run,) = Path("store/private/held").iterdir()
    reviewed = {file.name: file.read_bytes() for file in (run / "release").iterdir()}
    assert command("approve", run.name)["outcome"] == "published"
    (version,) = versions("held")
    assert {file.name: file.read_bytes() for file in version.iterdir()} == reviewed
    command("sample", version, "--rows", 500, "--output", "rows.csv")
    assert pd.read_csv("rows.csv").shape == (500, 6)


def test_a_withdrawn_version_is_reinstated(command):
    (version,) = Path("store/private/withdrawn/withdrawn").iterdir()
    command("releases", "withdrawn", "--reinstate", version.name)
    command("verify", *versions("withdrawn"))
    assert ledger_says("withdrawn.yaml") == "unchanged"


def test_the_budget_is_still_spent(command, prefect_server):
    balance = command("run", edited("private", name="other", seed=2), status=3)["balance"]
    assert (balance["epsilon"], balance["runs"]) == (1, 1)


def test_the_same_cells_get_the_same_noise(command, prefect_server):
    tables = [{"by": ["sex", "region"]}, {"by": ["region", "sex"], "sum": "income"}]
    command("tables", edited("cells", name="other", seed=2, tables=tables))
    before, after = (pd.read_csv(versions(name)[0] / "data.csv").fillna("Total") for name in ("cells", "other"))
    cells = ["region", "sex", "value"]
    assert len(before[cells].merge(after[cells])) == len(before)
    counts = before[before.table == before.table[0]].set_index(["region", "sex"]).value
    assert (counts - pd.read_csv("cells.csv").value_counts(["region", "sex"])).dropna().any()


def test_the_pass_model_protects_later_records():
    (model,) = Path("store/private/hidden").glob("*/models/pass.safetensors")
    later, features = pd.read_csv("grown-later.csv").drop(columns="id"), ["age", "height", "commute", "income"]
    altered = popmask.protect(later, "pass", model=str(model), seed=1)
    assert "sex" not in altered
    assert len(altered[features].merge(pd.read_csv("hidden.csv")[features])) == len(later)
    assert altered.commute.corr(later.commute) > 0.5


def test_old_versions_say_that_their_provenance_was_not_kept(command, cli, prefect_server):
    assert {line["provenance"] for line in command("releases")["releases"]} == {None}
    assert "its provenance was not kept" in cli("releases", "grown", "--out", "store").stdout
    latest = versions("grown")[-1]
    assert "its provenance was not kept" in command("reproduce", latest, status=2)["error"]
    pd.read_csv("grown.csv")[1:].to_csv("grown.csv", index=False)
    assert (
        "its pairing was not kept"
        in command("run", "grown.yaml", "--revise", latest, "--reason", "Why", status=2)["error"]
    )
