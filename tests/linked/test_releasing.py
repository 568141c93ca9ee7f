"""Linked tables through a run, from files and from a database."""

import sqlite3
from contextlib import closing

import frictionless
import pytest
from starlette.testclient import TestClient

import popmask
from popmask import InputError
from popmask.cli.service.downloads import download_app
from popmask.core.sections import validated
from popmask.methods.synthesis.sequential import CartSynthesis
from popmask.release.config import Config
from popmask.release.linked import reading, workspace
from popmask.release.tiers import revising
from popmask.tables.database import snapshot
from tests.linked.samples import LINKS, clinic

drill = pytest.mark.drill
FILES = {
    "homes": {"source": "homes.csv"},
    "people": {"source": "people.csv", "parent": "homes", "foreign_key": "home"},
    "visits": {"source": "visits.csv", "parent": "people", "foreign_key": "person"},
}
IN_SQLITE = {name: {"source": {"database": "sqlite:///clinic.db", "table": name}} for name in FILES}
SCHEMA = """
CREATE TABLE homes (id INTEGER PRIMARY KEY, region TEXT);
CREATE TABLE people (id INTEGER PRIMARY KEY, home INTEGER REFERENCES homes, age INTEGER, income REAL);
CREATE TABLE visits (id INTEGER PRIMARY KEY, person INTEGER REFERENCES people (id), day DATE, cost REAL, ward TEXT);
"""


@pytest.fixture
def frames():
    return clinic(homes=200)


@pytest.fixture
def release(run_flow, tmp_path):
    def run(frames, tables=FILES, marked="people.income", **config):
        for name, frame in frames.items():
            frame.to_csv(tmp_path / f"{name}.csv", index=False)
        return run_flow(None, {"tables": tables}, **({"marking": {"marked": marked}} if marked else {}), **config)

    return run


def test_one_release_holds_every_table_and_is_made_once(release, frames, run_flow, cli):
    outcome = release(frames)
    assert outcome.status == 0, outcome.error
    folder, facts = outcome.release, outcome.manifest["popmask"]
    assert {path.stem for path in folder.iterdir()} == {*frames, "datapackage", "report"}
    assert (facts["format_version"], facts["verdict"], facts["verdicts"]["keys"]) == (2, "passed", "passed")
    (schema,) = (found["schema"] for found in outcome.manifest["resources"] if found["path"] == "visits.csv")
    reference = {"fields": ["person"], "reference": {"resource": "people-csv", "fields": ["id"]}}
    assert (schema["primaryKey"], schema["foreignKeys"]) == (["id"], [reference])
    assert frictionless.validate(folder / "datapackage.json").valid
    assert not any("(mean)" in (folder / name).read_text() for name in ("report.html", "datapackage.json"))

    loaded = popmask.load(folder)
    assert {name: rows.shape for name, rows in loaded.rows.items()} == {name: f.shape for name, f in frames.items()}
    assert loaded.codebook.query("table == 'people'").column.tolist() == list(frames["people"])
    assert not loaded.rows["people"].id.isin(frames["people"].id).any()

    assert "Nothing new" in release(frames | {"visits": frames["visits"][::-1]}).text
    wards = frames["visits"].ward.mask(frames["visits"].index == 0, "lung")
    again = release(frames | {"visits": frames["visits"].assign(ward=wards)})
    assert (again.status, "comparing two releases" in again.error, "append" in again.error) == (3, True, False)
    flat = run_flow(frames["visits"], {"identifiers": ["id", "person"]}, name="flat", marking={"marked": ["cost"]})
    assert (flat.status, "comparing two releases" in flat.error) == (3, True)


@drill
def test_the_ledger_knows_a_table_of_one_column(release, frames, run_flow):
    frames = frames | {"people": frames["people"].drop(columns="age")}
    assert release(frames).status == 0
    others = {"homes": frames["homes"].assign(region=frames["homes"].id % 2), "visits": clinic(1, 150)["visits"]}
    assert "comparing two releases" in release(frames | others, name="again").error
    assert "comparing two releases" in release(frames | {"visits": others["visits"]}, marked="visits", name="b").error


