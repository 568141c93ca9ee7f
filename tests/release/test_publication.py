import errno
import hashlib
import json
import shutil
from pathlib import Path

import frictionless
import numpy as np
import pytest

from benchmarks import planted
from popmask import PopmaskError
from popmask.release import staging
from popmask.release.record import RunRecord
from popmask.release.versions import put_in_place
from tests.browser import browsing, needs_chromium

HOSTILE = '<img src="x" onerror="document.title=1">'
MARKING = {"marked": ["hidden_index"], "variables": {"hidden_index": planted.BMI["bmi"], "bulk": "height * weight"}}


@pytest.fixture(scope="module")
def source():
    people = planted.people(np.random.default_rng(0), 1500)
    return people.replace({"region": {"north": HOSTILE, "east": "=1+1"}}).rename(columns={"age": "<b>age</b>"})


@pytest.fixture(scope="module")
def outcome(run_in, tmp_path_factory, source):
    return run_in(tmp_path_factory.mktemp("published"), source, marking=MARKING, methods=["swap", "resample"])


def test_the_manifest_is_a_valid_data_package_with_true_hashes(outcome):
    report = frictionless.Package(str(outcome.release / "datapackage.json")).get_resource("data-csv").validate()
    assert report.valid, report.flatten(["type", "note"])
    assert frictionless.Package.validate_descriptor(outcome.manifest).valid
    for resource in outcome.manifest["resources"]:
        assert (
            resource["hash"]
            == "sha256:" + hashlib.sha256((outcome.release / resource["path"]).read_bytes()).hexdigest()
        )
    assert "apostrophe" in outcome.manifest["popmask"]["csv_neutralisation"]
    assert outcome.manifest["popmask"]["format_version"] == outcome.metrics["format_version"] == 1


def test_the_published_bytes_are_the_judged_ones(outcome):
    assert (outcome.release / "data.parquet").read_bytes() == (outcome.run / "candidates/swap.parquet").read_bytes()


def test_private_files_are_the_owners_alone_and_hold_no_copy_of_the_source(outcome):
    paths = [outcome.out / "private", outcome.run.parent, outcome.run, *outcome.run.rglob("*")]
    paths += (outcome.out / "private/.provenance").rglob("*")
    assert {path.stat().st_mode & 0o077 for path in paths} == {0}
    assert {path.name for path in outcome.run.iterdir()} == {
        "report.html",
        "metrics.json",
        "seed.json",
        "provenance.json",
        "candidates",
    }


def test_public_files_say_nothing_of_the_marking_or_the_source(outcome, run_flow, source):
    def text(release):
        return (release / "report.html").read_text() + (release / "datapackage.json").read_text()

    for word in "hidden_index", "bulk", "height * weight", "source.csv", "stays linked", "effect":
        assert word not in text(outcome.release)
    # Another source and another marking leave every word and figure about the masking as it was.
    other = run_flow(source.assign(weight=source.weight[::-1].to_numpy()), marking={"marked": ["smoker"]})
    assert other.manifest["popmask"] == outcome.manifest["popmask"]
    disclosed = run_flow(source, marking=MARKING, publish={"disclose_marking": True, "allow_repeats": True})
    assert disclosed.manifest["popmask"]["marking"] == MARKING
    assert "height * weight" in text(disclosed.release)


@needs_chromium
def test_reports_in_a_browser(outcome, source):
    with browsing(bypass_csp=True) as (page, requests):
        reports = [(folder / "report.html").as_uri() for folder in (outcome.release, outcome.run)]
        for report in reports:
            page.goto(report)
            page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
            assert page.locator("img, script, b").count() == 0
            assert "<b>age</b>" in page.inner_text("body")
            assert page.locator("figure > svg, figure > .levels").count() >= 6
            ids = page.evaluate("[...document.querySelectorAll('[id]')].map(element => element.id)")
            assert len(ids) == len(set(ids))
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert requests == reports
        assert page.inner_text("h1") == "test was published: swap passed every check that applied."
        assert page.locator("h2").all_inner_texts()[:4] == [
            *("What was protected", "What was kept and lost", "What remains at risk", "What to do next")
        ]
        text = page.inner_text("body")
    assert f"{source.height.isna().sum()} rows lack" in text
    assert "Publish no source summary of 'height', 'weight'" in text


