"""What a revision changes, and what its difference from the earlier version tells."""

from collections import Counter
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from popmask import InputError, RefusedError
from popmask.core.editions import edition_order
from popmask.core.sections import validated
from popmask.marking.build import build_marking
from popmask.marking.shuffle import masked_in_parts, traced_origins
from popmask.marking.spec import MarkingSpec
from popmask.methods.settings import PublishConfig
from popmask.release.ledger.entries import Act, Entry, State, obstacle
from popmask.release.lineage import current, in_order
from popmask.release.revision.correction import Correction
from popmask.release.revision.pairings import Pairing, deals_of, formula_fingerprints, load_pairing, save_pairing
from popmask.tables.parts import Parts


def people(rows=300):
    """Each has an income and a code of their own, and is known by the index."""
    rng = np.random.default_rng(0)
    columns = {"code": np.arange(rows) + 0.5, "age": rng.integers(20, 80, rows), "region": rng.choice(["n", "s"], rows)}
    return pd.DataFrame(columns | {"income": rng.permutation(rows) * 10.0, "ill": rng.random(rows) < 0.5})


class Version:
    def __init__(self, source, marked=("income",), has_id=True, seed=0, weight=None, unit=None, **spec):
        self.spec, self.roles, self.has_id = MarkingSpec(marked=list(marked), **spec), (weight, unit), has_id
        self.rng = np.random.default_rng(seed)
        table, keys, inputs, marking = self.read(source)
        variables, origins = marking.paired_anew(table, self.rng)
        deals = deals_of(Parts.of(table), marking, origins, "")
        self.table, self.pairing = (
            marking.inverse(variables),
            Pairing(["id"] * has_id, keys, inputs, origins.takers, deals),
        )

    def read(self, source):
        table = pa.Table.from_pandas(source, preserve_index=False).replace_schema_metadata()
        marking = build_marking(table, self.spec, *self.roles)
        keys = np.asarray(source.index if self.has_id else range(len(source)), np.uint64)
        return table, keys, formula_fingerprints(Parts.of(table), marking, keys, b"key"), marking

    def revise(self, source):
        """The rows before and after."""
        before = self.table
        revised = Correction(self.table, self.pairing, *self.read(source)).apply(20, self.rng, must_shuffle=False)
        self.table, self.pairing = revised.rows, revised.pairing
        return before.to_pandas(), self.table.to_pandas()


def raised(source, rows, column="income"):
    source = source.copy()
    source.loc[rows, column] += 1
    return source


@pytest.mark.parametrize("has_id", [True, False])
def test_a_batch_of_marked_values_changes_in_place(has_id):
    source = raised(raised(people(), range(25)), [40], "age")
    before, after = Version(people(), has_id=has_id).revise(source)
    assert (before != after).sum().to_dict() == {"code": 0, "age": 1, "region": 0, "income": 25, "ill": 0}
    assert sorted(after.income) == sorted(source.income)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (raised(people(), [5]), "of corrected records, since they are too few"),
        (raised(people(), range(19)), "too few"),
        (raised(people(), range(1, 300)), "leave too few others"),
        (people().drop(5), "of erased records, since they are too few"),
        (people().drop(range(25)).pipe(raised, [50]), "of corrected records"),
        (people(301), "refresh: append"),
        (raised(people(), people().income.nlargest(25).index), "much the same"),
        (people().assign(income=lambda rows: rows.income.mask(rows.index < 25, 70.0)), "much the same"),
        (people().query("140 < income < 2850"), "or unusual"),
        (
            raised(people(), range(300)).pipe(lambda rows: rows.assign(income=rows.income + 99 * (rows.index == 5))),
            "too few",
        ),
        (people().assign(income=lambda rows: rows.income * 12 + 50 * (rows.index == 5)), "too few"),
        (people().query("income > 300"), "erased records, since they nearly all have"),
    ],
)
def test_a_difference_that_would_show_marked_values_is_refused(source, said):
    with pytest.raises(RefusedError, match=said):
        Version(people()).revise(source)


