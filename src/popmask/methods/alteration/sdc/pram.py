"""Post-randomisation (Gouweleeuw et al., 1998): categories change at random, by a matrix of chances."""

from functools import partial
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import Field, field_validator, model_validator

from popmask.core.errors import InputError
from popmask.core.sections import Names
from popmask.methods.alteration.base import Altered
from popmask.methods.alteration.sdc.base import Linking
from popmask.methods.alteration.sdc.linking import Loss
from popmask.methods.alteration.sdc.matching import Perturbation
from popmask.tables.encode import combination_codes
from popmask.tables.hierarchy import codes_of, places_in
from popmask.tables.kinds import missing_mask, plain, replace_column

_MOST_LEVELS = 2000

Matrix = dict[str, dict[str, Annotated[float, Field(ge=0, le=1)]]]


class Pram(Linking):
    name = "pram"
    summary = "In some columns each category had a chance of being changed, so any one of them may be wrong."
    public = ("matrix",)
    loss = Loss.CHANGED

    columns: Names = Field([], description="The columns to change by an invariant matrix. By default the keys.")
    keep: float = Field(
        0.8, gt=0, lt=1, description="For those: the chance that a value stays, in each of the matrix's two stages."
    )
    matrix: dict[str, Matrix] = Field(
        {}, description="Your own matrix, which is published: `{COLUMN: {FROM: {TO: CHANCE}}}`."
    )

    def controlled(self, records: pa.Table, rng: np.random.Generator) -> Altered:
        given = dict(zip(self.named(records, "matrix"), self.matrix.values(), strict=True))
        changed = self.each_altered(records, self.concealed_among(records), partial(self._changed, given, rng))
        return Altered(self.with_linked_coarsened(records, changed))

    def perturbations(self, records: pa.Table) -> list[Perturbation]:
        option = "matrix" if self.matrix else "keep"
        return [Perturbation(self.name, self.concealed_among(records), option, is_categorical=True)]

    def concealed_among(self, records: pa.Table) -> list[str]:
        names = [*self.named(records, "matrix"), *self.named(records, "columns")] or self.named(records, "keys")
        if not names:
            raise InputError("pram needs columns, a matrix or keys.")
        return list(dict.fromkeys(names))

    def _changed(self, given: dict[str, Matrix], rng: np.random.Generator, records: pa.Table, name: str) -> pa.Table:
        column = records[name]
        levels, chances = _as_given(given[name], column, name) if name in given else self._invariant(column, name)
        places = places_in(codes_of(levels).to_pylist(), column, name, "its pram matrix")
        codes, draws = np.asarray(places.fill_null(0)), rng.random(len(column))
        changed = np.empty(len(column), dtype=np.int64)
        for code, ends in enumerate(np.cumsum(chances, axis=1)):
            changed[codes == code] = np.searchsorted(ends / ends[-1], draws[codes == code], "right")
        return replace_column(
            records, name, levels.take(pa.array(changed, mask=missing_mask(column))) if len(levels) else column
        )

    def _invariant(self, column: pa.ChunkedArray, name: str) -> tuple[pa.ChunkedArray, np.ndarray]:
        known = column.drop_null()
        _, firsts, counts = np.unique(combination_codes([known]), return_index=True, return_counts=True)
        if len(counts) > _MOST_LEVELS:
            raise InputError(f"pram: '{name}' has over {_MOST_LEVELS:,} categories. Recode it first.")
        return known.take(firsts), invariant_matrix(counts, self.keep)

    @field_validator("matrix", mode="before")
    @classmethod
    def _with_text_for_codes(cls, content: Any) -> Any:
        content = content.to_dict("index") if isinstance(content, pd.DataFrame) else content
        if not isinstance(content, dict):
            return content
        return {
            str(key).lower() if isinstance(key, bool) else str(key): cls._with_text_for_codes(value)
            for key, value in content.items()
        }

    @model_validator(mode="after")
    def _rows_sum_to_one(self) -> Self:
        for name, matrix in self.matrix.items():
            for code, row in matrix.items():
                if abs(sum(row.values()) - 1) > 1e-6:
                    raise InputError(
                        f"in the matrix of '{name}', the row '{code}' sums to {sum(row.values()):g}, not 1."
                    )
                if lacking := [code for code in row if code not in matrix]:
                    raise InputError(f"the matrix of '{name}' has no row for '{lacking[0]}'.")
        return self


def invariant_matrix(counts: np.ndarray, keep: float) -> np.ndarray:
    """A step away and Bayes's step back, which keeps every count in expectation."""
    away = (
        np.where(np.eye(len(counts)), keep, (1 - keep) / max(len(counts) - 1, 1))
        if len(counts) > 1
        else np.eye(len(counts))
    )
    back = (counts[:, None] * away).T
    return np.asarray(away @ (back / back.sum(axis=1, keepdims=True)))


def _as_given(matrix: Matrix, column: pa.ChunkedArray, name: str) -> tuple[pa.ChunkedArray, np.ndarray]:
    try:
        levels = pa.chunked_array([list(matrix)], pa.string()).cast(plain(column).type)
    except pa.ArrowException:
        raise InputError(f"pram: the matrix of '{name}' has codes that are not of the column's type.") from None
    return levels, np.array([[row.get(code, 0) for code in matrix] for row in matrix.values()])
