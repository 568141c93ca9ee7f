import pytest

from popmask.gate.checks import run_check
from popmask.gate.comparison import Comparison, Reference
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
