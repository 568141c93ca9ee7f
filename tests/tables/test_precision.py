import numpy as np
import pyarrow as pa
import pytest

from popmask.tables.precision import grid_of


def step_of(values):
    grid = grid_of(pa.chunked_array([values]))
    return grid and grid.step / grid.divisions


@pytest.mark.parametrize("step", [0.001, 0.1, 0.25, 0.5, 1, 100])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_finds_the_recording_grid(rng, step, dtype):
    assert step_of((rng.integers(-900, 900, 500) * step).round(3).astype(dtype)) == step


def test_sees_through_single_precision_and_a_change_of_unit(rng):
    heights = rng.normal(170, 10, 2000).round(1)
    assert step_of(heights.astype("float32").astype("float64")) == 0.1
    assert step_of(heights / 2.54) == pytest.approx(0.1 / 2.54)
    assert step_of((heights / 2.54).round(6)) == pytest.approx(0.1 / 2.54)
    assert step_of(np.log(heights)) == pytest.approx(0.1 / 170, rel=0.2)


def test_full_precision_has_no_grid(rng):
    assert step_of(rng.normal(170, 10, 500)) is None


def test_imputed_values_do_not_hide_the_grid(rng):
    values = rng.normal(170, 10, 1000)
    values[300:] = values[300:].round(1)
    assert step_of(values) == 0.1


def test_many_whole_numbers_do_not_coarsen_the_grid(rng):
    values = rng.normal(70, 10, 1000).round(1)
    values[:700] = np.rint(values[:700])
    assert step_of(values) == 0.1
