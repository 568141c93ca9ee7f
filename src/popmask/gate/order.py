"""The check that a row's position does not lead back to the values that were taken from it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from popmask.core.errors import quoted
from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.excerpts import ends_of
from popmask.gate.tracing import MOST_VARIABLES, ROW_ORDER, Tracing
from popmask.gate.verdict import Check
from popmask.marking.pairing import first_rows
from popmask.metrics.features import cell_codes, row_keys, standardised
from popmask.metrics.null_distribution import Measure
from popmask.metrics.position import (
    ascent,
    centred,
    crowding,
    displacement,
    periodicity,
    regularity,
    scores,
    sorted_blocks,
    trend,
)
from popmask.metrics.trees import BoostedTrees, tree_inputs
from popmask.tables.encode import Encoded

# What position tells, as a share of what a full sort would. Short runs rise and fall in any list of households.
_SORTED, _SORTED_IN_PART = 0.3, 0.5
_REGULAR = 0.6
_MOST_GROUPINGS, _GROUPED_ROWS = 12, 10_000
_DEAL = "Deal the values out at random."


@dataclass(frozen=True)
class _Finding:
    measure: Measure
    tolerance: float
    text: str

    @property
    def is_leak(self) -> bool:
        return self.measure.is_shown and self.measure.value > self.tolerance


def check_order(comparison: Comparison) -> Check:
    groups, rows = comparison.reference.require_marking().all_groups, comparison.rows.num_rows
    views = [comparison, ends_of(comparison)] if comparison.is_sampled else [comparison]
    tracings = [Tracing(view, group) for view in views for group in groups]
    alpha, findings = policy.ORDER_ALPHA / (2 * len(tracings)), list[_Finding]()
    for tracing in tracings:
        findings += [*_sortings(tracing, alpha), *_displacements(tracing, alpha)]
        findings += _regular_donors(tracing) if tracing.is_free else _left_in_place(tracing)
    if leaks := [finding for finding in findings if finding.is_leak]:
        worst = max(leaks, key=lambda finding: min(finding.measure.value, 0.5))  # of gross ones, the first
        return Check(
            name="order",
            status=policy.status_of(failed=True),
            summary=worst.text,
            effect=min(worst.measure.value, 1),
            tolerance=worst.tolerance,
            uncertainty=worst.measure.chance,
        )
    conclusive = rows >= policy.FEWEST_ROWS_TO_ORDER
    return Check(
        name="order",
        status=policy.status_of(failed=False, conclusive=conclusive),
        summary="Position tells no true value beyond both tolerance and chance."
        if conclusive
        else f"{rows:,} rows are too few to show an order; {policy.FEWEST_ROWS_TO_ORDER} would do.",
    )


def _left_in_place(tracing: Tracing) -> list[_Finding]:
    """A finding if the group is still in the source's row order. Values that are plainly sorted tell no order."""
    if not tracing.is_in_place:
        return []
    values = tracing.alphabetical.select(tracing.group)
    if sorted_blocks(values).max() == np.count_nonzero(np.diff(row_keys(values.values))):
        return []
    text = f"{quoted(tracing.group)} is still in the source's row order, which may be known. Shuffle the rows."
    return [_Finding(Measure(1.0, 0.0), _SORTED, text)]


def _sortings(tracing: Tracing, alpha: float) -> Iterator[_Finding]:
    """Whether the rows are arranged by a true value, beyond the columns that they are plainly sorted by."""
    level = alpha / (4 * max(len(tracing.true), 1) * len(tracing.orders))
    for title, order in tracing.orders.items():
        rows = order[tracing.links.is_linked[order]]
        if len(rows) < policy.FEWEST_ROWS_TO_COMPARE:
            continue
        # A unit's rows stay together by design, so one stands for it.
        blocks, firsts = tracing.blocks(rows), np.sort(first_rows(tracing.units[rows]))
        for name, true in tracing.true.items():
            text = (
                f"In {title}, the {tracing.title} values are arranged by their records' true '{name}', "
                "so position gives that away. Shuffle the rows, and keep no index or number from before."
            )
            values = standardised(true[rows[firsts], None])[:, 0]
            findings = _arrangements(values, blocks[firsts], float(true[rows].std()), level, text)
            if tracing.is_in_place and any(finding.is_leak for finding in findings):
                # A survey may list its adults first, which tells nothing that their released ages do not.
                values = _unexplained(values, tracing.candidate.select(tracing.group).rows(rows[firsts]))
                findings = _arrangements(values, blocks[firsts], float(values.var()), level, text)
            yield from findings
            yield _Finding(ascent(true[rows], blocks, level), _SORTED_IN_PART, text)


def _arrangements(values: np.ndarray, blocks: np.ndarray, full: float, alpha: float, text: str) -> list[_Finding]:
    """The tests of trend, periodicity and crowding. `full` is the trend that a full sort would show."""
    within = centred(values, blocks)
    return [
        _Finding(_over(trend(within, blocks, alpha), full), _SORTED, text),
        _Finding(_over(periodicity(within, alpha), full), _SORTED, text),
        _Finding(crowding(values, blocks, alpha), _SORTED_IN_PART, text),
    ]


