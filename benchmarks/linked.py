"""Synthesis of linked tables beside its peers: python -m benchmarks.linked FOLDER [--sdv PYTHON] [--mostly PYTHON]

Each tool is fitted to half of the units. The peers' outputs are kept in FOLDER, and are not made twice.
"""

import argparse
import json
import time
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

import popmask
from benchmarks import public_data
from benchmarks.synthesis import ask_peer, detection
from popmask.gate.policy import GateConfig
from popmask.marking.linked.frames import keys_of, tables_of
from popmask.marking.linked.joined import Join
from popmask.marking.linked.keys import without_keys
from popmask.marking.linked.tree import Linked
from popmask.methods.synthesis.linked.checks import checks_on


@dataclass(frozen=True)
class Case:
    """Tables from the root down, each the child of the one before, with the keys `id` and `parent`."""

    frames: dict[str, pd.DataFrame]
    time: str | None = None
    """Of the last table."""

    @property
    def parents(self):
        return dict(zip(list(self.frames)[1:], self.frames, strict=False))

    @property
    def keywords(self):
        links = {f"{name}.parent": f"{parent}.id" for name, parent in self.parents.items()}
        return {"links": links, "times": [f"{list(self.frames)[-1]}.{self.time}"] if self.time else []}

    def halves(self, seed):
        root = next(iter(self.frames.values()))
        is_fitted = np.random.default_rng(seed).permutation(len(root)) < len(root) / 2
        return [self.under(root[side]) for side in (is_fitted, ~is_fitted)]

    def under(self, root):
        kept = {next(iter(self.frames)): root}
        for name, parent in self.parents.items():
            kept[name] = self.frames[name][self.frames[name].parent.isin(kept[parent].id)]
        return {name: frame.reset_index(drop=True) for name, frame in kept.items()}

    def linked(self, frames):
        tables = tables_of(frames, "The tables")
        return without_keys(tables, keys_of(tables, **self.keywords))


def split(flat, by, shared):
    """A table of parents with the shared columns, and one of children with the rest."""
    parent = flat.groupby(by).ngroup() + 1
    parents = flat[shared].assign(id=parent).drop_duplicates("id")
    children = flat.drop(columns=[*by, *shared]).assign(parent=parent, id=np.arange(len(flat)) + 1)
    return parents.reset_index(drop=True), children


def eusilc():
    flat = pd.read_csv(public_data.require("eusilc.csv.gz"), dtype={"pl030": "str"}).drop(columns=["rb030", "rb050"])
    shared = ["hsize", "db040", *flat.filter(regex="^hy"), "eqSS", "eqIncome", "db090"]
    return Case(dict(zip(("households", "persons"), split(flat, ["db030"], shared), strict=True)))


def eia():
    """A utility has a series for each state that it serves."""
    flat = pd.read_csv(public_data.require("casc_eia.csv.gz")).drop(columns=["UTILNAME", "YEAR"])
    tables = split(flat.assign(served=flat.STATE), ["UTILITYID", "served"], ["STATE"])
    return Case(dict(zip(("utilities", "months"), tables, strict=True)), "MONTH")


def motion():
    flat = pd.read_parquet(public_data.require("motionsense.parquet")).drop(columns="gender")
    subjects = pd.read_csv(public_data.require("motionsense_subjects.csv")).rename(columns={"subject": "id"})
    trials, samples = split(flat.assign(parent=flat.subject), ["subject", "trial"], ["parent", "activity"])
    return Case({"subjects": subjects, "trials": trials, "samples": samples}, "t")


def thinned_motion():
    """What the peers can take: two tables, with a trial as the unit, and 50 samples from its fifth second."""
    _, trials, samples = motion().frames.values()
    samples = samples[samples.t.between(200, 249)].astype(dict.fromkeys(samples.select_dtypes("float32"), float))
    return Case({"trials": trials.drop(columns="parent"), "samples": samples.round(4)}, "t")


