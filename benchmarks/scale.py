"""The whole flow on large tables: python -m benchmarks.scale [rows] [dask] [wide] [categories]"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

MARKED = ["weight", "income"]
MB = 1e6


@dataclass
class Cost:
    seconds: float
    own_bytes: int
    """The peak resident memory of the popmask process."""
    all_bytes: int
    """With Prefect's server and any Dask workers, at the worst moment."""
    outcome: str


def people(rows, rng):
    """Ten columns of five types, with links between them."""
    age, sex = rng.integers(18, 90, rows), rng.integers(0, 2, rows)
    height = (162 + 13 * sex + rng.normal(0, 7, rows)).round(1)
    return pa.table(
        {
            "age": age,
            "sex": pa.array(["female", "male"]).take(sex),
            "region": pa.array([f"region {number}" for number in range(40)]).take(rng.integers(0, 40, rows)),
            "height": height,
            "weight": (np.exp(rng.normal(0, 0.15, rows)) * (0.5 * height - 15 + 0.1 * age)).round(1),
            "income": np.exp(9 + 0.02 * age + rng.normal(0, 0.6, rows)).round(2),
            "visits": rng.poisson(age / 20),
            "score": rng.normal(size=rows),
            "smoker": rng.random(rows) < 0.2 + 0.1 * sex,
            "seen": pa.array(rng.integers(15_000, 20_000, rows, dtype=np.int32)).cast(pa.date32()),
        }
    )


def flow(source, **config):
    """A new process and a new store. The run must get as far as the gate's verdict."""
    with tempfile.TemporaryDirectory() as folder:
        content = {"data": {"source": str(source)}, "publish": {"formats": ["parquet"]}, **config}
        (path := Path(folder) / "scale.yaml").write_text(json.dumps(content))
        command = [sys.executable, "-m", "popmask", "run", str(path), "--out", f"{folder}/out"]
        start, own, together = time.perf_counter(), 0, 0
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, env={**os.environ, "PREFECT_HOME": _HOME.name})
        while process.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                together = max(together, sum(p.memory_info().rss for p in (process, *process.children(recursive=True))))
                own = 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
            time.sleep(0.1)
        seconds = time.perf_counter() - start
        record = json.loads(next(Path(folder).glob("out/private/*/*/metrics.json")).read_text())
        if not record["candidates"] or record["candidates"][0]["verdict"] is None:
            raise SystemExit(f"The run on {source} ended before the gate.")
        return Cost(seconds, own, together, record["refusal"] or record["outcome"])


def bare(source, folder):
    start = time.perf_counter()
    table = pq.read_table(source)
    pq.write_table(table.take(np.random.default_rng().permutation(table.num_rows)), folder / "bare.parquet")
    return time.perf_counter() - start


def by_rows(folder, rng):
    file = folder / "people.parquet"
    pq.write_table(people(500, rng), file)
    start_up = min(flow(file, marking={"marked": MARKED}).seconds for _ in range(3))
    print(f"start-up, as a run on 500 rows: {start_up:.1f} s")
    for rows in 1_000_000, 3_000_000, 10_000_000:
        pq.write_table(people(rows, rng), file)
        size = pq.read_table(file).nbytes
        pace, cost = min(bare(file, folder) for _ in range(2)), flow(file, marking={"marked": MARKED})
        work = cost.seconds - start_up
        print(
            f"{rows:,} rows: {work:.1f} s beyond start-up, {work / pace:.1f} times a bare {pace:.1f} s; "
            f"{cost.own_bytes / MB:,.0f} MB, {cost.own_bytes / size:.1f} times the table's {size / MB:,.0f} MB; "
            f"{cost.all_bytes / MB:,.0f} MB with Prefect's server; {cost.outcome}"
        )


def on_dask(folder, rng):
    (source := folder / "people").mkdir()
    for number in range(50):
        pq.write_table(people(1_000_000, rng), source / f"{number}.parquet")
    cost = flow(source, marking={"marked": MARKED}, engine="dask")
    print(
        f"50,000,000 rows on Dask: {cost.seconds:.0f} s, {cost.all_bytes / MB:,.0f} MB in all processes; {cost.outcome}"
    )


def wide(folder, rng, rows=20_000):
    noise = rng.normal(size=(rows, 302))
    tables = {
        "each linked to its neighbours": noise[:, 2:] + 0.6 * noise[:, 1:-1] + 0.3 * noise[:, :-2],
        "all linked by six factors": noise[:, 2:] + rng.normal(size=(rows, 6)) @ rng.normal(size=(6, 300)) / 3,
    }
    for links, values in tables.items():
        columns = {f"x{at}": own.round(2) for at, own in enumerate(values.T)}
        columns |= {name: np.digitize(columns[name], [-1, 0, 1]).astype(str) for name in list(columns)[::3]}
        _both_methods(pa.table(columns), ["x1", "x2", "x3"], f"300 columns, {links}", folder)


def categories(folder, rng, rows=1_000_000):
    places = pa.array([f"{number:06}-{'NSEW'[number % 4]}" for number in range(300_000)])
    table = people(rows, rng).append_column("place", places.take(rng.permutation(rows) % len(places)))
    _both_methods(table, MARKED, "300,000 categories", folder, keep=["place"])


def _both_methods(table, marked, title, folder, keep=()):
    pq.write_table(table, file := folder / "table.parquet")
    data = {"source": str(file), "keep": keep}
    for method, config in ("swap", {"marking": {"marked": marked}}), ("cart", {}):
        cost = flow(file, methods=[method], data=data, **config)
        print(f"{title}, {table.num_rows:,} rows, {method}: {cost.seconds:.0f} s, {cost.outcome}")


_HOME = tempfile.TemporaryDirectory()
_PARTS = {"rows": by_rows, "dask": on_dask, "wide": wide, "categories": categories}

if __name__ == "__main__":
    for name in sys.argv[1:] or _PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            _PARTS[name](Path(scratch), np.random.default_rng(0))
