import json

import pandas as pd
import pytest
import torch
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterType

import popmask
from tests.samples import correlated

TARGET = {"target": "target.csv"}


def test_with_no_marking_the_best_safe_estimate_is_published(
    run_flow, tmp_path, rng, prefect_server, own_runs, cli, monkeypatch
):
    names = {"x": "hidden-7c1e"}
    correlated(rng, 400, 0).rename(columns=names).to_csv(tmp_path / "target.csv", index=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    methods = ["cart", {"method": "gan", "learning_rate": 50, "steps": 50}, {"method": "hybrid", "device": "cuda"}]
    source = correlated(rng, 4000, 0.8).rename(columns=names)
    outcome = run_flow(source, TARGET, methods=[*methods, "recovery"], rows=6001, publish={"disclose_marking": True})
    assert (outcome.status, outcome.manifest["popmask"]["method"]) == (0, "recovery"), outcome.text
    cart, gan, hybrid, _ = outcome.metrics["candidates"]
    assert (cart["verdict"]["status"], cart["leak"] > 0.9) == ("failed", True)
    assert "diverged" in gan["failure"]
    assert "finds no GPU" in hybrid["failure"]

    released = pd.read_parquet(outcome.release / "data.parquet")
    assert len(released) == 6001
    assert abs(released.corr().iloc[0, 1]) < 0.06
    assert {path.name for path in outcome.release.iterdir()} == {
        "data.csv",
        "data.parquet",
        "datapackage.json",
        "report.html",
    }

    assert "recovery found the marking" in (outcome.run / "report.html").read_text()
    with get_client(sync_client=True) as client:
        only_bars = ArtifactFilter(type=ArtifactFilterType(any_=["progress"]))
        found = client.read_artifacts(artifact_filter=only_bars, flow_run_filter=own_runs())
    bars = {artifact.description: artifact.data for artifact in found}
    assert bars["Training gan"] == bars["Inferring the marking"] == 100
    stored = b"".join(path.read_bytes() for path in prefect_server.rglob("*") if path.is_file())
    assert b"hidden-7c1e" not in stored
    assert b"apart from" not in b"".join(path.read_bytes() for path in outcome.release.iterdir())

    files = tmp_path / "source.csv", tmp_path / "source.csv", "--target", tmp_path / "target.csv"
    assert json.loads(cli("check", *files, "--json").stdout)["status"] == "failed"


@pytest.mark.drill
def test_a_target_that_shows_nothing_is_inconclusive(run_flow, tmp_path, rng):
    correlated(rng, 50, 0.1).to_csv(tmp_path / "target.csv", index=False)
    outcome = run_flow(correlated(rng, 1000, 0.1), TARGET, methods=["recovery"])
    assert (outcome.status, outcome.releases) == (3, [])
    assert outcome.metrics["candidates"][0]["verdict"]["status"] == "inconclusive"
    assert "recovery declined" in outcome.error
    assert "rows or more are needed" in outcome.text


@pytest.mark.parametrize(("rows", "message"), [(19, "at least 20 target rows"), (200, "subset of the source")])
def test_bad_targets(run_flow, tmp_path, people, rows, message):
    target = popmask.mask(people, ["weight"], seed=0) if rows < 20 else people
    target.head(rows).to_csv(tmp_path / "target.csv", index=False)
    outcome = run_flow(people, TARGET, methods=["transport"])
    assert (outcome.status, message in outcome.error) == (2, True)
