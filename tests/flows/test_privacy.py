import json
import re

import pandas as pd
import pytest

from popmask.methods.privacy.curator import Curator
from popmask.methods.privacy.marginals import Marginals
from popmask.release import candidates
from tests.samples import PEOPLE_DOMAIN


def private(epsilon=1, **options):
    return {"method": "marginals", "epsilon": epsilon, "domain": PEOPLE_DOMAIN, "steps": 20, **options}


@pytest.fixture
def release(run_flow, survey):
    def run(method=None, rows=survey, **config):
        config = {"seed": None} | ({} if "steps" in config else {"methods": [method or private()]}) | config
        return run_flow(rows, {"identifiers": "id"}, **config)

    return run


def charges(outcome):
    return sorted(
        json.loads(file.read_text())["epsilon"] for file in outcome.out.glob("private/.ledger/.spending/*.json")
    )


@pytest.mark.drill
def test_tiers_state_their_total_and_nothing_else_of_the_source(release, survey, cli):
    rows = survey[:1437].assign(sex=["SECRET", *survey.sex[1:1437]], weight=[98765.4, *survey.weight[1:1437]])
    outcome = release(private([0.5, 2]), rows)
    assert [folder.parent.name for folder in outcome.releases] == ["test-epsilon-0.5", "test-epsilon-2"]
    assert "Tier test-epsilon-0.5" in outcome.text
    facts = outcome.manifest["popmask"]
    assert (facts["privacy"]["epsilon"], facts["privacy"]["total_epsilon"], charges(outcome)) == (2, 2.5, [0.5, 2])
    assert (facts["privacy"]["noise"], "source_rows" in facts) == ("from a secure source", False)
    assert "decision to publish is outside the guarantee" in facts["privacy"]["outside"]
    assert facts["verdicts"] == dict.fromkeys(["identifiers", "schema", "budget", "domain"], "passed")
    assert "ε = 2.5" in (outcome.release / "report.html").read_text()
    for file in outcome.out.glob("public/*/*/*"):
        assert not re.search(rb"SECRET|98765\.4", file.read_bytes())
    assert pd.read_parquet(outcome.release / "data.parquet").age.dtype == "int64"
    assert cli("verify", outcome.release).exit_code == 0
    assert "test: epsilon 2.5 and delta 2e-09 in 2 run(s)" in cli("releases", "test", "--out", outcome.out).stdout

    again = release(private([0.5, 2]), rows)
    assert (again.status, again.metrics["outcome"], charges(again)) == (0, "unchanged", [0.5, 2])
    one_more = release(private([0.25, 0.5, 2]), rows, budget={"epsilon": 2.75})
    assert (one_more.status, charges(one_more)) == (0, [0.25, 0.5, 2])


def test_the_cap_follows_the_rows_across_names(release, survey):
    first = release(rows=survey[:800], seed=1)
    assert 700 < first.manifest["popmask"]["rows"] != 800
    shared = {"rows": survey[700:], "name": "other"}
    uncapped = release(**shared)
    assert (uncapped.status, "set a cap such as budget: {epsilon: 2}" in uncapped.error) == (3, True)
    assert "That counts 'test'" in uncapped.error
    tiers = release(private([0.25, 1]), **shared, budget={"epsilon": 2})
    assert (tiers.status, "2.25, past budget.epsilon of 2" in tiers.error, charges(tiers)) == (3, True, [1])
    second = release(**shared, budget={"epsilon": 2})
    assert (len(second.releases), second.metrics["balance"]["epsilon"]) == (2, 2)
    unprotected = release("cart", **shared)
    assert (unprotected.status, "comparing two releases" in unprotected.error) == (3, True)


def test_the_guarantee_and_the_budget_are_for_a_person(run_flow, survey, cli):
    visits = survey.drop(columns="id").assign(visit=survey.index, person=survey.index % 100)
    data, method = {"identifiers": ["visit", "person"]}, private(max_rows=4)
    unbounded = run_flow(visits[:700], data, methods=[private()])
    assert (unbounded.status, "Set the option max_rows" in unbounded.error, charges(unbounded)) == (2, True, [])

    outcome = run_flow(visits[:700], {"identifiers": "visit", "unit": "Person"}, methods=[method])
    facts = outcome.manifest["popmask"]["privacy"]
    assert (facts["max_rows"], {own["sensitivity"] for own in facts["mechanisms"]}) == (4, {4})
    assert "person, of whom at most 4 rows are used" in (outcome.release / "report.html").read_text()
    assert list(pd.read_parquet(outcome.release / "data.parquet")) == list(survey.drop(columns="id"))
    listed = json.loads(cli("releases", "--out", outcome.out, "--json").stdout)
    assert [(own["epsilon"], own["max_rows"]) for own in listed["spending"]] == [(1, 4)]

    later_visits = run_flow(visits[700:], data, methods=[method], name="later")
    assert (later_visits.status, "That counts 'test'" in later_visits.error) == (3, True)


def test_a_retry_gets_the_same_noise_and_is_charged_once(release, monkeypatch):
    write, written = candidates.write_parquet, []

    def failing_once(parts, path):
        written.extend(parts)
        if len(written) == 1:
            raise OSError(28, "No space left on device")
        write(parts, path)

    monkeypatch.setattr(candidates, "write_parquet", failing_once)
    crashed = release()
    assert (crashed.status, crashed.releases, charges(crashed)) == (1, [], [1])
    resumed = release()
    assert (resumed.status, charges(resumed), written[0] == written[1]) == (0, [1], True)
    assert not list(resumed.run.glob("**/noise"))


def test_too_little_noise_is_refused_and_still_charged(release, monkeypatch):
    init = Curator.__init__
    monkeypatch.setattr(Curator, "__init__", lambda self, epsilon, *rest: init(self, 1.1 * epsilon, *rest))
    outcome = release()
    assert (outcome.status, "failed budget" in outcome.error, outcome.releases, charges(outcome)) == (3, True, [], [1])


def test_masking_may_follow_and_a_dry_run_is_free(release):
    outcome = release(steps=[private(), "swap"], marking={"marked": "weight"}, flags=["--dry-run"], seed=1)
    (candidate,) = outcome.metrics["candidates"]
    assert (outcome.metrics["outcome"], charges(outcome)) == ("dry run", [])
    assert {"independence", "budget", "domain"} <= {check["name"] for check in candidate["verdict"]["checks"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delta": 0.01}, "above 1 over the number of rows"),
        ({"domain": {"sex": {"values": ["male"]}}}, "domain lacks 'age', 'weight'"),
        ({"domain": PEOPLE_DOMAIN | {"sex": {"values": ["F", "M"]}}}, "domain.sex holds none"),
    ],
)
def test_bad_input_spends_nothing(release, options, message, monkeypatch):
    monkeypatch.setattr(Marginals, "fit", None)
    outcome = release(private(**options))
    assert (outcome.status, message in outcome.error, charges(outcome)) == (2, True, [])
