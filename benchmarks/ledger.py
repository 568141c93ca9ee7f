"""How often the ledger sees that two tables share rows, and how often it is wrong that they do.

python -m benchmarks.ledger [TRIALS]
"""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks import planted, public_data
from popmask.release.ledger.fingerprints import cells_of
from popmask.release.ledger.overlap import overlap
from popmask.release.ledger.rows import Fingerprints
from popmask.release.ledger.views import views_of

ROWS = 2000
FOUR = ["age", "education", "sex", "income"]
TABLES = {
    "Adult": ("adult.csv.gz", None),
    "NHANES": (public_data.NHANES, None),
    "ACS": ("acs_ma2019.csv.gz", None),
    "EU-SILC": ("eusilcP.csv.gz", None),
    "SD2011": ("sd2011.csv.gz", None),
    "Adult, 4 columns": ("adult.csv.gz", FOUR),
    "The same, with an id": ("adult.csv.gz", FOUR),
}


def fingerprints(frame: pd.DataFrame, key: bytes = bytes(32)) -> Fingerprints:
    return Fingerprints.of(cells_of(pa.Table.from_pandas(frame, preserve_index=False)), key)


def is_repeat(earlier: pd.DataFrame, later: pd.DataFrame, key: bytes = bytes(32)) -> bool:
    return overlap(views_of(fingerprints(earlier, key), list(earlier)), fingerprints(later, key)).evidence is not None


def recoded(frame: pd.DataFrame, columns: int) -> pd.DataFrame:
    return frame.assign(**{name: frame[name].astype(str) + "'" for name in frame.columns[:columns]})


def some_columns(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.iloc[:, : max(frame.shape[1] // 2, 2)]


def renamed(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.iloc[:, ::-1].add_prefix("x")


def added(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(added=range(len(frame)))


# Each takes the earlier table and as many other rows.
LATER = {
    "other rows (a false alarm)": lambda old, new: new,
    "half the columns of other rows (a false alarm)": lambda old, new: some_columns(new),
    "the same, renamed and fewer (a false alarm)": lambda old, new: renamed(some_columns(new[: len(new) // 2])),
    "one row more": lambda old, new: pd.concat([old, new.head(1)]),
    "twice the rows": lambda old, new: pd.concat([old, new]),
    "a tenth of the rows": lambda old, new: old.head(len(old) // 10),
    "100 rows in common": lambda old, new: pd.concat([old.head(100), new]),
    "10 rows in common": lambda old, new: pd.concat([old.head(10), new]),
    "1 row in common": lambda old, new: pd.concat([old.head(1), new]),
    "a column added": lambda old, new: added(old),
    "columns renamed": lambda old, new: old.add_prefix("x"),
    "a column recoded, twice the rows": lambda old, new: recoded(pd.concat([old, new]), 1),
    "half the columns, one row more": lambda old, new: some_columns(pd.concat([old, new.head(1)])),
    "half the columns, twice the rows": lambda old, new: some_columns(pd.concat([old, new])),
    "the same, renamed, and a column added": lambda old, new: added(renamed(some_columns(pd.concat([old, new])))),
    "half the columns, half the rows": lambda old, new: some_columns(old.head(len(old) // 2)),
    "half the columns, half the rows in common": lambda old, new: some_columns(pd.concat([old[::2], new[::2]])),
    "half the columns, a tenth of the rows": lambda old, new: some_columns(old.head(len(old) // 10)),
    "all renamed, a column added, 100 rows in common": lambda old, new: added(renamed(pd.concat([old.head(100), new]))),
}


def main(trials: int) -> None:
    found = {}
    for title, (name, columns) in TABLES.items():
        table, counts = pd.read_csv(public_data.require(name), usecols=columns), dict.fromkeys(LATER, 0)
        identified = (lambda frame: frame.assign(id=frame.index)) if title.endswith("an id") else (lambda frame: frame)
        for seed in range(trials):
            rng = np.random.default_rng(seed)
            drawn = table.sample(2 * ROWS, random_state=rng).sample(frac=1, axis=1, random_state=rng)
            key, old, new = rng.bytes(32), drawn[:ROWS], drawn[ROWS:]
            views = views_of(fingerprints(identified(old), key), list(old))
            masked = fingerprints(old.assign(**{old.columns[0]: rng.permutation(old.iloc[:, 0])}), key)
            compare = partial(overlap, views, masked=lambda masked=masked: masked)
            for change, later in LATER.items():
                counts[change] += compare(fingerprints(identified(later(old, new)), key)).evidence is not None
        found[title] = counts
    print(f"Refusals in {trials} trials, after a release of {ROWS:,} rows:\n{pd.DataFrame(found).to_string()}")

    people = planted.people(np.random.default_rng(0), 1_000_000)
    started = time.perf_counter()
    views = views_of(rows := fingerprints(people), list(people))
    entered = time.perf_counter()
    overlap(views, rows)
    print(f"A million rows: {entered - started:.1f} s to enter, {time.perf_counter() - entered:.1f} s to compare")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
