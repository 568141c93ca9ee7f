import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from popmask.core.errors import InterruptionError
from popmask.core.storage import heartbeat, locks
from popmask.core.storage.locations import create, location_of, write_text


@pytest.fixture(params=["disk", "memory", "s3"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_POLL_SECONDS", 0.02)
    if request.param == "s3":
        return location_of(request.getfixturevalue("bucket").url)
    return tmp_path if request.param == "disk" else location_of(f"memory://{tmp_path.name}")


def test_holders_take_turns(folder):
    inside, seen = [], []

    def hold(number):
        with locks.locked(folder / "lock", "a test") as assure:
            inside.append(number)
            time.sleep(0.02)
            assure()
            seen.append(len(inside))
            inside.remove(number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(hold, range(8)))
    assert seen == [1] * 8


def test_a_file_is_created_once(folder):
    assert [create(folder / "key", text) for text in ("first", "second")] == [True, False]
    assert (folder / "key").read_text() == "first"


def test_a_silent_holder_loses_its_lease_and_learns_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(heartbeat, "SILENCE_SECONDS", 0.1)
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 600)
    lock = location_of(f"memory://{tmp_path.name}") / "lock"
    with locks.locked(lock, "a test") as stalled, locks.locked(lock, "a test") as successor:
        successor()
        with pytest.raises(InterruptionError, match="took its lock"):
            stalled()


def test_a_pulse_is_heard_until_it_stops(tmp_path, monkeypatch):
    monkeypatch.setattr(heartbeat, "SILENCE_SECONDS", 0.05)
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.01)
    write_text(tmp_path / "pulse", "old")
    listener = heartbeat.Listener(tmp_path / "pulse")
    listener.finds_silence()
    time.sleep(0.1)
    assert listener.finds_silence()
    with heartbeat.beating(tmp_path / "pulse"):
        while (tmp_path / "pulse").read_text() == "old":
            time.sleep(0.01)
        assert not listener.finds_silence()


def test_a_killed_process_keeps_no_lock(tmp_path):
    code = "import sys, pathlib; from popmask.core.storage.locks import locked\n"
    code += "with locked(pathlib.Path(sys.argv[1]), ''): input('held\\n')"
    command = [sys.executable, "-c", code, tmp_path / "lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "held\n"
        holder.kill()
    with locks.locked(tmp_path / "lock", "a test"):
        assert holder.returncode == -9
