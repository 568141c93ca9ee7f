"""How often `popmask.check` catches a leak across linked tables, and how often it stops a correct masking.

Every release but popmask's own is made with pandas alone. Run: python -m benchmarks.linked_leaks [TRIALS [CASE ...]]
"""

import sys
from collections import Counter

import numpy as np
import pandas as pd

import popmask

LINKS = {"people.home": "homes.id", "visits.person": "people.id"}
LEAK = 0.5
"""The correlation of what a planted leak shows with what it was made from."""


def clinic(seed=0, homes=600):
    """Income goes with the home's region, the number of visits, and their cost. A visit's cost follows the last."""
    rng = np.random.default_rng(seed)
    region = rng.integers(0, 3, homes)
    home = np.repeat(np.arange(homes), rng.integers(1, 5, homes))
    wealth = rng.normal(region[home] / 2, 1)
    person = np.repeat(np.arange(len(home)), rng.poisson(np.exp(0.9 + 0.25 * wealth)))
    by_person = pd.Series(rng.integers(5, 60, len(person))).groupby(person)
    cost = pd.Series(rng.normal(size=len(person))).groupby(person).cumsum() + 0.5 * wealth[person]
    people = {"age": rng.integers(18, 90, len(home)), "income": np.exp(10 + wealth / 2).round()}
    visits = {
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(by_person.cumsum(), "D"),
        "cost": (100 + 10 * cost).round(1),
        "ward": rng.choice(["eye", "heart", "skin"], len(person)),
    }
    return {
        "homes": pd.DataFrame({"id": np.arange(homes) + 1, "region": np.array(["east", "north", "west"])[region]}),
        "people": pd.DataFrame({"id": np.arange(len(home)) + 1, "home": home + 1, **people}),
        "visits": pd.DataFrame({"id": np.arange(len(person)) + 1, "person": person + 1, **visits}),
    }


def blurred(values, rng, strength=LEAK):
    """Ranks that have about this correlation with the values'. Missing values lie anywhere."""
    ranks = pd.Series(np.asarray(values, float)).rank()
    scores = ((ranks - ranks.mean()) / ranks.std()).fillna(0).to_numpy()
    return (strength * scores + np.sqrt(1 - strength**2) * rng.normal(size=len(scores))).argsort().argsort()


def renumbered(tables, rng, **ranks):
    """Each table shuffled, with new keys: at random, or in the order of the ranks that are given for it."""
    found, new = {}, {}
    for name, table in tables.items():
        new[name] = pd.Series(10**6 + ranks.get(name, rng.permutation(len(table))), table.id)
        links = {"people": {"home": "homes"}, "visits": {"person": "people"}}.get(name, {}) | {"id": name}
        table = table.assign(**{column: table[column].map(new[parent]) for column, parent in links.items()})
        found[name] = table.sample(frac=1, random_state=rng).reset_index(drop=True)
    return found


def with_incomes(tables, ranks):
    return tables | {"people": tables["people"].assign(income=np.sort(tables["people"].income)[ranks])}


def dealt(tables, rng):
    return with_incomes(tables, rng.permutation(len(tables["people"])))


def of_visits(tables, how):
    return tables["visits"].groupby("person").cost.agg(how).reindex(tables["people"].id)


def through_a_child_column(tables, rng):
    """Incomes keep half of their link to the mean cost of the person's visits."""
    costs = of_visits(tables, "mean")
    link = costs.corr(tables["people"].income.set_axis(costs.index), method="spearman")
    return renumbered(with_incomes(tables, blurred(costs, rng, LEAK * link)), rng)


def through_the_number_of_children(tables, rng):
    """Incomes keep half of their link to the number of visits."""
    counts = of_visits(tables, "size").fillna(0)
    link = counts.corr(tables["people"].income.set_axis(counts.index), method="spearman")
    return renumbered(with_incomes(tables, blurred(counts, rng, LEAK * link)), rng)


def through_the_order_of_keys(tables, rng):
    """Incomes are dealt at random and the rows shuffled, but people's new keys rise loosely with the true income."""
    return renumbered(dealt(tables, rng), rng, people=blurred(tables["people"].income, rng))


def through_the_keys_of_children(tables, rng):
    """Likewise, but it is the visits' keys that rise with their person's true income."""
    incomes = tables["visits"].person.map(tables["people"].set_index("id").income)
    return renumbered(dealt(tables, rng), rng, visits=blurred(incomes, rng))


def by_pandas(tables, rng):
    return renumbered(dealt(tables, rng), rng)


LEAKS = [
    through_a_child_column,
    through_the_number_of_children,
    through_the_order_of_keys,
    through_the_keys_of_children,
]
MARKINGS = ["people.income", "visits", "visits.cost", "homes.region"]
HOMES = 1200


def trial(case, seed):
    """The checks that a release does not pass."""
    tables, rng, marked = clinic(seed, HOMES), np.random.default_rng([seed, 1]), "people.income"
    if case == "by_popmask":
        marked = MARKINGS[seed % len(MARKINGS)]
        released = popmask.mask(tables, marked, links=LINKS, seed=seed)
    else:
        released = globals()[case](tables, rng)
    verdict = popmask.check(tables, released, marked, links=LINKS, seed=seed)
    return tuple(f"{check.name} {check.status}" for check in verdict.objections)


def main(trials=40, *cases):
    for case in cases or [*(leak.__name__ for leak in LEAKS), "by_pandas", "by_popmask"]:
        results = Counter(trial(case, seed) for seed in range(int(trials)))
        stopped = sum(count for objections, count in results.items() if objections)
        print(f"{case}: stopped {stopped} of {trials}", dict(results), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
