"""`marginals` learns from the rows only what the curator answers, and pays for what it asks."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import popmask
from popmask.methods.base import Inputs
from popmask.methods.privacy import marginals
from popmask.methods.privacy.base import PrivateSynthesizer
from popmask.methods.privacy.curator import Curator
from popmask.methods.privacy.mixture import counts_of
from popmask.methods.privacy.noise import SeededNoise
from popmask.methods.privacy.rounding import balanced
from popmask.methods.registry import make_method
from popmask.tables.frames import from_frame

pytestmark = pytest.mark.filterwarnings("ignore:With a seed")

MAX_ROWS = 3


class Recording(Curator):
    """Keeps each query and its answer. Given another's, it answers as that did, whatever the rows."""

    def __init__(self, other=None):
        super().__init__(30, 1e-9, SeededNoise(np.random.default_rng(0)), MAX_ROWS)
        self.queries, self.answers, self.script = [], [], other and other.answers

    def count(self, purpose, histograms, share):
        return self._recorded(np.concatenate(histograms), super().count(purpose, histograms, share))

    def choose(self, purpose, scores, count, share):
        return self._recorded(scores, super().choose(purpose, scores, count, share))

    def _recorded(self, query, answer):
        self.queries.append(query)
        self.answers.append(self.script[len(self.answers)] if self.script else answer)
        return self.answers[-1]


def parity(rng, rows, columns):
    """Every pair is independent, and the third column follows from the first two."""
    bits = rng.integers(2, size=(rows, columns))
    bits[:, 2] = bits[:, 0] ^ bits[:, 1]
    return pd.DataFrame(bits).add_prefix("x")


def domain_of(frame):
    return {name: {"values": [0, 1]} for name in frame}


def released(frame, curator):
    domain, rng = domain_of(frame) | {"x0": {"min": 0, "max": 1}}, np.random.default_rng(1)
    method = make_method("marginals", {"epsilon": 30, "steps": 8, "max_rows": MAX_ROWS, "domain": domain})
    people = from_frame(pd.DataFrame({"person": frame.index // MAX_ROWS}), "")
    return method.fit(Inputs(from_frame(frame, ""), people=people), rng, curator)(200, rng)


@pytest.fixture(params=[4, 17], ids=["every triple", "some triples"])
def first(request, rng):
    frame, curator = parity(rng, 900, request.param), Recording()
    frame.iloc[:MAX_ROWS] = frame.iloc[0]  # one person's rows in one cell move a table the most
    rows = released(frame, curator)
    assert any(counts.size == 8 for answer in curator.answers for counts in getattr(answer, "counts", []))
    return frame, curator, rows


def test_the_same_answers_give_the_same_release_from_any_rows(first, rng):
    frame, curator, rows = first
    other = pd.DataFrame(rng.random((50, frame.shape[1])) < 0.2, columns=frame.columns).astype(int)
    assert released(other, again := Recording(curator)).equals(rows)
    assert again.account == curator.account


def test_a_person_moves_no_query_by_more_than_was_paid_for(first):
    frame, curator, _ = first
    released(frame[MAX_ROWS:], without := Recording(curator))
    shares = {"gumbel": [], "discrete gaussian": []}
    for paid, query, other in zip(curator.account.mechanisms, curator.queries, without.queries, strict=True):
        move = query - other
        size = np.abs(move).max() if paid.noise == "gumbel" else np.linalg.norm(move) / np.sqrt(paid.count)
        shares[paid.noise].append(size / paid.sensitivity)
    assert [max(own) for own in shares.values()] == pytest.approx([1, 1])
    assert 29.99 < curator.account.epsilon_spent <= 30


@pytest.mark.parametrize(("options", "least", "most"), [({}, 0.95, 1), ({"pairs": 6}, 0.35, 0.65)])
def test_a_link_that_no_pair_shows_is_learnt_from_triples(options, least, most, rng):
    frame = parity(rng, 3000, 4)
    rows = popmask.synthesize(frame, "marginals", epsilon=4, seed=0, domain=domain_of(frame), **options).sample(2000)
    assert least < (rows.x2 == rows.x0 ^ rows.x1).mean() <= most


def test_rounding_lessens_sampling_error_and_favours_no_level(rng, monkeypatch):
    frame, models = pd.DataFrame(rng.choice(4, (3000, 4), p=[0.6, 0.3, 0.09, 0.01])).add_prefix("x"), []
    monkeypatch.setattr(marginals, "balanced", lambda model, *rest: models.append(model) or balanced(model, *rest))
    domain = {name: {"values": range(4)} for name in frame}
    popmask.synthesize(frame, "marginals", epsilon=50, seed=0, steps=16, domain=domain).sample(1)
    model, cliques = models[0], [clique for ways in (1, 2, 3) for clique in combinations(range(4), ways)]

    def misses(rows):
        counts = np.concatenate([counts_of(rows, model.sizes, clique) for clique in cliques])
        return np.abs(counts - len(rows) * np.concatenate(model.shares(cliques)))

    rounded = misses(balanced(model, cliques, 5000, rng))
    assert rounded.sum() < misses(model.draw(5000, rng)[0]).sum() / 2
    assert rounded[: model.sizes.sum()].max() < 4


def test_a_seed_gives_other_noise_than_it_did_for_pairs_alone():
    method = make_method("marginals", {"epsilon": 1, "domain": {"a": {"values": [0, 1]}}})
    earlier, now = (
        make(method, np.random.default_rng(0)) for make in (PrivateSynthesizer.curator, type(method).curator)
    )
    assert not set(earlier.noise.uniform(100)) & set(now.noise.uniform(100))
