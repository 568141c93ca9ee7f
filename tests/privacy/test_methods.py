import numpy as np
import pandas as pd
import pytest
import torch

import popmask
from benchmarks import audit
from popmask import InputError, PopmaskWarning
from popmask.methods.base import Inputs
from popmask.methods.neural.dpgan import Critic
from popmask.methods.neural.pategan import Teachers
from popmask.methods.neural.private_generator import PrivateGenerator
from popmask.methods.privacy.noise import SeededNoise
from popmask.methods.registry import make_method
from popmask.tables.frames import from_frame
from tests.samples import PEOPLE_DOMAIN, every_type

METHODS = ["marginals", "dpgan", "pategan"]


def drawn(frame, method="marginals", rows=2000, **options):
    options = {"epsilon": 5, "domain": PEOPLE_DOMAIN, "seed": 1, "steps": 10} | options
    return popmask.synthesize(frame, method, **options).sample(rows)


@pytest.mark.parametrize("method", METHODS)
def test_one_person_leaves_no_trace_in_values_or_types(method, people):
    odd = {"sex": "unique", "age": 150.5, "region": None, "height": 1e9, "weight": 0.123456789, "smoker": None}
    plain = people.dropna().astype({"region": "category"})
    with pytest.warns(PopmaskWarning, match="1 in 'sex', 1 in 'age'"):
        rows = drawn(pd.concat([plain, pd.DataFrame([odd])]), method, 20_000)
    assert rows.dtypes.to_dict() == drawn(plain, method).dtypes.to_dict()
    assert (rows.age.dtype, rows.weight.dtype, rows.notna().all(axis=None)) == ("int64", "float64", True)
    assert (set(rows.sex), rows.age.max() <= 100, rows.height.max() <= 220) == ({"female", "male"}, True, True)
    assert rows.weight.equals(rows.weight.round(2))
    assert rows.height.median() == pytest.approx(plain.height.median(), abs=1.5)


@pytest.mark.parametrize(
    ("method", "steps", "least"), [("marginals", 100, 0.87), ("dpgan", 200, 0.7), ("pategan", 200, 0.65)]
)
def test_a_link_is_learnt_with_all_of_the_budget(method, steps, least, rng):
    sides = rng.integers(2, size=2000)
    frame = pd.DataFrame({"a": sides, "b": sides ^ (rng.random(2000) < 0.1), "c": np.where(sides, np.nan, 1)})
    chosen = make_method(method, {"epsilon": 8, "steps": steps, "domain": {name: {"values": [0, 1]} for name in frame}})
    curator = chosen.curator(rng)
    rows = chosen.fit(Inputs(from_frame(frame, "")), rng, curator)(4000, rng).to_pandas()
    assert least < (rows.a == rows.b).mean() < 0.99
    assert rows.c.isna().mean() == pytest.approx(sides.mean(), abs=0.03)
    assert 7.99 < curator.account.epsilon_spent <= 8


@pytest.mark.parametrize("method", METHODS)
def test_every_type_comes_out_as_its_domain_says_in_random_order(method, rng):
    frame = every_type(rng).sort_values("small")
    domain = {name: {"min": -5, "max": 100} for name in frame.select_dtypes("number")} | {
        "price": {"min": 0, "max": 9.5}
    }
    domain |= {name: {"min": "2000-01-01", "max": "2011-01-01"} for name in ("day", "moment", "far")}
    listed = ["huge", "text", "postcode", "grade", "flag", "maybe", "constant"]
    domain |= {name: {"values": frame[name].dropna().unique()} for name in listed}
    rows = drawn(frame, method, domain=domain, epsilon=50, steps=3)
    assert rows.equals(drawn(frame, method, domain=domain, epsilon=50, steps=3))
    assert list(rows) == list(frame)
    assert all(set(rows[name].dropna()) == set(frame[name].dropna()) for name in listed)
    assert (rows.day.dt.year.median(), rows.far.max().year) == (2005, 2011)
    assert (rows["empty"].isna().mean(), rows.maybe.isna().mean()) == pytest.approx((1, 0.1), abs=0.04)
    assert abs(np.corrcoef(rows.small, np.arange(len(rows)))[0, 1]) < 0.1


@pytest.mark.parametrize(("method", "rows"), [("marginals", 1), ("dpgan", 1), ("pategan", 50)])
def test_a_tiny_table_of_one_column(method, rows, people):
    assert drawn(people[["age"]][:rows], method, epsilon=0.01, steps=2).age.between(0, 100).all()


