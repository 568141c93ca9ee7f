"""Which columns are labels, what a record is, and the labels as classes."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from popmask.core.errors import InputError, require_columns
from popmask.core.sections import Names, Section
from popmask.tables.arrays import is_array
from popmask.tables.encode import combination_codes
from popmask.tables.kinds import kind_of, plain, to_numbers
from popmask.tables.names import all_spelt_as, spelt_as

USUAL_WIDTH = 64
"""Of a network that protects records."""
_MOST_CODES, _MOST_FRACTIONS, _BINS = 50, 10, 4
_MOST_CLASSES = 1000


class Windows(Section):
    series: Names = Field([], description="The columns that together name a series.")
    time: str | None = Field(None, description="Sort each series by this. By default the rows are in order.")
    length: int | None = Field(None, ge=2, description="In rows. By default each series is one window.")
    stride: int | None = Field(None, ge=1, description="Rows from one window's start to the next. By default length.")

    @property
    def columns(self) -> list[str]:
        return self.series if self.time is None else [*self.series, self.time]

    @model_validator(mode="after")
    def _says_where_to_cut(self) -> Self:
        if self.length is None and (self.stride or not self.series):
            raise InputError("give a length, or only the series that are windows already.")
        return self


class Labelling(Section):
    private: Names = Field([], description="Labels to hide. They are never released.")
    useful: Names = Field([], description="Labels that must stay readable.")
    hidden: Names = Field([], description="Useful labels that only the evaluation sees.")
    group: str | None = Field(None, description="Records with one value stay on one side of the attackers' split.")
    windows: Windows | None = Field(None, description="Cut long-format series into windows, which are the records.")
    signals: Names = Field([], description="Array columns that run over time, unlike embeddings.")

    @property
    def roles(self) -> dict[str, str]:
        """Each label's role."""
        return {name: role for role in ("private", "useful", "hidden") for name in getattr(self, role)}

    @property
    def named(self) -> list[str]:
        """Every column that is not a feature."""
        cutting = self.windows.columns if self.windows else []
        return list(dict.fromkeys(name for name in (*self.roles, self.group, *cutting) if name is not None))

    def features_among(self, columns: Collection[str]) -> list[str]:
        return [name for name in columns if name not in self.named]

    def released_among(self, columns: Collection[str]) -> list[str]:
        return [name for name in columns if name not in self.named or name in self.useful]

    def spelt_as(self, columns: Collection[str]) -> Self:
        lists = {key: all_spelt_as(getattr(self, key), columns) for key in ("private", "useful", "hidden", "signals")}
        if windows := self.windows:
            names = {
                "series": all_spelt_as(windows.series, columns),
                "time": windows.time and spelt_as(windows.time, columns),
            }
            windows = windows.model_copy(update=names)
        spelt = self.model_copy(
            update={**lists, "group": self.group and spelt_as(self.group, columns), "windows": windows}
        )
        spelt.require_one_role_each()
        return spelt

    def require_among(self, columns: Collection[str]) -> None:
        for key in "private", "useful", "hidden", "signals":
            require_columns(getattr(self, key), columns, key)
        require_columns([self.group] if self.group else [], columns, "group")
        require_columns(self.named, columns, "windows")
        if not self.features_among(columns):
            raise InputError("Every column is a label, a group or a series, so there is nothing to protect.")

    def require_one_role_each(self) -> None:
        for name, count in Counter([*self.private, *self.useful, *self.hidden]).items():
            if name in self.private and name in (*self.useful, *self.hidden):
                raise InputError(f"'{name}' cannot be both private and useful: no method can hide it and keep it.")
            if count > 1:
                raise InputError(f"'{name}' is listed twice among the labels.")
        if self.group in self.roles:
            raise InputError(f"group cannot be the label '{self.group}': an attacker must learn from every class.")


@dataclass(frozen=True)
class Label:
    name: str
    role: str
    codes: np.ndarray
    """From 0, for each record. Missing is a class."""
    levels: pa.Array
    """The value of each class or, with `edges`, its bin."""
    edges: np.ndarray | None

    @property
    def shares(self) -> np.ndarray:
        return np.bincount(self.codes) / len(self.codes)

    def codes_in(self, table: pa.Table) -> np.ndarray:
        """The class of each of the table's rows, or -1 for one that the records do not have."""
        values = _binned(table[self.name], self.edges)
        found = pc.index_in(values.cast(pa.string()), self.levels.cast(pa.string()))
        return np.asarray(found.fill_null(-1), dtype=np.int64)


def labels_of(records: pa.Table, labelling: Labelling) -> list[Label]:
    return [_label(records, name, role) for name, role in labelling.roles.items()]


def within_bins(records: pa.Table, label: Label) -> list[Label]:
    """For a private label that was binned, the quarter of its bin that each record lies in, which is as private."""
    if label.role != "private" or label.edges is None:
        return []
    places = pd.Series(to_numbers(records[label.name])).groupby(label.codes).rank(pct=True).fillna(1)
    levels, codes = np.unique(np.ceil(places * _BINS), return_inverse=True)
    return [Label(f"{label.name} within its quartile", label.role, codes, pa.array(levels), None)] * (len(levels) > 1)


def groups_of(records: pa.Table, labelling: Labelling) -> np.ndarray:
    """Each record's group: by default its series, since windows overlap or resemble each other, or else itself."""
    names = [labelling.group] if labelling.group else labelling.windows.series if labelling.windows else []
    if names:
        return combination_codes([records[name] for name in names])
    return np.zeros(records.num_rows, dtype=np.int64) if labelling.windows else np.arange(records.num_rows)


def _label(records: pa.Table, name: str, role: str) -> Label:
    if is_array(records[name].type):
        raise InputError(f"The label '{name}' holds arrays. A label has one value for each record.")
    edges = None
    if kind_of(records.field(name)).is_quantity:
        known = to_numbers(records[name].drop_null())
        if len(np.unique(known)) > (_MOST_FRACTIONS if (known % 1).any() else _MOST_CODES):
            edges = np.unique(np.quantile(known, np.arange(1, _BINS) / _BINS, method="lower"))
            edges = edges[edges < known.max()] if edges[0] < known.max() else np.array([known[known < edges[0]].max()])
    coded = _binned(records[name], edges).combine_chunks().dictionary_encode(null_encoding="encode")
    codes = np.asarray(coded.indices, dtype=np.int64)
    counts = np.bincount(codes)
    if len(counts) == 1:
        raise InputError(f"The label '{name}' has only one class.")
    if single := int((counts == 1).sum()):
        raise InputError(
            f"The label '{name}' has {single:,} class(es) with one record, which can be neither learnt nor tested. "
            "Merge them, or leave those records out. Missing counts as a class."
        )
    if len(counts) > _MOST_CLASSES:
        raise InputError(f"The label '{name}' has {len(counts):,} classes, and the limit is {_MOST_CLASSES:,}.")
    return Label(name, role, codes, coded.dictionary, edges)


def _binned(column: pa.ChunkedArray, edges: np.ndarray | None) -> pa.ChunkedArray:
    if edges is None:
        return plain(column)
    values = to_numbers(column)
    return pa.chunked_array([pa.array(np.searchsorted(edges, values), mask=np.isnan(values))])
