"""Impossible rows with and without the discovery of structure: python -m benchmarks.structure [METHOD ...]

Then, for each public table, what is found, the time that it takes, and the detection of `cart` against held-out rows.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

import popmask
from benchmarks import public_data
from benchmarks.synthesis import TABLES, detection, halves, table_named

ROWS = 2000
START = pd.Timestamp("2022-01-01")


@dataclass(frozen=True)
class Case:
    columns: Callable[[np.random.Generator], dict]
    impossible: Callable[[pd.DataFrame, pd.DataFrame], pd.Series]
    """From the source and the synthetic rows."""
    kept: Callable[[pd.DataFrame], float] | None = None
    """A figure that the synthetic rows should share with the source."""

    def source(self, seed=0):
        rng = np.random.default_rng(seed)
        others = {"age": rng.integers(18, 90, ROWS), "sex": rng.choice(["f", "m"], ROWS)}
        return pd.DataFrame(self.columns(rng) | others)


def unseen(*names):
    def impossible(source, rows):
        return ~pd.MultiIndex.from_frame(rows[list(names)]).isin(pd.MultiIndex.from_frame(source[list(names)]))

    return impossible


def days(rng, among):
    return pd.Series(rng.choice(among, ROWS))


def one_to_one(rng):
    at = rng.integers(0, 120, ROWS)
    return {"code": rng.choice(900, 120, replace=False)[at] + 100, "label": [f"kind {n}" for n in at]}


def postcodes(rng):
    at = rng.integers(0, 300, ROWS)
    codes = np.sort(rng.choice(90_000, 300, replace=False)) + 10_000
    return {"postcode": codes[at], "town": [f"town {n % 40}" for n in at], "region": [f"r{n % 40 // 8}" for n in at]}


def stays(rng):
    start = START + pd.to_timedelta(rng.integers(0, 730 * 24, ROWS), "h")
    return {"start": start, "end": start + pd.to_timedelta(rng.integers(0, 72, ROWS), "h")}


def nights(rng):
    start, count = days(rng, pd.date_range(START, periods=730)), rng.integers(1, 8, ROWS)
    return {"start": start, "end": start + pd.to_timedelta(count, "D"), "nights": count}


def text_dates(rng):
    return {name: column.dt.strftime("%Y-%m-%d") for name, column in list(nights(rng).items())[:2]}


def sentinels(rng):
    return {"hours": rng.permutation(np.r_[rng.normal(38, 5, ROWS - 14).round(1), [999, -9] * 7])}


def rare_values(rng):
    return {"award": rng.permutation(np.r_[np.zeros(ROWS - 9), rng.lognormal(8, 1, 9).round()])}


def missing_middle(rng):
    low, middle, high = np.sort(rng.normal(50, 10, (3, ROWS)), axis=0)
    return {"lo": low, "mid": np.where(rng.random(ROWS) < 0.3, np.nan, middle), "hi": high}


def formulas(rng):
    wages, rent = rng.lognormal(10, 0.5, ROWS).round(), rng.lognormal(8, 1, ROWS).round() * (rng.random(ROWS) < 0.3)
    height, weight = rng.normal(170, 9, ROWS).round(1), rng.normal(75, 12, ROWS).round(1)
    body = {"height": height, "weight": weight, "bmi": (weight / (height / 100) ** 2).round(1)}
    return {"wages": wages, "rent": rent, "total": wages + rent} | body


def skips(rng):
    years = rng.integers(0, 80, ROWS)
    job = np.where(years < 16, None, rng.choice(["none", "clerk", "nurse"], ROWS))
    return {
        "years": years,
        "job": job,
        "pay": np.where(np.isin(job, ["clerk", "nurse"]), rng.lognormal(8, 1, ROWS), np.nan),
    }


def hours_between(rows):
    start, end = (pd.to_datetime(rows[name], errors="coerce", format="ISO8601") for name in ("start", "end"))
    return (end - start) / pd.Timedelta("1h")


def mean_stay(rows):
    return hours_between(rows).mean()


CASES = {
    "code and label": Case(one_to_one, unseen("code", "label")),
    "postcode, town and region": Case(postcodes, unseen("postcode", "town", "region")),
    "serial id": Case(lambda rng: {"id": np.arange(1, ROWS + 1)}, lambda _, rows: rows.id.duplicated()),
    "stay in hours": Case(stays, lambda _, rows: ~hours_between(rows).between(0, 71), mean_stay),
    "nights": Case(nights, lambda _, r: ~r.nights.between(1, 7) | (hours_between(r) != 24 * r.nights), mean_stay),
    "first of a month": Case(
        lambda rng: {"day": days(rng, pd.date_range("1990", periods=400, freq="MS"))}, lambda _, r: r.day.dt.day != 1
    ),
    "weekdays": Case(
        lambda rng: {"day": days(rng, pd.bdate_range(START, periods=520))}, lambda _, r: r.day.dt.day_of_week > 4
    ),
    "sentinels": Case(
        sentinels,
        lambda _, rows: ~(rows.hours.between(15, 60) | rows.hours.isin([999, -9])),
        lambda rows: 100 * rows.hours.isin([999, -9]).mean(),
    ),
    "nine non-zero values": Case(
        rare_values,
        lambda source, rows: (rows.award != 0) & rows.award.isin(source.award) | rows.award.isna(),
        lambda rows: 100 * (rows.award != 0).mean(),
    ),
    "missing middle": Case(missing_middle, lambda _, r: (r.lo >= r.hi) | (r.lo >= r.mid) | (r.mid >= r.hi)),
    "dates as text": Case(text_dates, lambda _, rows: ~hours_between(rows).between(24, 168), mean_stay),
    "sum and product": Case(
        formulas, lambda _, r: (r.total != r.wages + r.rent) | ((r.bmi - 1e4 * r.weight / r.height**2).abs() > 0.0501)
    ),
    "skip patterns": Case(
        skips, lambda _, r: (r.job.isna() != (r.years < 16)) | (r.pay.notna() != r.job.isin(["clerk", "nurse"]))
    ),
}


def synthetic(source, method="cart", rows=20_000, **constraints):
    keep = ["id"] * ("id" in source)
    return popmask.synthesize(source, method, keep=keep, constraints=constraints, seed=0).sample(rows)


def planted_cases(method):
    print(f"\n{method}\n| Case | Impossible rows, without | With | Figure in the source | Without | With |")
    for name, case in CASES.items():
        source = case.source()
        drawn = [synthetic(source, method, discover=discover) for discover in (False, True)]
        shares = [f"{np.mean(case.impossible(source, rows)):.2%}" for rows in drawn]
        figures = [f"{case.kept(rows):.3g}" if case.kept else "" for rows in (source, *drawn)]
        print("|", " | ".join([name, *shares, *figures]), "|", flush=True)


def public_table(name):
    if name in TABLES:
        frame = table_named(name)
    else:
        frame = popmask.read_table(public_data.require(f"{name}.csv.gz")).drop(
            columns=["db030", "rb030"], errors="ignore"
        )
    fitted, held_out = halves(frame)
    for discover in False, True:
        started = time.process_time()
        model = popmask.synthesize(fitted, keep=list(frame), constraints={"discover": discover}, seed=0)
        rows, seconds = model.sample(len(held_out)), time.process_time() - started
        print(
            *model.notes,
            f"{name}, discover={discover}: {seconds:.1f} s, detection {detection(held_out, rows):.3f}",
            sep="\n",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=["cart", "parametric"])
    parser.add_argument("--tables", nargs="*", default=[*TABLES, "eusilc", "sd2011"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", popmask.PopmaskWarning)
    for method in arguments.methods:
        planted_cases(method)
    for name in arguments.tables:
        public_table(name)


if __name__ == "__main__":
    main()
