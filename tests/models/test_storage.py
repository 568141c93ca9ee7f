import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.planted import BMI
from popmask import InputError
from popmask.gate.reference import reference_for_frame
from popmask.methods.models.population import fit_population
from popmask.methods.models.storage import load_population, save_population
from tests.samples import every_type


@pytest.fixture
def stored(tmp_path):
    def store(frame, **settings):
        reference, rng = reference_for_frame(frame, 0, settings), np.random.default_rng(0)
        population = fit_population(reference.source, reference.marking, 15, rng)
        save_population(population, tmp_path / "model.parquet", rng)
        return population, tmp_path / "model.parquet"

    return store


def assert_draws_alike(population, path):
    assert load_population(path)(500, np.random.default_rng(1)) == population(500, np.random.default_rng(1))


def test_every_type_survives_storage(stored, rng):
    assert_draws_alike(
        *stored(every_type(rng), groups=[["number", "grade", "price"], ["moment", "huge"]], within="flag")
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"marked": "bmi", "variables": BMI},
        {"marked": "share", "variables": {"share": "weight / (weight + height)", "sum": "weight + height"}},
        {"marked": "radius", "map": "spherical", "columns": ["height", "weight"], "weight": "age"},
    ],
)
def test_every_kind_of_marking_survives_storage(stored, people, settings):
    assert_draws_alike(*stored(people, **settings))


def test_the_model_holds_no_source_value(stored, people, rng):
    people["pay"] = rng.lognormal(size=len(people))
    people.loc[0, "region"] = "SECRET"
    _, path = stored(people.astype({"region": "category"}), marked="pay")
    table = pq.read_table(path)
    numbers = np.concatenate([c[0].values.to_numpy() for c in table.columns if c.type.value_type == pa.float64()])
    assert not np.isin(people.pay, numbers).any()
    assert "SECRET" not in str([column[0].values for column in table.columns]) + str(table.to_pylist())


def test_the_model_does_not_depend_on_how_the_groups_were_related(stored, people):
    first = stored(people, marked="weight")[1].read_bytes()
    assert first == stored(people.assign(weight=people.weight[::-1].to_numpy()), marked="weight")[1].read_bytes()


def test_the_model_does_not_tell_a_marked_values_mean_weight(stored, rng):
    frame = pd.DataFrame({"kind": ["a", "b"] * 1000, "pay": rng.normal(size=2000) + np.tile([0, 9], 1000)})
    population, _ = stored(frame.assign(factor=np.tile([1, 3], 1000)), marked=["kind", "pay"], weight="factor")
    kind, pay = population.models[1].steps
    assert sorted(kind.tree.count) == pytest.approx([333, 1000], abs=15)
    assert pay.tree.count[pay.cells.high[pay.tree.cell] < 4.6].sum() == pytest.approx(333, abs=25)


def test_a_model_of_format_1_still_opens():
    rows = load_population(Path(__file__).parent / "format-1.parquet")(20_000, np.random.default_rng(0)).to_pandas()
    assert list(rows.columns) == ["sex", "age", "region", "height", "weight", "smoker"]
    assert (rows.weight / (rows.height / 100) ** 2).mean() == pytest.approx(25.8, abs=0.5)


def rewritten(path, change):
    table = pq.read_table(path)
    pq.write_table(change(table), path)


def newer(table):
    description = json.loads(table.schema.metadata[b"popmask.model"]) | {"format_version": 2}
    return table.replace_schema_metadata({"popmask.model": json.dumps(description)})


def looping(table):
    children = table["0/3/children"][0].as_py()
    return table.set_column(table.column_names.index("0/3/children"), "0/3/children", [[[0, *children[1:]]]])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:60] + b"\xff" * 200 + path.read_bytes()[260:]), "is damaged"),
        (lambda path: rewritten(path, lambda table: table.replace_schema_metadata()), "not a popmask model"),
        (lambda path: rewritten(path, looping), "is damaged"),
        (lambda path: rewritten(path, newer), "newer format"),
    ],
)
def test_a_bad_model_is_named(stored, people, damage, message):
    _, path = stored(people, marked="weight")
    damage(path)
    with pytest.raises(InputError, match=f"model.parquet .*{message}"):
        load_population(path)