def test_a_batch_of_rare_labels_is_refused_and_a_new_unit_for_everyone_is_not():
    source = people().assign(illness=lambda rows: np.select([rows.index < 12, rows.index < 24], ["a", "b"], "none"))
    with pytest.raises(RefusedError, match="or unusual"):
        Version(source, ["illness"]).revise(source[24:])
    source = raised(people(), range(300))
    before, after = Version(source).revise(source.assign(income=source.income * 12))
    assert list(after.income) == list(before.income * 12)


def test_records_are_erased_while_whole_numbers_gain_fractions():
    assert len(Version(people().astype({"income": int})).revise(people()[30:])[1]) == 270


def test_a_batch_counts_by_stratum_by_column_and_by_history():
    with pytest.raises(RefusedError, match="too few"):
        Version(people(), within=["region"]).revise(raised(people(), range(25)))
    with pytest.raises(RefusedError, match="too few"):
        Version(people(), ["income", "age"]).revise(raised(raised(people(), range(25)), [30], "age"))
    (version := Version(people())).revise(once := raised(people(), range(25)))
    with pytest.raises(RefusedError, match="too few"):  # person 24 alone would be in both batches
        version.revise(raised(once, range(24, 50)))
    assert sorted(version.revise(twice := raised(once, range(25, 50)))[1].income) == sorted(twice.income)


def test_erased_records_go_with_their_own_values_and_cannot_be_read_from_the_difference():
    source, guessed = people(), []
    for seed in range(40):
        before, after = Version(source, seed=seed).revise(left := source.drop(range(20)))
        assert (sorted(after.code), sorted(after.income)) == (sorted(left.code), sorted(left.income))
        both = before.merge(after, on="code", how="left", suffixes=("", "_after"))
        gone, moved = (
            both[both.income_after.isna()],
            both[both.income_after.notna() & (both.income != both.income_after)],
        )
        assert len(moved) <= 20
        # The row that now has what an erased row carried may have had that person's own value.
        guess = gone.merge(moved, left_on="income", right_on="income_after")
        guessed += list(guess.income_y.to_numpy() == source.set_index("code").income[guess.code_x].to_numpy())
    assert 0.02 < np.mean(guessed) < 0.08  # one in twenty


