import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import ledger as trials
from benchmarks import planted
from benchmarks.ledger import fingerprints, is_repeat
from popmask.release.ledger.fingerprints import cells_of
from popmask.release.ledger.overlap import overlap, rows_beyond
from popmask.release.ledger.rows import Fingerprints
from popmask.release.ledger.views import Span, load_views, save_views, views_of
from popmask.tables.read import read_stored
from popmask.tables.reading import Reading
from tests.samples import every_type

ODD_TIMES = ["2020-13-01T00:00Z", "0001-01-01 00:00:00.123456789+14", "2020-01-01Z"]


def whole(rows):
    return rows.over(rows.columns)


def test_a_row_has_one_fingerprint_in_csv_and_parquet(tmp_path, rng):
    frame = every_type(rng)
    frame.to_parquet(tmp_path / "a.parquet")
    frame.iloc[::-1, ::-1].rename(columns=str.upper).to_csv(tmp_path / "a.csv", index=False)
    files = (read_stored(tmp_path / f"a.{form}", Reading()).table for form in ("parquet", "csv"))
    typed, text = (Fingerprints.of(cells_of(table), b"k") for table in files)
    assert (whole(typed) == whole(text)[::-1]).all()


def test_fingerprints_depend_on_the_key_and_on_which_column_holds_a_value():
    frame = pd.DataFrame({"a": [1, 2], "b": [2, 1]})
    assert len({*whole(fingerprints(frame)), *whole(fingerprints(frame, b"other"))}) == 4


def test_columns_that_cannot_be_released_are_left_out():
    assert cells_of(pa.table({"a": [1], "list": [[1]], "blob": [b"\xff"], "none": [None]})).column_names == [
        "a",
        "none",
    ]


@given(st.lists(st.none() | st.text() | st.text("+-.019eE") | st.sampled_from(ODD_TIMES), min_size=1))
def test_any_text_has_a_fingerprint(cells):
    assert len(cells_of(pa.table({"a": pa.array(cells, pa.string())}))) == len(cells)


def test_odd_types_and_names_that_differ_only_in_case():
    odd = [pa.float16(), pa.float32(), pa.decimal128(30, 2), pa.uint64(), pa.string_view(), pa.string()]
    cells = cells_of(pa.table({str(kind): pa.array([1, 2]).cast(pa.string()).cast(kind) for kind in odd}))
    assert all(column.equals(cells[0]) for column in cells.columns)
    assert len(set(whole(fingerprints(pd.DataFrame({"a": [1, 1, 2], "A": [1, 2, 1]}))))) == 3


@given(st.lists(st.sets(st.sampled_from("abcde"), min_size=1), max_size=6))
def test_a_fingerprint_does_not_depend_on_those_asked_for_before(requests):
    frame = pd.DataFrame(np.arange(15).reshape(3, 5), columns=list("abcde"))
    rows = fingerprints(frame)
    for columns in requests:
        assert (rows.over(columns) == whole(fingerprints(frame[sorted(columns)]))).all()


@pytest.mark.parametrize(
    "change", [change for change in trials.LATER if change != "half the columns, a tenth of the rows"]
)
def test_shared_rows_are_seen_and_other_rows_are_not(change, rng):
    people = planted.people(rng, 3000).assign(id=range(3000))
    assert is_repeat(people[:1500], trials.LATER[change](people[:1500], people[1500:])) != ("false alarm" in change)


@pytest.mark.parametrize("rows", [slice(200), slice(1000, 3000), slice(4000), slice(10_000)])
@pytest.mark.parametrize("is_renamed", [False, True])
def test_some_columns_are_known_among_more_or_fewer_rows(rng, rows, is_renamed):
    people = planted.people(rng, 12_000)
    later = people[["sex", "age", "height", "weight"]].assign(other=rng.random(12_000))
    later = trials.renamed(later) if is_renamed else later
    assert is_repeat(people[:2000], later[rows])
    assert not is_repeat(people[:2000], later[2000:][rows])


@pytest.mark.parametrize("name", ["adult.csv.gz", "acs_ma2019.csv.gz"])
def test_half_the_columns_and_twice_the_rows_of_real_tables(public_table, name, rng):
    table = pd.read_csv(public_table(name), nrows=6000)
    for _ in range(3):
        drawn = table.sample(frac=1, random_state=rng).sample(frac=1, axis=1, random_state=rng)
        assert is_repeat(drawn[:2000], trials.some_columns(drawn[:4000]))
        assert not is_repeat(drawn[:2000], trials.some_columns(drawn[2000:]))


def test_copies_of_a_column_count_once():
    def table(counts, copies):
        return pd.DataFrame({f"q{at}": np.repeat(range(4), counts) for at in range(copies)})

    assert not is_repeat(table([100, 200, 300, 400], 30), table([200, 400, 600, 800], 20))


def test_a_design_that_two_tables_share_is_no_sign_of_shared_rows(rng):
    def panel(years):
        grid = pd.MultiIndex.from_product([range(50), range(12 * years)], names=["area", "month"]).to_frame(index=False)
        return grid.assign(month=grid.month % 12, sales=rng.random(len(grid)), staff=rng.integers(500, size=len(grid)))

    assert not is_repeat(panel(1).assign(costs=rng.random(600)), panel(2).drop(columns="staff"))


