"""The model of linked tables: `cart` for the root, and each child table given its ancestors.

A parent is drawn with its numbers of children. Each rule of safety counts units, and never rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError, note, warn
from popmask.marking.constraints import Constraints
from popmask.marking.linked.series import RareHashes, beside, count_title, in_order, titled
from popmask.marking.linked.tree import Linked, LinkedTable
from popmask.marking.structure.search import put
from popmask.methods.models.cart import MIN_LEAF
from popmask.methods.models.guided import GuidedCart
from popmask.methods.synthesis.linked.scales import Scale, extremes
from popmask.methods.synthesis.linked.siblings import Siblings
from popmask.methods.synthesis.linked.structure import find_structure, find_totals, heads_first
from popmask.tables.encode import Encoder
from popmask.tables.hashes import row_hashes
from popmask.tables.kinds import to_numbers
from popmask.tables.rare import Labels, without_rare_labels

LinkedSampler = Callable[[int, np.random.Generator], Linked]

FEWEST_UNITS = 10
_ROUNDS, _TRIAL_UNITS, _MOST_REJECTED = 10, 40, 0.5
_UNIT = "(unit)"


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
    for name in source.tables:
        if (count := len(np.unique(source.units(name)))) < FEWEST_UNITS:
            whose = "has only" if name == source.root else f"has rows for only {count} row(s) of '{source.root}'"
            raise InputError(
                f"'{name}' {whose}{f' {count} row(s)' * (name == source.root)}. A model needs {FEWEST_UNITS} units, "
                "however many rows each has, or it would give theirs away. Add units, or leave that table out."
            )
    return _Model(in_order(source), rng, min_leaf, constraints or Constraints(), rare)


@dataclass(frozen=True)
class _Drawn:
    """One table's rows, under their titles and with their numbers of children."""

    rows: pa.Table
    owners: np.ndarray
    given: pa.Table
    """The columns of each row's ancestors."""
    context: np.ndarray
    """For each row, its own features and its ancestors', and the means of the child tables that are drawn so far."""
    restored: Callable[[pa.Table], pa.Table] = beside
    """The same rows, once these columns have taken the place of the model's."""


