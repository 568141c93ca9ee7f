import bz2
import gzip
import json
import lzma
import re
import shlex
import warnings

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import popmask
from popmask.cli.reading import reading_from
from popmask.core import limits
from popmask.methods.settings import DataConfig
from popmask.release.config import load_config
from popmask.release.inputs import load_companion, load_source, load_target
from popmask.tables.frames import to_frame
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
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " ,\xa0").replace("Bonn", '  "Bonn"'),
        "Survey of towns, 2024\n\n" + CLEAN,
        "Towns,,\nas of May,,\n,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("3\n", "3\n,,\n") + ",,\n,\n",
        CLEAN.replace("1.5", '"1,50"').replace("22.25", '"22,250"'),
        "Report,,\n2024,,\nPrepared for,the board,\nRun on,2024-01-05,\n\n" + CLEAN,
        bz2.compress(CLEAN.encode()),
        lzma.compress(CLEAN.encode()),
        pa.compress(CLEAN.encode(), "zstd", asbytes=True),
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
        ("a,b,c\n1,2,3\n4,SECRET", "row 2: 2 cells"),
        ("a,b\n1,é\n".encode() + b"2,SECRET\xe9\n", "line 3: not utf-8"),
        (gzip.compress(b"a,b\n1,SECRET\n")[:-9], "cut short"),
        (
            "a,b\n" + "0,x\n1,x\n" * 20 + "SECRET,x\n",
            "column 'a', row 41: text in a column of numbers, below .*data.footer",
        ),
        ("a;b\n" + "".join(f"{n},5;x\n" for n in range(30)) + "SECRET;x\n1,5;x", "column 'a', row 31"),
        ("a,b\n2020-01-01,x\n2020-02-31,SECRET\n", "column 'a', row 2: the value is not a valid date"),
        ('{"a": 1}\n{"a": "SECRET', "line 2: not valid JSON"),
        ('{"a": 1, "a": "SECRET"}', "line 1: a name is given twice"),
        ('a,b\n1,"SECRET\n2,x\n3,y\n4,"SECRET\n5,z\n', "row 1: a quoted cell seems to hold 3 more row"),
        ("a,b\n7,2,SECRET\n3,4,5\n6,7,8\n", "row 1: 3 cells"),
        ("<html><td>SECRET", "web page"),
        (b"PK\x03\x04SECRET", "damaged"),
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


