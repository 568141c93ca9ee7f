import json
import stat

import numpy as np
import pandas as pd
import pytest
import yaml

from benchmarks.public_data import CONFIGS
from popmask import InputError
from popmask.methods.estimation.transport import Transport
from popmask.release.store import Store
from popmask.study import cases, design, summary
from popmask.study.results import SOURCE, TARGET, Results

NORMAL = {"name": "<normal>", "source": {"population": "normal"}}
NORMAL |= {"markings": {"35": {"map": "linear", "angle": 35, "marked": ["z1"]}}}
SMALL = {"name": "small", "populations": [NORMAL], "source_rows": 1000, "seeds": 2, "draws": 2000}
SMALL |= {"methods": [{"method": "transport", "map": "linear"}]}


@pytest.fixture
def config(tmp_path):
    def write(**changes):
        (tmp_path / "study.yaml").write_text(yaml.safe_dump(SMALL | changes))
        return tmp_path / "study.yaml"

    return write


@pytest.fixture
def run(config, tmp_path):
    def run(out="out", **changes):
        study = design.load_study(config(**changes))
        results = Results.start(Store.at(tmp_path / out), study)
        for case in results.study().cases:
            cases.run_case(study, case, results)
        return cases.collect(study, results).to_pandas()

    return run


@pytest.mark.drill
def test_the_command_writes_a_table_and_a_report(cli, prefect_server, config, tmp_path):
    methods = [*SMALL["methods"], "population", {"method": "gan", "steps": 30, "learning_rate": 99}]
    path = config(target_rows=[30, 300], methods=methods, distances=True)
    result = json.loads(cli("study", path, "--out", tmp_path / "out", "--json").stdout)
    assert result["exit_status"] == 0, result
    table, page = pd.read_parquet(result["results"]), (tmp_path / result["report"]).read_text()
    assert len(table) == 2 * 2 * 5
    assert table.groupby("method").leak.mean()[[SOURCE, "population"]].tolist() == pytest.approx([1, 0], abs=0.1)
    assert table.failure.notna().equals(table.method.str.startswith("gan"))
    assert all(text in page for text in ("&lt;normal&gt;", "Figure 4", "cross at 23.9°", "total variation", "diverged"))
    assert stat.S_IMODE((tmp_path / result["results"]).stat().st_mode) == 0o600
    assert not (tmp_path / "out/public").exists()


def test_it_resumes_and_gives_what_one_run_would(run, monkeypatch):
    run()
    fitted, fit = [], Transport.fit_each
    monkeypatch.setattr(
        Transport, "fit_each", lambda self, problems: fitted.append(len(problems)) or fit(self, problems)
    )
    resumed = run(seeds=3)
    assert fitted == [1]
    pd.testing.assert_frame_equal(resumed.drop(columns="seconds"), run("afresh", seeds=3).drop(columns="seconds"))
    assert len(run(seeds=2)) == 6


def test_a_changed_table_is_studied_afresh(run, tmp_path, people):
    subject = {"name": "people", "source": "people.csv", "markings": {"weight": {"marked": "weight"}}}
    errors = []
    for table in people, people.assign(age=people.age**2):
        table.to_csv(tmp_path / "people.csv", index=False)
        errors.append(run(populations=[subject], source_rows=400, methods=["resample"]).error)
    assert (errors[0] != errors[1]).all()


def test_the_gate_is_run_without_the_marking(run):
    verdicts = run(gate=True, target_rows=600, source_rows=3000).groupby("method").verdict.agg(set)
    assert (verdicts[SOURCE], verdicts["transport (map: linear)"]) == ({"failed"}, {"passed"})


def test_the_sweep_covers_every_combination(config):
    cube = {"name": "cube", "source": {"population": "cube"}, "dimensions": [2, 5], "source_rows": [50, 60, 70]}
    cube["markings"] = {"radius": {"map": "spherical", "marked": "radius"}, "x1": {"marked": "x1"}}
    cases = design.load_study(config(populations=[NORMAL, cube], target_rows=[20, 30])).cases
    assert len(cases) == 2 + 2 * 3 * 2 * 2
    assert {case.data.source.options.get("dimensions") for case in cases} == {None, 2, 5}


def test_gain_and_leak_are_ratios_of_means():
    rows = {TARGET: ([4, 8], [0, 0]), SOURCE: ([1, 1], [0.3, 0.5]), "one": ([1, 5], [0.3, -0.1])}
    place = dict.fromkeys(["population", "marking", "dimensions", "source_rows", "target_rows"], 1)
    table = pd.concat(
        pd.DataFrame({**place, "method": method, "seed": [0, 1], "error": errors, "dependence": dependence})
        for method, (errors, dependence) in rows.items()
    ).assign(failure=None, verdict=None, leak=np.nan)
    found = summary.summaries(table)[-1]
    assert (found.gain.value, found.leak.value) == pytest.approx((2, 0.5))
    assert (found.gain.low, found.gain.high) == pytest.approx((1.6, 4))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target_rows": 19}, "target_rows"),
        ({"seds": 3}, "Did you mean 'seeds'"),
        ({"populations": [NORMAL, NORMAL]}, "same name"),
        ({"populations": [NORMAL | {"markings": {"a": {"markd": "x1"}}}]}, "Did you mean 'marked'"),
        ({"populations": [NORMAL | {"markings": {"a": {"marked": "x9"}}}]}, "no column 'x9'"),
        ({"populations": [NORMAL | {"dimensions": 3}]}, "no option 'dimensions'"),
        ({"populations": [NORMAL | {"source": "nowhere.csv"}]}, "does not exist"),
        (
            {"populations": [NORMAL | {"source": str(CONFIGS.parent / "data/people.csv"), "source_rows": 1900}]},
            "needs 2,900",
        ),
    ],
)
def test_mistakes_are_met_before_any_work(config, changes, message):
    with pytest.raises(InputError, match=message):
        cases.require_runnable(design.load_study(config(**changes)))


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("studies/*.yaml")), ids=lambda path: path.stem)
def test_the_examples_are_valid(path, monkeypatch):
    monkeypatch.setattr(design, "require_file", lambda location, **_: None)
    assert design.load_study(path).cases


@pytest.mark.drill
@pytest.mark.xdist_group("drills")
def test_a_dask_cluster_gives_what_one_process_would(cli, prefect_server, config, run, tmp_path):
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, host="127.0.0.1", scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster:
        path = config(dask={"address": cluster.scheduler_address})
        result = json.loads(cli("study", path, "--out", tmp_path / "spread", "--json").stdout)
        assert cluster.scheduler.n_tasks == 2
    spread = pd.read_parquet(result["results"])
    pd.testing.assert_frame_equal(spread.drop(columns="seconds"), run().drop(columns="seconds"))
