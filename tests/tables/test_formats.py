import datetime as dt
import json
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pyreadstat
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import popmask
from popmask.methods.settings import DataConfig
from popmask.release.candidates import require_fit
from popmask.release.inputs import load_companion
from popmask.release.staging import write_data
from popmask.tables.conform import conform
from popmask.tables.files import file_digest
from popmask.tables.formats.statistical import read_here
from popmask.tables.formats.statistical_writer import variable_names
from popmask.tables.frames import from_frame, to_frame
from popmask.tables.hashes import value_hashes
from popmask.tables.parts import Parts
from popmask.tables.read import read_file
from popmask.tables.reading import Reading
from tests.samples import every_type

FORMATS = ["parquet", "csv", "xlsx", "dta", "sav"]
CLEAN = pa.table(
    {
        "zip": ["00501", "10001", None],
        "country": ["NA", "None", "Côte"],
        "count": [0, None, 7],
        "size": [1.234, 0.1, None],
        "day": [dt.date(1950, 1, 31), None, dt.date(2024, 2, 29)],
    }
)


def written_and_read(table, form, folder):
    write_data(form, Parts.of(table), {}, path := Path(folder) / f"data.{form}")
    return conform(load_companion(str(path), DataConfig(source=""), table, is_release=True), table, "")


def values_of(table, like):
    return table.cast(pa.schema([(f.name, getattr(f.type, "value_type", f.type)) for f in like.schema])).to_pydict()


@pytest.mark.parametrize("form", ["xlsx", "dta", "sav", "xpt", "jsonl", "json", "zip"])
def test_other_programs_files_read_like_the_clean_table(form, tmp_path):
    frame, path = CLEAN.to_pandas().astype({"zip": object}), tmp_path / f"table.{form}"
    records = [{name: value for name, value in row.items() if value is not None} for row in CLEAN.to_pylist()]
    if form == "xlsx":
        frame.to_excel(path, index=False, startrow=2, startcol=1)
    elif form == "dta":
        dated = frame.assign(zip=frame.zip.fillna(""), day=pd.to_datetime(frame.day))
        dated.to_stata(path, write_index=False, version=118, convert_dates={"day": "td"})
    elif form in ("sav", "xpt"):
        (pyreadstat.write_sav if form == "sav" else pyreadstat.write_xport)(frame, str(path))
    elif form == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("t.csv", frame.astype({"count": "Int64"}).to_csv(index=False))
    else:
        lines = [json.dumps(record, default=str) for record in records]
        path.write_text("\n".join(lines) if form == "jsonl" else f"[{','.join(lines)}]")
    assert read_file(path).equals(CLEAN)


def test_zero_in_a_transport_file_is_zero(public_table):
    demo = popmask.read_table(public_table("DEMO_J.xpt"))
    tidy = popmask.read_table(public_table("nhanes_2017_2018.csv.gz"))
    assert (demo.RIDAGEYR == 0).sum() > 300
    for name in "SEQN", "RIDAGEYR", "INDFMPIR", "WTMEC2YR":
        np.testing.assert_allclose(demo[name], tidy[name], rtol=1e-9, atol=0)


@pytest.mark.parametrize("form", ["xpt", "sav", "dta", "xlsx", "parquet"])
@pytest.mark.parametrize("lost", [80, 801])
def test_a_file_that_is_cut_short_is_refused(form, lost, tmp_path, rng):
    table, path = pa.table({name: rng.normal(size=300) for name in "abc"}), tmp_path / f"table.{form}"
    if form == "xpt":
        pyreadstat.write_xport(table.to_pandas(), str(path))
    else:
        write_data(form, Parts.of(table), {}, path)
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(popmask.InputError, match=f"table.{form} is .*(cut short|not a whole)"):
        read_file(path)


def workbook(path, sheets):
    with pd.ExcelWriter(path) as book:
        for name, rows in sheets.items():
            pd.DataFrame(rows).to_excel(book, sheet_name=name, index=False, header=False)
    return path


