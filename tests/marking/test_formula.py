import datetime

import numpy as np
import pyarrow as pa
import pytest

from popmask import InputError
from popmask.marking.condition import columns_in, evaluate_condition
from popmask.marking.formula import parse_formula

VALUES = {name: np.array([value]) for name, value in [("a", 2.0), ("b", 8.0), ("body mass", 3.0), ("len (cm)", 5.0)]}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("b / a ** 2 - -1", 3),
        ("log2(b) * sqrt(a * b)", 12),
        ("`body mass` * `len (cm)`", 15),
        ("body mass * len (cm) + a", 17),
        ("cos(pi) * a", -2),
        ("a * 9 ** 9 ** 9", np.inf),
        ("floor(-b / 3) + 10 * ceil(b / 3)", 27),
        ("round(b / 3) + round(b / 3, 2) + round(b, -1) + round(a + 0.5)", 17.67),
        ("min(b, 5, a) + 10 * max(a, 3)", 32),
        ("b // 3 + -b // 3", -1),
    ],
)
def test_arithmetic(text, value):
    assert parse_formula(text, VALUES, "key")(VALUES) == pytest.approx([value])


@pytest.mark.parametrize(
    "text",
    [
        "__import__('pathlib').Path('{}').touch()",
        "open('{}', 'w')",
        "a.__class__",
        "(lambda: a)()",
        "[x for x in (a,)][0]",
        "(c := a)",
        "f'{{a}}'",
        "log(a, out=b)",
        "a; b",
        "-" * 1500 + "a",
        "a + " * 1000 + "a",
    ],
)
def test_code_is_refused_and_not_run(text, tmp_path):
    with pytest.raises(InputError, match=r"^key"):
        parse_formula(text.format(tmp_path / "ran"), VALUES, "key")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "hint"),
    [("a ^ 2", r"\*\*"), ("`body mas`", "'body mass'"), ("'a' * 2", "backticks"), ("max(a)", "2 or more")],
)
def test_mistakes_get_a_hint(text, hint):
    with pytest.raises(InputError, match=hint):
        parse_formula(text, VALUES, "key")


TABLE = pa.table(
    {
        "age": [10, 30, None],
        "town": pa.array(["a", "b", None]).dictionary_encode(),
        "owner": [True, False, None],
        "seen": [datetime.date(2020, 1, 1), datetime.date(2022, 1, 1), None],
    }
)


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("age >= 20", [False, True, None]),
        ("not 5 < age / 2 < 20", [True, False, None]),
        ("town in ['a', 'c'] or missing(age)", [True, False, True]),
        ("town != 'a' and not owner", [False, True, None]),
        ("seen > '2021-06-01'", [False, True, None]),
        ("owner == True", [True, False, None]),
        ("max(age, 20) // 10 == 2", [True, False, None]),
    ],
)
def test_conditions(text, truth):
    assert evaluate_condition(text, TABLE, "key").to_pylist() == truth


@pytest.mark.parametrize("text", ["age", "age == 'SECRET'", "town > 3", "town is 'SECRET'", "age = 'SECRET'"])
def test_bad_conditions_do_not_quote_their_values(text):
    with pytest.raises(InputError, match=r"^key") as raised:
        evaluate_condition(text, TABLE, "key")
    assert "SECRET" not in str(raised.value)


def test_a_column_may_have_the_name_of_a_function():
    values = {"round": np.array([2.6]), "max-age": np.array([5.0]), "age": np.array([1.0])}
    assert parse_formula("round(round) + max-age", values, "key")(values) == [8]
    assert columns_in("round(age) > 1", list(values), "key") == ["age"]
