"""Inferring two formulas at once, strata, skip patterns and weights."""

import numpy as np
import pandas as pd
import pytest

import popmask
from benchmarks import planted
from benchmarks.surveys import made_up
from tests.recovery.test_search import factor_table, find


def test_two_formulas(rng):
    table = planted.people(rng, 7000)[["height", "weight"]]
    heads = 1 + rng.poisson(np.exp((table.weight - 75) / 40))
    table = table.assign(heads=heads, income=(np.exp(rng.normal(8, 0.4, 7000)) * heads**0.3).round())
    variables = planted.BMI | {"each": "income / heads", "heads": "heads"}
    finding = find(table, 1000, marked=["bmi", "each"], variables=variables)
    assert finding.fits
    assert {"`weight` / `height` ** 2", "`heads` / `income`"} < set(finding.marking.spec.variables.values())


def test_two_rotations(rng):
    table = pd.DataFrame(rng.normal(size=(7000, 4)) * [2, 0.6, 2, 0.6], columns=list("abcd"))
    turns = {"p": "0.8 * a + 0.6 * b", "q": "0.8 * b - 0.6 * a", "r": "0.6 * c + 0.8 * d", "s": "0.6 * d - 0.8 * c"}
    target = popmask.mask(table[5000:], groups=[["p"], ["r"]], variables=turns, seed=0)[:500]
    rows = popmask.estimate(table[:5000], target, seed=0).sample(10_000)
    assert [rows.eval(turns[one]).corr(rows.eval(turns[other])) for one, other in ("pq", "rs")] == pytest.approx(
        [0, 0], abs=0.15
    )


@pytest.mark.parametrize("method", ["recovery", "augmentation"])
@pytest.mark.parametrize("within", [["sex"], None])
def test_a_stratum_keeps_its_links_only_if_the_target_does(rng, within, method):
    sex = rng.choice(["f", "m"], 4500)
    table = factor_table(rng, 4, 4500).add(1.5 * (sex == "m"), axis=0).assign(sex=sex)
    target = popmask.mask(table[4000:], ["c0"], within=within, seed=0)[:300]
    rows = popmask.estimate(table[:4000], target, method, seed=0).sample(10_000)
    assert np.diff(rows.groupby("sex").c0.mean()) == pytest.approx(1.5 * bool(within), abs=0.2)
    assert rows.query("sex == 'f'")[["c0", "c1"]].corr().c0.c1 == pytest.approx(0, abs=0.05)
    assert rows.c1.corr(rows.c2) > 0.35


@pytest.mark.parametrize("method", ["recovery", "transport"])
@pytest.mark.parametrize("skips", ["keep", "ignore"])
def test_a_skip_pattern_is_kept_if_the_target_keeps_it(rng, skips, method):
    table = made_up(rng, 4500).drop(columns="factor")
    target = popmask.mask(table[4000:], ["income"], skips=skips, seed=0)[:300]
    rows = popmask.estimate(table[:4000], target, method, seed=0).sample(10_000)
    assert rows.query("age < 15").income.notna().mean() == pytest.approx(0.82 * (skips == "ignore"), abs=0.03)
    assert abs(rows.income.corr(rows.school, "spearman")) < 0.05


@pytest.mark.parametrize("is_linked", [True, False])
def test_weighted_distributions_are_kept(rng, is_linked):
    """The weight follows the marked variable, and may or may not be tied to the free ones as well."""
    table = factor_table(rng, 4, 5000)
    apart = table.c0 - 0.25 * (table.c1 + table.c2 + table.c3) * (not is_linked) + table.c1 * is_linked
    table["factor"] = (50 * np.exp(apart / 4)).round(1)
    target = popmask.mask(table[4000:], ["c0"], weight="factor", allow_proxies=True, seed=0)[:400]
    rows = popmask.estimate(table[:4000], target, weight="factor", seed=0).sample(20_000)
    before, after = (np.average(t[["c0", "c1"]], weights=t.factor, axis=0) for t in (table[:4000], rows))
    assert before[0] > 0.4
    assert after == pytest.approx(before, abs=0.1)
    assert abs(rows.c0.corr(rows.factor)) < 0.04


@pytest.mark.parametrize("design", ["skips", "weights"])
def test_the_marked_group_may_be_the_larger(rng, design):
    table, roles = factor_table(rng, 5, 4500), {"weight": "c4"} if design == "weights" else {}
    if roles:
        table["c4"] = (50 * np.exp(table.c4 / 4)).round(1)
    else:
        table = table.assign(c3=(age := (10 * table.c3 + 40).round()), c0=table.c0.where(age >= 25))
    target = popmask.mask(table[4000:], ["c0", "c1", "c2"], seed=0, **roles)[:300]
    model = popmask.estimate(table[:4000], target, seed=0, **roles)
    assert "'c0', 'c1', 'c2' apart from the rest" in model.notes[0]
    assert "(columns)" in model.notes[0]


def test_a_bad_weight_is_named(rng):
    table = factor_table(rng, 3, 600)
    with pytest.raises(popmask.InputError, match="'c2' is negative"):
        popmask.estimate(table[:500], table[500:], weight="c2")
