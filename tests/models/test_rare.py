"""No model holds or emits a label of fewer than three people."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import popmask
from benchmarks import planted
from popmask.core.randomness import Streams
from popmask.gate.checks import run_check
from popmask.gate.comparison import Comparison
from popmask.gate.reference import Reference
from popmask.methods.base import Inputs
from popmask.methods.models.population import fit_population
from popmask.methods.models.storage import save_population
from popmask.methods.registry import make_method
from popmask.tables.frames import from_frame
from popmask.tables.parts import Parts
from tests.samples import marking_of

pytestmark = pytest.mark.filterwarnings("ignore")

COMMON = {"clerk", "nurse", "(other)"}
QUICK = {"ctgan": {"epochs": 1}, "adsgan": {"epochs": 1}}


def with_jobs(rng, rows=900, first=0):
    """A third of the people have a title that they share with one other at most."""
    age, own = rng.integers(18, 70, rows), [f"secret {(first + n) * 2 // 3}th" for n in range(rows)]
    job = np.where(np.arange(rows) < rows // 3, own, rng.choice(["clerk", "nurse"], rows))
    frame = pd.DataFrame({"job": job, "age": age, "pay": (30 * age + rng.normal(1000, 300, rows)).round()})
    return frame.assign(smokes=rng.random(rows) < 0.5).sample(frac=1, random_state=0, ignore_index=True)


@pytest.fixture
def jobs(rng):
    return with_jobs(rng)


def statuses(source, rows, *names):
    comparison = Comparison(Reference(from_frame(source, ""), Streams(bytes(32))), from_frame(rows, ""))
    return [run_check(name, comparison).status for name in names]


@pytest.mark.parametrize("method", ["cart", "parametric", "loglinear", "simulacrum", "ctgan", "adsgan"])
def test_synthesizers_pool_them(method, jobs):
    rows = popmask.synthesize(jobs.astype({"job": "category"}), method, seed=0, **QUICK.get(method, {})).sample(3000)
    assert set(rows.job) == set(rows.job.cat.categories) == COMMON
    assert (rows.job == "(other)").mean() == pytest.approx(1 / 3, abs=0.08)


@pytest.mark.parametrize("method", ["recovery", "transport"])
def test_estimators_pool_them(method, jobs, rng):
    target = popmask.mask(with_jobs(rng, 300, 5000), ["pay"], seed=0)
    rows = popmask.estimate(jobs, target, method, seed=0, **({"map": "linear"} if method == "transport" else {}))
    shares = rows.sample(3000).job.value_counts(normalize=True, dropna=False)
    assert shares.to_dict() == pytest.approx(dict.fromkeys(COMMON, 1 / 3), abs=0.08)


def test_an_estimator_gives_back_no_single_records_amount(rng):
    def sample(rows):
        return pd.DataFrame({"age": rng.normal(size=rows), "gain": rng.lognormal(size=rows) * (rng.random(rows) < 0.3)})

    source = sample(600)
    gains = popmask.estimate(source, sample(100), "transport", map="linear", seed=0).sample(5000).gain
    assert not gains[gains > 0].isin(source.gain).any()
    assert gains.max() < source.gain.nlargest(3).min()
    assert (gains == 0).mean() == pytest.approx(0.7, abs=0.1)


@pytest.mark.parametrize("marked", ["job", "pay"])
def test_a_published_model_does_not_hold_them(marked, jobs, rng, tmp_path):
    source = from_frame(jobs.astype({"job": "category"}), "")
    save_population(fit_population(source, marking_of(source, [marked]), 15, rng), tmp_path / "model.parquet", rng)
    stored = pq.read_table(tmp_path / "model.parquet")
    held = str([stored.to_pydict(), [column.chunk(0).values for column in stored.columns], stored.schema.metadata])
    assert ("secret" in held, "(other)" in held) == (False, True)


def test_the_substitutes_of_pass_count_a_groups_rows_once(jobs):
    visits = jobs.loc[jobs.index[:300].repeat(3)].assign(person=lambda rows: rows.index).reset_index(drop=True)
    options = {"private": ["smokes"], "useful": ["age"], "group": "person", "steps": 2, "width": 4, "pool": 200}
    assert set(popmask.protect(visits, "pass", seed=0, **options).job) == COMMON


def test_a_persons_repeated_rows_count_once(jobs, rng):
    visits = from_frame(jobs.loc[jobs.index[:200].repeat(10)].reset_index(names="person"), "")
    method = make_method("cart", {})
    source, people = method.admit(visits.drop_columns("person"), visits, ["person"], None)
    inputs = Inputs(source, rare=method.rare_in(Parts.of(source), people, None))
    assert set(method.sampler(inputs, rng)(2000, rng)["job"].to_pylist()) == COMMON


@pytest.mark.parametrize(("homes", "labels"), [(3, {"town"}), (200, {"town", "(other)"})])
def test_so_do_a_households(homes, labels, rng):
    families = planted.families(rng, 600)
    families["place"] = np.where(families.home < homes, "farm " + families.home.astype(str) + "b", "town")
    rows = popmask.synthesize(families, "households", unit="home", structure=["place"], seed=0).sample(5000)
    assert set(rows.place) == labels


def test_a_combination_does_not_bring_them_back(jobs):
    frame = jobs.assign(is_clerk=jobs.job == "clerk")
    rows = popmask.synthesize(frame, constraints={"combinations": [["job", "is_clerk"]]}, seed=0).sample(2000)
    assert set(rows.job) == COMMON
    assert rows.is_clerk.equals(rows.job == "clerk")


def test_amounts_among_codes_move_to_common_ones(rng):
    amounts = np.where(rng.random(3000) < 0.7, rng.integers(1, 100, 3000) * 1000, rng.integers(1000, 99_000, 3000))
    frame = pd.DataFrame({"pay": np.where(rng.random(3000) < 0.2, "N", amounts.astype(str)), "x": rng.random(3000)})
    rows, counts = popmask.synthesize(frame, seed=0).sample(9000), frame.pay.value_counts()
    assert set(rows.pay) <= set(counts.index[counts >= 3])
    assert rows.pay[rows.pay != "N"].astype(int).mean() == pytest.approx(amounts.mean(), rel=0.04)


def test_labels_that_are_no_text_come_out_missing_and_pass(jobs):
    frame = jobs.assign(job=pd.Categorical(jobs.job.factorize()[0]))
    rows, counts = popmask.synthesize(frame, seed=0).sample(900), frame.job.value_counts()
    assert set(rows.job.dropna()) == set(rows.job.cat.categories) == set(counts.index[counts >= 3])
    assert statuses(frame, rows, "rare_labels", "marginals", "missing_rates") == ["passed"] * 3


def test_labels_at_the_limit_do_not_show_who_is_in_the_source(jobs, rng):
    frame = jobs.assign(job=[f"title {n}b" for n in rng.integers(300, size=len(jobs))])
    members, others = frame[:600], frame[600:]
    released = set(popmask.synthesize(members, seed=0).sample(5000).job)
    assert members.job.isin(released).mean() - others.job.isin(released).mean() < 0.1


def test_the_gate_judges_against_the_pooled_source_and_fails_one_rare_label(jobs):
    rows = popmask.synthesize(jobs, seed=0).sample(900)
    names = "rare_labels", "marginals", "missing_rates", "joint_distributions", "copies"
    assert statuses(jobs, rows, *names) == ["passed"] * 5
    assert statuses(jobs, rows.assign(job=["secret 0th", *rows.job[1:]]), "rare_labels") == ["failed"]
    assert statuses(jobs, rows.assign(job=rows.job.replace("nurse", "(other)")), "marginals") == ["failed"]
    pooled_copy = jobs.assign(job=jobs.job.mask(jobs.job.str.startswith("secret"), "(other)")).query("job == '(other)'")
    assert statuses(jobs, pooled_copy, "copies") == ["failed"]
