"""A codebook's labels and missing codes: into a source, out to each format, and back."""

import json

import frictionless
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
import yaml

from popmask import InputError, PopmaskWarning
from popmask.methods.settings import DataConfig
from popmask.release.columns import described_columns
from popmask.release.config import load_config
from popmask.release.inputs import load_companion, load_holdout, load_target, read_source
from popmask.release.manifest import Contents, header_of, write_manifest
from popmask.release.staging import write_data
from popmask.tables.codebook import with_words
from popmask.tables.codebook_file import read_codebook
from popmask.tables.conform import conform
from popmask.tables.formats.statistical import read_here
from popmask.tables.kinds import Kind
from popmask.tables.labels import About
from popmask.tables.parts import Parts

TEXT = """sex,pay,hours,job,change,born
1,100,40,c,-8,2001-02-03
2,-8,N,N,3,-
2,-9,N,-,-9,2002-03-04
1,,12,f,0,2003-04-05
"""
CODEBOOK = {
    "sex": {"label": "Sex", "values": {1: "male", 2: "female", 3: "UNUSED"}},
    "pay": {"label": "Pay", "note": "Net, a month.", "missing": {-8: "refused", -9: "not asked", -7: "UNUSED"}},
    "hours": {"missing": ["N"]},
    "job": {"values": {"c": "cook", "f": "farmer"}, "missing": {"N": "no job", "-": "refused"}},
    "born": {"missing": ["-"]},
}
FORMATS = ["parquet", "csv", "xlsx", "dta", "sav"]


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    monkeypatch.setattr("popmask.tables.read.read_statistical", read_here)


@pytest.fixture
def data(tmp_path):
    def data(text=TEXT, **keys):
        (tmp_path / "source.csv").write_text(text)
        return DataConfig(source=str(tmp_path / "source.csv"), **keys)

    return data


@pytest.fixture
def labelled(tmp_path):
    columns = {"sex": [1, 2, 2, 8, 9, 1], "hours": [40, 998, 999, 12, 30, -1], "age": [20, 30, 40, 50, 60, 70]}
    labels = {"sex": {1: "m", 2: "f", 8: "Unsure", 9: "Refused"}, "hours": {998: "Don't know", 999: "Refused"}}
    path = str(tmp_path / "source.sav")
    pyreadstat.write_sav(pd.DataFrame(columns), path, variable_value_labels=labels, column_labels=["S", "H", "A"])
    return lambda **keys: DataConfig(source=path, **keys)


def publish(data, folder, forms, with_codes):
    """Write the source as it is, see that each file reads back as the source, and give the manifest's schemas."""
    source = read_source(data, None, keeps_codes=with_codes)
    rows, about = Parts.of(source.table, 2), About("A title", "About it.", "CC0-1.0", "office@example.org")
    columns = described_columns(rows, with_words(source.labels, data.codebook, rows.schema), {})
    labels, names = {c.name: c.labels for c in columns}, [c.name for c in columns if c.can_hold_codes and with_codes]
    schemas = {f"data.{form}": write_data(form, rows, labels, folder / f"data.{form}", about, names) for form in forms}
    contents = Contents(rows.num_rows, schemas, columns, data.missing)
    write_manifest(
        folder, dict.fromkeys(schemas, ""), [contents], header_of("t", "1", "2026-01-01T00:00:00Z", about), {}
    )
    checked = read_source(data, None).table
    for name in schemas:
        assert conform(load_companion(str(folder / name), data, checked, is_release=True), checked, name) == checked
    manifest = json.loads((folder / "datapackage.json").read_text())
    assert frictionless.Package.validate_descriptor(manifest).valid
    assert "UNUSED" not in str(manifest)
    return {own["format"]: own["schema"] for own in manifest["resources"]}


def as_frictionless_reads(folder, schema):
    resource = frictionless.Resource(
        "data.csv", basepath=str(folder), schema=frictionless.Schema.from_descriptor(schema)
    )
    rows = resource.read_rows()
    assert all(row.valid for row in rows)
    return {name: [row[name] for row in rows] for name in rows[0]}


