import numpy as np
import pandas as pd
import pytest

import popmask
from benchmarks import planted
from benchmarks.planted import BMI, CORRECT, FAULTS, background, secretive, shuffled
from popmask.gate import checks, policy
from tests.samples import correlated, every_type


def failed(verdict):
    return {check.name for check in verdict.checks if check.status == "failed"}


@pytest.mark.parametrize("name", CORRECT)
def test_correct_maskings_pass(name, rng):
    verdict = CORRECT[name](rng, 3000).check()
    assert verdict.passed, str(verdict)


@pytest.mark.parametrize("name", FAULTS)
def test_planted_faults_fail(name, rng):
    make, catcher = FAULTS[name]
    verdict = make(rng, 5000).check()
    assert catcher in failed(verdict)
    assert not verdict.passed


def test_the_false_alarm_rates_add_up_to_one_in_a_thousand():
    assert sum(value for name, value in vars(policy).items() if name.endswith("_ALPHA")) == pytest.approx(0.001)


@pytest.mark.drill
def test_every_column_type_can_be_checked(rng):
    frame, marked = every_type(rng), ["number", "text", "moment", "price"]
    assert popmask.check(frame, popmask.mask(frame, marked, seed=0), marked).passed
    assert "surviving_pairs" in failed(popmask.check(frame, frame, marked))


def test_leak_reads_as_the_share_of_rows_left_unmasked(rng):
    source, fresh = correlated(rng, 8000, 0.8), correlated(rng, 8000, 0.8)
    check = popmask.check(source, shuffled(rng, fresh, ["x"], rng.random(8000) < 0.4), ["x"])["independence"]
    assert check.status == "failed"
    assert 0.35 < check.effect < 0.65  # the worst of many statistics errs high


@pytest.mark.drill
def test_a_leak_beyond_chance_but_within_tolerance_passes(rng):
    source, released = correlated(rng, 20_000, 0.9), correlated(rng, 20_000, 0.045)
    check = popmask.check(source, released, ["x"])["independence"]
    assert check.uncertainty < check.effect < check.tolerance
    assert check.passed
    assert not popmask.check(source, released, ["x"], max_leak=0.01)["independence"].passed


def test_dependence_that_the_source_lacks_fails(rng):
    assert "independence" in failed(popmask.check(correlated(rng, 2000, 0), correlated(rng, 2000, 0.2), ["x"]))


@pytest.mark.drill
def test_only_the_trees_see_a_three_way_xor_among_many_columns(rng):
    def table():
        bits = rng.integers(0, 2, (4000, 9))
        return pd.DataFrame(bits, columns=list("abcdefghi")).assign(x=bits[:, :3].sum(axis=1) % 2)

    check = popmask.check(table(), table(), ["x"])["independence"]
    assert check.status == "failed"
    assert "boosted trees" in check.summary


def test_row_order_fails_where_it_tells(people, rng):
    def in_place(frame):
        return frame.assign(weight=rng.permutation(frame.weight))

    assert popmask.check(people, in_place(people), ["weight"]).passed
    # Here a record's place in the source gives its weight.
    weights_in_place = people.sample(frac=1, random_state=0, ignore_index=True).assign(weight=people.weight)
    assert failed(popmask.check(people, weights_in_place, ["weight"])) == {"order"}
    by_weight = people.sort_values("weight")
    assert failed(popmask.check(by_weight, in_place(by_weight), ["weight"])) == {"order"}
    # The index keeps the order through a shuffle.
    assert failed(popmask.check(by_weight, in_place(by_weight).sample(frac=1, random_state=0), ["weight"])) == {"order"}


def test_twenty_rows_are_inconclusive_unless_they_are_copies(rng):
    source = correlated(rng, 20, 0.8)
    verdict = popmask.check(source, popmask.mask(source, ["x"], seed=0), ["x"])
    assert (verdict.status, verdict.passed, bool(verdict)) == ("inconclusive", False, False)
    assert popmask.check(source, source, ["x"]).status == "failed"


def test_one_forgotten_column_of_the_marked_group_fails(rng):
    source = secretive(rng, 1000).assign(unrelated=rng.normal(size=1000))
    verdict = popmask.check(source, shuffled(rng, source, ["secret"]), ["secret", "unrelated"])
    assert failed(verdict) == {"surviving_pairs"}


def test_a_little_noise_does_not_hide_surviving_pairs(rng):
    source = background(rng, 1500)[list("abcd")]
    assert failed(popmask.check(source, source + rng.normal(0, 0.01, source.shape), ["a"])) == {"surviving_pairs"}


