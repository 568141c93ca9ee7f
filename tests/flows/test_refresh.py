import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks import planted
from popmask.release.store import Store
from tests.samples import correlated, same_rows

APPEND = {"refresh": "append"}
FORMAT_1 = Path(__file__).parents[1] / "release/format-1"


def rows_of(release):
    return pd.read_csv(release / "data.csv")


def contains(later, earlier):
    return later.value_counts(dropna=False).sub(earlier.value_counts(dropna=False), fill_value=0).min() >= 0


def test_rows_are_released_once_under_any_name(mask_survey, run_flow, survey, tmp_path, cli):
    first = mask_survey(survey[:500])
    survey[:500].sample(frac=1).to_parquet(tmp_path / "again.parquet", index=False)
    again = mask_survey("again.parquet", schedule="0 3 * * *")
    assert (again.status, again.metrics["outcome"], again.releases) == (0, "unchanged", first.releases)
    assert str(first.release) in again.text

    for refused in (
        mask_survey(survey[:501]),
        mask_survey(survey[499:1000], name="other"),
        mask_survey(survey[:500], seed=2),
        run_flow(survey[:500], {"columns": ["sex", "age"], "where": "age > 40"}, name="b", marking={"marked": "age"}),
    ):
        assert (refused.status, len(refused.releases)) == (3, 1)
        assert f"in common with that of test {first.release.name}" in refused.error

    assert mask_survey(survey[500:1000], name="other").status == 0
    accepted = mask_survey(survey[:501], publish={"allow_repeats": True})
    assert (accepted.status, len(accepted.releases), accepted.metrics["warnings"]) == (0, 3, [])
    assert "shares rows with test" in cli("releases", "--out", first.out).stdout


def test_a_grown_table_is_appended_to_in_batches(mask_survey, survey, cli):
    first = mask_survey(survey[:500], publish={"formats": "csv"}).release
    assert "set refresh: append" in mask_survey(survey[:950]).error
    waiting = mask_survey(survey[:899], **APPEND)
    assert (waiting.status, waiting.metrics["outcome"], len(waiting.releases)) == (0, "waiting", 1)

    survey = survey.astype({"age": object})
    survey.loc[600, "age"] = 30.5  # the column's type changes with it
    second = mask_survey(survey[:950][::-1], **APPEND, methods=["resample", "swap"])
    rows = rows_of(second.release)
    assert contains(rows, rows_of(first).astype({"age": float}))
    assert sorted(rows.weight) == sorted(survey.weight[:950])
    assert same_rows(rows[["sex", "age"]], survey[["sex", "age"]][:950].astype({"age": float}))
    assert [candidate["label"] for candidate in second.metrics["candidates"]] == ["swap"]
    assert (second.manifest["popmask"]["source_rows"], second.manifest["popmask"]["verdicts"]["batches"]) == (
        950,
        "passed",
    )
    assert cli("verify", second.release).exit_code == 0
    before = rows_of(second.release)

    for changed, reason in [
        (survey.assign(id=survey.id.mask(survey.index == 3, "a twin")), "changed or removed"),
        (survey[950:], "changed or removed"),
        (survey.assign(weight=survey.weight.mask(survey.index == 700, 1)), "changed or removed"),
        (pd.concat([survey, survey[:1]]), "has 1 row in common"),
    ]:
        assert reason in mask_survey(changed, **APPEND).error
    assert "marking have changed" in mask_survey(survey, **APPEND, marking={"marked": "age"}).error
    third = mask_survey(survey.assign(exported="today"), **APPEND, identifiers=["id", "exported"])
    assert (len(rows_of(third.release)), contains(rows_of(third.release), before)) == (1500, True)


@pytest.mark.drill
def test_batches_that_drift_apart_are_refused(run_flow, rng):
    config = {"marking": {"marked": "x"}, **APPEND}
    run_flow(first := correlated(rng, 500, 0.5), **config)
    outcome = run_flow(pd.concat([first, correlated(rng, 500, 0.5) + 3]), **config)
    assert (outcome.status, len(outcome.releases), "swap failed batches" in outcome.error) == (3, 1, True)


@pytest.mark.drill
def test_appended_households_stay_whole(run_flow, rng):
    homes = planted.households(rng, 1500)[["home", "heads", "income", "age"]]
    config = {"data": {"unit": "home"}, "marking": {"marked": "income"}, **APPEND}
    early = homes.home < 250
    run_flow(homes[early], **config)
    newborn = homes[:1].assign(age=0)
    assert "belong to a unit that was released" in run_flow(pd.concat([homes, newborn]), **config).error
    rows = rows_of(run_flow(homes, **config).release)
    units = rows.groupby("home")
    assert (units.ngroups, rows.home.is_monotonic_increasing) == (homes.home.nunique(), True)
    assert units.size().equals(units.heads.first())
    assert (units.income.nunique() == 1).all()