def test_codes_apply_to_their_column_and_reasons_appear_only_where_they_tell_something(data):
    table = read_source(data(codebook=CODEBOOK, where="sex == 1 or sex == 2"), None).table
    assert table.drop_columns("born").to_pydict() == {
        "sex": [1, 2, 2, 1],
        "pay": [100, None, None, None],
        "pay_missing_reason": [None, "-8", "-9", None],
        "hours": [40, None, None, 12],
        "job": ["c", None, None, "f"],
        "job_missing_reason": [None, "N", "-", None],
        "change": [-8, 3, -9, 0],
    }
    assert (table["born"].type, table["born"].null_count) == (pa.date32(), 1)


def test_a_code_and_a_blank_are_two_kinds_among_the_chosen_rows(data):
    def names(where):
        keys = {"codebook": {"PAY": {"missing": [-8]}}, "columns": ["pay"], "where": where}
        return read_source(data("pay,age\n5,1\n-8.0,2\n,3\n", **keys), None).table.column_names

    assert (names(None), names("age < 3")) == (["pay", "pay_missing_reason"], ["pay"])
    assert names("pay_missing_reason == '-8'") == ["pay"]


def test_common_codes_add_no_column_unless_they_are_to_be_written_back(data):
    config = data(missing=[-8, -9, "N", "-"])
    assert read_source(config, None).table.column_names == TEXT.split()[0].split(",")
    added = [name for name in read_source(config, None, keeps_codes=True).table.column_names if "_" in name]
    assert added == ["pay_missing_reason", "job_missing_reason", "change_missing_reason"]


def test_a_columns_code_does_not_hide_its_decimal_commas(data):
    table = read_source(data("a;b\n1,5;N\nN;1,5\nN;N\n2,25;x\n", codebook={"a": {"missing": "N"}}), None).table
    assert table.to_pydict() == {"a": [1.5, None, None, 2.25], "b": ["N", "1,5", "N", "x"]}


def test_under_differential_privacy_codes_are_plain_gaps(data):
    table = read_source(data(codebook=CODEBOOK, columns=["pay"]), None, {"pay": Kind.INTEGER}).table
    assert table.to_pydict() == {"pay": [100, None, None, None]}


def test_a_target_and_a_hold_out_get_the_sources_reasons(data, tmp_path):
    source = read_source(config := data(codebook=CODEBOOK, columns=["sex", "pay"]), None).table
    (other := tmp_path / "other.csv").write_text("sex,pay\n2,100\n1,-8\n")
    for table in load_holdout(str(other), config, source), load_target(str(other), config, source):
        assert table["pay_missing_reason"].to_pylist() == [None, "-8"]


def test_labels_reach_every_format(data, tmp_path):
    schemas = publish(data(codebook=CODEBOOK), tmp_path, FORMATS, with_codes=False)
    sex, pay, reasons, *_ = schemas["csv"]["fields"]
    assert sex["categories"] == [{"value": 1, "label": "male"}, {"value": 2, "label": "female"}]
    assert pay == {"name": "pay", "type": "integer", "title": "Pay", "description": "Net, a month.", "blanks": 3}
    assert reasons["categories"] == [{"value": "-8", "label": "refused"}, {"value": "-9", "label": "not asked"}]
    for form in "dta", "sav":
        cells, described = getattr(pyreadstat, f"read_{form}")(
            str(tmp_path / f"data.{form}"), user_missing=True, output_format="dict"
        )
        assert (cells["pay"], cells["hours"]) == ([100, -8, -9, None], [40, None, None, 12])
        assert described.variable_value_labels["sex"] == {1: "male", 2: "female"}
        assert described.variable_value_labels["pay"] == {-8: "refused", -9: "not asked"}
        assert (described.file_label, described.column_labels[:2]) == ("A title", ["Sex", "Pay"])
        assert schemas[form]["fields"][1]["missingValues"] == ["", "-8", "-9"]
    assert described.variable_value_labels["job"] == {"c": "cook", "f": "farmer"}
    assert (len(described.missing_ranges["pay"]), described.notes[-1]) == (2, "pay: Net, a month.")
    sheet = pd.read_excel(tmp_path / "data.xlsx", "codebook", engine="calamine").fillna("").to_numpy().tolist()
    assert ["pay", -8, "refused", "yes", ""] in sheet
    assert ["pay", "", "Pay", "", "Net, a month."] in sheet


