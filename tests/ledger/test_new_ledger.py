import json
import shutil
from pathlib import Path

import pytest

STORE = Path(__file__).parents[1] / "released/be6949d/store"


@pytest.mark.parametrize("pattern", ["cells/*.json", "grown/*.batch.parquet", ".key.json", ".spending/*.json"])
def test_a_held_run_is_not_approved_while_the_ledger_lacks_a_part(cli, tmp_path, pattern):
    store = shutil.copytree(STORE, tmp_path / "store")
    next((store / "private/.ledger").glob(pattern)).unlink()
    result = cli("approve", *(store / "private/held").iterdir())
    assert (result.exit_code, "Restore it" in result.stderr, (store / "public/held").exists()) == (1, True, False)


def test_a_lost_ledger_stops_releases_until_a_new_one_is_started(mask_survey, survey, cli):
    first = mask_survey(survey[:500])
    assert cli("releases", "--new-ledger", "--out", first.out).exit_code == 2
    shutil.rmtree(first.out / "private/.ledger")
    stopped = mask_survey(survey[500:1000])
    assert (stopped.status, stopped.releases, "--new-ledger" in stopped.error) == (1, first.releases, True)
    started = cli("releases", "--new-ledger", "--by", "ops", "--out", first.out, "--json")
    assert json.loads(started.stdout)["written_off"] == [f"test {first.release.name}"]
    assert len(mask_survey(survey[500:1000]).releases) == 2
    assert "written off by ops" in cli("releases", "--out", first.out).stdout