@pytest.mark.parametrize(
    ("content", "key", "outcomes"),
    [
        ("a;b\n1.200;x\n3.450;y\n", "decimal", [[1200, 3450], [1.2, 3.45]]),
        ("a\tb\n1.250\tx\n980\ty\n", "decimal", [[1250, 980], [1.25, 980]]),
        ("a;b\n1,200;x\n3,400;y\n", "decimal", [[1.2, 3.4], [1200, 3400]]),
        ('a,b\n"1,5",x\n"2,5",y\n', "decimal", [[1.5, 2.5]]),
        ("a;b\n1.5;x\n2,5;y\n", "types", [["1.5", "2,5"]]),
        ("a,b\n01/02/2024,x\n", "dates", [[pd.Timestamp("2024-02-01")], [pd.Timestamp("2024-01-02")]]),
        ("a,b\n1/31/99,x\n", "dates", [[pd.Timestamp("1999-01-31")]]),
        ("Ann,Bonn\nBo,Ulm\nCy,Hof\n", "header", [["Bo", "Cy"], ["Ann", "Bo", "Cy"]]),
        ("400,450\n0.25,0.5\n0.75,0.125\n", "header", [[0.25, 0.75], [400, 0.25, 0.75]]),
        ("dx1,dx2\nE11,I10\nJ45,K21\n", "header", [["E11", "J45"], ["dx1", "E11", "J45"]]),
        ("Ann,refused,34\nBo,3,50\nCy,4,61\n", "header", [["Bo", "Cy"], ["Ann", "Bo", "Cy"]]),
        ('a,b\n1,"\n2,"\n3,x\n', "quotes", [[1, 2, 3], [1, 3]]),
        ("a;b|c\nx;1|2\ny;3|4\n", "separator", [["x", "y"], ["x;1", "y;3"]]),
        ("a,b,c,d\n1,2,3,4\n5,6,7,8\n9,moved away,,\n", "footer", [[1, 5], [1, 5, 9]]),
        ("a,b\nShell,4\nBP,2\nTotal,3\n", "footer", [["Shell", "BP"], ["Shell", "BP", "Total"]]),
        ("a,b\nx,4\ny,2\nTotal,6\nMean,3\n", "footer", [["x", "y"], ["x", "y", "Total", "Mean"]]),
    ],
)
def test_what_a_file_leaves_open_stops_with_a_key_that_works_everywhere(read, tmp_path, content, key, outcomes):
    with pytest.raises(popmask.InputError, match=f"Set data.{key} to") as raised:
        read(content)
    listed, flag = re.search(r"Set \S+ to (.*) \(--read (.*)\)\.", str(raised.value)).groups()
    choices, path = [json.loads(choice) for choice in listed.split(" or ")], tmp_path / "table.csv"
    frames = [read(content, **{key: choice}) for choice in choices]
    assert [frame.iloc[:, 0].tolist() for frame in frames] == outcomes
    pd.testing.assert_frame_equal(to_frame(read_file(path, reading_from(shlex.split(flag), []))), frames[0])
    pd.testing.assert_frame_equal(to_frame(load_source(DataConfig(source=str(path), **{key: choices[0]}))), frames[0])


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("Łódź Wałbrzych", "cp1250"),
        ("Košice", "cp1250"),
        ("Москва", "cp1251"),
        ("Zürich", "mac_roman"),
        ("Piešťany", "cp1250"),
    ],
)
def test_text_that_makes_no_sense_as_western_european_needs_its_encoding(read, word, encoding):
    with pytest.raises(popmask.InputError, match=f"data.encoding.*{encoding}"):
        read(content := f"a,b\n{word},1\n".encode(encoding))
    assert read(content, encoding=encoding).a[0] == word


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]
)
def test_one_accent_in_a_short_file_is_read_as_it_was_written(read, encoding):
    for word in "é", "René", "Müller", "São", "ñ", "£", "20°C", "d\u2019Été":
        assert read(f"name\tn\r\n{word}\t1\r\n".encode(encoding)).name[0] == word


def test_the_last_line_of_a_large_file_counts_for_its_encoding(read):
    rows = "place,n\n" + "Bonn,1\n" * 50_000
    for encoding in "utf-8", "cp1252":
        assert read((rows + "Köln,2\n").encode(encoding)).place.iloc[-1] == "Köln"
    with pytest.raises(popmask.InputError, match="line 50003: not utf-8"):
        read((rows + "Köln,2\n").encode() + b"K\xf6ln,3\n")
    with pytest.raises(popmask.InputError, match="not utf-16"):
        read(rows.encode("utf-16")[:-1])


def test_years_of_two_digits_are_not_put_in_the_future_unasked(read):
    content = "born,seen\n31.01.65,01.02.2024\n01.02.03,03.04.2024\n"
    with pytest.raises(popmask.InputError, match=r"'born'.*data\.last_year"):
        read(content, dates="%d.%m.%y")
    frame = read(content, dates="%d.%m.%y", last_year=2025)
    assert (frame.born.dt.year.tolist(), frame.seen.dt.month.tolist()) == ([1965, 2003], [2, 4])


def test_an_open_question_stops_only_a_run_that_uses_its_column(tmp_path):
    (path := tmp_path / "t.csv").write_text("born;pay;n\n01/02/1990;1.200;1\n03/04/1991;2.100;2\n")
    assert load_source(DataConfig(source=str(path), identifiers=["born", "pay"])).column_names == ["n"]
    with pytest.raises(popmask.InputError, match="'pay'"):
        load_source(DataConfig(source=str(path), columns=["n"], where="pay > 2000"))


