"""Each column's group, and the list of valid analyses."""

import numpy as np
import pyarrow as pa
import pytest

from benchmarks import planted
from popmask.marking.build import build_marking
from popmask.methods.settings import Settings
from popmask.release.guidance import groups_of, guidance

PEOPLE = planted.people(np.random.default_rng(0), 300)[["sex", "age", "height", "weight"]].dropna()
TABLE = pa.Table.from_pandas(PEOPLE.assign(home=PEOPLE.index // 2, rent=PEOPLE.index // 2 % 30), preserve_index=False)
BMI = planted.BMI["bmi"]


def told(marking, disclose=True, **data):
    config = Settings(name="t", data={"source": "", **data}, marking=marking, publish={"disclose_marking": disclose})
    built = build_marking(TABLE, config.marking, config.data.weight, config.data.unit)
    return groups_of(built, config), guidance(built, config)


@pytest.mark.parametrize(
    ("variables", "marked", "height", "weight"),
    [
        ({}, ["weight"], "free", "marked"),
        ({"bmi": BMI, "height": "height"}, ["bmi"], "free", "altered"),
        ({"bmi": BMI, "tall": "height"}, ["tall"], "marked", "altered"),
        ({"bmi": BMI, "size": "height * weight"}, ["bmi"], "altered", "altered"),
        ({"bmi": BMI, "size": "height * weight"}, ["bmi", "size"], "marked", "marked"),
    ],
)
def test_a_column_that_is_computed_from_a_marked_formula_is_never_free(variables, marked, height, weight):
    groups, sentences = told({"variables": variables, "marked": marked})
    assert groups == dict.fromkeys(TABLE.column_names, "free") | {"height": height, "weight": weight}
    assert any("altered" in sentence for sentence in sentences) == (weight == "altered")


def test_the_sentences_name_the_formulas_strata_and_weight():
    marking = {"variables": {"bmi": BMI, "size": "height * weight"}, "marked": ["bmi"], "within": ["sex"]}
    free, marked, strata, across, altered = told(marking, weight="age")[1]
    assert free.startswith("Valid: any analysis of the free columns and size alone, weighted by age")
    assert marked.startswith("Valid: the distribution of bmi")
    assert strata == "Valid: comparing the marked variables between the strata of sex."
    assert across.startswith("Not valid: relating bmi to a free variable, beyond what follows from the strata.")
    assert altered.startswith("Not valid: any analysis of height or weight")
    assert altered.endswith("only to compute bmi and size.")


def test_a_units_variables_are_a_group_of_their_own():
    groups, sentences = told({"marked": ["rent", "weight"]}, unit="home")
    assert (groups["rent"], groups["weight"], groups["home"]) == ("marked 1", "marked 2", "free")
    assert "counted once for each home" in sentences[1]
    assert "or to one of another group" in sentences[3]


def test_what_is_said_of_a_secret_marking_does_not_depend_on_it():
    formula = {"variables": {"bmi": BMI, "height": "height"}, "marked": ["bmi"], "within": ["sex"]}
    groups, sentences = told(formula, disclose=False)
    assert (groups, sentences) == told({"groups": [["age"], ["rent"]]}, disclose=False)
    assert (groups, len(sentences)) == ({}, 3)
