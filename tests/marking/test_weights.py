"""Survey weights: their total, the distributions that they give, and what a value's count tells."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import popmask
from benchmarks import planted
from benchmarks.populations import weight_from_count
from benchmarks.surveys import made_up
from popmask.marking.calibration import weighted_swap
from popmask.marking.donors import representative
from popmask.marking.weights import on_source_scale, with_total
from popmask.release.batches import adding_up
from popmask.tables.parts import Parts
from tests.marking.test_gaps import judged
from tests.samples import same_rows

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def survey(rng):
    survey = planted.weighted(rng, 3000)[["a", "b", "secret", "factor"]]
    return survey.assign(secret=survey.secret + rng.random(3000) / 1000, home=np.arange(3000) // 3 % 700)


@pytest.mark.parametrize("rows", [500, 9000])
@pytest.mark.parametrize(
    "how",
    [{}, {"method": "population"}, {"unit": "home"}, {"steps": ["cart", "resample"]}, {"steps": ["cart", "swap"]}],
    ids=str,
)
def test_whole_number_weights_add_up_as_in_the_source(survey, how, rows):
    survey["factor"] = np.ceil(survey.factor / 50).astype(int)
    masked = popmask.mask(survey, ["secret"], weight="factor", rows=rows, seed=0, **how)
    assert masked.factor.sum() == pytest.approx(survey.factor.sum())
    for name in "weights", "schema", "marginals":
        assert judged(name, survey, masked, ["secret"], weight="factor", unit=how.get("unit")).passed


def test_the_gate_fails_three_times_the_population(survey):
    masked = popmask.mask(survey, ["secret"], weight="factor", rows=9000, seed=0)
    verdict = popmask.check(survey, masked.assign(factor=3 * masked.factor), ["secret"], weight="factor")
    assert [check.name for check in verdict.objections] == ["weights"]


def test_the_gate_tells_a_broken_joint_distribution_from_repeated_donors(rng):
    source = pd.DataFrame(rng.normal(size=(1500, 8)).cumsum(axis=1)).add_prefix("x")
    marked, source["factor"] = list(source), rng.lognormal(0.8 * source.x0, 0.7)
    masked = popmask.mask(source, marked, weight="factor", rows=15_000, seed=0)
    assert judged("joint_distributions", source, masked, marked, weight="factor").passed
    broken = masked.assign(x5=rng.permutation(masked.x5))
    assert judged("joint_distributions", source, broken, marked, weight="factor").status == "failed"


def test_rescaled_weights_do_not_hide_surviving_pairs(survey):
    survey = survey[["secret", "factor"]]
    masked = popmask.mask(survey, ["secret"], weight="factor", method="swap", seed=0)
    spared = pd.concat([masked, survey[:100]], ignore_index=True).eval("factor = factor / 1.03")
    assert "hold a source pair" in judged("surviving_pairs", survey, spared, ["secret"], weight="factor").summary


@pytest.mark.parametrize("levels", [1, 3, 400, 10**9])
def test_rescaling_is_undone_exactly(rng, levels):
    source = pa.table({"w": rng.integers(levels, size=2000) + 1})
    drawn = source.take(rng.integers(2000, size=700))
    restored = on_source_scale(Parts.of(with_total(drawn, "w", 12345.6)), Parts.of(source), "w")
    assert restored.table()["w"].to_pylist() == drawn["w"].to_pylist()


@pytest.mark.parametrize("as_drawn", [0, 1, 2, 3])
def test_batches_that_were_stored_with_their_weights_as_drawn_are_rescaled(as_drawn):
    means = [30, 60, 15]  # each batch has 300 rows, drawn from 100
    batches = [pa.table({"w": [mean if at < as_drawn else mean / 3] * 300}) for at, mean in enumerate(means)]
    found = adding_up(batches, [1 / 3] * 3, "w", 100 * sum(means))
    assert [sum(rows["w"].to_pylist()) for rows in found] == pytest.approx([3000, 6000, 1500])


def test_weights_that_are_all_zero_cannot_add_up():
    with pytest.raises(popmask.InputError, match="Ask for more rows"):
        with_total(pa.table({"w": [0, 0]}), "w", 5)


@pytest.mark.parametrize("how", [{"method": "swap"}, {"rows": 3000}, {"rows": 100_000}], ids=str)
def test_a_count_tells_no_weight_and_the_weighted_mean_holds(survey, how):
    masked = popmask.mask(survey, ["secret"], weight="factor", seed=0, **how)
    assert np.ptp(masked.secret.value_counts()) <= 1
    assert abs(weight_from_count(masked, survey, ["secret"], "factor")["rank correlation"]) < 0.1
    mean = np.average(survey.secret, weights=survey.factor)
    assert mean - survey.secret.mean() > 0.25
    assert masked.secret.mean() == pytest.approx(mean, abs=0.03)
    assert np.average(masked.secret, weights=masked.factor) == pytest.approx(mean, abs=0.08)


def test_a_households_value_is_used_no_more_for_its_weight(survey):
    survey[["secret", "factor"]] = survey.groupby("home")[["secret", "factor"]].transform("first")
    masked = popmask.mask(survey, ["secret"], weight="factor", unit="home", rows=30_000, seed=0)
    assert np.ptp(masked.groupby("secret").home.nunique()) <= 1


@pytest.mark.parametrize("method", ["resample", "population"])
def test_one_weight_that_outweighs_the_rest_does_not_show_its_value(survey, method):
    survey = survey[:200].assign(factor=[500] + [1] * 199)
    masked = popmask.mask(survey, ["secret"], weight="factor", method=method, rows=5000, seed=0)
    assert np.isclose(masked.secret, survey.secret[0], atol=0.005).mean() < 0.1


def test_swap_keeps_every_free_record_with_its_weight(survey):
    masked = popmask.mask(survey, ["secret"], weight="factor", method="swap", seed=0)
    assert same_rows(masked.drop(columns="secret"), survey.drop(columns="secret"))


def test_whether_a_donor_is_taken_does_not_follow_its_own_weight(rng):
    weights = rng.lognormal(0, 0.7, 20_000)
    rows = representative(pa.table({"x": rng.random(20_000)}), np.zeros(20_000, dtype=int), weights, rng)
    assert len(set(rows)) == len(rows) > 15_000
    assert weights[rows].mean() == pytest.approx(weights.mean(), rel=0.01)


def test_donors_keep_interactions_rare_groups_and_small_strata(rng):
    (x, y), is_rare, cells = rng.normal(size=(2, 10_000)), rng.random(10_000) < 0.005, rng.integers(300, size=10_000)
    are_both = (x > 0) & (y > 0)
    weights = rng.lognormal(0, 0.3, 10_000) * np.where(are_both, 3, 1) * np.where(is_rare, 0.2, 1) * (y < 2.5)
    rows = representative(pa.table({"x": x, "y": y, "rare": is_rare}), cells, weights, rng)
    stands_for = (np.bincount(cells, weights) / np.bincount(cells[rows]))[cells[rows]]
    assert weights[rows].all()
    for group, error in (are_both, 0.03), (is_rare, 0.4):
        share = np.average(group, weights=weights)
        assert np.average(group[rows], weights=stands_for) == pytest.approx(share, rel=error)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("given", [None, ["age", "sex"]])
def test_swap_holds_weighted_totals_and_shares(seed, given):
    frame = made_up(np.random.default_rng(seed), 3000)
    masked = popmask.mask(frame, ["income", "region"], weight="factor", given=given, seed=seed)
    totals, shares = zip(
        *(((t.income * t.factor).sum(), t.groupby("region").factor.sum() / t.factor.sum()) for t in (frame, masked)),
        strict=True,
    )
    assert totals[1] == pytest.approx(totals[0], rel=0.005)
    assert (shares[1] - shares[0]).abs().max() < 0.005
    assert abs(masked.factor.corr(masked.region == "city")) < 0.1 < frame.factor.corr(frame.region == "city")


def test_values_that_are_unrelated_to_the_weights_are_each_used_once(survey, rng):
    masked = popmask.mask(survey.assign(factor=rng.permutation(survey.factor)), ["secret"], weight="factor", seed=0)
    assert same_rows(masked[["secret"]], survey[["secret"]])


def test_the_totals_do_not_put_a_dominant_value_back_on_its_weight(rng):
    values, weights = np.r_[1e6, rng.random(499)], np.r_[5.0, rng.uniform(1, 9, 499)][:, None]
    everyone, cells = np.arange(500), np.zeros(500, dtype=int)
    dealt = [weighted_swap(pa.table({"x": values}), cells, weights, everyone, rng) for _ in range(40)]
    assert np.concatenate([weights[donors == 0, 0] for donors in dealt]).std() > 1.5


def test_a_leak_among_the_heaviest_rows_counts_by_their_weight(rng):
    def table(is_linked):
        x, noise = rng.normal(size=(2, 8000))
        return pd.DataFrame(
            {"x": x, "y": np.where(is_linked, x + noise / 2, noise), "factor": np.where(is_heavy, 200, 1)}
        )

    is_heavy = np.arange(8000) < 500
    check = judged("independence", table(True), table(is_heavy), ["y"], weight="factor")
    assert (check.status, check.effect > 0.7) == ("failed", True)
