"""Masking real surveys: python -m benchmarks.surveys releases|given|leaks|alarms|speed|stops [TRIALS]

The tests use its made-up survey and its planted conditional leaks.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold, cross_val_score

import popmask
from benchmarks import public_data
from benchmarks.leaks import judge
from benchmarks.planted import Case
from popmask.metrics.identifiers import identifier_columns
from popmask.metrics.roles import household_columns, weight_columns
from popmask.tables.hashes import value_hashes
from popmask.tables.read import read_file
from popmask.tables.reading import Reading

SURVEYS = {
    "acs_ma2019": ("PINCP,PINCP_DECILE,POVPIP", "AGEP,SEX,EDU", {"PINCP": "AGEP < 15", "POVPIP": "HOUSING_TYPE == 2"}),
    "nhanes_2017_2018": ("BMXWT", "RIDAGEYR,RIAGENDR", {"BMXWT": "WTMEC2YR == 0", "BMXHIP": "RIDAGEYR < 12"}),
    "eusilc": ("py010n,hy050n", "age,rb090,pl030,hsize", {"py010n": "age < 16"}),
    "sd2011": ("income,smoke", "age,sex,edu", {"nociga": "smoke == 'NO'"}),
}
"""For each, what is marked, what is given, and skip rules from its questionnaire."""
GIVEN = ["age", "sex", "school"]
_CHECKS = ["independence", "surviving_pairs"]


def made_up(rng, rows):
    """Income starts at 15 and follows age, sex and school, and beyond those region and disability."""
    age, sex = rng.integers(0, 85, rows), rng.choice(["female", "male"], rows)
    school = np.minimum(rng.poisson(4, rows) + 8, age // 2)
    region = np.where(rng.random(rows) < school / 30, "city", rng.choice(["north", "south", "west"], rows))
    frame = pd.DataFrame({"age": age, "sex": sex, "school": school, "region": region})
    frame["disabled"], frame["rent"] = rng.random(rows) < age / 200, (rng.gamma(4, 60, rows) + 40 * school).round()
    level = _expected(frame) + 0.4 * (region == "city") - 0.5 * frame.disabled + rng.normal(0, 0.5, rows)
    frame["income"] = np.exp(level).round().where(age >= 15)
    return frame.assign(factor=(rng.lognormal(4, 0.4, rows) * np.where(region == "city", 2, 1)).round(2))


def _expected(frame):
    return 9 + 0.15 * frame.school - ((frame.age - 48) / 30) ** 2 + 0.3 * (frame.sex == "male")


def from_the_true_model(rng, rows):
    """A correct release that owes nothing to popmask: income is drawn anew given the same variables."""
    source = made_up(rng, rows).drop(columns="factor")

    def drawn():
        return np.exp(_expected(source) + rng.normal(0, 0.5, rows)).round().where(source.age >= 15)

    source = source.assign(income=drawn())
    return Case(source, source.assign(income=drawn()).sample(frac=1, random_state=rng), ["income"], {"given": GIVEN})


def _masked(rng, source, marked, given, **settings):
    """In the source's order."""
    numbered = source.assign(row=rng.permutation(len(source)))
    rows = popmask.mask(
        numbered, [marked], given=given, keep=["row"], allow_proxies=True, seed=int(rng.integers(2**32)), **settings
    )
    return rows.set_index("row").loc[numbered.row].reset_index(drop=True)


def _spared(share):
    def leak(rng, source, marked, given, free):
        is_spared = rng.random(len(source)) < share
        return pd.concat([source[is_spared], _masked(rng, source[~is_spared], marked, given)])

    return leak


def _group_spared(rng, source, marked, given, free):
    is_spared = (source[free] == source[free].value_counts().index[-1]).to_numpy() & (rng.random(len(source)) < 0.5)
    return pd.concat([source[is_spared], _masked(rng, source[~is_spared], marked, given)])


