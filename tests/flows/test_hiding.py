import numpy as np
import pandas as pd
import pytest

from tests.hiding.records import LABELS, QUICK, arrays, mixed, series

PASS = {"method": "pass", **LABELS, **QUICK}


def checks(outcome, number=0):
    verdict = outcome.metrics["candidates"][number]["verdict"]
    return {check["name"]: check for check in verdict["checks"] + verdict.get("not_applicable", [])}


@pytest.mark.drill
def test_pass_is_published_and_the_baseline_is_not(run_flow, rng, cli):
    baseline = {"method": "adversarial", **LABELS, "steps": 20, "width": 8}
    outcome = run_flow(frame := mixed(rng).sort_values("kind"), methods=[baseline, PASS])
    assert (outcome.metrics["published"], checks(outcome)["probing"]["status"]) == ("pass", "failed")
    assert checks(outcome)["linkage"]["effect"] > 0.1
    assert {"withheld", "probing", "copies"} <= set(outcome.manifest["popmask"]["verdicts"])
    rows = pd.read_csv(outcome.release / "data.csv")
    assert (list(rows), len(rows)) == (list(frame)[1:], 900)
    assert abs(np.corrcoef(rows.kind, rows.index)[0, 1]) < 0.15
    assert not any(word in file.read_bytes() for file in outcome.release.iterdir() for word in (b'"side"', b"NAG"))
    report = (outcome.run / "report.html").read_text()
    assert all(title in report for title in ("mNAG is", "The best that can be had", "not a guarantee"))
    assert cli("verify", outcome.release).exit_code == 0

    later = run_flow(mixed(rng), methods=[{"method": "pass", "model": str(outcome.run / "models/pass.safetensors")}])
    assert (len(later.releases), later.manifest["popmask"]["options"]["model"]) == (2, "saved")


@pytest.mark.drill
def test_embeddings_with_a_file_of_substitutes(run_flow, rng, tmp_path):
    arrays(rng, (12,)).to_parquet(tmp_path / "source.parquet")
    arrays(rng, (12,), 100).to_parquet(tmp_path / "volunteers.parquet")
    config = {"source": "source.parquet", "methods": [PASS | {"substitutes": "volunteers.parquet"}]}
    assert "Set publish: {formats: [parquet]}" in run_flow(**config).error
    outcome = run_flow(**config, publish={"formats": "parquet"})
    assert outcome.manifest["resources"][0]["schema"]["fields"][1] == {"name": "values", "type": "array", "blanks": 0}
    assert b"volunteers" not in (outcome.release / "datapackage.json").read_bytes()
    assert "real records from a separate file" in (outcome.release / "report.html").read_text()

    arrays(rng, (12,), 100).to_parquet(tmp_path / "volunteers.parquet")
    assert "in common with" in run_flow(**config, publish={"formats": "parquet"}).error


@pytest.mark.drill
def test_windows_leave_whole_and_without_their_series(run_flow, rng):
    windows = {"series": "trial", "time": "t", "length": 20, "stride": 10}
    outcome = run_flow(frame := series(rng, 120, 60), methods=[PASS | {"windows": windows, "substitutes": "source"}])
    rows = pd.read_parquet(outcome.release / "data.parquet")
    assert (list(rows), len(rows)) == (["window", "step", "kind", "values"], 120 * 5 * 20)
    places = pd.Series(frame.index, frame["values"].round(6)).groupby(level=0).first()
    assert (np.diff(places[rows["values"][:20].astype("float32").round(6)]) == 1).mean() > 0.8
    assert outcome.metrics["candidates"][0]["probing"]["groups"] == 120


@pytest.mark.drill
def test_the_distance_transform_is_shown_to_stay_close(run_flow, people):
    outcome = run_flow(people.sort_values("age"), methods=["distance_transform"])
    assert (outcome.status, "closeness" in outcome.error) == (3, True)
    assert checks(outcome)["closeness"]["effect"] > 0.99
    report = (outcome.run / "report.html").read_text()
    assert all(words in report for words in ("Davies-Bouldin", "filtered mode", "sorted by kind", "protects little"))
    unfiltered = {"method": "distance_transform", "window": 1, "columns": "height"}
    accepted = run_flow(people, methods=[unfiltered], gate={"max_correlation": 1})
    assert ("failed linkage" in accepted.error, accepted.metrics["candidates"][0]["evaluation"]["controls"] > 0) == (
        True,
        True,
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"methods": [PASS, "cart"]}, "must have the same labels"),
        ({"methods": [PASS], "marking": {"marked": "a"}}, "cannot go with a marking"),
        ({"methods": [PASS], "data": {"identifiers": "side"}}, "drops 'side' before"),
        ({"steps": [PASS, "cart"]}, "cannot be a step"),
    ],
)
def test_what_could_release_a_private_label_is_refused(config, message, run_flow, rng):
    outcome = run_flow(mixed(rng, 50), **config)
    assert (outcome.status, message in outcome.error) == (2, True)
