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

from popmask.core.charts import BLUE, STATUS_COLOURS
from popmask.gate.verdict import Check, Verdict
from popmask.methods.tabulation.pictures import map_of
from popmask.release import pictures
from popmask.release.record import CandidateRecord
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


def candidate(label, error, leak):
    verdict = Verdict.of([Check(name="independence", status="passed", summary="", effect=leak, tolerance=0.1)])
    return CandidateRecord(label=label, method="swap", error=error, verdict=verdict, publishable=True)


def chart(subject="a"):
    series = Series("s", BLUE, [1, 2], [0.5, 9], [(0.4, 0.6), (-1, 10)])
    return line_chart("Leak", [series], subject, xlim=(0, 3), ylim=(0, 1))[2]


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        *((name, name) for name in ('"><script>&', r"$\frac{$ to $5", "東京 Москва مصر")),
        ("a\nb\x7fc", "a b c"),
        ("start" + "-" * 200 + "end", "start---…----end"),
    ],
)
def test_names_are_plain_text_and_raise_no_warning(name, shown):
    with warnings.catch_warnings(action="error"):
        assert shown in texts(pictures.leak_map([candidate(name, 0.1, 0)]))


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


def test_a_profile_shows_a_link_as_bars_that_differ_and_none_as_bars_that_are_alike():
    halves = np.repeat(["a", "b"], 200)
    encoder, source = encoded({"x": halves, "y": np.repeat([1.0, 2.0], 200)})
    masked = encoder.encode(pa.table({"x": halves, "y": np.tile([1.0, 2.0, 2.0, None], 100).tolist()}))
    drawn = pictures.profile(encoder, [source, masked], pictures.Link("y", "x", []), None)
    before, after = ({title: shares.tolist() for title, shares in panel} for panel in drawn.panels)
    assert [label for label, _ in drawn.key] == ["1", "2", "(missing)"]
    assert before == {"a": [1, 0, 0], "b": [0, 1, 0]}
    assert after["a"] == after["b"] == [0.25, 0.5, 0.25]


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0] * 95 + [*range(1, 6)], ["under 1", "from 1"]),
        (np.linspace(52.21, 52.26, 100), ["under 52.22", "from 52.22", "from 52.23", "from 52.24", "from 52.25"]),
        ([np.nan] * 100, ["0", "(missing)"]),
    ],
)
def test_a_profiles_bands_are_never_one_and_their_labels_differ(values, labels):
    encoder, table = encoded({"x": [1, 2] * 50, "y": values})
    assert [label for label, _ in pictures.profile(encoder, [table], pictures.Link("y", "x", []), None).key] == labels


def test_the_leak_map_shows_the_limit_and_the_source_beside_a_lone_candidate():
    drawn = pictures.leak_map([candidate("swap", 0.00002, 0)])
    assert {"swap", "the gate's limit", "no better than the source", "0.00002"} <= set(texts(drawn))
    assert pictures.leak_map([CandidateRecord(label="cart", method="cart", error=0.1)]) == ""


def test_a_map_has_north_at_the_top_and_marks_unsafe_squares():
    drawn = map_of("<b>", SQUARES, SQUARES, 10)
    (unsafe,), (safe,) = shapes(drawn, "#e8935a"), shapes(drawn, BLUE)
    assert [*unsafe.min(axis=0), *unsafe.max(axis=0), *safe.min(axis=0), *safe.max(axis=0)] == [0, 2, 1, 3, 1, 0, 3, 2]
    assert "&lt;b&gt; <span>darkest: 10 in" in drawn
    assert len({drawn, map_of("<b>", SQUARES, SQUARES, 10), map_of("<b>", SQUARES, SQUARES)}) == 2
    assert not shapes(map_of("None", SQUARES[:0], SQUARES), BLUE)


def test_the_risk_map_names_its_points_and_what_it_cannot_place():
    class Evaluation(dict):
        value_of = dict.get

    def evaluated(label, loss):
        evaluation = Evaluation(membership=SimpleNamespace(value=0.1, low=0, high=0.2), marginal_error=loss)
        return SimpleNamespace(label=label, evaluation=evaluation, status="passed", publishable=True)

    drawn, absent = pictures.risk_map([evaluated("a", 0), evaluated("b", 0), evaluated("c", None)], 0.2)
    assert {"a", "b", "the limit for synthesizers"} <= set(texts(drawn))
    assert absent == ["c"]
    assert pictures.risk_map([evaluated("c", None)], 0.2) == ("", ["c"])


def test_the_verdict_grid_colours_each_status():
    drawn = pictures.verdict_grid({"source": {"identifiers": "passed"}, "swap": {"rare_labels": "failed"}}, "swap")
    assert {"★ swap", "rare labels", "passed", "failed"} <= set(texts(drawn))
    (passed,), (failed,) = (shapes(drawn, STATUS_COLOURS[status]) for status in ("passed", "failed"))
    assert (passed.max(axis=0) < failed.min(axis=0)).all()
