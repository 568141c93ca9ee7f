"""The private methods' utility, beside dpmm's MST: python -m benchmarks.privacy PYTHON

PYTHON is that of an environment with dpmm and pyarrow. With --aim, `marginals` is compared with dpmm's AIM, on a few
columns of each table, since AIM is slow. dpmm holds NumPy below 2, so pyarrow must be old enough for that, as 20 is.
"""

import argparse
import tempfile
import time
import warnings
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import popmask
from benchmarks import public_data
from benchmarks.synthesis import ask_peer

FILES = {"Adult": "adult.csv.gz", "ACS": "acs_ma2019.csv.gz"}
LABELS = {"Adult": "income", "ACS": "DPHY"}
RANGES = {
    "Adult": {
        "age": (17, 90),
        "fnlwgt": (0, 1_500_000),
        "capital-gain": (0, 100_000),
        "capital-loss": (0, 5000),
        "hours-per-week": (1, 99),
    },
    "ACS": {"AGEP": (0, 99), "DENSITY": (0, 10_000), "PINCP": (-10_000, 1_500_000), "POVPIP": (0, 501)},
}
TOOLS = ["marginals", "dpgan", "pategan", "MST"]
AIM_COLUMNS = {
    "Adult": ["age", "workclass", "marital-status", "relationship", "race", "sex", "hours-per-week", "income"],
    "ACS": ["PUMA", "AGEP", "SEX", "MSP", "OWN_RENT", "EDU", "DREM", "DPHY"],
    "NHANES": ["Gender", "Race1", "Education", "MaritalStatus", "HHIncome", "HomeOwn", "Work", "Diabetes"],
}
AIM_TOOLS, AIM_BINS = ["marginals", "AIM-2", "AIM-3"], 10
BINS, DELTA, TESTED_SHARE = 20, 1e-9, 0.1


def table_and_domain(name):
    """These tables are public, so their own categories can stand for a codebook."""
    frame = popmask.read_table(public_data.require(FILES[name]), missing=["N", "?"])
    frame = frame.drop(columns=["PWGTP", "WGTP"], errors="ignore")
    domain = {own: {"values": sorted(frame[own].dropna().unique().tolist())} for own in frame}
    return frame, domain | {own: {"min": low, "max": high} for own, (low, high) in RANGES[name].items()}


def coded(frame, domain, bins=BINS):
    """MST takes only codes, so ranges are cut into equal bins, for it and for the measures. Missing is 0."""
    columns = {}
    for name, entry in domain.items():
        if "values" in entry:
            columns[name] = pd.Index(entry["values"]).get_indexer(frame[name]) + 1
        else:
            places = (frame[name].astype(float) - entry["min"]) / (entry["max"] - entry["min"])
            columns[name] = ((places * bins).clip(0, bins - 1) + 1).fillna(0).astype(int).to_numpy()
    return pd.DataFrame(columns)


def marginal_error(real, drawn, ways):
    """The mean total variation over every table of so many columns, in percent."""
    errors = []
    for names in map(list, combinations(real, ways)):
        both = pd.concat([real[names], drawn[names]]).to_numpy()
        cells = np.unique(np.ravel_multi_index(both.T, both.max(axis=0) + 1), return_inverse=True)[1]
        weights = np.repeat([1 / len(real), -1 / len(drawn)], [len(real), len(drawn)])
        errors.append(np.abs(np.bincount(cells, weights)).sum() / 2)
    return 100 * np.mean(errors)


def scores(real, drawn, tested, label):
    model = HistGradientBoostingClassifier(random_state=0).fit(drawn.drop(columns=label), drawn[label] == 2)
    area = roc_auc_score(tested[label] == 2, model.predict_proba(tested.drop(columns=label))[:, 1])
    return {"1-way %": marginal_error(real, drawn, 1), "2-way %": marginal_error(real, drawn, 2), "AUC": area}


