"""A method of a new family, from a package of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from popmask import InputError
from popmask.methods import Guarantee, Need, Output
from popmask.methods.registry import make_method

EXAMPLE = Path(__file__).parents[2] / "examples/randomized-response"
METHODS = [{"method": "randomized_response", "column": "smoker"}]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    package, offline = shutil.copytree(EXAMPLE, folder / "package"), ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "-t", folder / "site", package], check=True)
    return folder / "site"


@pytest.fixture
def plugin(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    return type(make_method("randomized_response", {"column": "smoker"}))


@pytest.fixture
def smokers(people):
    return people[["age", "smoker"]][:400].sort_values("age")


def test_it_runs_through_flow_gate_and_report(plugin, run_flow, smokers):
    outcome = run_flow(smokers, methods=METHODS)
    facts, released = outcome.manifest["popmask"], pd.read_csv(outcome.release / "data.csv")
    assert (facts["verdicts"]["flips"], facts["options"]) == ("passed", {"column": "smoker", "chance": 0.25})
    assert sorted(released.age) == list(smokers.age)
    assert abs(released.age.corr(released.index.to_series())) < 0.2, "the source's order shows"
    assert (released.smoker.mean() - 0.25) / 0.5 == pytest.approx(smokers.smoker.mean(), abs=0.15)
    assert "answers were flipped" in (outcome.run / "report.html").read_text()
    public = (outcome.release / "report.html").read_text()
    assert ("flipped with a known chance" in public, "Do not read a row as a person" in public) == (True, False)


def test_its_own_check_refuses_it(plugin, run_flow, smokers, monkeypatch):
    def unflipped(self, inputs, context, generate=plugin.generate):
        made = generate(self, inputs, context)
        return Output(made.rows.set_column(1, "smoker", [made.evidence.answers]), made.evidence)

    monkeypatch.setattr(plugin, "generate", unflipped)
    outcome = run_flow(smokers, methods=METHODS)
    assert (outcome.status, "failed flips" in outcome.error, outcome.releases) == (3, True, [])


def test_it_cannot_publish_a_model(plugin, run_flow, smokers, monkeypatch):
    monkeypatch.setattr(plugin, "generate", lambda self, inputs, context: Output(inputs.source, public_model=b"M"))
    outcome = run_flow(smokers, methods=METHODS)
    assert (outcome.status, "offers a model" in outcome.error, outcome.releases) == (1, True, [])


@pytest.mark.parametrize(
    ("member", "value", "message"),
    [("guarantees", frozenset(), "a guarantee that the gate can check"), ("needs", {Need.TARGET}, "need the target")],
)
def test_one_that_the_gate_could_not_judge_cannot_be_named(plugin, monkeypatch, member, value, message):
    monkeypatch.setattr(plugin, member, value)
    with pytest.raises(InputError, match=message):
        make_method("randomized_response", {"column": "smoker"})


def test_its_check_cannot_take_the_place_of_the_gates():
    with pytest.raises(InputError, match="a check named 'order' already"):
        Guarantee({"order": print})
