"""Top and bottom coding."""

from typing import Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, FiniteFloat, model_validator

from popmask.core.errors import InputError, warn
from popmask.methods.alteration.base import Altered
from popmask.methods.alteration.sdc.base import Linking, OnNumbers
from popmask.tables.encode import with_numbers
from popmask.tables.kinds import to_numbers


class TopBottom(OnNumbers, Linking):
    name = "top_bottom"
    summary = "In some columns, any values beyond a limit were replaced by it, or by their mean."

    top: FiniteFloat | None = Field(None, description="The highest value to keep.")
    bottom: FiniteFloat | None = Field(None, description="The lowest.")
    share: float | None = Field(None, gt=0, lt=0.5, description="In place of those: code so much of each tail.")
    replacement: Literal["limit", "mean"] = Field("limit", description="The mean keeps the column's total.")

    def controlled(self, records: pa.Table, rng: np.random.Generator) -> Altered:
        return Altered(self.with_linked_coarsened(records, self.recoded(records)))

    def recoded(self, records: pa.Table) -> pa.Table:
        return self.each_altered(records, self.numbers_among(records), self._coded)

    def concealed_among(self, records: pa.Table) -> list[str]:
        return self.numbers_among(records)

    def _coded(self, records: pa.Table, name: str) -> pa.Table:
        values = to_numbers(records[name])
        if not len(known := np.sort(values[~np.isnan(values)])):
            return records
        cut = min(int(np.ceil((self.share or 0) * len(known))), (len(known) - 1) // 2)
        ends = (known[cut], known[-1 - cut]) if self.share else (self.bottom, self.top)
        coded, are_new = values.copy(), np.zeros(len(values), dtype=bool)
        for end, beyond in zip(ends, (np.less, np.greater), strict=True):
            if end is not None and (tail := beyond(values, end)).any():
                if self.replacement == "mean" and tail.sum() < 3:
                    warn(f"top_bottom: a tail of '{name}' has under 3 values to hide in a mean, so gets the limit.")
                by_mean = self.replacement == "mean" and tail.sum() >= 3
                coded[tail], are_new[tail] = values[tail].mean() if by_mean else end, by_mean
        return with_numbers(records, name, coded, are_new)

    @model_validator(mode="after")
    def _has_limits(self) -> Self:
        if (self.top is None and self.bottom is None) == (self.share is None):
            raise InputError("give top, bottom or both, or else share.")
        if self.top is not None and self.bottom is not None and self.bottom >= self.top:
            raise InputError("bottom must be below top.")
        return self
