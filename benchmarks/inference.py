"""How often 95% intervals from synthetic rows hold the population's value, with the combining rules and without."""

import sys
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

import popmask

SIMULATIONS, ROWS, SYNTHESES = 500, 1000, 5
METHODS = "parametric", "cart"
TRUTH = pd.Series(
    {
        "Mean": 50 + 4 * 0.4,
        "Skewed mean": 1000 * np.exp(0.8**2 / 2),
        "Share": 0.4,
        "Linear: intercept": 50,
        "Linear: slope": 5,
        "Linear: group": 4,
        "Logistic: intercept": -0.5,
        "Logistic: slope": 0.8,
    }
)


def sample(rng: np.random.Generator) -> pd.DataFrame:
    x, group = rng.normal(size=ROWS).round(3), rng.random(ROWS) < 0.4
    y = 50 + 5 * x + 4 * group + rng.normal(0, 10, ROWS)
    event, income = rng.logistic(size=ROWS) < 0.8 * x - 0.5, 1000 * rng.lognormal(0, 0.8, ROWS)
    return pd.DataFrame({"x": x, "group": group, "y": y.round(2), "event": event, "income": income.round()})


def analysis(rows: pd.DataFrame) -> tuple["pd.Series[float]", np.ndarray]:
    """The textbook's estimates and variances, in NumPy because formulas would take most of the time."""
    x, group, y, event, income = rows[["x", "group", "y", "event", "income"]].to_numpy(float).T
    terms = np.column_stack([np.ones(len(x)), x, group])
    linear, (squares,), *_ = np.linalg.lstsq(terms, y)
    logistic, first = np.zeros(2), terms[:, :2]
    for _ in range(8):
        chances = special.expit(first @ logistic)
        covariance = np.linalg.inv(first.T * (chances * (1 - chances)) @ first)
        logistic += covariance @ first.T @ (event - chances)
    of_linear = np.diag(np.linalg.inv(terms.T @ terms)) * squares / (len(x) - 3)
    variances = [*np.var([y, income, group], axis=1, ddof=1) / len(x), *of_linear, *np.diag(covariance)]
    return pd.Series([y.mean(), income.mean(), group.mean(), *linear, *logistic], TRUTH.index), np.array(variances)


def _naive(rows: pd.DataFrame) -> "pd.Series[bool]":
    estimates, variances = analysis(rows)
    return (estimates - TRUTH).abs() <= stats.norm.ppf(0.975) * np.sqrt(variances)


def _holds(combined: Any) -> "pd.Series[bool]":
    frame = combined.to_frame()
    return TRUTH.between(frame.low, frame.high)


def simulation(method: str, number: int) -> pd.DataFrame:
    """For each estimate: whether each interval holds the truth, and the standardised difference from the source."""
    source = sample(np.random.default_rng(number))
    syntheses = popmask.synthesize(source, method, seed=number).syntheses(SYNTHESES)
    one, combined = syntheses.tables()[0], popmask.combine(syntheses, analysis)
    return pd.DataFrame(
        {
            "Source": _naive(source),
            "One, naive": _naive(one),
            "One, by the rule": _holds(popmask.combine(one, analysis, fitted_rows=ROWS)),
            "Five, pooled naively": _naive(syntheses.rows),
            "Five, by the rule": _holds(combined),
            "Five, partial rule": _holds(popmask.combine(syntheses, analysis, rule="partial")),
            "Bias": combined.compare(source).to_frame().standardised_difference,
        },
        dtype=float,
    )


def coverage(method: str, simulations: int = SIMULATIONS) -> pd.DataFrame:
    return pd.concat(simulation(method, number) for number in range(simulations)).groupby(level=0, sort=False).mean()


if __name__ == "__main__":
    for name in sys.argv[1:] or METHODS:
        found = coverage(name)
        print(f"| `{name}` | {' | '.join(found)} |\n{'|---' * (found.shape[1] + 1)}|")
        for term, *shares, bias in found.itertuples():
            print(f"| {term} | {' | '.join(f'{share:.1%}' for share in shares)} | {bias:+.2f} |", flush=True)
        print()
