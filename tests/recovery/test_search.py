import re

import numpy as np
import pandas as pd
import pytest

import popmask
from benchmarks import planted
from benchmarks.planted import shuffled
from popmask.gate.comparison import Comparison
from popmask.gate.independence import check_independence
from popmask.gate.reference import reference_for_frame
from popmask.marking.build import build_marking
from popmask.marking.inference.search import Search
from popmask.marking.spec import MarkingSpec
from popmask.release.populations import generate
from popmask.tables.frames import from_frame


def find(population, rows, source_rows=5000, **marking):
    table, rng = from_frame(population, ""), np.random.default_rng(0)
    target = build_marking(table, MarkingSpec(**marking)).masked(table[source_rows:], rng)[:rows]
    return Search(table[:source_rows], rng)(target)


def drawn(name, rng, **options):
    return generate(name, 8000, options, rng).to_pandas()


def groups_of(finding):
    assert finding.fits
    return {frozenset(group) for group in finding.marking.groups}


def factor_table(rng, columns, rows=8000):
    values = rng.normal(size=(rows, 1)) + rng.normal(size=(rows, 4))[:, np.arange(columns) % 4]
    return pd.DataFrame(values + rng.normal(size=(rows, columns))).add_prefix("c")


@pytest.mark.drill
def test_three_groups_among_a_hundred_columns(rng):
    table, groups = factor_table(rng, 100), [["c3", "c50", "c77"], [f"c{number}" for number in range(10, 30)]]
    found = groups_of(find(table, 200, groups=groups))
    assert len(found) == 3
    assert found > set(map(frozenset, groups))


def test_categories_and_gaps(rng):
    table = factor_table(rng, 5)
    table = table.assign(c0=pd.qcut(table.c0, 4, labels=list("cadb")).astype(str), c1=table.c1.mask(table.c1 > 1))
    assert groups_of(find(table, 300, marked=["c0", "c1"])) == {frozenset(["c0", "c1"]), frozenset(["c2", "c3", "c4"])}


@pytest.mark.parametrize("angle", [15, 35, 70])
def test_a_rotation(rng, angle):
    finding = find(drawn("normal", rng), 1000, map="linear", angle=angle, marked=["z1"])
    assert finding.marking.spec.angle == pytest.approx(angle, abs=3.5)
    assert finding.angles[0] < finding.marking.spec.angle < finding.angles[1]


def test_a_direction_through_every_column(rng):
    matrix = np.linalg.qr(rng.normal(size=(4, 4)))[0]
    table = pd.DataFrame(rng.normal(size=(8000, 4)) * [3, 2, 1, 0.5], columns=list("abcd"))
    finding = find(table, 1500, map="linear", matrix=matrix, marked=["z1"])
    assert max(abs(np.array(finding.marking.spec.matrix) @ matrix[0])) > 0.99


def test_bmi(rng):
    finding = find(planted.people(rng, 7000), 1000, marked=["bmi"], variables=planted.BMI)
    assert set(finding.marking.spec.variables.values()) == {"`weight` / `height` ** 2", "`height` * `weight`"}


def test_an_amount_per_head(rng):
    heads = rng.integers(1, 7, 7000)
    table = pd.DataFrame(
        {"income": np.exp(rng.normal(8, 0.5, 7000)), "heads": heads, "formula_1": heads + rng.poisson(2, 7000)}
    )
    finding = find(table, 300, marked=["each"], variables={"each": "income / heads", "heads": "heads"})
    assert finding.marking.spec.variables == {"formula_2": "`income` / `heads`", "heads": "`heads`"}


def test_the_cubes_radius(rng):
    finding = find(drawn("cube", rng), 2000, map="spherical", marked=["radius"])
    assert groups_of(finding) == {frozenset(["radius"]), frozenset(["angle1", "angle2"])}


def test_a_nearly_unique_column_gets_a_group_of_its_own(rng):
    finding = find(factor_table(rng, 4).assign(weight=rng.gamma(2, 1e5, 8000).round()), 200, marked=["c0", "weight"])
    assert ["weight"] in finding.blend[0][1].groups
    assert "weight" in finding.doubtful


def test_it_says_what_it_found_and_masks_new_rows(rng):
    table = factor_table(rng, 4)
    source, target = table[:5000], popmask.mask(table[5000:], ["c2"], seed=0)[:200]
    model = popmask.estimate(source, target, seed=0)
    assert re.search("'c2' apart from the rest.*probability.*both samples", model.notes[0])
    rows = model.sample(20_000)
    assert rows.corr().c2.drop("c2").abs().max() < 0.03
    assert rows.c0.corr(rows.c1) == pytest.approx(source.c0.corr(source.c1), abs=0.04)
    assert not rows.isin(source.to_dict("list")).any(axis=None)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda rows: rows, "cannot be told from the source"),
        (lambda rows: rows + 1, "not as any marking"),
        (lambda rows: rows.assign(c1=(rows.c0 + rows.c1) / 1.63), "not as any marking"),
        (lambda rows: pd.concat([rows[:500], popmask.mask(rows[500:], ["c0"], seed=0)]), "not as any marking"),
    ],
)
def test_it_declines_without_naming_a_column(rng, change, reason):
    table = factor_table(rng, 4, 6000)
    with pytest.raises(popmask.RefusedError, match=reason) as raised:
        popmask.estimate(table[:5000], change(table[5000:]), "recovery", seed=0)
    assert "c0" not in str(raised.value)


@pytest.mark.parametrize(
    ("file", "marked", "dropped"),
    [("adult.csv.gz", "income", ["fnlwgt"]), ("acs_ma2019.csv.gz", "PINCP_DECILE", ["PINCP", "POVPIP"])],
)
def test_the_default_estimator_masks_a_real_table(public_table, rng, file, marked, dropped):
    table = popmask.read_table(public_table(file), missing=["N"]).drop(columns=dropped).sample(4200, random_state=0)
    source, target = table[200:], shuffled(rng, table[:200], [marked])
    rows = from_frame(popmask.estimate(source, target, seed=0).sample(4000), "The rows")
    assert check_independence(Comparison(reference_for_frame(source, 0, {"marked": [marked]}), rows)).effect < 0.1
