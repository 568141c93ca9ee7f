"""The measures beside other tools', and on releases of known risk: python -m benchmarks.measures [SDV ANONYMETER]

The arguments are the Pythons of two environments: one with sdv, and one with anonymeter and pycanon.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import popmask
from benchmarks.synthesis import ask_peer, halves, table_named

KEYS = ["sex", "race", "relationship"]
ATTACKS = ["copied_uniques", "membership", "membership_tpr", "attribute_inference", "tcap"]


def agreement(adult, sdv, anonymeter, folder):
    fitted, held_out = halves(adult)
    fitted.to_parquet(source := folder / "source.parquet")
    held_out.to_parquet(holdout := folder / "holdout.parquet")
    made = {name: popmask.synthesize(fitted, name, seed=0).sample(len(fitted)) for name in ("cart", "simulacrum")}
    made["half copied"] = pd.concat([fitted[::2], made["simulacrum"][::2]])
    for name, rows in made.items():
        rows.to_parquet(release := folder / "release.parquet", index=False)
        ours = popmask.evaluate(fitted, rows, held_out, sensitive="income")
        (errors,) = ask_peer(sdv, "quality", source=source, releases=[release])
        pairs = {
            own: (ours[own].value, error) for own, error in zip(("shape_error", "trend_error"), errors, strict=True)
        }
        theirs = ask_peer(anonymeter, "inference", source=source, release=release, holdout=holdout, secret="income")
        figure = ours["attribute_inference"]
        pairs |= {
            own: (mine, theirs[own])
            for own, mine in zip(theirs, (figure.value, figure.rate, figure.control), strict=True)
        }
        for keys, secret in (KEYS, "income"), (KEYS[:2], "age"):
            ours = popmask.evaluate(fitted, rows, keys=keys, sensitive=secret)
            theirs = ask_peer(anonymeter, "anonymity", release=release, keys=keys, secret=secret)
            pairs |= {f"{own} of {secret}": (ours[own].value, value) for own, value in theirs.items()}
        print(name, pd.DataFrame(pairs, ["ours", "theirs"]).T.round(5), sep="\n", flush=True)


def known_risks(adult, trials=40, rows=3000):
    """How often an attack's interval leaves out what a fresh sample deserves, and what a copy scores."""
    alarms, values = [], {"fresh": [], "copy": []}
    for seed in range(trials):
        drawn = adult.sample(3 * rows, random_state=seed)
        source, fresh, held_out = (drawn[start::3] for start in range(3))
        for kind, release in [("fresh", fresh), ("copy", source)][: 1 + (seed < 5)]:
            found = popmask.evaluate(source, release, held_out, seed=seed, sensitive="income")
            values[kind].append([found[name].value for name in ATTACKS])
            if kind == "fresh":
                alarms.append([found[name].low > 0.01 * (name == "membership_tpr") for name in ATTACKS])
    table = {f"mean, {kind}": np.mean(own, axis=0) for kind, own in values.items()}
    print(pd.DataFrame({**table, f"false alarms in {trials}": np.sum(alarms, axis=0)}, ATTACKS).round(3))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1:]:
            agreement(table_named("Adult").fillna("?"), *sys.argv[1:], Path(scratch))
    known_risks(table_named("Adult"))
