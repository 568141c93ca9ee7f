"""Finding variables from which a hidden one can be recomputed, however well it is masked."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from popmask.metrics.arithmetic import formulas_for
from popmask.metrics.features import ranks, standardised
from popmask.metrics.trees import BoostedTrees, tree_inputs
from popmask.tables.encode import Encoded

DETERMINED = 0.98
_FOLDS = 3
_MOST_CLASSES = 6
_TELLING_ROWS = 30

Guess = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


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
    if distinct < 2 or not known.names:
        return None
    found = [] if nominal else [Proxy(name, *formula) for formula in formulas_for(values, known, DETERMINED)]
    found += filter(None, [_by_lookup(name, values, known)])
    if len(values) >= _TELLING_ROWS and not any(proxy.defeats_masking for proxy in found):
        found += filter(None, [_by_models(name, values, nominal or distinct == 2, known)])
    return max(found, key=lambda proxy: (proxy.defeats_masking, proxy.is_formula and proxy.score), default=None)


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


def _by_models(name: str, values: np.ndarray, is_class: bool, known: Encoded) -> Proxy | None:
    classes = pd.factorize(values)[0]
    trees = {other: tree_inputs(known.select([other])) for other in known.names}
    attempts: list[tuple[dict[str, np.ndarray], np.ndarray, Guess]]
    if not is_class:
        attempts = [(trees, ranks(values), partial(_boosted, rounds=80))]
    elif classes.max() < _MOST_CLASSES:
        attempts = [(trees, classes, partial(_boosted, rounds=80))]
    else:  # boosting would grow a tree for every class in every round
        attempts = [(trees, np.minimum(classes, min(500, len(classes) // 4)), _one_tree)]
    if classes.max() < _MOST_CLASSES:
        smooth = {other: _raw_and_log(column) for other, column, nominal in known.variables() if not nominal}
        attempts += [(smooth, classes, _logistic)] * bool(smooth)
    for blocks, outcome, guess in attempts:
        names, score = list(blocks), partial(_score, blocks, outcome, guess)
        # Short fits on one fold settle the usual case, where the others come nowhere near.
        if isinstance(guess, partial) and _score(blocks, outcome, partial(_boosted, rounds=15), names) < 0.7:
            continue
        if (first := score(names)) > 0.93 and (best := score(names, _FOLDS)) > DETERMINED:
            return Proxy(name, _needed(names, score, min(DETERMINED, first - 0.005)), best, 1.0)
    return None


def _score(blocks: dict[str, np.ndarray], outcome: np.ndarray, guess: Guess, names: list[str], folds: int = 1) -> float:
    """R², or for classes the normalised accuracy gain, on the first so many of the folds."""
    inputs, fold_of = np.hstack([blocks[name] for name in names]), np.arange(len(outcome)) % _FOLDS
    guesses = np.full_like(outcome, -1)
    for train in (fold_of != fold for fold in range(folds)):
        if np.ptp(outcome[train]):
            guesses[~train] = guess(inputs[train], outcome[train], inputs[~train])
    truth, guesses = outcome[fold_of < folds], guesses[fold_of < folds]
    if outcome.dtype.kind == "i":
        baseline, error = 1 - np.bincount(truth).max() / len(truth), (guesses != truth).mean()
    else:
        baseline, error = truth.var(), np.mean((truth - guesses) ** 2)
    # A few lucky guesses of a rare class prove nothing.
    is_credible = baseline * len(truth) >= 5 if outcome.dtype.kind == "i" else baseline > 0
    return float(1 - error / baseline) if is_credible else 0.0


def _boosted(inputs: np.ndarray, outcome: np.ndarray, unseen: np.ndarray, rounds: int) -> np.ndarray:
    return BoostedTrees(rounds, leaves=24, classify=outcome.dtype.kind == "i").fit(inputs, outcome).predict(unseen)


def _one_tree(inputs: np.ndarray, outcome: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    return np.asarray(DecisionTreeClassifier(random_state=0).fit(inputs, outcome).predict(unseen))


def _logistic(inputs: np.ndarray, outcome: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    """Bands of a sum or a product, such as obesity from height and weight."""
    with warnings.catch_warnings(action="ignore"):  # separable classes, which are the point, never converge
        model = LogisticRegression(C=1e5, solver="newton-cholesky", max_iter=20, tol=1e-7).fit(inputs, outcome)
    return np.asarray(model.predict(unseen))


def _raw_and_log(column: np.ndarray) -> np.ndarray:
    logarithm = np.log(np.where(column > 0, column, np.nan))
    features = standardised(np.column_stack([column, logarithm, np.isnan(column)]))
    return np.asarray(features[:, features.any(axis=0)])


def _needed(names: list[str], score: Callable[[list[str]], float], goal: float) -> tuple[str, ...]:
    """Drop ever smaller runs of names while the rest score above the goal."""
    size = len(names) // 2
    while size:
        for run in [names[start : start + size] for start in range(0, len(names), size)]:
            rest = [name for name in names if name not in run]
            if rest and score(rest) > goal:
                names = rest
        size //= 2
    return tuple(names)
