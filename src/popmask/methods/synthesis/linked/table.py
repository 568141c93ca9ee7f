"""The model of one of some linked tables: `cart` for the root, and `Siblings` for a child, inside its structure."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from popmask.core.errors import note
from popmask.marking.constraints import Constraints, Rule
from popmask.marking.linked.series import RareHashes, beside, count_title, titled
from popmask.marking.linked.tree import Linked
from popmask.marking.structure.search import put
from popmask.methods.models.guided import GuidedCart
from popmask.methods.synthesis.linked.scales import UNITS_IN_A_LEAF, Scale, extremes
from popmask.methods.synthesis.linked.siblings import Siblings
from popmask.methods.synthesis.linked.structure import find_structure, find_totals, heads_first
from popmask.tables.encode import Encoder
from popmask.tables.hashes import row_hashes
from popmask.tables.kinds import to_numbers
from popmask.tables.rare import Labels, without_rare_labels

_ROUNDS = 10
_UNIT = "(unit)"


@dataclass(frozen=True)
class Rows:
    """One table's rows, real or drawn, with what its children's models are given."""

    table: pa.Table
    """The columns under their titles, and the numbers of children."""
    owners: np.ndarray
    given: pa.Table
    """The columns of each row's ancestors."""
    context: np.ndarray
    """The features of each row and its ancestors, and the means of those of its children that are drawn so far."""
    with_sums: Callable[[pa.Table], pa.Table] | None = None
    """The table again, with these columns in place of the model's, and whatever is computed from them."""


