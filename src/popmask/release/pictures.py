"""The pictures in a run's reports, and the one that Prefect shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, cycle
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from markupsafe import Markup

from popmask.core.charts import BLUE, GREEN, GREY, INK, STATUS_COLOURS, canvas, shortened, svg
from popmask.metrics.dependence import cramers_v
from popmask.metrics.features import bins
from popmask.release.record import CandidateRecord
from popmask.tables.encode import Encoded, Encoder
from popmask.tables.kinds import Kind, kind_of

_BARS = 24
_LEVELS, _LONGEST_LEVEL = 7, 60
_DRAWN_COLUMNS = 300  # each takes about 5 ms
_LINK_BINS = 8
_LINK_ROWS = 50_000
_BANDS = 5
_SMALLEST_GROUP = 0.01
_SHAPES = "os^Dv<>Pp*Xh"
_MISSING = "(missing)"
_ORDERED = ("#f3d58a", "#93cbb4", "#4a9bc4", "#2a5ca8", "#182553")  # darker in turn, so they print in grey too
_UNORDERED = ("#1f5fbf", "#e69f00", "#17693a", "#8fcbee", "#a23b72", "#f0e442", "#1c2430")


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


@dataclass(frozen=True)
class Profile:
    """How a link's marked variable is spread in each class of the free one. Under independence all are alike."""

    link: Link
    key: list[tuple[str, str]]
    """Each class of the marked variable, with its colour."""
    panels: list[list[tuple[str, np.ndarray]]]
    """For each table, each class of the free variable with its shares."""


class _Point(NamedTuple):
    x: float
    y: float
    interval: tuple[float, float] | None
    candidate: CandidateRecord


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


def links(tables: list[Encoded], pairs: list[tuple[str, str]], *, by_loss: bool) -> list[Link]:
    """Cramér's V of each pair, from the strongest in either of two tables, or the one that weakens most."""
    coded = [_coded(table) for table in tables]
    found = [Link(left, right, [cramers_v(codes[left], codes[right]) for codes in coded]) for left, right in pairs]
    return sorted(found, key=lambda link: link.strengths[1] - link.strengths[0] if by_loss else -max(link.strengths))


def profile(encoder: Encoder, tables: list[Encoded], link: Link, weight: str | None) -> Profile:
    """Every table is cut into the first one's classes."""
    (groups, titles), (classes, labels) = (_classes(encoder, tables, name) for name in (link.free, link.marked))
    sizes = np.bincount(groups[0], minlength=len(titles))
    shown = np.flatnonzero(sizes >= _SMALLEST_GROUP * sizes.sum())  # a few rows would show only chance
    panels = []
    for table, group, own in zip(tables, groups, classes, strict=True):
        counts = np.zeros((len(titles), len(labels)))
        np.add.at(counts, (group, own), table.column(weight) if weight else 1)
        panels.append([(titles[at], counts[at] / (counts[at].sum() or 1)) for at in shown])
    colours = _UNORDERED if encoder.levels(link.marked) is not None else _ORDERED
    present = len(labels) - (labels[-1] == _MISSING)
    spread = np.linspace(0, len(colours) - 1, present).round().astype(int) if colours is _ORDERED else range(present)
    return Profile(link, list(zip(labels, [*(colours[at] for at in spread), GREY], strict=False)), panels)


def leak_map(candidates: list[CandidateRecord]) -> Markup:
    """Each candidate's leak against its error. Empty if none has both."""
    measured = [c for c in candidates if c.error is not None and (c.leak is not None or c.leak_in_words)]
    points = [_Point(c.error or 0, min(c.counted_leak, 1), None, c) for c in measured]
    limit = next((c.leak_check.tolerance for c in measured if c.leak_check), None)
    titles = "Error against leak", "Error", "Leak"
    return _scatter(points, titles, 1.1, limit, "the gate's limit", source=1) if points else Markup()


def risk_map(candidates: list[CandidateRecord], limit: float | None) -> tuple[Markup, list[str]]:
    """Each evaluated candidate's membership advantage against its marginal error, and those that lack either."""
    points, absent = [], []
    for candidate in candidates:
        if candidate.evaluation is not None:
            risk, loss = candidate.evaluation["membership"], candidate.evaluation.value_of("marginal_error")
            if loss is None or risk.value is None:
                absent.append(candidate.label)
            else:
                points.append(_Point(loss, risk.value, (risk.low or 0, risk.high or 0), candidate))
    if not points:
        return Markup(), absent
    top = 1.05 * max(0.25, *(max(point.y, *point.interval or ()) for point in points))
    titles = "Risk against utility", "Utility lost: marginal error", "Risk: membership advantage"
    return _scatter(points, titles, top, limit, "the limit for synthesizers"), absent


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


