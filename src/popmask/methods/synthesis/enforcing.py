"""Making a model's rows meet constraints, and keeping it from repeating unique source records too often."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError, quoted, warn
from popmask.marking.constraints import BoundConstraints, Derived, Rule
from popmask.marking.households import renumbered, runs_of
from popmask.marking.pairing import first_rows
from popmask.marking.structure.discovery import Structure
from popmask.marking.structure.search import Restore, followed_by, put
from popmask.tables.encode import combination_codes
from popmask.tables.hashes import are_among, row_hashes
from popmask.tables.kinds import as_category
from popmask.tables.rare import FEWEST_RECORDS

Draw = Callable[[int, np.random.Generator], pa.Table]

_FIRST_ROWS, _BATCH_ROWS = 2000, 200_000
_SPARE_ROWS, _TRIES_A_ROW = 2_000_000, 20
_ROUNDS = 5
_MOST_REJECTED = 0.5


def constrained(
    fit: Callable[[pa.Table], Draw],
    structure: Structure,
    schema: pa.Schema,
    constraints: BoundConstraints,
    unit: str | None,
    rng: np.random.Generator,
) -> Draw:
    """Fit a model whose rows have the structure and meet the constraints.

    The model sees no derived column, and one column for each combination that has its columns to itself.
    """
    source = structure.table
    if not (constraints.rules or structure.restores or structure.rules):
        return fit(source)
    taken = {column.name for column in constraints.derived}
    reduced, lookups = source.drop_columns(list(taken)), []
    for group in constraints.combinations if unit is None else ():
        if taken.isdisjoint(group):
            taken.update(group)
            codes = combination_codes(source.select(group).columns)
            lookups.append(source.select(group).take(first_rows(codes)))
            codes = _common(codes, group)
            reduced = reduced.drop_columns(group).append_column(as_category(pa.field(group[0], pa.int64())), [codes])
    steps: list[Restore] = [*(partial(_looked_up, lookup) for lookup in lookups), *structure.restores]
    draw = partial(followed_by, fit(reduced), [*steps, partial(_completed, constraints.derived, schema)])
    rules = [*constraints.rules, *_affordable(structure.rules, draw, rng)]
    return rejecting(draw, rules, unit) if rules else draw


def _affordable(rules: Sequence[Rule], draw: Draw, rng: np.random.Generator) -> list[Rule]:
    """The found rules, less those that would reject so many rows as to distort the rest. No one asked for them."""
    if not rules:
        return []
    trial = draw(_FIRST_ROWS, rng)
    kept, is_rejected = [], np.zeros(trial.num_rows, dtype=bool)
    for rule, broken in sorted(((rule, rule.broken(trial)) for rule in rules), key=lambda entry: entry[1].sum()):
        if (is_rejected | broken).mean() <= _MOST_REJECTED:
            kept.append(rule)
            is_rejected |= broken
        else:
            warn(f"{rule.key} is broken in about {broken.mean():.0%} of rows: this model misses it too often.")
    return kept


def rejecting(draw: Draw, rules: list[Rule], unit: str | None) -> Draw:
    """Rejection sampling of whole units that break no rule. It gives up as soon as its tries cannot be enough."""

    def draw_until_enough(rows: int, rng: np.random.Generator) -> pa.Table:
        parts, units, failures = list[pa.Table](), list[np.ndarray](), np.zeros(len(rules))
        kept = tried = 0
        while kept < rows:
            hopeful_share = (kept + 3 * np.sqrt(kept) + 5) / max(tried, 1)
            if hopeful_share * (_SPARE_ROWS + _TRIES_A_ROW * rows) < rows:
                raise InputError(
                    f"{rules[failures.argmax()].key} cannot be met: {kept:,} of {tried:,} drawn rows would do. "
                    "Loosen it, or ask for fewer rows."
                )
            needed = 1.1 * (rows - kept) * (tried + 1) / (kept + 1)
            part = draw(int(np.clip(needed, _FIRST_ROWS, _BATCH_ROWS)), rng)
            broken, part_units = np.array([rule.broken(part) for rule in rules]), runs_of(part, unit)
            is_kept = np.bincount(part_units, broken.any(axis=0))[part_units] == 0
            parts.append(part.filter(is_kept))
            units.append(part_units[is_kept] + tried)
            kept, tried, failures = kept + is_kept.sum(), tried + part.num_rows, failures + broken.sum(axis=1)
        every = np.concatenate(units)
        every = every[: np.searchsorted(every, every[rows - 1], "right")]
        table = pa.concat_tables(parts).slice(0, len(every))
        return renumbered(table, unit, every) if unit else table

    return draw_until_enough


def _common(codes: np.ndarray, group: list[str]) -> np.ndarray:
    """The codes, with each rare combination replaced by the nearest common one in sorted order."""
    common = np.flatnonzero(np.bincount(codes) >= FEWEST_RECORDS)
    if not len(common):
        raise InputError(
            f"constraints.combinations: no three rows share their {quoted(group)}, so each would be copied. "
            "Leave that entry out."
        )
    return np.asarray(common[np.searchsorted((common[1:] + common[:-1]) / 2, codes)])


def _looked_up(lookup: pa.Table, drawn: pa.Table, rng: np.random.Generator) -> pa.Table:
    found = lookup.take(drawn[lookup.column_names[0]])
    for field in found.schema:
        drawn = put(drawn, field, found[field.name])
    return drawn


def _completed(derived: list[Derived], schema: pa.Schema, drawn: pa.Table, rng: np.random.Generator) -> pa.Table:
    columns = dict(zip(drawn.column_names, drawn.columns, strict=True))
    for column in derived:
        columns[column.name] = pa.chunked_array([column.decoder(column.values(pa.table(columns)))])
    return pa.table([columns[name] for name in schema.names], schema)


def without_excess_replicas(draw: Draw, source: pa.Table) -> Draw:
    """A draw that repeats unique source records no more often than fresh ones would.

    Only the excess is drawn again. With none left at all, a gap in the rows would show who is in the source.
    """
    hashes, counts = np.unique(row_hashes(source), return_counts=True)
    uniques = hashes[counts == 1]
    # By Good and Turing, this is how often a fresh record would match a unique one.
    rate = 2 * np.count_nonzero(counts == 2) / source.num_rows

    def draw_again(rows: int, rng: np.random.Generator) -> pa.Table:
        table = draw(rows, rng)
        for _ in range(_ROUNDS):
            replicas = np.flatnonzero(are_among(row_hashes(table), uniques))
            excess = len(replicas) - int(np.ceil(rate * rows + np.sqrt(rate * rows)))
            if excess <= 0:
                break
            taken = np.arange(rows)
            taken[rng.choice(replicas, excess, replace=False)] = rows + np.arange(excess)
            table = pa.concat_tables([table, draw(excess, rng)]).take(taken)
        return table

    return draw_again
