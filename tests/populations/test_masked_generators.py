"""Masking a generator: Eq. 3 of Frey et al., and generators that misbehave."""

from itertools import count

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KernelDensity

import popmask
from popmask import InputError, RefusedError

SMALL = {"pilot": 300, "seed": 1}


def normal(rows, rng):
    return rng.normal(size=(rows, 2)) * np.sqrt([2.5, 1 / 2.5])


def linked(rows, rng):
    return pd.DataFrame(rng.normal(size=(rows, 3)) + rng.normal(size=(rows, 1)), columns=["a", "b", "c"])


def workers(rows, rng):
    age, is_male = rng.integers(0, 80, rows), rng.random(rows) < 0.3
    hours = rng.normal(30, 5, rows)
    income = np.where(age < 15, np.nan, 10 * is_male + hours + rng.normal(0, 8, rows))
    return pd.DataFrame({"age": age, "sex": np.where(is_male, "m", "f"), "hours": hours, "income": income})


def changing(change, after=2):
    """`linked`, changed once the pilot's two draws are made."""
    calls = count()
    return lambda rows, rng: linked(rows, rng) if next(calls) < after else change(linked(rows, rng))


def strongest_link(frame):
    return np.abs(frame.corr().to_numpy() - np.eye(frame.shape[1])).max()


@pytest.mark.parametrize(
    ("angle", "covariance"),
    [(15, [[2.2375, 0.454663], [0.454663, 0.6625]]), (35, [[1.572827, 0.337463], [0.337463, 1.327173]])],
)
def test_the_bivariate_normal_gets_the_papers_covariance(angle, covariance):
    rows = popmask.mask(normal, "z1", map="linear", angle=angle, **SMALL).sample(500_000)
    assert list(rows) == ["x1", "x2"]
    assert rows.cov().to_numpy() == pytest.approx(np.array(covariance), abs=0.012)
    assert not rows.x1.duplicated().any()


def test_every_group_has_a_draw_of_its_own():
    assert strongest_link(popmask.mask(linked, groups=["a", "b"], **SMALL).sample(20_000)) < 0.025


def test_single_rows_are_masked_too():
    model = popmask.mask(lambda rows, rng: linked(rows, rng).sort_values("a"), ["a", "b"], **SMALL)
    rows = pd.concat(model.sample(1) for _ in range(120))
    assert (len(rows), abs(rows.a.mean()) < 0.4) == (120, True)
    assert abs(rows.a.corr(rows.c)) < 0.25 < rows.a.corr(rows.b)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rows, rng: linked(rows, rng).sort_values("a"),
        lambda rows, rng: linked(rows, np.random.default_rng(0)) + rng.normal(0, 1e-3, (rows, 3)),
    ],
    ids=["sorted", "partly seeded"],
)
def test_the_order_of_a_draw_links_nothing(draw):
    rows = popmask.mask(draw, groups=["a", "b"], **SMALL).sample(20_000)
    assert strongest_link(rows.assign(position=range(len(rows)))) < 0.03


def test_a_generator_may_fill_the_same_array_again():
    buffer = np.empty((20_000, 3))

    def draw(rows, rng):
        buffer[:rows] = linked(rows, rng)
        return buffer[:rows]

    assert strongest_link(popmask.mask(draw, groups=["x1", "x2"], **SMALL).sample(20_000)) < 0.025


@pytest.mark.parametrize("order", [lambda frame, rng: frame, lambda frame, rng: frame.sample(frac=1, random_state=rng)])
def test_a_fixed_seed_is_refused(order):
    with pytest.raises(RefusedError, match="same rows twice"):
        popmask.mask(lambda rows, rng: order(linked(rows, np.random.default_rng(0)), rng), "a", **SMALL)


def test_a_seed_that_is_fixed_later_is_refused():
    model = popmask.mask(changing(lambda frame: linked(len(frame), np.random.default_rng(0))), "a", **SMALL)
    with pytest.raises(RefusedError, match="same rows twice"):
        model.sample(1)


def test_draws_of_few_values_may_agree_by_chance():
    model = popmask.mask(lambda rows, rng: np.sort(rng.random((rows, 2)) < 0.02, axis=1) * 1, "x2", pilot=5000, seed=1)
    assert sum(len(model.sample(1)) for _ in range(60)) == 60


def test_a_seed_repeats_rows_and_other_markings_get_other_draws():
    one, same, other = (popmask.mask(linked, marked, **SMALL) for marked in "aab")
    pd.testing.assert_frame_equal(one.sample(5), same.sample(5))
    pd.testing.assert_frame_equal(one.sample(5, seed=3), one.sample(5, seed=3))
    assert not one.sample(5).equals(one.sample(5))
    assert not one.sample(500, seed=3).c.isin(other.sample(500, seed=3).c).any()


@pytest.mark.parametrize("fit", [lambda frame: popmask.synthesize(frame, seed=1), KernelDensity().fit])
def test_a_model_that_takes_a_seed_is_given_one(fit, rng):
    model = popmask.mask(fit(linked(300, rng).set_axis(["x1", "x2", "x3"], axis=1)), "x1", **SMALL)
    pd.testing.assert_frame_equal(model.sample(5, seed=3), model.sample(5, seed=3))


def test_sample_may_call_its_parameter_anything(rng):
    class Synthesizer:
        def sample(self, num_rows, max_tries_per_batch=100):
            return linked(num_rows, rng)

    assert popmask.mask(Synthesizer(), "a", **SMALL).sample(7).shape == (7, 3)


