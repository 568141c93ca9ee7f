import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from popmask.core.charts import BLUE, RED, STATUS_COLOURS
from popmask.methods.tabulation.pictures import map_of
from popmask.release import pictures
from popmask.study.report import Series, line_chart
from popmask.tables.encode import Encoder

SQUARES = pd.DataFrame({"x": [5, 6], "y": [7, 8], "side": [1, 2], "count": [1, 40], "support": [1, 40]})


def elements(picture, tag):
    return ElementTree.fromstring(picture).findall(f".//{{*}}{tag}")


def texts(picture):
    return [text.text for text in elements(picture, "text")]


def shapes(picture, colour):
    """The corners of each path of that colour. The second coordinate runs down."""
    paths = [path.get("d") for path in elements(picture, "path") if colour in path.get("style", "")]
    return [np.array(re.findall(r"-?[\d.]+", path), float).reshape(-1, 2) for path in paths]


def encoded(columns):
    encoder = Encoder(table := pa.table(columns))
    return encoder, encoder.encode(table)


def lift(name="x"):
    halves = np.repeat([0.0, 1.0], 200)
    return pictures.lift_grid("source", encoded({name: halves, "y": halves})[1], pictures.Link("y", name, []))


def chart(subject="a"):
    series = Series("s", BLUE, [1, 2], [0.5, 9], [(0.4, 0.6), (-1, 10)])
    return line_chart("Leak", [series], subject, xlim=(0, 3), ylim=(0, 1))[2]


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        *((name, name) for name in ('"><script>&', r"$\frac{$ to $5", "東京 Москва القاهرة")),
        ("a\nb\x7fc", "a b c"),
        ("start" + "-" * 200 + "end", "start" + "-" * 10 + "…" + "-" * 11 + "end"),
    ],
)
def test_names_are_plain_text_and_raise_no_warning(name, shown):
    with warnings.catch_warnings(action="error"):
        assert texts(lift(name)) == [shown, "y"]


def test_a_chart_is_the_same_in_any_thread_whatever_the_users_settings():
    expected = chart()
    with mpl.rc_context({"text.usetex": True, "lines.linewidth": 9, "svg.fonttype": "path"}):
        settings = mpl.rcParams.copy()
        with ThreadPoolExecutor(3) as pool:
            assert set(pool.map(chart, "aaa")) == {expected}
        assert dict.items(mpl.rcParams) == dict.items(settings)
    assert not elements(expected, "metadata")


def test_charts_share_no_ids_and_keep_their_lines_inside():
    first, second = (set(re.findall(' id="(.*?)"', chart(subject))) for subject in "ab")
    assert first
    assert first.isdisjoint(second)
    heights = np.concatenate(shapes(chart(), BLUE)[:1] + shapes(chart(), BLUE)[-2:])[:, 1]
    assert 0 < heights.min() < heights.max() < 266


def test_importing_the_pictures_does_not_load_matplotlib():
    code = "import sys, popmask.core.charts, popmask.study.report; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_histogram_has_its_shares_and_its_ends(monkeypatch):
    monkeypatch.setattr(pictures, "_DRAWN_COLUMNS", 3)
    encoder, table = encoded({"n": [1, 1, 1, 2], "s": list("abbb"), "empty": [np.nan] * 4, "beyond": [1, 2, 3, 4]})
    number, text, empty, beyond = pictures.histograms(encoder, [table], None)
    (outline,) = shapes(number.svg, BLUE)
    base, low, high = np.unique(outline[:, 1])[::-1]
    assert (base - high) / (base - low) == pytest.approx(3)
    assert texts(number.svg) == ["1", "2"]
    assert (text.levels, text.shares[0].tolist()) == (["b", "a"], [0.75, 0.25])
    assert text.svg == empty.svg == beyond.svg == ""


def test_a_rising_link_is_blue_at_the_upper_left():
    upper_left, lower_right = sorted(cell.mean(axis=0).tolist() for cell in shapes(lift(), BLUE))
    assert upper_left[1] < lower_right[1]
    assert not shapes(lift(), RED)  # twice as common is short of the scale's end


def test_a_map_has_north_at_the_top_and_marks_unsafe_squares():
    drawn = map_of("<b>", SQUARES, SQUARES, 10)
    (unsafe,), (safe,) = shapes(drawn, "#e8935a"), shapes(drawn, BLUE)
    assert [*unsafe.min(axis=0), *unsafe.max(axis=0), *safe.min(axis=0), *safe.max(axis=0)] == [0, 2, 1, 3, 1, 0, 3, 2]
    assert "&lt;b&gt; <span>darkest: 10 in" in drawn
    assert len({drawn, map_of("<b>", SQUARES, SQUARES, 10), map_of("<b>", SQUARES, SQUARES)}) == 2
    assert not shapes(map_of("None", SQUARES[:0], SQUARES), BLUE)


def test_the_risk_map_parts_labels_and_names_what_it_cannot_place():
    class Evaluation(dict):
        value_of = dict.get

    def candidate(label, loss):
        evaluation = Evaluation(membership=SimpleNamespace(value=0.1, low=0, high=0.2), marginal_error=loss)
        return SimpleNamespace(label=label, evaluation=evaluation, status="passed", publishable=True)

    drawn, absent = pictures.risk_map([candidate("a", 0), candidate("b", 0), candidate("c", None)], 0.2)
    heights = {text.text: float(text.get("y")) for text in elements(drawn, "text") if text.get("y")}
    assert heights["a"] - heights["b"] > 10
    assert "the limit for synthesizers" in heights
    assert absent == ["c"]
    assert pictures.risk_map([candidate("c", None)], 0.2) == ("", ["c"])


def test_the_verdict_grid_colours_each_status():
    drawn = pictures.verdict_grid({"source": {"identifiers": "passed"}, "swap": {"rare_labels": "failed"}}, "swap")
    assert {"★ swap", "rare labels", "passed", "failed"} <= set(texts(drawn))
    (passed,), (failed,) = (shapes(drawn, STATUS_COLOURS[status]) for status in ("passed", "failed"))
    assert (passed.max(axis=0) < failed.min(axis=0)).all()
