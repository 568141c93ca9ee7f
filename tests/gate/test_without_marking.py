import re

import numpy as np
import pandas as pd
import pytest

import popmask
from benchmarks.planted import shuffled
from popmask.gate.checks import run_check
from popmask.gate.comparison import Comparison
from popmask.gate.error import error_of
from popmask.gate.reference import reference_for_frame
from popmask.gate.verdict import Check, Verdict
from popmask.methods.estimation.base import Problem, fold_problems, pooled
from popmask.release.candidates import select_among
from popmask.release.populations import generate
from popmask.release.record import CandidateRecord
from popmask.tables.frames import from_frame
from tests.samples import correlated


def reference_of(source, target):
    return reference_for_frame(source, 0, {"target": target})


def leak_of(reference, candidate):
    return run_check("independence", Comparison(reference, from_frame(candidate, "")))


@pytest.fixture(scope="module")
def linked():
    rng = np.random.default_rng(1)
    return reference_of(correlated(rng, 5000, 0.8), correlated(rng, 1500, 0))


@pytest.mark.parametrize(("left", "status"), [(0, "passed"), (0.32, "inconclusive"), (0.7, "failed"), (1, "failed")])
def test_leak_is_the_position_between_target_and_source(linked, rng, left, status):
    check = leak_of(linked, correlated(rng, 5000, 0.8 * left))
    assert check.status == status
    assert check.effect == pytest.approx(left, abs=0.12)


def test_dependence_unlike_the_sources_does_not_pass(linked, rng):
    reversed_link, curved = correlated(rng, 5000, -0.5), correlated(rng, 5000, 0)
    curved["y"] = 0.5 * (curved.x**2 - 1) + 0.7 * curved.y
    assert not leak_of(linked, reversed_link).passed
    assert not leak_of(linked, curved).passed


@pytest.mark.parametrize(("correlation", "rows"), [(0.1, 100), (0, 1000), (0.8, 10)])
def test_the_source_never_passes_when_the_target_cannot_be_told_from_it(rng, correlation, rows):
    source = correlated(rng, 3000, correlation)
    assert leak_of(reference_of(source, correlated(rng, rows, 0)), source).status == "inconclusive"


def test_removing_the_strongest_link_does_not_hide_another(rng):
    def table(rows, strong, weak):
        x, y, noise = rng.normal(size=(3, rows))
        return pd.DataFrame({"x": x, "y": y, "m": strong * x + weak * (y**2 - 1) + np.sqrt(5 - strong**2) * noise})

    assert not leak_of(reference_of(table(5000, 2, 0.6), table(1000, 0, 0)), table(5000, 0, 0.6)).passed


@pytest.mark.drill
def test_a_small_target_says_how_many_rows_would_do_and_is_right(rng):
    source, masked = generate("cube", 8000, {}, rng).to_pandas(), generate("cube", 8000, {}, rng).to_pandas()
    masked = popmask.mask(masked, ["radius"], map="spherical", seed=0)
    check = leak_of(reference_of(source, masked[:100]), masked[3000:])
    assert check.status == "inconclusive"
    needed = int(re.search(r"[Aa]bout ([\d,]+)", check.summary)[1].replace(",", ""))
    assert 100 < needed < 1000
    assert leak_of(reference_of(source, masked[: 2 * needed]), masked[3000:]).passed


def test_repeating_a_target_does_not_enlarge_it(rng):
    reference = reference_of(correlated(rng, 3000, 0.5), pd.concat([correlated(rng, 60, 0)] * 20))
    check = leak_of(reference, correlated(rng, 3000, 0))
    assert (check.status, "repeats its rows" in check.summary) == ("inconclusive", True)


def test_learning_the_target_by_heart_gains_nothing(rng):
    source, target, fresh = (pd.DataFrame(rng.normal(size=(rows, 30))) for rows in (2000, 100, 4000))
    reference = reference_of(source, target)
    problems = fold_problems(Problem(reference.source, reference.target, rng))
    copiers = [lambda rows, rng, seen=p.target: seen.take(rng.choice(len(seen), rows)) for p in problems]
    rows, fitting = pooled(copiers, 4000, rng)
    copied, honest = fitting.comparison(reference, rows), Comparison(reference, from_frame(fresh, ""))
    assert error_of(copied) > error_of(honest) + 0.04


