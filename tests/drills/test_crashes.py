import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from prefect.settings import get_current_settings

from benchmarks import planted
from tests.service.running import until, write_config

pytestmark = [pytest.mark.drill, pytest.mark.xdist_group("drills")]
GROWING = {"refresh": "append", "methods": ["swap", "resample"]}


@pytest.fixture
def table(rng):
    return planted.people(rng, 30_000).assign(id=range(30_000))


@pytest.fixture
def launch(prefect_server):
    environment = os.environ | {"PREFECT_API_URL": get_current_settings().api.url}

    def launch(config, out):
        command = [sys.executable, "-m", "popmask", "run", config, "--out", out, "--json"]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    return launch


def result_of(process):
    return json.loads(process.communicate()[0])


def public_files(out):
    return {path: path.read_bytes() for path in (out / "public").rglob("*") if path.is_file()}


def require_sound(out, before, cli):
    now = public_files(out)
    assert {path: now.get(path) for path in before} == before
    for version in out.glob("public/*/*"):
        assert cli("verify", version).exit_code == 0
        assert pd.read_csv(version / "data.csv").equals(pd.read_parquet(version / "data.parquet"))


def test_kill_9_at_twenty_random_moments(tmp_path, table, launch, cli):
    """Moments are counted in files written, so that they fall all through the work and not in the imports."""
    out, rng, moments = tmp_path / "out", np.random.default_rng(), []

    def written():
        return {(folder, name) for folder, _, names in os.walk(out) for name in names}

    assert result_of(launch(write_config(tmp_path, "job", table[:5000], **GROWING), out))["outcome"] == "published"
    rows = 5000
    while len(moments) < 20:
        config = write_config(tmp_path, "job", table[: (rows := rows + 500)], **GROWING)
        before, versions, seen = public_files(out), len(list(out.glob("public/*/*"))), written()
        process, fatal = launch(config, out), len(seen) + rng.integers(1, 60)
        while process.poll() is None and len(seen := seen | written()) < fatal:
            pass
        process.kill()
        process.communicate()
        require_sound(out, before, cli)
        was_published = len(list(out.glob("public/*/*"))) > versions
        result = result_of(launch(config, out))
        assert (result["exit_status"], len(list(out.glob("public/*/*")))) == (0, versions + 1), result
        require_sound(out, before, cli)
        assert sorted(pd.read_parquet(f"{result['release']}/data.parquet").weight) == sorted(table.weight[:rows])
        assert not list(out.rglob("*.arrow"))
        if process.returncode == -9:
            moments.append((len(result.get("reused", [])), was_published))
    print("Stages reused, and whether the version was out already:", sorted(moments))


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if (
        not shutil.which("mount")
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk]).returncode
    ):
        pytest.skip("a tmpfs cannot be mounted")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)  # a failed run's traceback may still map a file


def test_a_full_disk(tmp_path, small_disk, table, prefect_server, cli):
    """Each attempt gets a little more room, so the disk fills in one stage after another."""
    out, ballast, errors = small_disk / "out", small_disk / "ballast", set()
    assert cli("run", write_config(tmp_path, "job", table[:10_000], **GROWING), "--out", out).exit_code == 0
    config, before = write_config(tmp_path, "job", table, **GROWING), public_files(out)
    ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free))
    while (result := cli("run", config, "--out", out)).exit_code:
        assert "No space left" in result.stderr
        require_sound(out, before, cli)
        errors.add(result.stderr.split(":")[1].strip().split()[0])
        os.truncate(ballast, ballast.stat().st_size - 100_000)
    print("The disk filled in:", sorted(errors))
    require_sound(out, before, cli)
    assert (len(list(out.glob("public/*/*"))), {"Cannot", "ingest", "publish"} <= errors) == (2, True)


@pytest.mark.parametrize("names", ["aaaa", "abcd"])
@pytest.mark.parametrize("store", ["disk", "s3"])
def test_four_runs_at_once_release_the_rows_once(tmp_path, table, request, cli, names, store):
    out = str(tmp_path / "out") if store == "disk" else request.getfixturevalue("bucket").url
    launch, configs = request.getfixturevalue("launch"), [write_config(tmp_path, name, table[:2000]) for name in names]
    results = [result_of(process) for process in [launch(config, out) for config in configs]]
    others = "unchanged" if names == "aaaa" else "refused"
    assert sorted(result.get("outcome", result) for result in results) == ["published", *[others] * 3]
    (line,) = json.loads(cli("releases", "--out", out, "--json").stdout)["releases"]
    assert cli("verify", f"{out}/public/{line['name']}/{line['version']}").exit_code == 0


def test_a_run_that_is_killed_on_s3_is_resumed_once_its_lease_runs_out(tmp_path, table, bucket, launch, cli):
    config = write_config(tmp_path, "job", table)
    process = launch(config, bucket.url)
    until(lambda: any(path.endswith("stages/gate-swap") for path in bucket.writes))
    process.kill()
    process.communicate()
    result = result_of(launch(config, bucket.url))
    assert ("gate-swap" in result["reused"], cli("verify", result["release"]).exit_code) == (True, 0)
