"""Whatever a file or a formula holds, it is read or refused with a plain message. What was found stands as examples."""

import tempfile
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from hypothesis import example, given, settings
from hypothesis import strategies as st

from popmask import InputError
from popmask.marking.condition import evaluate_condition
from popmask.marking.formula import parse_formula
from popmask.tables.read import read_file

TABLE = pa.table(
    {"a": [1.0, None], "b c": [1, 2], "t": ["x", "y"], "f": [True, False], "d": pa.array([1, 2], pa.date32())}
)
FORMULA_PIECES = [
    *[
        "a",
        "A",
        "`b",
        "c`",
        "t",
        "f",
        "d",
        "pi",
        "1",
        "0",
        "1e999",
        "1j",
        "9999999999999999999999",
        "'x'",
        "'2020-01-01'",
        "b'x'",
        "None",
        "True",
        "...",
        "é",
        "\\",
        "\x00",
        "\n",
        "#",
        "`",
    ],
    *[
        "+",
        "-",
        "*",
        "/",
        "**",
        "%",
        "//",
        "@",
        "^",
        "&",
        "~",
        "<",
        "==",
        "!=",
        "is",
        "in",
        "not",
        "and",
        "or",
        "if",
        "else",
        "for",
        "lambda",
        ":",
        ":=",
        "(",
        ")",
        "[",
        "]",
        "{",
        "}",
        ",",
        ".",
        "log(",
        "atan2(",
        "missing(",
    ],
]
FILE_PIECES = [
    *(
        piece.encode()
        for piece in [*',;\t|" \n\r\0.-:/{}[]é\xa0\ufeff\u2212\u0661', "\r\n", '""', '"a":', "null", "Total"]
    ),
    *b"a b 1 00 1,5 1.000 1e5 NA true 31/01/2020 2020-01-31 0000-00-00 10:61 Jan PM Z 99999999999999999999".split(),
    *(b"\xff\xfe", b"\xe9", b"\x81", b"PAR1", b"PK\x03\x04", b"\x1f\x8b", b"$FL2", b"<stata_dta>", b"\xd0\xcf\x11\xe0"),
    b"HEADER RECORD*******LIBRARY",
]
FORMULAS = st.lists(st.sampled_from(FORMULA_PIECES), max_size=9).map(" ".join)
FILES = st.lists(st.sampled_from(FILE_PIECES), max_size=30).map(b"".join)


@settings(max_examples=300)
@given(FORMULAS)
@example("-" * 1999 + "a")
@example("(" * 999 + "a" + ")" * 999)
@example("9 ** 9 ** 9 ** 9 > a")
def test_a_formula_gives_a_value_for_each_row_or_a_plain_error(text):
    with suppress(InputError):
        assert set(parse_formula(text, TABLE.column_names, "key").names) <= set(TABLE.column_names)
    with suppress(InputError):
        assert len(evaluate_condition(text, TABLE, "key")) == TABLE.num_rows


@settings(max_examples=300)
@given(FILES)
@example(b"a,b\n1," + b" " * 500_000 + b"x y" + b" " * 500_000 + b"z\n")
@example(b'{"a":' + b"[" * 100_000)
def test_a_file_gives_a_table_or_a_plain_error(content):
    with tempfile.TemporaryDirectory() as folder, suppress(InputError):
        (path := Path(folder) / "table").write_bytes(content)
        table = read_file(path)
        table.validate(full=True)
        assert table.num_rows
