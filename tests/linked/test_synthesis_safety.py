"""What one or two units have does not come out, however many rows they have, and the checks fail where it does."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from popmask import InputError
from popmask.gate.policy import GateConfig
from popmask.marking.linked.keys import Keys
from popmask.methods.models.tree import grow
from popmask.methods.synthesis.linked.checks import checks_on
from popmask.methods.synthesis.linked.model import fit_linked
from popmask.methods.synthesis.linked.steps import pooled_leaves
from tests.linked.samples import as_linked
from tests.linked.series import autoregression, markov, panel, synthetic

KEYS = {"units": Keys("id"), "rows": Keys(None, "units", "unit", "t")}


def test_two_long_series_leave_no_label_value_code_or_length(rng):
    counts = [400, 300, *rng.integers(4, 12, 60)]
    is_long = np.arange(sum(counts)) < 700
    frames = panel(
        counts,
        ward=pd.Categorical(np.where(is_long, "secret", rng.choice(["a", "b"], len(is_long)))),
        dose=np.where(is_long, 47.123, rng.uniform(0, 100, len(is_long)).round(3)),
        hours=np.where(is_long, 999, rng.integers(0, 60, len(is_long))),
    )
    rows = synthetic(frames, 500)["rows"]
    assert "secret" not in rows.ward.cat.categories
    assert rows.ward.notna().all()
    assert (abs(rows.dose - 47.123) < 0.01).mean() < 0.002
    assert rows.hours.max() < 60
    assert rows.t.max() < 12


def test_a_value_that_one_of_a_few_units_keeps_coming_back_to_is_not_drawn(rng):
    x = rng.uniform(0, 100, 1200).round(4)
    x[:100:2] = 12.3456
    assert not (synthetic(panel([100] * 12, x=x), 100)["rows"].x == 12.3456).any()


def test_a_pattern_that_marks_one_unit_is_not_replayed(rng):
    """Its parent's value sets it apart, and it has rows enough for many leaves."""
    states = np.append(np.tile(["a", "b", "c"], 40), rng.choice(["a", "b", "c"], 19 * 120))
    rows = synthetic(panel([120] * 20, {"age": [99, *[70] * 2, *range(20, 37)]}, state=states), 200)["rows"]
    follows = (rows.state.shift() + rows.state).isin(["ab", "bc", "ca"])
    assert follows.groupby(rows.unit).mean().max() < 0.8


def test_every_leaf_draws_on_five_units_and_none_has_over_half_of_it(rng):
    units = np.repeat(np.arange(40), rng.integers(1, 60, 40))
    predictors, outcomes, rows = units[None], rng.normal(size=(40, 1))[units], np.arange(len(units))
    tree = grow(predictors, rows, outcomes, 0 * rows, 5, rng)
    pool_of, pools = pooled_leaves(tree, leaves := tree.leaves(predictors), units)
    assert len(pools) > 3
    assert all(row in pools[pool_of[leaf]] for row, leaf in enumerate(leaves))
    for sizes in (np.bincount(units[pool]) for pool in pools):
        assert np.count_nonzero(sizes) >= 5
        assert sizes.max() <= sizes.sum() / 2


def test_a_dropped_identifier_shows_that_several_units_are_one_person():
    jobs = ["spy"] * 4 + ["cook", "clerk"] * 48
    frames = panel([1] * 100, {"person": np.arange(100) // 4, "job": jobs})
    assert "spy" not in set(synthetic(frames, 500, identifiers=["units.person"])["units"].job)


@pytest.mark.parametrize("counts", [[50] * 9, [50] * 9 + [0] * 30])
def test_too_few_units_stop_it(counts):
    with pytest.raises(InputError, match="rows of only 9 unit"):
        synthetic(panel(counts))


def population(seed):
    rng = np.random.default_rng(seed)
    frames = panel([15] * 400, x=autoregression(rng, 400, 15, 0.8).round(2), state=markov(rng, 400, 15))
    rows = frames["rows"]
    return frames | {"rows": rows[rows.t < rng.integers(10, 16, 401)[rows.unit]].reset_index(drop=True)}


def objections(source, release):
    comparison = SimpleNamespace(limits=GateConfig())
    return {name for name, check in checks_on(source, release).items() if not check(comparison).passed}


def test_the_checks_pass_a_synthesis(rng):
    source = as_linked(population(0), KEYS)
    assert not objections(source, fit_linked(source, rng)(400, rng))


def with_stretches(rows, real):
    """A few units replay one real series in one column, later than it happened."""
    return rows.assign(x=rows.x.mask(rows.unit.le(8) & rows.t.gt(0), real.x.to_numpy()[rows.t - 1]))


FAULTS = {
    "none": (lambda rows, real: rows, set()),
    "shift": (lambda rows, real: rows.assign(x=rows.x + 1), {"marginals"}),
    "blanks": (lambda rows, real: rows.assign(state=rows.state.mask(rows.unit < 150)), {"marginals"}),
    "label": (lambda rows, real: rows.assign(state=rows.state.mask(rows.index == 0, "rare")), {"rare_labels"}),
    "series": (
        lambda rows, real: pd.concat([rows[~rows.unit.between(2, 8)], real[real.unit.between(2, 8)]]),
        {"copies"},
    ),
    "stretches": (with_stretches, {"copies"}),
    "short": (lambda rows, real: rows[rows.t < 12], {"child_counts"}),
    "long": (lambda rows, real: pd.concat([rows, rows[rows.unit == 2].assign(unit=1)]), {"child_counts"}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_check_fails_on_its_fault_alone(fault):
    real, fresh, (plant, expected) = population(0), population(1), FAULTS[fault]
    real["rows"].loc[real["rows"].unit == 1, "state"] = "rare"
    fresh["rows"] = plant(fresh["rows"], real["rows"])
    assert objections(as_linked(real, KEYS), as_linked(fresh, KEYS)) == expected


def test_copied_rows_are_found_in_any_order_and_under_any_parent(rng):
    real, fresh = (panel([3] * 200, x=rng.normal(size=600)) for _ in range(2))
    fresh["rows"].loc[::20, "x"] = rng.choice(real["rows"].x, 30)
    assert objections(as_linked(real, KEYS), as_linked(fresh, KEYS)) == {"copies"}