class _Table:
    """The model of one table. `source` is the table as its children's models see it."""

    def __init__(
        self,
        linked: Linked,
        name: str,
        parent: "_Drawn | None",
        parents_sums: list[str],
        rng: np.random.Generator,
        min_leaf: int,
        constraints: Constraints,
        rare: Labels | None,
    ) -> None:
        table, units, self.totals = linked[name], linked.units(name), list(find_totals(linked, name, constraints))
        self.sums, self._hidden = [total.name for total in self.totals if total.part], parents_sums
        real = titled(linked, name).drop_columns([total.name for total in self.totals if not total.part])
        self._limits = {
            title: np.rint(extremes(to_numbers(real[title]), units))
            for title in map(count_title, linked.children(name))
        }
        real, self._time = self._within_limits(real), table.time and f"{name}.{table.time}"
        self._model: GuidedCart | Siblings | None = None
        self._encoder, self._scales, owners = Encoder(real), list[Scale](), table.owners
        self.rules, given, rows = [], self.given(parent, owners), real
        if real.num_columns:
            rows = without_rare_labels(real.append_column(_UNIT, pa.array(units)), rng, rare, _UNIT).drop_columns(_UNIT)
            self._structure = find_structure(
                real, rows, given, self.sums, self._time, owners, units, constraints, min_leaf
            )
            for finding in *self.totals, *self._structure.findings:
                note(str(finding))
            self._schema, self.rules, self._encoder = rows.schema, list(self._structure.rules), Encoder(rows)
            self._rare = RareHashes.of(self._hashes(rows), units)
            columns = zip(self._encoder.encode(rows).values.T, self._encoder.quantities, strict=True)
            self._scales = [Scale.of(values, units, not is_quantity) for values, is_quantity in columns]
            modelled = self._structure.table
            if parent is None:
                self._model = GuidedCart(modelled, rng, min_leaf)
            else:
                order = np.arange(len(table)) if self._time else heads_first(rows, owners)
                self._model = Siblings(modelled.take(order), self._time, parent.context, owners, units, min_leaf, rng)
        self.source = _Drawn(rows, owners, given, self._context(rows, parent, owners))

    def given(self, parent: _Drawn | None, owners: np.ndarray) -> pa.Table:
        """A parent's sums are left out, since they change once its children are drawn."""
        return beside(parent.rows.drop_columns(self._hidden), parent.given).take(owners) if parent else beside()

    def draw(self, parent: _Drawn | None, owners: np.ndarray, rng: np.random.Generator) -> _Drawn:
        """A row that breaks a rule is drawn again, as are copies of rare rows beyond those that chance gives."""
        given, seed, model = self.given(parent, owners), rng.integers(2**63), self._model
        if model is None or not len(owners):
            rows = self.source.rows.slice(0, 0)
            return _Drawn(rows, owners, given, self._context(rows, parent, owners), lambda _: rows)
        history = model.draw(parent.context, owners, rng) if parent and isinstance(model, Siblings) else None
        modelled = model(len(owners), rng) if isinstance(model, GuidedCart) else beside()
        for round_ in range(_ROUNDS + 1):
            modelled = model.table(history) if history and isinstance(model, Siblings) else modelled
            rows = self._restored(modelled, given, seed)
            again = np.flatnonzero(self.broken(rows, given).any(axis=0) | self._is_excess(rows, rng))
            if not len(again) or round_ == _ROUNDS:
                break
            if isinstance(model, GuidedCart):
                taken = np.arange(len(owners))
                taken[again] = len(owners) + np.arange(len(again))
                modelled = pa.concat_tables([modelled, model(len(again), rng)]).take(taken)
            elif history:
                model.draw_again(history, again, rng)

        def restored(sums: pa.Table) -> pa.Table:
            anew = self._restored(_with(modelled, sums), given, seed)
            return _with(anew, beside(sums, rows.select(list(self._limits))))

        return _Drawn(rows, owners, given, self._context(rows, parent, owners), restored)

    def broken(self, rows: pa.Table, given: pa.Table) -> np.ndarray:
        """Rules by rows."""
        found = [rule.broken(beside(rows, given)) for rule in self.rules if len(rows)]
        return np.array(found, dtype=bool).reshape(len(self.rules), len(rows))

    def finished(self, rows: pa.Table, rng: np.random.Generator) -> pa.Table:
        for step in self._structure.finishes if len(rows) else ():
            rows = step(rows, rng)
        return rows

    def _restored(self, modelled: pa.Table, given: pa.Table, seed: int) -> pa.Table:
        table, rng = beside(modelled, given), np.random.default_rng(seed)
        for step in self._structure.restores:
            table = step(table, rng)
        return self._within_limits(pa.table([table[name] for name in self._schema.names], self._schema))

    def _within_limits(self, rows: pa.Table) -> pa.Table:
        """With no more and no fewer children than three units reach."""
        counts = {title: np.clip(np.nan_to_num(to_numbers(rows[title])), *ends) for title, ends in self._limits.items()}
        return _with(rows, pa.table({title: values.astype(np.int64) for title, values in counts.items()}))

    def _hashes(self, rows: pa.Table) -> np.ndarray:
        return row_hashes(rows.drop_columns([name for name in (self._time, *self._limits) if name]))

    def _is_excess(self, rows: pa.Table, rng: np.random.Generator) -> np.ndarray:
        """Only the excess: with no copy at all, a gap in the rows would show who is in the source."""
        copies, usual = (
            np.flatnonzero(self._rare.matched_by(self._hashes(rows))),
            self._rare.by_chance.mean() * len(rows),
        )
        return np.isin(np.arange(len(rows)), rng.permutation(copies)[int(np.ceil(usual + np.sqrt(usual))) :])

    def _context(self, rows: pa.Table, parent: _Drawn | None, owners: np.ndarray) -> np.ndarray:
        columns = self._encoder.encode(rows).values.T if self._scales else []
        own = [scale.features(values) for scale, values in zip(self._scales, columns, strict=True)]
        return np.hstack([*own, parent.context[owners] if parent and self._limits else np.empty((len(owners), 0))])


