import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import mutual_info_score

import popmask
from popmask.methods.alteration.labels import Labelling, labels_of
from popmask.methods.alteration.obfuscation.base import entanglement
from popmask.methods.alteration.obfuscation.substitution import randomized_response
from popmask.methods.alteration.probing import splits_of
from popmask.methods.alteration.windows import folded, records_of, rows_of
from popmask.methods.base import Inputs
from popmask.methods.neural.substitution import substitution_loss
from popmask.methods.registry import make_method
from popmask.metrics.gain import Guesses, normalised_gain
from popmask.tables.frames import from_frame
from tests.hiding.records import LABELS, mixed


def test_the_loss_and_its_gradient_are_the_papers(rng):
    logits = torch.tensor(rng.normal(0, 3, (40, 15)), requires_grad=True)
    private, useful, offered = rng.integers(3, size=(2, 40)), rng.integers(4, size=40), np.arange(15) % 4
    chances, entropy = logits.softmax(dim=1), lambda own: torch.special.entr(own).sum(dim=-1)
    hiding = sum(-np.mean(own == s) * entropy(chances[own == s].mean(dim=0)) for own in private for s in range(3))
    keeping = -np.log(4) * (chances * torch.tensor(useful[:, None] == offered)).sum(dim=1).log().mean()
    expected = hiding + 0.5 * keeping + 0.2 * entropy(chances).mean()

    indicators = torch.eye(4, dtype=torch.float64)  # of which the private labels leave one class empty
    loss = substitution_loss(
        logits, [indicators[own] for own in private], [(indicators[useful], indicators[offered])], (0.5, 0.2)
    )
    assert loss.item() == pytest.approx(expected.item())
    np.testing.assert_allclose(*(torch.autograd.grad(own, logits)[0] for own in (loss, expected)), atol=1e-9)


def test_the_bound_is_conditional_entropy_plus_total_correlation(rng):
    s = rng.integers(3, size=500)
    u = (s + (rng.random(500) < 0.3)) % 3
    v = (u > 0) ^ (rng.random(500) < 0.2)
    private, *useful = labels_of(pa.table({"s": s, "u": u, "v": v}), Labelling(private="s", useful=["u", "v"]))
    given_s = sum(np.mean(s == own) * stats.entropy(np.bincount((2 * u + v)[s == own])) for own in range(3))
    wanted = stats.entropy(np.bincount(u)) + stats.entropy(np.bincount(v))
    assert entanglement(private, useful).keepable == pytest.approx((given_s + mutual_info_score(u, v)) / wanted)


def test_warners_coin_reads_as_its_epsilon():
    (label,) = labels_of(pa.table({"s": [0, 0, 1, 1]}), Labelling(private="s"))
    chances = np.array([[0.75, 0.249, 0.001], [0.25, 0.74999, 0.00001]])
    assert randomized_response([label], [chances]).rows == [
        ["s", pytest.approx(np.log(100)), pytest.approx(np.log(3), abs=0.01)]
    ]


def test_the_interval_covers_the_true_gain_although_groups_succeed_together(rng):
    covered = []
    for _ in range(100):
        groups, truth = np.repeat(np.arange(80), 10), rng.integers(2, size=800)
        before, after = ({"own": np.eye(2)[truth ^ (rng.random(80) > own)[groups]]} for own in (0.95, 0.725))
        gain = normalised_gain(Guesses(truth, np.array([0.5, 0.5]), groups), before, after, rng)[1]
        covered.append(gain.low <= 0.5 <= gain.high)
    assert 0.88 < np.mean(covered) < 1


@given(st.lists(st.integers(0, 30), min_size=1, max_size=200))
def test_no_group_is_on_both_sides_or_tested_twice(values):
    groups = np.unique(values, return_inverse=True)[1]
    splits = list(splits_of(groups, np.random.default_rng(0)))
    assert all(len(learnt) and set(groups[learnt]).isdisjoint(groups[tested]) for learnt, tested in splits)
    assert sorted(row for _, tested in splits for row in tested) == list(range(len(groups) * (groups.max() > 0)))