def test_a_release_or_target_takes_the_sources_keys_for_what_it_leaves_open(tmp_path):
    source, path = pa.table({"pay": [1100, 2000, 3000], "n": [7, 8, 9]}), tmp_path / "t.csv"
    path.write_text("pay;n\n1.200;1\n2.100;2\n")
    with pytest.raises(popmask.InputError, match=r"Set data\.decimal"):
        load_companion(str(path), DataConfig(source=""), source, is_release=True)
    data = DataConfig(source="", decimal=",")
    assert load_companion(str(path), data, source, is_release=True)["pay"].to_pylist() == ["1200", "2100"]
    path.write_text("pay,n\n1200,7\n2100,8\nTotal,15\n")
    assert load_target(str(path), data, source)["pay"].to_pylist() == [1200, 2100]
    assert load_companion(str(path), data, source, is_release=True).num_rows == 3


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda rows: rows.assign(sex=rows.sex.str.upper()), "'sex': 100 values are not in the source. Spell"),
        (lambda rows: rows.assign(height=rows.height * 10), "'height'.* source's units"),
        (lambda rows: rows.assign(height=None), "'height' is empty"),
    ],
)
def test_a_target_in_other_words_or_units_stops(people, change, problem):
    with pytest.raises(popmask.InputError, match=problem):
        popmask.estimate(people[:1000], change(people[1000:1100]))


def test_init_leaves_open_questions_to_the_holder_and_pins_no_footer(cli, tmp_path):
    (path := tmp_path / "t.csv").write_text("a;b\nx;1.200\ny;2.100\nTotal;3.300\n")
    result = cli("init", path, "--marked", "b", "--output", config := tmp_path / "t.yaml")
    assert (result.exit_code, "Choose before you run it" in result.stdout) == (0, True)
    with pytest.raises(popmask.InputError, match=r"Set data\.decimal"):
        load_source(load_config(config).data)
    config.write_text(config.read_text().replace('# decimal: ","', 'decimal: ","'))
    path.write_text("a;b\nx;1.200\ny;2.100\nz;900\n")
    assert load_source(load_config(config).data)["b"].to_pylist() == [1200, 2100, 900]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (CLEAN + ",,", 2),
        ("Towns\n" + CLEAN, 2),
        ("a,b\nSão Paulo,1\nBesançon,2\nTromsø,3\nEspaña,4\nGröße,5\n".encode("cp1252"), 5),
        ("39,x,7\n50,x,3\n", 2),
        ("F,a,NA,34\nM,x,NA,50\nF,x,3,NA\n", 3),
        ("F,a\nM,x\nF,a\n", 3),
        ("Ann,12-Mar-1980\nBo,1-May-1990\n", 2),
        ("P00x19,hiv\nP01x20,flu\n", 2),
        ('a,b\n"0,5",x\n', 1),
        ("a b\n1  2\n 3 4\n", 2),
        ("a,b\n" + '1,"x\ty\nx\ty\nx\ty"\n' * 3, 3),
        ("a,b\n1.250,x\n980,y\n", 2),
        ("a,b\n31/01/2024,01/02/2024\n", 1),
        ("a,b\n" + "".join(f"{n},$1.{n}\nrefused,$2\n" for n in range(9)), 18),
        ('a,b\n1,"x,\ny"\n2,"x\ny"\n3,"z\ny"\n', 3),
    ],
)
def test_a_certain_reading_gives_no_warning(read, content, rows):
    with warnings.catch_warnings(action="error"):
        assert len(read(content)) == rows


@pytest.mark.parametrize("name", ["adult.test", "acs_ma2019.csv.gz"])
def test_nor_does_a_real_table(public_table, name):
    with warnings.catch_warnings(action="error"):
        assert len(popmask.read_table(public_table(name))) in (16_281, 7634)


