"""Each result explains itself without a cell or a figure of the source, and its config line mends what failed."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

import popmask
from popmask.gate import Check, Status, Verdict
from popmask.gate.checks import CHECKS, checks_of, could_not_run, named
from popmask.gate.comparison import Comparison
from popmask.gate.expectations import run_gate
from popmask.gate.overrides import config_line
from popmask.gate.screening import screen
from popmask.gate.sources import _reference
from popmask.gate.wording import WORDING
from popmask.methods.base import Context, inputs_on
from popmask.methods.registry import METHODS, method_from
from popmask.release.batches import check_batches
from popmask.release.config import Config

MARKER = "zqx"
INCOME = {"marking": {"marked": ["income"]}}


@pytest.fixture
def table(rng):
    """Every label holds the marker."""
    age, works = rng.integers(20, 80, 600), rng.random(600) < 0.6
    height = rng.normal(170, 9, 600).round(1)
    return pd.DataFrame(
        {
            "age": age,
            "job": np.where(works, f"{MARKER}-works", f"{MARKER}-idle"),
            "height": height,
            "weight": (height - 95 + rng.normal(0, 10, 600)).round(1),
            "income": rng.lognormal(7 + age / 40, 0.4).round(2),
        }
    )


def merged(config, line):
    return config | {
        key: merged(config.get(key, {}), value) if isinstance(value, dict) else value for key, value in line.items()
    }


def lines_in(check):
    return [yaml.safe_load(line) for line in re.findall("`([^`]+)`", check.remedy)]


def verdict_on(frame, keys, name=None):
    """The screening under this config, or one check on its method's rows, as a run would have them."""
    config = Config.model_validate(merged({"name": "test", "data": {"source": "test.csv"}}, keys))
    roles = config.data.model_dump(include={"identifiers", "keep", "weight", "unit"}, exclude_none=True)
    reference = _reference(frame, 0, keys.get("marking", {}) | keys.get("gate", {}) | roles)
    if name is None:
        return Verdict.of(screen(reference, reference.overrides.identifier_codes(frame)))
    (method,) = config.methods
    rows = method.run(inputs_on(reference.source, reference), Context(np.random.default_rng(0)))
    return run_gate(Comparison(reference, pa.concat_tables(rows)), named(name), method.as_steps)


def assert_discreet(check, keys):
    """The only numbers are the limit, those in the config or its line, and the numbers of rules."""
    prose = re.sub(r"`[^`]+`|rule \d+|gate\.\w+ is [\d.]+", "", check.explanation)
    assert MARKER not in check.explanation
    assert not re.search(r"\d", prose)
    limits = {0.005, 0.05, 0.1, 10, *(value for value in keys.get("gate", {}).values() if not isinstance(value, list))}
    assert {float(number) for number in re.findall(r" is (\d[\d.]*)", check.meaning)} <= limits


def assert_mended(frame, keys, name, columns, *, screened=False):
    """By each line that is offered."""
    check = verdict_on(frame, keys, None if screened else name)[name]
    assert check.status is Status.FAILED
    assert list(check.columns) == columns
    assert_discreet(check, keys)
    assert lines_in(check)
    for line in lines_in(check):
        after = verdict_on(frame, merged(keys, line), None if screened else name)
        assert name not in [found.name for found in after.checks if not found.passed], line
    return check


def test_every_check_has_words():
    root = Path(popmask.__file__).parent
    code = "".join(
        file.read_text() for file in [*root.rglob("*.py"), *(Path(__file__).parents[2] / "tasks").glob("*.py")]
    )
    written = re.findall(r'(?:Check\(\s*name=|check_of_faults\(\s*|not_applicable\(|update=\{"name": )"(\w+)"', code)
    guaranteed = [name for method in METHODS.values() for name in checks_of(method.guarantees)]
    assert {*CHECKS, *guaranteed, *written} == set(WORDING)


@pytest.mark.parametrize("name", [*WORDING, "of_a_plug_in"])
def test_each_status_is_told_apart(name):
    for case in "", *(WORDING[name].cases if name in WORDING else ()):
        checks = [Check(name=name, status=status, summary=MARKER, effect=0.4321, case=case) for status in Status]
        assert len({check.meaning for check in checks}) == len(Status)
        assert [bool(check.remedy) for check in checks] == [False, True, True, False]
        assert not any(MARKER in check.explanation or "4321" in check.explanation for check in checks)
        for line in lines_in(checks[1]):
            Config.model_validate(merged({"name": "test", "data": {"source": "test.csv"}, **INCOME}, line))


def test_a_check_that_could_not_run_claims_no_finding():
    check = could_not_run("independence", MARKER)
    assert check.meaning.startswith("The check could not run")
    assert MARKER not in check.explanation


def test_only_an_objection_adds_to_what_is_stored():
    told = {"name": "range", "summary": "", "columns": ("age",), "case": "formula", "limit": "x", "advice": "y"}
    failed, passed = Check(status=Status.FAILED, **told), Check(status=Status.PASSED, **told)
    assert Check.model_validate_json(failed.model_dump_json()) == failed
    assert passed.model_dump().keys() == {
        "name",
        "status",
        "summary",
        "effect",
        "tolerance",
        "uncertainty",
        "details",
        "notes",
    }


@pytest.mark.parametrize("name", ["a, b", "yes", "12", "a: {b}", "it's `odd`", "two\nlines", "größe"])
def test_a_line_keeps_an_awkward_name(name):
    (line,) = re.fullmatch("`([^`\n]+)`", config_line(data={"keep": [name]})).groups()
    assert yaml.safe_load(line) == {"data": {"keep": [name]}}


