"""Synthesis from a log-linear model, fitted by iterative proportional fitting (Deming and Stephan, 1940)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod
from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import Field

from popmask.core.errors import InputError, require_columns
from popmask.methods.base import Inputs, Sampler
from popmask.methods.models.binned import into_variables, most_related
from popmask.methods.synthesis.base import Synthesizer
from popmask.methods.synthesis.enforcing import without_excess_replicas
from popmask.tables.names import all_spelt_as

_BLOCK_CELLS, _MOST_CELLS = 100_000, 2_000_000
_LEVELS_OF_A_CATEGORY = 50
_SWEEPS, _TOLERANCE = 40, 1e-4
# Spread over the whole table, so that values which the source never had together can still be followed by others.
_PRIOR_ROWS = 0.01

Margin = tuple[int, ...]


@dataclass(frozen=True)
class _Block:
    """A fitted table, from which some variables are drawn given the others."""

    given: list[int]
    drawn: list[int]
    table: np.ndarray

    def draw(self, levels: dict[int, np.ndarray], rows: int, rng: np.random.Generator) -> dict[int, np.ndarray]:
        shape = self.table.shape
        table = self.table.reshape(prod(shape[: len(self.given)]), -1)
        line = np.ravel_multi_index([levels[at] for at in self.given], shape[: len(self.given)]) if self.given else 0
        # Each line spans one unit of this scale.
        ends = np.cumsum(table / table.sum(axis=1, keepdims=True))
        cells = np.searchsorted(ends, line + rng.random(rows), "right") - line * table.shape[1]
        found = np.unravel_index(cells.clip(0, table.shape[1] - 1), shape[len(self.given) :])
        return dict(zip(self.drawn, found, strict=True))


class LogLinear:
    def __init__(self, table: pa.Table, bins: int, margins: Sequence[Margin] | None) -> None:
        """By default every two-way margin is fitted, as far as the tables stay small."""
        self._schema, self._variables = table.schema, into_variables(table)
        self._levels = [var.levels(_LEVELS_OF_A_CATEGORY if var.nominal else bins) for var in self._variables]
        self._blocks = self._by_pairs() if margins is None else self._by_margins(margins)

    def __call__(self, rows: int, rng: np.random.Generator) -> pa.Table:
        drawn: dict[int, np.ndarray] = {}
        for block in self._blocks:
            drawn |= block.draw(drawn, rows, rng)
        cells = [levels.cells(drawn[at], rng.random(rows)) for at, levels in enumerate(self._levels)]
        return pa.table([var.column(c, rng) for var, c in zip(self._variables, cells, strict=True)], self._schema)

    def _by_pairs(self) -> list[_Block]:
        """One table of as many variables as fit. Each further one is drawn given those most related to it."""
        links = most_related(self._variables, len(self._variables))
        first = self._as_many_as_fit([position for position, _ in links])
        parts = [
            ([], first),
            *((self._as_many_as_fit([at, *earlier])[1:], [at]) for at, earlier in links[len(first) :]),
        ]
        return [self._block(given, drawn, list(combinations(given + drawn, 2))) for given, drawn in parts]

    def _by_margins(self, margins: Sequence[Margin]) -> list[_Block]:
        """One table for each set of variables that the margins connect."""
        connected = [{position} for position in range(len(self._variables))]
        for margin in margins:
            joined = [part for part in connected if not part.isdisjoint(margin)]
            connected = [*(part for part in connected if part not in joined), set().union(*joined)]
        if (cells := max(self._cells_of(list(part)) for part in connected)) > _MOST_CELLS:
            raise InputError(
                f"loglinear: the margins join columns into a table of {cells:,} cells, and the limit is "
                f"{_MOST_CELLS:,}. Name fewer, lower bins, or leave margins out."
            )
        return [self._block([], sorted(part), [term for term in margins if term[0] in part]) for part in connected]

    def _as_many_as_fit(self, positions: list[int]) -> list[int]:
        count = sum(self._cells_of(positions[:end]) <= _BLOCK_CELLS for end in range(1, min(len(positions), 12) + 1))
        return positions[: max(count, 1)]

    def _cells_of(self, positions: list[int]) -> int:
        return prod(len(self._levels[at]) for at in positions)

    def _block(self, given: list[int], drawn: list[int], margins: Sequence[Margin]) -> _Block:
        axes = given + drawn
        shape = [len(self._levels[at]) for at in axes]
        counts = np.bincount(
            np.ravel_multi_index([self._levels[at].codes for at in axes], shape), minlength=prod(shape)
        )
        wanted = [tuple(map(axes.index, margin)) for margin in margins] + [(axis,) for axis in range(len(axes))]
        return _Block(given, drawn, fit_margins(counts.reshape(shape) + _PRIOR_ROWS / len(counts), wanted))


def fit_margins(observed: np.ndarray, margins: Sequence[Margin]) -> np.ndarray:
    """The table of greatest entropy that has these margins of the observed one, which must all be positive."""
    axes = list(range(observed.ndim))

    def summed(table: np.ndarray, margin: Margin) -> np.ndarray:
        kept = np.einsum(table, axes, sorted(margin))
        return np.asarray(kept.reshape([size if axis in margin else 1 for axis, size in enumerate(table.shape)]))

    targets, fitted = [summed(observed, margin) for margin in margins], np.full(observed.shape, observed.mean())
    for _ in range(_SWEEPS):
        worst = 0.0
        for margin, target in zip(margins, targets, strict=True):
            current = summed(fitted, margin)
            worst = max(worst, np.abs(current - target).sum() / target.sum())
            fitted *= target / current
        if worst < _TOLERANCE:
            break
    return np.asarray(np.maximum(fitted, 1e-200))


class LogLinearSynthesis(Synthesizer):
    name = "loglinear"
    summary = "The rows are synthetic: they were drawn from a log-linear model of the source's low-order margins."

    margins: list[Annotated[list[str], Field(min_length=1)]] | None = Field(
        None, description="The tables to keep, such as [[age, sex], [sex, job]]. By default those of two columns."
    )
    bins: int = Field(10, ge=2, le=200, description="How many levels a quantity has in the model.")

    def named_columns(self, names: list[str]) -> dict[str, str]:
        return {name: "loglinear's margins" for margin in self.margins or [] for name in all_spelt_as(margin, names)}

    def model(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        names = inputs.source.column_names
        margins = [all_spelt_as(margin, names) for margin in self.margins or []]
        require_columns((name for margin in margins for name in margin), names, "loglinear, margins")
        positions = [tuple(sorted(set(map(names.index, margin)))) for margin in margins]
        model = LogLinear(inputs.source, self.bins, None if self.margins is None else positions)
        return without_excess_replicas(model, inputs.source)
