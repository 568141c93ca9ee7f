"""What the gate lets through when it is not told the marking: python -m benchmarks.unmarked [TRIALS [FIRST]]

Each trial marks one to three columns of Adult or the ACS at random, and offers candidates of which most leak.
"""

import sys
from collections import Counter

import numpy as np

from benchmarks import public_data
from popmask.core.errors import PopmaskError
from popmask.gate.comparison import Comparison
from popmask.gate.leak import check_leak
from popmask.marking.build import build_marking
from popmask.marking.spec import MarkingSpec
from popmask.methods.estimation.base import Problem, fold_problems, pooled
from popmask.methods.registry import make_method
from popmask.release.inputs import load_source
from popmask.study.design import Study
from popmask.study.replicate import Replicate

TABLES = [
    ("adult.csv.gz", {"identifiers": ["fnlwgt", "education-num"], "missing": ["?"]}),
    ("acs_ma2019.csv.gz", {"identifiers": ["PINCP", "POVPIP", "INDP", "DENSITY", "WGTP"], "missing": ["N"]}),
]
ROWS = 4000


def replicate(trial, rng):
    file, reading = TABLES[trial % 3 == 2]
    subject = {"name": file, "source": str(public_data.require(file)), "source_rows": ROWS, **reading}

    def study(marked):
        markings = {"random": {"marked": marked, "skips": "ignore"}}
        return Study(name="unmarked", draws=1000, populations=[subject | {"markings": markings}])

    table = load_source(study(["any"]).cases[0].data)
    chosen = study(rng.choice(table.column_names, rng.integers(1, 4), replace=False).tolist())
    return Replicate(chosen, chosen.cases[0], table, trial)


def candidates(case, rng):
    """Those with wrong groups are maskings, and say so, which earns them the test link by link."""
    reference, marked, free = case.reference, list(case.marking.marked), list(case.marking.free)
    for name, options in {
        "recovery": {},
        "gan": {"steps": 300},
        "augmentation": {"form": "plain", "steps": 300},
    }.items():
        folds = fold_problems(Problem(case.source, case.target, rng))
        try:
            rows, fitting = pooled(make_method(name, options).fit_each(folds), ROWS, rng)
        except PopmaskError:
            continue
        yield name, fitting.comparison(reference, rows)
    wrong = {"one marked column left free": [[other for other in marked if other != name] for name in marked]}
    wrong["other columns marked"] = [rng.choice(free, count, replace=False).tolist() for count in (1, 2)]
    wrong["free columns marked too"] = [[*marked, *rng.choice(free, count, replace=False)] for count in (1, 2, 3, 4)]
    for name, markings in wrong.items():
        for names in filter(None, markings):
            rows = build_marking(case.source, MarkingSpec(marked=names, skips="ignore")).masked(case.source, rng)
            yield name, Comparison(reference, rows, inferred={})


def main(trials=45, first=0):
    counts = Counter()
    for trial in range(first, first + trials):
        case = replicate(trial, rng := np.random.default_rng(trial))
        if (before := case.dependence(case.source)) < 0.005:
            continue
        for name, comparison in candidates(case, rng):
            leak = np.sqrt(max(case.dependence(comparison.candidate), 0) / before)
            if leak > 0.4 or name == "recovery":
                check = check_leak(comparison)
                counts[name, "leaky" if leak > 0.4 else "sound", str(check.status)] += 1
                if leak > 0.4 and check.passed:
                    print(f"Passed in trial {trial}: {name}, leak {leak:.2f}. {check.summary}", flush=True)
    for key, count in sorted(counts.items()):
        print(*key, count, sep=", ")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
