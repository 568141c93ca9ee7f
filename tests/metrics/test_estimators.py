"""Design-based estimates, against closed forms, statsmodels and repeated sampling."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats

from benchmarks import analyses as simulation
from popmask.evaluation.analysis_spec import Analysis
from popmask.evaluation.estimands import estimand_of
from popmask.metrics.analyses import interval_overlaps
from popmask.metrics.design import Design, Survey
from popmask.tables.parts import Parts

FULL = Design("w", "stratum", "psu")


@pytest.fixture
def sample(rng):
    """Six strata, whose four PSUs have the same numbers."""
    rows = pd.DataFrame({"stratum": rng.integers(6, size=900), "psu": rng.integers(4, size=900)})
    rows["cluster"] = rows.stratum * 4 + rows.psu
    rows["x"] = rng.normal(size=900)
    rows["g"] = rng.choice(["a", "b", "c"], 900, p=[0.5, 0.3, 0.2])
    rows["y"] = rows.x + rng.normal(size=24)[rows.cluster] + rng.normal(size=900)
    return rows.assign(w=rng.uniform(1, 9, 900), high=(rows.y > 0.5) * 1)


def estimated(rows, design=Design(), surplus=1, part_rows=250, **analysis):  # noqa: B008
    parts = Parts.of(pa.Table.from_pandas(rows, preserve_index=False), part_rows)
    return estimand_of(Analysis(**analysis), [parts], "analyses").on(Survey(parts, design, surplus))[0]


def error_of_total(rows, values):
    totals = (values * rows.w).groupby([rows.stratum, rows.psu]).sum().groupby(level=0)
    return np.sqrt((totals.size() * totals.var()).sum())


def around(value, margin):
    return pytest.approx([value, value - margin, value + margin])


def test_with_no_design_the_intervals_are_the_textbooks(sample):
    for found, (_, own) in zip(estimated(sample, mean="y", by="g"), sample.groupby("g"), strict=True):
        assert found == pytest.approx([own.y.mean(), *stats.ttest_1samp(own.y, 0).confidence_interval()])
    for fit, formula in (smf.ols, "y ~ x + g"), (smf.logit, "high ~ x + g"):
        expected = fit(formula, sample).fit().conf_int().iloc[[0, 3, 1, 2]]
        assert estimated(sample, regression=formula)[:, 1:] == pytest.approx(expected.to_numpy())


def test_totals_means_and_shares_follow_the_stratified_formula(sample):
    critical, total = stats.t.ppf(0.975, 24 - 6), sample.w @ sample.y
    assert estimated(sample, FULL, total="y")[0] == around(total, critical * error_of_total(sample, sample.y))
    mean = total / sample.w.sum()
    margin = critical * error_of_total(sample, sample.y - mean) / sample.w.sum()
    assert estimated(sample, FULL, mean="y")[0] == around(mean, margin)
    share = np.average(is_b := sample.g == "b", weights=sample.w)
    margin = critical * error_of_total(sample, is_b - share) / sample.w.sum() / (share * (1 - share))
    assert special.logit(estimated(sample, FULL, table="g")[1]) == around(special.logit(share), margin)


def test_rows_outside_a_domain_still_count_in_the_design(sample):
    """PSU 0 of each stratum has no row in the domain, and adds a total of 0 to the variance."""
    sample.loc[::7, "y"] = np.nan
    values = sample.y.where(sample.psu > 0).fillna(0)
    margin = stats.t.ppf(0.975, 18 - 6) * error_of_total(sample, values)
    assert estimated(sample, FULL, total="y", where="psu > 0")[0] == around(sample.w @ values, margin)


def test_a_stratum_with_one_psu_is_compared_with_the_mean_of_all(sample):
    rows = sample[(sample.stratum > 0) | (sample.psu == 0)]
    totals = (rows.w * rows.y).groupby(rows.cluster).sum()
    error = np.hypot(error_of_total(rows, rows.y), totals[0] - totals.mean())
    assert estimated(rows, FULL, total="y")[0] == around(totals.sum(), stats.t.ppf(0.975, 21 - 6) * error)


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize(("outcome", "family"), [("y", sm.families.Gaussian), ("high", sm.families.Binomial)])
def test_a_regression_has_cluster_robust_errors(sample, outcome, family):
    model = smf.glm(f"{outcome} ~ g + x", sample, family=family(), var_weights=sample.w)
    fit = model.fit(tol=1e-13, cov_type="cluster", cov_kwds={"groups": sample.cluster, "use_correction": False})
    margins = stats.t.ppf(0.975, 23) * fit.bse * np.sqrt(24 / 23)
    found = estimated(sample, Design("w", unit="cluster"), regression=f"{outcome} ~ g + x")
    assert pytest.approx(np.array([fit.params, fit.params - margins, fit.params + margins])) == found.T


def test_a_slope_does_not_depend_on_its_predictors_origin_or_scale(sample):
    moved = estimated(sample.assign(x=sample.x * 1e3 + 1e10), FULL, regression="high ~ x")
    assert moved[1] * 1e3 == pytest.approx(estimated(sample, FULL, regression="high ~ x")[1])


def test_what_the_rows_do_not_determine_is_left_out(sample):
    separated = sample.assign(high=sample.high * (sample.g != "c"))
    for design in Design(), FULL:
        found = estimated(separated, design, regression="high ~ x + g")
        assert np.isfinite(found).any(axis=1).tolist() == [True, True, True, False]
    assert np.isnan(estimated(sample.assign(z=sample.x * 2 + 1), FULL, regression="y ~ x + z")).all()
    lacking = estimated(sample[(sample.g != "b") | (sample.high == 1)], FULL, regression="y ~ g", by="high")
    assert np.isnan(lacking[:, 0]).tolist() == [False, True, False] + [False] * 3
    assert np.isnan(estimated(sample, FULL, mean="y", where="cluster == 3")[0]).tolist() == [False, True, True]


@pytest.mark.parametrize("digits", [0, 12])
def test_quantiles_are_exact_and_have_woodruffs_interval(sample, digits):
    sample["y"] = sample.y.round(digits)
    shares = [0.001, 0.3, 0.5, 0.999]
    for share, found in zip(shares, estimated(sample, FULL, quantiles="y", at=shares), strict=True):
        is_below = sample.y <= found[0]
        error = error_of_total(sample, is_below - np.average(is_below, weights=sample.w)) / sample.w.sum()
        ends = np.clip(share + stats.t.ppf(0.975, 18) * error * np.array([0, -1, 1]), 0, 1)
        assert found.tolist() == np.quantile(sample.y, ends, weights=sample.w, method="inverted_cdf").tolist()


def test_a_share_that_falls_on_a_value_takes_that_value():
    rows = pd.DataFrame({"y": np.arange(1.0, 11), "w": 0.1})
    assert estimated(rows, Design("w"), quantiles="y", at=[0.3, 0.5, 0.8])[:, 0].tolist() == [3, 5, 8]


def test_the_result_is_the_same_however_the_work_is_divided(sample, monkeypatch):
    whole = estimated(sample, FULL, part_rows=900, table="g", by="high")
    monkeypatch.setattr("popmask.metrics.design._TOTALS_AT_ONCE", 100)
    monkeypatch.setattr("popmask.tables.parts._ROWS_IN_CACHE", 64)
    assert estimated(sample, FULL, table="g", by="high") == pytest.approx(whole)


@pytest.mark.parametrize("design", [Design(), Design("w"), FULL])
@pytest.mark.parametrize("analysis", [{"mean": "y"}, {"median": "y"}, {"regression": "y ~ x"}])
def test_copies_of_the_rows_give_no_narrower_an_interval(sample, design, analysis):
    widths = [
        np.diff(estimated(pd.concat([sample] * copies), design, copies, 9000, **analysis)[0, 1:]) for copies in (1, 10)
    ]
    assert widths[1] == pytest.approx(widths[0], rel=0.01)


def test_rows_drawn_without_regard_to_their_psu_are_widened_too(sample, rng):
    drawn = sample.sample(90_000, replace=True, random_state=0).assign(psu=rng.integers(4, size=90_000))
    width = np.diff(estimated(drawn, Design(psu="psu"), 100, 90_000, mean="y")[0, 1:])
    assert width == pytest.approx(2 * stats.t.ppf(0.975, 3) * sample.y.sem(), rel=0.02)


def test_an_interval_of_no_length_overlaps_wholly_or_not_at_all():
    points = np.full((3, 2), 40.0)
    assert interval_overlaps(points, np.array([[40, 40], [40, 41], [41, 41]])).tolist() == [1, 0.5, 0]


def test_the_intervals_cover_the_populations_values():
    covered = simulation.coverage(samples=100)
    assert 0.92 < np.mean(list(covered.values())) < 0.97
    assert min(covered.values()) > 0.86
