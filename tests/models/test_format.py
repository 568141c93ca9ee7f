"""docs/model-format.md is enough to draw from a model: a reader that follows it agrees with popmask."""

import ast
import json
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

from benchmarks import planted
from benchmarks.planted import BMI
from popmask.gate.reference import reference_for_frame
from popmask.methods.models.population import fit_population
from popmask.methods.models.storage import load_population, save_population
from popmask.tables.kinds import kind_of, plain, to_numbers
from tests.models import independent_reader
from tests.samples import every_type

ROWS, FALSE_ALARMS = 20_000, 1e-4
FORMAT_1 = Path(__file__).with_name("format-1.parquet")
PAGE = Path(__file__).parents[2] / "docs/model-format.md"


def people(rng):
    return planted.people(rng, 1500)


def with_gaps(rng):
    frame = people(rng)
    return frame.assign(**{name: frame[name].mask(rng.random(1500) < 0.1) for name in ("height", "weight")})


def with_skips(rng):
    """Ages are fine enough to be drawn from intervals, some of which straddle the rule."""
    frame = people(rng).assign(age=rng.uniform(0, 80, 1500).round(2))
    is_asked = (frame.age >= 15) & (frame.region != "north")
    return frame.assign(**{"net pay": (frame.age * rng.lognormal(3, 0.2, 1500)).round().where(is_asked)})


def stays(rng):
    admitted = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 1500), "D")
    left = admitted + pd.to_timedelta(rng.integers(1, 30, 1500), "D")
    return pd.DataFrame({"admitted": admitted.date, "left on": left.date, "ward": rng.choice(["a", "b"], 1500)})


def series(rng):
    return pd.DataFrame(rng.normal(size=(1500, 4)).cumsum(axis=1).round(2), columns=list("abcd"))


SKIPS = {"net pay": "age < 15 or region in ['north']"}
CASES = {
    "every type": (every_type, {"groups": [["number", "grade", "price"], ["moment", "huge"]], "within": "flag"}),
    "weights": (people, {"marked": ["height", "weight"], "weight": "age"}),
    "skip rules": (with_skips, {"marked": "net pay", "skips": SKIPS, "within": [{"age": [40.5]}, "height > 170"]}),
    "found rules, merged strata": (with_skips, {"marked": "net pay", "within": "AGE // 10", "thin": "merge"}),
    "formulas with gaps": (with_gaps, {"marked": "bmi", "variables": BMI}),
    "a formula within a group": (people, {"marked": ["bmi", "size"], "variables": BMI}),
    "a renamed input": (people, {"marked": "weight", "variables": {"weight": "log(weight) / height", "h": "height"}}),
    "a written inverse": (
        stays,
        {
            "marked": "stay",
            "variables": {"stay": "`left on` - admitted", "admitted": "admitted"},
            "inverse": {"left on": "admitted + stay"},
        },
    ),
    "an angle": (series, {"marked": "z1", "map": "linear", "angle": 15, "columns": ["c", "a"]}),
    "a matrix": (series, {"marked": "z2", "map": "linear", "matrix": [[1, 2], [-1, 1]], "columns": ["a", "b"]}),
    "spherical": (series, {"marked": "radius", "map": "spherical"}),
    "fourier": (series, {"marked": "f1", "map": "fourier"}),
}


@pytest.fixture
def stored(tmp_path, rng):
    def store(make, settings):
        reference = reference_for_frame(make(rng), 0, settings)
        population = fit_population(reference.source, reference.marking, 15, rng)
        save_population(population, tmp_path / "model.parquet", rng)
        return tmp_path / "model.parquet"

    return store


def binned(table, name, bins):
    """A code for each row: its label, or its quantile's bin, with missing values apart."""
    if not kind_of(table.field(name)).is_quantity:
        return pd.factorize(plain(table[name]).to_pandas())[0] + 1
    values = to_numbers(table[name])
    edges = np.quantile(values[~np.isnan(values)], np.arange(1, bins) / bins) if np.isfinite(values).any() else []
    return np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values))


def p_value(first, second):
    """Of the independence of two codes."""
    return stats.chi2_contingency(stats.contingency.crosstab(first, second).count).pvalue


def p_values(ours, theirs):
    """That the two samples have one distribution: of each column, and of each pair."""
    both, side = pa.concat_tables([ours, theirs.cast(ours.schema)]), np.arange(2 * ROWS) < ROWS
    coarse = {name: binned(both, name, 5) for name in both.column_names}
    found = {name: p_value(side, binned(both, name, 50)) for name in coarse}
    return found | {(a, b): p_value(side, coarse[a] * 1000 + coarse[b]) for a, b in combinations(coarse, 2)}


