"""The pictures in a run's reports, and the one that Prefect shows."""

from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa
from markupsafe import Markup

from popmask.core.charts import BLUE, GREY, INK, RED, STATUS_COLOURS, canvas, shortened, svg
from popmask.metrics.dependence import cramers_v, cross_table
from popmask.metrics.features import bins
from popmask.release.record import CandidateRecord
from popmask.tables.encode import Encoded, Encoder
from popmask.tables.kinds import Kind, kind_of

_BARS = 24
_LEVELS = 7
_DRAWN_COLUMNS = 300  # each takes about 5 ms
_LINK_BINS = 8
_LINK_ROWS = 50_000


@dataclass(frozen=True)
class Histogram:
    name: str
    levels: list[str]
    """Empty for a quantity."""
    shares: list[np.ndarray]
    """A series for each table."""
    missing: list[float]
    svg: Markup
    """Empty for levels, which the template lists with a bar each, and beyond the columns that are drawn."""


@dataclass(frozen=True)
class Link:
    """One marked and one free variable, across tables."""

    marked: str
    free: str
    strengths: list[float]


def histograms(encoder: Encoder, tables: list[Encoded], weight: str | None) -> list[Histogram]:
    weights = [table.column(weight) if weight else np.ones(len(table)) for table in tables]
    drawn = []
    for position, field in enumerate(encoder.schema):
        columns = [table.column(field.name) for table in tables]
        present = [column[~np.isnan(column)] for column in columns]
        levels = encoder.levels(field.name)
        codes, labels = _by_value(present, kind_of(field)) if levels is None else _by_level(present, levels)
        width = np.concatenate(codes).max(initial=-1) + 1 if levels is None else len(labels)
        counted = [every[~np.isnan(column)] for every, column in zip(weights, columns, strict=True)]
        shares = [np.bincount(code, w, width) / (w.sum() or 1) for code, w in zip(codes, counted, strict=True)]
        missing = [float(1 - w.sum() / every.sum()) for w, every in zip(counted, weights, strict=True)]
        is_drawn = labels and levels is None and position < _DRAWN_COLUMNS
        picture = _distribution(field.name, shares, labels) if is_drawn else Markup()
        drawn.append(Histogram(field.name, [] if levels is None else labels, shares, missing, picture))
    return drawn


def links(tables: list[Encoded], pairs: list[tuple[str, str]], at_most: int, *, by_loss: bool) -> list[Link]:
    """Cramér's V of the pairs that are strongest in either of two tables, or that weaken most between them."""
    coded = [_coded(table) for table in tables]
    found = [Link(left, right, [cramers_v(codes[left], codes[right]) for codes in coded]) for left, right in pairs]
    found.sort(key=lambda link: link.strengths[1] - link.strengths[0] if by_loss else -max(link.strengths))
    return found[:at_most]


def lift_grid(title: str, table: Encoded, link: Link) -> Markup:
    """A heat map of how much more or less common each cell is than under independence, shrunk where sparse."""
    from matplotlib.collections import QuadMesh
    from matplotlib.colors import LinearSegmentedColormap

    codes = _coded(table.select([link.marked, link.free]))
    counts = cross_table(codes[link.marked], codes[link.free])
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    lift = np.log2((counts + 10) / (expected + 10))
    corners = np.dstack(np.meshgrid(np.linspace(18, 218, lift.shape[1] + 1), np.linspace(17, 167, len(lift) + 1)))
    colours = LinearSegmentedColormap.from_list("lift", [BLUE, "white", RED], 255)
    with canvas(f"{link.marked} against {link.free} in {title}", 220, 168) as figure:
        mesh = QuadMesh(corners, array=lift, cmap=colours, clim=(-1.5, 1.5), edgecolor="#d9dee5", linewidth=0.5)
        mesh.set_transform(None)
        figure.add_artist(mesh)
        figure.text(0.54, 0.025, shortened(link.free, 30), ha="center")
        figure.text(0.05, 0.55, shortened(link.marked, 24), ha="center", rotation=90, rotation_mode="anchor")
        return svg(figure)


