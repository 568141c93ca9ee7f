"""Additive normal noise, for each column alone or with the columns' own correlations."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import Field, FiniteFloat

from popmask.methods.altering import Altered
from popmask.methods.controlling import OnNumbers
from popmask.tables.encode import with_numbers
from popmask.tables.kinds import to_numbers


class Noise(OnNumbers):
    name = "noise"
    summary = "Normal noise was added to some numbers. It raises their variances by the square of its level."
    public = ("level", "correlated")

    level: FiniteFloat = Field(0.3, gt=0, description="Its standard deviation, over each column's.")
    correlated: bool = Field(False, description="Give it the columns' correlations, which it then keeps.")

    def controlled(self, records: pa.Table, rng: np.random.Generator) -> Altered:
        names = self.numbers_among(records)
        values = pd.DataFrame({name: to_numbers(records[name]) for name in names})
        noise = rng.standard_normal(values.shape)
        if self.correlated:
            strengths, axes = np.linalg.eigh(values.corr().fillna(0).to_numpy())
            noise = noise @ (axes * np.sqrt(strengths.clip(0))).T
        for name, own in zip(names, noise.T, strict=True):
            spread = self.level * np.nan_to_num(values[name].std())
            records = with_numbers(records, name, values[name].to_numpy() + spread * own)
        return Altered(records)
