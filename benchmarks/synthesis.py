"""cart on half of Adult: python -m benchmarks.synthesis [--sdmetrics PYTHON]

SDMetrics 0.32 needs pandas 2, so it runs in another environment's Python.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

import popmask
from benchmarks import public_data

QUALITY = """
import json, sys, warnings
import pandas as pd
from sdmetrics.reports.single_table import QualityReport
warnings.simplefilter("ignore")
for real, drawn in zip(sys.argv[1::2], sys.argv[2::2]):
    real, drawn = pd.read_csv(real), pd.read_csv(drawn)
    kinds = {name: {"sdtype": "categorical" if real[name].dtype == object else "numerical"} for name in real}
    report = QualityReport()
    report.generate(real, drawn, {"columns": kinds}, verbose=False)
    print(json.dumps([100 * (1 - score) for score in report.get_properties().Score]))
"""


def detection(held_out: pd.DataFrame, drawn: pd.DataFrame) -> float:
    both = pd.concat([held_out, drawn], ignore_index=True)
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), "category"))
    labels, folds = np.arange(len(both)) < len(held_out), StratifiedKFold(3, shuffle=True, random_state=0)
    model = HistGradientBoostingClassifier(random_state=0)
    return cross_val_score(model, both, labels, cv=folds, scoring="roc_auc").mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sdmetrics", metavar="PYTHON")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    adult = popmask.read_table(public_data.require("adult.csv.gz"))
    results, files = [], []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.seeds):
            fitted = adult.sample(frac=0.5, random_state=seed)
            start = time.perf_counter()
            drawn = popmask.synthesize(fitted, seed=seed).sample(len(fitted))
            seconds = time.perf_counter() - start
            copied = len(drawn.merge(fitted.drop_duplicates())) / len(drawn)
            results.append(
                {"seconds": seconds, "detection": detection(adult.drop(fitted.index), drawn), "copied %": 100 * copied}
            )
            for frame in fitted, drawn:
                files.append(Path(folder) / f"{len(files)}.csv")
                frame.to_csv(files[-1], index=False)
        table = pd.DataFrame(results)
        if options.sdmetrics:
            lines = subprocess.check_output([options.sdmetrics, "-c", QUALITY, *files], text=True).splitlines()
            table[["shape %", "trend %"]] = [json.loads(line) for line in lines]
    print(table.agg(["mean", "min", "max"]).round(3))


if __name__ == "__main__":
    main()
