"""Masking a generator in place of a table: a pilot sample is screened, and then every row is a fresh draw."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.core.errors import InputError, RefusedError, quoted
from popmask.core.limits import row_count
from popmask.core.notebook import Drawable
from popmask.core.randomness import Streams, shuffled
from popmask.gate.reference import reference_for_frame, sampled
from popmask.gate.screening import require_passed, screen
from popmask.marking.joining import joined, require_exact
from popmask.tables.draws import Generator, drawn_frame, is_generator, like_pilot
from popmask.tables.frames import to_frame_like
from popmask.tables.hashes import row_hashes
from popmask.tables.kinds import plain

PILOT_ROWS = 5000
_FEWEST_ROWS = 200
"""In any draw, so that shuffling it parts the groups even of one row, and a repeated draw can be told."""
_BEYOND_CHANCE = 30
_FOR_A_TABLE = "is for a table. A generator's groups are drawn afresh, so leave it out"
_INEXACT = {
    "given": "is approximate, so cannot be kept for a generator. Use within, with bands for a quantity",
    "weight": "is for a table. Have the generator draw the population itself, in which every row counts alike",
    "unit": "is for a table, since a generator's rows are masked one by one. Have it draw one row for each unit",
    "rows": "is for a table. Ask the masked generator for them, with .sample(rows)",
}


class MaskedGenerator(Drawable):
    """The masked population of a generator, from `mask`. It holds the generator, so share only its rows.

    Attributes
    ----------
    notes : list of str
        The skip rules that it keeps. They are confidential too.
    """

    def __init__(self, generator: Generator, pilot: int | None, seed: int | None, settings: Mapping[str, Any]) -> None:
        rng = Streams.derive(seed, b"").generator("pilot")
        frame = drawn_frame(generator, row_count(PILOT_ROWS if pilot is None else pilot, 1, "pilot"), rng)
        reference = reference_for_frame(frame, seed, settings)
        # A table pools the strata that skip rules leave thin. Here each keeps to itself, or is refused.
        self._marking = marking = replace(reference.require_marking(), hosts={})
        self._generator, self._pilot, self._overrides = generator, reference.source, reference.overrides
        self._template = self._overrides.without_identifiers(frame).iloc[:0].copy()
        self._draw(len(frame), rng, [row_hashes(self._pilot)])
        checks = screen(sampled(replace(reference, marking=marking)), self._overrides.identifier_codes(frame))
        require_passed(checks, f"That is in a pilot sample of {len(frame):,} rows, which pilot= sets.")
        require_exact(marking, self._pilot)
        # Two markings of the same draws would give each other away.
        self._streams = Streams.derive(0, reference.streams.secret + marking.roles(self._pilot).encode())
        self._rng = self._streams.generator("sample")
        self.notes = [f"{skip.statement}." for skip in marking.skips]

    def sample(self, rows: int, *, seed: int | None = None) -> pd.DataFrame:
        """Draw masked rows: for each, one independent row of the generator for each group, joined by the inverse map.

        Parameters
        ----------
        rows
            How many.
        seed
            Repeats a draw, if the generator uses the `rng` or the seed that it is given. Without it, each call gives
            new rows.

        Returns
        -------
        pandas.DataFrame

        Examples
        --------
        >>> def draw(rows, rng):
        ...     return rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], rows)
        >>> rows = popmask.mask(draw, "x1", seed=1).sample(100_000)
        >>> bool(abs(rows.x1.corr(rows.x2)) < 0.02)
        True
        """
        rows, earlier = row_count(rows, self._pilot.num_columns), list[np.ndarray]()
        rng = self._rng if seed is None else Streams.derive(seed, self._streams.secret).generator("sample")
        table = joined(self._marking, lambda count: self._draw(count, rng, earlier), max(rows, _FEWEST_ROWS), rng)
        return to_frame_like(table[:rows], _with_categories_of(table[:rows], self._template))

    def _caption(self) -> tuple[str, Sequence[str]]:
        return f"A generator masked in {quoted(self._marking.marked)}", self.notes

    def _draw(self, rows: int, rng: np.random.Generator, earlier: list[np.ndarray]) -> pa.Table:
        """A draw that repeats none of the earlier ones, which it joins. It is shuffled, since it may come sorted."""
        frame = self._overrides.without_identifiers(drawn_frame(self._generator, rows, rng))
        table = like_pilot(frame, self._pilot)
        hashes = row_hashes(table)
        if any(_are_the_same(hashes, other) for other in earlier):
            raise RefusedError(
                "The generator gave the same rows twice, so its draws are not independent. "
                "Take out its fixed seed, and have it use the rng that it is given."
            )
        earlier.append(hashes)
        return shuffled(table, rng)


def require_applicable(keywords: Mapping[str, Any]) -> None:
    """Refuse any of these keywords of `mask` that was given, since a generator cannot honour it exactly."""
    for key, value in keywords.items():
        if value is not None and not (isinstance(value, list | tuple) and not value):
            raise InputError(f"{key}= {_INEXACT.get(key, _FOR_A_TABLE)}.")


def frames_to_check(
    original: pd.DataFrame | Generator, released: pd.DataFrame | Generator, rows: int | None, seed: int
) -> list[pd.DataFrame]:
    """The two sides of a check, with a sample in the place of each generator."""
    sides: dict[str, Any] = {"original": original, "released": released}
    if rows is not None and not any(map(is_generator, sides.values())):
        raise InputError("rows= says how many to draw from a generator, so leave it out for two frames.")
    count, streams = row_count(PILOT_ROWS if rows is None else rows, 1), Streams.derive(seed, b"")
    return [
        drawn_frame(side, count, streams.generator("check", role), f"The {role} generator")
        if is_generator(side)
        else side
        for role, side in sides.items()
    ]


def _are_the_same(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two draws have the same rows, in order or not, and too varied for chance to have done that."""
    if len(one) != len(other):
        return False
    if not np.array_equal(one, other):
        if one.sum() != other.sum():
            return False
        one, other = np.sort(one), np.sort(other)
    return np.array_equal(one, other) and bool(np.count_nonzero(np.diff(one)) > _BEYOND_CHANCE)


def _with_categories_of(table: pa.Table, template: pd.DataFrame) -> pd.DataFrame:
    """The template, with room for labels that the pilot lacked."""
    template = template.copy()
    for position, dtype in enumerate(template.dtypes):
        if isinstance(dtype, pd.CategoricalDtype):
            labels = plain(table.column(position)).unique().drop_null().sort().to_pandas()
            known = {*dtype.categories, *map(str, dtype.categories)}  # intervals are stored as text
            new = labels[np.array([label not in known for label in labels], dtype=bool)]
            if len(new) and (dtype.ordered or new.dtype != dtype.categories.dtype):
                raise InputError(
                    f"The generator gave new categories of '{table.column_names[position]}', which have no place "
                    "among the first. It must list them all in every draw."
                )
            if len(new):
                template.isetitem(position, template.iloc[:, position].cat.add_categories(new).array)
    return template
