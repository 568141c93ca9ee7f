"""Each limit is applied before the work that it guards against."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import popmask
from popmask.core import limits
from popmask.core.sections import validated
from popmask.methods.registry import METHODS, make_method
from popmask.methods.settings import DataConfig
from popmask.release.config import Config
from popmask.release.inputs import load_companion, load_source
from popmask.study.cases import require_runnable
from popmask.study.design import Study

HIDERS = ("pass", "adversarial")
NORMAL = {"name": "n", "source": {"population": "normal"}, "markings": {"m": {"marked": ["x1"]}}}


@pytest.mark.parametrize(("names", "message"), [(40_000, "the limit is 32,767"), (20_000, "limit is 100,000,000")])
def test_json_records_with_names_of_their_own(names, message, tmp_path):
    (path := tmp_path / "t.jsonl").write_text("".join(f'{{"k{number}": 1}}\n' for number in range(names)))
    with pytest.raises(popmask.InputError, match=message):
        popmask.read_table(path)


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_columns_are_counted_before_they_are_typed(form, tmp_path, monkeypatch):
    record, path = {f"c{number}": number for number in range(2001)}, tmp_path / f"t.{form}"
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist([record]), path)
    else:
        path.write_text(json.dumps(record) if form == "jsonl" else pd.DataFrame([record]).to_csv(index=False))
    monkeypatch.setattr("popmask.tables.read.with_iso_dates", lambda *_: pytest.fail("typed first"))
    with pytest.raises(popmask.InputError, match=r"2,001 columns .* limit is 2,000.*data.columns"):
        load_source(DataConfig(source=str(path)))
    with pytest.raises(popmask.InputError, match="limit is 2,000"):
        load_companion(str(path), DataConfig(source=""), pa.table({"c1": [1]}), is_release=True)


def test_a_frame_has_the_limit_of_a_file():
    with pytest.raises(popmask.InputError, match="limit is 2,000"):
        popmask.mask(pd.DataFrame(np.zeros((5, 2001))), [0])


@pytest.mark.parametrize(
    ("model", "content"),
    [
        (Config, {"data": {"source": "t.csv"}, "methods": ["cart"], "rows": 10**11}),
        (Config, {"data": {"source": {"population": "cube", "rows": 10**11}}, "methods": ["cart"]}),
        *((Study, {"populations": [NORMAL], key: 10**11}) for key in ("source_rows", "target_rows", "draws", "seeds")),
        (Study, {"populations": [NORMAL], "source_rows": list(range(20, 60)), "target_rows": list(range(20, 60))}),
    ],
)
def test_counts_in_a_config(model, content):
    with pytest.raises(popmask.InputError, match="the limit is"):
        validated(model, {"name": "n", **content})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"population": "cube", "rows": 100_000, "dimensions": 100}, "100,000 rows of 100 values do not fit"),
        ({"population": "digits", "rows": 100_000}, "100,000 rows of 196 values do not fit"),
        ({"population": "mixture", "dimensions": 200, "components": 200}, "components.* do not fit"),
        ({"population": "cube", "dimensions": 2001}, "dimensions: the limit is 2,000"),
    ],
)
def test_generators_refuse_what_would_not_fit(source, message, monkeypatch):
    monkeypatch.setattr(limits, "memory_bytes", lambda: 10**8)
    with pytest.raises(popmask.InputError, match=message):
        load_source(DataConfig(source=source))


def test_the_size_of_a_network_and_of_its_training():
    private = {"epsilon": 1, "domain": {"a": {"min": 0, "max": 1}}}
    for name, kind in METHODS.items():
        needed = private if "epsilon" in kind.model_fields else {"private": "a"} if name in HIDERS else {}
        for option in {"steps", "source_steps", "epochs", "width", "batch", "pack"} & kind.model_fields.keys():
            with pytest.raises(popmask.InputError, match=f"option {option}: the limit is"):
                make_method(name, {option: 10**11, **needed})


def test_a_study_refuses_what_would_not_fit():
    with pytest.raises(popmask.InputError, match=r"draws.* do not fit"):
        require_runnable(validated(Study, {"name": "n", "populations": [NORMAL], "draws": 10**10}))


def test_a_limit_on_the_process_counts_as_its_memory():
    code = "import resource as r; from popmask.core import limits; r.setrlimit(r.RLIMIT_AS, (2**30, 2**30))"
    result = subprocess.run([sys.executable, "-c", f"{code}; print(limits.memory_bytes())"], capture_output=True)
    assert int(result.stdout) == 2**30


def test_the_sample_command(cli, tmp_path):
    result = cli("sample", tmp_path, "--rows", str(10**11), "--output", tmp_path / "rows.csv")
    assert (result.exit_code, "--rows: the limit is" in result.output) == (2, True)


def test_rows_that_are_asked_of_a_function():
    frame = pd.DataFrame({"a": [1, 2, 3] * 10, "b": [1, 2] * 15})
    with pytest.raises(popmask.InputError, match="rows: 100,000,000,000 rows of 2 values do not fit"):
        popmask.mask(frame, ["a"], method="resample", rows=10**11)
    with pytest.raises(popmask.InputError, match="do not fit"):
        popmask.synthesize(frame).sample(10**11)