@drill
def test_the_ledger_tells_other_people_from_the_same(release, frames, run_flow):
    assert run_flow(frames["visits"], {"identifiers": ["id", "person"]}, marking={"marked": ["cost"]}).status == 0
    assert "comparing two releases" in release(frames, name="linked").error
    assert release(clinic(1, 200), name="next").status == 0
    assert release(clinic(2, 200), name="third").status == 0
    assert "comparing two releases" in release(clinic(2, 200), marked="visits", name="other").error
    words = {"age": "years", "income": "pay", "day": "date", "cost": "fee", "ward": "unit"}
    renamed = {name: frame.rename(columns=words).iloc[:, ::-1] for name, frame in clinic(2, 200).items()}
    assert "comparing two releases" in release(renamed, marked="people.pay", name="renamed").error


@drill
def test_a_database_gives_its_keys_and_the_version_is_reproduced(release, frames, tmp_path, cli):
    with closing(sqlite3.connect(tmp_path / "clinic.db")) as connection:
        connection.executescript(SCHEMA)
        for name, frame in (frames | {"visits": frames["visits"].astype({"day": str})}).items():
            frame.to_sql(name, connection, index=False, if_exists="append")
        outcome = release({}, IN_SQLITE, "visits", publish={"formats": ["csv", "dta"], "disclose_marking": True})
        assert outcome.status == 0, outcome.error
        visits = {"key": "id", "parent": "people", "foreign_key": "person", "parent_key": "id", "time": "day"}
        assert outcome.manifest["popmask"]["linked_tables"]["visits"] == {"rows": len(frames["visits"]), **visits}
        assert popmask.check(frames, popmask.load(outcome.release).rows, "visits", links=LINKS).passed
        assert cli("reproduce", outcome.release, "--out", outcome.out).exit_code == 0
        connection.executescript("UPDATE visits SET cost = 1 WHERE id = 1")
    assert "rows of visits have changed" in cli("reproduce", outcome.release, "--out", outcome.out).stderr


@drill
def test_a_held_release_is_approved_only_as_it_was_judged_and_can_be_withdrawn(release, frames, tmp_path, cli):
    outcome = release(frames, publish={"approval": "required"})
    file = outcome.run / "candidates/swap/visits.parquet"
    judged = file.read_bytes()
    frames["visits"].to_parquet(file)
    assert "not as the gate left it" in cli("approve", outcome.run).stderr
    file.write_bytes(judged)
    assert cli("approve", outcome.run).exit_code == cli("verify", folder := outcome.release).exit_code == 0
    with TestClient(download_app(outcome.out / "public", None, "http://localhost"), "http://localhost") as client:
        assert "visits.csv" in client.get("/test/").text
        assert client.get("/test/latest/visits.csv").content == (folder / "visits.csv").read_bytes()
    (moved := tmp_path / "moved").mkdir()
    for name in frames:
        (tmp_path / f"{name}.csv").rename(moved / f"{name}.csv")
    assert cli("reproduce", folder, "--out", outcome.out, "--source", moved).exit_code == 0
    assert cli("releases", "test", "--withdraw", folder.name, "--out", outcome.out).exit_code == 0
    assert not folder.exists()


@drill
def test_the_gate_judges_the_files(release, frames, monkeypatch):
    write = workspace.write_parquet
    monkeypatch.setattr(workspace, "write_parquet", lambda parts, path: write([p[:1000] for p in parts], path))
    outcome = release(frames)
    assert (outcome.status, "failed" in outcome.error, "tables" in outcome.error, outcome.releases) == (3, 1, 1, [])


