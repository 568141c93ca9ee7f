"""Mivule's distance transform (On the Generation of Privatized Synthetic Data Using Distance Transforms, 2015)."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import Field, FiniteFloat

from popmask.core.errors import InputError, require_columns, warn
from popmask.core.randomness import sample_rows
from popmask.core.sections import Names
from popmask.evaluation.figures import Finding
from popmask.methods.alteration.base import Altered, Alterer
from popmask.methods.alteration.checks import NEW_VALUES, UNLINKED_RECORDS
from popmask.methods.base import Inputs
from popmask.metrics.analyses import clusters_of
from popmask.tables.encode import with_numbers
from popmask.tables.kinds import Kind, kind_of, to_numbers
from popmask.tables.names import all_spelt_as

_CLUSTERED_ROWS = 20_000
_CLOSE = "Output that correlates at 0.9 with its input protects little."
_SORTED = "The filter averages neighbouring rows, so it helps only if they are sorted by kind, as Iris is by species."


class DistanceTransform(Alterer):
    name = "distance_transform"
    summary = (
        "Each record is a real one. Its numbers were shifted by noise and by their distance to the next, and smoothed."
    )
    guarantees = frozenset({UNLINKED_RECORDS, NEW_VALUES})

    columns: Names = Field(
        [], description="The columns to alter. By default every column of numbers that is not a label."
    )
    mean: FiniteFloat = Field(1, description="The noise's mean, in each column's own units.")
    deviation: FiniteFloat = Field(0.2, ge=0, description="The noise's standard deviation, in the same units.")
    window: int = Field(5, ge=1, description="Rows in the trailing moving average. 1 leaves the filter out.")
    clusters: int = Field(3, ge=2, le=100, description="How many clusters the report's k-means finds.")

    def alter(self, inputs: Inputs, rng: np.random.Generator) -> Altered:
        labelling = self.labelling.spelt_as(inputs.source.column_names)
        records = inputs.source.select(labelling.released_among(inputs.source.column_names))
        names = self._columns_among(records.select(labelling.features_among(records.column_names)))
        warn(f"distance_transform keeps each record near its original. {_CLOSE} {_SORTED}")
        original = pd.DataFrame({name: to_numbers(records[name]) for name in names})
        noisy = original + rng.normal(self.mean, self.deviation, original.shape)
        privatized = noisy + noisy.apply(lambda column: coefficients(column.dropna()))
        filtered = privatized.apply(lambda column: column.dropna().rolling(self.window, min_periods=1).mean())
        filtered = filtered.reindex(original.index)
        for name in names:
            records = with_numbers(records, name, filtered[name].to_numpy())
        phases = {"original": original, "noisy": noisy, "privatized": privatized, "filtered": filtered}
        return Altered(records, [_descriptive(phases), _correlations(phases), _clustering(phases, self.clusters, rng)])

    def _columns_among(self, features: pa.Table) -> list[str]:
        numbers = [field.name for field in features.schema if kind_of(field) in (Kind.NUMBER, Kind.INTEGER)]
        require_columns(names := all_spelt_as(self.columns, features.column_names), features.column_names, "columns")
        if not numbers or not set(names) <= set(numbers):
            raise InputError("distance_transform alters columns of numbers, and needs at least one.")
        return names or numbers


def coefficients(series: "pd.Series[float]") -> "pd.Series[float]":
    """The distance from each point of the plotted series to the next. The last point takes that to the one before."""
    steps = series.diff(-1).ffill().fillna(0)
    return (1 + steps**2) ** 0.5


def _descriptive(phases: dict[str, pd.DataFrame]) -> Finding:
    def statistics(frame: pd.DataFrame) -> pd.DataFrame:
        modes = frame.apply(lambda col: col.mode().min() if col.dropna().duplicated().any() else np.nan)
        return pd.concat([frame.agg(["mean", "median", "max", "min", "std", "var"]), modes.to_frame("mode").T])

    rows = {f"{phase} {name}": row for phase, frame in phases.items() for name, row in statistics(frame).iterrows()}
    return _finding("Descriptive statistics", "After each phase, before rounding.", pd.DataFrame(rows).T)


def _correlations(phases: dict[str, pd.DataFrame]) -> Finding:
    original, changed = phases["original"], list(phases.items())[1:]
    with np.errstate(all="ignore"):
        rows = {f"{phase} correlation": frame.corrwith(original) for phase, frame in changed}
        rows |= {
            f"{phase} covariance": rows[f"{phase} correlation"] * frame.std() * original.std()
            for phase, frame in changed
        }
    return _finding("Correlation with the original", _CLOSE, pd.DataFrame(rows).T)


def _clustering(phases: dict[str, pd.DataFrame], clusters: int, rng: np.random.Generator) -> Finding:
    chosen, columns = sample_rows(len(phases["original"]), _CLUSTERED_ROWS, rng), {}
    for phase in "original", "privatized", "filtered":
        frame = phases[phase].iloc[chosen]
        if found := clusters_of(frame.fillna(frame.mean()).fillna(0).to_numpy(), clusters):
            squares = pd.Series(found.distances**2).groupby(found.labels)
            by_size = pd.DataFrame({"rows": squares.size(), "mean squared distance": squares.mean()}).sort_values(
                "rows"
            )
            columns[phase] = {
                "Davies-Bouldin": found.davies_bouldin,
                "mean squared distance": np.mean(found.distances**2),
            }
            columns[phase] |= {
                f"cluster {at + 1}, {key}": size for key in by_size for at, size in enumerate(by_size[key])
            }
    return _finding("Clustering by k-means", f"Lower is tighter. {_SORTED}", pd.DataFrame(columns))


def _finding(title: str, text: str, frame: pd.DataFrame) -> Finding:
    def cell(title: str, value: float) -> int | float | None:
        return None if not np.isfinite(value) else int(value) if title.endswith("rows") else float(value)

    rows = [[str(title), *(cell(str(title), value) for value in row)] for title, row in frame.iterrows()]
    return Finding(title=title, text=text, header=["", *frame.columns], rows=rows)