RECORDS = [CLEAN.column_names, *(list(row.values()) for row in CLEAN.to_pylist())]


@pytest.mark.parametrize(
    "notes",
    [
        [["x"]],
        [[f"Line {number} of a long account of how the survey was made."] for number in range(60)],
        [["Title", "Visits"], ["Year", 2024], ["Source", "the clinic"], ["Contact", "the office"]],
        [["No.", "Note"], *([number, "Counted at the first visit of the year."] for number in range(20))],
        [["Variable", "Type", "Width"], *([name, "any", 8] for name in CLEAN.column_names)],
    ],
)
def test_a_sheet_of_notes_beside_the_records_is_passed_over(notes, tmp_path):
    path = workbook(tmp_path / "book.xlsx", {"First": notes, "Empty": [], "Second": RECORDS})
    with warnings.catch_warnings(action="error"):
        assert read_file(path).equals(CLEAN)


@pytest.mark.parametrize(
    "other", [RECORDS[:2], [["firm", "staff"], ["a", 3], ["b", 5]], [["sex", "town"], *[["f", "Ulm"]] * 4]]
)
def test_two_sheets_of_records_stop_with_their_names(other, tmp_path):
    path = workbook(tmp_path / "book.xlsx", {"Read me": [["x"]], "Data": RECORDS, "Wave 2": other})
    with pytest.raises(popmask.InputError, match=r'data.sheet to "Data" or "Wave 2" \(--read sheet=Data\)'):
        read_file(path)
    assert [list(popmask.read_table(path, sheet=sheet)) for sheet in (3, "wave 2")] == [other[0]] * 2
    with pytest.raises(popmask.InputError, match=r"no sheet 'Date'. Did you mean 'Data'"):
        popmask.read_table(path, sheet="Date")


def test_dots_in_a_sheets_text_are_as_open_as_between_semicolons(tmp_path):
    with pytest.raises(popmask.InputError, match=r"data\.decimal"):
        read_file(workbook(tmp_path / "text.xlsx", {"a": [["pay", "n"], ["1.200", 1], ["2.450", 2]]}))
    numbers = workbook(tmp_path / "numbers.xlsx", {"a": [["pay", "n"], [1.234, 1], [2.456, 2]]})
    assert read_file(numbers)["pay"].to_pylist() == [1.234, 2.456]


def repacked(path, changes, prefix=""):
    """With its parts in reverse order, and these changes to their names and contents."""
    with zipfile.ZipFile(path) as archive:
        parts = [(name, archive.read(name).decode()) for name in reversed(archive.namelist())]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts:
            for old, new in changes.items():
                name, content = name.replace(old, new), content.replace(old, new)
            archive.writestr(prefix + name, content)
    return path


@pytest.mark.parametrize(
    ("changes", "prefix"),
    [
        ({"xl/": ""}, ""),
        ({"xl/": "Data/", "workbook.xml": "book2.xml"}, ""),
        ({"styles.xml": "looks.xml"}, ""),
        ({"sharedStrings.xml": "text/words.xml"}, ""),
        ({}, "/"),
        ({}, "book/"),
    ],
)
def test_the_parts_of_a_workbook_may_lie_anywhere(changes, prefix, tmp_path):
    CLEAN.to_pandas().to_excel(path := tmp_path / "book.xlsx", index=False, engine="xlsxwriter")
    assert read_file(repacked(path, changes, prefix)).equals(CLEAN)