def disagreements(found):
    return [key for key, chance in found.items() if chance < FALSE_ALARMS / len(found)]


def decimals(column):
    values = to_numbers(column.drop_null())
    return next((places for places in range(6) if np.allclose(values, values.round(places), 0, 1e-9)), None)


def assert_agree(path):
    population = load_population(path)
    ours = pa.concat_tables(population.batches(ROWS, seed=1))
    theirs = independent_reader.draw(path, ROWS, np.random.default_rng(2))
    assert (theirs.column_names, theirs.schema.types) == (ours.column_names, ours.schema.types)
    if weight := population.marking.weight:  # each sample has its own factor, so ranks are compared
        assert to_numbers(theirs[weight]).sum() == pytest.approx(to_numbers(ours[weight]).sum())
        ours, theirs = (
            rows.drop_columns(weight).append_column(weight, [stats.rankdata(to_numbers(rows[weight]), "dense")])
            for rows in (ours, theirs)
        )
    assert disagreements(p_values(ours, theirs)) == []
    for name in (field.name for field in ours.schema if pa.types.is_float64(field.type)):
        assert decimals(theirs[name]) == decimals(ours[name]), name


@pytest.mark.parametrize("case", CASES)
def test_the_reader_draws_as_popmask_does(stored, case):
    assert_agree(stored(*CASES[case]))


def test_the_reader_draws_from_a_model_of_format_1():
    assert_agree(FORMAT_1)


def test_the_readers_groups_are_independent_and_keep_their_own_links(rng):
    rows = independent_reader.draw(FORMAT_1, ROWS, rng).drop_null()  # rows that lack an input are another stratum
    height, weight = to_numbers(rows["height"]), to_numbers(rows["weight"])
    rows = rows.append_column("bmi", [weight / height**2]).append_column("size", [height * weight])
    codes = {name: binned(rows, name, 5) for name in ("bmi", "size", "sex", "age", "region", "smoker")}
    bmi = codes.pop("bmi")
    assert disagreements({name: p_value(bmi, other) for name, other in codes.items()}) == []
    assert p_value(codes["size"], codes["sex"]) < 1e-50


def test_the_comparison_sees_a_link_that_is_lost(rng):
    rows = independent_reader.draw(FORMAT_1, ROWS, rng)
    unlinked = rows.set_column(0, "sex", rows["sex"].take(rng.permutation(ROWS)))
    assert ("sex", "height") in disagreements(p_values(rows, unlinked))


def test_the_reader_keeps_a_skip_rule_in_every_row(stored, rng):
    rows = independent_reader.draw(stored(*CASES["skip rules"]), ROWS, rng).to_pandas()
    assert rows["net pay"].isna().equals((rows.age < 15) | (rows.region == "north"))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"format_version": 2}, "another format"),
        ({"marking": {"map": "learned", "columns": ["height", "weight"]}}, "unknown map"),
        ({"marking": {"variables": BMI | {"size": "round(height * weight)"}}}, "rounds"),
        ({"marking": {"variables": BMI | {"size": "body height * weight"}}}, "does not parse"),
    ],
)
def test_the_reader_stops_where_the_page_says(tmp_path, rng, change, reason):
    table = pq.read_table(FORMAT_1)
    description = json.loads(table.schema.metadata[b"popmask.model"]) | change
    pq.write_table(table.replace_schema_metadata({"popmask.model": json.dumps(description)}), tmp_path / "model")
    with pytest.raises(independent_reader.UnsupportedError, match=reason):
        independent_reader.draw(tmp_path / "model", 10, rng)


def test_the_page_names_every_column_and_key(stored):
    table = pq.read_table(stored(*CASES["formulas with gaps"]))
    description = json.loads(table.schema.metadata[b"popmask.model"])
    arrays = {name.rpartition("/")[2] for name in table.column_names if "/" in name and name[0].isdigit()}
    names = [*description, *description["groups"][0], "cell_sizes", "probe/NAME"]
    names += [f"G/S/{'rankingK' if name.startswith('ranking') else name}" for name in arrays]
    assert [name for name in names if f"`{name}`" not in PAGE.read_text()] == []


def test_the_reader_imports_only_pyarrow_numpy_and_the_standard_library():
    nodes = list(ast.walk(ast.parse(Path(independent_reader.__file__).read_text())))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {module.partition(".")[0] for module in modules} - sys.stdlib_module_names == {"numpy", "pyarrow"}