class _Model:
    def __init__(
        self, source: Linked, rng: np.random.Generator, min_leaf: int, constraints: Constraints, rare: Labels | None
    ) -> None:
        self._shape, self._tables, real = source.take(np.arange(0)), dict[str, _Table](), dict[str, _Drawn]()
        for name, table in source.tables.items():
            parent, sums = (real[table.parent], self._tables[table.parent].sums) if table.parent else (None, [])
            self._tables[name] = _Table(source, name, parent, sums, rng, min_leaf, constraints, rare)
            self._enter(real, name, self._tables[name].source)

    def __call__(self, units: int, rng: np.random.Generator) -> Linked:
        """A unit that still breaks a rule gives way to another. A rule that most break is let go, with a warning."""
        has_rules = any(table.rules for table in self._tables.values())
        size = max(units, _TRIAL_UNITS * has_rules)
        drawn, broken = self._draw(size, rng)
        kept, is_rejected = [], np.zeros(size, dtype=bool)
        for rule in sorted(broken, key=lambda rule: broken[rule].sum()):
            if (is_rejected | broken[rule]).mean() <= _MOST_REJECTED:
                kept.append(rule)
                is_rejected |= broken[rule]
            else:
                warn(
                    f"{rule[1]} is broken in about {broken[rule].mean():.0%} of units: this model misses it too often."
                )
        drawn = drawn.take(np.flatnonzero(~is_rejected)[:units])
        while lacking := units - len(drawn[drawn.root]):
            more, broken = self._draw(2 * lacking + 1, rng)
            sound = np.flatnonzero(~np.any([broken[rule] for rule in kept], axis=0))
            drawn = _stacked(drawn, more.take(sound[:lacking]))
        tables = {}
        for name, shape in self._shape.tables.items():
            rows = self._tables[name].finished(drawn[name].rows, rng)
            columns = [rows[f"{name}.{column}"] for column in shape.rows.column_names]
            fields = [field.with_type(column.type) for field, column in zip(shape.rows.schema, columns, strict=True)]
            tables[name] = replace(shape, rows=pa.table(columns, pa.schema(fields)), owners=drawn[name].owners)
        return Linked(tables).in_random_order(rng)

    def _draw(self, units: int, rng: np.random.Generator) -> tuple[Linked, dict[tuple[str, str, int], np.ndarray]]:
        """Units with titled columns, and for each rule which of them break it."""
        drawn: dict[str, _Drawn] = {}
        for name, model in self._tables.items():
            parent, owners = drawn.get(self._shape[name].parent or ""), np.zeros(units, np.int64)
            if parent:
                owners = np.repeat(np.arange(len(parent.owners)), parent.rows[count_title(name)].to_numpy())
            self._enter(drawn, name, model.draw(parent, owners, rng))
        whole: dict[str, pa.Table] = {}
        for name, model in reversed(self._tables.items()):
            table, totals = drawn[name], {}
            for total in model.totals:
                values = total.values(whole[total.child], drawn[total.child].owners, len(table.owners))
                totals[total.name] = total.decoder(values)
            if model.sums:
                drawn[name] = replace(table, rows=table.restored(pa.table(totals).select(model.sums)))
            whole[name] = _with(drawn[name].rows, pa.table(totals))
        linked = Linked({n: LinkedTable(whole[n], drawn[n].owners, self._shape[n].parent) for n in self._tables})
        broken = {}
        for name, model in self._tables.items():
            given = model.given(drawn.get(linked[name].parent or ""), drawn[name].owners)
            drawn[name] = replace(drawn[name], given=given)
            for number, (rule, rows) in enumerate(zip(model.rules, model.broken(drawn[name].rows, given), strict=True)):
                broken[name, rule.key, number] = np.isin(np.arange(units), linked.units(name)[rows])
        return linked, broken

    def _enter(self, drawn: dict[str, _Drawn], name: str, table: _Drawn) -> None:
        """Add a table, and tell its parent of it, so that the parent's other child tables can depend on it."""
        drawn[name], parent = table, self._shape[name].parent
        if parent and name != self._shape.children(parent)[-1]:
            size = len(drawn[parent].owners)
            means = np.zeros((size, table.context.shape[1]), np.float32)
            np.add.at(means, table.owners, table.context)
            means /= np.maximum(np.bincount(table.owners, minlength=size), 1)[:, None]
            drawn[parent] = replace(drawn[parent], context=np.hstack([drawn[parent].context, means]))


def _with(table: pa.Table, columns: pa.Table) -> pa.Table:
    for field in columns.schema:
        table = put(table, field, columns[field.name])
    return table


def _stacked(first: Linked, second: Linked) -> Linked:
    tables = {}
    for name, table in first.tables.items():
        owners = np.append(table.owners, second[name].owners + (len(first[table.parent]) if table.parent else 0))
        tables[name] = replace(table, rows=pa.concat_tables([table.rows, second[name].rows]), owners=owners)
    return Linked(tables)
