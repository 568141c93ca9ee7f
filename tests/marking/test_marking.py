import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import popmask
from benchmarks.planted import BMI, BMI_BY_HEIGHT
from tests.samples import marking_of, same_rows, ten_people


def test_the_ten_person_table_has_the_papers_correlations():
    table = pa.table(ten_people())
    variables = marking_of(table, ["B"], {"B": "W / H ** 2", "S": "H * W"}).forward(table).to_pandas()
    assert pytest.approx(0.8601, abs=5e-5) == ten_people().corr().H.W
    assert pytest.approx(-0.4620, abs=5e-5) == variables.corr().B.S
    assert pytest.approx(0.9418, abs=5e-5) == variables.corr().B.A


@pytest.fixture
def positive(rng):
    return pd.DataFrame({"x": rng.lognormal(1, 0.5, 400), "y": rng.lognormal(3, 0.5, 400), "z": rng.normal(size=400)})


@pytest.mark.parametrize(
    ("u", "v"),
    [
        ("x + 2 * y - 1", "x - y"),
        ("y / (x / 100) ** 2", "x * y"),
        ("x / (x + y)", "x + y"),
        ("hypot(x, y)", "atan2(y, x)"),
        ("log(y) - sqrt(x)", "x"),
        ("z + z ** 3 + x", "x"),
    ],
)
def test_masking_keeps_both_variables_exactly(positive, u, v):
    masked = popmask.mask(positive, ["u"], variables={"u": u, "v": v}, seed=0)
    functions = {"hypot": np.hypot, "atan2": np.arctan2, "log": np.log, "sqrt": np.sqrt}
    for formula in u, v:
        before, after = (eval(formula, functions | dict(frame.items())) for frame in (positive, masked))  # noqa: S307
        np.testing.assert_allclose(np.sort(after), np.sort(before), rtol=1e-7, atol=1e-9)


@given(st.tuples(*[st.integers(-3, 3)] * 4).filter(lambda p: p[0] * p[3] != p[1] * p[2]), st.booleans())
def test_any_regular_linear_or_product_map_round_trips(powers, is_product):
    table = pa.table(dict(zip("xy", np.random.default_rng(0).uniform(0.5, 3, (2, 30)), strict=True)))
    form = "2 * x ** {} * y ** {}" if is_product else "{} * x + {} * y + 2"
    marking = marking_of(table, ["u"], {"u": form.format(*powers[:2]), "v": form.format(*powers[2:])})
    np.testing.assert_allclose(marking.inverse(marking.forward(table)).to_pandas(), table.to_pandas(), rtol=1e-9)


def test_a_ratio_may_be_zero_or_negative():
    frame = pd.DataFrame({"income": [0, -60, 120, 600, 0, 360], "heads": [1, 2, 3, 4, 5, 6]})
    masked = popmask.mask(frame, ["each"], variables={"each": "income / heads", "heads": "heads"}, seed=0)
    assert sorted(masked.income / masked.heads) == pytest.approx(sorted(frame.income / frame.heads), abs=1)


def test_dates_subtract_to_days(rng):
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 200), "D")
    frame = pd.DataFrame({"start": start, "end": start + pd.to_timedelta(rng.integers(1, 30, 200), "D")})
    masked = popmask.mask(frame, ["stay"], variables={"stay": "end - start", "start": "start"}, seed=0)
    assert sorted(masked.end - masked.start) == sorted(frame.end - frame.start)
    assert not same_rows(masked, frame)


def test_a_given_inverse_is_used_and_proved(people):
    inverse = {"height": "(10000 * size / bmi) ** (1 / 3)", "weight": "size / (10000 * size / bmi) ** (1 / 3)"}
    given = popmask.mask(people, ["bmi"], variables=BMI, inverse=inverse, seed=0)
    pd.testing.assert_frame_equal(given, popmask.mask(people, ["bmi"], variables=BMI, seed=0))
    with pytest.raises(popmask.InputError, match=r"marking\.inverse does not invert"):
        popmask.mask(people, ["bmi"], variables=BMI, inverse=inverse | {"weight": "size / 170"})


def test_rows_that_lack_an_input_are_a_stratum(people):
    people["pay"] = np.where(people.height.isna(), -1, 1) * people.age
    masked = popmask.mask(people, ["bmi", "pay"], variables=BMI, seed=0, allow_proxies=True)
    lacking = masked.height.isna()
    assert lacking.equals(masked.pay < 0)
    assert sorted(masked.age[lacking]) == sorted(people.age[people.height.isna()])
    assert (masked.pay[lacking] == -masked.age[lacking]).mean() < 0.3


def test_a_missing_value_moves_with_its_group(people):
    people.loc[people.age > 60, "weight"] = np.nan
    masked = popmask.mask(people, ["weight"], skips="ignore", seed=0)
    assert masked.weight.isna().sum() == people.weight.isna().sum()
    assert abs(masked.weight.isna().corr(masked.age)) < 0.1


def test_formulas_within_one_group_leave_their_inputs_alone(people):
    masked = popmask.mask(people, ["age"], variables=BMI, seed=0)
    assert same_rows(masked.drop(columns="age"), people.drop(columns="age"))


def test_a_free_input_keeps_its_exact_values(people):
    masked = popmask.mask(people, ["bmi"], variables=BMI_BY_HEIGHT, seed=0)
    assert same_rows(masked.drop(columns="weight"), people.drop(columns="weight"))


@pytest.mark.parametrize(
    ("marked", "variables", "message"),
    [
        ([], {}, "Nothing is marked"),
        (["x", "y", "z"], {}, "Every column is marked"),
        (["xx"], {}, "Did you mean 'x'"),
        (["u"], {"u": "x / y"}, "not invertible.*'x: x'"),
        (["u"], {"u": "x + y", "v": "2 * x + 2 * y"}, "not invertible on the data"),
        (["u"], {"u": "z ** 2"}, "not invertible on the data"),
        (["u"], {"u": "hypot(x, y)", "x": "x"}, "not invertible once masked"),
        (["u"], {"u": "x / (y - y)", "y": "y"}, "division by zero"),
        (["x"], {"u": "x / y", "v": "x * y"}, "'x' is replaced"),
        (["z"], {"z": "x / y", "v": "x * y"}, "does not replace"),
    ],
)
def test_bad_markings(positive, marked, variables, message):
    with pytest.raises(popmask.InputError, match=message):
        popmask.mask(positive.assign(y=positive.y / 6), marked, variables=variables, seed=0)