def _tilted(direction):
    """A correct masking, whose values are then sorted a little by some feature among rows that are alike."""

    def leak(rng, source, marked, given, free):
        rows = _masked(rng, source, marked, given)
        held = rows[rows[marked].notna()]
        level = held[marked].astype(float).rank(pct=True)
        flag = (held[free] == held[free].mode()[0]).astype(float) * 2 - 1
        tilt = direction(level - 0.5, flag, held[given[1]] == held[given[1]].iloc[0])
        rows.loc[(level + tilt).sort_values().index, marked] = held[marked].sort_values().to_numpy()
        return rows

    return leak


LEAKS = {
    "5% of rows left as they were": _spared(0.05),
    "half of one group left as it was": _group_spared,
    "one more variable given": lambda rng, source, marked, given, free: _masked(
        rng, source, marked, given, within=[free]
    ),
    "a shift with a free variable": _tilted(lambda level, flag, side: 0.05 * flag),
    "a spread that follows a free variable": _tilted(lambda level, flag, side: 0.25 * level * flag),
    "a shift whose sign follows a given variable": _tilted(lambda level, flag, side: 0.06 * flag * (2 * side - 1)),
}


def _tables(rng, rows):
    """Each with its marked column, its given ones, a free one with a few levels, and its weight."""
    acs = popmask.read_table(public_data.require("acs_ma2019.csv.gz"), missing=["N"]).drop(
        columns=["PINCP_DECILE", "WGTP"]
    )
    acs["owns"] = acs.OWN_RENT == 1
    poles = popmask.read_table(public_data.require("sd2011.csv.gz"), missing=[-8]).iloc[:, :22]
    poles["rural"] = poles.placesize == "RURAL AREAS"
    for table, *roles in (
        (made_up(rng, rows), "income", GIVEN, "region", "factor"),
        (acs, "PINCP", ["AGEP", "SEX", "EDU"], "owns", "PWGTP"),
        (poles.assign(factor=rng.lognormal(6, 0.4, len(poles))), "income", ["age", "sex", "edu"], "rural", "factor"),
    ):
        yield table.sample(rows, random_state=rng).reset_index(drop=True), *roles


def leaks(trials=10):
    caught = {}
    for trial in range(trials):
        rng = np.random.default_rng(trial)
        for at, (table, marked, given, free, weight) in enumerate(_tables(rng, 5000)):
            source = table.drop(columns=weight)
            for name, leak in LEAKS.items():
                rows = leak(rng, source, marked, given, free).sample(frac=1, random_state=rng).reset_index(drop=True)
                checks = judge(Case(source, rows, [marked], {"given": given}), _CHECKS)
                caught.setdefault(name, [0, 0, 0])[at] += any(check.status == "failed" for check in checks)
    print(f"Caught in {trials} trials on the made-up survey, ACS and sd2011:", json.dumps(caught, indent=1))


def alarms(trials=100):
    """By the whole gate. Every other masking has weights."""
    stopped = foreign = 0
    for trial in range(trials):
        rng = np.random.default_rng(trial)
        for table, marked, given, _, weight in _tables(rng, 2000):
            source, roles = (table, {"weight": weight}) if trial % 2 else (table.drop(columns=weight), {})
            roles |= {"given": given, "allow_proxies": True}
            verdict = popmask.check(source, popmask.mask(source, [marked], seed=trial, **roles), [marked], **roles)
            if not verdict.passed:
                stopped += 1
                print(trial, marked, [check.summary for check in verdict.objections], flush=True)
        foreign += any(check.status == "failed" for check in judge(from_the_true_model(rng, 5000), _CHECKS))
    print(f"False alarms: {stopped} in {3 * trials}; {foreign} in {trials} on rows drawn from the true model")


def _command(*words):
    done = subprocess.run([sys.executable, "-m", "popmask", *map(str, words), "--json"], capture_output=True, text=True)
    answer = json.loads(done.stdout)
    assert answer["exit_status"] == 0, answer
    return answer


def _release(name, *flags):
    """The source, the release and the config, from `init` and `run` alone."""
    path, started = public_data.require(f"{name}.csv.gz"), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        _command("init", path, "--marked", SURVEYS[name][0], "--output", config := Path(folder) / "c.yaml", *flags)
        release = Path(_command("run", config, "--out", Path(folder) / "out")["release"])
        print(f"{name}: {time.perf_counter() - started:.0f} s")
        tables = (pd.read_csv(file, na_values=["N", -8]) for file in (path, release / "data.csv"))
        return *tables, yaml.safe_load(config.read_text())