@pytest.mark.parametrize("changes", [{}, {"xl/": "data/", "A1:XFD1048576": "A1:A1"}])
def test_a_stray_cell_in_a_far_corner_is_refused(changes, tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(path := tmp_path / "book.xlsx")
    with pytest.raises(popmask.InputError, match="spans more than"):
        read_file(repacked(path, changes))


@pytest.mark.parametrize("form", ["xlsx", "csv"])
@pytest.mark.parametrize(
    "notes",
    [
        [[], ["Provisional"], ["1) Counted at the first visit."], [], ["Run on", "2024-05-01"], [2024]],
        [["Figures are provisional."], ["Source: the clinic"], ["Contact", "the office"]],
    ],
)
def test_notes_above_and_below_a_table_are_left_out(form, notes, tmp_path):
    table = CLEAN.select(["day", "count", "country", "zip", "size"])
    above = [["Table 4"], ["Visits by country"], ["Prepared for", "the board"], [], ["Do not pass on."], []]
    rows = [*above, table.column_names, *(row.values() for row in table.to_pylist()), *notes]
    grid, path = (
        pd.DataFrame([[*row, *[None] * (5 - len(row))] for row in rows], dtype=object),
        tmp_path / f"table.{form}",
    )
    getattr(grid, "to_csv" if form == "csv" else "to_excel")(path, index=False, header=False)
    lines = sum(map(bool, notes))
    with warnings.catch_warnings(action="error"):
        assert read_file(path).equals(table)
    assert read_file(path, Reading(footer=lines)).equals(table)


def test_a_portable_spss_file_is_read_whole_or_not_at_all(tmp_path):
    table = CLEAN.drop_columns("country").rename_columns(["ZIP", "COUNT", "SIZE", "DAY"])
    pyreadstat.write_por(table.to_pandas().astype({"ZIP": object}), str(path := tmp_path / "table.por"))
    assert read_file(path).equals(table)
    with pytest.raises(popmask.InputError, match="not a whole SPSS portable"):
        read_here(path.read_bytes().rstrip(b"Z\r\n"), "por", None, path.name)


@pytest.mark.parametrize("form", ["xlsx", "dta", "sav"])
def test_long_text_and_the_largest_numbers_are_written(form, tmp_path):
    table = pa.table({"text": [None, "x" * 2045, "é" * 9000], "number": [sys.float_info.max, None, -1e308]})
    with patch("popmask.tables.read.read_statistical", read_here):
        assert written_and_read(table, form, tmp_path).to_pydict() == table.to_pydict()


@pytest.mark.parametrize(
    ("form", "columns", "rows", "problem"),
    [
        ("dta", {"a": ["cut\0short"]}, 1, "'a' has a NUL"),
        ("sav", {"a": ["cut\0short"]}, 1, "'a' has a NUL"),
        ("sav", {"a": ["é" * 20_000]}, 1, "'a' has text that is too long"),
        ("xlsx", {"a" * 40_000: [1]}, 1, "name is too long"),
        ("dta", {str(name): [1] for name in range(1000)}, 10**9, "memory.*Leave out dta"),
    ],
)
def test_what_a_format_cannot_hold_is_known_beforehand(form, columns, rows, problem):
    with pytest.raises(popmask.InputError, match=problem):
        require_fit([form], rows, Parts.of(pa.table(columns)))


def test_no_cell_of_a_workbook_is_a_formula(tmp_path):
    write_data("xlsx", Parts.of(pa.table({"=a": ["=1+1", "{=A1}", "http://x"]})), {}, tmp_path / "book.xlsx")
    cells = [row[0] for row in openpyxl.load_workbook(tmp_path / "book.xlsx").active.iter_rows()]
    assert [(cell.value, cell.data_type) for cell in cells] == [(t, "s") for t in ("=a", "=1+1", "{=A1}", "http://x")]


def test_a_folder_is_one_table_with_its_partitions_as_columns(tmp_path):
    table = pa.table({"x": [1, 2, 3], "zip": ["00501", "a/b c", None], "year": [2020, 2020, 2021]})
    folder = tmp_path / "table"
    pyarrow.dataset.write_dataset(
        table, folder, format="parquet", partitioning=["zip", "year"], partitioning_flavor="hive"
    )
    (folder / "_SUCCESS").touch()
    (folder / "README.md").write_text("Visits")
    assert read_file(folder).sort_by("x").equals(table)
    (late := folder / "late.csv").write_text("x\n4\n")
    with pytest.raises(popmask.InputError, match=r"also holds 'late\.csv'"):
        read_file(folder)
    late.rename(folder / "_late.csv")

    before, first = file_digest(str(folder)), next(folder.rglob("*.parquet"))
    pq.write_table(pa.table({"y": [1]}), first.with_name("more.parquet"))
    assert file_digest(str(folder)) != before
    with pytest.raises(popmask.InputError, match="differ in their columns: 'x', 'y'"):
        read_file(folder)
    first.with_name("more.parquet").write_bytes(b"")
    with pytest.raises(popmask.InputError, match=r"more.parquet is not a whole Parquet file"):
        read_file(folder)


def test_names_are_made_fit_and_stay_distinct():
    names = ["petal length (cm)", "petal_length_cm", "2020", "in", "Ä", "x" * 40, "x" * 41, "AGE", "age"]
    assert variable_names(names, "dta") == [
        *("petal_length_cm_2", "petal_length_cm", "v2020", "vin", "v", "x" * 32, "x" * 26 + "_2", "AGE", "age_2")
    ]


@pytest.mark.parametrize("form", FORMATS)
def test_every_type_comes_back(form, tmp_path, rng):
    table = from_frame(every_type(rng, 60).rename(columns={"single": "petal length (cm)"}), "")
    assert values_of(written_and_read(table, form, tmp_path), table) == values_of(table, table)


COLUMNS = {
    "number": (pa.float64(), st.floats(-1e300, 1e300)),
    "integer": (pa.int64(), st.integers(-(2**63), 2**63 - 1) | st.integers(-9, 9)),
    "flag": (pa.bool_(), st.booleans()),
    "day": (pa.date32(), st.dates() | st.dates(dt.date(1890, 1, 1), dt.date(1910, 1, 1))),
    "moment": (pa.timestamp("us"), st.datetimes() | st.datetimes().map(lambda at: at.replace(microsecond=7000))),
    "zoned": (pa.timestamp("us", "Asia/Tokyo"), st.datetimes(dt.datetime(1950, 1, 1), dt.datetime(2200, 1, 1))),
    "text": (
        pa.string(),
        st.sampled_from(["NA", "None", "007", "1,5", "1.2.2020"])
        | st.text("ab=-'\",;\n é", min_size=1).map("{}x".format),
    ),
}


@st.composite
def tables(draw):
    rows = draw(st.integers(5, 6))
    columns = {
        name: pa.array(draw(st.lists(st.none() | values, min_size=rows, max_size=rows)), kind)
        for name, (kind, values) in COLUMNS.items()
    }
    return pa.table({**columns, "row (n)": range(rows)})


@pytest.mark.parametrize("form", FORMATS)
@given(table=tables())
def test_writing_and_reading_give_back_every_value(form, table):
    with tempfile.TemporaryDirectory() as folder, patch("popmask.tables.read.read_statistical", read_here):  # quicker
        assert values_of(written_and_read(table, form, folder), table) == table.to_pydict()


@given(tables(), st.sets(st.sampled_from(list(COLUMNS)), min_size=1))
def test_masking_gives_back_every_value_of_each_group(table, marked):
    frame = to_frame(table)
    # Nothing is masked in a column that never varies, or differs only past the tenth digit.
    marked = {name for name in marked if len(set(value_hashes(from_frame(frame, "")[name]))) > 1}
    assume(marked)
    masked = popmask.mask(frame, sorted(marked), seed=1, keep=list(frame), allow_proxies=True)
    for group in sorted(marked), [name for name in frame if name not in marked]:
        before, after = (sorted(map(repr, from_frame(rows[group], "").to_pylist())) for rows in (frame, masked))
        assert before == after