@pytest.mark.parametrize("keys", [{"codebook": CODEBOOK}, {"missing": [-8, -9, "N", "-"]}], ids=["codebook", "missing"])
def test_codes_are_written_back_as_the_source_spelt_them(keys, data, tmp_path):
    schema = publish(data(**keys), tmp_path, FORMATS, with_codes=True)["csv"]
    assert (tmp_path / "data.csv").read_text() == TEXT.replace(",-,", ",'-,").replace(",-\n", ",'-\n")
    read, is_common = as_frictionless_reads(tmp_path, schema), "missing" in keys
    assert (read["pay"], read["job"]) == ([100, None, None, None], ["c", None, None, "f"])
    assert read["change"] == ([None, 3, None, 0] if is_common else [-8, 3, -9, 0])
    assert schema["missingValues"] == ["", *["-8", "-9", "N", "'-"] * is_common]
    assert pd.read_excel(tmp_path / "data.xlsx", engine="calamine").hours.tolist() == [40, "N", "N", 12]


@pytest.mark.parametrize("with_codes", [False, True])
def test_a_codebook_adds_to_a_files_labels_and_leaves_its_cells(with_codes, labelled, tmp_path):
    words = {"sex": {"label": "Sex", "values": {1: "male"}}, "hours": {"values": {999: "Declined"}}}
    assert read_source(labelled(codebook=words), None).table == read_source(labelled(), None).table
    codebook = {"sex": words["sex"] | {"missing": [8, 9]}, "hours": words["hours"] | {"missing": {-1: "No job"}}}
    table = read_source(data := labelled(codebook=codebook), None).table
    assert table["sex_missing_reason"].to_pylist() == [None, None, None, "Unsure", "Refused", None]
    assert table["hours_missing_reason"].to_pylist() == [None, "Don't know", "Refused", None, None, "-1"]

    schema = publish(data, tmp_path, FORMATS, with_codes)["csv"]
    assert schema["fields"][0]["categories"] == [{"value": "m", "label": "male"}, {"value": "f", "label": "f"}]
    assert ("\nf,998,30\n" in (tmp_path / "data.csv").read_text()) == with_codes
    cells, described = pyreadstat.read_sav(str(tmp_path / "data.sav"), user_missing=True, output_format="dict")
    assert cells == pyreadstat.read_sav(data.source, output_format="dict")[0]
    assert described.column_labels == ["Sex", "H", "A"]
    assert described.variable_value_labels["hours"] == {-1: "No job", 998: "Don't know", 999: "Declined"}


@pytest.mark.parametrize("missing", [[], [8, "Refused", -1], [998, 999, -1]])
def test_a_labelled_files_codes_are_written_back_with_no_codebook(missing, labelled, tmp_path):
    publish(labelled(missing=missing), tmp_path, FORMATS, with_codes=True)
    assert pd.read_csv(tmp_path / "data.csv").hours.tolist() == [40, 998, 999, 12, 30, -1]


def test_a_code_that_a_new_amount_equals_is_not_written_back(data, tmp_path):
    source = read_source(data(codebook=CODEBOOK, columns=["pay"]), None)
    rows = Parts.of(source.table.set_column(0, "pay", [[-8, None, None, None]]))
    assert not described_columns(rows, source.labels, {})[0].can_hold_codes
    assert write_data("sav", rows, source.labels, tmp_path / "data.sav").names == ["pay", "pay_missing_reason"]


def test_a_release_cannot_pass_off_another_column_as_reasons(data, tmp_path):
    source = read_source(config := data("pay\n1\n-8\n", missing=[-8]), None).table
    (release := tmp_path / "release.csv").write_text("pay,pay_missing_reason\n1,smoker\n,-8\n")
    assert load_companion(str(release), config, source, is_release=True).num_columns == 2


