"""The numbers behind the reports' pictures, which the templates draw as inline SVG."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from popmask.metrics.dependence import cramers_v, cross_table
from popmask.metrics.features import bins
from popmask.tables.encode import Encoded, Encoder
from popmask.tables.kinds import Kind, kind_of

_BARS = 24
_LEVELS = 7
_LINK_BINS = 8
_LINK_ROWS = 50_000


@dataclass(frozen=True)
class Histogram:
    name: str
    labels: list[str]
    """One for each level, or the two ends of a quantity's axis."""
    has_levels: bool
    shares: list[list[float]]
    """A series for each table."""
    missing: list[float]


@dataclass(frozen=True)
class Link:
    """One marked and one free variable, across tables."""

    marked: str
    free: str
    strengths: list[float]


def histograms(encoder: Encoder, tables: list[Encoded], weight: str | None) -> list[Histogram]:
    weights = [table.column(weight) if weight else np.ones(len(table)) for table in tables]
    drawn = []
    for field in encoder.schema:
        columns = [table.column(field.name) for table in tables]
        present = [column[~np.isnan(column)] for column in columns]
        levels = encoder.levels(field.name)
        if levels is not None:
            codes, labels = _by_level(present, levels)
        else:
            codes, labels = _by_value(present, kind_of(field))
        width = max(
            max((int(code.max()) + 1 for code in codes if len(code)), default=0), len(labels) * (levels is not None)
        )
        counted = [every[~np.isnan(column)] for every, column in zip(weights, columns, strict=True)]
        shares = [
            (np.bincount(code, w, width) / (w.sum() or 1)).tolist() for code, w in zip(codes, counted, strict=True)
        ]
        missing = [float(1 - w.sum() / every.sum()) for w, every in zip(counted, weights, strict=True)]
        drawn.append(Histogram(field.name, labels, levels is not None, shares, missing))
    return drawn


def links(tables: list[Encoded], pairs: list[tuple[str, str]], at_most: int, *, by_loss: bool) -> list[Link]:
    """Cramér's V of the pairs that are strongest in either of two tables, or that weaken most between them."""
    coded = [_coded(table) for table in tables]
    found = [Link(left, right, [cramers_v(codes[left], codes[right]) for codes in coded]) for left, right in pairs]
    found.sort(key=lambda link: link.strengths[1] - link.strengths[0] if by_loss else -max(link.strengths))
    return found[:at_most]


def lift_grid(table: Encoded, link: Link) -> list[list[float]]:
    """How much more or less common each cell is than under independence, from -1 to 1, shrunk where sparse."""
    codes = _coded(table.select([link.marked, link.free]))
    counts = cross_table(codes[link.marked], codes[link.free])
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    grid: list[list[float]] = np.clip(np.log2((counts + 10) / (expected + 10)) / 1.5, -1, 1).tolist()
    return grid


def _coded(table: Encoded) -> dict[str, np.ndarray]:
    return {name: bins(values[:_LINK_ROWS], nominal, _LINK_BINS) for name, values, nominal in table.variables()}


def _by_level(columns: list[np.ndarray], levels: pa.Array) -> tuple[list[np.ndarray], list[str]]:
    codes = [column.astype(np.int64) for column in columns]
    commonest = np.argsort(-np.bincount(codes[0], minlength=len(levels)), kind="stable")
    shown = commonest if len(commonest) <= _LEVELS else commonest[: _LEVELS - 1]
    position = np.full(len(levels), len(shown))
    position[shown] = np.arange(len(shown))
    labels = [str(level) for level in levels.take(shown).to_pylist()]
    if len(shown) < len(levels):
        labels.append(f"{len(levels) - len(shown):,} others")
    return [position[code] for code in codes], labels


def _by_value(columns: list[np.ndarray], kind: Kind) -> tuple[list[np.ndarray], list[str]]:
    pooled = np.concatenate(columns)
    if not len(pooled):
        return [column.astype(np.int64) for column in columns], []
    low, high = np.quantile(pooled, [0.002, 0.998], method="nearest")
    width = (high - low) / _BARS or 1
    if not (pooled % 1).any():
        width = np.ceil((high - low + 1) / _BARS)  # whole steps, or the bars would comb
    codes = [np.minimum((np.clip(column, low, high) - low) // width, _BARS - 1).astype(np.int64) for column in columns]
    return codes, [_label(low, kind), _label(high, kind)]


def _label(value: float, kind: Kind) -> str:
    if kind in (Kind.DATE, Kind.DATETIME):
        return str(np.datetime64(int(value), "D"))
    return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.4g}"
