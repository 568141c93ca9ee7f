"""A file is replaced just before a run reads it, and later put back."""

import shutil
from pathlib import Path

import fsspec
import pytest

from popmask.core.errors import TransientError
from popmask.core.sections import validated
from popmask.release import ingest as ingestion
from popmask.release import snapshots
from popmask.release.attempts import begin
from popmask.release.config import Config
from popmask.release.ingest import ingest
from popmask.release.request import request_of
from popmask.release.store import Store


def started(out, data, **keys):
    config = validated(Config, {"name": "test", "data": data, **(keys or {"marking": {"marked": ["weight"]}})})
    return begin(Store.at(out), config, dry_run=False, flow_run=None)[0]


def write(rows, location):
    if location.endswith(".csv"):
        rows.to_csv(location, index=False)
        return
    shutil.rmtree(location, ignore_errors=True)
    rows.to_parquet(location, index=False, partition_cols=["sex"], basename_template="part-{i}.parquet")
    Path(location, "_SUCCESS").touch()


@pytest.mark.parametrize(
    ("source", "engine", "is_remote"),
    [
        ("a.csv", "memory", False),
        ("parts", "memory", False),
        ("parts", "dask", False),
        ("memory://a.csv", "memory", True),
        ("parts", "dask", True),
    ],
)
def test_a_run_is_resumed_only_on_what_it_read(survey, tmp_path, prefect_server, source, engine, is_remote):
    source, out = source if "://" in source else str(tmp_path / source), "memory:/" * is_remote + f"{tmp_path}/out"

    def start():
        return started(out, {"source": source}, engine=engine, marking={"marked": ["weight"]})

    write(survey[:100], source)
    run = start()
    write(survey[100:300], source)
    assert ingest(run).source().num_rows == 200
    assert start() == run
    assert not (run.copies / "source").exists()
    write(survey[:100], source)
    assert ingest(start()).source().num_rows == 100


def test_a_file_that_is_there_only_for_the_reading_is_not_read(survey, tmp_path, monkeypatch):
    source, read = str(tmp_path / "a.csv"), ingestion.read_source

    def interfering(*arguments, **keywords):
        write(survey[100:300], source)
        try:
            return read(*arguments, **keywords)
        finally:
            write(survey[:100], source)

    write(survey[:100], source)
    monkeypatch.setattr(ingestion, "read_source", interfering)
    assert ingest(started(tmp_path / "out", {"source": source})).source().num_rows == 100


def test_a_file_that_is_being_written_is_not_taken(survey, tmp_path, monkeypatch):
    write(survey, source := str(tmp_path / "a.csv"))
    monkeypatch.setattr(snapshots, "_blocks", lambda location: iter([Path(location).read_bytes()[:1000]]))
    with pytest.raises(TransientError, match=r"a\.csv changed while it was read"):
        ingest(started(tmp_path / "out", {"source": source}))


@pytest.mark.parametrize(
    "method",
    [
        lambda file: {"method": "recode", "columns": {"sex": {"hierarchy": file}}},
        lambda file: {"method": "pass", "private": ["age"], "useful": ["sex"], "substitutes": file},
    ],
)
def test_a_methods_file_stays_as_it_was_hashed(survey, tmp_path, method):
    write(survey[:100], source := str(tmp_path / "a.csv"))
    write(survey[100:200], file := str(tmp_path / "b.csv"))
    run = started(tmp_path / "out", {"source": source}, methods=[method(file)])
    write(survey[200:300], file)
    request, hashed = request_of(ingest(run)), Path(file).read_bytes()
    write(survey[100:200], file)
    with fsspec.open(*run.config().files) as copy:
        assert (copy.read(), request_of(run)) == (hashed, request)
    again = started(tmp_path / "out", {"source": source}, methods=[method(file)])
    assert again != run
    other = request_of(ingest(again))
    assert (other.settings == request.settings, other.inputs == request.inputs) == (True, False)