def _figures(name, source, rows, config):
    marked, weight, unit = config["marking"]["marked"], config["data"].get("weight"), config["data"].get("unit")
    free = [column for column in rows if column not in (*marked, unit)]
    before, after = (
        np.sort(pd.util.hash_pandas_object(t[free].round(6).replace(0, 0), index=False)) for t in (source, rows)
    )
    print(
        f"  marked {marked}, dropped {config['data']['identifiers']}, every free record once: {(before == after).all()}"
    )
    for column, rule in SURVEYS[name][2].items():
        print(f"  {column} where {rule}:", *(int(t.query(rule)[column].notna().sum()) for t in (source, rows)))
    for column in marked:
        pair = [t.assign(_weight=t[weight] if weight else 1) for t in (source, rows)]
        is_shared = bool(unit and (source.groupby(unit)[column].nunique(dropna=False) == 1).all())
        pair = [t.drop_duplicates(unit) for t in pair] if is_shared else pair
        if source[column].nunique() > 25:
            old, new = ((t[column] * t._weight).sum() for t in pair)
            print(f"  total of {column}{' over units' * is_shared}: {new / old - 1:+.2%}")
        else:
            old, new = (t.groupby(column, dropna=False)._weight.sum() / t._weight.sum() for t in pair)
            print(f"  shares of {column}: {100 * (new - old).abs().max():.2f} points at most")


def releases():
    for name in SURVEYS:
        _figures(name, *_release(name))


def r_squared(frame, outcome, predictors):
    rows = frame[frame[outcome].notna()]
    inputs = rows[predictors].apply(
        lambda column: column if column.dtype.kind in "biuf" else column.astype("category").cat.codes
    )
    model = HistGradientBoostingRegressor(max_iter=60, max_leaf_nodes=12, early_stopping=False)
    return cross_val_score(model, inputs.astype(float), rows[outcome], cv=KFold(5, shuffle=True, random_state=0)).mean()


def given():
    for name, (marked, named, _) in SURVEYS.items():
        source, rows, config = _release(name, "--given", named)
        _figures(name, source, rows, config)
        others = [column for column in rows if column not in (*config["marking"]["marked"], config["data"].get("unit"))]
        (on_given, on_all), (kept, left) = (
            [r_squared(table, marked.split(",")[0], columns) for columns in (named.split(","), others)]
            for table in (source, rows)
        )
        print(
            f"  R² {on_given:.3f}, of which {kept / on_given:.0%} is kept; "
            f"the others add {on_all - on_given:.3f}, then {left - kept:.3f}"
        )


def speed(rows=1_000_000):
    frame = made_up(np.random.default_rng(0), rows)
    popmask.mask(frame[:5000], ["income"], weight="factor", given=GIVEN)
    for title, settings in {
        "plain": {"keep": ["factor"], "skips": "ignore"},
        "given and weights": {"weight": "factor", "given": GIVEN},
        "with a fine given variable": {"weight": "factor", "given": [*GIVEN, "rent"]},
    }.items():
        started = time.perf_counter()
        popmask.mask(frame, ["income"], **settings)
        print(f"{title}: {time.perf_counter() - started:.1f} s", flush=True)


def stops():
    """What a run would take for an unnamed weight or household, in every public table."""
    for path in sorted(public_data.require("adult.csv.gz").parent.iterdir()):
        if path.name.endswith((".csv", ".csv.gz", ".xpt", ".parquet")):
            table = read_file(path, Reading(missing=["N", "?"]))[:100_000]
            hashes = {name: value_hashes(table[name]) for name in table.column_names}
            print(
                path.name,
                table.num_columns,
                weight_columns(table),
                household_columns(hashes, identifier_columns(table)),
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (releases, given, leaks, alarms, speed, stops)}
    parts[sys.argv[1]](*map(int, sys.argv[2:]))
