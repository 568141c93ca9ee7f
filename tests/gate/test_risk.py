"""The checks that synthesizers answer to, and the holder's thresholds."""

import numpy as np
import pandas as pd
import pytest

import popmask
from benchmarks import planted
from popmask import InputError
from popmask.core.randomness import Streams
from popmask.evaluation.attacks import Holdout
from popmask.evaluation.figures import Evaluation, Figure
from popmask.gate.checks import checks_for, run_check
from popmask.gate.comparison import Comparison
from popmask.gate.policy import GateConfig
from popmask.gate.reference import Reference
from popmask.gate.verdict import Verdict
from popmask.marking.constraints import Constraints
from popmask.methods.registry import make_method
from popmask.methods.synthesis.households.method import check_households
from popmask.release.candidates import may_publish
from popmask.tables.frames import from_frame


def reference(frame, **fields):
    return Reference(from_frame(frame, "source"), Streams(b"key"), **fields)


@pytest.mark.parametrize(
    ("copied", "controls", "status"),
    [(0, 500, "passed"), (200, 500, "failed"), (1000, 30, "failed"), (0, 30, "inconclusive"), (0, 0, "inconclusive")],
)
def test_membership(people, rng, copied, controls, status):
    near = people[:copied].assign(weight=people.weight + 0.1)
    rows, known = (
        from_frame(pd.concat([near, planted.people(rng, 1000 - copied)], ignore_index=True), "rows"),
        reference(people[:1000]),
    )
    trial = Holdout(known.source, rows, from_frame(people[1000:], "controls")[:controls])
    evaluation = (glance := Comparison(known, rows)).measured(trial, glance.all_rows)
    assert run_check("membership", Comparison(known, rows, None, evaluation)).status == status
    assert run_check("copies", glance).passed


@pytest.mark.parametrize(
    ("figure", "limits", "status"),
    [
        (Figure(value=0.1, low=0, high=0.2), {"at_most": {"membership": 0.2}}, "passed"),
        (Figure(value=0.1, low=0, high=0.3), {"at_most": {"membership": 0.2}}, "inconclusive"),
        (Figure(value=0.25, low=0, high=0.5), {"at_most": {"membership": 0.2}}, "failed"),
        (Figure(value=0.1), {"at_least": {"membership": 0.2}}, "failed"),
        (Figure(), {"at_most": {"membership": 0.2}}, "inconclusive"),
        (Figure(value=0.1), {"at_most": {"membership": 0.2, "pmse": 1}}, "inconclusive"),
    ],
)
def test_thresholds_are_never_excused(people, figure, limits, status):
    known = reference(people, limits=GateConfig(**limits))
    check = run_check("thresholds", Comparison(known, known.source, None, Evaluation(figures={"membership": figure})))
    assert check.status == status
    assert may_publish(make_method("swap", {}), Verdict(checks=(check,))) == (status == "passed")


def test_thresholds_hold_for_anyones_release(people):
    masked, limits = popmask.mask(people, ["weight"], seed=0), {"at_least": {"k_anonymity": 5}}
    with pytest.raises(InputError, match=r"needs evaluation\.keys"):
        popmask.check(people, masked, ["weight"], **limits)
    verdict = popmask.check(people, masked, ["weight"], **limits, evaluation={"keys": ["age", "region"]})
    assert verdict.objection == "failed thresholds"


def test_constraints_stop_a_synthesizer_and_are_counted_for_others(people):
    known = reference(people, constraints=Constraints(rules=["age >= 20"], combinations=[["sex", "region"]]))
    rows = from_frame(people.assign(age=np.where(people.index < 3, 5, people.age)), "rows")
    found = {}
    for name in "cart", "swap":
        (check,) = [own for own in checks_for(make_method(name, {}).guarantees, known) if "constraints" in own]
        found[name] = run_check(check, Comparison(known, rows))
    assert (found["cart"].status, found["swap"].status) == ("failed", "not applicable")
    assert found["swap"].notes == ("3 rows (0.20%) break a constraint.",)


@pytest.mark.parametrize(
    ("column", "value", "fault"),
    [
        ("rent", -1, "'rent' differs"),
        ("role", "child", "exactly one head"),
        ("home", 10**6, "not the number of members"),
    ],
)
def test_an_impossible_household(rng, column, value, fault):
    homes = planted.families(rng, 200)
    known, spoilt = reference(homes, unit="home"), homes.copy()
    spoilt.loc[homes.query("role == 'head' and members > 1").index[0], column] = value
    assert check_households(Comparison(known, known.source)).passed
    check = check_households(Comparison(known, from_frame(spoilt, "rows")))
    assert check.status == "failed"
    assert any(fault in detail for detail in check.details)
