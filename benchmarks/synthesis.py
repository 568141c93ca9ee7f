"""Every synthesizer beside its peers, on halves of three tables: python -m benchmarks.synthesis PYTHON

PYTHON is that of an environment with sdv, arfpy and pyarrow.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

import popmask
from benchmarks import public_data

TABLES = {"Adult": "adult.csv.gz", "ACS": "acs_ma2019.csv.gz", "NHANES": public_data.NHANES}
OURS = ["cart", "parametric", "loglinear", "simulacrum", "ctgan", "adsgan"]
PEERS = ["ctgan package", "arfpy", "Gaussian copula"]
MOST_CODES = 15


def table_named(name):
    """A column of a few codes is a category for every tool."""
    frame = popmask.read_table(public_data.require(TABLES[name]), missing=["N", "?"])
    frame = frame.drop(columns="SEQN", errors="ignore")
    labels = [own for own in frame if frame[own].dtype.kind not in "if" or frame[own].nunique() <= MOST_CODES]
    return frame.astype({own: "string" if own in labels else "float64" for own in frame})


def halves(frame, seed=0):
    fitted = frame.sample(frac=0.5, random_state=seed)
    return fitted.reset_index(drop=True), frame.drop(fitted.index).reset_index(drop=True)


def ask_peer(python, job, **settings):
    command = [python, Path(__file__).with_name("peers.py"), job, json.dumps(settings, default=str)]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def detection(held_out, drawn):
    both = pd.concat([held_out, drawn.astype(held_out.dtypes)], ignore_index=True)
    both = both.assign(
        **{own: pd.Categorical(both[own].factorize()[0]) for own in both.select_dtypes(exclude="number")}
    )
    labels, folds = np.arange(len(both)) < len(held_out), StratifiedKFold(3, shuffle=True, random_state=0)
    model = HistGradientBoostingClassifier(random_state=0)
    return cross_val_score(model, both, labels, cv=folds, scoring="roc_auc").mean()


def compare(name, python, tools, epochs, folder):
    fitted, held_out = halves(table_named(name))
    fitted.to_parquet(source := folder / "source.parquet")
    results, files = {}, [folder / f"{tool}.parquet" for tool in tools]
    for tool, file in zip(tools, files, strict=True):
        if tool in PEERS:
            seconds = ask_peer(python, "synthesize", tool=tool, source=source, output=file, epochs=epochs)
        else:
            start, options = time.perf_counter(), {"epochs": epochs} if tool.endswith("gan") else {}
            popmask.synthesize(fitted, tool, seed=0, **options).sample(len(fitted)).to_parquet(file)
            seconds = time.perf_counter() - start
        drawn, start = pd.read_parquet(file), time.perf_counter()
        membership = popmask.evaluate(fitted, drawn, held_out)["membership"].value
        results[tool] = {"membership": membership, "seconds": seconds, "evaluation s": time.perf_counter() - start}
        results[tool]["detection"] = detection(held_out, drawn)
        print(f"{name}: {tool} took {seconds:.1f} s", file=sys.stderr, flush=True)
    table = pd.DataFrame(results).T
    table[["shape %", "trend %"]] = 100 * np.array(ask_peer(python, "quality", source=source, releases=files))
    print(f"{name}, {len(fitted):,} rows fitted, {epochs} epochs", table.round(3).to_string(), sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=list(TABLES))
    parser.add_argument("--tools", nargs="+", default=OURS + PEERS, choices=OURS + PEERS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    popmask.synthesize(table_named("ACS")[:500], "ctgan", epochs=1)  # no tool's time includes its imports
    for name in options.tables:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, options.python, options.tools, options.epochs, Path(folder))


if __name__ == "__main__":
    main()
