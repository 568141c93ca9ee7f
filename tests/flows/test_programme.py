"""Two yearly editions and a correction of the first, and what can go wrong on the way."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from starlette.testclient import TestClient

from benchmarks import planted
from popmask.cli.service.downloads import download_app
from popmask.core.storage.locations import sha256_of

REVISE = ["--revise", "2018", "--reason", "Ages were <mistyped>."]


def year(number):
    rows = planted.people(np.random.default_rng(number), 600)[["sex", "age", "weight"]]
    return rows.assign(id=[f"{number}-{row}" for row in range(len(rows))])


def corrected():
    rows = year(2018)
    rows.loc[:24, "age"] += 1
    return rows


def publish(run_in, folder, rows, file, edition, flags=(), /, **config):
    rows.to_csv(folder / file, index=False)
    config = {"marking": {"marked": "weight"}, "publish": {"edition": edition}, "retention": {"runs": 1}} | config
    return run_in(folder, file, {"identifiers": ["id"]}, flags, seed=None, **config)


@pytest.fixture(scope="module")
def programme(run_in, tmp_path_factory):
    folder = tmp_path_factory.mktemp("programme")
    publish(run_in, folder, year(2018), "2018.csv", 2018)
    publish(run_in, folder, year(2019), "2019.csv", "2019")
    outcome = publish(run_in, folder, corrected().sample(frac=1, random_state=0), "2018b.csv", 2018, REVISE)
    assert outcome.status == 0, outcome.error
    return outcome


@pytest.fixture
def again(programme, run_in, tmp_path):
    """Run on a copy of the programme's store."""
    shutil.copytree(programme.out, tmp_path / "out")
    return lambda rows, *more, **config: publish(run_in, tmp_path, rows, "new.csv", *more, **config)


def test_a_revision_changes_the_corrected_cells_alone(programme, cli):
    first, _, revision = programme.releases
    before, after = (pd.read_parquet(version / "data.parquet") for version in (first, revision))
    assert (before != after).sum().to_dict() == {"sex": 0, "age": 25, "weight": 0}
    facts = programme.manifest["popmask"]
    assert (facts["edition"], facts["replaces"], facts["erratum"]) == ("2018", first.name, REVISE[-1])
    assert "Ages were &lt;mistyped&gt;." in (revision / "report.html").read_text()
    assert "Cells corrected: 25 of 'age'" in programme.text
    lines = json.loads(cli("releases", "--out", programme.out, "--json").stdout)["releases"]
    assert [(line["replaced_by"], line["is_latest"]) for line in lines] == [
        (revision.name, False),
        (None, True),
        (None, False),
    ]
    assert "replaced " in cli("releases", "--out", programme.out).stdout.splitlines()[1]


def test_latest_is_the_newest_revision_of_the_newest_edition(programme):
    first, second, revision = (version.name for version in programme.releases)
    site = TestClient(download_app(programme.out / "public", None, ""), "http://127.0.0.1", follow_redirects=False)
    for address, version in ("latest", second), ("2019", second), ("2018", revision):
        assert site.get(f"/test/{address}/data.csv").headers["location"] == f"../{version}/data.csv"
        assert site.get(f"/test/{address}.zip").headers["location"] == f"{version}.zip"
        assert site.get(f"/test/{address}/").headers["location"] == f"../{version}/"
    assert site.get("/test/2017/data.csv").status_code == 404
    listed = site.get("/test/index.json").json()["releases"][0]["versions"]
    assert [(each["version"], each["state"]) for each in listed] == [
        (second, "latest"),
        (revision, "current"),
        (first, "replaced"),
    ]


def test_each_version_is_reproduced_after_its_run_is_gone(programme, cli, tmp_path):
    assert len(list(programme.out.glob("private/test/*/metrics.json"))) < 3
    held = sorted(programme.out.rglob("*"))
    for version, file in zip(programme.releases, ["2018.csv", "2019.csv", "2018b.csv"], strict=True):
        result = cli("reproduce", version, "--out", tmp_path)
        assert (result.exit_code, "all 600 rows are the same" in result.stdout) == (0, True), result.stderr
        kept = json.loads((programme.out / "private/.provenance/test" / version.name / "provenance.json").read_text())
        source = programme.out.parent / file
        assert kept["inputs"] == [{"role": "source", "location": str(source), "sha256": sha256_of(source)}]
        assert kept["config"]["gate"]["max_marginal"] == 0.05
        assert kept["software"]["libraries"]["numpy"] == np.__version__
    assert (sorted(programme.out.rglob("*")), (tmp_path / "public").exists()) == (held, False)


def test_reproduce_says_what_differs(programme, cli, tmp_path):
    shutil.copytree(programme.out, out := tmp_path / "out")
    first = out / "public/test" / programme.releases[0].name
    changed = cli("reproduce", first, "--out", out, "--source", programme.out.parent / "2018b.csv")
    assert (changed.exit_code, "has changed since" in changed.stderr) == (2, True)

    shutil.copytree(first, download := tmp_path / "download", copy_function=shutil.copyfile)
    (download / "data.csv").write_text("sex,age,weight\n")
    result = cli("reproduce", download, "--out", out)
    assert (result.exit_code, "data.csv is not the file that was published" in result.stdout) == (3, True)

    (out / "private/.provenance/test" / first.name / "seed.json").write_text('{"format_version": 1, "seed": 5}')
    result = cli("reproduce", first, "--out", out)
    assert (result.exit_code, "'weight' differs in" in result.stdout) == (3, True)


