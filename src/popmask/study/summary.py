"""What a study's results say, with 90% intervals from resampling its seeds."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import kendalltau

from popmask.gate.policy import LEAST_DEPENDENCE
from popmask.gate.verdict import NO_BETTER
from popmask.study.replicate import DISTANCES
from popmask.study.results import CASE_KEYS, SOURCE, TARGET

LEAKY = 0.4
_RESAMPLES = 1000
_RIVALS = [("augmentation", "gan"), ("hybrid", "augmentation"), ("hybrid", "transport")]


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Summary:
    """One method in one case. The estimates are None where every seed failed, or there was nothing to leak."""

    case: dict[str, Any]
    method: str
    seeds: int
    failures: dict[str, int]
    error: Estimate | None
    gain: Estimate | None
    leak: Estimate | None
    verdicts: dict[str, int]
    leaky_passes: int

    @property
    def leak_in_words(self) -> str | None:
        """What to show in place of a leak whose figure would mislead. The source's own is 1 by definition."""
        if self.leak is None:
            return None
        if self.method == SOURCE:
            return "the baseline"
        return NO_BETTER if self.leak.value >= 1 else None


def summaries(results: pd.DataFrame) -> list[Summary]:
    found = []
    for case, methods in _by_case(results):
        for method, rows in methods.items():
            ran = rows[rows.error.notna()]
            baseline, before = methods[TARGET].error[ran.index], methods[SOURCE].dependence[ran.index]
            leak = _ratio(ran.dependence, before, lambda squares: np.sqrt(squares.clip(0)))
            found.append(
                Summary(
                    case,
                    method,
                    len(rows),
                    failures=_counts(rows.failure),
                    error=_ratio(ran.error, pd.Series(1.0, ran.index)),
                    gain=_ratio(baseline, ran.error),
                    leak=leak if before.mean() > LEAST_DEPENDENCE else None,
                    verdicts=_counts(rows.verdict),
                    leaky_passes=int(((rows.verdict == "passed") & (rows.leak > LEAKY)).sum()),
                )
            )
    return found


def comparisons(results: pd.DataFrame) -> list[tuple[dict[str, Any], str, str, Estimate]]:
    """The paper's open questions, as paired ratios: a rival's error over a method's."""
    found = []
    for case, methods in _by_case(results):
        for one in methods:
            for other in (label for label in methods if _are_rivals(one, label)):
                both = pd.concat([methods[other].error, methods[one].error], axis=1).dropna()
                if ratio := _ratio(both.iloc[:, 0], both.iloc[:, 1]):
                    found.append((case, one, other, ratio))
    return found


def _are_rivals(one: str, other: str) -> bool:
    """Whether a method is to be set against its baseline or its part, or against itself in the plain form."""
    names, are_plain = (one.split()[0], other.split()[0]), ("form: plain" in one, "form: plain" in other)
    if names[0] == names[1]:
        return are_plain == (False, True)
    return names in _RIVALS and (are_plain[0] == are_plain[1] or names[1] == "gan")


def rankings(results: pd.DataFrame) -> dict[str, list[Estimate | None]]:
    """For each distance, Kendall's tau between its ranking of a replicate's estimates and three others: its own on
    other samples, that by the true error, and that by the true leak.
    """
    measured = results[results.energy.notna() & (results.method != SOURCE)]
    replicates = [rows for _, rows in measured.groupby([*CASE_KEYS, "seed"]) if len(rows) > 1]

    def agreement(one: str, other: str) -> Estimate | None:
        with warnings.catch_warnings(action="ignore"):
            taus = pd.Series([kendalltau(rows[one], rows[other]).statistic for rows in replicates]).fillna(0)
        return _ratio(taus, pd.Series(1.0, taus.index))

    names = DISTANCES if replicates else []
    return {name: [agreement(name, other) for other in (f"{name}_again", "error", "dependence")] for name in names}


def _by_case(results: pd.DataFrame) -> list[tuple[dict[str, Any], dict[str, pd.DataFrame]]]:
    return [
        (
            dict(zip(CASE_KEYS, key, strict=True)),
            {str(method): part.set_index("seed") for method, part in rows.groupby("method", sort=False)},
        )
        for key, rows in results.groupby(CASE_KEYS, sort=False)
    ]


def _counts(column: "pd.Series[Any]") -> dict[str, int]:
    return {str(value): int(count) for value, count in column.value_counts().items()}


def _ratio(
    above: "pd.Series[Any]", below: "pd.Series[Any]", then: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> Estimate | None:
    """Of the means, which is steadier than the mean of the ratios."""
    if not len(above) or not below.mean() > 0:
        return None
    seeds = np.vstack(
        [np.arange(len(above)), np.random.default_rng(0).integers(len(above), size=(_RESAMPLES, len(above)))]
    )
    ratios = then(above.to_numpy()[seeds].mean(axis=1) / below.to_numpy()[seeds].mean(axis=1).clip(1e-12))
    return Estimate(float(ratios[0]), *np.quantile(ratios[1:], [0.05, 0.95]).tolist())