def test_a_formula_with_a_few_rows_unmasked_fails(people):
    masked = popmask.mask(people.dropna().iloc[75:], ["bmi"], variables=BMI, seed=0)
    released = pd.concat([people.dropna().iloc[:75], masked])
    assert "surviving_pairs" in failed(popmask.check(people, released, ["bmi"], variables=BMI))


def test_swapping_an_input_does_not_mask_the_formula(rng):
    people = planted.people(rng, 5000).dropna()
    verdict = popmask.check(people, popmask.mask(people, ["weight"], seed=0), ["bmi"], variables=BMI)
    assert {"independence", "marginals"} <= failed(verdict)


def test_full_precision_fails(people, rng):
    people = people.dropna()
    size, bmi = people.height * people.weight, rng.permutation(people.weight / (people.height / 100) ** 2)
    height = np.cbrt(10_000 * size / bmi)
    verdict = popmask.check(people, people.assign(height=height, weight=size / height), ["bmi"], variables=BMI)
    assert failed(verdict) == {"precision"}


@pytest.mark.drill
def test_each_stratum_is_judged_and_reported(people, rng):
    people.loc[:99, "height"] = np.nan
    people["pay"] = rng.normal(size=len(people)).round(3)
    marking = {"marked": ["bmi", "pay"], "variables": BMI}
    masked = popmask.mask(people, **marking, seed=0)
    verdict = popmask.check(people, masked, **marking)
    assert verdict.passed
    assert any(f"{people.height.isna().sum()} rows" in note and "stays linked" in note for note in verdict.notes)

    untouched = people[people.height.isna()]
    released = pd.concat([masked.dropna(), untouched.assign(weight=rng.permutation(untouched.weight))])
    assert failed(popmask.check(people, shuffled(rng, released, []), **marking)) == {"surviving_pairs"}


@pytest.mark.parametrize(
    ("damage", "catcher"),
    [
        (lambda frame: frame.drop(columns="age"), "schema"),
        (lambda frame: frame.assign(true_weight=1.0), "schema"),
        (lambda frame: frame.assign(age="old"), "schema"),
        (lambda frame: frame.assign(age=frame.age + 0.001), "schema"),
        (lambda frame: frame.assign(weight=frame.weight.mask(frame.index % 4 == 0)), "missing_rates"),
        (lambda frame: frame.assign(weight=np.nan), "missing_rates"),
        (lambda frame: frame.assign(weight=70.0), "marginals"),
        (lambda frame: frame.replace({"region": {"north": "elsewhere"}}), "marginals"),
    ],
)
def test_invalid_releases_fail(people, rng, damage, catcher):
    assert catcher in failed(popmask.check(people, damage(shuffled(rng, people, ["weight"])), ["weight"]))


def test_range_and_rules_are_notes_until_given_a_limit(people):
    masked = popmask.mask(people, ["bmi"], variables=BMI, seed=0)
    outside = (
        (masked.height < people.height.min())
        | (masked.height > people.height.max())
        | (masked.weight < people.weight.min())
        | (masked.weight > people.weight.max())
    ).mean()
    options = {"variables": BMI, "rules": ["height < 200"]}
    verdict = popmask.check(people, masked, ["bmi"], **options)
    assert verdict.passed
    assert verdict["range"].effect == pytest.approx(outside)
    assert verdict["rules"].effect == pytest.approx((masked.height >= 200).mean())
    assert verdict["range"].notes
    limited = popmask.check(people, masked, ["bmi"], max_out_of_range=0.001, max_broken_rules=0.001, **options)
    assert failed(limited) == {"range", "rules"}


def test_a_check_that_raises_has_failed_and_says_nothing_of_the_data(people, rng, monkeypatch):
    def broken(comparison):
        raise ValueError("SECRET")

    monkeypatch.setitem(checks.MARGINALS.checks, "marginals", broken)
    verdict = popmask.check(people, shuffled(rng, people, ["weight"]), ["weight"])
    assert failed(verdict) == {"marginals"}
    assert "SECRET" not in verdict.model_dump_json()


def test_nhanes_adults_pass(public_table):
    table = popmask.read_table(public_table("nhanes_2017_2018.csv.gz")).query("RIDAGEYR >= 20")
    adults = table[["BMXHT", "BMXWT", "RIDAGEYR"]].set_axis(["height", "weight", "age"], axis="columns")
    assert popmask.check(adults, popmask.mask(adults, ["bmi"], variables=BMI, seed=0), ["bmi"], variables=BMI).passed
