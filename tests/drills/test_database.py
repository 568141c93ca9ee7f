import pandas as pd
import pyarrow as pa
import pytest
import yaml

from tests.database.servers import PASSWORD, breaking_off, execute, load, running_postgres
from tests.service.running import serving, until

pytestmark = [pytest.mark.drill, pytest.mark.xdist_group("drills")]
MARKING = {"marked": ["weight"]}


def test_a_schedule_follows_a_table_in_postgresql(tmp_path, survey):
    with running_postgres() as server:
        load(server.url(), "people", pa.table(survey[:600]))
        source = {"database": server.url(), "table": "people", "password_env": "SURVEY_PASSWORD"}
        config = {"data": {"source": source, "identifiers": ["id"]}, "marking": MARKING}
        config |= {"schedule": {"interval": "30s"}, "refresh": "append"}
        (tmp_path / "configs").mkdir()
        (tmp_path / "configs/job.yaml").write_text(yaml.safe_dump(config))
        (tmp_path / "configs/bad.yaml").write_text(yaml.safe_dump(config).replace("holder@", "holder:c0rrect@"))
        with serving(tmp_path, SURVEY_PASSWORD=PASSWORD) as service:

            def endings():
                runs = service.runs_of("release/job")
                assert not [run for run in runs if run["state_type"] in ("FAILED", "CRASHED")]
                return [run["state_name"] for run in runs if run["state_type"] == "COMPLETED"]

            until(lambda: "Published" in endings())
            execute(server.url(), "UPDATE people SET age = age WHERE age > 40", "VACUUM FULL people")
            until(lambda: "Unchanged" in endings())
            assert len(service.versions("job")) == 1
            load(server.url(), "people", pa.table(survey[600:].reset_index(drop=True)), "append")
            until(lambda: endings().count("Published") == 2)
            assert [len(pd.read_csv(version / "data.csv")) for version in service.versions("job")] == [600, 1500]
            assert all(run["auto_scheduled"] for run in service.runs_of("release/job"))
            form = service.deployment("release/job")["parameter_openapi_schema"]
            assert (set(form["properties"]), form["additionalProperties"]) == ({"methods", "rows", "dry_run"}, False)
            assert "Not deployed: bad.yaml" in service.notices
    leaking = [file.name for file in tmp_path.rglob("*") if file.is_file() and b"c0rrect" in file.read_bytes()]
    assert list(tmp_path.rglob("prefect.db"))
    assert leaking == ["bad.yaml"]


def test_dask_masks_a_table_of_a_database(run_flow, survey, tmp_path):
    load(f"duckdb:///{tmp_path}/survey.duckdb", "people", pa.table(survey))
    data = {"source": {"database": "duckdb:///survey.duckdb", "table": "people"}, "identifiers": ["id"]}
    outcome = run_flow("", data, marking=MARKING, engine="dask", dask={"workers": 1})
    assert outcome.status == 0, outcome.error
    assert sorted(pd.read_parquet(outcome.release / "data.parquet").weight) == sorted(survey.weight)


def test_a_run_that_keeps_losing_its_connection_publishes_nothing(run_flow, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    with running_postgres() as server, breaking_off(server, 400_000) as relay:
        load(server.url(), "people", pa.table({"weight": range(50_000)}))
        outcome = run_flow("", {"source": {"database": relay.url(), "table": "people"}}, marking=MARKING)
    assert (outcome.status, outcome.releases) == (1, [])
    assert "The connection to the database was lost while people was read" in outcome.error


def test_a_table_of_a_database_is_corrected_and_made_private(run_in, survey, tmp_path):
    load(url := f"sqlite:///{tmp_path}/survey.db", "people", pa.table(survey))
    data = {"source": {"database": url, "table": "people"}, "identifiers": ["id"]}
    version = run_in(tmp_path, "", data, marking=MARKING).release.name
    execute(url, "UPDATE people SET age = age + 1 WHERE id IN ('p1', 'p2')")
    assert run_in(tmp_path, "", data, marking=MARKING).status == 3
    revised = run_in(tmp_path, "", data, ["--revise", version, "--reason", "ages"], marking=MARKING)
    assert (revised.status, len(revised.releases)) == (0, 2), revised.error

    (folder := tmp_path / "private").mkdir()
    domain = {"sex": {"values": ["female", "male"]}, "age": {"min": 0, "max": 100}, "weight": {"min": 30, "max": 200}}
    private = run_in(folder, "", data, methods=[{"method": "marginals", "epsilon": 5, "domain": domain}])
    assert private.status == 0, private.error