def test_yaml_a_table_and_inline_keys_say_the_same(tmp_path):
    entries = {name: CODEBOOK[name] for name in ("sex", "pay", "hours")} | {"change": "Change"}
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/book.yaml").write_text(yaml.safe_dump(entries))
    (tmp_path / "labels/book.csv").write_text(
        "Column;Code;Label;Missing;Note\nsex;;Sex;;\n;1;male;;\n;2;female;no;\n;3;UNUSED;;\npay;;Pay;;Net, a month.\n"
        "pay;-8;refused;yes;\npay;-9;not asked;x;\npay;-7;UNUSED;TRUE;\nhours;N;;yes;\nchange;;Change;;\n"
    )
    found = []
    for codebook in entries, "labels/book.yaml", "labels/book.csv":
        config = {"data": {"source": "s.csv", "codebook": codebook}, "marking": {"marked": ["pay"]}}
        (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
        found.append(load_config(tmp_path / "c.yaml").data.codebook)
    assert found[0] == found[1] == found[2]
    assert found[0]["pay"].missing == {"-8": "refused", "-9": "not asked", "-7": "UNUSED"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("b.yaml", "pay: {lable: Pay}", "b.yaml: unknown key 'codebook.pay.lable'. Did you mean 'label'"),
        ("b.yaml", "pay: {values: [1, 2]}", "codebook.pay.values: Input should be a valid dictionary"),
        ("b.yaml", "pay: {missing: [null]}", "codebook.pay: a code is empty"),
        ("b.yaml", "- pay", "data.codebook: b.yaml is not a codebook"),
        ("b.csv", "column,lable\npay,Pay\n", "unknown heading, 'lable'. Did you mean 'label'"),
        ("b.csv", "code,label\n1,a\n", "needs the heading 'column'"),
        ("b.csv", "column,code,label\npay,1,a\npay,1,b\n", "row 2 repeats a code of 'pay'"),
        ("b.csv", "column,label\npay,a\npay,b\n", "row 2 labels 'pay' a second time"),
        ("b.csv", "column,label,missing\npay,Pay,-8\n", "row 1: for 'pay', write a code under 'code'"),
    ],
)
def test_a_bad_codebook_is_explained(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_codebook(str(tmp_path / name))


def test_a_codebook_may_describe_more_columns_but_not_misspell_one(data):
    with pytest.warns(PopmaskWarning, match="describes 'region'"):
        read_source(data(codebook=CODEBOOK | {"region": "Region"}), None)
    with pytest.raises(InputError, match=r"data\.codebook: there is no column 'huors'\. Did you mean 'hours'"):
        read_source(data(codebook={"born": CODEBOOK["born"], "huors": {"missing": ["N"]}}), None)
    with pytest.raises(InputError, match="has 'pay' in two spellings"):
        read_source(data(codebook=CODEBOOK | {"PAY": "Pay"}), None)


def test_further_headings_are_passed_over_with_a_warning(tmp_path):
    (tmp_path / "b.csv").write_text("column,label,width\npay,Pay,8\n")
    with pytest.warns(PopmaskWarning, match="has 'width'"):
        assert read_codebook(str(tmp_path / "b.csv")) == {"pay": {"label": "Pay"}}


@pytest.mark.parametrize(
    ("licence", "expected"),
    [
        ("CC-BY-4.0", {"name": "CC-BY-4.0"}),
        ("See https://example.org/t.", {"title": "See https://example.org/t.", "path": "https://example.org/t"}),
        ("Research use only", {"title": "Research use only", "name": "other"}),
    ],
)
def test_a_licence_and_a_contact_are_valid_frictionless(licence, expected):
    header = header_of("t", "1", "2026-01-01T00:00:00Z", About(licence=licence, contact="Office <a.b@example.org>"))
    assert (header["licenses"], header["contributors"][0]["email"]) == ([expected], "a.b@example.org")
    assert frictionless.Package.validate_descriptor(header | {"resources": []}).valid
