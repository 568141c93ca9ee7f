"""What a method must do if it draws rows with the source's own types."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

from popmask import InputError, RefusedError
from popmask.methods.base import Inputs, Makes, Need
from popmask.methods.registry import METHODS, make_method
from popmask.tables.frames import from_frame
from tests.samples import every_type, marking_of

pytestmark = pytest.mark.parametrize(
    "name", [name for name, kind in METHODS.items() if kind.makes is Makes.ROWS and "domain" not in kind.model_fields]
)


def inputs_for(frame, marked):
    source = from_frame(frame, "source")
    marking = marking_of(source, marked)
    return Inputs(source, marking, marking.masked(source, np.random.default_rng(0)).slice(0, 100))


def draw(name, inputs, rows, seed=0, form=None):
    rng = np.random.default_rng(seed)
    quick = {option: 2 for option in METHODS[name].model_fields if option.endswith(("steps", "epochs", "min_rows"))}
    quick |= {"form": form} if "form" in METHODS[name].model_fields else {}
    if name == "households":  # of one member each
        source = inputs.source.append_column("home", [np.arange(inputs.source.num_rows)])
        return make_method(name, {}).sampler(Inputs(source, unit="home"), rng)(rows, rng).drop_columns("home")
    return make_method(name, quick).sampler(inputs, rng)(rows, rng)


def test_keeps_the_schema_and_gives_the_rows_asked_for(name, rng):
    frame = every_type(rng)
    frame["born (1500s)"] = np.datetime64("1500-01-01T12", "us") + rng.integers(0, 9000, 600).astype("m8[D]")
    inputs = inputs_for(frame.assign(single=frame.number.round(1).astype("float32")), ["number", "text", "day"])
    rows = draw(name, inputs, 1000)
    assert rows.schema == inputs.source.schema
    assert rows.num_rows == (1000 if METHODS[name].generates else inputs.source.num_rows)
    assert set(rows["constant"].to_pylist()) == {7}
    assert rows["empty"].null_count == rows.num_rows
    for column in "text", "huge", "postcode":
        assert set(rows[column].to_pylist()) <= set(inputs.source[column].to_pylist())
    assert rows["with gaps"].null_count
    assert 1505 < rows["born (1500s)"].to_pandas().median().year < 1520


def draws_or_declines(name):
    """Where nothing was linked, there is no marking to find. The paired forms decline with `recovery`."""
    return pytest.raises(RefusedError, match="cannot be told") if name == "recovery" else nullcontext()


def test_works_on_a_tiny_table_with_a_single_category(name, people):
    with draws_or_declines(name):
        rows = draw(name, inputs_for(people.head(20).assign(sex="female"), ["sex"]), 20, form="plain")
        assert rows["sex"].to_pylist() == ["female"] * 20


def test_works_where_no_column_varies(name):
    frame = pd.DataFrame({"a": [1.5] * 25, "b": ["x"] * 25, "c": [None] * 25})
    with draws_or_declines(name):
        assert draw(name, inputs_for(frame, ["a"]), 25, form="plain").to_pydict() == frame.to_dict("list")


def test_two_rows_give_rows_or_a_plain_refusal(name, people):
    inputs = inputs_for(people.head(2), ["weight"])
    if Need.TARGET in METHODS[name].needs:
        with pytest.raises(InputError, match="target rows"):
            draw(name, inputs, 2)
    elif METHODS[name].publishes_real_records:
        assert draw(name, inputs, 2).schema == inputs.source.schema
    else:
        with pytest.raises(InputError, match="a model needs at least 3"):
            draw(name, inputs, 2)
