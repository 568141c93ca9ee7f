"""Codes among the amounts of a Stata or SPSS file."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import popmask
from popmask.methods.settings import DataConfig
from popmask.release.inputs import load_companion, load_holdout, read_source
from popmask.release.staging import write_data
from popmask.tables.conform import conform
from popmask.tables.formats.statistical import read_here
from popmask.tables.kinds import Kind
from popmask.tables.parts import Parts

CODES = {998: "Don't know", 999: "Refused"}
REASON = "hours_missing_reason"


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    monkeypatch.setattr("popmask.tables.read.read_statistical", read_here)


@pytest.fixture
def save(tmp_path):
    def save(columns, labels, form="sav", name="in", **options):
        path = str(tmp_path / f"{name}.{form}")
        getattr(pyreadstat, f"write_{form}")(pd.DataFrame(columns), path, variable_value_labels=labels, **options)
        return path

    return save


@pytest.fixture
def survey(save, rng):
    hours = np.r_[rng.integers(10, 60, 340), [998] * 30, [999] * 20, [np.nan] * 10]
    return save({"hours": rng.permutation(hours), "age": rng.integers(18, 65, 400)}, {"hours": CODES})


def released(path, form, folder):
    """The cells and dictionary of a release that holds the source as it is, once that has been read back alike."""
    source = read_source(data := DataConfig(source=path), None)
    labels = {name: own.only(own.used_in(source.table[name])) for name, own in source.labels.items()}
    write_data(form, Parts.of(source.table), labels, out := folder / f"out.{form}")
    assert conform(load_companion(str(out), data, source.table, is_release=True), source.table, "") == source.table
    return getattr(pyreadstat, f"read_{form}")(str(out), user_missing=True, output_format="dict")


@pytest.mark.parametrize("form", ["dta", "sav"])
def test_labels_and_codes_come_in_and_go_out(form, save, tmp_path):
    columns = {"sex": [1, 2, 2, 1, 1], "hours": [40.5, 998, 999, None, 12]}
    labels = {"sex": {1: "male", 2: "female"}, "hours": CODES}
    unused = {name: own | {997: "SECRET"} for name, own in labels.items()}
    frame = popmask.read_table(path := save(columns, unused, form, column_labels=["Sex", "Hours"]))
    assert frame.sex.tolist() == ["male", "female", "female", "male", "male"]
    assert (frame.hours.mean(), frame[REASON].fillna("").tolist()) == (26.25, ["", "Don't know", "Refused", "", ""])
    assert popmask.read_table(path, labels=False).sex.tolist() == columns["sex"]
    assert popmask.read_table(path, missing=[1]).sex.isna().sum() == 3

    cells, described = released(path, form, tmp_path)
    assert (cells, described.variable_value_labels, described.column_labels) == (columns, labels, ["Sex", "Hours"])


@pytest.mark.parametrize(
    ("form", "codes", "key", "declared"),
    [
        ("sav", [8, 9], "missing_ranges", [{"lo": 8, "hi": 8}, {"lo": 9, "hi": 9}]),
        ("dta", ["a", "b"], None, ["a", "b"]),
    ],
)
def test_codes_that_the_file_declares_as_missing_stay_distinct(form, codes, key, declared, save, tmp_path):
    key = key or "missing_user_values"
    columns = {"hours": [40.0, *codes, None], "union": [1.0, *codes, None]}
    labels = {"hours": {codes[0]: "Unsure"}, "union": {1: "yes", codes[0]: "Unsure"}}
    path = save(columns, labels, form, **{key: dict.fromkeys(columns, codes)})
    frame, bare = popmask.read_table(path), {"sav": "9", "dta": ".b"}[form]
    assert frame[[REASON, "union"]].fillna("").to_dict("list") == {
        REASON: ["", "Unsure", bare, ""],
        "union": ["yes", "Unsure", bare, ""],
    }
    cells, described = released(path, form, tmp_path)
    assert (cells, described.variable_value_labels) == (columns, labels)
    assert getattr(described, key) == dict.fromkeys(columns, declared)
    assert read_source(DataConfig(source=path), None).stored["hours"].to_pylist() == [40, None, None, None]


def test_reasons_that_a_format_cannot_code_keep_their_column(save, tmp_path):
    path = save({"hours": [40.0, "a"]}, {"hours": {"a": "Unsure"}}, "dta", missing_user_values={"hours": ["a"]})
    assert released(path, "sav", tmp_path)[0] == {"hours": [40, None], REASON: ["", "Unsure"]}


@pytest.mark.parametrize(
    ("values", "labels", "codes"),
    [
        (range(11), {0: "Left", 10: "Right", 88: "Weiß nicht"}, [88]),
        (range(1, 8), {1: "Low", 4: "Middle", 7: "High", 8: "Don't know", 9: "Ne sait pas"}, [8, 9]),
        (range(8), {8: "Weiß nicht"}, [8]),
        (range(-3, 4), {-3: "Against", 3: "For"}, []),
        (range(18, 98), {97: "97 or older", 98: "98. Keine Angabe"}, [98]),
        (
            range(0, 5000, 50),
            {0: "None", -1: "Trifft nicht zu", 999: "Verweigert", 20_000: "Varies"},
            [-1, 999, 20_000],
        ),
    ],
)
def test_a_label_on_a_point_of_the_scale_is_no_code(values, labels, codes, save):
    column = sorted({*values, *labels})
    frame = popmask.read_table(save({"hours": column}, {"hours": labels}))
    assert [value for value, read in zip(column, frame.hours, strict=True) if pd.isna(read)] == codes


def test_a_category_may_lack_a_label_or_use_one_twice(save, tmp_path):
    path = save(columns := {"job": [1, 2, 3, 4]}, {"job": {1: "cook", 2: "other", 3: "other"}})
    assert popmask.read_table(path).job.tolist() == ["cook", "other (2)", "other (3)", "4"]
    assert released(path, "sav", tmp_path)[0] == columns


def test_the_keys_that_change_it(survey):
    assert list(popmask.read_table(survey, missing=[998, "Refused"])) == ["hours", "age"]
    assert popmask.read_table(survey, types={"hours": "number"}).hours.max() < 60
    assert (popmask.read_table(survey, types={"hours": "category"}).hours == "Refused").sum() == 20
    assert popmask.read_table(survey, types={"hours": "integer"}, labels=False).hours.max() == 999
    assert read_source(DataConfig(source=survey, columns=["hours"]), None).table.column_names == ["hours", REASON]
    assert read_source(DataConfig(source=survey, identifiers=["hours"]), None).table.column_names == ["age"]
    assert read_source(DataConfig(source=survey, where=f"{REASON} == 'Refused'"), None).table.num_rows == 20


def test_no_method_takes_a_code_for_an_amount(survey):
    frame = popmask.read_table(survey)
    altered = [popmask.protect(frame, method, seed=1) for method in ("noise", "microaggregation")]
    for rows in altered:
        assert rows[REASON].equals(frame[REASON])
        assert rows.hours.isna().equals(frame.hours.isna())
    for rows in [*altered, popmask.synthesize(frame, seed=1).sample(400)]:
        assert (rows.hours.max() < 90, set(rows[REASON].dropna())) == (True, set(CODES.values()))


@pytest.mark.parametrize("unit", [None, "home"])
def test_reasons_are_masked_with_their_amounts(survey, unit):
    frame = popmask.read_table(survey)
    frame["home"] = np.where(frame[REASON].notna(), frame.index + 1000, frame.index // 3)  # so none varies in a home
    masked = popmask.mask(frame if unit else frame.drop(columns="home"), ["hours"], unit=unit, seed=1)
    assert masked[REASON][masked.hours.isna()].value_counts().to_dict() == {"Don't know": 30, "Refused": 20}


def test_amounts_that_words_make_text_are_not_passed_over_by_noise(survey):
    frame = popmask.read_table(survey, types={"hours": "category"})
    with pytest.raises(popmask.InputError, match=r"would leave 'hours' as it is.*data\.missing"):
        popmask.protect(frame, "noise")
    assert popmask.protect(frame, "noise", columns=["age"]).hours.equals(frame.hours)


def test_codes_are_gaps_where_no_row_may_decide_on_another(survey):
    table = read_source(DataConfig(source=survey), None, {"hours": Kind.INTEGER}).table
    assert (table.column_names, table["hours"].null_count) == (["hours", "age"], 60)


def test_a_hold_out_in_which_no_code_occurs_has_the_same_columns(survey, save):
    source = read_source(data := DataConfig(source=survey), None).table
    held_out = load_holdout(save({"hours": [20, 30], "age": [40, 50]}, {"hours": CODES}, name="rest"), data, source)
    assert conform(held_out, source, "")[REASON].to_pylist() == [None, None]
