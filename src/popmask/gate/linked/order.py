"""The check that no order which linked tables carry leads back to the values that were taken from a row.

A table's rows are ordered by where they stand, by their keys and their index, and by all of those in its descendants.
Siblings stand together by design, so each level is tested apart: roots among themselves, and others among siblings.
"""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.gate import order, policy
from popmask.gate.comparison import Comparison
from popmask.gate.order import SORTED, SORTED_IN_PART, Finding, Tracing, arrangements, unexplained
from popmask.gate.verdict import Check
from popmask.marking.linked.keys import spelt_keys
from popmask.marking.linked.source import LinkedSource
from popmask.marking.linked.tree import Linked
from popmask.metrics.features import standardised
from popmask.metrics.null_distribution import Measure
from popmask.metrics.position import ascent, sibling_trend, sorted_blocks
from popmask.tables.encode import Encoded, Encoder
from popmask.tables.hashes import row_hashes

Places = dict[str, np.ndarray]
"""By the name of an order, each row's place in it. NaN for a row that has none."""
_ALL_IN_PLACE = 0.05
_FEWEST_NATS = 20


class Orders:
    """Those that a release carries. `labels` has any further numbers that come with a table's rows."""

    def __init__(
        self, source: LinkedSource, tables: Mapping[str, pa.Table], tree: Linked, labels: Mapping[str, Places]
    ) -> None:
        self.source, self.tree, self.own = source, tree, dict[str, Places]()
        for name, table in tables.items():
            places, key = {f"rows of '{name}'": np.arange(table.num_rows)}, source.keys[name].key
            if key is not None and key in table.column_names:
                spelt = spelt_keys(table[key]).to_pandas()
                places[f"keys of '{name}'"] = pd.factorize(table[key].to_numpy(zero_copy_only=False), sort=True)[0]
                places[f"numbers in the keys of '{name}'"] = np.argsort(np.lexsort((spelt.rank(), spelt.str.len())))
            places |= {f"{title} of '{name}'": values for title, values in labels.get(name, {}).items()}
            self.own[name] = _distinct(places)

    def of(self, name: str) -> Places:
        """The table's own, and the mean place of each row's descendants in theirs."""
        places = dict(self.own[name])
        for child in self.tree.children(name):
            for title, values in self.of(child).items():
                means = pd.Series(values).groupby(self.tree[child].owners).mean()
                places[title] = means.reindex(range(len(self.tree[name]))).to_numpy()
        return _distinct(places)

    def labels(self, rng: np.random.Generator) -> Places:
        """For the rows of the joined table. One that has no place gets a random one."""
        anchor, places = self.source.anchor, Places()
        for name in self.tree.lineage(anchor):
            own = self.of(name) if name == anchor else self.own[name]
            places |= {title: values[self.tree.ancestors(anchor, name)] for title, values in own.items()}
        return {
            title: np.where(np.isnan(values), rng.choice(values[~np.isnan(values)], len(values)), values)
            for title, values in _distinct(places).items()
        }


def _distinct(places: Places) -> Places:
    """Without any order that only repeats an earlier one."""
    kept: Places = {}
    for title, values in places.items():
        known = np.flatnonzero(~np.isnan(values))
        if not any((np.diff(values[known[np.argsort(other[known])]]) >= 0).all() for other in kept.values()):
            kept[title] = values.astype(float)
    return kept


def check_order(orders: Orders, comparison: Comparison) -> Check:
    return order.check_order(comparison, partial(_sortings, orders))


def _sortings(orders: Orders, tracing: Tracing, alpha: float) -> Iterator[Finding]:
    anchor, tree, linked = orders.source.anchor, orders.tree, np.flatnonzero(tracing.links.is_linked)
    every = [(name, title, places) for name in tree.lineage(anchor) for title, places in orders.of(name).items()]
    level = alpha / (4 * max(len(tracing.true), 1) * len(every))
    for name, title, places in every:
        # One row of the joined table stands for each row of this table, with the mean of their true values.
        owned, firsts, members = np.unique(tree.ancestors(anchor, name)[linked], True, True)
        parents = tree[name].owners[owned]
        is_ordered = ~np.isnan(places[owned])
        is_ordered &= np.bincount(parents, is_ordered)[parents] > 1
        ranked = np.lexsort((places[owned], parents))
        ranked = ranked[is_ordered[ranked]]
        if len(ranked) < policy.FEWEST_ROWS_TO_COMPARE:
            continue
        rows, is_root = linked[firsts[ranked]], name == tree.root
        families = Encoded(parents[ranked, None].astype(float), ("",), (False,))
        blocks = tracing.blocks(rows) if is_root else sorted_blocks(families.beside(tracing.alphabetical.rows(rows)))
        for hidden, true in tracing.true.items():
            text = (
                f"In the order of the {title}, {f'rows of {name!r}' if is_root else 'siblings'} are arranged by "
                f"the true '{hidden}' of their {tracing.title} values, so position gives that away. Shuffle every "
                "table, and only then give it new keys."
            )
            test = partial(_tests, blocks, level, text, hidden, is_root)
            values = standardised((np.bincount(members, true[linked]) / np.bincount(members))[ranked, None])[:, 0]
            findings = test(values, float(true[linked].std()))
            if any(finding.is_leak for finding in findings):
                # A household may list its adults first, which tells nothing that their released ages do not.
                rest = unexplained(values, tracing.candidate.select(tracing.group).rows(rows))
                findings = test(rest, float(rest.var()))
            yield from findings
            yield from [Finding(ascent(values, blocks, level), SORTED_IN_PART, text, (hidden,))] * is_root
    yield from () if tracing.is_free else _histories_in_place(orders)


def _tests(
    blocks: np.ndarray, alpha: float, text: str, name: str, is_root: bool, values: np.ndarray, full: float
) -> list[Finding]:
    """Among siblings, the trend is a share of what sorting them would give."""
    across = arrangements(values, blocks, full, alpha, text, name)
    return across if is_root else [Finding(sibling_trend(values, blocks, alpha), SORTED, text, (name,)), across[-1]]


def _histories_in_place(orders: Orders) -> Iterator[Finding]:
    """Marked tables whose rows stand as in the source, where that is more than a sort by their own values."""
    for name in (name for name in orders.tree.tables if name in orders.source.marked):
        real, shown = orders.source.tree[name].rows, orders.tree[name].rows
        if not real.num_columns or len(real) != len(shown):
            continue
        before, after = row_hashes(real), row_hashes(shown)
        shares = np.bincount(pd.factorize(before)[0]) / len(before)
        encoded = Encoder(real).encode(real)
        ties = np.unique(np.column_stack([sorted_blocks(encoded), pd.factorize(before)[0]]), axis=0)
        if -len(before) * shares @ np.log(shares) <= _FEWEST_NATS or len(ties) == ties[:, 0].max() + 1:
            continue
        for title, places in orders.own[name].items():
            if np.mean(before != after[np.argsort(places, kind="stable")]) < _ALL_IN_PLACE * (1 - shares @ shares):
                text = (
                    f"In the order of the {title}, its rows stand as in the source, where their order may be known. "
                    "Shuffle every table, and only then give it new keys."
                )
                yield Finding(Measure(1.0, 0.0), SORTED, text, (name,))
