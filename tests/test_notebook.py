"""Results in a notebook: as HTML, as frames and as plots."""

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import popmask
from benchmarks import planted
from popmask.core.notebook import rounded
from tests.samples import every_type

ODD = "<i>$a^$</i>"


@pytest.fixture(scope="module")
def people():
    return planted.people(np.random.default_rng(0), 900)[["sex", "age", "weight"]].rename(columns={"weight": ODD})


def shown(result):
    """The table as a reader sees it, once the plot has been drawn as a notebook would."""
    assert result.plot()._repr_png_().startswith(b"\x89PNG")
    page = result._repr_html_()
    assert BeautifulSoup(page, "html.parser").find("i") is None
    rows = [
        [cell.get_text().strip("●\xa0") for cell in row(["th", "td"])]
        for row in BeautifulSoup(page, "html.parser")("tr")
    ]
    return pd.DataFrame(rows[1:], columns=rows[0])


def test_a_verdict_shows_its_failures_first(people):
    verdict = popmask.check(people, people, marked=[ODD])
    table, frame = shown(verdict), verdict.to_frame()
    assert (table.status[0], ODD in table.meaning[0], table.status.iloc[-1]) == ("failed", True, "passed")
    assert list(frame.index) == [check.name for check in verdict.all_checks]
    assert frame.effect["independence"] == verdict["independence"].effect
    assert len(verdict.plot().axes[0].patches) == sum(check.effect is not None for check in verdict.checks)


@pytest.mark.parametrize("has_control", [True, False])
def test_an_evaluation_shows_each_measure(people, has_control):
    found = popmask.evaluate(people[:450], people[:450], holdout=people[450:] if has_control else None)
    table, frame = shown(found).set_index("measure"), found.to_frame()
    assert set(frame.index) == set(table.index) == set(found.figures)
    assert table.value["membership"] == (rounded(found["membership"].value) if has_control else "inconclusive")
    assert np.isnan(frame.value["membership"]) != has_control


def test_showing_a_model_does_not_change_its_draws(people):
    seen, unseen = (popmask.synthesize(people, seed=1) for _ in range(2))
    assert list(shown(seen).column) == list(people.columns)
    assert seen.to_frame().loc["age", "mean"] == pytest.approx(people.age.mean(), abs=1.5)
    pd.testing.assert_frame_equal(seen.sample(5), unseen.sample(5))


def test_models_of_every_type_and_of_generators_are_shown(rng):
    frame = every_type(rng)
    model = popmask.synthesize(frame, keep=list(frame.columns))
    assert (len(shown(model)), model.to_frame().missing["empty"]) == (frame.shape[1], 1)
    generator = popmask.mask(lambda rows, rng: rng.normal(size=(rows, 2)), "x1")
    assert (list(shown(generator).column), len(generator.plot(["x2"]).axes)) == (["x1", "x2"], 1)


def test_numbers_have_three_significant_figures():
    numbers = 5.6e-17, -5.6e-17, 0.0123456, 999.7, 1234567.8, 20, None
    assert list(map(rounded, numbers)) == ["0", "0", "0.0123", "1,000", "1,234,568", "20", ""]