def compare(name, options, folder):
    frame, domain = table_and_domain(name)
    fitted = frame.sample(frac=1 - TESTED_SHARE, random_state=0)
    real, tested = coded(fitted, domain), coded(frame.drop(fitted.index), domain)
    # MST is told which columns have no gaps, which popmask has to pay for.
    lowest = real.min().clip(upper=1)
    sizes = {own: int(len(entry.get("values", range(BINS))) + 1 - lowest[own]) for own, entry in domain.items()}
    (real - lowest).to_parquet(source := folder / "source.parquet")
    results = []
    for epsilon, tool in [(epsilon, tool) for epsilon in options.epsilons for tool in options.tools] * options.runs:
        budget, start = {"epsilon": epsilon, "delta": DELTA}, time.process_time()
        if tool == "MST":
            seconds = ask_peer(options.python, "mst", source=source, output=folder / "mst", sizes=sizes, **budget)
            drawn = pd.read_parquet(folder / "mst")[list(real)] + lowest
        else:
            rows = popmask.synthesize(fitted, tool, domain=domain, **budget).sample(len(fitted))
            seconds, drawn = time.process_time() - start, coded(rows, domain)
        results.append({"epsilon": epsilon, "tool": tool, **scores(real, drawn, tested, LABELS[name]), "s": seconds})
    table = pd.DataFrame(results).groupby(["epsilon", "tool"], sort=False).mean()
    apart = pd.DataFrame({own: real[own].sample(frac=1, random_state=at).to_numpy() for at, own in enumerate(real)})
    print(f"{name}, {len(real):,} rows fitted", table.round(3).to_string(), sep="\n")
    for title, rows in ("the source", real), ("its columns, shuffled apart", apart):
        print(
            title,
            {key: round(float(own), 3) for key, own in scores(real, rows, tested, LABELS[name]).items()},
            flush=True,
        )


def narrow(name, width):
    """The first so many columns as codes from 0, and how many codes each has. Both tools get the same."""
    if name == "NHANES":
        frame = pd.read_csv(public_data.require("nhanes_2009_2012.csv.gz"), usecols=AIM_COLUMNS[name])
        real = frame[AIM_COLUMNS[name]].apply(lambda own: own.factorize(sort=True, use_na_sentinel=False)[0])
    else:
        real = coded(*table_and_domain(name), AIM_BINS)[AIM_COLUMNS[name]]
        real -= real.min().clip(upper=1)
    real = real.iloc[:, :width]
    return real, {own: int(real[own].max()) + 1 for own in real}


def aim_release(python, real, sizes, budget, ways, output):
    """The rows and the CPU seconds of a fit, which is made only if `output` does not hold them."""
    if not (timing := output.with_suffix(".seconds")).exists():
        real.to_parquet(source := output.with_name("source.parquet"))
        timing.write_text(str(ask_peer(python, "aim", source=source, output=output, sizes=sizes, ways=ways, **budget)))
    return pd.read_parquet(output), float(timing.read_text())


def compare_with_aim(name, options, folder):
    """The workload of AIM-2 is every two-way table, and that of AIM-3 every three-way one."""
    real, sizes = narrow(name, options.columns)
    domain, results = {own: {"values": range(size)} for own, size in sizes.items()}, []
    for epsilon, tool in product(options.epsilons, options.tools):
        budget, is_aim = {"epsilon": epsilon, "delta": DELTA}, tool.startswith("AIM")
        for run in range(options.aim_runs if is_aim else options.runs):
            if is_aim:
                output = (options.keep or folder) / f"{name}-{len(sizes)}-{tool}-{epsilon:g}-{run}.parquet"
                drawn, seconds = aim_release(options.python, real, sizes, budget, int(tool[-1]), output)
            else:
                start = time.process_time()
                drawn = popmask.synthesize(real, tool, domain=domain, **budget).sample(len(real))
                seconds, drawn = time.process_time() - start, drawn.fillna(pd.Series(sizes)).astype(int)
            errors = {f"{ways}-way %": marginal_error(real, drawn, ways) for ways in (2, 3)}
            results.append({"epsilon": epsilon, "tool": tool, **errors, "CPU s": seconds})
    table = pd.DataFrame(results).groupby(["epsilon", "tool"], sort=False).agg(["mean", "std"])
    print(f"{name}, {len(real):,} rows", table.round(2).to_string(), sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--epsilons", nargs="+", type=float, default=[1, 8])
    parser.add_argument("--tables", nargs="+", choices=list(AIM_COLUMNS), help="NHANES needs --aim.")
    parser.add_argument("--tools", nargs="+", choices=sorted({*TOOLS, *AIM_TOOLS}))
    parser.add_argument("--aim", action="store_true")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--columns", type=int, default=6, choices=range(3, 9), help="With --aim.")
    parser.add_argument("--aim-runs", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="An existing folder for AIM's releases, which later calls reuse.")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    options.tools = options.tools or (AIM_TOOLS if options.aim else TOOLS)
    for name in options.tables or (AIM_COLUMNS if options.aim else FILES):
        with tempfile.TemporaryDirectory() as folder:
            (compare_with_aim if options.aim else compare)(name, options, Path(folder))


if __name__ == "__main__":
    main()
