"""Small tables that several test modules use."""

import datetime
import decimal
import json

import numpy as np
import pandas as pd

from popmask.marking.build import build_marking
from popmask.marking.spec import MarkingSpec


def every_type(rng, rows=600):
    gaps = rng.random((4, rows)) < 0.1
    days = rng.integers(0, 4000, (3, rows))
    return pd.DataFrame(
        {
            "number": np.where(gaps[0], np.nan, rng.normal(size=rows).round(2)),
            "whole number": rng.integers(0, 9, rows).astype(float),
            "single": rng.normal(size=rows).round(1).astype("float32"),
            "small": rng.integers(0, 100, rows).astype("int8"),
            "huge": 2**53 + 1 + 2 * rng.integers(0, 5, rows),
            "with gaps": pd.Series(rng.integers(0, 50, rows), dtype="Int64").mask(gaps[1]),
            "text": pd.Series(rng.choice(["NA", "None", "a,b", 'say "hi"', "é\nè"], rows), dtype="str").mask(gaps[2]),
            "postcode": pd.Series(rng.choice(["00501", "02134", "10001"], rows), dtype="str"),
            "grade": pd.Categorical(rng.choice(["low", "high"], rows), ["low", "mid", "high"], ordered=True),
            "flag": rng.random(rows) < 0.5,
            "maybe": pd.Series(rng.random(rows) < 0.5, dtype="boolean").mask(gaps[3]),
            "day": [datetime.date(2000, 1, 1) + datetime.timedelta(int(day)) for day in days[0]],
            "moment": pd.to_datetime(days[1] * 1000 + 10**9, unit="s", utc=True)
            .tz_convert("Europe/Paris")
            .as_unit("us"),
            "price": [decimal.Decimal(int(cents)).scaleb(-2) for cents in rng.integers(1, 900, rows)],
            "far": [
                datetime.date(9999, 12, 31) if day < 300 else datetime.date(2000, 1, 1) + datetime.timedelta(int(day))
                for day in days[2]
            ],
            "constant": 7,
            "empty": np.nan,
        }
    )


def ten_people():
    """Figure 2 of Frey et al., a work of the US government."""
    return pd.DataFrame(
        {
            "H": [1.71, 1.74, 1.64, 1.69, 1.94, 2.01, 1.78, 1.65, 1.90, 1.81],
            "W": [73, 77, 81, 80, 96, 95, 84, 72, 87, 78],
            "A": [31, 42, 78, 56, 34, 23, 45, 57, 39, 27],
        }
    )


def correlated(rng, rows, correlation):
    values = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], rows)
    return pd.DataFrame(values.round(4), columns=["x", "y"])


def same_rows(left, right):
    """Whether two frames hold the same rows, in any order."""
    return sorted(map(repr, left.itertuples(index=False))) == sorted(map(repr, right.itertuples(index=False)))


def marking_of(table, marked, variables=None):
    return build_marking(table, MarkingSpec(marked=marked, variables=variables or {}))


PEOPLE_DOMAIN = {
    "sex": {"values": ["female", "male"]},
    "age": {"min": 0, "max": 100},
    "region": {"values": ["north", "east", "south", "west"]},
    "height": {"min": 120, "max": 220, "step": 0.1},
    "weight": {"min": 30, "max": 200},
    "smoker": {"values": [True, False]},
}


def fix_key(out):
    """Give a new store a known key, so that a test sees the same draws every time."""
    key = out / "private/.key.json"
    if not key.exists():
        key.parent.mkdir(parents=True, exist_ok=True)
        key.write_text(json.dumps({"format_version": 1, "key": "00" * 32}))
