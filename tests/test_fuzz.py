"""A valid file or formula is read rightly, and any other is read or refused plainly. Finds stand as examples."""

import csv
import io
import json
import operator
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import popmask
from benchmarks.fuzz import FILE_PIECES, FORMULA_PIECES, is_arithmetic, try_file, try_formula, whole_files
from popmask import InputError
from popmask.marking.condition import evaluate_condition
from popmask.marking.formula import parse_formula
from popmask.tables.read import read_file

FORMULAS = st.lists(st.sampled_from(FORMULA_PIECES), max_size=9).map(" ".join) | st.text(
    "ab`'() +-*/.,1e_[]\n\0", max_size=12
)
FILES = st.lists(st.sampled_from(FILE_PIECES), max_size=30).map(b"".join)


COLUMNS = {"a": [2.5, -3, np.nan], "b c": [4, 0, 7], "len (cm)": [0.5, 9, 1], "round": [1, 2, 3], "é": [-1, 0, 1]}
COLUMNS = {name: np.array(values, float) for name, values in COLUMNS.items()}
TOWNS = ["b c", "it's", None]
UNARY = [
    "floor",
    "ceil",
    "abs",
    "sqrt",
    "cbrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "sin",
    "cos",
    "tan",
    "tanh",
    "asin",
    "acos",
    "atan",
    "round",
]
BINARY = {"min": np.minimum, "max": np.maximum, "atan2": np.arctan2, "hypot": np.hypot}
SIGNS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "**": np.power,
    "%": np.mod,
}
COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@st.composite
def formulas(draw, depth=3):
    """A formula of the documented language, and its value in each row."""
    form = draw(st.sampled_from(["column", "number", *["sign", "operator", "unary", "binary"] * depth]))
    if form == "column":
        name = draw(st.sampled_from(list(COLUMNS)))
        return draw(st.sampled_from([name, f"`{name}`"])), COLUMNS[name]
    if form == "number":
        text = draw(st.sampled_from(["pi", "0", "2", "0.5", ".5", "3.", "1e3", "1E-2"]))
        return text, np.full(3, np.pi if text == "pi" else float(text))
    (x, xs), (y, ys) = draw(formulas(depth - 1)), draw(formulas(depth - 1))
    with np.errstate(all="ignore"):
        if form == "sign":
            return f"-({x})", -xs
        if form == "operator":
            sign, space = draw(st.sampled_from(list(SIGNS))), draw(st.sampled_from(["", " ", "\n"]))
            return f"({x}){space}{sign}{space}({y})", SIGNS[sign](xs, ys)
        if form == "unary":
            name = draw(st.sampled_from(UNARY))
            return f"{name}({x})", getattr(np, name)(xs)
        name = draw(st.sampled_from(list(BINARY)))
        return f"{name}({x}, {y})", BINARY[name](xs, ys)


@st.composite
def conditions(draw, depth=2):
    """A condition and its truth in each row, where a half is unknown."""
    form = draw(st.sampled_from(["comparison", "missing", "among", *["not", "and", "or"] * depth]))
    if form == "comparison":
        (x, xs), (y, ys), sign = draw(formulas(1)), draw(formulas(1)), draw(st.sampled_from(list(COMPARISONS)))
        return f"{x} {sign} {y}", np.where(np.isnan(xs) | np.isnan(ys), 0.5, COMPARISONS[sign](xs, ys))
    if form == "missing":
        name = draw(st.sampled_from(list(COLUMNS)))
        return f"missing(`{name}`)", np.isnan(COLUMNS[name]).astype(float)
    if form == "among":
        listed = draw(st.lists(st.sampled_from(["b c", "it's", "`a`", "and"]), min_size=1))
        return f"town in {json.dumps(listed)}", np.array([0.5 if town is None else town in listed for town in TOWNS])
    (x, xs), (y, ys) = draw(conditions(depth - 1)), draw(conditions(depth - 1))
    if form == "not":
        return f"not ({x})", 1 - xs
    return f"({x}) {form} ({y})", (np.minimum if form == "and" else np.maximum)(xs, ys)