def _scatter(
    points: list[_Point],
    titles: tuple[str, str, str],
    top: float,
    limit: float | None,
    limit_words: str,
    source: float | None = None,
) -> Markup:
    """Candidates each with a shape of its own. `titles` are the picture's, and those across and up."""
    across = [0, *(point.x for point in points)]
    margin = 0.12 * (max(across) - min(across)) or 0.005
    left, right, bottom = min(across) - margin * (min(across) < 0), max(across) + margin, -0.05 * top
    with canvas(titles[0], 390, max(240, 17 * len(points))) as figure:
        axes = figure.add_axes((0.14, 0.17, 0.54, 0.8), xlim=(left, right), ylim=(bottom, top))
        axes.set(xlabel=titles[1], ylabel=titles[2])
        axes.locator_params("x", nbins=3, steps=[1, 2, 5, 10])
        axes.locator_params("y", nbins=6, steps=[1, 2, 5, 10])
        axes.xaxis.set_major_formatter(lambda value, _: _significant(round(value, 12) + 0.0, 3))
        for level, words in (limit, limit_words), (source, "no better than the source"):
            if level is not None and level <= top:
                axes.axhline(level, color=INK, linestyle="--", linewidth=1)
                axes.text(left + (right - left) / 50, level + 0.02 * top, words, size=9)
        if limit is not None:
            axes.axhspan(bottom, min(limit, top), color=GREEN, alpha=0.08, linewidth=0)
        marks = []
        for (x, y, interval, candidate), shape in zip(points, cycle(_SHAPES)):
            colour = STATUS_COLOURS.get(candidate.status, INK)
            if interval:
                axes.plot([x, x], interval, color=colour, linewidth=1)
            marks += axes.plot(x, y, shape, color=colour, mfc=colour if candidate.publishable else "white", mew=0.8)
        names = [shortened(point.candidate.label, 16) for point in points]
        axes.legend(marks, names, loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=9, handlelength=0.6)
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


def _coded(table: Encoded) -> dict[str, np.ndarray]:
    return {name: bins(values[:_LINK_ROWS], nominal, _LINK_BINS) for name, values, nominal in table.variables()}


def _by_level(columns: list[np.ndarray], levels: pa.Array) -> tuple[list[np.ndarray], list[str]]:
    codes = [column.astype(np.int64) for column in columns]
    commonest = np.argsort(-np.bincount(codes[0], minlength=len(levels)), kind="stable")
    shown = commonest if len(commonest) <= _LEVELS else commonest[: _LEVELS - 1]
    position = np.full(len(levels), len(shown))
    position[shown] = np.arange(len(shown))
    labels = [shortened(str(level), _LONGEST_LEVEL) for level in levels.take(shown).to_pylist()]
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
    return codes, _labels([low, high], kind)


def _classes(encoder: Encoder, tables: list[Encoded], name: str) -> tuple[list[np.ndarray], list[str]]:
    """Each row's class in each table, and the classes' labels: the commonest levels or equal bands, then missing."""
    columns, levels = [table.column(name) for table in tables], encoder.levels(name)
    present = [column[~np.isnan(column)] for column in columns]
    codes, labels = (
        _by_band(present, kind_of(encoder.schema.field(name))) if levels is None else _by_level(present, levels)
    )
    classes = [np.full(len(column), len(labels)) for column in columns]
    for own, column, code in zip(classes, columns, codes, strict=True):
        own[~np.isnan(column)] = code
    return classes, labels + [_MISSING] * any(np.isnan(column).any() for column in columns)


def _by_band(columns: list[np.ndarray], kind: Kind) -> tuple[list[np.ndarray], list[str]]:
    values = columns[0] if len(columns[0]) else np.concatenate([*columns, [0]])
    starts = np.unique(values)
    is_each_value = len(starts) <= _BANDS
    if not is_each_value:  # the second value starts a band too if the first fills several
        quantiles = np.quantile(values, np.arange(1, _BANDS) / _BANDS, method="lower")
        starts = np.unique([starts[0], *np.maximum(quantiles, starts[1])])
    codes, words = [np.searchsorted(starts[1:], column, side="right") for column in columns], _labels(starts, kind)
    return codes, words if is_each_value else [f"under {words[1]}", *(f"from {word}" for word in words[1:])]


def _labels(values: Sequence[float] | np.ndarray, kind: Kind) -> list[str]:
    """Whole numbers in full, and others to as few figures as tell them apart."""
    if kind in (Kind.DATE, Kind.DATETIME):
        return [str(np.datetime64(int(value), "D")) for value in values]
    digits = next((n for n in range(3, 16) if len({_significant(value, n) for value in values}) == len(set(values))), 3)
    return [_significant(value, digits) for value in values]


def _significant(value: float, digits: int) -> str:
    if not 1e-9 < abs(value) < 1e15:
        return f"{value:.{digits}g}"
    if abs(value) >= 10_000:
        return f"{value if value % 1 == 0 else float(f'{value:.{digits}g}'):,.0f}"
    return np.format_float_positional(value, digits if value % 1 else None, fractional=False, trim="-")
