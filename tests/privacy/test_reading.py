"""One row must not change how the others are read, or it would show through any noise."""

from datetime import date

import pandas as pd
import pyreadstat
import pytest

from popmask import InputError
from popmask.core.yaml_file import read_yaml
from popmask.methods.registry import make_method
from popmask.methods.settings import DataConfig
from popmask.release.inputs import read_source

AMOUNTS, DAYS = {"min": 0, "max": 9999}, {"min": "2020-01-01", "max": "2020-12-31"}


def read(path, entry, **settings):
    method = make_method("marginals", {"epsilon": 1, "domain": {"x": entry}})
    data = DataConfig(source=str(path), columns=["x"], **settings)
    return method.in_domain(read_source(data, None, {"x": method.domain["x"].read_as}).table)["x"].to_pylist()


@pytest.mark.parametrize(
    ("entry", "usual", "odd", "settings", "expected"),
    [
        (AMOUNTS, "1.234;1", "2.5;0,5", {}, 1.234),
        (AMOUNTS, "1.234;1", "2;0,5", {}, "Set data.decimal"),
        (AMOUNTS, "1.234;1", "2,5;1", {}, "Set data.decimal"),
        (AMOUNTS, "1.234;1", "2,5;1", {"decimal": ","}, 1234),
        (AMOUNTS, "1,234;1", "2.5;1", {"decimal": ","}, "has decimal points"),
        (AMOUNTS, "1,234;1", "2,5;1", {"decimal": "."}, "row 31: the value is not a valid number"),
        (DAYS, "03/04/2020;1", "13/04/2020;1", {}, "Set data.dates"),
        (DAYS, "03/04/2020;1", "13/04/2020;1", {"dates": "day-first"}, date(2020, 4, 3)),
        (AMOUNTS, "5;1", "6;01", {"where": "y == 1"}, "Give it under data.types"),
        (AMOUNTS, "5;1", "6;01", {"where": "y == 1", "types": {"y": "integer"}}, 5),
        ({"values": ["a"]}, "a;1", "a;\xe9", {}, "set data.encoding"),
    ],
)
def test_text_is_read_cell_by_cell_or_not_at_all(entry, usual, odd, settings, expected, tmp_path):
    (path := tmp_path / "rows.csv").write_text("\n".join(["x;y", *[usual] * 30, odd]), encoding="cp1252")
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read(path, entry, **settings)
    else:
        assert read(path, entry, **settings)[:30] == [expected] * 30


@pytest.mark.parametrize(("values", "expected"), [(["no", "yes"], ["no", "yes", None]), ([1, 2, 3], [1, 2, 3])])
def test_a_code_without_a_label_leaves_the_others_theirs(values, expected, tmp_path):
    labels = {"x": {1: "no", 2: "yes"}}
    pyreadstat.write_sav(pd.DataFrame({"x": [1.0, 2, 3]}), path := tmp_path / "rows.sav", variable_value_labels=labels)
    assert read(path, {"values": values}) == expected


def test_a_config_keeps_codes_as_they_are_written(tmp_path):
    (path := tmp_path / "config.yaml").write_text("values: [02134, 12:30, 0, 10, -3]")
    assert read_yaml(path)["values"] == ["02134", "12:30", 0, 10, -3]
