"""A release with several syntheses."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import popmask
from popmask.methods.synthesis.sequential import CartSynthesis
from popmask.release.candidates import assess, generate, judge, workspace_of
from popmask.release.preparation import validate
from popmask.release.record import CandidateRecord
from popmask.release.request import request_of
from popmask.release.syntheses import syntheses_facts
from tests.released.digests import CONFIGS, MARKED, ROWS, ingested

THREE = {"methods": ["cart"], "syntheses": 3}


def test_syntheses_are_published_combined_reproduced_and_reissued(run_flow, cli, people, rng, tmp_path):
    source = people[["sex", "age", "height"]].assign(w=rng.integers(50, 150, len(people)))
    config = THREE | {"rows": 1000, "analyses": [{"mean": "height"}, {"total": "age"}]}
    outcome = run_flow(source, {"weight": "w"}, **config)
    release = popmask.load(first := outcome.release)
    told = release.manifest["popmask"]["syntheses"]
    assert (told["count"], told["rows"], told["fitted_rows"]) == (3, [1000] * 3, 1300)
    assert release.rows.w.sum() == pytest.approx(3 * source.w.sum())
    assert release.codebook.title.iloc[-1] == "Synthesis"

    combined = popmask.combine(release, "height ~ 1")
    mean, total = (result["estimates"][0] for result in outcome.metrics["candidates"][0]["analyses"]["results"])
    _, _, low, high = combined.to_frame().iloc[0]
    assert mean["release"]["high"] - mean["release"]["low"] == pytest.approx(high - low, rel=0.01)
    assert total["release"]["value"] == pytest.approx(total["source"]["value"], rel=0.05)
    assert combined.compare(source).p_value > 0.001

    assert cli("reproduce", first, "--out", outcome.out).exit_code == 0
    assert (
        "Only one of the tables has 'synthesis'" in cli("evaluate", tmp_path / "source.csv", first / "data.csv").stdout
    )
    again = popmask.load(run_flow(source, {"weight": "w"}, **config, publish={"title": "Anew"}).release)
    assert (again.manifest["popmask"]["reissues"], again.manifest["popmask"]["syntheses"]) == (first.name, told)
    with pytest.raises(popmask.InputError, match="Rows were taken out"):
        popmask.combine(replace(again, rows=again.rows[1:]), "height ~ 1")


def test_the_gate_sees_copies_in_the_last_synthesis(tmp_path, monkeypatch):
    honest = CartSynthesis.model

    def copying_at_last(self, inputs, rng):
        draws = iter([honest(self, inputs, rng)] * 2 + [lambda rows, rng: inputs.source])
        return lambda rows, rng: next(draws)(rows, rng)

    monkeypatch.setattr(CartSynthesis, "model", copying_at_last)
    run = ingested(tmp_path, THREE)
    made = judge(run, assess(run, CandidateRecord(label="cart", method="cart", rows=generate(run, "cart"))))
    assert (made.verdict["schema"].status, made.verdict["copies"].status, made.publishable) == (
        "passed",
        "failed",
        False,
    )


def test_households_have_numbers_of_their_own_and_a_withheld_number_is_a_caveat(tmp_path):
    run = ingested(tmp_path, THREE | {"methods": ["households"], "data": {"unit": "home"}})
    generate(run, "households")
    rows = run.candidate("households")
    frame: pd.DataFrame = rows.table().to_pandas()
    assert frame.groupby("home").synthesis.nunique().max() == 1
    told = syntheses_facts(workspace_of(run).config, 3, rows.then(lambda part: part.drop_columns("home")), 96)
    assert (told["rows"], told["unit"]) == (np.bincount(frame.synthesis)[1:].tolist(), None)
    assert "too narrow" in told["caveats"][0]


def test_only_a_number_other_than_one_changes_the_request(tmp_path):
    plain, one, three = (
        request_of(ingested(tmp_path, {"methods": ["cart"]} | keys)) for keys in ({}, {"syntheses": 1}, THREE)
    )
    assert plain == one != three


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (MARKED, "not of swap"),
        ({"methods": ["cart", {"steps": ["cart", "parametric"]}]}, r"not of cart\+parametric"),
        (MARKED | THREE, "cannot go with a marking"),
        (THREE | {"condition": "age > 30"}, "data.where"),
        (CONFIGS["marginals"], "leave out the noise"),
        (THREE | {"rows": 10**9}, "do not fit"),
    ],
)
def test_syntheses_are_refused_where_the_rules_do_not_hold(tmp_path, keys, message):
    with pytest.raises(popmask.InputError, match=message):
        validate(ingested(tmp_path, keys | {"syntheses": 3}))


def test_no_two_syntheses_share_a_fresh_id(tmp_path):
    run = ingested(tmp_path, THREE | {"data": {"identifiers": ["home"]}, "constraints": {"ids": ["id"]}})
    generate(run, "cart")
    model = popmask.synthesize(ROWS.drop(columns="home"), constraints={"ids": ["id"]}, seed=0)
    for rows in run.candidate("cart").table().to_pandas(), model.syntheses(3).rows:
        assert rows.id.nunique() == 3 * len(ROWS)
        assert not rows.id.isin(ROWS.id).any()


def test_fresh_ids_hide_no_copy_from_evaluate(cli, rng, tmp_path):
    source = ROWS[["age", "height", "weight"]].assign(ref=rng.choice(10**6, len(ROWS), replace=False))
    source.to_csv(original := tmp_path / "source.csv", index=False)
    source.assign(ref=source.ref + 10**6).to_csv(released := tmp_path / "released.csv", index=False)
    (config := tmp_path / "a.yaml").write_text("{data: {source: source.csv}, methods: [cart], constraints: {ids: ref}}")
    assert "'ref' looks like an identifier" in cli("evaluate", original, released, "--config", config).stdout
