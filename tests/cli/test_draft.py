"""`popmask init --codebook --epsilon` drafts a domain, in which no row has a say."""

import json
from pathlib import Path

import pandas as pd
import pytest
import yaml

from popmask import InputError
from popmask.release.config import load_config

HEADER = "id,sex,area,pay,born,hours,job,\n"
CODEBOOK = {
    "SEX": {"values": {1: "male", 2: "female", 9: "refused"}, "missing": [9]},
    "area": {"values": {"01": "north", "02": "south"}},
    "pay": {"values": {"min": 1, "max": 500, "step": 5, 0: "none"}, "missing": {-8: "refused"}},
    "born": {"values": {"min": "1920-01-01", "max": "2010-12-31"}},
    "hours": {"values": {99: "99 or more"}},
}
DRAFT = ("init", "survey.csv", "--codebook", "codebook.json", "--epsilon", 1, "--identifiers", "id")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("codebook.json").write_text(json.dumps(CODEBOOK))
    Path("survey.csv").write_text(HEADER + "1,1,01,20,1970-05-01,38,cook,\n2,9,02,-8,1980-01-31,40,clerk,\n")


def drafted():
    return yaml.safe_load(Path("survey.yaml").read_text())


def test_the_codebook_gives_the_domain_and_a_gap_stops_the_config(cli):
    assert json.loads(cli(*DRAFT, "--json").stdout)["gaps"] == ["hours", "job"]
    assert drafted()["methods"][0]["domain"] == {
        "sex": {"values": [1, 2]},
        "area": {"values": ["01", "02"]},
        "pay": {"min": 0, "max": 500},
        "born": {"min": "1920-01-01", "max": "2010-12-31"},
        "hours": "FILL IN",
        "job": "FILL IN",
    }
    config = Path("survey.yaml")
    for name, entry in ("hours", "{min: 0, max: 99}"), ("job", "{values: [cook, clerk]}"):
        with pytest.raises(InputError, match=f"domain.{name}"):
            load_config(config)
        config.write_text(config.read_text().replace("FILL IN", entry, 1))
    assert list(load_config(config).data.codebook["pay"].missing) == ["-8"]


@pytest.mark.parametrize(
    "rows",
    [
        "7,3,x,1e9,,-9,Ann Smith,a cell with no name\n" * 60,
        "id,sex,area,pay,born,hours,job,\n",
        "1,?,?,?,31.01.1980,999,N,\n\nSource: a note,,,,,,,\n",
    ],
)
def test_other_rows_under_the_same_header_give_the_same_config(rows, cli):
    first = cli(*DRAFT).output, Path("survey.yaml").read_bytes()
    Path("survey.yaml").unlink()
    Path("survey.csv").write_text(HEADER + rows)
    assert (cli(*DRAFT).output, Path("survey.yaml").read_bytes()) == first


@pytest.mark.parametrize(
    "values",
    [
        {"min": 0},
        {"min": 5, "max": 1},
        {"min": 0, "max": 9, "N": "none"},
        {"min": 0, "max": "2020-01-01"},
        {"min": "0,5", "max": "1,500"},
        {"Min": 0, "Max": 9},
    ],
)
def test_what_is_no_whole_range_is_a_gap(values, cli):
    Path("codebook.json").write_text(json.dumps({"pay": {"values": values}}))
    assert "pay" in json.loads(cli(*DRAFT, "--json").stdout)["gaps"]


def test_a_unit_leaves_max_rows_to_the_holder(cli):
    cli(*DRAFT[:-2], "--unit", "ID")
    (method,) = drafted()["methods"]
    assert (drafted()["data"]["unit"], method["max_rows"], "id" in method["domain"]) == ("id", "FILL IN", False)


def test_a_stata_file_is_read_as_the_codes_that_the_codebook_lists(cli):
    pd.DataFrame({"sex": [1, 2]}).to_stata("survey.dta", write_index=False, value_labels={"sex": {1: "m", 2: "f"}})
    cli("init", "survey.dta", *DRAFT[2:-2])
    assert drafted()["data"]["labels"] is False


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (None, DRAFT[:4], "go together"),
        (None, (*DRAFT, "--marked", "pay"), "takes no --marked"),
        (None, (*DRAFT, "--epsilon", 0), "must be positive"),
        (None, (*DRAFT, "--unit", "home"), "home"),
        ("Ann,1,x\nBob,2,y\n", DRAFT, "describes no column"),
        ('{"id": 1, "sex": 1}\n{"id": 2, "Ann": 1}\n', DRAFT, "rows would name the columns"),
    ],
)
def test_bad_input_writes_nothing(content, arguments, message, cli):
    if content:
        Path("survey.csv").write_text(content)
    result = cli(*arguments)
    assert (result.exit_code, message in result.output, "Ann" in result.output) == (2, True, False)
    assert not Path("survey.yaml").exists()
