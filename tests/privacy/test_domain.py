from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from popmask import InputError
from popmask.methods.privacy.columns import Grid
from popmask.methods.privacy.domain import Range, inside
from popmask.methods.registry import make_method


def placed(entry, cells):
    domain = make_method("marginals", {"epsilon": 1, "domain": {"X": entry}}).domain
    return inside(domain, pa.table({"x": cells}))[0]["x"].to_pylist()


@pytest.mark.parametrize(
    ("entry", "spellings", "expected"),
    [
        (
            {"min": 0, "max": 10},
            [[-5, 3, 99, None], [-0.1, 3.0, 1e300, None], ["-5", "03", "99", "NA"]],
            [0, 3, 10, None],
        ),
        ({"values": [1, 2]}, [[2, 1, 7], [2.0, 1.0, 1.5], ["2", "01", "x"], [Decimal("2.0"), 1, 3]], [2, 1, None]),
        ({"values": [0.1, 2]}, [[0.1, 2], ["0.10", "2"], pa.array([0.1, 2], pa.float32())], [0.1, 2]),
        (
            {"values": ["02134", "10001"], "other": "else"},
            [["02134", "9", None], [2134, 9, None]],
            ["02134", "else", None],
        ),
        ({"values": ["a"], "other": "b"}, [["a", "NA", "z"], ["a", None, "z"]], ["a", None, "b"]),
        ({"values": ["1", "01", "NA"]}, [["01", "1", "NA"]], ["01", "1", "NA"]),
        ({"values": [True, False]}, [[True, False], ["TRUE", "false"], [1, 0]], [True, False]),
        ({"values": [1, "many"]}, [["many", "1.0"], pa.array(["many", "1"]).dictionary_encode()], ["many", "1"]),
        ({"values": [date(2020, 1, 2)]}, [[date(2020, 1, 2)], [datetime(2020, 1, 2)]], ["2020-01-02"]),
        (
            {"min": "2020-01-01", "max": date(2020, 12, 31)},
            [
                ["2020-05-06", "1900-01-01"],
                [datetime(2020, 5, 6, 23), datetime(1900, 1, 1)],
                ["2020-05-06 10:00", "1900-01-01"],
                pa.array([datetime(2020, 5, 5, 23), datetime(1900, 1, 1)], pa.timestamp("s", "+09:00")),
            ],
            [date(2020, 5, 6), date(2020, 1, 1)],
        ),
    ],
)
def test_a_cells_place_does_not_depend_on_its_columns_type(entry, spellings, expected):
    assert [placed(entry, cells) for cells in spellings] == [expected] * len(spellings)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"min": 3, "max": 3}, "min must be below max"),
        ({"min": 0, "max": "2020-01-01"}, "both must be numbers"),
        ({"min": 0, "max": float("inf")}, "domain.X.max"),
        ({"min": 0, "max": 1e300}, "too large"),
        ({"min": 0, "max": 1, "step": 2}, "step must fit"),
        ({"min": 0}, "domain.X: write"),
        ({"min": 0, "maximum": 1}, "domain.X: write"),
        ({"values": ["a", None]}, "leave missing out"),
        ({"values": []}, "at least 1"),
        ({"values": ["a", "a"]}, "listed twice"),
        (["a", "b"], r"\{values: \[A, B\]\}"),
        ({"min": "2020-01-01", "max": "2021-01-01"}, "write min and max as numbers"),
    ],
)
def test_a_bad_entry_is_named(entry, message):
    with pytest.raises(InputError, match=message):
        placed(entry, [1])


@given(st.integers(-(10**7), 10**7), st.integers(1, 10**9), st.sampled_from([0.01, 0.25, 1, 5]))
def test_a_grid_draws_values_from_the_cells_asked_for(low, steps, step):
    entry = Range(min=low, max=low + steps * step, step=step)
    grid = Grid.of_range("x", entry, step, 50)
    values = grid.values(np.arange(len(grid)), np.random.default_rng(0))
    assert len(grid) < 110
    assert grid.cells(pa.chunked_array([values])).tolist() == list(range(len(grid)))
    assert (values[-2].as_py(), values[-1].as_py()) == (pytest.approx(entry.max, abs=1e-6), None)