class TableModel:
    def __init__(
        self,
        linked: Linked,
        name: str,
        parent: Rows | None,
        parents_sums: list[str],
        rng: np.random.Generator,
        min_leaf: int,
        constraints: Constraints,
        rare: Labels | None,
    ) -> None:
        time, owners, units = linked[name].time, linked[name].owners, linked.units(name)
        self.totals, self._parents_sums = list(find_totals(linked, name, constraints)), parents_sums
        self.sums, self.rules = [total.name for total in self.totals if total.part], list[Rule]()
        self._limits = {count_title(child): _limits(linked.counts(child), units) for child in linked.children(name)}
        self._time, self._scales = time and f"{name}.{time}", list[Scale]()
        self._model: GuidedCart | Siblings | None = None
        counting = [total.name for total in self.totals if not total.part]
        real = rows = self._within_limits(titled(linked, name).drop_columns(counting))
        given = self.given(parent, owners)
        if real.num_columns:
            rows = without_rare_labels(real.append_column(_UNIT, pa.array(units)), rng, rare, _UNIT).drop_columns(_UNIT)
            found = find_structure(real, rows, given, self.sums, self._time, owners, units, constraints, min_leaf)
            for finding in *self.totals, *found.findings:
                note(str(finding))
            self._structure, self.rules, self._encoder = found, list(found.rules), Encoder(rows)
            self._rare = RareHashes.of(self._hashes(rows), units)
            columns = zip(self._encoder.encode(rows).values.T, self._encoder.quantities, strict=True)
            self._scales = [Scale.of(values, units, not is_quantity) for values, is_quantity in columns]
            if parent is None:
                self._model = GuidedCart(found.table, rng, min_leaf)
            else:
                modelled = found.table if time else found.table.take(heads_first(rows, owners))
                self._model = Siblings(modelled, self._time, parent.context, owners, units, min_leaf, rng)
        self.real, self._schema = Rows(rows, owners, given, self._context(rows, parent, owners)), rows.schema

    def given(self, parent: Rows | None, owners: np.ndarray) -> pa.Table:
        """The ancestors' columns. Their sums are left out, since those change once the children are drawn."""
        return beside(parent.table.drop_columns(self._parents_sums), parent.given).take(owners) if parent else beside()

    def draw(self, parent: Rows | None, owners: np.ndarray, rng: np.random.Generator) -> Rows:
        """A row that breaks a rule is drawn again, as are copies of rare rows beyond those that chance gives."""
        given, seed = self.given(parent, owners), int(rng.integers(2**63))
        if self._model is None or not len(owners):
            rows = self.real.table.slice(0, 0)
            return Rows(rows, owners, given, self._context(rows, parent, owners))
        modelled, draw_again = _drawn(self._model, parent, owners, rng)
        rows = self._restored(modelled, given, seed)
        for _ in range(_ROUNDS):
            again = np.flatnonzero(self.broken(rows, given).any(axis=0) | self._is_excess(rows, rng))
            if not len(again):
                break
            modelled = draw_again(modelled, again)
            rows = self._restored(modelled, given, seed)

        def with_sums(sums: pa.Table) -> pa.Table:
            anew = self._restored(with_columns(modelled, sums), given, seed)
            return with_columns(anew, beside(sums, rows.select(list(self._limits))))

        return Rows(rows, owners, given, self._context(rows, parent, owners), with_sums if self.sums else None)

    def broken(self, rows: pa.Table, given: pa.Table) -> np.ndarray:
        """Rules by rows."""
        found = [rule.broken(beside(rows, given)) for rule in self.rules if len(rows)]
        return np.array(found, dtype=bool).reshape(len(self.rules), len(rows))

    def finished(self, rows: pa.Table, rng: np.random.Generator) -> pa.Table:
        for step in self._structure.finishes if self._model and len(rows) else ():
            rows = step(rows, rng)
        return rows

    def _restored(self, modelled: pa.Table, given: pa.Table, seed: int) -> pa.Table:
        """With one seed, a row that is not replaced mostly comes back the same."""
        table, rng = beside(modelled, given), np.random.default_rng(seed)
        for step in self._structure.restores:
            table = step(table, rng)
        return self._within_limits(pa.table([table[name] for name in self._schema.names], self._schema))

    def _within_limits(self, rows: pa.Table) -> pa.Table:
        counts = {title: np.clip(np.nan_to_num(to_numbers(rows[title])), *ends) for title, ends in self._limits.items()}
        return with_columns(rows, pa.table({title: values.astype(np.int64) for title, values in counts.items()}))

    def _hashes(self, rows: pa.Table) -> np.ndarray:
        return row_hashes(rows.drop_columns([name for name in (self._time, *self._limits) if name]))

    def _is_excess(self, rows: pa.Table, rng: np.random.Generator) -> np.ndarray:
        """Only the excess: with no copy at all, a gap in the rows would show who is in the source."""
        copies = np.flatnonzero(self._rare.matched_by(self._hashes(rows)))
        usual = self._rare.by_chance.mean() * len(rows)
        return np.isin(np.arange(len(rows)), rng.permutation(copies)[int(np.ceil(usual + np.sqrt(usual))) :])

    def _context(self, rows: pa.Table, parent: Rows | None, owners: np.ndarray) -> np.ndarray:
        columns = self._encoder.encode(rows).values.T if self._scales else np.empty((0, 0))
        own = [scale.features(values) for scale, values in zip(self._scales, columns, strict=True)]
        inherited = parent.context[owners] if parent and self._limits else np.empty((len(owners), 0), np.float32)
        return np.hstack([*own, inherited])


def _drawn(
    model: GuidedCart | Siblings, parent: Rows | None, owners: np.ndarray, rng: np.random.Generator
) -> tuple[pa.Table, Callable[[pa.Table, np.ndarray], pa.Table]]:
    """The model's rows, and a function that replaces some of them."""
    if isinstance(model, Siblings):
        history = model.draw(parent.context if parent else np.empty((1, 0)), owners, rng)
        return model.table(history), lambda _, rows: model.table(model.draw_again(history, rows, rng))

    def replaced(table: pa.Table, rows: np.ndarray) -> pa.Table:
        taken = np.arange(len(table))
        taken[rows] = len(table) + np.arange(len(rows))
        return pa.concat_tables([table, model(len(rows), rng)]).take(taken)

    return model(len(owners), rng), replaced


def _limits(counts: np.ndarray, units: np.ndarray) -> tuple[int, int]:
    """The fewest and the most children that may be drawn. Second children need enough units for a model too."""
    low, high = np.rint(extremes(1.0 * counts, units)).astype(np.int64)
    return low, high if len(np.unique(units[counts > 1])) >= UNITS_IN_A_LEAF else min(high, 1)


def with_columns(table: pa.Table, columns: pa.Table) -> pa.Table:
    for field in columns.schema:
        table = put(table, field, columns[field.name])
    return table