def test_too_few_rows_to_tell_do_not_round_a_narrow_range(rng):
    frame = pd.DataFrame({"share": rng.random(100), "age": rng.integers(90, size=100)})
    rows = drawn(frame, epsilon=1, domain={"share": {"min": 0, "max": 1}, "age": {"min": 0, "max": 90}})
    assert (rows.share.nunique() > 100, rows.age.dtype) == (True, "int64")


def test_only_a_seed_repeats_and_never_at_another_scale(people):
    with pytest.warns(PopmaskWarning, match="only while the seed stays secret"):
        assert drawn(people).equals(drawn(people))
    assert not drawn(people, seed=None).equals(drawn(people, seed=None))
    methods = [make_method("marginals", {"epsilon": epsilon, "domain": PEOPLE_DOMAIN}) for epsilon in (1, 2)]
    assert len({method.curator(np.random.default_rng(0)).noise.uniform(1)[0] for method in methods}) == 2
    assert not methods[0].curator(None).account.is_seeded


def test_rules_and_conditions_are_met(people):
    model = popmask.synthesize(people, "marginals", epsilon=1, steps=5, domain=PEOPLE_DOMAIN, constraints=["age >= 18"])
    rows = model.sample(500, where="sex == 'male'")
    assert (len(rows), rows.age.min() >= 18, set(rows.sex)) == (500, True, {"male"})


def test_one_row_moves_the_critics_gradient_by_at_most_the_clipping_norm(rng):
    critic, rows = Critic(6, 8, rng), torch.from_numpy(rng.normal(0, 100, (30, 6))).float()
    without = critic.clipped_sum(rows[:0], rows[20:])
    moves = [(critic.clipped_sum(rows[at : at + 1], rows[20:]) - without).norm().item() for at in range(20)]
    assert 0.99 < max(moves) <= 1 + 1e-5
    assert (critic.clipped_sum(rows[:20], rows[20:]) - critic.clipped_sum(rows[1:20], rows[20:])).norm() <= 1 + 1e-5


@pytest.mark.parametrize("owner", [0, 3])
def test_one_row_changes_only_its_own_teachers_votes(owner, rng):
    levels, owners = rng.integers(4, size=(13, 3)), np.append(rng.integers(3, size=12), owner)

    generator = PrivateGenerator([np.full(4, 0.25)] * 3, 0.01, 1, rng)
    asked, fake = generator.sample(200), generator.sample(200)
    before, after = (Teachers(levels[:rows], owners[:rows], 5, generator).votes(asked, fake) for rows in (12, 13))
    assert np.flatnonzero((before != after).any(axis=1)).tolist() == [owner]


@pytest.mark.parametrize("method", ["marginals", *(pytest.param(own, marks=pytest.mark.drill) for own in METHODS[1:])])
def test_the_audit_passes_and_can_fail(method, rng):
    settings = {"name": method, "release": audit.links, "runs": 60, "noise": lambda: SeededNoise(rng)}
    assert audit.audit(**settings) < 1 < audit.audit(**settings, factor=100)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 0}, "epsilon: it must be positive"),
        ({"epsilon": [1, -1]}, "epsilon: it must be positive"),
        ({"epsilon": float("nan")}, "option epsilon"),
        ({"epsilon": [1, 2]}, "needs a config"),
        ({"delta": 0}, "delta: it must be above 0"),
        ({"delta": 0.001}, "above 1 over the number of rows"),
        ({"method": "pategan", "teachers": 151}, "too few rows for 151 teachers"),
        ({"domain": PEOPLE_DOMAIN | {"sex": {"values": ["F", "M"]}}}, "domain.sex holds none"),
        ({"domain": PEOPLE_DOMAIN | {"sex": {"values": ["female", "Male"]}}}, "would come out missing"),
        ({"domain": PEOPLE_DOMAIN | {"height": {"min": 1, "max": 160}}}, "would clamp most of the column"),
        ({"domain": None}, "needs a domain"),
        ({"domain": {"sex": {"values": ["male"]}}}, "domain lacks 'age', 'region'"),
        ({"constraints": {"combinations": [["sex", "region"]]}}, "outside any privacy budget"),
    ],
)
def test_bad_input_is_refused_before_any_noise(options, message, people, monkeypatch):
    monkeypatch.setattr(SeededNoise, "uniform", None)
    with pytest.raises(InputError, match=message):
        drawn(people, **options)
