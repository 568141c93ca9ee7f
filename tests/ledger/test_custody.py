"""A store that the released code wrote loses one part of its ledger after another."""

import shutil
from pathlib import Path

import fsspec
import pandas as pd
import pytest

from popmask import InputError, PopmaskError
from popmask.core.sections import validated
from popmask.core.storage.locations import remove
from popmask.release import history
from popmask.release.attempts import begin
from popmask.release.config import Config
from popmask.release.ingest import ingest
from popmask.release.ledger.entries import Act
from popmask.release.ledger.spending import Charge, Spending
from popmask.release.repeats import make_plan
from popmask.release.review import approve
from popmask.release.store import Store

RELEASED = Path(__file__).parents[1] / "released/be6949d"
LEDGER = RELEASED / "store/private/.ledger"
PARTS = sorted(str(file.relative_to(LEDGER)) for file in LEDGER.rglob("*") if file.is_file())


@pytest.fixture
def store(tmp_path):
    return Store.at(shutil.copytree(RELEASED / "store", tmp_path / "store"))


def plan(store, source=RELEASED / "grown-later.csv"):
    """What the ledger says of rows that, by default, are new."""
    remove(store.private / "new")
    config = validated(Config, {"name": "new", "data": {"source": str(source)}, "marking": {"marked": ["income"]}})
    return make_plan(ingest(begin(store, config, dry_run=False, flow_run=None)[0]))


def remove_all_but_the_ledger(store):
    for folder in store.public, *store.private.glob("[a-z]*"):
        shutil.rmtree(folder)


@pytest.mark.parametrize("part", PARTS)
def test_a_missing_or_damaged_part_stops_releases_until_it_is_restored(store, part):
    file = store.ledger.folder / part
    whole = file.read_bytes()
    for damage in file.unlink, lambda: file.write_bytes(whole[: len(whole) // 2]):
        damage()
        with pytest.raises(PopmaskError, match=f"{part} is .*Restore it"):
            plan(store)
    file.write_bytes(whole)
    assert plan(store) is None


@pytest.mark.parametrize("pattern", ["cells/*", "grown/*", "held/*", "withdrawn/*", ".spending/*", "*"])
@pytest.mark.parametrize("has_receipts", [False, True])
def test_a_record_is_missed_when_all_its_files_are_gone(store, pattern, has_receipts):
    if has_receipts:
        plan(store)
        remove_all_but_the_ledger(store)
    else:
        shutil.rmtree(store.public)
    for path in list(store.ledger.folder.glob(pattern)):
        remove(path)
    for act in plan, history.history:
        with pytest.raises(PopmaskError, match=r"is missing.*--new-ledger"):
            act(store)
    assert (store.ledger.folder / ".key.json").exists() == (pattern != "*")


def test_a_backup_from_before_an_approval_is_too_old(store):
    approve(*store.runs("held"), Act())
    shutil.rmtree(store.public / "held")
    shutil.copytree(LEDGER, store.ledger.folder, dirs_exist_ok=True)
    with pytest.raises(PopmaskError, match=r"held/\w+.json is missing"):
        plan(store)


def test_damage_that_leaves_valid_json_is_seen(store):
    spending = Spending(store.ledger)
    spending.enter(Charge(name="a", release="a", run="r", epsilon=9, delta=0, key_check=store.ledger.key_check), [])
    assert plan(store) is None
    file = spending.folder / "r.json"
    file.write_text(file.read_text().replace('"epsilon": 9', '"epsilon": 1'))
    with pytest.raises(PopmaskError, match=r"r\.json is damaged"):
        plan(store)


def test_a_held_run_that_was_deleted_is_not_missed(store):
    plan(store)
    shutil.rmtree(store.private / "held")
    assert plan(store, RELEASED / "held.csv") is None


def test_a_version_is_withdrawn_even_without_its_entry(store, cli):
    (version,) = (store.public / "cells").iterdir()
    shutil.rmtree(store.ledger.folder)
    assert cli("releases", "cells", "--withdraw", version.name, "--out", store.root).exit_code == 0
    assert not version.exists()
    with pytest.raises(PopmaskError, match="is missing"):
        plan(store)


@pytest.mark.parametrize(
    ("pattern", "unknown"),
    [
        ("*", {"cells", "grown", "hidden", "private", "withdrawn"}),
        (".key.json", {"cells", "grown", "hidden", "private", "withdrawn"}),
        ("withdrawn/*.json", {"withdrawn"}),
        ("cells/*.json", {"cells"}),
        ("*/*.fingerprints.parquet", {"cells", "grown", "hidden", "private", "withdrawn"}),
        ("*/*.batch.parquet", set()),
        (".spending/*", set()),
    ],
)
def test_a_new_ledger_keeps_what_is_left(store, pattern, unknown):
    before = [(line.name, line.version, line.state) for line in history.history(store) if line.name != "held"]
    with pytest.raises(InputError, match="is whole"):
        history.start_new_ledger(store, Act())
    for path in list(store.ledger.folder.glob(pattern)):
        remove(path)
    assert {entry.name for entry in history.start_new_ledger(store, Act(by="ops"))} == unknown
    lines = [line for line in history.history(store) if line.name != "held"]
    assert [(line.name, line.version, line.state) for line in lines] == before
    assert {line.name for line in lines if line.write_off and line.write_off.by == "ops"} == unknown
    for name in "cells", "hidden":
        assert (plan(store, RELEASED / f"{name}.csv") is None) == (name in unknown)


def test_a_lost_entry_is_missed_in_a_bucket(bucket):
    for name in "private/.ledger", "private/held", "public":
        fsspec.filesystem("s3").put(str(RELEASED / "store" / name), f"{bucket.url}/{name}", recursive=True)
    store = Store.at(bucket.url)
    assert len(history.history(store)) == 7
    remove(store.ledger.folder / "withdrawn")
    with pytest.raises(PopmaskError, match=r"withdrawn/\w+.json is missing"):
        history.history(store)


@pytest.mark.parametrize("names", [["age", "region", "income"], ["a", "b", "c"]])
def test_a_released_entry_knows_half_its_columns_among_twice_the_rows(store, tmp_path, names):
    def offered(*files):
        rows = pd.concat(pd.read_csv(RELEASED / file)[["age", "region", "income"]] for file in files)
        rows.set_axis(names, axis=1).to_csv(tmp_path / "offered.csv", index=False)
        return plan(store, tmp_path / "offered.csv")

    assert offered("grown-later.csv") is None
    assert "that of withdrawn" in offered("withdrawn.csv", "grown-later.csv", "held.csv").reason