def _unexplained(values: np.ndarray, known: Encoded) -> np.ndarray:
    """What is left after cross-fitted boosted trees have predicted the values."""
    inputs, rest = tree_inputs(known), values.copy()
    is_even = np.arange(len(values)) % 2 == 0
    for train in is_even, ~is_even:
        rest[~train] -= BoostedTrees().fit(inputs[train], values[train]).predict(inputs[~train])
    return rest


def _displacements(tracing: Tracing, alpha: float) -> Iterator[_Finding]:
    """Whether a record's true value lies at a set distance from it."""
    names, comparison = list(tracing.true) if tracing.is_free else tracing.finest, tracing.comparison
    level = alpha / (max(len(names), 1) * (3 * len(tracing.orders) + 2 * _MOST_GROUPINGS))
    cells = [tracing.marking.cells(table) for table in (comparison.baseline, comparison.candidate)]
    for name in names:
        for title, true, shown, or_in_place in _alignments(tracing, name, *cells):
            text = (
                f"In {title}, a record's true '{name}' lies at a set distance from it or close by, "
                f"so a reader can move it back. {_DEAL}"
            )
            found = displacement(true, shown, level, or_in_place=or_in_place)
            yield _Finding(_over(found, float(tracing.true[name].var())), comparison.limits.max_surviving, text)


def _alignments(
    tracing: Tracing, name: str, source_cells: np.ndarray, cells: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray, bool]]:
    """Each order in which to lay true values beside released ones, and whether a value in its own row counts too."""
    marking = tracing.marking
    by_unit = any(group == tracing.group or name in group for group in marking.unit_groups)
    true, shown = centred(tracing.true[name], cells), centred(scores(tracing.candidate.column(name)), cells)
    orders = {
        title: order[np.sort(first_rows(tracing.units[order]))] if by_unit else order
        for title, order in tracing.orders.items()
    }
    given = orders[ROW_ORDER]
    for title, rows in orders.items():
        blocks = cell_codes([cells[rows], tracing.blocks(rows)])
        yield title, centred(true[rows], blocks), centred(shown[rows], blocks), False
        if title != ROW_ORDER:  # the labels may say which row holds whose value
            yield title, true[given], shown[rows], True
            yield title, true[rows], shown[given], True
    for title, levels in _groupings(tracing, cells) if name in tracing.finest else ():
        places = np.argsort(levels[given[:_GROUPED_ROWS]], kind="stable")
        rows, mirrored = given[places], places[::-1][np.argsort(levels[given[places[::-1]]], kind="stable")]
        blocks = cell_codes([cells[rows], levels[rows], tracing.blocks(given)[places]])
        true_within, shown_within = centred(true[rows], blocks), centred(shown[rows], blocks)
        yield f"{ROW_ORDER} within {title}", true_within, shown_within, False
        yield f"{ROW_ORDER} within {title}", true_within, shown_within[np.argsort(places)[mirrored]], True
    kept = np.sort(first_rows(marking.units(tracing.comparison.baseline))) if by_unit else slice(None)
    received = tracing.links.to_source(shown)
    yield "the source's row order", centred(tracing.hidden[name], source_cells)[kept], received[kept], False


def _groupings(tracing: Tracing, cells: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """The strata and the free columns that values may have been moved within."""
    coded = {"the strata": cells}
    for name in tracing.marking.free[:MOST_VARIABLES]:
        coded[f"'{name}'"] = pd.factorize(tracing.candidate.column(name), use_na_sentinel=False)[0]
    return [(title, codes) for title, codes in coded.items() if 0 < codes.max() < len(codes) / 5][:_MOST_GROUPINGS]


def _regular_donors(tracing: Tracing) -> Iterator[_Finding]:
    """Findings of donors a fixed step apart, such as every seventh record, or whole blocks that changed places."""
    links, count = tracing.links, len(tracing.source)
    is_sure = links.sizes[links.candidate[links.is_linked]] == 1
    rows, origins = np.flatnonzero(links.is_linked)[is_sure], links.origins[is_sure]
    for name in tracing.finest:
        codes = pd.factorize(
            np.append(tracing.source.column(name), tracing.candidate.column(name)), use_na_sentinel=False
        )[0]
        known, shown = codes[:count], codes[count:]
        true, received = np.full(len(shown), -1), np.full(count, -1)
        true[rows], received[origins] = known[origins], shown[rows]
        share = max(regularity(true, shown), regularity(known, received))
        yield _Finding(
            Measure(share, 0.0), _REGULAR, f"Neighbouring rows took '{name}' from donors a set step apart. {_DEAL}"
        )


def _over(measure: Measure, scale: float) -> Measure:
    return Measure(measure.value / (scale or 1), measure.chance / (scale or 1))
