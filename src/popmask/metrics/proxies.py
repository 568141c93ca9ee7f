"""Finding variables from which a hidden one can be recomputed, however well it is masked."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from popmask.metrics.features import bins, ranks, standardised
from popmask.metrics.trees import BoostedTrees, tree_inputs
from popmask.tables.encode import Encoded

DETERMINED = 0.98
_FEWEST_ROWS = 20
_FOLDS = 3
_GREEDY_TERMS = 3
_MOST_CLASSES = 6
_TELLING_ROWS = 30


@dataclass(frozen=True)
class Proxy:
    variable: str
    given: tuple[str, ...]
    score: float
    """Cross-validated R², or normalised accuracy gain, on the rows that it applies to."""
    share: float
    """The share of the variable's values that it applies to."""
    is_formula: bool = True
    """False if only certain levels of `given` are telling."""

    @property
    def defeats_masking(self) -> bool:
        """A formula that works for most rows is as bad as one that works for all."""
        return self.is_formula and self.share > 0.5


def find_proxy(name: str, table: Encoded, others: list[str]) -> Proxy | None:
    """The widest way found to recompute a variable from the others. Rows must be in random order."""
    values, nominal = table.column(name), table.nominal[table.names.index(name)]
    present = ~np.isnan(values)
    values, known = values[present], table.select(others).rows(present).varying()
    distinct = len(np.unique(values))
    if len(values) < _FEWEST_ROWS or distinct < 2 or not known.names:
        return None
    found = [_by_lookup(name, values, known)]
    if not nominal:
        found.append(by_arithmetic(name, values, known))
    if not any(proxy and proxy.defeats_masking for proxy in found):
        found.append(_by_trees(name, values, nominal or distinct == 2, known))
    return max(filter(None, found), key=lambda proxy: (proxy.defeats_masking, proxy.share), default=None)


def by_arithmetic(name: str, values: np.ndarray, known: Encoded) -> Proxy | None:
    """Sums and products, which trees only approximate."""
    names = [other for other, nominal in zip(known.names, known.nominal, strict=True) if not nominal]
    matrix, found = known.select(names).values, []
    with np.errstate(all="ignore"):
        scales = [(values, matrix), (np.log(values), np.log(matrix))]
    for outcome, terms in scales:
        usable = np.isfinite(outcome)
        outcome, terms = outcome[usable], np.where(np.isfinite(terms), terms, np.nan)[usable]
        if chosen := _determining_terms(outcome, terms):
            share = (~np.isnan(terms[:, chosen])).all(axis=1).sum() / np.isfinite(values).sum()
            given = tuple(names[term] for term in sorted(chosen))
            found.append(Proxy(name, given, _linear_score(outcome, terms[:, chosen]), float(share)))
    return max(found, key=lambda proxy: (proxy.defeats_masking, proxy.score), default=None)


def _determining_terms(outcome: np.ndarray, terms: np.ndarray) -> list[int]:
    """A few terms that determine the outcome where they are present; none if there are no such terms."""
    present = ~np.isnan(terms)
    by_gaps = [int(term) for term in np.argsort(-present.sum(axis=0), kind="stable")]
    # Terms with many gaps cut the complete rows short, so they are let in by stages.
    complete = np.logical_and.accumulate(present[:, by_gaps], axis=1).sum(axis=0)
    for count in sorted({int((complete >= share * len(outcome)).sum()) for share in (1, 0.9, 0.7, 0.5)} - {0}):
        if (best := _linear_score(outcome, terms[:, by_gaps[:count]])) > DETERMINED:
            # Within twice the full model's error, so that the true terms are named and not near stand-ins.
            return _select(outcome, terms, by_gaps[:count], count, goal=max(DETERMINED, 2 * best - 1 - 1e-9))
    offered = [term for term in by_gaps if present[:, term].sum() >= 0.05 * len(outcome)]
    return _select(outcome, terms, offered, _GREEDY_TERMS, goal=DETERMINED)


def _select(outcome: np.ndarray, terms: np.ndarray, offered: list[int], at_most: int, goal: float) -> list[int]:
    """Add the best term until the score passes the goal, then drop those that are not needed for it."""

    def score(chosen: list[int]) -> float:
        return _linear_score(outcome, terms[:, chosen])

    chosen: list[int] = []
    while not chosen or score(chosen) <= goal:
        if len(chosen) == min(at_most, len(offered)):
            return []
        chosen = max(([*chosen, term] for term in offered if term not in chosen), key=score)
    for term in chosen[:-1]:
        if score(rest := [other for other in chosen if other != term]) > goal:
            chosen = rest
    return chosen


