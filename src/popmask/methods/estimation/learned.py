"""Proposing a smooth marking that no listed family has, at a cost that cross-validation sets."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from popmask.core.progress import Meter
from popmask.core.randomness import sample_rows
from popmask.marking.couplings import Network
from popmask.marking.inference import LEARNED, PLAUSIBLE_NATS
from popmask.marking.inference.finding import Finding
from popmask.marking.inference.proposals import Coordinates, Proposal
from popmask.marking.inference.search import Search

if TYPE_CHECKING:
    from popmask.methods.neural.markings import Attempt

_MOST_COLUMNS = 5
_FEWEST_ROWS, _MOST_ROWS = 50, 1000
_TRIAL_STEPS, _STEPS = 60, 150
_FOLDS = 4
_ONE_ROW = 2.0
"""The most nats that a row may count for, since a model is at its worst on an outlier."""
_SUSPECT = 0.05


@dataclass(frozen=True)
class _Standardised:
    columns: list[str]
    centre: np.ndarray
    spread: np.ndarray
    source: np.ndarray
    target: np.ndarray

    def coordinates(self, network: Network) -> Coordinates:
        arrays = {"centre": self.centre, "spread": self.spread, "mixes": network.mixes, "couplings": network.couplings}
        options = {name: np.asarray(values).tolist() for name, values in arrays.items()}
        return {"map": LEARNED, "columns": self.columns, "options": options}


def is_worth_learning(search: Search, target: pa.Table, finding: Finding | None) -> bool:
    """A listed marking may fit a curve without being it. That shows as a link across its groups, or in the margins."""
    if finding is None or not finding.fits:
        return finding is not None or search.differs(target)
    is_formula = finding.family != "columns"
    return finding.p_value < _SUSPECT or (
        is_formula and search.proposer.has_changed_margins(search.columns.encode(target))
    )


def learned_proposals(cases: Sequence[tuple[Search, pa.Table]], rng: np.random.Generator) -> list[Proposal | None]:
    """One for each search and target, unless it has too few numeric columns or complete rows, or needs no curve."""
    batches = defaultdict[int, dict[int, _Standardised]](dict)
    for at, (search, target) in enumerate(cases):
        if samples := _standardised(search, target, rng):
            batches[len(samples.columns)][at] = samples
    found: dict[int, Proposal | None] = {}
    for batch in batches.values():
        found |= zip(batch, _learned(list(batch.values()), rng), strict=True)
    return [found.get(at) for at in range(len(cases))]


def _standardised(search: Search, target: pa.Table, rng: np.random.Generator) -> _Standardised | None:
    seen = search.columns.encode(target)
    columns = search.proposer.changed_columns(seen, _MOST_COLUMNS)
    source, few = (table.select(columns).values for table in (search.columns.encoded, seen))
    source, few = (values[~np.isnan(values).any(axis=1)] for values in (source, few))
    if len(columns) < 2 or min(len(source), len(few)) < _FEWEST_ROWS:
        return None
    centre, spread, few = source.mean(axis=0), source.std(axis=0), few[sample_rows(len(few), _MOST_ROWS, rng)]
    return _Standardised(columns, centre, spread, (source - centre) / spread, (few - centre) / spread)


def _learned(batch: Sequence[_Standardised], rng: np.random.Generator) -> list[Proposal | None]:
    """Every split of the coordinates is tried briefly. The best is trained both ways round, whole and by folds.

    A network is proposed only if it fits rows that it has not seen better than a linear one fits its own.
    """
    from popmask.methods.neural.markings import Attempt, trained

    width, rows = len(batch[0].columns), max(len(samples.target) for samples in batch)
    sides = [np.array([True, *others]) for others in product((False, True), repeat=width - 1)][:-1]
    meter, folds = Meter("Learning a marking", _TRIAL_STEPS + 2 * _STEPS), np.arange(rows) % _FOLDS

    def attempt(samples: _Standardised, side: np.ndarray, fold: int = -1) -> Attempt:
        counts = (np.arange(rows) < len(samples.target)) & (folds != fold)
        return Attempt(samples.source, np.resize(samples.target, (rows, width)), 1.0 * counts, side)

    def best(choices: Sequence[Sequence["Attempt"]], steps: int) -> list[tuple["Attempt", Network, np.ndarray]]:
        fits = iter(trained([each for attempts in choices for each in attempts], steps, rng, meter.advance))
        chosen = []
        for attempts in choices:
            networks, scores, charges = zip(*(next(fits) for _ in attempts), strict=True)
            at = int(np.nan_to_num(np.array(scores) @ attempts[0].counts - charges, nan=-np.inf).argmax())
            chosen.append((attempts[at], networks[at], scores[at]))
        return chosen

    tried = best([[attempt(samples, side) for side in sides] for samples in batch], _TRIAL_STEPS)
    whole = best([[first, replace(first, side=~first.side)] for first, _, _ in tried], _STEPS)
    checks = [
        [each]
        for samples, (chosen, _, _) in zip(batch, whole, strict=True)
        for each in (replace(chosen, curves=False), *(attempt(samples, chosen.side, fold) for fold in range(_FOLDS)))
    ]
    checked, proposals = iter(best(checks, _STEPS)), list[Proposal | None]()
    for samples, (chosen, network, scores) in zip(batch, whole, strict=True):
        (_, _, linear), *rivals = (next(checked) for _ in range(1 + _FOLDS))
        held_out = np.choose(folds, [rival[2] for rival in rivals])
        optimism = float((scores - held_out).clip(-_ONE_ROW, _ONE_ROW) @ chosen.counts)
        gain = (held_out - linear).clip(-_ONE_ROW, _ONE_ROW) @ chosen.counts
        names = np.array([f"z{number}" for number in range(1, width + 1)])
        proposal = Proposal(
            LEARNED,
            samples.coordinates(network),
            ((tuple(names[chosen.side].tolist()), tuple(names[~chosen.side].tolist())),),
            cost=PLAUSIBLE_NATS + max(optimism, 0),
            variants=tuple(samples.coordinates(rival[1]) for rival in rivals),
        )
        proposals.append(proposal if gain > PLAUSIBLE_NATS else None)
    return proposals