def test_a_withdrawn_version_is_kept_private_and_still_counts(mask_survey, survey, cli):
    outcome = mask_survey(survey[:500])
    release, out = outcome.release, ["--out", outcome.out]
    published = (release / "data.csv").read_bytes()
    assert "Choose from" in cli("releases", "test", "--withdraw", "x", *out).stderr
    assert cli("releases", "--withdraw", release.name, "--by", "ops", "--reason", "wrong units", *out).exit_code == 0
    assert (outcome.out / "private/test/withdrawn" / release.name / "data.csv").read_bytes() == published
    (line,) = json.loads(cli("releases", "--json", *out).stdout)["releases"]
    assert (line["state"], line["withdrawal"]["by"], outcome.releases) == ("withdrawn", "ops", [])
    assert "wrong units" in cli("releases", "test", *out).stdout
    assert "Withdrawn by ops" in (outcome.run / "report.html").read_text()
    assert cli("releases", "test", "--withdraw", release.name, *out).exit_code == 2
    assert "was withdrawn" in mask_survey(survey[:500], publish={"allow_repeats": True}).error
    assert (mask_survey(survey, **APPEND).status, outcome.releases) == (3, [])
    assert cli("releases", "--reinstate", f"test/{release.name}", *out).exit_code == 0
    assert (release / "data.csv").read_bytes() == published
    assert "Withdrawn by" not in (outcome.run / "report.html").read_text()
    assert mask_survey(survey[:500]).metrics["outcome"] == "unchanged"


@pytest.mark.drill
def test_a_withdrawn_batch_of_common_rows_is_not_masked_again(run_flow, survey, cli):
    rows, config = survey.assign(old=survey.age > 50)[["sex", "old"]], {"marking": {"marked": "old"}, **APPEND}
    run_flow(rows[:500], **config)
    second = run_flow(rows[:900], **config)
    assert cli("releases", "--withdraw", second.release.name, "--out", second.out).exit_code == 0
    assert "(withdrawn)" in run_flow(rows, **config).error


@pytest.mark.drill
def test_changed_codes_and_types_are_not_passed_over(run_flow, survey):
    rows = survey.drop(columns="id").assign(
        zip=(survey.age // 10).astype(str), insured=np.where(survey.age > 40, "TRUE", "FALSE")
    )
    config = {"data": {"types": {"zip": "category"}}, "marking": {"marked": "weight"}}
    run_flow(rows[:500], **config)
    assert run_flow(rows[:500].assign(zip="0" + rows.zip), **config).status == 3
    rows.loc[500::3, "insured"] = "unknown"
    outcome = run_flow(rows[:900], **config, **APPEND)
    assert (outcome.status, "'insured' has changed its type" in outcome.error) == (2, True)


def test_the_only_entry_is_missed(mask_survey, survey):
    first = mask_survey(survey[:500])
    (entry,) = first.out.glob("private/.ledger/test/*.json")
    entry.unlink()
    outcome = mask_survey(survey[:501])
    assert (outcome.status, outcome.releases, f"{entry} is missing" in outcome.error) == (1, first.releases, True)


@pytest.fixture
def stored_ledger(tmp_path):
    shutil.copytree(FORMAT_1 / "ledger", tmp_path / "out/private/.ledger")
    (tmp_path / "out/private/.key.json").write_text(json.dumps({"key": "00" * 32}))
    return tmp_path / "out/private/.ledger"


def test_a_ledger_of_format_1_still_knows_its_rows(run_flow, stored_ledger, tmp_path):
    (entry,) = Store.at(tmp_path / "out").ledger.entries()
    assert entry.model_dump(mode="json", exclude_unset=True) == json.loads(
        next(stored_ledger.glob("*/*.json")).read_text()
    )
    assert (
        "has 40 rows in common"
        in run_flow(FORMAT_1 / "source.csv", {"identifiers": "id"}, marking={"marked": "weight"}).error
    )


@pytest.mark.parametrize("pattern", [".key.json", "*/*.fingerprints.parquet", "*/*.json"])
def test_a_damaged_ledger_stops_every_release(mask_survey, survey, stored_ledger, pattern):
    file = next(stored_ledger.glob(pattern))
    file.write_text("{") if pattern == "*/*.json" else file.unlink()
    outcome = mask_survey(survey)
    assert (outcome.status, outcome.releases, "Restore it" in outcome.error) == (1, [], True)
