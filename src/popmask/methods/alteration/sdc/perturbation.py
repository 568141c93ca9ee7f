"""Perturbing numbers by noise, resampled averages or rounding. A strength that is not given suits the table."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import Field, FiniteFloat

from popmask.core.errors import InputError
from popmask.marking.pairing import first_rows
from popmask.methods.alteration.base import Altered
from popmask.methods.alteration.sdc.base import Linking, OnNumbers
from popmask.methods.alteration.sdc.matching import LEAST_K, MOST_NEAR, Intruder, Perturbation, share_near
from popmask.methods.alteration.sdc.units import shared_among
from popmask.tables.encode import with_numbers
from popmask.tables.kinds import from_numbers, replace_column, to_numbers

# Of the gate's limits. It measures again, on other records.
_MARGIN = 0.75
_USUAL_BASE = 10
_SHARES_OF_SPREAD = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)

Base = Annotated[FiniteFloat, Field(gt=0)]


class Perturbing(OnNumbers):
    strength: ClassVar[str]
    """The option that says how much the numbers change."""
    interval: ClassVar[float] = 0.01
    """The share of the ranks within which a value is still near its original."""
    keeps_order: ClassVar[bool] = False
    """Whether the least value stays the least, so that no strength short of ruin hides a rare record."""

    @abstractmethod
    def strengths(self, records: pa.Table) -> Sequence[Any]:
        """Those to choose from, the weakest first. If none is enough, the gate refuses the last."""

    @abstractmethod
    def perturbed(self, records: pa.Table, strength: Any, rng: np.random.Generator) -> pa.Table: ...

    def controlled(self, records: pa.Table, rng: np.random.Generator) -> Altered:
        if (given := getattr(self, self.strength)) is not None:
            return Altered(self.perturbed(records, given, rng))
        for strength in self.strengths(records):
            altered = self.perturbed(records, strength, rng)
            if self._is_enough(records, altered, rng.spawn(1)[0]):
                break
        return Altered(altered, chosen=[{self.strength: strength}])

    def perturbations(self, records: pa.Table) -> list[Perturbation]:
        option = None if getattr(self, self.strength) is None else self.strength
        return [Perturbation(self.name, self.numbers_among(records), option, self.interval, not self.keeps_order)]

    def _is_enough(self, records: pa.Table, altered: pa.Table, rng: np.random.Generator) -> bool:
        names, known = self.numbers_among(records), self.known_among(records)
        near = (share_near(to_numbers(records[name]), to_numbers(altered[name]), self.interval) for name in names)
        intruder = Intruder(records, altered, np.arange(records.num_rows), self.units_among(records))
        if max(near) > _MARGIN * MOST_NEAR or intruder.success(names, rng, is_quick=True) > _MARGIN / LEAST_K:
            return False
        others = [name for name in known if name not in names]
        # Records that the other keys identify are for another step to protect.
        if self.keeps_order or others == known or (others and len(intruder.rare(others, LEAST_K))):
            return True
        return intruder.success(known, rng, intruder.rare(known, LEAST_K), is_quick=True) <= _MARGIN / LEAST_K


class Noise(Perturbing):
    name = "noise"
    summary = "Normal noise was added to some numbers, which were then rounded to their own precision."
    public = ("level", "correlated")
    strength = "level"

    level: FiniteFloat | None = Field(
        None, gt=0, description="The noise, in standard deviations. By default enough to meet the limits, from 0.3."
    )
    correlated: bool = Field(False, description="Give the noise the columns' correlations, which it then keeps.")

    def strengths(self, records: pa.Table) -> list[float]:
        return [0.3, 0.4, 0.5, 0.6, 0.8, 1, 1.25, 1.5, 2, 3]

    def perturbed(self, records: pa.Table, strength: float, rng: np.random.Generator) -> pa.Table:
        names, units = self.numbers_among(records), self.units_among(records)
        shared = shared_among(records, names, units)
        names = [*shared, *(name for name in names if name not in shared)]
        values = pd.DataFrame({name: to_numbers(records[name]) for name in names})
        noise = rng.standard_normal(values.shape)
        noise[:, : len(shared)] = noise[first_rows(units)[units], : len(shared)]
        if self.correlated:
            strengths, axes = np.linalg.eigh(values.corr().fillna(0).to_numpy())
            root = (axes * np.sqrt(strengths.clip(0))).T
            # Under a triangular root, the units' variables take nothing from the draws of single members.
            noise = noise @ (np.linalg.qr(root, "r") if shared else root)
            noise[:, : len(shared)] = noise[first_rows(units)[units], : len(shared)]  # to the last bit
        for name, draws in zip(names, noise.T, strict=True):
            spread = strength * np.nan_to_num(values[name].std())
            records = with_numbers(records, name, values[name].to_numpy() + spread * draws)
        return records


class ResampledAverages(Perturbing):
    name = "resampled_averages"
    summary = "Some numbers were replaced by the mean value of their rank in resamples of their column."
    public = ("samples", "size")
    strength = "size"
    keeps_order = True

    samples: int = Field(
        3, ge=1, le=1000, description="How many bootstrap samples to average. More of them stay nearer the original."
    )
    size: int | None = Field(
        None,
        ge=1,
        description="The most values in each sample. By default few enough to meet the limits, from 3,000 down.",
    )

    def strengths(self, records: pa.Table) -> list[int]:
        return [size for size in (3000, 1000, 500, 200, 100, 50, 30, 20) if size < len(records)] + [10]

    def perturbed(self, records: pa.Table, strength: int, rng: np.random.Generator) -> pa.Table:
        return self.each_altered(records, self.numbers_among(records), partial(self._averaged, strength, rng))

    def _averaged(self, size: int, rng: np.random.Generator, records: pa.Table, name: str) -> pa.Table:
        values = to_numbers(records[name]).copy()
        known = rng.permutation(np.flatnonzero(~np.isnan(values)))
        size = min(size, len(known))
        means = np.mean([np.sort(rng.choice(values[known], size)) for _ in range(self.samples)], axis=0)
        values[known[np.argsort(values[known], kind="stable")]] = means[np.arange(len(known)) * size // len(known)]
        return with_numbers(records, name, values)


class Rounding(Perturbing, Linking):
    name = "rounding"
    summary = "Some columns were rounded to multiples of a base."
    public = ("base", "random")
    strength = "base"
    interval = 0.0005  # it hides values by merging them, which needs less than moving them does
    keeps_order = True

    base: Base | dict[str, Base] | None = Field(
        None,
        description="Values become multiples of this, or with `{COLUMN: BASE}` of their column's. By default large "
        "enough to meet the limits, from 10, or less for a narrow column.",
    )
    random: bool = Field(False, description="Round up or down at random and without bias, in place of to the nearest.")

    def strengths(self, records: pa.Table) -> list[dict[str, float]]:
        spreads = {name: _spread(to_numbers(records[name])) for name in self.numbers_among(records)}
        return [
            {name: _round_number(max(min(_USUAL_BASE, spread), share * spread)) for name, spread in spreads.items()}
            for share in _SHARES_OF_SPREAD
        ]

    def perturbed(self, records: pa.Table, strength: float | Mapping[str, float], rng: np.random.Generator) -> pa.Table:
        rounded = self.each_altered(records, self.numbers_among(records), partial(self._rounded, strength, rng))
        return self.with_linked_coarsened(records, rounded)

    def recoded(self, records: pa.Table) -> pa.Table:
        if self.base is not None and not self.random:
            for name in self.numbers_among(records):
                records = self._rounded(self.base, None, records, name)
        return records

    def numbers_among(self, records: pa.Table) -> list[str]:
        if not isinstance(self.base, dict):
            return super().numbers_among(records)
        if self.columns and set(self.named(records, "columns")) != set(self.named(records, "base")):
            raise InputError("rounding: base names the columns, so leave columns out.")
        return self.model_copy(update={"columns": list(self.base), "base": None}).numbers_among(records)

    def concealed_among(self, records: pa.Table) -> list[str]:
        """Rounding a key is a recoding. Rounding at random merges no values for certain."""
        return [name for name in self.numbers_among(records) if name in self.keys_among(records) and not self.random]

    def _rounded(
        self, bases: float | Mapping[str, float], rng: np.random.Generator | None, records: pa.Table, name: str
    ) -> pa.Table:
        if isinstance(bases, Mapping):
            base = bases[name] if name in bases else {key.lower(): bases[key] for key in bases}[name.lower()]
        else:
            base = bases
        decimals = len(f"{base:.12f}".rstrip("0").split(".")[1])
        steps = np.round(to_numbers(records[name]) / base, 9)
        lift = rng.random(len(steps)) if rng and self.random else 0.5
        gains_decimals = decimals and pa.types.is_integer(records[name].type)
        field = pa.field(name, pa.float64()) if gains_decimals else records.field(name)
        return replace_column(records, name, from_numbers(np.round(np.floor(steps + lift) * base, decimals), field))


def _spread(values: np.ndarray) -> float:
    """The interquartile range of the distinct values, which neither outliers nor a spike at zero distort."""
    distinct = np.unique(values[~np.isnan(values)])
    return float(np.ptp(np.quantile(distinct, [0.25, 0.75]))) if len(distinct) > 1 else _USUAL_BASE


def _round_number(least: float) -> float:
    """1, 2 or 5 times a power of ten."""
    exponent = int(np.floor(np.log10(least)))
    return next(step for digit in (1, 2, 5, 10) if (step := float(f"{digit}e{exponent}")) >= least)
