"""The time and memory that copying a table out of each database takes: python -m benchmarks.databases"""

import os
import subprocess
import sys
import tempfile

import numpy as np

from benchmarks.scale import MB, people
from tests.database.servers import PASSWORD, load, running_postgres

_COPY = """
import sys, tempfile, time
from popmask.tables.database.connecting import copy_selection
from popmask.tables.database.spec import Selection

start = time.perf_counter()
with tempfile.TemporaryFile() as file:
    rows = copy_selection(Selection(database=sys.argv[1], table="people"), file).rows
print(rows, time.perf_counter() - start, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def measure(url):
    """In a process of its own. The table has no key, so it is sorted by all its columns."""
    answer = subprocess.check_output([sys.executable, "-c", _COPY, url], env=os.environ | {"PGPASSWORD": PASSWORD})
    rows, seconds, kilobytes = map(float, answer.split())
    print(f"{url.partition(':')[0]}, {rows:,.0f} rows: {seconds:.0f} s, {1024 * kilobytes / MB:,.0f} MB", flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder, running_postgres() as server:
        for url in server.url(), f"sqlite:///{folder}/people.db", f"duckdb:///{folder}/people.duckdb":
            rng = np.random.default_rng(0)
            for millions in range(1, 6):
                load(url, "people", people(1_000_000, rng), "create_append")
                if millions in (1, 5):
                    measure(url)


if __name__ == "__main__":
    main()