@pytest.mark.parametrize(("correlation", "status"), [(0, "passed"), (0.9, "failed")])
def test_a_cross_fitted_candidate_must_have_the_targets_joint_distribution(linked, rng, correlation, status):
    comparison = Comparison(linked, from_frame(correlated(rng, 4000, correlation), ""), rng.integers(5, size=4000))
    assert run_check("joint_distributions", comparison).status == status


def test_check_takes_a_target_in_place_of_a_marking(rng):
    source, target = correlated(rng, 3000, 0.8), correlated(rng, 500, 0)
    assert popmask.check(source, correlated(rng, 3000, 0), target=target).passed
    with_real_rows = pd.concat([correlated(rng, 2500, 0), source[:500]])
    assert popmask.check(source, with_real_rows, target=target)["copies"].status == "failed"
    with pytest.raises(popmask.InputError, match="without marked"):
        popmask.check(source, source, ["x"], target=target)


def test_an_estimated_leak_decides_before_error():
    def candidate(label, error, leak):
        verdict = Verdict(checks=(Check(name="independence", status="passed", summary="", effect=leak),))
        return CandidateRecord(label=label, method=label, error=error, verdict=verdict, publishable=True)

    candidates = [candidate("leaky", 0.1, 0.25), candidate("clean", 0.3, 0.0), candidate("nearly", 0.2, 0.05)]
    assert select_among(candidates, None, leak_first=True).label == "nearly"
    assert select_among(candidates, None, leak_first=False).label == "leaky"
    assert select_among(candidates, "leaky", leak_first=True).label == "leaky"


@pytest.mark.parametrize("change", [lambda z: z + 2, lambda z: z.where(z > 1)], ids=["shifted", "blanked"])
def test_an_unrelated_difference_does_not_vouch_for_the_source(rng, change):
    source, target = (correlated(rng, n, link).assign(z=rng.normal(size=n)) for n, link in [(3000, 0.2), (100, 0)])
    reference = reference_of(source, target.assign(z=change(target.z)))
    assert leak_of(reference, source.assign(z=change(source.z))).status == "inconclusive"


@pytest.mark.parametrize("kind", ["interaction", "fine category"])
@pytest.mark.drill
def test_a_link_that_no_pair_shows_cannot_hide_behind_a_strong_one(rng, kind):
    def table(rows, strong, is_linked):
        (u, v), area = rng.normal(size=(2, rows)), rng.integers(150, size=rows)
        secret = u * v > 0 if kind == "interaction" else area % 2 == 0
        secret = secret if is_linked else rng.permutation(secret)
        return correlated(rng, rows, strong).assign(u=u, v=v, area=area.astype(str), secret=secret)

    reference = reference_of(table(5000, 0.9, True), table(150, 0, False))
    assert leak_of(reference, table(5000, 0, True)).status == "failed"
    assert leak_of(reference, table(5000, 0, False)).passed


@pytest.mark.parametrize(
    ("marked", "inferred", "passes"), [(["c0"], {}, True), (["c0"], None, False), (["c0", "c1"], {}, False)]
)
def test_a_masking_is_judged_link_by_link_on_few_rows(rng, marked, inferred, passes):
    """Eighty rows show which column was cut off, but cannot bound a leak of unknown shape."""
    table = pd.DataFrame(rng.normal(size=(3080, 5)) + rng.normal(size=(3080, 1)) * [1.3, 2, 2, 2, 2]).add_prefix("c")
    table = (table / 2).round().clip(-2, 2)  # so that no formula competes
    reference = reference_of(table[:3000], shuffled(rng, table[3000:], ["c0"]))
    rows = from_frame(shuffled(rng, table[:3000], marked), "")
    check = run_check("independence", Comparison(reference, rows, inferred=inferred))
    assert check.passed == passes
    assert ("are needed" in check.summary) != passes
