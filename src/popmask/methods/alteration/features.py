"""Records as blocks of numbers, whose shape chooses their encoder, and as a few summaries for trees and distances."""

from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from popmask.core.errors import InputError
from popmask.methods.alteration.labels import Labelling
from popmask.tables.arrays import from_tensor, is_array, to_tensor
from popmask.tables.encode import Decoder
from popmask.tables.kinds import kind_of, plain, to_numbers
from popmask.tables.precision import grid_of

_KNOTS, _MOST_LEVELS, _MOST_COLOURS = 200, 200, 4
_MOST_KEPT, _COMPONENTS, _BANDS = 400, 64, 12
_ROWS_FOR_COMPONENTS = 3000


class Quantity(BaseModel):
    """A numeric feature: its rank, from -2 to 2, and whether it is missing."""

    knots: list[float]
    ranks: list[float]
    has_gaps: bool

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> Self:
        known = np.sort(to_numbers(column.drop_null())) if column.null_count < len(column) else np.zeros(1)
        knots = np.unique(np.quantile(known, np.linspace(0, 1, _KNOTS), method="nearest"))
        middles = (np.searchsorted(known, knots) + np.searchsorted(known, knots, "right")) / (2 * len(known))
        # Half by distinct values, or the tail beside a spike such as zero would shrink to nothing.
        ranks = 2 * (middles + (np.arange(len(knots)) + 0.5) / len(knots) - 1)
        return cls(knots=knots.tolist(), ranks=ranks.tolist(), has_gaps=column.null_count > 0)

    def encode(self, column: pa.ChunkedArray) -> np.ndarray:
        values = to_numbers(column)
        ranks = np.nan_to_num(np.interp(values, self.knots, self.ranks))
        return np.column_stack([ranks, *[np.isnan(values)] * self.has_gaps])

    def decode(self, numbers: np.ndarray, like: pa.Table) -> pa.Array:
        values = np.interp(numbers[:, 0], self.ranks, self.knots)
        is_missing = numbers[:, -1] > 0.5 if self.has_gaps else False
        return Decoder(like.field(0), None, grid_of(like[0]))(np.where(is_missing, np.nan, values))


class Category(BaseModel):
    """An indicator for each common level, and one for the rest and missing."""

    levels: list[str]

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> Self:
        counts = pa.Table.from_struct_array(pc.value_counts(plain(column).drop_null().cast(pa.string())))
        commonest = counts.sort_by([("counts", "descending"), ("values", "ascending")])["values"][:_MOST_LEVELS]
        return cls(levels=commonest.to_pylist())

    def encode(self, column: pa.ChunkedArray) -> np.ndarray:
        codes = pc.index_in(plain(column).cast(pa.string()), pa.array(self.levels, pa.string()))
        return np.asarray(np.asarray(codes.fill_null(len(self.levels)))[:, None] == np.arange(len(self.levels) + 1))

    def decode(self, numbers: np.ndarray, like: pa.Table) -> pa.Array:
        firsts = pc.index_in(
            pa.array([*self.levels, None], pa.string()), plain(like[0]).cast(pa.string()), skip_nulls=True
        )
        if not like[0].null_count:
            numbers = numbers[:, :-1]
        return like[0].take(firsts.take(numbers.argmax(axis=1)))


class Array(BaseModel):
    """An array feature, standardised as a whole, with channels first."""

    shape: list[int]
    mean: float
    deviation: float
    is_signal: bool

    @classmethod
    def of(cls, column: pa.ChunkedArray, name: str, is_signal: bool) -> Self:
        tensor = to_tensor(column)
        if tensor.ndim > (2 if is_signal else 4):
            raise InputError(f"'{name}' has too many axes. A signal has one, and an image two, or three with colour.")
        mean, deviation = float(tensor.mean(dtype=float)), float(tensor.std(dtype=float))
        return cls(shape=list(tensor.shape[1:]), mean=mean, deviation=deviation or 1, is_signal=is_signal)

    @property
    def _has_colours_last(self) -> bool:
        return len(self.shape) == 3 and self.shape[2] <= _MOST_COLOURS

    def encode(self, column: pa.ChunkedArray) -> np.ndarray:
        numbers = (to_tensor(column).astype(np.float32) - np.float32(self.mean)) / np.float32(self.deviation)
        if self.is_signal or len(self.shape) == 2:
            return numbers[:, None]
        return np.moveaxis(numbers, 3, 1) if self._has_colours_last else numbers

    def decode(self, numbers: np.ndarray, like: pa.Table) -> pa.Array:
        known = to_tensor(like[0])
        numbers = np.moveaxis(numbers, 1, 3) if self._has_colours_last else numbers.reshape(known.shape)
        values = (numbers * self.deviation + self.mean).clip(known.min(), known.max())
        return from_tensor((values if known.dtype.kind == "f" else values.round()).astype(known.dtype))


