"""The search for surviving pairs in a large table: every candidate row against every source row.

Chance is measured on a control: many of the candidate's rows paired anew or, for variables in which rounding makes
matches of its own, many of the source's rows masked correctly.
"""

from itertools import combinations

import numpy as np
import pyarrow as pa

from popmask.gate.comparison import Comparison
from popmask.gate.lookup import Key, Matches, look_up
from popmask.marking import pairing
from popmask.marking.marking import Group, Marking
from popmask.metrics import pairs
from popmask.metrics.chance import Measure
from popmask.metrics.dependence import Groups
from popmask.randomness import sample_rows
from popmask.tables.parts import Parts

_CONTROL_ROWS = (200_000, 1_000_000)
_CONTROL_CELLS = 10_000_000


def search_all_rows(
    comparison: Comparison, records: list[Group], alpha: float
) -> tuple[list[tuple[pairs.Search, Measure]], list[Matches]]:
    """Each search's share of surviving pairs, and how each of the `records` matches by itself."""
    reference, rng = comparison.reference, comparison.generator("controls")
    marking, sample = reference.require_marking(), comparison.in_given_order[0]
    searches = [
        search
        for free, marked in combinations(marking.groups, 2)
        for search in pairs.searches(Groups(sample.select(marked), sample.select(free)))
    ]
    keys: dict[pairs.Search, Key] = {s: (s.marked, s.free, tuple(marking.spec.within)) for s in searches}
    is_rounded = {s: bool(reference.rounding.keys() & {*s.marked, *s.free}) for s in searches}
    controls = {
        rounded: marking.forward(marking.masked(_many_of(reference.all_rows, rng), rng))
        if rounded
        else _paired_anew(_many_of(comparison.all_rows, rng), marking, rng)
        for rounded in sorted(set(is_rounded.values()))
    }
    control_of = {keys[search]: controls[is_rounded[search]] for search in searches}
    every_key = [*keys.values(), *((record,) for record in records)]
    matches = look_up(every_key, reference.all_rows, comparison.all_rows, marking, control_of)
    level, rows = alpha / len(searches), comparison.all_rows.num_rows
    shares = [
        (search, pairs.share_beyond(matches[key].found, rows, matches[key].in_control, len(control_of[key]), level))
        for search, key in keys.items()
    ]
    return shares, [matches[(record,)] for record in records]


def _many_of(rows: Parts, rng: np.random.Generator) -> pa.Table:
    count = int(np.clip(_CONTROL_CELLS // len(rows.schema), *_CONTROL_ROWS))
    return rows.take(np.sort(sample_rows(rows.num_rows, count, rng)))


def _paired_anew(rows: pa.Table, marking: Marking, rng: np.random.Generator) -> pa.Table:
    variables, cells = marking.forward(rows), marking.cells(rows)
    columns = {name: variables[name] for name in marking.free}
    for group in marking.groups[1:]:
        donors = pairing.dealt(cells, cells, rng)
        columns |= {name: variables[name].take(donors) for name in group}
    return pa.table(columns)
