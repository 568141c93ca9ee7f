import json
import shutil

import numpy as np
import pandas as pd
import pytest

import popmask
from benchmarks import planted
from popmask.methods.models import population
from popmask.methods.synthesis.sequential import CartSynthesis

BMI = {"marked": ["bmi"], "variables": planted.BMI}


@pytest.mark.parametrize(
    ("gamma", "covariance"),
    [(15, [[2.2375, 0.454663], [0.454663, 0.6625]]), (35, [[1.572827, 0.337463], [0.337463, 1.327173]])],
)
@pytest.mark.drill
def test_the_masked_normal_has_the_closed_form_covariance(run_flow, gamma, covariance):
    source = {"population": "normal", "rho": 2.5, "gamma": gamma, "rows": 40_000}
    outcome = run_flow("", {"source": source}, methods=["population"])
    np.testing.assert_allclose(pd.read_parquet(outcome.release / "data.parquet").cov(), covariance, atol=0.05)
    assert outcome.metrics["inherently_masked"] == "no"
    assert "inherently" not in (outcome.release / "datapackage.json").read_text()


def test_recipients_draw_from_a_download_with_nothing_private(run_flow, people, tmp_path, cli):
    outcome = run_flow(people, marking=BMI, methods=["population"], rows=4500, publish={"disclose_marking": True})
    download = shutil.copytree(outcome.release, tmp_path / "download", copy_function=shutil.copyfile)
    shutil.rmtree(outcome.out)
    assert cli("verify", download).exit_code == 0
    report = (download / "report.html").read_text()
    assert "Standard errors follow the source's 1,500 rows" in report
    assert "which for this file is 2.00" in report

    for name in "a.parquet", "b.csv":
        assert cli("sample", download, "--rows", 250_001, "--output", tmp_path / name, "--seed", 4).exit_code == 0
    rows = pd.read_parquet(tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(rows, pd.read_csv(tmp_path / "b.csv"))
    pd.testing.assert_series_equal(rows.dtypes, pd.read_parquet(download / "data.parquet").dtypes)
    pd.testing.assert_frame_equal(rows, popmask.load(download).sample(250_001, seed=4))
    assert len(rows) == 250_001
    assert rows.height.equals(rows.height.round(1))
    assert abs((rows.weight / rows.height**2).corr(rows.weight * rows.height)) < 0.02

    again = run_flow(
        "", {"source": {"population": "release", "path": "download", "rows": 900}}, marking={"marked": "age"}
    )
    assert (again.status, again.manifest["popmask"]["rows"]) == (0, 900)

    assert "exists already" in cli("sample", download, "--rows", 5, "--output", tmp_path / "b.csv").stderr
    manifest = json.loads((download / "datapackage.json").read_text())
    manifest["resources"] = [entry | {"hash": "sha256:0"} for entry in manifest["resources"]]
    (download / "datapackage.json").write_text(json.dumps(manifest))
    refused = cli("sample", download, "--rows", 5, "--output", tmp_path / "c.csv")
    assert (refused.exit_code, "model.parquet does not match" in refused.stderr) == (3, True)
    assert not (tmp_path / "c.csv").exists()


def test_without_the_marking_disclosed_only_rows_are_published(run_flow, people, tmp_path, cli):
    outcome = run_flow(people, marking=BMI, methods=["population"])
    assert not list(outcome.out.rglob("model*"))
    result = cli("sample", outcome.release, "--rows", 5, "--output", tmp_path / "rows.csv")
    assert (result.exit_code, "disclose_marking" in result.stderr) == (2, True)


@pytest.mark.drill
def test_cart_publishes_rows_but_never_in_place_of_a_masking(run_flow, people, monkeypatch):
    outcome = run_flow(people, methods=["cart"], publish={"disclose_marking": True})
    assert (outcome.status, outcome.manifest["popmask"]["masked"]) == (0, False)
    assert not (outcome.release / "model.parquet").exists()
    shutil.rmtree(outcome.out)
    assert "cart failed independence" in run_flow(people, methods=["cart"], marking={"marked": "weight"}).error
    monkeypatch.setattr(CartSynthesis, "fit", lambda self, inputs, rng: lambda rows, rng: inputs.source)
    assert "cart failed copies" in run_flow(people, methods=["cart"]).error


def test_weights_add_up_in_a_release_and_in_a_sample_of_its_model(run_flow, people, tmp_path, cli, monkeypatch):
    people["factor"] = 3 * people.pop("age")
    config = {"marking": {"marked": "weight"}, "rows": 4500, "publish": {"disclose_marking": True}}
    outcome = run_flow(people, {"weight": "factor"}, methods=["population"], **config)
    assert outcome.manifest["popmask"]["verdicts"]["weights"] == "passed"
    monkeypatch.setattr(population, "_BATCH_ROWS", 4000)
    assert cli("sample", outcome.release, "--rows", 8001, "--output", tmp_path / "rows.parquet").exit_code == 0
    release = popmask.load(outcome.release)
    for rows in release.rows, release.sample(8001), pd.read_parquet(tmp_path / "rows.parquet"):
        weights = rows.factor
        assert weights.sum() == pytest.approx(people.factor.sum())
        assert weights.nunique() <= people.factor.nunique()  # one factor served every batch


def test_a_synthesizers_weights_add_up_too(run_flow, people):
    people["factor"] = 3 * people.pop("age")
    outcome = run_flow(people, {"weight": "factor"}, methods=["cart"], rows=3000)
    assert pd.read_parquet(outcome.release / "data.parquet").factor.sum() == pytest.approx(people.factor.sum())


@pytest.mark.drill
def test_weights_add_up_over_batches(run_flow, people):
    people["factor"] = 3 * people.pop("age")
    config = {"marking": {"marked": "weight"}, "refresh": "append", "min_new_rows": 100, "rows": 2100}
    assert run_flow(people[:700], {"weight": "factor"}, **config).status == 0
    weights = pd.read_parquet(run_flow(people, {"weight": "factor"}, **config).release / "data.parquet").factor
    assert (len(weights), weights.sum()) == (4500, pytest.approx(people.factor.sum()))


@pytest.mark.parametrize("dropped", [[], ["home"]])
def test_household_numbers_are_never_released(run_flow, rng, dropped):
    homes = planted.households(rng, 2000)
    homes["home"] = "SECRET" + homes.home.astype(str)
    outcome = run_flow(homes, {"unit": "home", "identifiers": dropped}, marking={"marked": "income"})
    assert outcome.manifest["popmask"]["verdict"] == "passed"
    assert "SECRET" not in (outcome.release / "data.csv").read_text()
    assert list(pd.read_parquet(outcome.release / "data.parquet")) == [name for name in homes if name not in dropped]
