"""The holder's analyses: what is refused, what is said to be meant, and what a run stores and shows."""

import re

import numpy as np
import pyarrow as pa
import pytest

from popmask.core.errors import InputError
from popmask.evaluation.analysis_results import Compared, Estimate, Result
from popmask.evaluation.intent import meant_change
from popmask.marking.build import build_marking
from popmask.marking.spec import MarkingSpec
from popmask.release.analyses import analysed
from popmask.release.candidates import generate, workspace_of
from popmask.release.preparation import validate
from popmask.release.request import request_of
from popmask.tables.parts import Parts
from tests.released.digests import CONFIGS, MARKED, ROWS, ingested

MEAN = {"analyses": [{"mean": "age"}]}


def asking(*analyses, **keys):
    return MARKED | {"analyses": list(analyses)} | keys


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (asking({"mean": "age"}, {"mean": "hieght"}), "entry 2: there is no column 'hieght'. Did you mean 'height'"),
        (asking({"mean": "id"}), "'id' is among data.identifiers"),
        (asking({"mean": "age", "where": "id > 3"}), "'id' is among data.identifiers"),
        (asking({"mean": "age", "by": "sex"}, data={"columns": ["age", "weight"]}), "'sex' is not among data.columns"),
        (asking({"table": "home"}, data={"unit": "home"}), "'home' is data.unit"),
        (CONFIGS["formulas"] | {"analyses": [{"mean": "bmi"}]}, "'bmi' is a variable of the marking"),
        (
            {"methods": [{"method": "pass", "private": "sex", "useful": "region"}], "analyses": [{"table": "sex"}]},
            "that pass releases",
        ),
        (asking({"median": "sex"}), r"'sex' is a category, and median takes a number.*\{table: \[sex\]\}"),
        (asking({"table": "sex", "by": "SEX"}), "names 'sex' twice"),
        (asking({"mean": "age", "where": "age > 200"}), "no row meets its where"),
        (asking({"mean": "age", "where": "sex > 2"}), "entry 1, where: 'sex' holds text"),
        (asking({"table": "height", "by": "region"}), "over 300 estimates, for the many values of 'height'"),
        (asking({"regression": "region ~ age"}), "'region' has over two categories"),
        (asking({"regression": "age ~ sex", "where": "sex == 'male'"}), "'sex' has only one value"),
        (asking({"regression": "age ~ region + C(home)"}), "cannot be fitted"),
        (asking({"regression": "age"}), "OUTCOME ~ COLUMN"),
        (asking({"regression": "age ~ sex * height"}), "OUTCOME ~ COLUMN"),
        (asking({"mean": "age", "total": "age"}), "each entry takes one of"),
        (asking({"quantiles": "age", "at": [10, 90]}), "between 0 and 1"),
        (asking({"mean": "age", "at": 0.5}), "at goes with quantiles"),
        (asking({"meen": "age"}), "Did you mean 'mean'"),
        (MARKED | MEAN | {"design": {"psu": "id"}}, "design.psu: 'id' is among data.identifiers"),
        (MARKED | MEAN | {"design": {"strata": "home", "psu": "region"}}, "only one value in each stratum"),
        (MARKED | MEAN | {"design": {"psu": "region"}, "data": {"missing": ["east"]}}, "missing in 40 row"),
        (MARKED | {"design": {"psu": "home"}}, "design gives the intervals of analyses"),
        (CONFIGS["cell keys"] | MEAN, "analyses are made from records"),
    ],
)
def test_a_bad_analysis_is_refused_before_any_method_runs(tmp_path, keys, message):
    with pytest.raises(InputError, match=message) as refusal:
        validate(ingested(tmp_path, keys))
    assert not re.search("male|east|200", str(refusal.value))


def test_analyses_change_neither_the_request_nor_the_rows(tmp_path):
    made = []
    for keys in MARKED, asking({"mean": "age"}, design={"strata": "region"}):
        generate(run := ingested(tmp_path, keys), "swap")
        made.append((request_of(run), run.streams().secret, run.candidate("swap").table()))
    assert made[0] == made[1]


