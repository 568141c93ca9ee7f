import signal
import sys

import pytest

from popmask.core.errors import InputError
from popmask.flows.release import release
from popmask.release import preparation


@pytest.fixture
def ctrl_c():
    """A shell's background job ignores it."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def full_disk():
    raise OSError(28, "No space left")


@pytest.mark.parametrize(
    ("stop", "cause"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), "Interrupted."),
        (lambda: signal.raise_signal(signal.SIGTERM), "Interrupted."),
        (full_disk, "No space left."),
    ],
    ids=["ctrl-c", "sigterm", "full disk"],
)
def test_an_interrupted_run_says_where_the_copy_of_the_source_is(mask_survey, survey, monkeypatch, ctrl_c, stop, cause):
    monkeypatch.setattr(preparation, "validate_input", lambda *_: stop())
    outcome = mask_survey(survey[:50])
    assert (outcome.status, cause in outcome.error) == (1, True)
    assert outcome.error.count(f"{outcome.run / 'work'} holds a copy of the source") == 1
    assert list(outcome.run.glob("work/source/*.arrow"))


@pytest.mark.parametrize(
    "command",
    ["demo", "run a.yaml", "mask a.csv", "study a.yaml", "tables a.yaml", "releases", "approve a", "serve a", "worker"],
)
def test_windows_is_pointed_to_wsl_at_once(cli, monkeypatch, command):
    monkeypatch.setattr(sys, "platform", "win32")
    result = cli(*command.split())
    assert (result.exit_code, "run this in WSL" in result.stderr) == (2, True)


def test_a_flow_on_windows_is_too(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(InputError, match="WSL"):
        release("a.yaml")
