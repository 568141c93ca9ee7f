"""`mask` and `check` on a dict of frames."""

import re

import numpy as np
import pandas as pd
import pytest

import popmask
from benchmarks import linked_leaks
from benchmarks.linked_leaks import dealt, renumbered
from popmask import InputError, RefusedError
from popmask.core.randomness import Streams
from popmask.gate.linked import checks
from popmask.gate.linked.identifiers import suspects_in
from popmask.gate.linked.single_rows import in_single_rows
from popmask.gate.reference import Reference
from popmask.marking.build import build_marking
from popmask.marking.linked.source import LinkedSource
from popmask.marking.spec import MarkingSpec
from tests.linked.samples import KEYS, LINKS, as_tables, clinic

drill = pytest.mark.drill


@pytest.fixture(scope="module")
def frames():
    return clinic(homes=150)


def changed(frames, name, **columns):
    return frames | {name: frames[name].assign(**columns)}


def of_person(frames, column):
    return frames["visits"].person.map(frames["people"].set_index("id")[column])


def histories(frames):
    return sorted(tuple(rows.cost) for _, rows in frames["visits"].sort_values("day").groupby("person"))


def judged(frames, released, marked="people.income"):
    """Only the checks that are particular to linked tables, which is quick."""
    source = LinkedSource(as_tables(frames), KEYS, MarkingSpec(marked=marked))
    reference = Reference(source.table, Streams(b""), build_marking(source.table, source.joined_spec))
    return {check.name: check.summary for check in checks.judge(source, reference, as_tables(released), {}).objections}


def test_a_column_moves_and_all_else_stays(frames):
    frames = changed(frames, "people", id=frames["people"].id.astype("category"))
    released = popmask.mask(frames, "people.income", links=LINKS, seed=1)

    def joined(tables):
        people = tables["people"].astype({"id": int}).merge(tables["homes"], left_on="home", right_on="id")
        return people.merge(tables["visits"], left_on="id_x", right_on="person").sort_values(["cost", "day", "age"])

    before, after = joined(frames), joined(released)
    free = ["region", "age", "day", "cost", "ward"]
    assert before[free].to_numpy().tolist() == after[free].to_numpy().tolist()
    assert sorted(released["people"].income) == sorted(frames["people"].income)
    assert np.mean(before.income.to_numpy() == after.income.to_numpy()) < 0.05
    assert released["people"].id.dtype == "int64"  # categories would list the real keys
    assert judged(frames, released) == {}


def test_a_history_moves_whole(frames):
    released = popmask.mask(frames, "visits", links=LINKS, within="homes.region", seed=1)

    def by_region(tables):
        return of_person(tables, "home").map(tables["homes"].set_index("id").region).value_counts().to_dict()

    def owners(tables):
        return set(zip(of_person(tables, "income"), tables["visits"].cost, strict=True))

    assert (histories(released), by_region(released)) == (histories(frames), by_region(frames))
    assert len(owners(frames) & owners(released)) < 0.05 * len(owners(frames))


def test_check_passes_a_masking_and_fails_the_source():
    frames = clinic(homes=250)
    released = renumbered(dealt(frames, rng := np.random.default_rng(0)), rng)
    assert popmask.check(frames, released, "people.income", links=LINKS).passed
    assert {"order", "keys"} <= judged(frames, frames).keys()


@drill
@pytest.mark.parametrize("marked", ["visits", "visits.cost", "homes.region", "people", ["people.income", "visits"]])
def test_a_masking_at_any_level_passes(marked):
    frames = clinic()
    assert popmask.check(frames, popmask.mask(frames, marked, links=LINKS, seed=1), marked, links=LINKS).passed


@drill
@pytest.mark.parametrize("leak", linked_leaks.LEAKS, ids=lambda leak: leak.__name__)
def test_a_planted_leak_is_caught(leak):
    assert linked_leaks.trial(leak.__name__, 0) in (("independence failed",), ("order failed",))


@drill
def test_weighted_totals_hold_when_histories_move():
    frames, rng = clinic(), np.random.default_rng(0)
    counts = frames["visits"].person.value_counts().reindex(frames["people"].id, fill_value=0).to_numpy()
    frames = changed(frames, "people", final_weight=(rng.uniform(50, 400, len(counts)) + 15 * counts).round())
    with pytest.raises(RefusedError, match=r"weight='people\.final_weight'"):
        popmask.mask(frames, "visits", links=LINKS)
    released = popmask.mask(frames, "visits", links=LINKS, weight="people.final_weight", seed=1)
    assert of_person(released, "final_weight").sum() == pytest.approx(of_person(frames, "final_weight").sum(), 0.01)
    assert popmask.check(frames, released, "visits", links=LINKS, weight="people.final_weight").passed


def test_a_skip_pattern_across_tables_is_kept(frames):
    frames = frames | {"visits": frames["visits"][of_person(frames, "age") >= 35]}
    assert of_person(popmask.mask(frames, "visits", links=LINKS, seed=1), "age").min() >= 35


