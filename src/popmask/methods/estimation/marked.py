"""The estimate of the marked population M, from which estimators draw in place of real source rows."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.methods.models.cart import Cart, fit_cart
from popmask.tables.encode import Encoder
from popmask.tables.latent import LatentSpace
from popmask.tables.rare import pooled_like

Draw = Callable[[int, np.random.Generator], np.ndarray]
"""Draws a number of points."""


class MarkedEstimate:
    """The source's rows, and any table like it, as points of one continuous space."""

    def __init__(self, source: pa.Table, rng: np.random.Generator) -> None:
        self._source, self._rng, self._encoder = source, rng.spawn(1)[0], Encoder(source)
        self.space = LatentSpace(self._encoder.encode(source), self._encoder.quantities)
        if not self.space.width:
            raise InputError("The source holds no values, so there is nothing to estimate.")

    @cached_property
    def _model(self) -> Cart:
        return fit_cart(self._source, self._rng)

    def draw(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        return self.lift(self._model(rows, rng), rng)

    def lift(self, table: pa.Table, rng: np.random.Generator, at_least: int = 0) -> np.ndarray:
        """The rows as points. That is random for discrete values, so copies up to `at_least` rows average the noise."""
        table = pooled_like(table, self._source)
        copies = max(1, -(-at_least // table.num_rows))
        return self.space.lift(np.tile(self._encoder.encode(table).values, (copies, 1)), rng)

    def lower(self, points: np.ndarray) -> pa.Table:
        return self._encoder.decode(self.space.lower(points))
