import json
import os
import sqlite3
import subprocess
import sys

import pandas as pd
import pyarrow.parquet as pq
import pytest
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterKey

import popmask
from popmask.methods.base import Output
from popmask.methods.masking import Swap
from tests.samples import correlated, every_type, same_rows, ten_people

WEIGHT = {"marked": ["weight"]}


@pytest.mark.drill
def test_parquet_types_come_out_as_they_went_in(run_flow, tmp_path, rng):
    every_type(rng).to_parquet(tmp_path / "in.parquet")
    marked = ["number", "with gaps", "grade", "day"]
    outcome = run_flow("in.parquet", marking={"marked": marked})
    assert outcome.status == 0, outcome.error
    paths = tmp_path / "in.parquet", outcome.release / "data.parquet"
    assert pq.read_schema(paths[0]).equals(pq.read_schema(paths[1]))
    before, after = map(pd.read_parquet, paths)
    pd.testing.assert_series_equal(before.dtypes, after.dtypes)
    assert same_rows(before[marked], after[marked])
    assert same_rows(before.drop(columns=marked), after.drop(columns=marked))


def test_a_declared_type_holds_in_pandas_and_unused_categories_stay_private(run_flow, tmp_path, people):
    region = pd.Categorical(people.region, [*people.region.unique(), "SECRET"])
    people.astype({"age": "string"}).assign(region=region).to_parquet(tmp_path / "in.parquet")
    released = run_flow("in.parquet", {"types": {"age": "integer"}}, marking=WEIGHT).release / "data.parquet"
    assert pd.read_parquet(released).age.dtype == "int64"
    assert list(pd.read_parquet(released).region.cat.categories) == ["east", "north", "south", "west"]


@pytest.mark.drill
def test_csv_types_come_out_as_they_went_in(run_flow, tmp_path, rng, cli):
    outcome = run_flow(every_type(rng), marking={"marked": ["number"]})
    before, after = popmask.read_table(tmp_path / "source.csv"), popmask.read_table(outcome.release / "data.csv")
    pd.testing.assert_series_equal(before.dtypes, after.dtypes)
    assert same_rows(before.drop(columns="number"), after.drop(columns="number"))
    for name in "data.csv", "data.parquet":
        assert cli("check", tmp_path / "source.csv", outcome.release / name, "--marked", "number").exit_code == 0


def test_columns_rows_and_identifiers_are_selected(run_flow, people):
    data = {"columns": ["id", "weight", "height"], "identifiers": ["id"], "where": "sex == 'male' and age >= 40"}
    outcome = run_flow(people.assign(id=range(len(people))), data, marking=WEIGHT, publish={"formats": ["csv"]})
    released = pd.read_csv(outcome.release / "data.csv")
    assert list(released.columns) == ["weight", "height"]
    assert sorted(released.weight) == sorted(people.query(data["where"]).weight)
    assert not (outcome.release / "data.parquet").exists()


@pytest.mark.drill
def test_the_least_error_is_published_unless_another_is_named(run_flow, people):
    config = {"marking": WEIGHT, "methods": ["resample", "swap"], "rows": 500}
    outcome = run_flow(people, **config)
    errors = {candidate["label"]: candidate["error"] for candidate in outcome.metrics["candidates"]}
    assert errors["swap"] < errors["resample"]
    assert (outcome.manifest["popmask"]["method"], outcome.manifest["popmask"]["rows"]) == ("swap", len(people))
    named = run_flow(people, **config, publish={"method": "resample", "allow_repeats": True}).manifest["popmask"]
    assert (named["method"], named["rows"]) == ("resample", 500)


@pytest.mark.drill
def test_one_failing_method_does_not_stop_the_others(run_flow, people, monkeypatch):
    monkeypatch.setattr(Swap, "generate", lambda *_: 1 / 0)
    outcome = run_flow(people, marking=WEIGHT, methods=["swap", "resample"])
    assert (outcome.status, outcome.manifest["popmask"]["method"]) == (0, "resample")
    assert "ZeroDivisionError" in outcome.metrics["candidates"][0]["failure"]
    alone = run_flow(people, marking=WEIGHT, publish={"allow_repeats": True})
    assert (alone.status, len(alone.releases)) == (1, 1)


def test_a_method_that_breaks_its_promise_is_refused(run_flow, people, monkeypatch):
    monkeypatch.setattr(Swap, "generate", lambda self, inputs, context: Output(inputs.source))
    outcome = run_flow(people, marking=WEIGHT, methods=["swap", "resample"], publish={"method": "swap"})
    assert (outcome.status, outcome.releases) == (3, [])
    assert "swap failed independence, surviving_pairs" in outcome.error
    assert "Nothing was published" in (outcome.run / "report.html").read_text()
    assert str(outcome.run / "report.html") in outcome.text


def test_proxies_and_identifiers_are_refused_until_the_config_allows_them(run_flow, people):
    frame = people.assign(pounds=people.weight * 2.2, serial=range(len(people)))
    refused = run_flow(frame, marking=WEIGHT)
    assert (refused.status, refused.releases) == (3, [])
    assert "'pounds'" in refused.text
    assert "'serial'" in refused.text
    assert (refused.run / "report.html").exists()
    assert run_flow(frame, {"keep": ["serial"]}, marking=WEIGHT, gate={"allow_proxies": True}).status == 0


