"""The digests and random streams that a stored ledger, or noise that was published, depends on.

When the code moves, follow it here. The values in digests.json never change: with another request digest, unchanged
input is refused, and with another stream, two releases have independent noise that can be averaged away.
"""

import copy
import datetime
import hashlib
import json
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import yaml

import popmask
from popmask.core.randomness import Streams
from popmask.methods.privacy.noise import SeededNoise
from popmask.release.attempts import begin
from popmask.release.candidates import generate, workspace_of
from popmask.release.config import load_config
from popmask.release.ingest import ingest
from popmask.release.ledger.fingerprints import cells_of
from popmask.release.ledger.rows import Fingerprints
from popmask.release.request import request_of
from popmask.release.store import Store
from popmask.release.tiers import tiers_of
from popmask.tables.files import file_digest
from popmask.tables.frames import content_hash

KEY = bytes(range(32))
NUMBERS = np.arange(120)
ROWS = pd.DataFrame(
    {
        "id": NUMBERS + 1000,
        "home": NUMBERS // 2,
        "sex": np.array(["female", "male"])[NUMBERS * 7 % 11 % 2],
        "age": 18 + NUMBERS * 37 % 61,
        "region": np.array(["north", "east", "south"])[NUMBERS // 2 % 3],
        "height": (1500 + NUMBERS * 53 % 431) / 10,
        "weight": (500 + NUMBERS * 71 % 467) / 10,
        "w": 10 + NUMBERS // 2 % 7,
    }
)
EVERY_TYPE = {
    "whole": pa.array([1, None, -3]),
    "fraction": pa.array([0.1, -0.0, None]),
    "text": pa.array(["007", " é ", None]),
    "category": pa.array(["b", "a", "b"]).dictionary_encode(),
    "flag": pa.array([True, False, None]),
    "day": pa.array([datetime.date(2020, 2, 29), None, datetime.date(1960, 1, 1)]),
    "moment": pa.array([0, 1_600_000_000_500_000, None], pa.timestamp("us", "UTC")),
}

MARKED = {"marking": {"marked": ["weight"]}}
DOMAIN = {"age": {"min": 18, "max": 80}, "sex": {"values": ["female", "male"]}}
PRIVATE = {"epsilon": 1, "domain": DOMAIN}
NARROW = {"data": {"columns": ["age", "sex"]}}
SUBSTITUTES = "memory://substitutes.csv"  # its address goes into the settings, so it must be the same anywhere
LABELS = {"private": ["sex"], "useful": ["region"]}
CLASSICAL = {"data": {"keys": ["sex", "age", "region"], "confidential": ["height", "weight"]}}
TABLES = {"tables": [{"by": ["region", "sex"]}, {"by": ["region"], "sum": "weight", "name": "weights"}]}
FORMULAS = {"bmi": "weight / (height / 100) ** 2", "size": "height * weight"}
CONFIGS = {
    "swap": MARKED,
    "formulas": {"marking": {"variables": FORMULAS, "marked": ["bmi"]}, "methods": ["swap", "resample", "population"]},
    "map": {"marking": {"map": "linear", "angle": 35, "columns": ["height", "weight"], "marked": ["z1"]}},
    "survey": {
        "data": {"weight": "w", "household": "home", "where": "age >= 20", "missing": ["?"], "keep": ["age"]},
        "marking": {"marked": ["weight"], "within": ["region"]},
        "rows": 200,
    },
    "limits": MARKED
    | {
        "data": {"types": {"region": "category"}, "separator": ","},
        "gate": {"max_leak": 0.2, "allow_proxies": True, "rules": ["age >= 18"], "max_copies": 0.05},
        "publish": {"formats": ["csv", "xlsx"], "disclose_marking": True, "approval": "required"},
        "refresh": "append",
        "retention": {"runs": 3},
        "schedule": {"cron": "0 3 * * *"},
    },
    "estimators": {
        "data": {"target": "target.csv"},
        "methods": ["augmentation", {"method": "transport", "map": "linear"}, "gan", "transfer", "hybrid", "recovery"],
    },
    "rehearsal": MARKED | {"data": {"target": {"rehearse": 30}}, "methods": ["transport"]},
    "generator": {"data": {"source": {"population": "normal", "rows": 50}, "identifiers": []}, "methods": ["cart"]},
    "synthesizers": {
        "methods": ["cart", "parametric", "loglinear", "simulacrum", "ctgan", "adsgan"],
        "constraints": ["age >= 18"],
        "condition": "age < 70",
        "evaluation": {"sensitive": ["weight"], "label": "sex"},
    },
    "households": {"data": {"unit": "home", "weight": "w"}, "methods": ["households"]},
    "chain": MARKED | {"steps": ["cart", "swap"]},
    "marginals": NARROW | {"methods": [{"method": "marginals", "steps": 1, **PRIVATE}], "budget": {"epsilon": 4}},
    "tiers": NARROW | {"methods": [{"method": "marginals", "steps": 1, **PRIVATE, "epsilon": [0.5, 2]}]},
    "dpgan": NARROW | {"methods": [{"method": "dpgan", **PRIVATE}]},
    "pategan": NARROW | {"methods": [{"method": "pategan", **PRIVATE}]},
    "hiding": {
        "methods": [{"method": "pass", "substitutes": SUBSTITUTES, **LABELS}, {"method": "adversarial", **LABELS}]
    },
    "classical": CLASSICAL
    | {
        "steps": [
            {"method": "sampling", "fraction": 0.5},
            {"method": "recode", "columns": {"age": {"breaks": [30, 50]}}},
            {"method": "top_bottom", "share": 0.05},
            {"method": "suppression", "k": 5, "importance": ["sex"]},
            {"method": "microaggregation", "k": 4},
        ]
    },
    "perturbation": CLASSICAL | {"methods": ["noise", "rank_swap", "rounding", "resampled_averages", "pram"]},
    "record swap": {
        "data": CLASSICAL["data"] | {"household": "home"},
        "methods": [{"method": "record_swap", "areas": ["region"]}],
    },
    "tables": TABLES
    | {"hierarchies": {"age": {"digits": [1]}}, "methods": ["cell_suppression", "small_count_rounding"]},
    "cell keys": TABLES | {"methods": ["cell_key"]},
    "cell keys of whole rows": TABLES
    | {"data": {"identifiers": []}, "methods": [{"method": "cell_key", "variance": 2}]},
    "grid": {"methods": [{"method": "grid_map", "x": "height", "y": "weight", "size": 10}]},
}
CONFIGS["tables"]["tables"] = [*TABLES["tables"], {"by": ["age"]}]


def short(content):
    return hashlib.sha256(content).hexdigest()[:24]


def ingested(folder, keys):
    """A run that has read its source, in a store with known keys."""
    ROWS.to_csv(folder / "source.csv", index=False, lineterminator="\n")
    for file in folder / "target.csv", SUBSTITUTES:
        ROWS.assign(weight=ROWS.weight[::-1].to_numpy() + 1).to_csv(file, index=False, lineterminator="\n")
    data = {"source": "source.csv", "identifiers": ["id"]} | keys.get("data", {})
    (folder / "config.yaml").write_text(yaml.safe_dump({"seed": 1} | keys | {"data": data}, sort_keys=False))
    store = Store.at(folder / "store")
    store.ledger.folder.mkdir(parents=True, exist_ok=True)
    for file, key in (store.private / ".key.json", KEY), (store.ledger.folder / ".key.json", KEY[::-1]):
        file.write_text(json.dumps({"format_version": 1, "key": key.hex()}))
    run, _ = begin(store, tiers_of(load_config(folder / "config.yaml"))[-1], dry_run=False, flow_run=None)
    return ingest(run)


def requests(folder):
    """For each config, what the ledger compares, and the secret that all its streams come from."""
    runs = ((name, ingested(folder, keys)) for name, keys in CONFIGS.items())
    return {
        name: {part: own[:24] for part, own in request_of(run).model_dump().items()}
        | {"streams": short(run.streams().secret)}
        for name, run in runs
    }


def large_source(folder):
    """Past one part, the file's digest and the whole data section go into the streams."""
    with mock.patch("popmask.tables.parts.CELLS_PER_PART", 500):
        run = ingested(folder, MARKED)
    return {"parts": len(run.source()), "streams": short(run.streams().secret), "inputs": request_of(run).inputs}


def hashes(folder):
    (folder / "parts").mkdir()
    for name in "a.parquet", "b.parquet", "_SUCCESS":
        (folder / "parts" / name).write_text(name)
    found = {name: content_hash(pa.table({name: column})).hex() for name, column in EVERY_TYPE.items()}
    return found | {name: file_digest(str(folder / name)) for name in ("parts", "parts/a.parquet")}


def fingerprints(folder):
    found = {}
    for is_typed in False, True:
        rows = Fingerprints.of(cells_of(pa.table(EVERY_TYPE), is_typed=is_typed), KEY)
        for columns in [*([name] for name in rows.columns), rows.columns]:
            found[", ".join(columns) + " (typed)" * is_typed] = short(rows.over(columns).astype("<u8").tobytes())
    return found


def streams(folder):
    """Labels are seeds, so these go through the code that names them."""
    derived, run = Streams.derive(7, b"source", KEY), ingested(folder, MARKED)
    generate(run, "swap")
    masked = popmask.mask(ROWS[["sex", "age", "weight"]], ["weight"], seed=1)
    return {
        "secret": derived.secret.hex(),
        "generator": derived.generator("method", "swap").bytes(12).hex(),
        "source": run.source_generator().bytes(12).hex(),
        "swap in a run": content_hash(run.candidate("swap").table()).hex(),
        "swap in Python": short(masked.to_csv(index=False, lineterminator="\n").encode()),
    }


def cell_keys(folder):
    found = {}
    for name in "cell keys", "cell keys of whole rows":
        generate(run := ingested(folder, CONFIGS[name]), "cell_key")
        values = run.candidate("cell_key").table()["value"].to_pylist()
        found[name] = {
            "record keys": short(workspace_of(run).inputs("cell_key")[0].record_keys.tobytes()),
            "values": str(values),
        }
    return found


def seeded_noise(folder):
    """The key of the noise that each private method gets. What is fitted to the noisy counts may change."""
    keys, start = [], SeededNoise.__init__

    def recording(noise, rng):
        keys.append(copy.deepcopy(rng).bytes(12).hex())
        start(noise, rng)

    noise = SeededNoise(np.random.default_rng(0))
    found = {"integers": str(noise.integers(12, 5.0).tolist()), "uniform": noise.uniform(2).tolist()}
    with mock.patch.object(SeededNoise, "__init__", recording):
        popmask.synthesize(ROWS[["age", "sex"]], "marginals", seed=1, steps=1, **PRIVATE)
        found["marginals in Python"] = keys.pop()
        for name in "marginals", "tiers":
            generate(ingested(folder, CONFIGS[name]), "marginals")
            found[f"{name} in a run"] = keys.pop()
        for name in "dpgan", "pategan":
            ingested(folder, CONFIGS[name]).config().methods[0].curator(np.random.default_rng(0))
            found[name] = keys.pop()
    return found


GROUPS = {own.__name__: own for own in (requests, large_source, hashes, fingerprints, streams, cell_keys, seeded_noise)}