def risk_map(candidates: list[CandidateRecord], limit: float | None) -> tuple[Markup, list[str]]:
    """Each evaluated candidate's membership advantage against its marginal error, and those that lack either."""
    placed, absent = [], []
    for candidate in candidates:
        if candidate.evaluation is not None:
            risk, loss = candidate.evaluation["membership"], candidate.evaluation.value_of("marginal_error")
            if loss is None or risk.value is None:
                absent.append(candidate.label)
            else:
                placed.append((risk.value, loss, (risk.low or 0, risk.high or 0), candidate))
    if not placed:
        return Markup(), absent
    placed.sort(key=lambda point: point[0])
    risks, losses, intervals, _ = zip(*placed, strict=True)
    right, top = 1.15 * max(losses) or 0.005, 1.05 * max(0.25, *risks, np.max(intervals))
    with canvas("Risk against utility", 480, 290) as figure:
        axes = figure.add_axes((0.11, 0.14, 0.63, 0.83), xlim=(0, right), ylim=(0, top))
        axes.set(xlabel="Utility lost: marginal error", ylabel="Risk: membership advantage")
        axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
        if limit is not None and limit <= top:
            axes.axhline(limit, color=INK, linestyle="--", linewidth=1)
            axes.text(0.01, limit / top + 0.015, "the limit for synthesizers", transform=axes.transAxes)
        for (value, loss, interval, candidate), height in zip(placed, _apart(np.array(risks) / top) * top, strict=True):
            colour = STATUS_COLOURS.get(candidate.status, INK)
            axes.plot([loss, loss], interval, color=colour, linewidth=1)
            axes.plot(loss, value, "o", color=colour, mfc=colour if candidate.publishable else "white", clip_on=False)
            axes.plot([loss, 1.02 * right], [value, height], color=colour, linewidth=0.5, alpha=0.45, clip_on=False)
            axes.text(1.03 * right, height, shortened(candidate.label, 20), color=colour, va="center")
        return svg(figure), absent


def verdict_grid(statuses: dict[str, dict[str, str]], chosen: str | None) -> Markup:
    """The status of each check, down, on each candidate, across."""
    from matplotlib.patches import Rectangle

    checks = list(dict.fromkeys(check for column in statuses.values() for check in column))
    pitch = max(84, 6 * max(map(len, statuses)) + 12)
    with canvas("Each check on each candidate", 130 + pitch * len(statuses), 34 + 18 * len(checks)) as figure:
        rows = list(zip(reversed(checks), count(8, 18)))
        write = partial(figure.text, transform=None, ha="center", size=9)
        for check, y in rows:
            write(116, y + 5, check.replace("_", " "), ha="right")
        for x, (label, column) in zip(count(124, pitch), statuses.items()):
            write(x + pitch / 2, 14 + 18 * len(checks), "★ " * (label == chosen) + label, weight="bold")
            for check, y in rows:
                colour = STATUS_COLOURS.get(column.get(check, ""), "#f1f3f6")
                figure.add_artist(Rectangle((x + 1, y), pitch - 2, 16, facecolor=colour, transform=None))
                write(x + pitch / 2, y + 5, column.get(check, ""), color="white")
        return svg(figure)


def _distribution(name: str, shares: list[np.ndarray], ends: list[str]) -> Markup:
    """The first table's histogram, under the outline of the second's if there is one."""
    from matplotlib.patches import StepPatch

    first, *others = 0.15 + 0.81 * np.array(shares) / (np.max(shares) or 1)
    edges = np.linspace(0.01, 0.99, len(first) + 1)
    with canvas(f"Distribution of {name}", 220, 96) as figure:
        figure.add_artist(StepPatch(first, edges, baseline=0.15, facecolor=GREY if others else BLUE, linewidth=0))
        for heights in others:
            figure.add_artist(StepPatch(heights, edges, baseline=0.15, fill=False, edgecolor=BLUE, linewidth=1.5))
        figure.text(0.01, 0.02, ends[0])
        figure.text(0.99, 0.02, ends[1], ha="right")
        return svg(figure)


def _apart(ascending: np.ndarray) -> np.ndarray:
    """Heights from 0 to 1 for labels, each on its own line and as near to where it was as the others allow."""
    rungs = min(0.052, 1 / len(ascending)) * np.arange(len(ascending))
    return np.array(np.minimum(np.maximum.accumulate(ascending - rungs) + rungs, 1 - rungs[::-1]))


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