BMI = {"variables": {"bmi": "weight / height ** 2", "tall": "height"}, "marked": ["bmi"]}


@pytest.mark.parametrize(
    ("spec", "columns", "why"),
    [
        ({"marked": ["weight", "height"]}, ["weight", "height"], None),
        ({"marked": ["weight"]}, ["age", "sex"], None),
        ({"marked": ["weight"]}, ["weight", "sex"], "crosses"),
        ({"marked": ["weight"], "groups": [["height"]]}, ["weight", "height"], "crosses"),
        ({"marked": ["weight"], "within": ["sex"]}, ["weight", "sex"], None),
        ({"marked": ["weight"], "within": ["sex"]}, ["weight", "sex", "age"], "crosses"),
        (BMI, ["weight"], "computes 'weight' anew"),
        (BMI, ["height", "age"], None),
        (BMI | {"marked": ["tall"]}, ["height", "age"], "crosses"),
        ({"marked": ["region"]}, ["region"], "size of each 'home'"),
    ],
)
def test_a_change_is_meant_only_where_masking_cuts_a_link(spec, columns, why):
    marking = build_marking(pa.Table.from_pandas(ROWS.drop(columns="id")), MarkingSpec(**spec), None, "home")
    found = meant_change(marking, columns)
    assert found is None if why is None else why in found


def compared(folder, rows, *analyses):
    workspace = workspace_of(ingested(folder, asking(*analyses)))
    return analysed(workspace.config, workspace.reference, Parts.of(pa.Table.from_pandas(rows), 50))


def test_a_larger_release_has_the_sources_totals_and_intervals(tmp_path):
    found = compared(tmp_path, ROWS.loc[ROWS.index.repeat(5)], {"total": "age"}, {"table": "region"})
    for estimate in (estimate for result in found.results for estimate in result.estimates):
        assert (estimate.release.value, estimate.release.rows) == (pytest.approx(estimate.source.value), 600)
        assert estimate.overlap > 0.99
    assert sum("widened" in note or "scaled" in note for note in found.notes) == 2


def test_a_release_that_recodes_a_column_says_what_it_cannot_give(tmp_path):
    rows = ROWS.assign(age=np.where(ROWS.age < 40, "young", "old"), region=ROWS.region.replace("east", "west"))
    mean, shares = compared(tmp_path, rows, {"mean": "age"}, {"table": "region"}).results
    assert "turned 'age' into text" in mean.remark
    assert (mean.estimates[0].source.value, mean.estimates[0].release.value) == (pytest.approx(ROWS.age.mean()), None)
    assert [(own.term, round(3 * own.source.value), round(3 * own.release.value)) for own in shares.estimates] == [
        ("region = east", 1, 0),
        ("region = north", 1, 1),
        ("region = south", 1, 1),
        ("region = west", 0, 1),
    ]
    assert [line.is_amiss for line in shares.blocks[0][1]] == [True, False, False, True]


@pytest.mark.parametrize(
    ("statistic", "value", "margin", "unit", "shown", "change"),
    [
        ("mean", 65_512.34, 2412.0, "", ("65,500", "63,100 to 67,900"), "+1.0%"),
        ("total", 25_987_654_321, 1.55e9, "millions", ("26,000", "24,400 to 27,500"), "+1.0%"),
        ("table", 0.25512, 0.013, "percent", ("25.5", "24.2 to 26.8"), "+0.3"),
        ("regression", -0.0097862, 0.0045, "", ("-0.0098", "-0.0143 to -0.0053"), "-0.0001"),
        ("median", 0, 0, "", ("0", "0 to 0"), "0"),
    ],
)
def test_figures_are_rounded_by_their_margin_of_error(statistic, value, margin, unit, shown, change):
    source, release = (Estimate(value=own, low=own - margin, high=own + margin) for own in (value, value * 1.01))
    estimates = [Compared(source=source, release=release)]
    result = Result(title="", statistic=statistic, is_change_meant=False, intent="", estimates=estimates)
    ((_, (line,)),) = result.blocks
    assert (result.unit[0], line.source, line.change) == (unit, shown, change)