@pytest.mark.parametrize(
    ("tamper", "status", "message"),
    [
        (lambda folder: None, 0, "matches its manifest"),
        (lambda folder: (folder / "data.csv").write_text("a\n"), 3, "data.csv does not match"),
        (lambda folder: (folder / "data.parquet").unlink(), 3, "data.parquet is missing"),
        (lambda folder: (folder / "more.csv").touch(), 3, "does not list 'more.csv'"),
        (lambda folder: edit(folder, '"rows": 1500', '"rows": 9'), 3, "9 rows"),
        (lambda folder: edit(folder, '"format_version": 1', '"format_version": 99'), 2, "newer format"),
        (lambda folder: edit(folder, '"path": "data.csv"', '"path": "../data.csv"'), 2, "damaged"),
        (lambda folder: (folder / "datapackage.json").write_text("{"), 2, "damaged"),
        (lambda folder: (folder / "datapackage.json").unlink(), 2, "has no datapackage.json"),
    ],
)
def test_verify(outcome, cli, tmp_path, tamper, status, message):
    download = shutil.copytree(outcome.release, tmp_path / "download", copy_function=shutil.copyfile)
    tamper(download)
    result = cli("verify", download)
    assert result.exit_code == status
    assert message in result.output
    assert json.loads(cli("verify", download, "--json").stdout)["exit_status"] == status


def test_a_release_and_a_run_record_of_format_1_still_open(cli):
    stored = Path(__file__).parent / "format-1"
    assert cli("verify", stored / "release").exit_code == 0
    record = RunRecord.model_validate_json((stored / "metrics.json").read_bytes())
    assert json.loads(record.model_dump_json()) == json.loads((stored / "metrics.json").read_bytes())


def edit(folder, old, new):
    manifest = folder / "datapackage.json"
    manifest.write_text(manifest.read_text().replace(old, new))


def test_a_failure_while_publishing_leaves_earlier_releases_and_nothing_else(run_flow, people, monkeypatch):
    def snapshot(outcome):
        return {path: path.is_file() and path.read_bytes() for path in (outcome.out / "public").rglob("*")}

    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = snapshot(run_flow(people, marking={"marked": ["weight"]}))
    monkeypatch.setattr(staging, "write_manifest", full_disk)
    config = {"marking": {"marked": ["age"]}, "publish": {"allow_repeats": True}}
    outcome = run_flow(people, **config)
    assert (outcome.status, snapshot(outcome)) == (1, before)
    assert "No space left" in outcome.error
    monkeypatch.undo()
    outcome = run_flow(people, **config)
    assert (outcome.status, len(outcome.releases), "gate-swap" in outcome.metrics["reused"]) == (0, 2, True)


def test_an_entry_that_could_not_be_saved_leaves_no_fingerprints_or_pairing(run_flow, people, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("popmask.release.provenance.save_provenance", full_disk)
    outcome = run_flow(people, marking={"marked": ["weight"]})
    assert (outcome.status, list(outcome.out.glob("private/.*/**/*.parquet"))) == (1, [])


@pytest.mark.parametrize("across_devices", [False, True])
def test_a_version_is_never_replaced(tmp_path, monkeypatch, across_devices):
    rename = Path.rename

    def rename_within_public(path, destination):
        if across_devices and "public" not in path.parts:
            raise OSError(errno.EXDEV, "")
        return rename(path, destination)

    monkeypatch.setattr(Path, "rename", rename_within_public)
    for name in "first", "second":
        (tmp_path / name).mkdir()
        (tmp_path / name / "datapackage.json").write_text(name)
    put_in_place(tmp_path / "first", tmp_path / "public/v")
    with pytest.raises(PopmaskError, match="never replaced"):
        put_in_place(tmp_path / "second", tmp_path / "public/v")
    assert [path.read_text() for path in tmp_path.glob("public/*/*")] == ["first"]