def test_strata_and_skip_patterns_are_kept_exactly():
    model = popmask.mask(workers, "income", within="sex", pilot=1500, seed=1)
    rows = model.sample(50_000)
    assert model.notes == ["'income' is missing where age < 15."]
    assert rows.income.isna().equals(rows.age < 15)
    assert rows.groupby("sex").income.mean().tolist() == pytest.approx([30, 40], abs=0.25)
    assert (abs(rows.income.corr(rows.hours)) < 0.02, rows.income.dropna().is_unique) == (True, True)
    assert rows.dtypes.equals(workers(9, np.random.default_rng(0)).dtypes)


def test_a_skip_rule_that_the_pilot_only_approximates_must_be_stated():
    def draw(rows, rng):
        frame = workers(rows, rng)
        return frame.assign(age=frame.age + rng.random(rows))

    with pytest.raises(InputError, match="State the rule"):
        popmask.mask(draw, "income", **SMALL).sample(50_000)
    rows = popmask.mask(draw, "income", skips={"income": "age < 15"}, **SMALL).sample(50_000)
    assert rows.income.isna().equals(rows.age < 15)


def test_a_stratum_that_never_comes_again_is_reported():
    calls = count()
    model = popmask.mask(lambda n, rng: linked(n, rng).assign(day=next(calls)), "a", within="day", **SMALL)
    with pytest.raises(InputError, match="too few of some stratum"):
        model.sample(1)


def test_rows_that_lack_an_input_exchange_among_themselves_or_are_refused():
    def draw(rows, rng, every=5):
        frame = linked(rows, rng)
        return frame.assign(a=frame.a.mask(frame.index % every == 0))

    marking = {"marked": "s", "variables": {"s": "a + b", "d": "a - b"}, **SMALL}
    rows = popmask.mask(draw, **marking).sample(20_000)
    assert (rows.a.isna().mean(), rows.b.isna().any()) == (0.2, False)
    assert strongest_link(rows[rows.a.isna()][["b", "c"]]) < 0.05
    with pytest.raises(InputError, match="lack an input"):
        popmask.mask(lambda rows, rng: draw(rows, rng, 100), **marking)


def test_the_pilot_is_screened_as_a_frame_is():
    def draw(rows, rng):
        frame = linked(rows, rng)
        return frame.assign(id=range(rows), twice=2 * frame.a)

    with pytest.raises(RefusedError, match=r"'id' looks like an identifier.*'twice'.*pilot sample of 300"):
        popmask.mask(draw, "a", **SMALL)
    assert list(popmask.mask(draw, "a", identifiers=["id", "twice"], **SMALL).sample(1)) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "keywords",
    [{"given": "b"}, {"weight": "b"}, {"unit": "b"}, {"method": "swap"}, {"steps": ["swap"]}, {"rows": 9}, {"k": 3}],
)
def test_what_cannot_be_exact_is_refused(keywords):
    with pytest.raises(InputError, match=f"^{min(keywords)}= is"):
        popmask.mask(linked, "a", **keywords)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda rows: None, r"function draw\(rows, rng\)"),
        (lambda rows, rng: rng.random(rows), "a frame or a 2-D array"),
        (lambda rows, rng: linked(rows - 1, rng), "gave 299 rows when asked for 300"),
        (pd.Series([1, 2]), "DataFrame, or a generator"),
        (pd.DataFrame({"a": [1, 2]}), "pilot= is for a generator"),
        (changing(lambda frame: frame.rename(columns={"b": "d"}), 1), "lacks 'b' and adds 'd'"),
        (changing(lambda frame: frame.astype({"b": str}), 1), "'b' as double at first"),
        (changing(lambda frame: frame.assign(b=np.inf), 1), "infinite values in 'b'"),
    ],
)
def test_a_faulty_generator_is_told_what_it_must_do(source, message):
    with pytest.raises(InputError, match=message):
        popmask.mask(source, "a", **SMALL)


def test_dtypes_may_vary_where_no_value_changes():
    calls, later = count(), {"n": [1, np.nan], "label": ["new", "x"]}

    def draw(rows, rng):
        values = {"n": [1, 2], "label": ["x", "y"]} if next(calls) < 2 else later
        frame = linked(rows, rng).assign(**{name: rng.choice(values[name], rows) for name in values})
        return frame.astype({"label": "category"}).iloc[:, :: -1 if values is later else 1]

    model = popmask.mask(draw, "a", **SMALL)
    rows = model.sample(50)
    assert (list(rows), set(rows.label), rows.n.isna().any()) == (["a", "b", "c", "n", "label"], {"new", "x"}, True)
    later["n"] = [1.5, 2]
    with pytest.raises(InputError, match="'n' as int64 at first"):
        model.sample(50)


def test_ordered_categories_are_kept_and_cannot_grow():
    edges = [-99, 0, 99]

    def draw(rows, rng):
        return linked(rows, rng).assign(band=pd.cut(rng.normal(size=rows), edges))

    model = popmask.mask(draw, "a", **SMALL)
    assert model.sample(1).band.dtype == draw(1, np.random.default_rng(0)).band.dtype
    edges[1] = 1
    with pytest.raises(InputError, match="new categories of 'band'"):
        model.sample(1)


def test_the_gate_passes_the_masked_generator_and_fails_the_generator():
    marking = {"marked": "z1", "map": "linear", "angle": 35}
    assert popmask.check(normal, popmask.mask(normal, **marking, **SMALL), **marking, rows=1000).passed
    source = pd.DataFrame(normal(600, np.random.default_rng(0)), columns=["x1", "x2"])
    assert popmask.check(source, normal, **marking, rows=600)["independence"].status == "failed"


def test_check_refuses_what_does_not_fit_its_sides(people):
    with pytest.raises(InputError, match="needs two frames"):
        popmask.check(people, linked, private="sex")
    with pytest.raises(InputError, match="leave it out for two frames"):
        popmask.check(people, people, "weight", rows=10)
