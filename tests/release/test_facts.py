"""Each statement to recipients follows from what was measured."""

import re

import pyarrow as pa
import pytest

from popmask.core.sections import validated
from popmask.gate.verdict import Check, Verdict
from popmask.methods.base import Disclosure, Need
from popmask.release.columns import PublishedTable
from popmask.release.config import Config
from popmask.release.facts import public_facts
from popmask.release.record import CandidateRecord, RunRecord
from popmask.release.reports import public_report
from popmask.release.tiers import RunConfig
from popmask.tables.parts import Parts

SOURCE = pa.table({"home": [1, 1, 2, 3], "w": [10.0, 10.0, 30.0, 50.0], "pay": [1, 2, 3, 4]})
MASKED = ["independence", "surviving_pairs", "marginals", "joint_distributions"]


def report(rows=SOURCE, statuses=None, data=None, syntheses=None, **keys):
    content = {"name": "t", "data": {"source": "t.csv", **(data or {})}, **keys}
    config = validated(RunConfig, validated(Config, content).model_dump(exclude_defaults=True))
    checks = [Check(name=name, status=status, summary="") for name, status in (statuses or {}).items()]
    label = next(iter(config.candidates))
    candidate = CandidateRecord(label=label, method=label, verdict=Verdict.of(checks))
    record = RunRecord(name="t", run="r", started="2026-01-01T00:00:00Z", source_rows=4)
    facts = public_facts(config, record, candidate, Disclosure(), Parts.of(SOURCE), Parts.of(rows), 1)
    header = {"title": "t", "version": "v", "created": "2026"}
    facts, method = facts | ({"syntheses": syntheses} if syntheses else {}), config.methods[0]
    uses_target = Need.TARGET in method.needs
    page = public_report(
        [PublishedTable("data", Parts.of(rows), [])],
        header,
        facts,
        {},
        is_drawn=method.generates,
        uses_target=uses_target,
    )
    return " ".join(re.sub("<[^>]+>", " ", page).replace("&#39;", "'").split())


def masked(**keys):
    return report(**{"statuses": dict.fromkeys(MASKED, "passed"), "marking": {"marked": ["pay"]}} | keys)


@pytest.mark.parametrize(
    ("weights", "words"),
    [([50, 30, 10, 10], "add up as in the source, so use"), ([50, 30, 10, 12], "within 5%"), ([50] * 4, "rescale")],
)
def test_the_weights_are_added_up(weights, words):
    text = masked(rows=SOURCE.set_column(1, "w", [weights]), data={"weight": "w"}, methods=["resample"])
    assert (words in text, "rescale" in text) == (True, words == "rescale")


@pytest.mark.parametrize(
    ("homes", "words"),
    [([1, 2, 2, 3], "as many and as large"), ([1, 1, 2, 2], "sizes that the source has"), ([1, 1, 1, 2], "differ in")],
)
def test_the_units_are_counted(homes, words):
    assert words in masked(rows=SOURCE.set_column(0, "home", [homes]), data={"unit": "home"})


@pytest.mark.parametrize("marginals", ["passed", "inconclusive"])
@pytest.mark.parametrize("joint", ["passed", "not applicable"])
def test_only_what_was_checked_is_said_to_hold(marginals, joint):
    text = report(statuses={"marginals": marginals, "joint_distributions": joint}, methods=["cart"])
    assert ("Checked against the source" in text) == (marginals == "passed")
    assert ("could not conclude: marginals" in text) == (marginals == "inconclusive")
    assert ("Not checked: relations" in text) == (joint != "passed")
    assert ("joint distributions passed" in text) == (joint == "passed")


def test_the_list_of_checks_hints_at_no_secret_marking():
    statuses = dict.fromkeys([*MASKED, "heaping"], "passed")
    assert "heaping" not in masked(statuses=statuses)
    assert "heaping passed" in masked(statuses=statuses, publish={"disclose_marking": True})


@pytest.mark.parametrize(("count", "words"), [(1, "Multiply them by 1.73"), (2, "multiply it by 1.22")])
def test_standard_errors_follow_the_rows_that_the_model_was_fitted_to(count, words):
    told = {"count": count, "column": "synthesis", "fitted_rows": 2, "caveats": ["A caveat."]}
    text = report(methods=["cart"], syntheses=told)
    assert (words in text, "A caveat." in text, "Combine the syntheses" in text) == (True, True, count > 1)


def test_an_estimate_does_not_claim_the_standard_errors_of_the_source():
    assert "errors are too small" in masked(methods=["transport"], data={"target": "m.csv"})
