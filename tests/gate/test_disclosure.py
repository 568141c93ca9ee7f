import numpy as np
import pytest

import popmask
from benchmarks.planted import shuffled


def with_bmi(people):
    return people.assign(bmi=(people.weight / (people.height / 100) ** 2).round(1))


@pytest.mark.parametrize(
    ("add", "marked", "given"),
    [
        (with_bmi, "weight", "'height', 'bmi'"),
        (lambda frame: with_bmi(frame).head(60), "weight", "'height', 'bmi'"),
        (lambda frame: frame.assign(total=frame.weight + 3 * frame.age), "weight", "'age', 'total'"),
        (lambda frame: with_bmi(frame).head(15), "weight", "'height', 'bmi'"),
        (
            lambda frame: with_bmi(frame).head(300).replace({"height": {frame.height[0]: 1.7}}),
            "weight",
            "'height', 'bmi'",
        ),
        (lambda frame: frame.assign(total=(frame.weight + 3 * frame.age).clip(upper=330)), "weight", "'age', 'total'"),
        (
            lambda frame: frame.assign(
                total=frame.weight + frame.age * frame.smoker, age=frame.age.where(frame.smoker)
            ),
            "weight",
            "'age', 'total'",
        ),
        (
            lambda frame: frame.dropna().assign(obese=frame.weight / frame.height**2 > 0.0028),
            "obese",
            "'height', 'weight'",
        ),
        (lambda frame: frame.assign(code=frame.region.str[:2]), "region", "'code'"),
        (lambda frame: frame.assign(wave=np.sin(frame.weight / 10)), "wave", "'weight'"),
        (lambda frame: frame.assign(odd=(frame.age > 50) ^ frame.smoker), "odd", "'age', 'smoker'"),
    ],
)
def test_proxies_are_refused_by_name(people, rng, add, marked, given):
    frame = add(people)
    with pytest.warns(popmask.PopmaskWarning, match=f"'{marked}' can be recomputed from {given}"):
        masked = popmask.mask(frame, [marked], seed=0)
    assert popmask.check(frame, masked, [marked])["proxies"].status == "failed"


def test_proxies_can_be_allowed(people, rng):
    frame = with_bmi(people)
    verdict = popmask.check(frame, shuffled(rng, frame, ["weight"]), ["weight"], allow_proxies=True)
    assert verdict.passed
    assert any("recomputed" in note for note in verdict.notes)


def test_a_partial_proxy_is_a_warning_with_its_share(people, rng):
    people["role"] = np.where(people.age > 50, people.sex.map({"female": "wife", "male": "husband"}), "other")
    with pytest.warns(popmask.PopmaskWarning, match=f"'role' gives 'sex' away for {(people.age > 50).mean():.0%}"):
        assert popmask.check(people, shuffled(rng, people, ["sex"]), ["sex"]).passed


def test_a_free_column_that_the_marked_ones_determine_is_a_warning(people):
    with pytest.warns(popmask.PopmaskWarning, match="'weight', 'bmi' and the free 'height' give one and the same"):
        popmask.mask(with_bmi(people), ["weight", "bmi"], seed=0)


@pytest.mark.filterwarnings("error::popmask.PopmaskWarning")
def test_ordinary_dependence_is_no_proxy(people):
    assert len(popmask.mask(people, ["weight", "sex"], seed=0)) == len(people)


def test_the_verdict_says_how_many_real_records_are_unique(people, rng):
    unique = (~people.drop(columns="weight").duplicated(keep=False)).mean()
    notes = popmask.check(people, shuffled(rng, people, ["weight"]), ["weight"]).notes
    assert any("not anonymisation" in note and f"{unique:.1%}" in note and "population" in note for note in notes)


def test_a_release_may_drop_its_identifiers(people, rng):
    released = shuffled(rng, people, ["weight"])
    assert popmask.check(people.assign(id=range(len(people))), released, ["weight"]).passed