def _linear_score(outcome: np.ndarray, terms: np.ndarray) -> float:
    """Leave-one-out R² of least squares, on the complete rows."""
    complete = ~np.isnan(terms).any(axis=1)
    if complete.sum() < max(_FEWEST_ROWS, terms.shape[1] + 10) or np.ptp(outcome[complete]) == 0:
        return 0.0
    design = np.column_stack([np.ones(complete.sum()), standardised(terms[complete])])
    outcome = outcome[complete] - outcome[complete].mean()
    solver = design @ np.linalg.pinv(design.T @ design, rcond=1e-11, hermitian=True)
    residuals = (outcome - design @ (outcome @ solver)) / np.maximum(1 - (solver * design).sum(axis=1), 1e-3)
    return float(1 - residuals @ residuals / (outcome @ outcome))


def _by_lookup(name: str, values: np.ndarray, known: Encoded) -> Proxy | None:
    """Levels of one variable that go with a single value, as "Husband" does with a sex."""
    codes = pd.factorize(values)[0]
    shares = np.bincount(codes) / len(codes)
    best = None
    for other, column, _ in known.variables():
        levels = pd.factorize(column, use_na_sentinel=False)[0]
        cells = pd.factorize(levels * len(shares) + codes)[0]
        peers, agreeing = np.bincount(levels)[levels] - 1, np.bincount(cells)[cells] - 1
        # Leave-one-out: a row is guessed right when most of the others at its level share its value.
        judged = peers > 0
        if judged.sum() >= _TELLING_ROWS and (majority := shares[codes[judged]].max()) < 1:
            gain = ((2 * agreeing > peers)[judged].mean() - majority) / (1 - majority)
            if gain > DETERMINED and judged.mean() > 0.5:
                return Proxy(name, (other,), float(gain), 1.0)
        errors = (peers - agreeing) / np.maximum(peers, 1)
        is_beyond_chance = peers * np.log(shares[codes]) < np.log(1e-9)
        telling = (peers >= _TELLING_ROWS) & (errors < (1 - DETERMINED) * (1 - shares[codes])) & is_beyond_chance
        if telling.mean() > (best.share if best else 0.01):
            best = Proxy(name, (other,), float(1 - errors[telling].mean()), float(telling.mean()), is_formula=False)
    return best


def _by_trees(name: str, values: np.ndarray, is_class: bool, known: Encoded) -> Proxy | None:
    outcome = pd.factorize(values)[0] if is_class else ranks(values)
    blocks = {other: tree_inputs(known.select([other])) for other in known.names}

    def score(names: list[str], rounds: int = 80, folds: int = 1) -> float:
        return _tree_score(np.hstack([blocks[other] for other in names]), outcome, is_class, rounds, folds)

    # Short fits on one fold settle the usual case, where the others come nowhere near.
    names = list(blocks)
    if score(names, rounds=15) < 0.7 or score(names) < 0.93 or (best := score(names, folds=_FOLDS)) <= DETERMINED:
        return None
    goal = min(DETERMINED, score(names) - 0.005)
    return Proxy(name, _needed(names, lambda fewer: score(fewer) > goal), best, 1.0)


def _tree_score(inputs: np.ndarray, outcome: np.ndarray, is_class: bool, rounds: int, folds: int) -> float:
    """The score on the first so many of the folds."""
    fold_of = np.arange(len(outcome)) % _FOLDS
    guesses = np.empty_like(outcome)
    for fold in range(folds):
        train = fold_of != fold
        guesses[~train] = _guess(inputs[train], outcome[train], inputs[~train], is_class, rounds)
    truth, guesses = outcome[fold_of < folds], guesses[fold_of < folds]
    if is_class:
        baseline, error = 1 - np.bincount(truth).max() / len(truth), (guesses != truth).mean()
    else:
        baseline, error = truth.var(), np.mean((truth - guesses) ** 2)
    return float(1 - error / baseline) if baseline else 0.0


def _guess(inputs: np.ndarray, outcome: np.ndarray, unseen: np.ndarray, is_class: bool, rounds: int) -> np.ndarray:
    if is_class and not 2 <= len(np.unique(outcome)) <= _MOST_CLASSES:
        from sklearn.tree import DecisionTreeClassifier

        # Boosting grows a tree for every class in every round.
        pooled = bins(outcome.astype(float), True, max(2, min(500, len(outcome) // 4)))
        return np.asarray(DecisionTreeClassifier(random_state=0).fit(inputs, pooled).predict(unseen))
    return BoostedTrees(rounds, leaves=24, classify=is_class).fit(inputs, outcome).predict(unseen)


def _needed(names: list[str], suffices: Callable[[list[str]], bool]) -> tuple[str, ...]:
    """Drop ever smaller runs of names while the rest suffice."""
    size = len(names) // 2
    while size:
        for run in [names[start : start + size] for start in range(0, len(names), size)]:
            rest = [name for name in names if name not in run]
            if rest and suffices(rest):
                names = rest
        size //= 2
    return tuple(names)