@pytest.mark.parametrize(
    ("cells", "settings", "values"),
    [
        (["1,234.5", "12"], {}, [1234.5, 12]),
        (["1.234,5", "\u22122"], {}, [1234.5, -2]),
        (["1 234 567", "1'000"], {}, [1234567, 1000]),
        (["12,34,567", "1,000"], {}, [1234567, 1000]),
        (["1,200"], {"decimal": ","}, [1.2]),
        (["1,200"], {"decimal": "."}, [1200]),
        (["1,5", "-8,0", "?"], {"missing": [-8, "?"]}, [1.5]),
        (["1,2", "1,3,5", "2,4,5", "1"], {}, ["1,2", "1,3,5", "2,4,5", "1"]),
        (["1,5", "2,5"], {"types": {"A": "category"}}, ["1,5", "2,5"]),
        (["31.01.1500", "1.2.2024"], {}, [pd.Timestamp("1500-01-31"), pd.Timestamp("2024-02-01")]),
        (["1/31/2024 12:05 AM"], {}, [pd.Timestamp("2024-01-31T00:05")]),
        (["01/02/2024"], {"dates": "month-first"}, [pd.Timestamp("2024-01-02")]),
        (["3 Mar 2024", "03MAR2024", "March 3, 2024", "2024/3/3"], {}, [pd.Timestamp("2024-03-03")] * 4),
        (["1.2.24"], {"dates": "%d.%m.%y"}, [pd.Timestamp("2024-02-01")]),
        (["45292"], {"dates": "excel", "types": {"a": "date"}}, [pd.Timestamp("2024-01-01")]),
        (["2024-01-01 10:00:00 UTC"], {}, [pd.Timestamp("2024-01-01T10:00Z")]),
    ],
)
def test_numbers_and_dates_as_people_write_them(read, cells, settings, values):
    frame = read("a;b\n" + "".join(f"{cell};x\n" for cell in cells), **settings)
    assert frame.a.dropna().tolist() == values


@pytest.mark.parametrize(
    ("content", "first"),
    [
        (",dx\nAnn,hiv\nBo,flu\nCy,flu\nDi,hiv\n", {"unnamed_1": "Ann", "dx": "hiv"}),
        ("Owner,Town\n" + "Ann,Bonn\nBo,Ulm\n" * 5, {"Owner": "Ann", "Town": "Bonn"}),
        ("Name,Town\nAnn,Bonn\nBo,Ulm\n", {"Name": "Ann", "Town": "Bonn"}),
        ("Land,2021,2020\nMali,3,4\nPeru,5,6\n", {"Land": "Mali", "2021": 3, "2020": 4}),
        ("name,icd10\nAnn,E11\nBo,I10\n", {"name": "Ann", "icd10": "E11"}),
        ("sort,n\n40-47-84,1\n20-00-77,2\n", {"sort": "40-47-84", "n": 1}),
        ("id,dx,,\n1,a,3,4\n2,b,5,6\n", {"id": 1, "dx": "a", "unnamed_3": 3, "unnamed_4": 4}),
        ("place,18-24,2020-01\nUlm,3,4\nHof,5,6\n", {"place": "Ulm", "18-24": 3, "2020-01": 4}),
        ('ratio,picks\n1.552,"1,2"\n2.835,"2,10"\n', {"ratio": 1.552, "picks": "1,2"}),
        ("ip,phone\n192.168.100.166,694 150 272\n", {"ip": "192.168.100.166", "phone": "694 150 272"}),
        ("Alter;Gewicht, kg\n20;60,5\n30;70,5\n", {"Alter": 20, "Gewicht, kg": 60.5}),
        ("full name\nAnn Lee\nBo Li\nCy Young\n", {"full name": "Ann Lee"}),
        ("part,n\n3430-5-88,1\n", {"part": "3430-5-88", "n": 1}),
    ],
)
def test_what_only_looks_like_a_title_a_record_or_a_number(read, content, first):
    assert read(content).iloc[0].to_dict() == first


