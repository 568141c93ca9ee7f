"""What the ledger says to a table that has grown since two versions, of which the second adds to the first."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

from popmask import InputError
from popmask.core.sections import validated
from popmask.release import history, versions
from popmask.release.attempts import begin, finish
from popmask.release.config import Config
from popmask.release.ingest import ingest
from popmask.release.ledger.entries import Act, State
from popmask.release.repeats import make_plan
from popmask.release.store import Store

RELEASED = Path(__file__).parents[1] / "released/be6949d"
EARLIER = pd.read_csv(RELEASED / "grown.csv")
GROWN = pd.concat([EARLIER, pd.read_csv(RELEASED / "grown-later.csv")])
REPEATS = {"publish": {"allow_repeats": True}}


@pytest.fixture
def store(tmp_path):
    return Store.at(shutil.copytree(RELEASED / "store", tmp_path / "a store"))


def plan(store, table=GROWN, **keys):
    table.to_csv(source := store.root.with_name("grown.csv"), index=False)
    content = yaml.safe_load((RELEASED / "grown.yaml").read_text()) | {"name": "grown"} | keys
    content["data"]["source"] = str(source)
    run, _ = begin(store, validated(Config, content), dry_run=False, flow_run=None)
    try:
        return make_plan(ingest(run))
    finally:
        finish(run)


def batches(store):
    return [entry for entry in store.ledger.entries() if entry.name == "grown"]


def test_a_table_that_cannot_be_appended_to_is_never_masked_anew_unasked(store):
    assert "remove refresh: append. To release the same rows again, also set" in plan(store, GROWN[1:]).reason
    assert plan(store, GROWN[1:], **REPEATS).reason.endswith("To start afresh, remove refresh: append")
    assert plan(store, GROWN[1:], refresh="refuse", **REPEATS) is None


@pytest.mark.filterwarnings("error::popmask.PopmaskWarning")
def test_what_the_holder_asked_for_gives_no_warning(store):
    assert plan(store, refresh="refuse", **REPEATS) is None
    waiting = plan(store, GROWN[:310], seed=7)
    assert (waiting.outcome, waiting.reason.endswith("take effect with the next batch")) == ("waiting", True)


def test_a_withdrawal_takes_the_rows_out_of_every_version(store):
    first, second = (entry.version for entry in batches(store))
    _, others = history.withdraw(store, "grown", first, Act())
    assert ([entry.version for entry in others], versions.versions_in(store.public / "grown")) == ([second], [])
    with pytest.raises(InputError, match=f"withdrawn rows of {first}. Reinstate that first"):
        history.reinstate(store, "grown", second)
    for version in first, second:
        history.reinstate(store, "grown", version)
    assert plan(store) is None
    assert history.withdraw(store, "grown", second, Act())[1] == []
    assert versions.versions_in(store.public / "grown") == [first]


def test_a_withdrawal_reaches_later_versions_even_without_its_entry(store):
    first, _ = batches(store)
    store.ledger.entry_file(first).unlink()
    history.withdraw(store, "grown", first.version, Act())
    assert (versions.versions_in(store.public / "grown"), store.ledger.entry_file(first).exists()) == ([], False)


def test_rows_that_were_withdrawn_alone_are_not_published_again(store, cli):
    first, _ = batches(store)
    versions.take_down(store.public / "grown" / first.version, store.private / "grown/withdrawn" / first.version)
    store.ledger.save(first.model_copy(update={"state": State.WITHDRAWN}))
    stop = plan(store)
    assert stop.outcome == "refused"
    assert cli(*shlex.split(re.search('"popmask (.*)"', stop.reason)[1])).exit_code == 0
    assert plan(store) is None


def test_rows_that_cannot_be_applied_stop_an_append(store):
    assert plan(store, rows=1000, methods=["swap", "resample"]) is None  # swap, which made the batches, takes no rows
    for entry in batches(store):
        store.ledger.save(entry.model_copy(update={"method": "resample", "asked_rows": 149}))
    assert "remove rows" in plan(store, rows=1000, methods=["resample"]).reason
    for rows in None, 149, 150:
        assert plan(store, rows=rows, methods=["resample"]) is None
