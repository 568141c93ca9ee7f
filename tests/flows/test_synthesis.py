import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from benchmarks import planted
from benchmarks.structure import CASES
from popmask.methods.synthesis.sequential import Simulacrum
from popmask.tables.kinds import replace_column


def test_near_copies_are_refused_though_their_error_is_least(run_flow, people, monkeypatch):
    def barely_changed(self, inputs, rng):
        changed = replace_column(inputs.source, "age", pa.array(inputs.source["age"].to_numpy() ^ 1))
        return lambda rows, rng: changed.take(np.resize(rng.permutation(len(changed)), rows))

    monkeypatch.setattr(Simulacrum, "model", barely_changed)
    outcome = run_flow(people, methods=["simulacrum", "parametric"], condition="age > 29", constraints=["weight > 0"])
    cheat, honest = outcome.metrics["candidates"]
    assert {"membership": "failed", "copies": "passed"}.items() <= {
        (c["name"], c["status"]) for c in cheat["verdict"]["checks"]
    }
    assert (outcome.metrics["published"], honest["evaluation"]["controls"]) == ("parametric", 200)
    assert pd.read_parquet(outcome.release / "data.parquet").age.min() == 30
    assert 'aria-label="Risk against utility"' in (outcome.run / "report.html").read_text()
    for name in "report.html", "datapackage.json":
        assert "shape_error" not in (outcome.release / name).read_text()


@pytest.mark.drill
def test_synthesis_and_then_masking(run_flow, survey):
    config = {
        "marking": {"marked": "weight"},
        "methods": ["swap", {"steps": ["cart", "swap"]}],
        "publish": {"method": "cart+swap"},
    }
    config |= {"gate": {"at_most": {"membership": 0.3}}, "constraints": "weight < 115 or sex == 'male' or age > 25"}
    outcome = run_flow(survey, {"identifiers": "id"}, **config)
    facts = outcome.manifest["popmask"]
    assert (facts["method"], facts["masked"], facts["verdict"]) == ("cart+swap", True, "passed")
    assert {"independence", "copies", "membership", "thresholds"} <= facts["verdicts"].keys()
    assert any("stand-in" in note for note in outcome.metrics["candidates"][0]["evaluation"]["notes"])


def test_households_stand_for_the_whole_population(run_flow, rng):
    families = planted.families(rng, 900)
    method = {"method": "households", "margins": {"region": {"north": 0.4321, "south": 0.5679}}}
    outcome = run_flow(families, {"unit": "home", "weight": "weight"}, methods=[method])
    verdicts = outcome.manifest["popmask"]["verdicts"]
    assert (verdicts["households"], verdicts["make_ups"]) == ("passed", "passed")
    assert pd.read_parquet(outcome.release / "data.parquet").weight.sum() == pytest.approx(families.weight.sum())
    assert "0.4321" not in json.dumps(outcome.manifest)


def test_a_column_of_rare_labels_is_pooled_and_passes(run_flow, people, rng):
    person = np.arange(len(people)) // 4
    job = np.where(person < 150, [f"own {n}th" for n in person], rng.choice(["clerk", "nurse"], len(people)))
    outcome = run_flow(people.assign(job=job, person=person), {"identifiers": "person"}, methods=["cart"])
    facts = outcome.manifest["popmask"]
    assert (facts["verdict"], facts["verdicts"]["rare_labels"]) == ("passed", "passed")
    assert set(pd.read_parquet(outcome.release / "data.parquet").job) == {"clerk", "nurse", "(other)"}
    assert "are pooled as" in (outcome.run / "report.html").read_text()


def test_constraints_that_the_source_breaks_stop_the_run(run_flow, people):
    outcome = run_flow(people, methods=["cart"], constraints=["age < 70"])
    assert (outcome.status, "rule 1 is broken by" in outcome.error, outcome.releases) == (2, True, [])


def test_a_release_keeps_the_structure_and_has_fresh_ids(run_flow):
    names = "postcode, town and region", "nights", "sentinels", "skip patterns"
    source = pd.concat([CASES[name].source(seed).iloc[:, :-2] for seed, name in enumerate(names)], axis=1)
    source.insert(0, "id", [f"P{number:05d}" for number in range(len(source))])
    outcome = run_flow(source, methods=["cart"], constraints={"ids": "id"})
    rows = pd.read_parquet(outcome.release / "data.parquet")
    assert not any(np.any(CASES[name].impossible(source, rows)) for name in names)
    assert rows.id.is_unique
    assert not rows.id.isin(source.id).any()
    verdicts = outcome.manifest["popmask"]["verdicts"]
    assert {verdicts[name] for name in ("rare_labels", "copies", "membership", "constraints")} == {"passed"}
    assert "Structure kept" in (outcome.run / "report.html").read_text()
    assert "Structure kept" not in (outcome.release / "report.html").read_text()