@pytest.mark.parametrize(
    "last",
    ["Ann Lee,,,\n", "\n,5,,\n", "\nBo Li,,,\n", 'Cy,1,2,"see\n\nSource: the file"\n', ",,,Note: moved\nCy,1,,\n"],
)
def test_a_last_record_with_few_values_is_no_note(read, last):
    assert len(read("name,a,b,remark\n" + "Bo Li,1,2,x\n" * 300 + last)) == 301 + last.count("moved")


def test_notes_may_be_shorter_than_rows_or_be_declared_records(read):
    table = "name,a,b\n" + "Bo,1,2\n" * 300
    assert len(read(table + "\nCounted in May, or June\nSource: the clinic\n")) == 300
    assert len(read(table + "Source: the clinic,,\n", empty_rows="keep")) == 301


def test_quotes_can_be_ordinary_characters(read):
    assert read('a,b"\n1,"Al\n2,x\n3,12" single\n', quotes=False)['b"'].tolist() == ['"Al', "x", '12" single']


def test_spaces_in_quotes_are_part_of_the_value(read):
    assert read('a,b\n" x ", y \n" x ",y\n').to_dict("list") == {"a": [" x "] * 2, "b": ["y"] * 2}


def test_adult_as_distributed_reads_like_the_tidy_copy(public_table):
    tidy = popmask.read_table(public_table("adult.csv.gz")).iloc[32_561:].reset_index(drop=True)
    raw = popmask.read_table(public_table("adult.test"), header=list(tidy.columns))
    pd.testing.assert_frame_equal(raw.assign(income=raw.income.str.rstrip(".")), tidy)


def test_limits_refuse_at_once(read, monkeypatch):
    with pytest.raises(popmask.InputError, match="40,000 columns, and the limit is 32,767"):
        read(",".join(f"c{number}" for number in range(40_000)) + "\n" + ",".join("1" * 40_000))
    with pytest.raises(popmask.InputError, match="column 'b', row 301: the cell is over the limit"):
        read("a,b\n" + "1,x\n" * 300 + "2," + "x" * (2**20 + 1))
    assert len(read("a,b\n1," + "x" * 2**20).b[0]) == 2**20
    monkeypatch.setattr(limits, "_ALWAYS_DECOMPRESSED", 2**20)
    with pytest.raises(popmask.InputError, match="decompresses to more than 1 MiB"):
        read(gzip.compress(b"1,1\n" * 2**19))


def test_parquet_loses_its_index_and_foreign_metadata(tmp_path):
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3, 4]}, index=[70, 11])
    frame.attrs["note"] = "SECRET"
    frame.to_parquet(tmp_path / "t.parquet")
    table = read_file(tmp_path / "t.parquet")
    assert table.column_names == ["a", "b"]
    assert "SECRET" not in str(table.schema.metadata)


def test_periods_in_parquet_are_their_starts_and_not_their_numbers(tmp_path):
    frame = pd.DataFrame({"month": pd.PeriodIndex(["2020-03", None], freq="M")})
    frame.to_parquet(tmp_path / "known.parquet")
    # As a process sees it in which pandas has not yet told Arrow of its types.
    numbers = pa.table({"month": [602, None]}, metadata=pq.read_schema(tmp_path / "known.parquet").metadata)
    pq.write_table(numbers, tmp_path / "bare.parquet")
    for name in "known", "bare":
        assert read_file(tmp_path / f"{name}.parquet")["month"].to_pylist() == [pd.Timestamp("2020-03-01"), None]


def test_nested_columns_are_refused(tmp_path):
    pq.write_table(pa.table({"a": [[1], [2]]}), tmp_path / "t.parquet")
    with pytest.raises(popmask.InputError, match="column 'a' has a type that cannot be masked"):
        read_file(tmp_path / "t.parquet")