def test_an_identifier(table):
    frame = table.assign(id=range(600), name=[f"{MARKER} {number}" for number in range(600)])
    check = assert_mended(frame, {**INCOME, "data": {"identifiers": ["id"]}}, "identifiers", ["name"], screened=True)
    assert lines_in(check)[0] == {"data": {"identifiers": ["id", "name"]}}


@pytest.mark.parametrize("marking", [{"marked": ["income"]}, {"groups": [["income"]]}])
def test_a_proxy(table, marking):
    frame = table[["age", "job", "income"]].assign(tax=table.income / 4)
    assert_mended(frame, {"marking": marking}, "proxies", ["tax", "income"], screened=True)


def test_an_unnamed_weight_and_household(table, rng):
    frame = table[["age", "income"]].assign(pwgt=rng.lognormal(7, 0.7, 600).round(), hhid=np.arange(600) // 3)
    assert_mended(frame, INCOME, "design", ["pwgt", "hhid"], screened=True)


def test_thin_strata_are_named_by_their_columns(table):
    within = ["age // 10", f'job == "{MARKER}-works"']
    keys = {"marking": {"marked": ["income"], "within": within}, "gate": {"min_stratum": 45}}
    check = assert_mended(table[["age", "job", "income"]], keys, "strata", ["age", "job"], screened=True)
    assert "gate.min_stratum is 45" in check.meaning


def test_values_out_of_range(table):
    marking = {"marked": ["bmi"], "variables": {"bmi": "weight / (height / 100) ** 2", "size": "height * weight"}}
    check = assert_mended(table, {"marking": marking, "gate": {"max_out_of_range": 0.001}}, "range", ["height"])
    assert lines_in(check) == [{"marking": {"marked": ["bmi", "size"]}}, {"gate": {"max_out_of_range": None}}]


def test_a_rule_is_named_by_its_number(table):
    frame = table.assign(income=table.income + 50_000 * table.job.str.endswith("works"))
    gate = {"rules": ["age >= 0", f'job == "{MARKER}-works" or income < 50000'], "max_broken_rules": 0.01}
    check = assert_mended(frame, {**INCOME, "gate": gate}, "rules", ["job", "income"])
    assert "rule 2 of gate.rules; gate.max_broken_rules is 0.01" in check.meaning
    assert lines_in(check)[0] == {"marking": {"within": ["job"]}}

    marking = {"marked": ["income"], "within": [f'job != "{MARKER}-other"']}
    assert_discreet(verdict_on(frame, {"marking": marking, "gate": gate}, "rules")["rules"], {"gate": gate})


def test_a_rule_that_the_source_breaks_is_not_blamed_on_masking(table):
    check = verdict_on(table, {**INCOME, "gate": {"rules": ["age < 50"], "max_broken_rules": 0}}, "rules")["rules"]
    assert "in the source as well" in check.meaning
    assert "masking" not in check.summary


def test_a_broken_skip_pattern(table):
    frame = table.assign(income=table.income.where(table.job.str.endswith("works")))
    keys = {**INCOME, "methods": [{"method": "cart", "min_leaf": 400}]}
    assert_mended(frame, keys, "skips", ["income"])


def test_a_changed_distribution(table, rng):
    frame = table[["age"]].assign(gain=(rng.lognormal(0, 2, 600) * (rng.random(600) < 0.6)).round(2))
    check = assert_mended(frame, {"methods": [{"method": "ctgan", "epochs": 1}]}, "marginals", ["gain"])
    assert "gate.max_marginal is 0.05" in check.meaning


def test_dependence_that_remains(table):
    keys = {**INCOME, "methods": ["cart"]}
    check = assert_mended(table[["age", "job", "income"]], keys, "independence", ["income", "age"])
    assert lines_in(check) == [{"methods": ["population"]}, {"methods": ["swap"]}]


def test_copies(rng):
    frame = pd.DataFrame(rng.integers(8, size=(60, 10)).repeat(10, axis=0), columns=list("abcdefghij"))
    frame["visit"] = np.arange(600) % 10
    assert_mended(frame, {"methods": [{"method": "cart", "min_leaf": 5}]}, "copies", [])


@pytest.mark.parametrize("method", ["swap", "population", "parametric", {"steps": ["cart", "swap"]}])
def test_no_message_is_for_another_method(table, method):
    """The source stands for each method's rows, so that all these checks fail."""
    reference, steps = _reference(table, 0, INCOME["marking"]), method_from(method).as_steps
    verdict = run_gate(Comparison(reference, reference.source), named("surviving_pairs", "copies"), steps)
    used, said = {step.name for step in steps}, " ".join([str(verdict), *(check.remedy for check in verdict.checks)])
    assert [check.columns for check in verdict.objections] == [("income",), ()]
    assert used.isdisjoint(name for line in lines_in(verdict["surviving_pairs"]) for name in line["methods"])
    assert ("population method" in said) == (method == "swap")
    assert ("min_leaf" in said) == bool(used & {"population", "cart"})


def test_a_private_method_is_not_told_to_give_up_its_guarantee(table):
    private = {"method": "marginals", "epsilon": 1, "domain": {"age": {"min": 0, "max": 99}}}
    reference = _reference(table, 0, INCOME["marking"])
    verdict = run_gate(Comparison(reference, reference.source), named("order"), method_from(private).as_steps)
    assert verdict["order"].status is Status.FAILED
    assert not lines_in(verdict["order"])


def test_batches_have_words_of_their_own(table):
    reference = _reference(table[["age", "income"]], 0, INCOME["marking"])
    check = check_batches(Comparison(reference, reference.source), were_conclusive=True)
    assert set(check.columns) == {"age", "income"}
    assert check.remedy == WORDING["batches"].remedy
