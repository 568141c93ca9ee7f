"""Rows of totals are no records, and records that resemble them stay."""

import numpy as np
import pandas as pd
import pytest

import popmask
from popmask.methods.settings import DataConfig
from popmask.release.inputs import read_source
from popmask.tables.kinds import Kind


@pytest.fixture
def firms(rng):
    figures = {"staff": rng.integers(1, 90, 60), "sales": rng.lognormal(7, 1, 60).round(2), "year": 2024}
    return pd.DataFrame({"region": np.repeat(["east", "north", "west"], 20), **figures})


def sums(rows, label, **others):
    return pd.DataFrame([{"region": label, "staff": rows.staff.sum(), "sales": rows.sales.sum().round(2), **others}])


def read(pieces, folder, **options):
    pd.concat(pieces).convert_dtypes().to_csv(path := folder / "t.csv", index=False, **options)
    return popmask.read_table(path)


@pytest.mark.parametrize("label", ["Total", "GRAND TOTAL:", "Total (n=60)", "Gesamt", "Razem", "All", None])
@pytest.mark.parametrize("spelling", [{}, {"sep": ";", "decimal": ","}])
def test_a_last_row_of_sums_is_left_out_whatever_it_is_called(firms, label, spelling, tmp_path):
    pd.testing.assert_frame_equal(read([firms, sums(firms, label)], tmp_path, **spelling), firms)


def test_so_are_rounded_partial_leading_and_sub_totals(firms, tmp_path):
    blocks = [piece for name, rows in firms.groupby("region") for piece in (rows, sums(rows, f"{name} total"))]
    for pieces in (
        [firms, sums(firms, "Total", sales=round(firms.sales.sum()))],
        [firms, sums(firms, "Total", staff=int(firms.staff.mean()), year=2024)],
        [sums(firms, "Total"), firms],
        blocks,
        [*blocks, sums(firms, "Total")],
    ):
        pd.testing.assert_frame_equal(read(pieces, tmp_path), firms)


def test_in_a_workbook_above_notes_and_with_its_label_among_numbers(firms, tmp_path):
    numbered = firms.assign(region=range(60))
    notes = pd.DataFrame({"region": [None, "Source: the register"]})
    pd.concat([numbered, sums(firms, "Total"), notes]).to_excel(path := tmp_path / "t.xlsx", index=False)
    for settings in {}, {"footer": 1}, {"footer": 2}:
        pd.testing.assert_frame_equal(popmask.read_table(path, **settings), numbered)


def test_amounts_with_signs_and_codes_add_up_too(tmp_path):
    (path := tmp_path / "t.csv").write_text('who,pay\na,"$1,200"\nb,-8\nc,$30\nTotal,"$1,230"\n')
    assert popmask.read_table(path, missing=[-8]).who.tolist() == ["a", "b", "c"]
    assert len(popmask.read_table(path, footer=0)) == 4


def test_records_that_resemble_totals_stay(firms, rng, tmp_path):
    for records in (
        firms.assign(region=["Partial", "Total"] * 30),
        firms.assign(region=[*firms.region[:-1], "Total Energies"]),
        firms.assign(sales=[*firms.sales[:-1], firms.sales[:-1].sum().round(2)]),
        firms.sort_values("sales", ignore_index=True),
    ):
        pd.testing.assert_frame_equal(read([records], tmp_path), records)
    for _ in range(50):  # small counts, whose last often equals the sum of the others
        counts = pd.DataFrame(rng.poisson(0.3, (8, 2)), columns=["a", "b"])
        assert len(read([counts], tmp_path)) == 8


def test_where_no_row_may_decide_on_another_the_footer_must_be_given(firms, tmp_path):
    read([firms, sums(firms, "Total")], tmp_path)
    data, kinds = DataConfig(source=str(tmp_path / "t.csv")), {"staff": Kind.INTEGER}
    with pytest.raises(popmask.InputError, match=r"set data\.footer"):
        read_source(data, None, kinds)
    assert read_source(data.model_copy(update={"footer": 1}), None, kinds).table.num_rows == 60
