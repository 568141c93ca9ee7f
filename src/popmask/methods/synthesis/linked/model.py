"""The model of linked tables. A parent is drawn with its numbers of children, and they are drawn given it.

Each rule of safety counts units, and never rows.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError, require_columns, warn
from popmask.marking.constraints import Constraints
from popmask.marking.linked.series import count_title, in_order, titled
from popmask.marking.linked.tree import Linked, LinkedTable
from popmask.methods.base import LinkedSampler
from popmask.methods.models.cart import MIN_LEAF
from popmask.methods.synthesis.linked.table import Rows, TableModel, with_columns
from popmask.tables.rare import Labels

FEWEST_UNITS = 10
_TRIAL_UNITS, _MOST_REJECTED = 40, 0.5


def fit_linked(
    source: Linked,
    rng: np.random.Generator,
    min_leaf: int = MIN_LEAF,
    constraints: Constraints | None = None,
    rare: Labels | None = None,
) -> LinkedSampler:
    """A function that draws so many units, in random order. Of the constraints, `discover` and `ignore` apply.

    The `rare` labels, by `TABLE.COLUMN`, are left out however many units have them.
    """
    constraints = Constraints() if constraints is None else constraints
    titles = [title for name in source.tables for title in (*titled(source, name).column_names, count_title(name))]
    for kind, ignored in constraints.ignore.items():
        require_columns(ignored, titles, f"constraints.ignore.{kind}")
    for name in source.tables:
        count = len(np.unique(source.units(name)))
        if count < FEWEST_UNITS:
            raise InputError(
                f"'{name}' has rows of only {count} unit(s), each a row of '{source.root}'. A model needs "
                f"{FEWEST_UNITS}, however many rows each has, or it would give theirs away. "
                + ("Add units." if name == source.root else "Leave that table out.")
            )
    source, models, real = in_order(source), dict[str, TableModel](), dict[str, Rows]()
    for name, table in source.tables.items():
        parent, sums = (real[table.parent], models[table.parent].sums) if table.parent else (None, [])
        models[name] = TableModel(source, name, parent, sums, rng, min_leaf, constraints, rare)
        _enter(real, source, name, models[name].real)
    return _Sampler(source.take(np.arange(0)), models)


class _Sampler:
    def __init__(self, shape: Linked, models: dict[str, TableModel]) -> None:
        self._shape, self._models = shape, models
        self._rules = [rule.key for model in models.values() for rule in model.rules]

    def __call__(self, units: int, rng: np.random.Generator) -> Linked:
        """A unit that still breaks a rule gives way to another."""
        drawn, broken = self._draw(max(units, _TRIAL_UNITS * bool(self._rules)), rng)
        kept = self._affordable(broken)
        drawn = drawn.take(np.flatnonzero(~broken[kept].any(axis=0))[:units])
        while len(drawn[drawn.root]) < units:
            lacking = units - len(drawn[drawn.root])
            more, broken = self._draw(2 * lacking + 1, rng)
            drawn = _stacked(drawn, more.take(np.flatnonzero(~broken[kept].any(axis=0))[:lacking]))
        tables = {}
        for name, shape in self._shape.tables.items():
            rows = self._models[name].finished(drawn[name].rows, rng)
            columns = [rows[f"{name}.{column}"] for column in shape.rows.column_names]
            fields = [field.with_type(column.type) for field, column in zip(shape.rows.schema, columns, strict=True)]
            tables[name] = replace(shape, rows=pa.table(columns, pa.schema(fields)), owners=drawn[name].owners)
        return Linked(tables).in_random_order(rng)

    def _affordable(self, broken: np.ndarray) -> list[int]:
        """The rules, less those that would reject so many units as to distort the rest."""
        kept: list[int] = []
        for at in np.argsort(broken.sum(axis=1)):
            if broken[[*kept, at]].any(axis=0).mean() <= _MOST_REJECTED:
                kept.append(at)
            else:
                warn(f"{self._rules[at]} is broken in about {broken[at].mean():.0%} of units, and is let go.")
        return kept

    def _draw(self, units: int, rng: np.random.Generator) -> tuple[Linked, np.ndarray]:
        """Units with titled columns, and for each rule which of them break it."""
        drawn, tables, broken = dict[str, Rows](), dict[str, LinkedTable](), list[np.ndarray]()
        for name, model in self._models.items():
            parent, owners = drawn.get(self._shape[name].parent or ""), np.zeros(units, np.int64)
            if parent:
                owners = np.repeat(np.arange(len(parent.owners)), parent.table[count_title(name)].to_numpy())
            _enter(drawn, self._shape, name, model.draw(parent, owners, rng))
        for name, model in reversed(self._models.items()):
            rows = drawn[name]
            totals = pa.table({t.name: t.decoder(t.values(tables[t.child], len(rows.owners))) for t in model.totals})
            if rows.with_sums:
                drawn[name] = rows = replace(rows, table=rows.with_sums(totals.select(model.sums)))
            tables[name] = LinkedTable(with_columns(rows.table, totals), rows.owners, self._shape[name].parent)
        linked = Linked({name: tables[name] for name in self._models})
        for name, model in self._models.items():
            drawn[name] = replace(
                drawn[name], given=model.given(drawn.get(linked[name].parent or ""), drawn[name].owners)
            )
            for is_broken in model.broken(drawn[name].table, drawn[name].given):
                broken.append(np.isin(np.arange(units), linked.units(name)[is_broken]))
        return linked, np.array(broken, dtype=bool).reshape(len(broken), units)


def _enter(tables: dict[str, Rows], shape: Linked, name: str, rows: Rows) -> None:
    """Add a table, and give its parent its means, so that the parent's later child tables can depend on it."""
    tables[name], parent = rows, shape[name].parent
    if parent and name != shape.children(parent)[-1]:
        means = np.zeros((len(tables[parent].owners), rows.context.shape[1]), np.float32)
        np.add.at(means, rows.owners, rows.context / np.bincount(rows.owners)[rows.owners, None])
        tables[parent] = replace(tables[parent], context=np.hstack([tables[parent].context, means]))


def _stacked(first: Linked, second: Linked) -> Linked:
    tables = {}
    for name, table in first.tables.items():
        owners = np.append(table.owners, second[name].owners + (len(first[table.parent]) if table.parent else 0))
        tables[name] = replace(table, rows=pa.concat_tables([table.rows, second[name].rows]), owners=owners)
    return Linked(tables)
