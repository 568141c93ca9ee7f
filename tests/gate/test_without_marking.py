import numpy as np
import pandas as pd
import pytest

from popmask.gate.checks import run_check
from popmask.gate.comparison import Comparison
from popmask.gate.reference import Reference
from popmask.randomness import Streams
from popmask.tables.frames import from_frame
from tests.samples import correlated


def leak_of(source, target, candidate):
    source, target, candidate = (from_frame(frame, "") for frame in (source, target, candidate))
    return run_check("independence", Comparison(Reference(source, Streams(b""), target=target), candidate))


@pytest.mark.parametrize(("left", "status"), [(0, "passed"), (0.32, "inconclusive"), (0.6, "failed"), (1, "failed")])
def test_leak_is_the_position_between_target_and_source(rng, left, status):
    check = leak_of(correlated(rng, 5000, 0.8), correlated(rng, 1500, 0), correlated(rng, 5000, 0.8 * left))
    assert check.status == status
    assert check.effect == pytest.approx(left, abs=0.12)


@pytest.mark.parametrize(("correlation", "rows"), [(0.1, 100), (0, 1000), (0.8, 10)])
def test_the_source_never_passes_when_the_target_cannot_be_told_from_it(rng, correlation, rows):
    source = correlated(rng, 3000, correlation)
    assert leak_of(source, correlated(rng, rows, 0), source).status == "inconclusive"


def test_removing_the_strongest_link_does_not_hide_another(rng):
    def table(rows, strong, weak):
        x, y, noise = rng.normal(size=(3, rows))
        return pd.DataFrame({"x": x, "y": y, "m": strong * x + weak * (y**2 - 1) + np.sqrt(5 - strong**2) * noise})

    assert not leak_of(table(5000, 2, 0.6), table(1000, 0, 0), table(5000, 0, 0.6)).passed