def in_order_of(frames, values):
    return frames["people"].assign(place=values).sort_values(["home", "place"]).drop(columns="place")


def test_each_order_that_a_release_carries_is_checked(frames):
    rng, true = np.random.default_rng(0), frames["people"].income
    ranks, masked = true.argsort().argsort().to_numpy(), dealt(frames, rng)
    by_key = renumbered(masked, rng, people=ranks)
    numbered = renumbered(masked | {"people": masked["people"].assign(true=true)}, rng)
    true_now = numbered["people"].pop("true")
    standing = numbered["visits"].person.map(true_now.set_axis(numbered["people"].id)).argsort()
    leaks = {
        "keys of 'people'": by_key,
        "rows of 'people', siblings": numbered | {"people": in_order_of(numbered, true_now)},
        "rows of 'visits'": numbered | {"visits": numbered["visits"].iloc[standing]},
    }
    for words, released in leaks.items():
        assert words in judged(frames, released)["order"]
    assert judged(frames, numbered | {"people": in_order_of(numbered, numbered["people"].age)}) == {}


def test_a_marked_table_may_not_keep_the_order_of_its_source(frames):
    rng = np.random.default_rng(0)
    owners = pd.Series(rng.permutation(frames["people"].id), frames["people"].id)
    moved = changed(frames, "visits", person=frames["visits"].person.map(owners))
    released = renumbered(moved, rng, visits=np.arange(len(frames["visits"])))
    assert "stand as in the source" in judged(frames, released, "visits")["order"]


@pytest.mark.parametrize(
    ("name", "change", "check"),
    [
        ("people", lambda table: table[1:], "links"),
        ("visits", lambda table: table.assign(id=10**6), "links"),
        ("visits", lambda table: table[1:], "tables"),
        ("visits", lambda table: table.assign(person=np.roll(table.person, 1)), "tables"),
        ("visits", lambda table: table.assign(id=[7, *table.id[1:]]), "keys"),
        ("visits", lambda table: table.assign(old=table.id), "schema"),
    ],
)
def test_a_damaged_release_fails(frames, name, change, check):
    released = renumbered(dealt(frames, rng := np.random.default_rng(0)), rng)
    assert check in judged(frames, released | {name: change(released[name])})


def test_new_keys_may_not_follow_the_real_ones(frames):
    released = renumbered(dealt(frames, rng := np.random.default_rng(0)), rng, people=np.arange(len(frames["people"])))
    assert "'people.id' runs in step with the real keys" in judged(frames, released)["keys"]


@drill
def test_the_months_of_a_panel_are_not_dealt_out_alone(frames):
    frames = changed(frames, "visits", day=frames["visits"].groupby("person").cumcount())
    with pytest.raises(InputError, match=r"never repeats for one parent.*marked=\['visits'\]"):
        popmask.mask(frames, "visits.day", links=LINKS, times="visits.day", allow_proxies=True)


def test_columns_that_carry_real_keys_are_identifiers(frames):
    people, visits, rng = frames["people"], frames["visits"], np.random.default_rng(0)
    frames = changed(frames, "people", head=people.groupby("home").id.transform("min"))
    frames = changed(
        frames,
        "visits",
        file=visits.person,
        card=visits.person * 7 + 3,
        seen_by=rng.choice(people.id, len(visits)),
        CLINICID=rng.choice(rng.integers(1000, 9000, 60), len(visits)),
        paid=rng.integers(1, 90, len(visits)),
        minutes=rng.integers(1, 90, len(visits)),
    )
    found = suspects_in(LinkedSource(as_tables(frames), KEYS))
    assert set(found) == {"people.head", "visits.file", "visits.card", "visits.seen_by", "visits.CLINICID"}


def total(frames, by, how="sum"):
    owners = frames["visits"].person if by == "people" else of_person(frames, "home")
    return frames[by].id.map(frames["visits"].cost.groupby(owners).agg(how)).fillna(0).round(1)


PROXIES = [
    ("people.income", "visits", lambda frames: of_person(frames, "income"), "marked=['people.income', 'visits']"),
    ("visits", "people", lambda frames: total(frames, "people", "size"), "marked=['visits', 'people.extra']"),
    ("visits.cost", "people", lambda frames: total(frames, "people"), "identifiers=['people.extra']"),
    ("visits", "people", lambda frames: total(frames, "people"), "identifiers=['people.extra']"),
    ("visits", "homes", lambda frames: total(frames, "homes"), "identifiers=['homes.extra']"),
    ("visits", "homes", lambda frames: total(frames, "homes", "size"), "identifiers=['homes.extra']"),
    ("visits.cost", "visits", lambda f: f["visits"].groupby("person").cost.shift(), "identifiers=['visits.extra']"),
]


@pytest.mark.parametrize(
    ("marked", "name", "values", "remedy"),
    [*PROXIES[:1], PROXIES[2], *(pytest.param(*proxy, marks=drill) for proxy in [PROXIES[1], *PROXIES[3:]])],
)
def test_a_proxy_in_another_row_is_refused(frames, marked, name, values, remedy):
    with pytest.raises(RefusedError, match=re.escape(remedy)) as refusal:
        popmask.mask(changed(frames, name, extra=values(frames)), marked, links=LINKS, skips="ignore")
    assert not re.search(r" \([a-z ,]+\)'", str(refusal.value))