def test_the_corrected_source_is_then_up_to_date(again):
    assert again(corrected(), 2018).metrics["outcome"] == "unchanged"
    assert again(corrected(), 2018, REVISE).metrics["outcome"] == "unchanged"


def test_bad_input_is_named_and_publishes_nothing(again, programme, cli):
    def error(rows, edition, *flags, **config):
        outcome = again(rows, edition, flags, **config)
        assert (outcome.status, len(outcome.releases)) == (2, 3), outcome.text
        return outcome.error

    first, second, revision = (version.name for version in programme.releases)
    older = year(2019).assign(age=lambda rows: rows.age + 1)
    assert f"Edition 2019 is published already, as version {second}" in error(year(2020), 2019)
    assert "The source is that of edition 2019" in error(year(2019), 2020)
    assert "is published in editions" in error(year(2020), None)
    assert "needs both" in error(older, 2019, "--revise", second)
    assert f"version {revision} has its rows" in error(year(2018), 2018, "--revise", first, "--reason", "Why")
    revise = ["--revise", second, "--reason", "Why"]
    assert "it is of edition 2019" in error(older, 2020, *revise)
    assert "must be as they were" in error(older, 2019, *revise, marking={"marked": "age"})
    assert "rows cannot be matched" in error(year(2020), 2019, *revise)

    out = again(year(2019), 2019).out
    (out / "private/.provenance/test" / second / "pairing.parquet").unlink()
    assert "its pairing is gone" in error(older, 2019, *revise)
    assert cli("releases", "--withdraw", second, "--out", out).exit_code == 0
    outcome = again(older, 2019, revise)
    assert (outcome.status, "it was withdrawn" in outcome.error, len(outcome.releases)) == (2, True, 2)


def test_one_marked_value_cannot_be_corrected_even_where_repeats_are_allowed(again):
    rows = year(2019)
    rows.loc[7, "weight"] = 123.4
    outcome = again(
        rows, 2019, ["--revise", "2019", "--reason", "Why"], publish={"edition": 2019, "allow_repeats": True}
    )
    assert (outcome.status, len(outcome.releases), "too few to hide" in outcome.error) == (3, 3, True)
    assert "corrections in rows 8 of this source" in (outcome.run / "report.html").read_text()


def test_a_table_that_grew_is_revised_and_grows_on(mask_survey, run_flow, survey, cli):
    def run(rows, *flags):
        outcome = run_flow(rows, {"identifiers": ["id"]}, flags, marking={"marked": "weight"}, refresh="append")
        assert outcome.metrics["outcome"] == "published", outcome.text + outcome.error
        assert cli("reproduce", outcome.release, "--out", outcome.out).exit_code == 0
        return outcome.release, pd.read_parquet(outcome.release / "data.parquet")

    run(survey[:450])
    grown, before = run(survey[:900])
    survey.loc[[3, 800], "age"] = 99
    _, after = run(survey[:900], "--revise", grown, "--reason", "Why")
    assert before.value_counts().sub(after.value_counts(), fill_value=0).abs().sum() == 4
    assert len(run(survey)[1]) == 1500


def test_a_free_correction_is_refused_if_it_gives_a_marked_value_or_an_impossible_record(run_flow, rng):
    def run(rows, *flags):
        return run_flow(rows, {"identifiers": ["id"]}, flags, marking={"marked": "benefit"}, publish={"edition": 1})

    age, wage = rng.integers(0, 80, 900), rng.integers(1000, 90_000, 900)
    benefit = pd.Series(rng.integers(100, 9000, 900)).mask(age < 18)
    source = pd.DataFrame({"id": np.arange(900), "age": age, "total": wage, "benefit": benefit})
    assert run(source).status == 0
    adult, revise = source.index == np.flatnonzero(age > 30)[0], ["--revise", "1", "--reason", "Why"]
    for total in wage + benefit.fillna(0) * adult, wage + (benefit.fillna(0) * 0.7).round():
        refused = run(source.assign(total=total.astype(int)), *revise)
        assert (refused.status, "values of 'total' together give 'benefit' back" in refused.error) == (3, True)
    grown = source.index.isin(np.flatnonzero(age < 18)[:100])
    adults = source.assign(age=age + 30 * grown, benefit=benefit.mask(grown, rng.integers(100, 9000, 900)))
    for rows, said in (source.assign(age=np.where(adult, 4, age)), "impossible records"), (adults, "'benefit'"):
        refused = run(rows, *revise)
        assert (refused.status, said in refused.error, len(refused.releases)) == (3, True, 1)
    assert run(source.assign(total=wage + 500), *revise).status == 0
