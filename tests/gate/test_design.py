"""A survey weight or a household that was not named stops the masking, and an ordinary column does not."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import popmask
from benchmarks.surveys import made_up
from popmask import RefusedError
from popmask.metrics.roles import weight_columns
from tests.gate.test_disclosure import following_remedies
from tests.samples import same_rows


@pytest.mark.parametrize(
    "name", ["PWGTP", "WTMEC2YR", "fnlwgt", "rb050", "perwt", "final_weight", "weight", "wt", "_LLCPWT"]
)
def test_a_survey_weight_is_known(rng, name):
    table = {name: rng.lognormal(7, 0.7, 500).round(), "height": rng.normal(170, 9, 500)}
    assert weight_columns(pa.table(table)) == [name]


@pytest.mark.parametrize(
    "columns",
    [
        lambda rng: {"weight": rng.normal(75, 14, 500)},
        lambda rng: {"BMXWT": rng.uniform(3, 150, 500), "BMXHT": rng.uniform(50, 200, 500)},
        lambda rng: {"bwt": rng.normal(3300, 550, 500).round()},
        lambda rng: {"net_weight_kg": rng.lognormal(2, 1, 500)},
        lambda rng: {"overweight": rng.integers(2, size=500)},
        lambda rng: {"sampling_weight": np.full(500, 100)},
    ],
)
def test_what_is_no_survey_weight(rng, columns):
    assert weight_columns(pa.table(columns(rng))) == []


def test_the_refusal_has_the_keywords_that_settle_it(rng):
    frame = made_up(rng, 900).rename(columns={"factor": "pwgt"}).assign(hhid=np.arange(900) // 3)
    frame = frame.assign(**{f"pwgt{number}": frame.pwgt * rng.choice([0.5, 1.5], 900) for number in range(1, 13)})
    with pytest.raises(RefusedError, match=r"weight='pwgt'.*keep=\['pwgt'\].*unit='hhid'"):
        popmask.mask(frame, ["income"])
    masked = popmask.mask(frame, ["income"], weight="pwgt", unit="hhid")
    assert same_rows(masked.drop(columns=["income", "hhid"]), frame.drop(columns=["income", "hhid"]))
    assert len(popmask.mask(frame, ["income"], keep=["pwgt", "hhid"])) == 900
    assert popmask.check(frame, masked, ["income"], unit="hhid")["design"].status == "failed"


def test_a_households_value_that_is_a_sum_over_its_members_is_refused(rng):
    frame = pd.DataFrame({"home": rng.integers(500, size=1200), "age": rng.integers(90, size=1200)})
    frame = frame.assign(
        **{name: rng.lognormal(9, 1, 1200).round() * (rng.random(1200) < 0.4) for name in ("wage", "pension")}
    )
    frame["scale"] = 0.5 + 0.5 * frame.groupby("home").age.transform("size")
    frame["income"] = frame.eval("wage + pension").groupby(frame.home).transform("sum") / frame.scale
    refusals, keywords = following_remedies(partial(popmask.mask, frame, unit="home"), marked=["income"])
    assert "'income' can be recomputed" in refusals[0]
    assert set(keywords["identifiers"]) >= {"wage", "pension"}


def test_a_line_through_a_heap_of_zeros_is_no_formula(public_table):
    """Households with no child get no family allowance, and their size and scale tell who they are."""
    frame = popmask.read_table(public_table("eusilc.csv.gz")).query("db030 <= 1500")
    masked = popmask.mask(frame[["db030", "hsize", "eqSS", "age", "hy050n"]], ["hy050n"], unit="db030", seed=0)
    assert len(masked) == len(frame)