def test_inconclusive_publishes_only_what_is_independent_by_construction(run_flow, rng):
    outcome = run_flow(ten_people(), marking={"marked": ["W"]})
    assert (outcome.status, outcome.manifest["popmask"]["verdict"]) == (0, "inconclusive")
    assert any("by construction" in note for note in outcome.manifest["popmask"]["notes"])
    estimated = run_flow(
        correlated(rng, 60, 0.3), {"target": {"rehearse": 25}}, marking={"marked": "x"}, methods="transport"
    )
    assert (estimated.status, estimated.metrics["candidates"][0]["verdict"]["status"]) == (3, "inconclusive")


@pytest.mark.parametrize(
    ("data", "marking", "message"),
    [
        ({"source": "nowhere.csv"}, WEIGHT, "nowhere.csv does not exist"),
        ({}, {"marked": ["wieght"]}, "Did you mean 'weight'"),
        ({"source": "empty.csv"}, WEIGHT, "empty.csv is empty"),
        ({"where": "age > 500"}, WEIGHT, "empty"),
        ({"source": "infinite.csv"}, WEIGHT, "infinite values in 'weight'"),
        ({}, {"marked": []}, "Nothing is marked"),
        ({"columns": ["age", "sex"]}, {"marked": ["age", "sex"]}, "Every column is marked"),
        ({}, {"marked": ["u"], "variables": {"u": "(age - 50) ** 2"}}, "not invertible"),
        ({}, {"marked": ["u"], "variables": {"u": "weight / (age - 20)", "age": "age"}}, "division by zero"),
        ({}, {"marked": ["u"], "variables": {"u": "__import__('os').getcwd()"}}, "not allowed"),
        ({"target": "infinite.csv"}, WEIGHT, "same columns as the source"),
        ({"target": {"rehearse": 1400}}, WEIGHT, "at most half"),
    ],
)
def test_bad_input_gets_a_short_message_and_publishes_nothing(run_flow, tmp_path, people, data, marking, message):
    (tmp_path / "empty.csv").write_text("age,weight\n")
    (tmp_path / "infinite.csv").write_text("age,weight\n1,inf\n2,3\n")
    outcome = run_flow(people, data, marking=marking)
    assert (outcome.status, outcome.releases) == (2, [])
    assert message in outcome.error
    assert len(outcome.error.splitlines()) == 1
    assert not list(outcome.out.rglob("*.arrow"))


@pytest.mark.drill
def test_the_seed_reproduces_only_with_the_stores_key(run_flow, people, tmp_path):
    def rows():
        outcome = run_flow(people[:300], marking=WEIGHT, flags=["--dry-run"])
        assert (outcome.status, outcome.releases) == (0, [])
        return pd.read_parquet(outcome.run / "candidates/swap.parquet")

    first = rows()
    assert first.equals(rows())
    (tmp_path / "out/private/.key.json").write_text(json.dumps({"key": "01" * 32}))
    assert not first.equals(rows())


def test_no_cell_seed_or_key_reaches_prefect(run_flow, people, prefect_server, own_runs, monkeypatch, tmp_path):
    marker, seed = "MARKER-7f3a9c", 918273645546372819
    frame = people.astype({"age": str})
    frame.loc[5, "region"] = marker
    config = {"name": "planted", "marking": WEIGHT, "seed": seed, "publish": {"allow_repeats": True}}
    outcomes = [run_flow(frame, **config), run_flow(frame, {"types": {"region": "number"}}, **config)]
    outcomes.append(run_flow(frame.assign(age=frame.age.mask(frame.index == 9, marker)), **config))

    def choke(self, inputs, rng):
        try:
            float(inputs.source["region"][5].as_py())
        except ValueError as error:
            raise RuntimeError(str(error)) from error

    monkeypatch.setattr(Swap, "generate", choke)
    outcomes.append(run_flow(frame, **config, rows=99))
    assert [outcome.status for outcome in outcomes] == [0, 2, 2, 1]

    with get_client(sync_client=True) as client:
        tables = ArtifactFilter(key=ArtifactFilterKey(any_=["verdicts-planted"]))
        found = client.read_artifacts(artifact_filter=tables, flow_run_filter=own_runs())
    verdicts = [json.loads(artifact.data) for artifact in found]
    stored = b"".join(path.read_bytes() for path in prefect_server.rglob("*") if path.is_file())
    assert b"Unexpected RuntimeError" in stored
    assert any({"candidate": "swap", "check": "independence", "status": "passed"} in table for table in verdicts)
    public = b"".join(path.read_bytes() for path in outcomes[0].release.iterdir())
    for secret in marker, str(seed), "00" * 32:
        assert secret.encode() not in stored
        assert not any(secret in outcome.text + outcome.error for outcome in outcomes)
        assert secret == marker or secret.encode() not in public


@pytest.mark.drill
def test_the_embedded_server_keeps_every_task_run(tmp_path, people):
    people.to_csv(tmp_path / "people.csv", index=False)
    command = [sys.executable, "-m", "popmask", "mask", "people.csv", "--marked", "weight", "--json"]
    environment = os.environ | {"PREFECT_HOME": str(tmp_path / "prefect")}
    del environment["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert json.loads(result.stdout)["published"] == "swap"
    tasks = sqlite3.connect(tmp_path / "prefect/prefect.db").execute("select name, state_type from task_run").fetchall()
    stages = [
        "start",
        "ingest",
        "validate",
        "ledger",
        "mark",
        "swap",
        "evaluate",
        "gate",
        "select",
        "publish",
        "report",
    ]
    assert sorted((name.split("-")[0], state) for name, state in tasks) == sorted((s, "COMPLETED") for s in stages)
