import numpy as np
import pyarrow as pa
import pytest

from popmask.metrics.identifiers import identifier_columns
from popmask.tables.read import read_file


def test_tells_identifiers_from_measurements(rng):
    rows = 2000
    identifiers = {
        "shuffled serial": rng.permutation(rows) + 5000,
        "filtered serial": np.sort(rng.choice(3 * rows, rows, replace=False)) * 1.0,
        "household": np.sort(rng.integers(0, 700, rows)),
        "account": rng.integers(10**9, 10**10, rows),
        "patientid": rng.choice(900_000, rows, replace=False) + 100_000,
        "host": [".".join(map(str, rng.integers(0, 99, 4))) for _ in range(rows)],
        "subject": [f"S{n // 3:04}" for n in range(rows)],
        "who": [f"person {n}" for n in range(rows)],
        "contact": [f"user{n % 50}@example.org" for n in range(rows)],
        "patient_no": rng.integers(0, 60, rows),
        "remark": [f"write to p{n}@example.org" if n < 4 else f"remark {n % 40}" for n in range(rows)],
        "lastName": [f"family {n % 400}" for n in range(rows)],
    }
    measurements = {
        "income": rng.lognormal(11, 1, rows).astype(int),
        "age": np.sort(rng.integers(0, 100, rows)),
        "mobile_spend": rng.integers(0, 900, rows),
        "amount paid": rng.integers(10_000, 900_000, rows),
        "reading": rng.normal(size=rows),
        "person": rng.integers(1, 12, rows),
        "region_id": rng.integers(0, 12, rows),
        "product name": rng.choice(["tea", "rice"], rows),
    }
    assert set(identifier_columns(pa.table(identifiers | measurements))) == set(identifiers)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("nhanes_2017_2018.csv.gz", {"SEQN"}),
        ("adult.csv.gz", set()),
        ("acs_ma2019.csv.gz", set()),
        ("casc_census.csv.gz", set()),
        ("casc_tarragona.csv.gz", set()),
        ("casc_eia.csv.gz", {"UTILITYID", "UTILNAME"}),
        ("ihsn_household.csv.gz", {"ori_hid"}),
        ("eusilc.csv.gz", {"db030", "rb030"}),
    ],
)
def test_on_public_tables(public_table, name, expected):
    assert set(identifier_columns(read_file(public_table(name)))) == expected
