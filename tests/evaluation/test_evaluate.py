import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import popmask
from benchmarks import planted
from popmask import InputError
from popmask.evaluation.attacks import Attacks
from popmask.evaluation.figures import Evaluation, Figure
from popmask.evaluation.reidentification import RISKS
from popmask.evaluation.spec import MEASURES
from tests.samples import every_type

OF_LINKS = {"count_error", "relation_error", "autocorrelation_error", "transition_error"}
ATTACKS = ["copied_uniques", "membership", "membership_tpr", "attribute_inference"]


@pytest.fixture(scope="module")
def samples():
    return [planted.people(np.random.default_rng(seed), 800) for seed in range(3)]


def test_a_copy_has_full_utility_and_the_highest_risk(samples):
    source, _, held_out = samples
    asked = {"label": "Sex", "regression": "weight ~ height + region", "clusters": 3, "sensitive": "smoker"}
    found = popmask.evaluate(source, source[::-1], held_out, **asked)
    assert found.figures.keys() == MEASURES.keys() - RISKS - OF_LINKS  # risks are never given for guessed keys
    assert all(found[name].low > 0.9 for name in ATTACKS)
    for name in "shape_error", "trend_error", "marginal_error", "pmse", "closest_record":
        assert found[name].value == 0
    for name in "model_score", "davies_bouldin", "cluster_distance":
        assert found[name].value == found[name].control > 0
    assert (found["detection"].value, found["interval_overlap"].value) == pytest.approx((0.5, 1))


def test_fresh_records_have_none(samples):
    found = popmask.evaluate(*samples, keys=["age", "sex", "region"], sensitive="smoker")
    assert all(found[name].low <= 0.01 and found[name].high < 0.3 for name in [*ATTACKS, "tcap"])
    assert found["closest_record"].low < found["closest_record"].control < found["closest_record"].high


@pytest.mark.parametrize("disguise", ["noise", "new identifiers", "few"])
def test_disguised_copies_are_found(samples, rng, disguise):
    source, fresh, held_out = (own.assign(id=[f"p{at}-{n}" for n in range(800)]) for at, own in enumerate(samples))
    released = {
        "noise": source.assign(weight=source.weight + rng.normal(0, 0.3, 800)),
        "new identifiers": source.assign(id=fresh.id),
        "few": pd.concat([source[:120], fresh[120:]]),
    }[disguise]
    assert popmask.evaluate(source, released, held_out)["membership_tpr"].low > 0.1


def test_an_attack_that_cannot_run_is_inconclusive(samples, monkeypatch):
    source, _, held_out = samples
    for control in None, held_out[:5]:
        found = popmask.evaluate(source, source, control)
        assert [found[name].shown for name in ATTACKS] == ["inconclusive"] * 4
        assert found["copied_uniques"].rate == 1
    monkeypatch.setattr(Attacks, "membership", lambda self: float("SECRET"))
    broken = popmask.evaluate(source, source, held_out)["membership"]
    assert (broken.value, "ValueError" in broken.remark, "SECRET" in broken.remark) == (None, True, False)
    assert Figure(value=float("nan")).value is None


def test_overlap_is_that_of_the_users_own_regression(samples):
    real, released = (smf.ols("weight ~ height + age", own).fit().conf_int() for own in samples[:2])
    shared = np.minimum(real[1], released[1]) - np.maximum(real[0], released[0])
    expected = (shared / (real[1] - real[0]) + shared / (released[1] - released[0])) / 2
    found = popmask.evaluate(*samples[:2], regression="weight ~ height + age")["interval_overlap"]
    assert list(found.details.values()) == pytest.approx(expected.tolist())


def test_a_masking_is_told_what_it_breaks(samples):
    masked = popmask.mask(samples[0], ["sex"], seed=0)
    across = popmask.evaluate(samples[0], masked, marked="sex", label="sex", regression="height ~ sex")
    assert across["model_score"].value < 0.65 < 0.85 < across["model_score"].control
    assert any("on purpose" in note and "interval_overlap" in note for note in across.notes)
    inside = popmask.evaluate(samples[0], masked, marked="sex", regression="weight ~ height")
    assert inside["interval_overlap"].value == pytest.approx(1)
    assert not any("interval_overlap" in note for note in inside.notes)


@pytest.mark.parametrize("rows", [2, 25, 300])
def test_every_type_is_measured_and_stored(rng, rows):
    found = popmask.evaluate(*(every_type(rng, rows) for _ in range(3)))
    assert not [name for name, figure in found.figures.items() if "could not run" in figure.remark]
    assert Evaluation.model_validate_json(found.model_dump_json()) == found


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "same"}, "'same' has only one class"),
        ({"label": "smokr"}, "Did you mean 'smoker'"),
        ({"regression": "weight"}, "OUTCOME ~ COLUMN"),
        ({"regression": "region ~ age"}, "has 4 classes"),
        ({"keys": "age", "sensitive": "age"}, "both a key and sensitive"),
    ],
)
def test_bad_settings(samples, settings, message):
    with pytest.raises(InputError, match=message):
        popmask.evaluate(*(own.assign(same=1) for own in samples), **settings)


def test_a_control_that_was_not_held_out_is_refused(samples):
    with pytest.raises(InputError, match="are in the original"):
        popmask.evaluate(samples[0], samples[0], samples[0][:200])


def test_the_command(cli, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples[0].to_csv("real.csv", index=False, sep=";", decimal=",")
    samples[0].iloc[:, ::-1].to_parquet("copy.parquet", index=False)
    samples[2].to_csv("other.csv", index=False)
    command = "evaluate", "real.csv", "copy.parquet", "--keys", "sex,region"
    figures = json.loads(cli(*command, "--holdout", "other.csv", "--json").stdout)["figures"]
    assert (figures["copied_uniques"]["value"], figures["shape_error"]["value"]) == (1, 0)
    assert figures["k_anonymity"]["value"] == samples[0].value_counts(["sex", "region"]).min()
    assert "give --holdout" in cli(*command).stdout
    assert cli(*command, "--label", "absent").exit_code == 2
