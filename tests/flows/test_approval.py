import json
import shutil

import pytest

from popmask.flows import served
from popmask.release.catalogue import OUT
from popmask.release.ledger.entries import login_name
from popmask.release.links import REVIEW_URL

HELD = {"publish": {"approval": "required"}}


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_approval_publishes_the_reviewed_bytes_and_nothing_else(mask_survey, survey, cli):
    outcome = mask_survey(survey[:500], **HELD)
    run, out = outcome.run, ["--out", outcome.out]
    assert (outcome.status, outcome.releases, f"popmask approve {run}" in outcome.text) == (0, [], True)
    reviewed = files_in(run / "release")
    again = mask_survey(survey[:500], **HELD, retention={"runs": 1})
    assert (again.metrics["awaiting"], again.metrics["candidates"]) == (run.name, [])
    assert cli("approve", again.run).exit_code == 2

    for name in "release/data.csv", "release/notes.txt", "candidates/swap.parquet":
        file = run / name
        original = file.read_bytes() if file.exists() else None
        file.unlink(missing_ok=True)
        file.write_text("changed")
        assert (cli("approve", run).exit_code, outcome.releases) == (3, [])
        file.write_bytes(original) if original else file.unlink()

    (outcome.out.parent / "source.csv").unlink()
    assert cli("approve", run.name, "--by", "the reviewer", *out).exit_code == 0
    assert files_in(outcome.release) == reviewed
    record = json.loads((run / "metrics.json").read_text())
    assert (record["review"]["by"], record["version"]) == ("the reviewer", outcome.release.name)
    assert "approved by the reviewer" in cli("releases", *out).stdout
    report = (run / "report.html").read_text()
    assert ("Approved by the reviewer" in report, "until you decide" in report) == (True, False)
    assert "published already" in cli("approve", run).stderr
    assert cli("approve", run, "--reject").exit_code == 2


def test_an_independent_approver_is_neither_the_starter_nor_prefects_form(mask_survey, survey, cli, monkeypatch):
    outcome = mask_survey(survey[:300], publish={"approval": "independent"})
    run = outcome.run
    for by in [], ["--by", " ".join(login_name().upper())]:
        refused = cli("approve", run, *by)
        assert (refused.exit_code, "Someone else must approve it" in refused.stderr) == (3, True)

    monkeypatch.setenv(OUT, str(outcome.out))
    monkeypatch.setenv(REVIEW_URL, "https://review.test")
    page = f"https://review.test/runs/test/{run.name}/"
    for approver, state, message in ("reviewer", "Refused", page), (" ", "Bad input", "your name"):
        ending = served.approve(run.name, approver, return_state=True)
        assert (ending.name, ending.is_failed(), message in ending.message) == (state, True, True)
    assert outcome.releases == []

    assert cli("approve", run, "--reject", "--reason", "<b>wrong</b> \\1 year").exit_code == 0
    report = (run / "report.html").read_text()
    assert f"Rejected by {login_name()} on " in report
    assert ("&lt;b&gt;wrong&lt;/b&gt; \\1 year" in report, "until you decide" in report) == (True, False)


def test_prefects_form_has_no_rule_that_would_swallow_a_submit():
    form = served.approve.parameters
    assert not form.required
    assert {key for field in form.properties.values() for key in field} <= {
        "title", "description", "position", "type", "default"
    }  # fmt: skip


@pytest.mark.drill
def test_of_two_held_runs_on_the_same_rows_only_one_can_be_approved(mask_survey, survey, cli):
    first = mask_survey(survey[:500], **HELD).run
    outcome = mask_survey(survey[:501], **HELD, name="other")
    second = outcome.run
    assert cli("approve", second).exit_code == 0
    refused = cli("approve", first)
    assert (refused.exit_code, "which was released first" in refused.stderr, len(outcome.releases)) == (3, True, 1)
    assert "superseded" in cli("releases", "--out", outcome.out).stdout
    assert cli("approve", first, "--reject").exit_code == 0
    assert not (first / "release").exists()
    assert "it is marked rejected" in cli("approve", first).stderr
    assert "which was rejected" in mask_survey(survey[:500], **HELD).error


@pytest.mark.drill
def test_a_corrected_config_supersedes_what_was_held(mask_survey, survey, cli):
    careless = mask_survey(survey[:500], **HELD).run
    corrected = mask_survey(survey[:500], identifiers=["id", "age"], **HELD).run
    assert "the config has changed since" in cli("approve", careless).stderr
    shutil.rmtree(corrected)
    outcome = mask_survey(survey[:500], identifiers=["id", "age"], **HELD)
    assert (cli("approve", outcome.run).exit_code, len(outcome.releases)) == (0, 1)