CASES = {"eusilc": eusilc, "eia": eia, "motion": motion, "thinned": thinned_motion}
# By default PAR trains for 128 epochs, and the MOSTLY AI engine for up to 100.
EPOCHS = {"PAR": {"eusilc": 8, "eia": 128, "thinned": 64}, "MOSTLY AI": {"eusilc": 30, "eia": 100, "thinned": 50}}


def by_popmask(case, fitted, seed):
    start = time.process_time()
    drawn = popmask.synthesize(fitted, **case.keywords, seed=seed).sample(len(next(iter(fitted.values()))))
    return drawn, time.process_time() - start


def by_peer(tool, python, name, case, fitted, folder):
    if not (timing := folder / "seconds.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        tables = {table: folder / f"source {table}.parquet" for table in fitted}
        for table, path in tables.items():
            fitted[table].to_parquet(path)
        times = {list(fitted)[-1]: case.time} if case.time else {}
        limit = EPOCHS.get(tool, {}).get(name)
        settings = {"tables": tables, "links": case.parents, "times": times, "folder": folder, "limit": limit}
        timing.write_text(json.dumps(ask_peer(python, "linked", tool=tool, **settings)))
    drawn = {table: pd.read_parquet(folder / f"{table}.parquet")[list(fitted[table])] for table in fitted}
    return drawn, json.loads(timing.read_text())


def measured(case, fitted, held_out, drawn):
    """Errors are against the fitted half, and detection against the other, on the parents of the last table."""
    found = popmask.evaluate(fitted, drawn, None if drawn is held_out else held_out, **case.keywords)
    worst = {
        f"worst {name}": max(found[f"{name}_error"].details.values())
        for name in ("count", "autocorrelation")
        if f"{name}_error" in found.figures
    }
    names = "shape_error", "relation_error", "autocorrelation_error", "transition_error", "membership"
    figures = worst | {name: found.value_of(name) for name in names}
    other = fitted if drawn is held_out else held_out
    sides = [last_two(case.linked(side)) for side in (fitted, other, drawn)]
    join = Join(sides[0], sides[0].root)
    return figures | {"detection": detection(*(join(side).to_pandas() for side in sides[1:]))}


def last_two(linked):
    """Twelve subjects are too few to detect, and what is said of a subject would give all their trials away."""
    *_, parent, child = linked.tables
    return Linked({parent: replace(linked[parent], parent=None), child: linked[child]})


def compare(name, peers, folder, seed):
    case = CASES[name]()
    fitted, held_out = case.halves(seed)
    drawn, seconds = by_popmask(case, fitted, seed)
    assert not any(drawn[table].id.isin(fitted[table].id).any() for table in fitted), "a real key"
    owed = checks_on(case.linked(fitted), case.linked(drawn))  # which an orphan would stop
    checks = [check(SimpleNamespace(limits=GateConfig())) for check in owed.values()]
    results = {"popmask": measured(case, fitted, held_out, drawn) | {"seconds": seconds}}
    results["the other half"] = measured(case, fitted, held_out, held_out)
    for tool, python in peers.items() if name != "motion" else ():
        drawn, seconds = by_peer(tool, python, name, case, fitted, folder / f"{name} {seed} {tool}")
        results[tool] = measured(case, fitted, held_out, drawn) | {"seconds": seconds}
    print(name, *(f"{check.name} {check.status}" for check in checks), sep=", ")
    print(pd.DataFrame(results).T.astype(float).round(3).to_string(), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sdv", help="the Python of an environment with sdv and pyarrow")
    parser.add_argument("--mostly", help="the Python of an environment with mostlyai-engine")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seed", type=int, default=0, help="of the split")
    arguments = parser.parse_args()
    pythons = {"HMA": arguments.sdv, "PAR": arguments.sdv, "MOSTLY AI": arguments.mostly}
    warnings.simplefilter("ignore", popmask.PopmaskWarning)
    for chosen in arguments.cases:
        compare(chosen, {tool: python for tool, python in pythons.items() if python}, arguments.folder, arguments.seed)
