"""Generated tables, correct maskings of them, and maskings with a known fault. The tests use these too."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import popmask

BMI = {"bmi": "weight / (height / 100) ** 2", "size": "height * weight"}
PER_HEAD = {"each": "income / heads", "heads": "heads"}
BMI_BY_HEIGHT = {"bmi": BMI["bmi"], "height": "height"}


@dataclass(frozen=True)
class Case:
    source: pd.DataFrame
    released: pd.DataFrame
    marked: list[str]
    settings: dict = field(default_factory=dict)

    def check(self, seed: int = 0):
        return popmask.check(self.source, self.released, self.marked, seed=seed, **self.settings)


def people(rng: np.random.Generator, rows: int, decimals: int = 1) -> pd.DataFrame:
    """Body measures with realistic dependence, precision and gaps."""
    female = rng.random(rows) < 0.5
    age = rng.integers(20, 81, rows)
    height = rng.normal(176 - 13 * female - 0.08 * (age - 50), 6.5)
    bmi = np.exp(rng.normal(3.22 + 0.004 * (age - 50) + 0.02 * female, 0.15))
    frame = pd.DataFrame(
        {
            "sex": np.where(female, "female", "male"),
            "age": age,
            "region": rng.choice(["north", "east", "south", "west"], rows, p=[0.4, 0.3, 0.2, 0.1]),
            "height": height.round(decimals),
            "weight": (bmi * (height / 100) ** 2).round(decimals),
            "smoker": rng.random(rows) < 0.35 - 0.003 * age,
        }
    )
    frame.loc[rng.random(rows) < 0.02, "height"] = np.nan
    return frame


def background(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    """Ten free columns of mixed types, in which a fault has to be found."""
    frame = pd.DataFrame(rng.normal(size=(rows, 5)).round(3), columns=list("abcde"))
    frame["e"] = (0.7 * frame.d + 0.7 * frame.e).round(3)
    frame["visits"] = rng.poisson(2, rows)
    frame["spend"] = np.where(rng.random(rows) < 0.3, 0, rng.lognormal(6, 1.5, rows)).round(2)
    frame["job"] = rng.choice([f"job {n}" for n in range(30)], rows, p=np.arange(30, 0, -1) / 465)
    frame["rural"] = rng.random(rows) < 0.03
    frame["score"] = np.where(rng.random(rows) < 0.2, np.nan, rng.integers(0, 100, rows))
    return frame


def _noise(rng, frame):
    return rng.normal(size=len(frame))


DEPENDENCES: dict[str, Callable[[np.random.Generator, pd.DataFrame], pd.Series]] = {
    "linear": lambda rng, f: 0.15 * f.a + _noise(rng, f),
    "XOR": lambda rng, f: 1.0 * ((f.a > 0) ^ (f.b > 0) ^ (rng.random(len(f)) < 0.35)),
    "periodic": lambda rng, f: 0.5 * np.sin(8 * f.a) + _noise(rng, f),
    "variance-only": lambda rng, f: np.exp(0.2 * f.a) * _noise(rng, f),
    "missingness": lambda rng, f: np.where(rng.random(len(f)) < 0.1 + 0.1 * (f.a > 0), np.nan, _noise(rng, f)),
}


def dependent(rng: np.random.Generator, rows: int, form: str) -> pd.DataFrame:
    frame = background(rng, rows)
    return frame.assign(secret=np.round(DEPENDENCES[form](rng, frame), 3))


def secretive(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    frame = background(rng, rows)
    return frame.assign(secret=(0.6 * frame.a + 0.8 * _noise(rng, frame)).round(2))


def shuffled(rng: np.random.Generator, frame: pd.DataFrame, columns: list[str], spared=None) -> pd.DataFrame:
    """A masking written without popmask. The `spared` rows keep their values."""
    moving = np.arange(len(frame)) if spared is None else np.flatnonzero(~np.asarray(spared))
    donors = np.arange(len(frame))
    donors[moving] = rng.permutation(moving)
    masked = frame.assign(**{name: frame[name].to_numpy()[donors] for name in columns})
    return masked.sample(frac=1, random_state=rng).reset_index(drop=True)


def _kept_dependence(form: str):
    # Fresh rows, so that no source pair survives and the statistics alone must find it.
    return lambda rng, rows: Case(dependent(rng, rows, form), dependent(rng, rows, form), ["secret"])


def _spared(choose):
    def case(rng, rows):
        source = secretive(rng, rows)
        return Case(source, shuffled(rng, source, ["secret"], choose(rng, source)), ["secret"])

    return case


def _shifted(rng, rows):
    source = secretive(rng, rows)
    released = shuffled(rng, source, ["secret"])
    return Case(source, released.assign(secret=(released.secret + 0.2).round(2)), ["secret"])


def _broken_joint(rng, rows):
    source = secretive(rng, rows)
    return Case(source, shuffled(rng, shuffled(rng, source, ["secret"]), ["e"]), ["secret"])


def with_gaps(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    """As in a real survey: many of the old have no height, a few people no weight, and some neither."""
    frame = people(rng, rows)
    frame.loc[(frame.age > 70) & (rng.random(rows) < 0.3), "height"] = np.nan
    frame.loc[rng.random(rows) < 0.008, "weight"] = np.nan
    return frame


def _gaps_unmasked(rng, rows):
    source = with_gaps(rng, rows)
    masked = popmask.mask(source, ["bmi"], variables=BMI, seed=int(rng.integers(2**32)))
    parts = [masked.query("height.notna() or weight.isna()"), source.query("height.isna() and weight.notna()")]
    return Case(
        source, pd.concat(parts).sample(frac=1, random_state=rng, ignore_index=True), ["bmi"], {"variables": BMI}
    )


def weighted(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    """With very unequal survey weights, which are larger where the secret is."""
    frame = dependent(rng, rows, "linear")
    return frame.assign(factor=rng.lognormal(4 + 0.3 * frame.secret + 0.3 * frame.b, 0.6).round(2))


def _drawn_by_weight(rng, rows):
    source = weighted(rng, rows)
    donors = rng.choice(rows, rows, p=source.factor / source.factor.sum())
    released = source.assign(secret=source.secret.to_numpy()[donors]).sample(
        frac=1, random_state=rng, ignore_index=True
    )
    return Case(source, released, ["secret"], {"weight": "factor"})


FAULTS: dict[str, tuple[Callable[[np.random.Generator, int], Case], str]] = {
    **{f"{form} dependence": (_kept_dependence(form), "independence") for form in DEPENDENCES},
    "3% subgroup unmasked": (_spared(lambda rng, frame: frame.rural), "surviving_pairs"),
    "3% of rows unmasked": (_spared(lambda rng, frame: rng.random(len(frame)) < 0.03), "surviving_pairs"),
    "rows with gaps unmasked": (_gaps_unmasked, "surviving_pairs"),
    "values drawn by weight": (_drawn_by_weight, "surviving_pairs"),
    "shifted marginal": (_shifted, "marginals"),
    "broken joint distribution": (_broken_joint, "joint_distributions"),
}
"""Each fault, with the check that has to catch it."""


def families(rng: np.random.Generator, homes: int) -> pd.DataFrame:
    """Heads, partners with like wages, and children with none. The north's weights are three times the south's."""
    sizes, is_north = rng.choice([1, 2, 3, 4], homes, p=[0.3, 0.3, 0.2, 0.2]), rng.random(homes) < 0.3
    home = np.repeat(np.arange(homes), sizes)
    place, rows = np.arange(len(home)) - (np.cumsum(sizes) - sizes)[home], len(home)
    ages = np.where(place < 2, rng.integers(25, 70, homes)[home] + rng.integers(-3, 4, rows), rng.integers(0, 16, rows))
    wages = np.where(place < 2, (rng.lognormal(8, 0.5, homes)[home] * rng.lognormal(0, 0.2, rows)).round(), np.nan)
    rents = rng.integers(0, 1000, homes)[home] + 200 * sizes[home]
    return pd.DataFrame(
        {
            "home": home,
            "members": sizes[home],
            "region": np.where(is_north, "north", "south")[home],
            "role": np.array(["head", "partner", "child", "child"])[place],
            "age": ages,
            "wage": wages,
            "rent": rents,
            "income": np.bincount(home, np.nan_to_num(wages))[home] + rents,
            "weight": np.where(is_north, 90.5, 30.5)[home],
        }
    )


def households(rng: np.random.Generator, rows: int) -> pd.DataFrame:
    """People in households that share a heaped income, with survey weights that favour the old."""
    home = np.repeat(np.arange(rows), rng.integers(1, 6, rows))[:rows]
    heads, town = np.bincount(home), rng.integers(0, 12, home[-1] + 1)
    income = rng.lognormal(9.8 + 0.15 * heads + 0.05 * town, 0.5)
    income = np.where(rng.random(len(heads)) < 0.7, income.round(-3), income.round(-1))
    age = rng.integers(0, 90, rows)
    shared = pd.DataFrame({"heads": heads, "town": town, "income": income}).iloc[home].reset_index(drop=True)
    weight = (rng.normal(20 + 2.5 * np.minimum(age, 20), 3 + 0.4 * np.minimum(age, 20))).round(1)
    return shared.assign(home=home, age=age, weight=weight, band=np.minimum(age // 5, 5), factor=(1 + age / 10).round())


def _masked(make, marked, variables=None, method="swap", **settings):
    settings["variables"] = variables or {}

    def case(rng, rows):
        source = make(rng, rows)
        released = popmask.mask(source, marked, method=method, seed=int(rng.integers(2**32)), **settings)
        return Case(source, released, marked, settings)

    return case


def _members(rng, rows):
    return households(rng, rows).drop(columns="home").eval("town = town // 3")


CORRECT: dict[str, Callable[[np.random.Generator, int], Case]] = {
    "one number": _masked(secretive, ["secret"]),
    "three mixed columns": _masked(secretive, ["secret", "job", "score"]),
    "a rare flag": _masked(secretive, ["rural"]),
    "resampled": _masked(secretive, ["secret", "spend"], method="resample"),
    "BMI against size": _masked(people, ["bmi"], BMI),
    "BMI from whole numbers": _masked(lambda rng, rows: people(rng, rows, 0), ["bmi"], BMI_BY_HEIGHT),
    "three groups, modelled": _masked(people, ["weight"], method="population", groups=[["sex", "smoker"]]),
    "within strata, weighted": _masked(
        _members, ["weight"], method="resample", within=["band", "town"], weight="factor"
    ),
    "BMI with gaps, by region": _masked(with_gaps, ["bmi", "smoker"], BMI, within=["region"]),
    "unequal weights, swapped": _masked(weighted, ["secret", "job"], weight="factor"),
    "income per head, by unit": _masked(households, ["each"], PER_HEAD, unit="home"),
}


def measures(rng: np.random.Generator, rows: int, columns: int = 90, factors: int = 6) -> pd.DataFrame:
    """Skewed lengths in whole millimetres, which share a few factors, and each something with its neighbour."""
    is_female = rng.random(rows) < 0.35
    scores = rng.normal(size=(rows, factors)) - 1.2 * np.outer(is_female, np.arange(factors) < 2)
    loadings = rng.normal(0, 0.35, (factors, columns)) + np.outer(np.arange(factors) == 0, np.full(columns, 0.8))
    own = rng.standard_t(8, (rows, columns + 1)) * rng.uniform(0.08, 0.4, columns + 1)
    logs = 0.06 * (scores @ loadings + own[:, 1:] + 0.7 * own[:, :-1])
    lengths = (rng.uniform(50, 1500, columns) * np.exp(logs)).round()
    return pd.DataFrame(lengths).add_prefix("m").assign(sex=np.where(is_female, "female", "male"))