@drill
def test_each_table_is_read_by_its_own_keys(release, frames):
    people = frames["people"].assign(income=frames["people"].income.mask(frames["people"].index % 9 == 0, -9))
    words = {"codebook": {"income": {"label": "Yearly income", "missing": {-9: "Refused"}}}}
    outcome = release(frames | {"people": people}, FILES | {"people": FILES["people"] | words})
    loaded = popmask.load(outcome.release)
    assert loaded.rows["people"].income.isna().sum() == (people.income == -9).sum()
    assert loaded.codebook.set_index("column").title["income"] == "Yearly income"
    orphaned = release(frames | {"people": people[5:]}, name="orphans")
    assert (orphaned.status, "orphan(s), with no match in 'people.id'" in orphaned.error) == (2, True)


@pytest.mark.parametrize(
    ("keys", "data", "message"),
    [
        ({"methods": ["cart"]}, {}, "cart cannot release these"),
        ({"methods": ["resample"]}, {}, "resample cannot release these"),
        *(({key: value}, {}, f"{key} is not for") for key, value in {"refresh": "append", "engine": "dask"}.items()),
        *(({key: 2}, {}, f"{key} is not for") for key in ("rows", "syntheses")),
        ({"analyses": [{"mean": "people.age"}]}, {}, "analyses is not for"),
        ({}, {"where": "age > 3"}, "data.where is not for"),
        ({}, {"missing": ["?"]}, "data.missing belongs to a table"),
        ({}, {"source": "people.csv"}, "either source or tables"),
        ({}, {"tables": FILES | {"../x": FILES["homes"]}}, "names become files"),
        ({}, {"tables": IN_SQLITE | {"x": {"source": {"database": "sqlite:///b", "table": "x"}}}}, "one snapshot"),
    ],
)
def test_what_is_not_supported_stops_before_any_work(keys, data, message):
    with pytest.raises(InputError, match=message):
        validated(Config, {"name": "x", "data": {"tables": FILES} | data, "marking": {"marked": "visits"}, **keys})


def test_the_config_breaks_a_cycle_in_a_databases_keys():
    tables = {"homes": IN_SQLITE["homes"], "people": IN_SQLITE["people"] | {"parent": "homes"}}
    declared = {
        "homes": snapshot.Keys(("id",), (snapshot.ForeignKey(("head",), "people", ("id",)),)),
        "people": snapshot.Keys(("id",), (snapshot.ForeignKey(("home",), "homes", ("id",)),)),
    }
    keys = reading._keys(Config(name="x", data={"tables": tables}, marking={"marked": "people"}).data.tables, declared)
    assert (keys["homes"].parent, keys["people"].foreign_key, "head" in keys["homes"].references) == (
        None,
        "home",
        True,
    )


def test_linked_tables_are_not_revised():
    with pytest.raises(InputError, match="cannot be revised"):
        revising(Config(name="x", data={"tables": FILES}, marking={"marked": "visits"}), "latest", "A slip.")


def test_a_synthesis_is_published_without_a_label_of_one_home(release):
    frames = clinic(homes=500)
    visits = frames["visits"]
    is_one_homes = visits.person.isin(frames["people"].query("home == 3").id)
    assert is_one_homes.sum() >= 3
    frames["visits"] = visits.assign(ward=visits.ward.mask(is_one_homes, "leprosy"))
    outcome = release(frames, marked=None, methods=["cart"], rows=600)
    assert outcome.status == 0, outcome.error
    verdicts, rows = outcome.manifest["popmask"]["verdicts"], popmask.load(outcome.release).rows
    assert {"membership", "copies", "rare_labels", "child_counts", "marginals", "keys", "links"} <= set(verdicts)
    assert (len(rows["homes"]), "guidance" in outcome.manifest["popmask"]) == (600, False)
    assert not any(b"leprosy" in path.read_bytes() for path in outcome.release.iterdir())
    assert "leprosy" not in set(rows["visits"].ward)


def test_a_synthesizer_that_replays_its_units_is_refused(release, monkeypatch):
    monkeypatch.setattr(CartSynthesis, "fit_linked", lambda _, source, *rest: lambda units, rng: source)
    outcome = release(clinic(homes=500), marked=None, methods=["cart"])
    assert (outcome.status, "copies" in outcome.error, "membership" in outcome.error) == (3, True, True)
