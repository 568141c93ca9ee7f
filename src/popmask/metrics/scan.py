"""A scan of every correlation between features of the marked group and features of the free group.

Statistics of whole groups lose a single strong link among many columns; this one does not. Cosines of the
ranks see curves, cycles and spread. Products of two variables see XOR and subgroups.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from popmask.metrics.dependence import Finding, Groups
from popmask.metrics.features import bins, main_effects, ranks
from popmask.metrics.null_distribution import Measure, critical_value, paired_product, rows_by_cell, upper_tail
from popmask.tables.encode import Encoded

_MOST_TERMS = 32
_TERMS_IN_GROUP = 600
_FACTORS, _GIVEN_FACTORS = 40, 12
_PATTERN_PAIRS = 24
_RANK_STEPS = 512
_ROWS_A_REGRESSOR = 8


@dataclass(frozen=True)
class _Side:
    """One group's features in one table, standardised, as features by rows."""

    features: np.ndarray
    peaks: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, cells: np.ndarray | None, given: Encoded | None = None) -> "_Side":
        """With `given`, what is left of the features once those variables have explained what they can."""
        if cells is None:
            features = _standardised(features)
        else:
            features = features.copy()
            for rows in rows_by_cell(cells, len(cells)):
                # Re-pairing m rows gives their products a variance of m² / (m - 1), which this brings to m.
                features[:, rows] = _standardised(features[:, rows]) * (1 - 1 / len(rows)) ** 0.25
        if given is not None:
            features = _unexplained(features, cells, given)
        return cls(features, np.maximum(features.max(axis=1), -features.min(axis=1)))


