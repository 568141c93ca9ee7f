"""Keys, the order of linked rows, and the joined table, beside pandas' own joins."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from popmask import InputError
from popmask.marking.linked.frames import keys_of
from popmask.marking.linked.joined import Join
from popmask.marking.linked.keys import Keys, with_defaults, with_new_keys, without_keys
from popmask.tables.hashes import row_hashes
from tests.linked.samples import KEYS, LINKS, as_linked, as_tables, clinic


@pytest.fixture(scope="module")
def frames():
    return clinic(homes=150)


def test_the_joined_table_is_what_pandas_joins(frames):
    linked, (homes, people, visits) = as_linked(frames), frames.values()
    joined = Join(linked, "people", ["people.income"])(linked).to_pandas().set_axis(people.id)
    by_person = visits.groupby("person")
    expected = {
        "homes.region": homes.set_index("id").region[people.home].set_axis(people.id),
        "visits (count)": by_person.size().reindex(people.id, fill_value=0),
        "visits.cost (last)": by_person.cost.last(),
        "visits.cost (mean step)": by_person.cost.diff().abs().groupby(visits.person).mean(),
        "visits.ward (first)": by_person.ward.first(),
        "people.age (max)": people.groupby("home").age.transform("max").set_axis(people.id),
    }
    for name, values in expected.items():
        pd.testing.assert_series_equal(joined[name], values.reindex(people.id), check_names=False, check_dtype=False)
    assert [name for name in joined if "income" in name] == ["people.income"]


def test_shuffled_units_stay_whole_under_new_keys(frames):
    linked, rng = as_linked(frames), np.random.default_rng(0)
    tables = with_new_keys(linked.in_random_order(rng), as_tables(frames), KEYS, rng)
    released = {name: table.to_pandas() for name, table in tables.items()}
    before, after = (row_hashes(Join(linked, "homes")(side)) for side in (linked, as_linked(released)))
    assert (sorted(before) == sorted(after), list(before) == list(after)) == (True, False)
    for name, frame in released.items():
        assert (list(frame), frame.id.isin(frames[name].id).any()) == (list(frames[name]), False)
    assert released["visits"].groupby("person").day.is_monotonic_increasing.all()


def test_links_alone_give_the_last_key_and_the_time(frames):
    assert keys_of(as_tables(frames), LINKS) == KEYS


def test_a_parents_default_key_may_not_repeat(frames):
    tables = as_tables(frames | {"people": frames["people"].assign(id=frames["people"].id.clip(2))})
    keys = with_defaults(tables, {name: replace(link, key=None) for name, link in KEYS.items()})
    with pytest.raises(InputError, match=r"'people\.id' has 1 duplicate"):
        without_keys(tables, keys)


def test_taking_units_takes_their_descendants(frames):
    linked = as_linked(frames)
    join = Join(linked, "homes")
    assert join(linked.take(np.array([7, 2]))).equals(join(linked).take([7, 2]))


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        ({"people": lambda rows: rows.drop(0)}, {}, r"'visits.person' has \d+ orphan"),
        ({"homes": lambda rows: rows.iloc[[0, *range(len(rows))]]}, {}, r"'homes.id' has 1 duplicate.*row 2"),
        ({"homes": lambda rows: rows.assign(id=rows.id.mask(rows.id == 3))}, {}, "missing in 1 row"),
        ({"people": lambda rows: rows.assign(home="x")}, {}, "another type"),
        ({}, {"homes": Keys("id", "visits", "id")}, "cycle"),
        ({}, {"people": Keys("id")}, "'homes', 'people' have no parent"),
        ({}, {"people": Keys("id", "home", "home")}, "Did you mean 'homes'"),
        ({}, {"visits": Keys("id", "people", "person", "ward")}, "cannot order a series"),
    ],
)
def test_faulty_keys_are_named(frames, change, keys, message):
    with pytest.raises(InputError, match=message):
        as_linked(frames | {name: how(frames[name]) for name, how in change.items()}, KEYS | keys)
