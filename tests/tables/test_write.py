import csv
import re
import tempfile
from datetime import time, timedelta
from pathlib import Path

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from popmask.methods.settings import DataConfig
from popmask.release.inputs import load_companion
from popmask.tables.conform import conform
from popmask.tables.kinds import Kind
from popmask.tables.read import read_file
from popmask.tables.reading import Reading
from popmask.tables.write import with_tidy_categories, write_csv

ROWS = st.tuples(
    st.floats(allow_nan=False, allow_infinity=False),
    st.integers(-(2**63), 2**63 - 1),
    st.booleans(),
    st.dates(),
    st.datetimes(),
    st.none() | st.text("ab=+-@'\",;\n\t é", min_size=1).filter(str.strip),
)


@given(st.lists(ROWS, min_size=1, max_size=6))
def test_csv_gives_every_value_back(rows):
    table = pa.table(dict(zip("nibdtc", map(list, zip(*rows, strict=True)), strict=True)))
    table = table.set_column(5, "c", table["c"].cast(pa.string()))
    with tempfile.TemporaryDirectory() as folder:
        write_csv([table], Path(folder) / "t.csv")
        back = read_file(Path(folder) / "t.csv", Reading(types={"c": Kind.CATEGORY}))
    assert back.schema.types == table.schema.types
    assert conform(back, table, "").to_pydict() == table.to_pydict()


def test_no_cell_would_run_in_a_spreadsheet(tmp_path):
    cells = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\tx", "  =A1", "'=A1", "-8", "a=b"]
    write_csv([pa.table({"=name": cells, "number": [-1.5] * len(cells)})], tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "number"]
    assert [row[0] for row in rows] == ["'" + cell for cell in cells[:7]] + cells[7:]
    assert [re.sub("^'", "", row[0]) for row in rows] == cells
    assert rows[0][1] == "-1.5"


def test_a_dictionary_does_not_spell_out_the_first_rows():
    table = pa.table({"c": pa.array(["z", "m", "a", "z"]).dictionary_encode()})
    tidy = with_tidy_categories(table.slice(1), table)["c"].chunk(0)
    assert (tidy.dictionary.to_pylist(), tidy.to_pylist()) == (["a", "m", "z"], ["m", "a", "z"])
    assert with_tidy_categories(table.slice(2), table.slice(2))["c"].chunk(0).dictionary.to_pylist() == ["a", "z"]


def test_times_durations_and_empty_text_can_be_checked_from_csv(tmp_path):
    table = pa.table({"t": [time(1, 2, 3), None], "d": [timedelta(seconds=1.5), timedelta(-1)], "s": ["", None]})
    write_csv([table], tmp_path / "t.csv")
    back = load_companion(str(tmp_path / "t.csv"), DataConfig(source=""), table, is_release=True)
    assert back["d"].to_pylist() == ["PT1.5S", "-PT86400S"]
    assert conform(back, table, "") == table
