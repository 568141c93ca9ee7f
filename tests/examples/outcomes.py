"""Running a whole config as its user would, and what must come of it."""

import json
from pathlib import Path

import pandas as pd

from tests.samples import fix_key


def require_success(cli, path, config, out):
    """Every method gives a result, and a release publishes one that passed the gate. Gives the command's answer."""
    methods = [method if isinstance(method, str) else method.get("method") for method in config.get("methods", [])]
    command = "study" if "populations" in config else "tables" if "tables" in config or "grid_map" in methods else "run"
    fix_key(out)
    answer = json.loads(cli(command, path, "--out", out, "--json").stdout)
    assert answer["exit_status"] == 0, answer.get("error")
    if command == "study":
        _require_results(pd.read_parquet(answer["results"]), config)
        assert all(own["name"] in Path(answer["report"]).read_text() for own in config["populations"])
        return answer
    for tier in answer.get("tiers", [answer]):
        manifest = json.loads(Path(tier["release"], "datapackage.json").read_text())
        assert (tier["outcome"], manifest["popmask"]["verdict"]) == ("published", "passed")
        assert [candidate["failure"] for candidate in tier["candidates"]] == [None] * (len(methods) or 1)
        assert cli("verify", tier["release"]).exit_code == 0
    return answer


def _require_results(results, study):
    """The source and the target are measured beside the methods. From a small target, recovery may decline."""
    assert results.groupby(["population", "marking"]).method.nunique().to_dict() == {
        (population["name"], marking): 2 + len(population["methods"])
        for population in study["populations"]
        for marking in population["markings"]
    }
    measured = results[results.declined.ne(True)]
    assert (measured.failure.dropna().tolist(), measured.error.notna().all()) == ([], True)
    assert set(results.method) - set(measured.method) <= {"recovery"}