def with_diagnoses(frames, rare):
    """Eight common ones, and in half the visits one of many that only one sex gets."""
    rng, count = np.random.default_rng(0), len(frames["visits"])
    frames = changed(frames, "people", sex=rng.choice(["f", "m"], len(frames["people"])))
    telling = 100 + 2 * rng.integers(0, rare, count) + (of_person(frames, "sex") == "f")
    return changed(frames, "visits", code=telling.where(rng.random(count) < 0.5, rng.integers(0, 8, count)) * 37 % 211)


def test_rare_labels_in_a_history_give_a_value_away_together(frames):
    with pytest.raises(RefusedError, match=r"identifiers=\['visits\.code'\]"):
        popmask.mask(with_diagnoses(frames, 20), "people.sex", links=LINKS)


def test_one_answer_in_a_long_table_gives_a_value_away(frames):
    rng, people = np.random.default_rng(0), frames["people"]
    frames = changed(frames, "people", sex=rng.integers(1, 3, len(people)))
    asked = pd.DataFrame({"person": people.id.repeat(20), "question": np.tile(np.arange(20), len(people))})
    answers = np.where(asked.question == 7, frames["people"].sex.repeat(20), rng.integers(1, 3, len(asked)))
    with pytest.raises(RefusedError, match=r"identifiers=\['visits\.answer'\]"):
        popmask.mask(frames | {"visits": asked.assign(answer=answers)}, "people.sex", links=LINKS)


def test_the_join_follows_a_telling_label_on_either_side(frames):
    frames = with_diagnoses(frames, 20)
    for marked in "people.sex", "visits":
        table = LinkedSource(as_tables(frames), KEYS, MarkingSpec(marked=marked)).table.to_pandas()
        assert table.groupby("visits.code (telling label)")["people.sex"].nunique().min() == 1
        assert "visits.ward (telling label)" not in table


@pytest.mark.parametrize("marked", ["people.income", "visits"])
@pytest.mark.parametrize(("months", "words"), [(1, "have a value in common"), (12, "In rows of one 'visits.kind'")])
def test_one_row_of_a_long_history_gives_a_value_away(frames, marked, months, words):
    rng, people = np.random.default_rng(0), frames["people"].loc[frames["people"].index.repeat(20)]
    kinds = np.tile(np.arange(20), len(frames["people"]))
    visits = pd.DataFrame({"person": people.id, "kind": kinds, "day": 1, "sum": rng.integers(1, 10**5, len(kinds))})

    def found(visits):
        tables = as_tables(frames | {"visits": visits.assign(id=range(len(visits)))})
        return [problem.sentence for problem in in_single_rows(LinkedSource(tables, KEYS, MarkingSpec(marked=marked)))]

    assert words in found(visits.assign(sum=np.where(kinds == 7, people.income / months, visits["sum"])))[0]
    assert found(visits) == []


@drill
def test_a_parents_value_in_child_rows_is_not_masked_row_by_row(frames):
    with pytest.raises(RefusedError, match=r"'visits\.fee' repeats in clusters"):
        popmask.mask(changed(frames, "visits", fee=frames["visits"].person * 7.31 % 11), "visits.fee", links=LINKS)


@pytest.mark.parametrize("as_year", [False, pytest.param(True, marks=drill)])
def test_a_visit_is_never_put_before_a_birth(frames, as_year):
    rng = np.random.default_rng(0)
    born = pd.Timestamp("2000-01-01") + pd.to_timedelta(rng.integers(0, 4000, len(frames["people"])), "D")
    frames = changed(frames, "people", born=born)
    first = of_person(frames, "born") + pd.to_timedelta(rng.integers(0, 7000, len(frames["visits"])), "D")
    frames = changed(changed(frames, "visits", day=first), "people", born=born.year if as_year else born)
    with pytest.raises(InputError, match=r"'visits.day' is never before 'people.born'.*\['visits', 'people.born'\]"):
        popmask.mask(frames, "visits", links=LINKS)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"marked": ["people.income", "visits.cost"]}, "'visits.cost' between rows of 'visits'"),
        ({"marked": "homes"}, "has no parent"),
        ({"marked": "people.id"}, "is a key"),
        ({"marked": "income"}, "Did you mean 'people.income'"),
        ({"marked": ()}, "Nothing is marked"),
        ({"given": "visits.ward"}, "Give a column of 'people', 'homes'"),
        ({"identifiers": "people.income"}, "cannot be kept, marked"),
        ({"method": "population"}, "by swap alone"),
        ({"unit": "people.home"}, "unit= is not for linked tables"),
        ({"links": None}, "Say how the tables are linked"),
    ],
)
def test_what_cannot_be_done_is_said(frames, keywords, message):
    with pytest.raises(InputError, match=message):
        popmask.mask(frames, **{"marked": "people.income", "links": LINKS} | keywords)