def test_an_entry_without_joint_views_is_compared_by_its_masked_rows(rng):
    people = planted.people(rng, 6000)
    earlier, some = people[:1500], people[["sex", "age", "region", "smoker"]]
    views = [view for view in views_of(fingerprints(earlier), list(earlier)) if view.span is not Span.SOME]
    masked = fingerprints(earlier.assign(smoker=rng.permutation(earlier.smoker)))
    assert overlap(views, fingerprints(some[:4500]), masked=lambda: masked).evidence
    assert overlap(views, fingerprints(some[1500:]), masked=lambda: masked).evidence is None


@pytest.mark.parametrize("times", [1, 2])
def test_equal_quotas_are_no_sign_of_shared_rows(rng, times):
    quotas = planted.people(rng, 1000)[["sex", "age", "region"]].assign(age=lambda rows: rows.age // 10)

    def survey(rows):
        return rows.assign(serial=range(len(rows)), **{f"q{at}": rng.integers(11, size=len(rows)) for at in range(8)})

    assert not is_repeat(survey(quotas), survey(pd.concat([quotas] * times)).drop(columns=["q0", "q1"]))


@pytest.mark.parametrize("rows", [1500, 7500])
def test_households_numbered_alike_are_no_sign_of_shared_rows(rng, rows):
    def survey(rows):
        homes = np.repeat(np.arange(rows), rng.integers(2, 5, rows))[:rows]
        members = pd.Series(homes).groupby(homes).cumcount()
        return planted.people(rng, rows).assign(home=homes, member=members, person=range(rows))

    assert not is_repeat(survey(1500), survey(rows)[["home", "member", "person", "sex", "age"]])


def test_serial_numbers_that_start_again_are_no_sign_of_shared_rows(rng):
    assert not is_repeat(*(planted.people(rng, 1000).assign(serial=range(1000)) for _ in range(2)))


@pytest.mark.parametrize("others", [0, 970])
def test_an_identifier_outlasts_changes_to_the_other_columns(rng, others):
    people = planted.people(rng, 2000).assign(id=range(2000), exported="monday")
    views = views_of(fingerprints(people[:1000]), list(people)[:-2], ["id"])
    later = trials.recoded(people[others:][:1000].drop(columns="region").assign(exported="friday"), 2)
    assert f"shares {1000 - others:,} identifiers" in overlap(views, fingerprints(later)).evidence
    assert overlap(views, fingerprints(people[999:].assign(exported="friday"))).equal_rows == 1
    assert overlap(views, fingerprints(people[1000:].assign(id=range(1000)))).evidence is None


def test_equal_rows_are_judged_against_chance(rng):
    def sample(levels):
        return pd.DataFrame(rng.integers(levels, size=(2000, 3)), columns=list("abc"))

    earlier, later = sample(50), sample(50)
    found = overlap(views_of(fingerprints(earlier), list(earlier)), fingerprints(later))
    assert (found.equal_rows, found.evidence) == (pytest.approx(2000**2 / 50**3, abs=15), None)
    assert is_repeat(earlier, pd.concat([earlier[:100], later]))
    # Where most rows match anyway, nothing shows that the people differ.
    assert is_repeat(sample(3), sample(3))


def test_one_shared_row_is_seen_where_comparing_the_releases_would_give_it_away(rng):
    """A few values repeat in each column, but so few that the shared ones would stand out in both."""
    amounts = pd.DataFrame(rng.integers(10**9, size=(4000, 2)), columns=["income", "wealth"])
    amounts.loc[[1, 2001], "income"], amounts.loc[[3, 2003], "wealth"] = amounts.income[0], amounts.wealth[2]
    amounts.loc[2000, "income"], amounts.loc[2002, "wealth"] = amounts.income[0], amounts.wealth[2]
    assert not is_repeat(amounts[:2000], amounts[2000:])
    assert is_repeat(amounts[:2000], amounts[1999:])


def test_new_identifiers_do_not_hide_the_same_answers(rng):
    answers = pd.DataFrame(rng.integers(3, size=(2000, 3)), columns=list("abc"))
    views = views_of(fingerprints(answers.assign(id=range(2000))), list(answers))
    assert overlap(views, fingerprints(answers[1:].assign(id=range(5000, 6999)))).evidence
    others = pd.DataFrame(rng.integers(3, size=(2000, 3)), columns=list("abc")).assign(id=range(5000, 7000))
    assert overlap(views, fingerprints(others)).evidence is None


@given(*[st.lists(st.integers(0, 5), min_size=1)] * 2)
def test_rows_beyond_is_the_difference_of_multisets(earlier, later):
    views = views_of(fingerprints(pd.DataFrame({"a": earlier})), ["a"])
    remains = rows_beyond(views[:1], fingerprints(pd.DataFrame({"a": later})))
    if all(earlier.count(value) <= later.count(value) for value in earlier):
        assert sorted([*earlier, *np.array(later)[remains]]) == sorted(later)
    else:
        assert remains is None


def test_stored_views_hold_no_cell(tmp_path, people):
    views = views_of(fingerprints(people.assign(name="MARKER")), list(people))
    save_views(views, tmp_path / "views.parquet")
    loaded = load_views(tmp_path / "views.parquet")
    assert [(v.span, v.columns, v.rows, v.ceiling, list(v.fingerprints), list(v.counts)) for v in loaded] == [
        (v.span, v.columns, v.rows, v.ceiling, list(v.fingerprints), list(v.counts)) for v in views
    ]
    stored = np.concatenate([view.fingerprints for view in loaded])
    assert not np.isin(cells_of(pa.table({"weight": people.weight}))[0].to_numpy(), stored).any()
