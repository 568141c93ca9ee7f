"""The guarantee is for a person, however many rows they have."""

import numpy as np
import pandas as pd
import pytest
from opendp import combinators, domains, measurements, metrics, mod

import popmask
from benchmarks.accountants import tight_epsilon
from popmask import InputError
from popmask.methods.base import Inputs
from popmask.methods.neural import pategan
from popmask.methods.privacy.curator import Curator
from popmask.methods.privacy.noise import SeededNoise
from popmask.methods.registry import make_method
from popmask.tables.frames import from_frame

pytestmark = pytest.mark.filterwarnings("ignore")

METHODS = ["marginals", "dpgan", "pategan"]
OPTIONS = {"epsilon": 1, "steps": 2, "domain": {"ward": {"values": [0, 1]}, "ill": {"values": [0, 1]}}}


@pytest.fixture
def visits(rng):
    numbers = np.arange(2000)
    return pd.DataFrame(
        {"visit": numbers, "person": numbers % 200, "ward": numbers % 2, "ill": rng.integers(0, 2, 2000)}
    )


def prepared(frame, identifiers, method="marginals", unit=None, **options):
    table, chosen = from_frame(frame, ""), make_method(method, OPTIONS | options)
    source, people = chosen.admit(table.select(["ward", "ill", *[unit] * bool(unit)]), table, identifiers, unit)
    return chosen, Inputs(source, people=people)


@pytest.mark.parametrize("method", METHODS)
def test_one_persons_many_rows_do_not_swamp_the_rest(method, visits):
    frame = pd.concat([visits.assign(ill=0), visits.assign(person=-1, ill=1)]).drop(columns="visit")
    with pytest.raises(InputError, match="'person' repeats, and the guarantee is for a person"):
        popmask.synthesize(frame, method, unit="person", **OPTIONS)
    rows = popmask.synthesize(frame, method, unit="person", max_rows=10, seed=0, **OPTIONS | {"epsilon": 20}).sample(
        999
    )
    assert (list(rows), rows.ill.mean() < 0.05) == (["ward", "ill"], True)


@pytest.mark.parametrize("method", METHODS)
def test_a_second_accountant_agrees_on_a_person(method, visits, rng):
    chosen, inputs = prepared(visits, ["visit", "person"], method, max_rows=10, delta=1e-6)
    curator = chosen.curator(rng)
    chosen.fit(Inputs(inputs.source, people=inputs.people), rng, curator)
    # Ten rows move a count, a score or a sum of clipped gradients by ten, but have only one teacher.
    moves = [
        own.model_copy(update={"sensitivity": 1 if own.purpose == "votes" else 10})
        for own in curator.account.mechanisms
    ]
    assert 0.7 < tight_epsilon(curator.account.model_copy(update={"mechanisms": moves})) < 1
    assert curator.account.epsilon_spent == pytest.approx(1, abs=1e-4)


def test_opendp_agrees_on_a_persons_counts(rng):
    scale = Curator(1, 1e-9, SeededNoise(rng), max_rows=10).count("all", [np.zeros(3, int)] * 4, 1).scale
    mod.enable_features("contrib")
    space = domains.vector_domain(domains.atom_domain(T=int)), metrics.l2_distance(T=float)
    moved = float(np.linalg.norm([10] * 4))
    assert (
        0.995
        < combinators.make_zCDP_to_approxDP(measurements.make_gaussian(*space, scale)).map(moved).epsilon(1e-9)
        <= 1
    )


def test_a_seed_gives_other_noise_when_the_same_rows_have_other_owners():
    noises = []
    for each in 2, 2, 3:
        curator = Curator(1, 1e-9, SeededNoise(np.random.default_rng(0)), max_rows=2)
        curator.admit(np.arange(60) // each)
        noises.append(list(curator.count("all", [np.zeros(20, int)], 1).counts[0]))
    assert noises[0] == noises[1] != noises[2]


def test_people_are_bounded_at_random_and_sampled_whole(rng):
    curator, people = Curator(1, 1e-6, SeededNoise(rng), max_rows=3), rng.integers(300, size=1500)
    admitted = curator.admit(people)
    np.testing.assert_array_equal(np.bincount(people[admitted]), np.minimum(np.bincount(people), 3))
    assert admitted.mean() == pytest.approx(750, abs=50)
    sizes = np.bincount(people[admitted])
    for sample, _ in curator.noisy_steps((len(admitted), 1), 0.3, 5):
        taken = np.bincount(people[admitted][sample], minlength=len(sizes))
        assert ((taken == 0) | (taken == sizes)).all()
        assert (taken > 0).mean() == pytest.approx(0.3, abs=0.1)


def test_a_person_has_one_teacher(visits, rng, monkeypatch):
    dealt, teachers = [], pategan.Teachers
    monkeypatch.setattr(pategan, "Teachers", lambda *given: dealt.append(given[1]) or teachers(*given))
    chosen, inputs = prepared(visits, ["person"], "pategan", max_rows=10)
    chosen.sampler(inputs, rng)
    assert set(pd.Series(dealt[0]).groupby(visits.person).nunique()) == {1}


@pytest.mark.parametrize(
    ("columns", "identifiers", "options", "message"),
    [
        ({}, ["visit", "person"], {}, "'person' repeats"),
        ({}, ["visit"], {}, "'person' repeats"),
        ({"site": lambda rows: rows.visit % 7}, ["person", "site"], {"max_rows": 3}, "'person', 'site' each repeat"),
        ({"person": lambda rows: rows.person.mask(rows.visit < 5)}, ["person"], {"max_rows": 3}, "missing in 5 row"),
        ({"person": lambda rows: rows.visit}, ["visit"], {"max_rows": 3}, "max_rows needs the column"),
    ],
)
def test_only_the_holder_can_say_who_a_person_is(visits, columns, identifiers, options, message):
    with pytest.raises(InputError, match=message):
        prepared(visits.assign(**columns), identifiers, **options)
    _, inputs = prepared(visits.assign(**columns), identifiers, unit="visit")
    assert len(set(inputs.people[0].to_pylist())) == len(visits)


def test_identifiers_that_agree_or_do_not_repeat_settle_it(visits):
    named = visits.assign(code="p" + visits.person.astype(str))
    assert len(set(prepared(named, ["person", "code"], max_rows=2)[1].people[0].to_pylist())) == 200
    singles = visits.drop(columns="person")
    assert prepared(singles.assign(visit=visits.visit.mask(visits.ill == 1)), ["visit"])[1].people is None
    assert prepared(singles.assign(pay=visits.visit.replace(7, 8) + 900), ["visit"])[1].people is None