@given(st.lists(st.integers(5, 30), min_size=1, max_size=5), st.integers(2, 5), st.integers(1, 7))
def test_windows_are_those_of_numpy_and_fold_back(sizes, length, stride):
    table = pa.table({"trial": np.repeat(range(len(sizes)), sizes), "x": (values := np.arange(sum(sizes)))})
    labelling = Labelling(windows={"series": "trial", "length": length, "stride": stride})
    records = records_of(table, labelling).select(["x"])
    views = [np.lib.stride_tricks.sliding_window_view(own, length) for own in np.split(values, np.cumsum(sizes)[:-1])]
    views = [np.unique([*own[::stride], *own[-1:]], axis=0) if stride <= length else own[::stride] for own in views]
    assert records["x"].to_pylist() == np.vstack(views).tolist()
    assert stride > length or np.array_equal(np.unique(records["x"].to_pylist()), values)
    assert folded(rows_of(records, labelling)[::-1], records, labelling) == records


def test_a_rare_class_cannot_hide_behind_accuracy(rng):
    side = rng.random(3000) < 0.05
    frame = pd.DataFrame({"side": side, "a": rng.normal(6 * side)})
    check = popmask.check(frame, frame[["a"]] + rng.normal(0, 6, (3000, 1)), private="side")["probing"]
    assert (check.status, check.effect < 0.1, "every class alike" in check.summary) == ("failed", True, True)


@pytest.mark.parametrize(("classes", "useful"), [(2, []), (120, ["town"])])
@pytest.mark.drill
def test_one_column_of_many_levels_is_looked_up(classes, useful, rng):
    town = np.arange(1800) % (120 if useful else 300)
    frame = pd.DataFrame({"side": town % classes, "town": town, "a": town % classes + rng.normal(0, 0.01, 1800)})
    frame = frame.astype({"side": "category", "town": "str"})
    check = popmask.check(frame, frame[["town"]].assign(a=rng.random(1800)), private="side", useful=useful)["probing"]
    assert (check.status, "one column" in check.summary) == ("failed", True)


@pytest.mark.drill
def test_a_probe_that_proves_nothing_does_not_pass(rng):
    frame = mixed(rng, 300)
    noise = frame.drop(columns="side").sample(frac=1, random_state=0, ignore_index=True)
    for source, more, message in [
        (frame.assign(side=rng.permutation(frame.side)), {}, "from the original either"),
        (frame, {"max_nag": 0.5}, "how shuffled rows look"),
        (frame.assign(site=1), {"group": "site"}, "of one group"),
        (frame.assign(site=frame.index % 3), {"group": "site"}, "too few groups"),
    ]:
        check = popmask.check(source, noise, **LABELS, **more)["probing"]
        assert (check.status, message in check.summary) == ("inconclusive", True)


def test_the_distance_transform_by_hand():
    frame = pd.DataFrame({"x": [0.01, 0.76, np.nan, 3.16, 3.16], "word": list("abcde")})
    altered = popmask.protect(frame, "distance_transform", deviation=0, window=2)
    privatized = np.array([1.01 + 1.25, 1.76 + 2.6, 4.16 + 1, 4.16 + 1])
    assert altered.x.dropna().tolist() == pytest.approx([privatized[0], *(privatized[1:] + privatized[:-1]) / 2])
    assert (altered.x.isna().tolist(), altered.word.tolist()) == (frame.x.isna().tolist(), list("abcde"))


def test_the_distance_transform_gives_mivules_figures(public_table, rng):
    iris = Inputs(from_frame(popmask.read_table(public_table("iris_uci.csv")), "Iris"))
    rows = {
        row[0]: row[1:] for own in make_method("distance_transform", {}).alter(iris, rng).findings for row in own.rows
    }
    assert rows["privatized mean"] == pytest.approx([8.078, 5.185, 5.959, 3.279], abs=0.06)
    assert rows["privatized correlation"] == pytest.approx([0.910, 0.840, 0.981, 0.953], abs=0.06)
    assert rows["Davies-Bouldin"] == pytest.approx([0.668, 0.765, 0.419], abs=0.08)
