"""A marking as a pair of Python functions."""

import numpy as np
import pandas as pd
import pytest

import popmask
from popmask import InputError

COSINE, SINE = np.cos(np.radians(15)), np.sin(np.radians(15))
TURN = np.array([[COSINE, SINE], [-SINE, COSINE]])


def to_bmi(body):
    return {"bmi": body.weight / (body.height / 100) ** 2, "height": body.height}


def from_bmi(body):
    return {"weight": body.bmi * (body.height / 100) ** 2, "height": body.height}


@pytest.fixture
def bodies(rng):
    height, age = rng.normal(170, 9, 600), rng.integers(18, 80, 600)
    weight = (rng.normal(22, 2, 600) + age / 12) * (height / 100) ** 2
    return pd.DataFrame({"age": age, "height": height.round(1), "weight": weight.round(1), "sex": age % 2 == 0})


@pytest.mark.parametrize(
    "pair",
    [
        (lambda x: x @ TURN.T, lambda z: z @ TURN),
        (lambda x: x[:, :2] @ TURN.T, lambda z: z[:, :2] @ TURN),
        (lambda x: x @ TURN.T, lambda z: z[["z1", "z2"]] @ TURN),
    ],
    ids=["either", "arrays", "named"],
)
def test_a_rotation_gives_the_papers_covariance(pair):
    def draw(rows, rng):
        return rng.normal(size=(rows, 2)) * np.sqrt([2.5, 0.4])

    rows = popmask.mask(draw, "z1", map=pair, pilot=300, seed=1).sample(200_000)
    assert rows.cov().to_numpy() == pytest.approx(np.array([[2.2375, 0.454663], [0.454663, 0.6625]]), abs=0.02)


def test_the_functions_mask_as_their_formulas_do(bodies):
    masked = popmask.mask(bodies, "bmi", map=(to_bmi, from_bmi), seed=1)
    assert sorted(zip(masked.age, masked.height, strict=True)) == sorted(zip(bodies.age, bodies.height, strict=True))
    assert masked.weight.equals(masked.weight.round(1))
    assert popmask.check(bodies, masked, "bmi", variables={"bmi": "weight / (height / 100) ** 2", "height": "height"})


def test_the_gate_judges_by_the_functions(bodies):
    masked = popmask.mask(bodies, "bmi", map=(to_bmi, from_bmi), seed=1)
    assert popmask.check(bodies, masked, "bmi", map=(to_bmi, from_bmi)).passed
    assert popmask.check(bodies, bodies, "bmi", map=(to_bmi, from_bmi))["independence"].status == "failed"


def test_the_functions_get_complete_rows_that_they_may_change(bodies):
    def forward(body):
        assert body.notna().all(axis=None)
        body["weight"] /= (body.height / 100) ** 2
        return body.rename(columns={"weight": "bmi"})

    bodies.loc[:49, "weight"] = np.nan
    masked = popmask.mask(bodies, "bmi", map=(forward, from_bmi), seed=1)
    assert (masked.weight.isna().sum(), sorted(masked.height)) == (50, sorted(bodies.height))


def test_other_functions_under_one_seed_get_another_order(bodies):
    other = (lambda body: to_bmi(body * [1, 2]), lambda body: from_bmi(body * [0.5, 1]))
    marking = {"marked": "bmi", "columns": ["height", "weight"], "seed": 1}
    one, same, two = (popmask.mask(bodies, map=pair, **marking) for pair in [(to_bmi, from_bmi)] * 2 + [other])
    assert (one.equals(same), (one.height == two.height).mean() < 0.05) == (True, True)


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (to_bmi, "or two functions"),
        ((to_bmi, lambda z: from_bmi(z * 1.01)), "inverse does not invert the variables.* 600 of 600 rows"),
        ((to_bmi, lambda z: {"mass": z.bmi, "height": z.height}), "inverse gives 'mass'"),
        ((lambda x: x.height, from_bmi), "forward must give a frame"),
        ((lambda x: {"bmi": x.mass}, from_bmi), "forward raised AttributeError"),
        ((lambda x: x.to_numpy()[:, :2], lambda z: z), "2 variable.* for 3 column"),
        ((lambda x: x.cumsum(), lambda z: z.diff().fillna(z)), "nothing but the row"),
        ((lambda x: x, lambda z: z), "changes none"),
        ((lambda x: np.log(x - 30), lambda z: np.exp(z) + 30), "undefined in"),
    ],
)
def test_a_faulty_pair_is_refused(bodies, pair, message):
    with pytest.raises(InputError, match=message):
        popmask.mask(bodies, "bmi", map=pair)


def test_the_round_trip_is_proved_on_every_later_draw():
    pair = (lambda x: x @ TURN.T, lambda z: (z @ TURN).clip(-4, 4))
    model = popmask.mask(lambda rows, rng: rng.normal(size=(rows, 2)), "z1", map=pair, pilot=300, seed=1)
    with pytest.raises(InputError, match="does not invert"):
        model.sample(100_000)
