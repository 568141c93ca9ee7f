from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import popmask
from benchmarks import planted
from popmask import InputError
from popmask.core.randomness import Streams
from popmask.gate.comparison import Comparison
from popmask.gate.reference import Reference
from popmask.methods.registry import make_method
from popmask.methods.synthesis.households.make_ups import rare_make_ups
from popmask.methods.synthesis.households.method import check_make_ups
from popmask.methods.synthesis.households.model import unheaped
from popmask.tables.frames import from_frame
from popmask.tables.parts import Parts
from popmask.tables.rare import Rare


@pytest.fixture(scope="module")
def families():
    return planted.families(np.random.default_rng(0), 1200)


def model(frame, **options):
    return popmask.synthesize(frame, "households", unit="home", weight="weight", seed=0, **options)


def test_households_are_possible_and_their_members_related(families):
    rows = model(families, totals={"income": ["wage", "rent"]}).sample(9000)
    homes = rows.groupby("home")
    assert homes.size().equals(homes.members.first().rename(None))
    assert (homes[["region", "rent", "income"]].nunique() == 1).all(axis=None)
    assert ((rows.role == "head").groupby(rows.home).sum() == 1).all()
    assert rows.wage.isna().equals(rows.age < 16)
    assert (homes.income.first() == homes.wage.sum() + homes.rent.first()).all()
    wages = rows[rows.role != "child"].pivot(index="home", columns="role", values="wage")
    assert wages["head"].corr(wages.partner) > 0.5
    assert len(rows.merge(families[["wage", "rent"]].dropna())) < 0.05 * len(rows)


def make_ups(people):
    ages = people.sort_values("age").groupby("home").age.agg(tuple)
    return ages[ages.map(len) >= 3]


def test_a_rare_make_up_is_not_copied_and_ages_keep_their_distribution(families):
    clan = families[families.members == 4][:12].assign(home=-1, members=12, region="north", rent=5, weight=900.5)
    clan["role"] = ["head"] + ["child"] * 11
    rows = model(pd.concat([families, clan])).sample(20_000)
    counts = make_ups(families).value_counts()
    assert not make_ups(rows).isin(set(counts.index[counts < 3])).any()
    assert rows.members.max() == 4
    real = [np.average(families.age <= age, weights=families.weight) for age in range(80)]
    np.testing.assert_allclose([(rows.age <= age).mean() for age in range(80)], real, atol=0.015)
    couples = rows[rows.role != "child"].pivot(index="home", columns="role", values="age")
    assert couples["head"].corr(couples.partner) > 0.95
    assert (rows.role == "child").equals(rows.age < 16)


def test_the_gate_fails_a_single_copied_make_up(families):
    source, rows = from_frame(families, ""), model(families).sample(2000)
    reference = Reference(source, Streams(bytes(32)), unit="home", weight="weight")
    reference = replace(reference, rare=Rare(make_ups={"age": rare_make_ups(source, "home", "age")}))
    copied = pd.concat([rows, families[families.members == 4][:4].assign(home=0)])
    checks = [check_make_ups(Comparison(reference, from_frame(own, ""))) for own in (rows, copied)]
    assert [check.status for check in checks] == ["passed", "failed"]


def test_a_structure_that_only_copies_could_keep_is_refused(families):
    with pytest.raises(InputError, match="Name the column of ages as age"):
        model(families.rename(columns={"age": "years"}), structure=["years"])
    assert len(model(families.rename(columns={"age": "years"}), structure=["years"], age="years").sample(500)) >= 500


def test_whole_weights_and_their_twins_add_up(families):
    frame = families.assign(weight=1 + (families.region == "north"))
    rows = model(frame.assign(home_weight=frame.weight)).sample(len(frame))
    assert (rows.weight.sum(), rows.home_weight.sum()) == (frame.weight.sum(), frame.weight.sum())


def test_structure_is_drawn_by_weight(families):
    rows = model(families).sample(20_000)
    assert rows.weight.sum() == pytest.approx(families.weight.sum())
    assert (rows.region == "north").mean() == pytest.approx(
        np.average(families.region == "north", weights=families.weight), abs=0.03
    )


def test_margins_are_met_with_constraints_too(families):
    margins = {"region": {"north": 30_000, "south": 70_000}, "role": {"head": 45, "partner": 25, "child": 30}}
    rows = model(families, margins=margins, constraints=["rent < 2000"]).sample(5000)
    assert rows.groupby("region").weight.sum().to_dict() == pytest.approx(margins["region"], rel=0.01)
    assert (100 * rows.role.value_counts(normalize=True)).to_dict() == pytest.approx(margins["role"], rel=0.01)


def test_a_condition_keeps_households_whole_and_weights_true(families):
    rows = model(families).sample(1000, where="region == 'north'")
    assert rows.groupby("home").home.transform("size").equals(rows.members.rename("home"))
    assert rows.weight.sum() == pytest.approx(families.query("region == 'north'").weight.sum())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margins": {"role": {"head": 1, "partner": 50, "child": 1}}}, "margins.role cannot be met within 1%"),
        ({"margins": {"region": {"north": 1}}}, "leaves some rows out"),
        ({"margins": {"region": {"north": 1, "south": 1, "moon": 1}}}, "no source row has its entry 3"),
        ({"totals": {"income": ["wage"]}}, "is not its components' total"),
        ({"age": "region"}, "is not a number"),
    ],
)
def test_bad_options(families, options, message):
    with pytest.raises(InputError, match=message):
        model(families, **options).sample(500)


def test_heaps_of_ages_are_spread_and_other_ages_stay(families, rng):
    ages = families.age.to_numpy(float)
    assert np.array_equal(unheaped(ages, rng), ages)
    heaped = families.assign(age=families.age.mask((ages > 25) & (rng.random(len(ages)) < 0.4), (ages / 5).round() * 5))
    for corrects, share in (True, 0.2), (False, 0.52):
        rows = model(heaped, correct_heaping=corrects).sample(9000).query("28 <= age <= 62")
        assert (rows.age % 5 == 0).mean() == pytest.approx(share, abs=0.04)


def test_a_chain_is_told_the_rare_make_ups_too(rng):
    source = Parts.of(from_frame(planted.families(rng, 300), ""))
    unit = source.schema.names[0]
    alone, chained = make_method("households", {}), make_method("steps", {"steps": ["households", "swap"]})
    assert len(alone.rare_in(source, None, unit).make_ups["age"])
    np.testing.assert_equal(chained.rare_in(source, None, unit).make_ups, alone.rare_in(source, None, unit).make_ups)
