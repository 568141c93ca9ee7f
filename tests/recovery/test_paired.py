"""The paired forms of the paper's approaches, and the gates that each learns by itself."""

from dataclasses import replace

import numpy as np
import pytest

import popmask
from popmask.marking.inference.frames import Frame
from popmask.marking.inference.proposals import Proposal
from popmask.methods.neural.samples import Samples
from popmask.methods.registry import make_method
from popmask.tables.frames import from_frame
from tests.recovery.test_search import factor_table, find

PAIRED = ["augmentation", "transport", "transfer", "hybrid"]


def mixed(rng, rows):
    table = factor_table(rng, 6, rows)
    return table.assign(c0=np.array(list("cadb"))[np.digitize(table.c0, [-1, 0, 1])], c1=table.c1.mask(table.c1 > 2))


@pytest.mark.parametrize("name", PAIRED)
def test_each_finds_the_groups_with_no_help_from_the_likelihood(rng, name):
    table, markings, problems = mixed(rng, 3300), (["c0", "c1"], ["c5"]), []
    frame = Frame(from_frame(table[300:], ""), Proposal("columns"))
    for marked in markings:
        target = from_frame(popmask.mask(table, marked, seed=0)[:300], "")
        problems.append(Samples(*(side.astype(np.float32) for side in frame.factors(target)), frame.owners, 6, rng))
    for marked, gates in zip(markings, make_method(name, {}).gates(problems), strict=True):
        assert list(table.columns[gates == gates[table.columns.get_loc(marked[0])]]) == marked


@pytest.mark.parametrize("name", PAIRED)
def test_each_masks_a_mixed_table_and_says_what_it_found(rng, name):
    table = mixed(rng, 2600)
    model = popmask.estimate(table[:2000], popmask.mask(table[2000:], ["c0", "c1"], seed=0)[:200], name, seed=0)
    assert f"{name} found the marking: 'c0', 'c1' apart from the rest" in model.notes[0]
    assert "agree on 100% of the variables" in model.notes[0]
    rows = model.sample(10_000)
    assert abs(rows.c1.corr(rows.c5)) < 0.04
    assert rows.c2.corr(rows.c3) == pytest.approx(table.c2.corr(table.c3), abs=0.06)
    assert rows.groupby("c0").c1.mean().to_dict() == pytest.approx(table.groupby("c0").c1.mean().to_dict(), abs=0.2)


def test_a_link_that_only_the_gates_cut_is_cut_unless_the_target_shows_it_kept(rng):
    finding = find(factor_table(rng, 4), 300, marked=["c0"])
    split = replace(finding.split, weights=finding.split.weights.copy())
    assert split.cautious.tolist() == split.also_cutting(np.array([1, 1, 0, 0])).tolist() == [1, 0, 0, 0]
    split.weights[1, 2:] = split.weights[2:, 1] = 1.2
    assert split.also_cutting(np.array([1, 1, 0, 0])).tolist() == [1, 2, 0, 0]


def test_a_target_that_was_not_masked_is_said_to_be_so(rng):
    table = factor_table(rng, 4, 2300)
    with pytest.raises(popmask.RefusedError, match=r"hybrid declined.*not masked"):
        popmask.estimate(table[:2000], table[2000:], "hybrid", seed=0)


def test_an_option_of_the_plain_form_chooses_it():
    assert make_method("hybrid", {"steps": 5, "deterministic": True}).is_paired
    assert not make_method("hybrid", {"map": "linear"}).is_paired
    with pytest.raises(popmask.InputError, match="frozen is an option of form: plain"):
        make_method("transfer", {"form": "paired", "frozen": 1})