def test_households_are_corrected_and_erased_whole():
    source = people(600).assign(home=np.arange(600) // 2, income=lambda rows: rows.income[::2].repeat(2).to_numpy())
    with pytest.raises(RefusedError, match="too few"):
        Version(source, unit="home").revise(raised(source, range(30)))
    with pytest.raises(InputError, match="erased whole"):
        Version(source, unit="home").revise(source.drop(range(41)))
    with pytest.raises(InputError, match="gained or lost a member"):
        Version(source, unit="home").revise(
            source.assign(
                home=source.home.replace(1, 0), income=source.income.replace(source.income[2], source.income[0])
            )
        )
    _, after = Version(source, unit="home").revise(left := raised(source, range(100, 140)).drop(range(40)))
    assert (sorted(after.income), list(after.home.unique())) == (sorted(left.income), list(range(1, 281)))
    assert (after.groupby("home").income.nunique() == 1).all()
    assert (after.groupby("home").code.agg(np.ptp) == 1).all()


def test_under_weights_no_erased_value_remains():
    source = people().assign(factor=lambda rows: 1 + rows.income / 300)
    before, after = Version(source, weight="factor").revise(source.drop(range(60)))
    assert before.income.nunique() < 300
    assert set(after.income) <= set(source.income[60:])


def test_the_inputs_of_formulas_stay_as_they_were_published(people):
    source = people.dropna().reset_index(drop=True)
    variables = {"bmi": "weight / (height / 100) ** 2", "size": "height * weight"}
    before, after = (version := Version(source, ["bmi"], variables=variables)).revise(raised(source, [3], "age"))
    assert (before != after).sum().loc[lambda counts: counts > 0].to_dict() == {"age": 1}
    with pytest.raises(RefusedError, match="give digits away"):
        version.revise(raised(source, range(500), "height"))


def test_a_column_of_text_may_turn_out_to_be_numbers():
    typed = people().assign(age=lambda rows: rows.age.astype(str).mask(rows.index == 4, "4o"))
    typed["income"] = typed.income.astype(int).astype(str)
    before, after = Version(typed).revise(people())
    assert Counter(before.age != after.age.astype(str))[True] == 1
    assert list(before.income.astype(float)) == list(after.income)


@pytest.mark.parametrize(
    ("source", "has_id", "said"),
    [
        (people().iloc[::-1], False, "same rows in the same order"),
        (people().drop(3), False, "number of rows has changed"),
        (people().set_axis(range(299, -1, -1)), True, "most rows differ"),
        (people().rename(index={1: 0}), True, "the same identifier"),
        (people().assign(height=170), True, "adds no column"),
    ],
)
def test_rows_that_cannot_be_matched(source, has_id, said):
    with pytest.raises(InputError, match=said):
        Version(people(), has_id=has_id).revise(source)


def test_a_pairing_is_read_as_it_was_saved(tmp_path):
    version = Version(people(), ["income", "ill"], within=["region"])
    save_pairing(version.pairing, tmp_path / "pairing.parquet")
    version.pairing = load_pairing(tmp_path / "pairing.parquet")
    pd.testing.assert_frame_equal(*version.revise(people()))


def test_a_swap_in_parts_is_traced_and_unchanged_by_it(tmp_path, monkeypatch):
    monkeypatch.setattr("popmask.tables.parts.CELLS_PER_PART", 700)
    table, *_, marking = Version(people(), within=["region"]).read(people())
    kept = []
    made = [
        pa.concat_tables(masked_in_parts(Parts.of(table), marking, tmp_path / "s", np.random.default_rng(0), trace))
        for trace in (None, kept)
    ]
    origins = traced_origins(marking, kept)
    assert (made[0].equals(made[1]), len(kept)) == (True, 5)
    assert made[0]["code"].equals(table["code"].take(origins.takers))
    assert made[0]["income"].equals(table["income"].take(origins.donors["income"]))


def test_editions_are_ordered_by_their_numbers():
    for ascending in ["wave-9", "wave-10"], ["2018-Q4", "2019-Q1", "2019Q2"], [None, "2018", "2018-12", "2019"]:
        assert sorted([*ascending[1:], ascending[0]], key=edition_order) == ascending
    assert validated(PublishConfig, {"edition": date(2019, 3, 1)}).edition == "2019-03-01"
    for edition, said in (2019.1, "in quotes"), ("Q4-2019", "year first"), ("latest", "numbers"), ("../1", "numbers"):
        with pytest.raises(InputError, match=said):
            validated(PublishConfig, {"edition": edition})


def entry(version, state=State.PUBLISHED, **keys):
    return Entry(name="job", version=version, state=state, method="swap", rows=1, run=version, **keys)


def test_a_revision_takes_the_place_of_its_original_even_with_no_editions():
    line = [entry("1"), entry("2", extends="1", original="1"), entry("3", replaces="2", original="1")]
    line.append(entry("4", extends="3", original="1"))
    assert [each.version for each in current(line)] == ["3", "4"]
    revisions = [entry("3", replaces="1", original="1"), entry("4", replaces="3", original="1")]
    assert [each.version for each in in_order([entry("2"), *revisions])] == ["3", "4", "2"]
    renamed = [
        entry("1", edition="2091"),
        entry("2", edition="2020"),
        entry("3", edition="2019", replaces="1", original="1"),
    ]
    assert in_order(renamed)[-1].edition == "2020"


def test_a_held_run_gives_way_to_its_edition_but_not_to_a_later_one():
    held = entry("1", State.HELD, edition="2018")
    assert "edition 2018 has been published since" in obstacle(held, [held, entry("2", edition="2018")])
    assert obstacle(held, [held, entry("2", edition="2019")]) is None
    first, second = entry("2", replaces="1", original="1"), entry("3", State.HELD, replaces="1", original="1")
    second.allows_repeats = True
    assert "released first" in obstacle(second, [entry("1"), first, second])
    first.state, first.withdrawal, grown = State.WITHDRAWN, Act(), entry("3", State.HELD, extends="1")
    assert "reinstate that" in obstacle(grown, [entry("1"), first, grown])
