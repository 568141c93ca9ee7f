"""The gate for linked tables: the usual checks on their join, and those on their keys, rows and orders."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError, quoted
from popmask.evaluation.figures import Evaluation
from popmask.gate import policy
from popmask.gate.checks import Checks
from popmask.gate.comparison import Comparison, Step
from popmask.gate.expectations import run_gate
from popmask.gate.linked.order import Orders, Places, check_order
from popmask.gate.linked.screening import in_own_words
from popmask.gate.reference import Reference
from popmask.gate.verdict import Check, Status, Verdict
from popmask.marking.linked.keys import spelt_keys
from popmask.marking.linked.source import LinkedSource
from popmask.marking.linked.tree import Linked
from popmask.tables.hashes import combined, row_hashes
from popmask.tables.kinds import plain, to_numbers

_IN_STEP = 0.99


def judge(
    source: LinkedSource,
    reference: Reference,
    tables: Mapping[str, pa.Table],
    checks: Checks,
    steps: Sequence[Step] = (),
    labels: Mapping[str, Places] | None = None,
    evaluation: Evaluation | None = None,
) -> Verdict:
    """`checks` are those that the joined table owes. `labels` come with a table's rows, as a frame's index does."""
    try:
        tables = source.conformed(tables)
    except InputError as error:
        return Verdict.of([Check(name="schema", status=Status.FAILED, summary=str(error))])
    try:
        tree = source.tree_of(tables)
    except InputError as error:
        return Verdict.of([Check(name="links", status=Status.FAILED, summary=f"In the release: {error}")])
    owed, places = dict(checks), None
    owed["keys"] = partial(_check_keys, source, tables, tree)
    if reference.marking:
        orders = Orders(source, tables, tree, labels or {})
        places = orders.labels(reference.streams.generator("gate", "places"))
        owed |= {"order": partial(check_order, orders), "tables": partial(_check_tables, source, tree)}
    verdict = run_gate(Comparison(reference, source.joined(tree), evaluation=evaluation, labels=places), owed, steps)
    links = Check(name="links", status=Status.PASSED, summary="Every key is unique, and every row has its parent.")
    return Verdict.of([*(in_own_words(check, source) for check in verdict.all_checks), links])


def _check_keys(source: LinkedSource, tables: Mapping[str, pa.Table], tree: Linked, _: Comparison) -> Check:
    faults, records = {}, [dict(_records(source, side)) for side in (source.tree, tree)]
    for name, link in source.keys.items():
        if link.key not in tables[name].column_names:
            continue
        real, new = (plain(side[name][link.key]) for side in (source.tables, tables))
        count = pc.sum(pc.is_in(spelt_keys(new), spelt_keys(real))).as_py()
        if count:
            faults[f"{name}.{link.key}"] = f"holds {count:,} real key(s)"
        elif name not in source.marked and _are_in_step([real, new], [hashes[name] for hashes in records]):
            faults[f"{name}.{link.key}"] = "runs in step with the real keys, which can be worked out from it"
    found = "; ".join(f"'{title}' {fault}" for title, fault in faults.items())
    return Check(
        name="keys",
        status=policy.status_of(failed=bool(faults)),
        summary=f"{found}. Shuffle each table, and then give it new keys." if faults else "No key is real.",
        columns=tuple(faults),
    )


def _are_in_step(keys: Sequence[pa.ChunkedArray], records: Sequence[np.ndarray]) -> bool:
    """Whether the records that can be told apart have the same order by their real keys and by their new ones."""
    sides = [pd.Series(to_numbers(pc.rank(own)), hashes) for own, hashes in zip(keys, records, strict=True)]
    ranks = pd.concat([side[~side.index.duplicated(keep=False)] for side in sides], axis="columns", join="inner")
    return len(ranks) >= policy.FEWEST_ROWS_TO_COMPARE and abs(np.corrcoef(ranks.to_numpy().T)[0, 1]) > _IN_STEP


def _check_tables(source: LinkedSource, tree: Linked, comparison: Comparison) -> Check:
    """A weighted swap gives some histories to several parents and some to none, so those need only be real."""
    changed = []
    for (name, before), (_, after) in zip(_records(source, source.tree), _records(source, tree), strict=True):
        is_drawn = source.weight and name in source.marked
        if not (np.isin(after, before).all() if is_drawn else np.array_equal(np.sort(before), np.sort(after))):
            changed.append(name)
    return Check(
        name="tables",
        status=policy.status_of(failed=bool(changed)),
        summary=f"Rows of {quoted(changed)} were lost, added, changed, or parted from their parent or siblings."
        if changed
        else "Every table has the source's rows, with only the marked values moved.",
        columns=tuple(changed),
    )


def _records(source: LinkedSource, tree: Linked) -> Iterator[tuple[str, np.ndarray]]:
    """Hashes of what a swap keeps: each row's free values with its free descendants, and each marked history."""
    hashes: dict[str, np.ndarray] = {}
    for name, table in reversed(list(tree.tables.items())):
        is_marked = name in source.marked
        kept = [column for column in table.rows.column_names if (f"{name}.{column}" in source.marked) == is_marked]
        parts = [np.ones(len(table), np.uint64), *[row_hashes(table.rows.select(kept))] * bool(kept)]
        for child in tree.children(name):
            np.add.at(history := np.zeros(len(table), np.uint64), tree[child].owners, hashes[child])
            if (child in source.marked) == is_marked:
                parts.append(history)
            else:
                yield child, history
        hashes[name] = combined(parts, len(table))
        yield from [(name, hashes[name])] * (not is_marked)
