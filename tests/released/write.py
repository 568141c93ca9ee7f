"""Writes be6949d/: a store, its sources and configs, and the digests that go with it.

It was run once, with that commit's popmask installed, as `python -m tests.released.write FOLDER`. What it wrote stands
for users' stores, so never write it again. A later release gets a folder of its own.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from popmask.flows.release import release
from popmask.flows.server import prefect_api
from popmask.flows.tables import tables
from popmask.release.history import withdraw
from popmask.release.ledger.entries import Act
from popmask.release.store import Store
from tests.released.digests import GROUPS

MASKED = {"marking": {"marked": ["income"]}}
DOMAIN = {"age": {"min": 18, "max": 90}, "sex": {"values": ["female", "male"]}}
PASS = {"private": ["sex"], "useful": ["region"], "substitutes": "source", "pool": 60, "width": 8, "steps": 150}
CONFIGS = {
    "grown": MASKED | {"refresh": "append", "min_new_rows": 150},
    "held": MASKED | {"methods": ["population"], "publish": {"approval": "required", "disclose_marking": True}},
    "withdrawn": MASKED | {"data": {}},
    "private": {
        "data": {"identifiers": ["id"], "columns": ["age", "sex"]},
        "methods": [{"method": "marginals", "epsilon": 1, "domain": DOMAIN}],
        "budget": {"epsilon": 1.5},
    },
    "cells": {"tables": [{"by": ["region", "sex"]}, {"by": ["region"], "sum": "income"}], "methods": ["cell_key"]},
    "hidden": {"methods": [{"method": "pass", **PASS}]},
}


def people(name, rows, rng):
    age, is_male, region = rng.integers(18, 90, rows), rng.random(rows) < 0.5, rng.integers(3, size=rows)
    return pd.DataFrame(
        {
            "id": [f"{name[0]}{number}" for number in range(rows)],
            "sex": np.where(is_male, "male", "female"),
            "age": age,
            "region": np.array(["north", "east", "south"])[region],
            "height": (rng.normal(164, 6, rows) + 13 * is_male).round(1),
            "commute": (rng.gamma(4, 2, rows) + 15 * region).round(1),
            "income": (rng.lognormal(7, 0.4, rows) + 10 * age).round().astype(int),
        }
    )


def write_store(folder):
    rng, out = np.random.default_rng(0), str(folder / "store")
    for name, keys in CONFIGS.items():
        content = {"name": name, "seed": 1, "data": {"identifiers": ["id"]}} | keys
        content["data"] = {"source": f"{name}.csv", **content["data"]}
        (config := folder / f"{name}.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        rows = people(name, {"grown": 450, "hidden": 300, "withdrawn": 300}.get(name, 120), rng)
        if name == "grown":
            rows[300:].to_csv(folder / "grown-later.csv", index=False)
        for count in [150, 300] if name == "grown" else [len(rows)]:
            rows[:count].drop(columns=["id"] * (name == "withdrawn")).to_csv(folder / f"{name}.csv", index=False)
            run = (tables if name == "cells" else release)(str(config), out)
            print(name, run.record().headline)
        if name == "withdrawn":
            withdraw(Store.at(out), name, run.record().version, Act(by="holder", reason="wrong units"))
    shutil.rmtree(folder / "store/private/.locks")
    for report in folder.glob("store/private/*/*/report.html"):  # large, and never read again
        report.unlink()


if __name__ == "__main__":
    os.environ["LOGNAME"] = "holder"
    (folder := Path(sys.argv[1]).resolve()).mkdir()
    with prefect_api(), tempfile.TemporaryDirectory() as scratch:
        write_store(folder)
        found = {name: compute(Path(tempfile.mkdtemp(dir=scratch))) for name, compute in GROUPS.items()}
    (folder / "digests.json").write_text(json.dumps(found, indent=1) + "\n")