@settings(max_examples=100)
@given(formulas())
def test_a_valid_formula_gives_its_value(formula):
    text, expected = formula
    np.testing.assert_allclose(np.broadcast_to(parse_formula(text, COLUMNS, "key")(COLUMNS), 3), expected, rtol=1e-9)


@settings(max_examples=100)
@given(conditions())
def test_a_valid_condition_gives_its_truth(condition):
    text, expected = condition
    table = pa.table({name: pa.array(values, from_pandas=True) for name, values in COLUMNS.items()} | {"town": TOWNS})
    assert evaluate_condition(text, table, "key").to_pylist() == [None if own == 0.5 else own for own in expected]


RECORDS = st.fixed_dictionaries(
    {
        "first name": st.sampled_from(["Zoë", "a, b", "a;b", 'say "no"', "two\nlines", "NA", "a|b"]).map("{} x".format),
        "age": st.integers(-5, 10**12),
        "share": st.none() | st.integers(-4000, 4000).map(lambda count: count / 16 + 1 / 32),
        "owner": st.booleans(),
    }
)


@settings(max_examples=100)
@given(
    st.lists(RECORDS, min_size=2, max_size=6),
    st.sampled_from([",", ";", "\t", "|", "json"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_a_valid_file_gives_its_records(records, separator, ending, quoting, encoding):
    text = io.StringIO(newline="")
    if separator == "json":
        text.writelines(json.dumps(record, ensure_ascii=False) + ending for record in records)
    else:
        writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
        writer.writerows([records[0].keys(), *([record[key] for key in records[0]] for record in records)])
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "table").write_bytes(text.getvalue().encode(encoding))
        frame = popmask.read_table(path)
    assert frame.astype(object).where(frame.notna(), None).to_dict("records") == records


def test_the_files_that_the_fuzzer_damages_are_valid(tmp_path):
    for content in whole_files(tmp_path):
        try_file(content, tmp_path / "table", is_whole=True)


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("- a ** log( 1 // `b c` )", True),
        ("( pi ) - - 0", True),
        ("a ( 1 )", False),
        ("a * * 1", False),
        ("a +", False),
    ],
)
def test_the_fuzzer_knows_arithmetic(text, is_valid):
    assert is_arithmetic(text) == is_valid


@settings(max_examples=300)
@given(FORMULAS)
@example("a + 1 < log( pi )")
@example("-" * 1999 + "a")
@example("(" * 999 + "a" + ")" * 999)
@example("t != '\\ud800'")
@example("9 ** 9 ** 9 ** 9 > a")
def test_any_text_gives_a_value_for_each_row_or_is_invalid_and_plainly_refused(text):
    try_formula(text)


@given(FILES)
@example(b"a,b\n1,11\n1,1")
@example(b"a,b\n1," + b" " * 500_000 + b"x y" + b" " * 500_000 + b"z\n")
@example(b'{"a":' + b"[" * 100_000)
def test_any_bytes_give_a_table_or_are_invalid_and_plainly_refused(content):
    with tempfile.TemporaryDirectory() as folder:
        try_file(content, Path(folder) / "table")


def test_a_column_whose_name_is_lost(tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"abc": [1.0], "d": [2.0]}), str(path := tmp_path / "table"))
    path.write_bytes(path.read_bytes().replace(b"ABC ", b"\0\0\0\0"))
    with pytest.raises(InputError, match="a column has no name"):
        read_file(path)


def test_a_file_that_crashes_its_parser(tmp_path):
    whole_files(tmp_path)
    content = bytearray((path := tmp_path / "sav").read_bytes())
    content[content.index(b"HEIGHT  ") - 20] = 0xBA  # the width of a text, where there is a number
    path.write_bytes(content)
    with pytest.raises(InputError, match="not a whole SPSS file"):
        read_file(path)