class _Correlations:
    def __init__(self, marked: np.ndarray, free: np.ndarray, groups: Groups, alpha: float) -> None:
        self.cells = groups.cells
        self.marked, self.free = _Side.of(marked, self.cells), _Side.of(free, self.cells, groups.given)
        self.rows = marked.shape[1]
        self.values = (self.marked.features @ self.free.features.T / self.rows).ravel()
        self._level = alpha / (2 * self.values.size)
        self._root = np.sqrt(self.rows - 1)
        plausible = np.flatnonzero(np.abs(self.values) * self._root > -ndtri(self._level))
        tails = upper_tail(np.abs(self.values[plausible]) * self._root, self._step(plausible))
        self.shown = plausible[tails < self._level]

    def measure(self, pair: int) -> Measure:
        bound = critical_value(self._level, float(self._step(np.asarray(pair))))
        return Measure(abs(float(self.values[pair])), float(bound / self._root))

    def along(self, pairs: np.ndarray, weights: np.ndarray, alpha: float) -> Measure:
        marked, free = self.split(pairs)
        roots = np.sqrt(np.abs(weights))
        left, right = (
            self.marked.features[marked].T * roots,
            self.free.features[free].T * roots * np.sign(weights),
        )
        return paired_product(left.astype(float), right.astype(float), alpha, self.cells)

    def split(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(pairs, len(self.free.peaks))

    def _step(self, pairs: np.ndarray) -> np.ndarray:
        marked, free = self.split(pairs)
        return np.asarray(self.marked.peaks[marked] * self.free.peaks[free] / np.sqrt(self.rows), dtype=float)


def scan(source: Groups, candidate: Groups, alpha: float) -> list[Finding]:
    """The candidate's worst single link, and how much it keeps of the source's strongest links together."""
    marked, marked_names = _features(source.marked.stacked_on(candidate.marked))
    given = source.given and candidate.given and source.given.stacked_on(candidate.given)
    free, free_names = _features(source.free.stacked_on(candidate.free), given)
    count = len(source)
    before = _Correlations(marked[:, :count], free[:, :count], source, alpha / 2)
    after = _Correlations(marked[:, count:], free[:, count:], candidate, alpha / 2)

    def about(pair: int) -> tuple[str, ...]:
        row, column = before.split(np.asarray(pair))
        return tuple(dict.fromkeys(marked_names[row] + free_names[column]))

    if len(after.shown):
        kept = np.abs(after.values[after.shown]) / np.abs(before.values[after.shown]).clip(1e-9)
        # Among the links kept in full, the strongest says most about the cause.
        order = np.lexsort((np.abs(after.values[after.shown]), np.minimum(kept, 0.9)))
        worst = int(after.shown[order[-1]])
    else:
        worst = int(np.abs(before.values).argmax())
    findings = [Finding("correlation scan", before.measure(worst), after.measure(worst), about(worst))]
    if len(before.shown):
        pairs = before.shown[np.argsort(-np.abs(before.values[before.shown]))[:_PATTERN_PAIRS]]
        weights = before.values[pairs] / np.abs(before.values[pairs]).sum()
        pattern = Measure(
            before.along(pairs, weights, alpha / 2).value, before.measure(pairs[0]).critical_value / len(pairs)
        )
        findings.append(Finding("source pattern", pattern, after.along(pairs, weights, alpha / 2), about(pairs[0])))
    return findings


def finds_a_link(groups: Groups, alpha: float) -> bool:
    return len(_Correlations(_features(groups.marked)[0], _features(groups.free)[0], groups, alpha).shown) > 0


def strongest_link(groups: Groups, alpha: float) -> tuple[Measure, str]:
    """The greatest correlation that is beyond chance, if any is, and its marked variable."""
    marked, names = _features(groups.marked)
    found = _Correlations(marked, _features(groups.free)[0], groups, alpha)
    pairs = found.shown if len(found.shown) else np.arange(len(found.values))
    pair = int(pairs[np.abs(found.values[pairs]).argmax()])
    return found.measure(pair), names[found.split(np.asarray(pair))[0]][0]


def _unexplained(features: np.ndarray, cells: np.ndarray | None, given: Encoded) -> np.ndarray:
    """The residuals from a regression on the given variables' features, as in Shah and Peters (2020).

    The cells' blocks are popmask's own. This is what lets a release pass that kept a finer relation than they do.
    """
    basis = _features(given)[0][: features.shape[1] // _ROWS_A_REGRESSOR].astype(np.float64)
    for rows in rows_by_cell(cells, features.shape[1]):
        basis[:, rows] -= basis[:, rows].mean(axis=1, keepdims=True)
    coefficients = np.linalg.lstsq(basis @ basis.T, basis @ features.T, rcond=1e-8)[0]
    residuals = features - (coefficients.T @ basis).astype(np.float32)
    before, after = (np.sqrt(np.mean(side**2, axis=1, keepdims=True)) for side in (features, residuals))
    return np.asarray(residuals * np.where(after > 0.05 * before, before / np.maximum(after, 1e-9), 0))


def _standardised(features: np.ndarray) -> np.ndarray:
    # Summed in single precision, a long constant feature would keep a residue, which would then be scaled up to 1.
    features = features - features.mean(axis=1, keepdims=True, dtype=np.float64).astype(features.dtype)
    deviations = np.sqrt(np.einsum("ij,ij->i", features, features) / features.shape[1])
    features *= np.where(deviations > 1e-4, 1 / np.maximum(deviations, 1e-4), 0)[:, None]
    return np.asarray(features)


def _features(table: Encoded, given: Encoded | None = None) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Features by rows, and the variables that each one uses. A link may also change its sign with a given one."""
    terms = int(np.clip(_TERMS_IN_GROUP // len(table.names), 4, _MOST_TERMS))
    blocks, names = [], list[tuple[str, ...]]()
    for name, values, nominal in table.variables():
        blocks.append(_single_features(values, nominal, terms))
        names += [(name,)] * len(blocks[-1])
    factors, owners = main_effects(table, _FACTORS)
    factors = np.ascontiguousarray(factors.T, dtype=np.float32)
    for position, owner in enumerate(owners):
        partners = [other for other in range(position) if owners[other] != owner]
        blocks.append(factors[partners] * factors[position])
        names += [(owners[other], owner) for other in partners]
    if given is not None:
        conditions, givers = main_effects(given, _GIVEN_FACTORS)
        blocks += [factors * condition for condition in conditions.T]
        names += [(owner, giver) for giver in givers for owner in owners]
    return np.concatenate(blocks, dtype=np.float32), names


def _single_features(values: np.ndarray, nominal: bool, terms: int) -> np.ndarray:
    is_missing = np.isnan(values)
    levels = np.unique(values[~is_missing])
    features = [is_missing[None]] if is_missing.any() or not len(levels) else []
    if nominal or len(levels) <= terms:
        features.append(values == levels[: _MOST_TERMS if len(levels) > 2 else 1, None])
    if not nominal and len(levels) > 2:
        frequencies = np.arange(1, (terms if len(levels) > terms else 2) + 1)
        waves = np.cos(np.pi * np.outer(frequencies, (np.arange(_RANK_STEPS) + 0.5) / _RANK_STEPS))
        features.append(np.pad(waves, ((0, 0), (0, 1))).astype(np.float32)[:, bins(values, False, _RANK_STEPS)])
        rank = ranks(values)
        features.append(np.array([rank < 0.03, rank > 0.97]))
    return np.concatenate(features, dtype=np.float32)
