"""How well `cart`'s rows pass for held-out ones, and at what risk: python -m benchmarks.detection [--mostly PYTHON]

PYTHON is that of an environment with mostlyai-engine, which then gets the first split.
`cart` was tuned on other splits.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import popmask
from benchmarks import planted
from benchmarks.synthesis import TABLES, ask_peer, detection, halves, table_named

WIDE, WIDE_ROWS, SPLITS = "90 measures", 10_000, (10, 11, 12)
MEASURES = ["shape_error", "trend_error", "membership", "copied_uniques"]


def by_cart(fitted, split):
    start = time.perf_counter()
    return popmask.synthesize(fitted, seed=split).sample(len(fitted)), time.perf_counter() - start


def by_mostly(fitted, options):
    with tempfile.TemporaryDirectory() as folder:
        fitted.to_parquet(source := Path(folder, "source"))
        output = Path(folder, "output")
        seconds = ask_peer(options.mostly, "mostly", source=source, output=output, minutes=options.minutes)
        return pd.read_parquet(output).astype(fitted.dtypes), seconds


def figures(fitted, held_out, drawn, seconds):
    evaluation = popmask.evaluate(fitted, drawn, held_out)
    found = {name: evaluation[name].value for name in MEASURES}
    return {"detection": detection(held_out, drawn), **found, "seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=[*TABLES, WIDE], choices=[*TABLES, WIDE])
    parser.add_argument("--mostly")
    parser.add_argument("--minutes", type=float, default=10, help="The longest that the engine may train.")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.tables:
        frame = planted.measures(np.random.default_rng(10), WIDE_ROWS) if name == WIDE else table_named(name)
        results = {}
        for split in SPLITS:
            fitted, held_out = halves(frame, split)
            results["cart", split] = figures(fitted, held_out, *by_cart(fitted, split))
            if options.mostly and split == SPLITS[0]:
                results["MOSTLY AI", split] = figures(fitted, held_out, *by_mostly(fitted, options))
        print(f"{name}, {len(fitted):,} rows", pd.DataFrame(results).T.round(4).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
