import gzip

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import popmask
from popmask.tables.read import read_file

CLEAN = "place,size,count\nBonn,1.5,3\nKöln,22.25,\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return popmask.read_table(tmp_path / name, **options)

    return read


def test_infers_each_type(read):
    frame = read(
        "n,i,c,b,d,t,zip,country\n"
        "1.0,9007199254740993,None,TRUE,1500-01-31,2020-01-01T10:00:00+01:00,00501,NA\n"
        "NA,,x,,,,10001,DE\n"
    )
    assert frame.dtypes.astype(str).tolist() == [
        *("float64", "Int64", "str", "boolean", "datetime64[ms]", "datetime64[us, UTC]", "str", "str")
    ]
    first = [1.0, 2**53 + 1, "None", True, pd.Timestamp("1500-01-31"), pd.Timestamp("2020-01-01T09:00Z"), "00501", "NA"]
    assert frame.iloc[0].tolist() == first
    assert frame.iloc[1].isna().tolist() == [True, True, False, True, True, True, False, False]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        CLEAN + "  \n",
        "\n" + CLEAN.replace("\n", "\n\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
    ],
)
def test_ordinary_variants_read_alike(read, content):
    pd.testing.assert_frame_equal(read(content), read(CLEAN))


def test_reads_compressed_files_and_odd_names(read):
    pd.testing.assert_frame_equal(read(gzip.compress(CLEAN.encode()), "wave[1].csv.gz"), read(CLEAN))


def test_the_decimal_mark_is_decided_for_the_whole_file(read):
    frame = read("pay;height\n1.250;1,75\n980;.\n12.500;1,625\n")
    assert (frame.pay.tolist(), frame.height.dropna().tolist()) == ([1250, 980, 12500], [1.75, 1.625])


def test_codes_keep_their_digits_and_years_can_be_names(read):
    frame = read("diagnosis,2010,2015\n008.45,1,2\nV250,3,4\n250.00,5,6\n")
    assert frame.diagnosis.tolist() == ["008.45", "V250", "250.00"]


def test_declared_types_and_missing_codes(read):
    frame = read("zip,pay,job\n1,-8.0,?\n2,5.5,cook\n", types={"zip": "category"}, missing=["?", -8])
    assert frame.zip.tolist() == ["1", "2"]
    assert frame.iloc[0].isna().tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "is empty"),
        ("a,b\n1,2\n3,4,SECRET\n", "row 2: 3 cells"),
        ("a,a\n1,2\n", "repeat a name"),
        ('a,b\n1,"SECRET\n2,x\n', "never closed"),
        ("39,SECRET,7\n50,x,3\n", "Add a header"),
        ("F,SECRET,NA,34\nM,x,NA,50\nF,x,3,NA\n", "Add a header"),
        ("F,SECRET\nM,x\nF,SECRET\n", "Add a header"),
        ("a,b\n1,SECRET\xe9\n".encode("latin-1"), "line 2: not UTF-8"),
        ("a,b\n" + "".join(f"{n},x\n" for n in range(30)) + "SECRET,x\n", "column 'a', row 31"),
        (b"PAR1 SECRET PAR1", "not a whole Parquet file"),
    ],
)
def test_bad_files_are_named_without_their_values(read, content, message):
    with pytest.raises(popmask.InputError, match=message) as raised:
        read(content)
    assert "SECRET" not in str(raised.value)
    assert "table.csv" in str(raised.value)


def test_a_value_of_the_wrong_type_is_located(read):
    with pytest.raises(popmask.InputError, match="column 'a', row 3: the value is not a valid integer"):
        read("a,b\n1,x\n2,x\n2.5,x\n4,x\n", types={"a": "integer"})


@pytest.mark.parametrize(("cells", "guess"), [("01/02/2024 03/04/2024", "dates"), ("1,200 3,400", "numbers")])
def test_ambiguous_text_is_kept_and_flagged(read, cells, guess):
    with pytest.warns(popmask.PopmaskWarning, match=guess):
        frame = read("a;b\n" + "".join(f"{cell};x\n" for cell in cells.split()))
    assert frame.a.tolist() == cells.split()


@pytest.mark.parametrize(("row", "doubt"), [(",,", "no values"), ("Total,23.75,3", "totals")])
def test_doubtful_rows_are_kept_and_flagged(read, row, doubt):
    with pytest.warns(popmask.PopmaskWarning, match=doubt):
        assert len(read(CLEAN + row)) == 3


def test_parquet_loses_its_index_and_foreign_metadata(tmp_path):
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3, 4]}, index=[70, 11])
    frame.attrs["note"] = "SECRET"
    frame.to_parquet(tmp_path / "t.parquet")
    table = read_file(tmp_path / "t.parquet")
    assert table.column_names == ["a", "b"]
    assert "SECRET" not in str(table.schema.metadata)


def test_nested_columns_are_refused(tmp_path):
    pq.write_table(pa.table({"a": [[1], [2]]}), tmp_path / "t.parquet")
    with pytest.raises(popmask.InputError, match="column 'a' has a type that cannot be masked"):
        read_file(tmp_path / "t.parquet")