class Features(BaseModel):
    columns: dict[str, Quantity | Category | Array]

    @classmethod
    def of(cls, records: pa.Table, names: list[str], labelling: Labelling) -> Self:
        columns: dict[str, Quantity | Category | Array] = {}
        for name in names:
            if is_array(records[name].type):
                columns[name] = Array.of(records[name], name, bool(labelling.windows) or name in labelling.signals)
            elif name in labelling.signals:
                raise InputError(f"signals: '{name}' does not hold arrays. For long-format series, use windows.")
            else:
                columns[name] = (Quantity if kind_of(records.field(name)).is_quantity else Category).of(records[name])
        return cls(columns=columns)

    def blocks(self, records: pa.Table) -> list[np.ndarray]:
        """The records as blocks of numbers. Columns whose shapes agree beyond their channels share a block."""
        by_shape: dict[tuple[int, ...], list[np.ndarray]] = {}
        for name in self.columns:
            numbers = self._encoded(records, name)
            by_shape.setdefault(numbers.shape[2:], []).append(numbers)
        return [np.concatenate(columns, axis=1, dtype=np.float32) for columns in by_shape.values()]

    def places(self, records: pa.Table) -> dict[str, tuple[int, slice]]:
        """Each column's block, and its channels there."""
        widths: dict[tuple[int, ...], int] = {}
        places = {}
        for name in self.columns:
            _, width, *rest = self._encoded(records.slice(0, 1), name).shape
            shape = tuple(rest)
            start = widths.get(shape, 0)
            widths[shape] = start + width
            places[name] = list(widths).index(shape), slice(start, start + width)
        return places

    def decoded(self, blocks: list[np.ndarray], like: pa.Table) -> dict[str, pa.Array]:
        """The blocks as columns, with the types, range and precision of the records that they were made from."""
        return {
            name: self.columns[name].decode(blocks[block][:, channels], like.select([name]))
            for name, (block, channels) in self.places(like).items()
        }

    def _encoded(self, records: pa.Table, name: str) -> np.ndarray:
        feature, column = self.columns[name], records[name]
        if isinstance(feature, Array):
            is_alike = is_array(column.type) and list(to_tensor(column[:1]).shape[1:]) == feature.shape
        else:
            is_number = kind_of(pa.field(name, column.type)).is_quantity or column.null_count == len(column)
            is_alike = not is_array(column.type) and (is_number or isinstance(feature, Category))
        if not is_alike:
            raise InputError(f"'{name}' is not of the type or shape that the model was fitted to.")
        return feature.encode(column)


def summaries(blocks: list[np.ndarray]) -> np.ndarray:
    return np.hstack(
        [_of_signals(block) if block.ndim == 3 else _reduced(block.reshape(len(block), -1)) for block in blocks]
    )


def _of_signals(signals: np.ndarray) -> np.ndarray:
    """Each channel's distribution and spectrum, which do not depend on where a window starts."""
    quantiles = np.moveaxis(np.quantile(signals, [0, 0.1, 0.5, 0.9, 1], axis=2), 0, 2)
    spectra = np.abs(np.fft.rfft(signals))
    starts = np.unique(np.geomspace(1, spectra.shape[2], 2 * _BANDS).astype(int)) - 1
    parts = quantiles, signals.std(axis=2, keepdims=True), np.log1p(np.add.reduceat(spectra, starts, axis=2))
    return _reduced(np.concatenate(parts, axis=2, dtype=np.float32).reshape(len(signals), -1))


def _reduced(matrix: np.ndarray) -> np.ndarray:
    if matrix.shape[1] <= _MOST_KEPT:
        return matrix
    from sklearn.decomposition import PCA

    sample = matrix[:: max(len(matrix) // _ROWS_FOR_COMPONENTS, 1)]
    return np.asarray(PCA(min(_COMPONENTS, len(sample) - 1), random_state=0).fit(sample).transform(matrix))
