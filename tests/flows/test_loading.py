"""What a recipient gets from a release with a codebook, whichever format it has."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import popmask
from benchmarks import planted

CODEBOOK = {
    "sex": {"label": "Sex", "values": {1: "male", 2: "female"}},
    "area": {"values": {"007": "Coast", "=b": "Hills"}},
    "net pay": {"label": "Net pay", "note": "For a month.", "missing": {-8: "not asked", -9: "refused"}},
    "age": {"missing": {-1: "unknown"}},
}


@pytest.fixture(scope="module")
def published(run_in, tmp_path_factory):
    rng = np.random.default_rng(0)
    people = planted.people(rng, 700)
    pay = np.where(rng.random(700) < 0.2, rng.choice([-8, -9], 700), 10 * people.weight.round().astype(int))
    source = pd.DataFrame({"sex": 1 + (people.sex == "female"), "area": rng.choice(["007", "=b"], 700), "net pay": pay})
    source["age"] = (people.age // 10).mask(rng.random(700) < 0.1, -1)
    publish = {"formats": ["parquet", "csv", "xlsx", "sav", "dta"], "missing_codes": True, "disclose_marking": True}
    config = {"marking": {"marked": "net pay"}, "methods": ["population"], "publish": publish}
    return run_in(tmp_path_factory.mktemp("loading"), source, {"codebook": CODEBOOK}, **config).release


def test_the_codebook_describes_the_rows_and_a_sample_is_typed_like_them(published):
    release = popmask.load(published)
    book = release.codebook.set_index("column")
    assert book.loc["net pay"].to_dict() == {
        "title": "Net pay",
        "type": "integer",
        "note": "For a month.",
        "value_labels": {},
        "missing_codes": {-8: "not asked", -9: "refused"},
        "group": "marked",
    }
    assert book.value_labels[["sex", "area"]].tolist() == [{1: "male", 2: "female"}, {"007": "Coast", "=b": "Hills"}]
    assert release.rows.sex.cat.categories.tolist() == [1, 2]
    assert release.sample(700).dtypes.equals(release.rows.dtypes)


@pytest.mark.parametrize("form", ["csv", "xlsx", "sav", "dta"])
def test_missing_codes_become_blanks_and_reasons_in_every_format(published, form, tmp_path):
    package = json.loads((published / "datapackage.json").read_text())
    package["resources"] = [resource for resource in package["resources"] if resource["path"] == f"data.{form}"]
    (tmp_path / "datapackage.json").write_text(json.dumps(package))
    shutil.copy(published / f"data.{form}", tmp_path)
    found, expected = popmask.load(tmp_path), popmask.load(published)
    rows = found.rows.set_axis(expected.rows.columns, axis="columns")
    pd.testing.assert_frame_equal(rows.astype(object), expected.rows.astype(object))
    assert found.codebook.missing_codes.equals(expected.codebook.missing_codes)
    assert found.codebook.value_labels[:2].equals(expected.codebook.value_labels[:2])
