"""Whatever a file or a formula holds, it is read or refused with a plain message. What was found stands as examples."""

import tempfile
from pathlib import Path

import pandas as pd
import pyreadstat
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from benchmarks.fuzz import FILE_PIECES, FORMULA_PIECES, try_file, try_formula, whole_files
from popmask import InputError
from popmask.tables.read import read_file

FORMULAS = st.lists(st.sampled_from(FORMULA_PIECES), max_size=9).map(" ".join)
FILES = st.lists(st.sampled_from(FILE_PIECES), max_size=30).map(b"".join)


@settings(max_examples=300)
@given(FORMULAS)
@example("-" * 1999 + "a")
@example("(" * 999 + "a" + ")" * 999)
@example("t != '\\ud800'")
@example("9 ** 9 ** 9 ** 9 > a")
def test_a_formula_gives_a_value_for_each_row_or_a_plain_error(text):
    try_formula(text)


@given(FILES)
@example(b"a,b\n1," + b" " * 500_000 + b"x y" + b" " * 500_000 + b"z\n")
@example(b'{"a":' + b"[" * 100_000)
def test_a_file_gives_a_table_or_a_plain_error(content):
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
