"""What a target shows of the survey's design: the skip rules that it obeys, and columns that may be strata."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.marking.inference import PLAUSIBLE_NATS
from popmask.marking.inference.frames import Frame, Split
from popmask.marking.inference.proposals import Proposal
from popmask.marking.skips import Skip, SkipFinder, holds
from popmask.tables.encode import combination_codes

_SEARCHED_ROWS = 10_000
_MOST_LEVELS, _MOST_STRATA, _FEWEST_IN_A_STRATUM = 12, 30, 30
_CANDIDATES = 3


class SkipRules:
    def __init__(self, source: pa.Table) -> None:
        self._source, self._found = source[:_SEARCHED_ROWS], dict[tuple[str, ...], list[Skip]]()

    def obeyed(self, target: pa.Table, variables: Sequence[str], causes: Sequence[str]) -> list[Skip]:
        """The variables' rules on those causes which the target follows, as chance would not."""
        names = self._source.column_names
        having = [name for name in variables if name in names and self._rules(name, names)]
        return [rule for name in having for rule in self._rules(name, causes) if self._is_obeyed(rule, target)]

    def _rules(self, variable: str, causes: Sequence[str]) -> list[Skip]:
        others = [name for name in causes if name != variable and name in self._source.column_names]
        if (key := (variable, *others)) not in self._found:
            self._found[key] = SkipFinder(self._source, others).rules_for(variable)
        return self._found[key]

    def _is_obeyed(self, rule: Skip, target: pa.Table) -> bool:
        seen, anywhere = rule.counted_in(target), holds(self._source[rule.variable], rule.code).mean()
        breaking = (rule.exceptions + 0.5) / (rule.rows + 1)
        odds = np.log([(1 - breaking) / anywhere, breaking / (1 - anywhere)])
        return bool(odds @ [seen.rows - seen.exceptions, seen.exceptions] > PLAUSIBLE_NATS)


def stated(rules: Sequence[Skip]) -> dict[str, str]:
    """As a marking states them: one condition for each variable, that of its first code."""
    codes = {rule.variable: rule.code for rule in reversed(rules)}
    return {
        name: " or ".join(rule.condition for rule in rules if (rule.variable, rule.code) == (name, code))
        for name, code in codes.items()
    }


def strata_proposals(source: pa.Table, columns: Frame, target: pa.Table, skips: Sequence[Skip]) -> list[Proposal]:
    """Strata of the columns that keep their links to two others whose own link has weakened.

    Under a plain masking there is none: a column's friends are in its group, and so are friends of each other.
    """
    weights = columns.links.weights(columns.binned(target))
    usual = target.num_rows * columns.links.information
    kept, weakened = np.maximum(weights, 0), np.maximum(usual - weights - 2 * np.sqrt(2 * usual.clip(0)), 0)
    tensions = {
        name: float(np.minimum(np.minimum.outer(kept[at], kept[at]), weakened).sum() / 2)
        for at, (name, values, _) in enumerate(columns.encoded.variables())
        if len(np.unique(values)) <= _MOST_LEVELS
    }
    likely = [name for name in sorted(tensions, key=lambda name: -tensions[name]) if tensions[name] > PLAUSIBLE_NATS]
    proposals = []
    for count in range(1, min(_CANDIDATES, len(columns.names) - 2) + 1):
        for within in combinations(likely[:_CANDIDATES], count):
            sizes = np.bincount(combination_codes(source.select(within).columns))
            if len(sizes) <= _MOST_STRATA and np.median(sizes) >= _FEWEST_IN_A_STRATUM:
                cost = count * (PLAUSIBLE_NATS + math.log(len(tensions)))
                proposals.append(Proposal("columns", cost=cost, within=within, skips=tuple(skips)))
    return proposals


def strata_are_attested(split: Split, columns: Frame, target: pa.Table) -> bool:
    """Whether the target shows each stratum's column to keep its links with two of the groups."""
    if not split.proposal.within:
        return True
    weights = pd.DataFrame(columns.links.weights(columns.binned(target)), list(columns.names), list(columns.names))
    by_group = weights.loc[list(split.frame.names), list(split.proposal.within)].groupby(split.labels).sum()
    return bool(((by_group > PLAUSIBLE_NATS).sum() > 1).all())
