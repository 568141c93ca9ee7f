import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from prefect.blocks.system import Secret

from popmask.core.sections import validated
from popmask.release.attempts import begin
from popmask.release.config import Config
from popmask.release.ingest import ingest
from popmask.release.store import Store
from tests.database.servers import PASSWORD, execute, load
from tests.samples import fix_key

pytestmark = pytest.mark.xdist_group("database")
MARKING = {"marked": ["weight"]}


def started(out, source, **data):
    config = {"name": "test", "data": {"source": source, **data}, "marking": MARKING, "seed": 1}
    fix_key(out)
    return begin(Store.at(out), validated(Config, config), dry_run=False, flow_run=None)[0]


def test_a_table_is_published_once_and_then_appended_to(
    postgresql, survey, run_flow, own_runs, prefect_server, cli, monkeypatch
):
    load(postgresql, "people", pa.table(survey[:500]))
    execute(
        postgresql,
        "CREATE TYPE sex AS ENUM ('male', 'female')",
        "ALTER TABLE people ALTER sex TYPE sex USING sex::sex, ALTER weight TYPE numeric(5, 1)",
    )
    load(postgresql, "later", pa.table(survey[500:1000].reset_index(drop=True)))
    Secret(value=PASSWORD).save("survey-database", overwrite=True)
    monkeypatch.delenv("PGPASSWORD")

    def run():
        source = {"database": postgresql, "table": "people", "password_block": "survey-database"}
        return run_flow("", {"source": source, "identifiers": ["id"]}, marking=MARKING, refresh="append")

    first = run()
    assert (first.status, first.metrics["outcome"]) == (0, "published"), first.error
    execute(postgresql, "UPDATE people SET age = age WHERE age > 40", "VACUUM FULL people")
    assert run().metrics["outcome"] == "unchanged"
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert cli("reproduce", first.release, "--out", first.out).exit_code == 0

    execute(postgresql, "INSERT INTO people SELECT sex::sex, age, weight, id FROM later")
    grown = run()
    before, after = (pq.read_table(version / "data.parquet") for version in grown.releases)
    assert (len(before), len(after), after["weight"].type) == (500, 1000, pa.decimal128(5, 1))
    assert after["sex"].chunk(0).dictionary.to_pylist() == ["male", "female"]
    assert {*map(str, before.to_pylist())} <= {*map(str, after.to_pylist())}
    assert "have changed since" in cli("reproduce", grown.releases[0], "--out", grown.out).stderr
    assert "absent.db does not exist" in cli("reproduce", grown.release, "--source", "sqlite:///absent.db").stderr

    own_runs()
    stored = {
        file: file.read_bytes() for top in (grown.out, prefect_server) for file in top.rglob("*") if file.is_file()
    }
    assert any(file.name == "prefect.db" for file in stored)
    assert [file for file, content in stored.items() if b"c0rrect" in content] == []
    assert [file for file, content in stored.items() if "public" in file.parts and b"holder@" in content] == []


def test_bad_input_says_which_and_publishes_nothing(postgresql, run_flow, monkeypatch):
    def error(**source):
        outcome = run_flow("", {"source": {"database": postgresql, **source}}, marking=MARKING)
        assert (outcome.status, outcome.releases, list(outcome.out.glob("private/*/*/work"))) == (2, [], [])
        return outcome.error

    assert "no rows for the query" in error(query="SELECT 1 AS weight WHERE false")
    assert "no secret block 'absent'" in error(table="t", password_block="absent")
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    assert "refused the user or the password" in error(table="t")


def test_a_run_gets_the_rows_and_the_randomness_that_a_file_gives(url, survey, tmp_path):
    rows = survey[["id", "sex", "age", "weight"]].sort_values("id")
    rows.to_csv(tmp_path / "people.csv", index=False)
    shuffled = rows.sample(frac=1, random_state=0).astype({"age": "int32"})
    load(url, "people", pa.Table.from_pandas(shuffled, preserve_index=False))
    sources = str(tmp_path / "people.csv"), {"database": url, "table": "people"}
    file, table = (ingest(started(tmp_path / str(at), source)) for at, source in enumerate(sources))
    pd.testing.assert_frame_equal(file.source().table().to_pandas(), table.source().table().to_pandas())
    assert file.streams().secret == table.streams().secret
    assert not list(table.copies.rglob("people"))
    assert json.loads((table.folder / "provenance.json").read_text())["inputs"][0]["location"] == f"{url}/people"


def test_an_interrupted_run_is_resumed_only_on_the_same_rows(sqlite, survey, tmp_path):
    load(sqlite, "people", pa.table(survey[:100]))
    source = {"database": sqlite, "table": "people"}
    run = ingest(started(tmp_path / "out", source))
    assert started(tmp_path / "out", source) == run
    execute(sqlite, "DELETE FROM people WHERE id = 'p7'")
    assert started(tmp_path / "out", source) != run
    assert not run.work.exists()


def test_an_odd_value_stops_nothing_in_a_column_that_is_not_used(sqlite, tmp_path):
    execute(sqlite, "CREATE TABLE t (weight INT, note DATE)", "INSERT INTO t VALUES (1, 'never'), ('', NULL)")
    run = ingest(started(tmp_path / "out", {"database": sqlite, "table": "t"}, columns=["weight"]))
    assert run.source().table().to_pydict() == {"weight": [None, 1]}
