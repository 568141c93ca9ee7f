"""The measures of linked tables, against closed forms and planted losses."""

import numpy as np
import pytest

import popmask
from popmask import InputError
from popmask.metrics.series import autocorrelations, count_distance, transition_distance
from tests.linked.series import SERIES, autoregression, panel


def population(seed, slope=0.8):
    rng = np.random.default_rng(seed)
    level = rng.normal(size=150)
    return panel([8] * 150, {"level": level}, x=autoregression(rng, 150, 8, slope) + np.repeat(2 * level, 8))


def test_lasting_differences_raise_only_the_pooled_autocorrelation(rng):
    values = autoregression(rng, 200, 500, 0.6) + np.repeat(np.resize([-1, 1], 200), 500)
    assert autocorrelations(values, np.repeat(np.arange(200), 500)) == pytest.approx(((0.6 + 1) / 2, 0.6), abs=0.015)


def test_transitions_and_counts_are_compared_by_total_variation():
    owners = np.array([0, 0, 0, 1, 1, 1])
    staying, half = np.array([0.0, 0, 0, 1, 1, 1]), np.array([0.0, 0, 1, 1, 1, 0])
    assert transition_distance((staying, owners), (half, owners), True) == 0.5
    assert count_distance(np.array([1, 1, 2, 2]), np.array([1, 2, 2, 7])) == 0.25


def test_a_copy_loses_nothing_and_gives_its_units_away():
    found = popmask.evaluate(population(0), population(0), population(1), **SERIES)
    assert [figure.value for name, figure in found.figures.items() if name.endswith("_error")] == [pytest.approx(0)] * 5
    assert found["membership"].low > 0.9
    assert found["copied_uniques"].low > 0.9
    assert "autocorrelation_error" in str(found)


def test_each_loss_shows_in_its_own_measure_and_fresh_units_give_nothing_away():
    release = population(2, slope=0)
    release["units"]["level"] *= -1
    release["rows"] = release["rows"].query("unit > 75 or t < 7")
    found = popmask.evaluate(population(0), release, population(1), **SERIES)
    assert found["count_error"].value == 0.5
    assert found["relation_error"].value > 0.8
    assert found["autocorrelation_error"].details["rows.x (within)"] > 0.3
    assert found["transition_error"].value > 0.2
    assert found["detection"].value > 0.9
    assert found["membership"].low == 0


def test_what_cannot_be_evaluated_is_named():
    real = population(0)
    for release, keywords, message in [
        (real["rows"], {}, "The release must be a dict with the original's tables"),
        (real | {"units": real["units"][1:]}, {}, "The release: 'rows.unit' has 8 orphan"),
        (real, {"holdout": real}, "are in the original"),
        (real, {"label": "rows.x"}, "label= is for one table"),
    ]:
        with pytest.raises(InputError, match=message):
            popmask.evaluate(real, release, **SERIES, **keywords)
