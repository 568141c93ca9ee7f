import numpy as np

from popmask.metrics.dependence import Groups
from popmask.metrics.scan import finds_a_link
from popmask.tables.encode import Encoded


def test_a_large_stratum_that_skips_a_question_shows_no_link(rng):
    cells = np.repeat([0, 1], [5000, 15_000])
    sides = [Encoded((rng.lognormal(size=20_000) * (cells == 0))[:, None], (name,), (False,)) for name in "ab"]
    assert not finds_a_link(Groups(*sides, cells), 1e-5)
