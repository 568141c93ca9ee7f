"""How often the intervals of `analyses` hold the population's value, in a stratified sample of clusters."""

import numpy as np
import pyarrow as pa

from popmask.evaluation.analysis_spec import Analysis
from popmask.evaluation.estimands import estimand_of
from popmask.metrics.design import Design, Survey
from popmask.tables.parts import Parts

STRATA, CLUSTERS, MEMBERS, DRAWN = 15, 100, 40, 2
ANALYSES = {
    "mean": Analysis(mean="income"),
    "mean in a domain": Analysis(mean="income", where="age > 60"),
    "total": Analysis(total="income"),
    "quantiles": Analysis(quantiles="income", at=[0.1, 0.5, 0.9]),
    "shares": Analysis(table=["owner"]),
    "linear regression": Analysis(regression="income ~ age"),
    "logistic regression": Analysis(regression="owner ~ age"),
}
DESIGN = Design("weight", "stratum", "psu")


def population(rng: np.random.Generator) -> pa.Table:
    """Incomes are skewed, and alike within a cluster."""
    cluster = np.repeat(np.arange(STRATA * CLUSTERS), MEMBERS)
    stratum, age = cluster // CLUSTERS, rng.uniform(18, 80, len(cluster))
    level = 0.02 * stratum + 0.01 * age + rng.normal(0, 0.2, STRATA * CLUSTERS)[cluster]
    income = 20_000 * np.exp(level + rng.normal(0, 0.5, len(cluster)))
    owner = 3 * (level - 0.8) > rng.logistic(size=len(cluster))
    return pa.table({"stratum": stratum, "age": age, "income": income, "owner": owner})


def sample(people: pa.Table, rng: np.random.Generator) -> pa.Table:
    """Two clusters of each stratum, with replacement. In them, the young are taken half as often as the old."""
    clusters = np.arange(STRATA).repeat(DRAWN) * CLUSTERS + rng.integers(CLUSTERS, size=STRATA * DRAWN)
    rows = people.take((clusters[:, None] * MEMBERS + np.arange(MEMBERS)).ravel())
    chances = np.where(rows["age"].to_numpy() > 50, 1, 0.5)
    rows = rows.append_column("psu", [np.arange(rows.num_rows) // MEMBERS % DRAWN])
    return rows.append_column("weight", [CLUSTERS / DRAWN / chances]).filter(rng.random(rows.num_rows) < chances)


def coverage(samples: int, design: Design = DESIGN) -> dict[str, float]:
    rng = np.random.default_rng(0)
    whole = Parts.of(people := population(rng))
    estimands = {name: estimand_of(analysis, [whole], name) for name, analysis in ANALYSES.items()}
    truths = {name: estimand.on(Survey(whole))[0][:, 0] for name, estimand in estimands.items()}
    covered = dict.fromkeys(estimands, 0.0)
    for _ in range(samples):
        survey = Survey(Parts.of(sample(people, rng)), design)
        for name, estimand in estimands.items():
            _, low, high = estimand.on(survey)[0].T
            covered[name] += np.mean((low <= truths[name]) & (truths[name] <= high)) / samples
    return covered


if __name__ == "__main__":
    by_design, by_weights = coverage(2000), coverage(2000, Design("weight"))
    print("| Estimate | With `design` | With the weight alone |\n|---|---|---|")
    for name in ANALYSES:
        print(f"| {name.capitalize()} | {by_design[name]:.1%} | {by_weights[name]:.1%} |")
