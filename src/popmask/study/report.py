"""A study's report: its line charts, and figures 4 and 7 of Frey et al. from closed forms."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup
from scipy.optimize import brentq

from popmask.core.charts import BLUE, GREEN, RED, canvas, svg
from popmask.metrics import normals
from popmask.metrics.normals import Normal
from popmask.release.html import render
from popmask.study import summary
from popmask.study.design import Study
from popmask.study.results import SOURCE, TARGET
from popmask.study.summary import Summary

Numbers = Sequence[float] | np.ndarray
Chart = tuple[str, list["Series"], Markup]
"""The title, the lines for the legend, and the drawing."""
RHO = 2.5
MARKED, WHITE = Normal.centred(np.diag([RHO, 1 / RHO])), Normal.centred(np.eye(2))

DISTANCES: dict[str, Callable[[Normal, Normal], float]] = {
    "Squared 2-Wasserstein": lambda target, other: normals.wasserstein(target, other) ** 2,
    "Kullback-Leibler": normals.kullback_leibler,
    "Hellinger": normals.hellinger,
}
# Okabe and Ito's palette, which colour-blind readers can tell apart, and two more.
_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#5b3f9e", "#8c6d31"]
_BASELINES = {TARGET: "#1c2430", SOURCE: "#8b95a3"}


@dataclass(frozen=True)
class Series:
    label: str
    colour: str
    x: Numbers
    y: Numbers
    intervals: Sequence[tuple[float, float]] = ()
    is_dashed: bool = False


def line_chart(title: str, series: list[Series], subject: str = "", **settings: Any) -> Chart:
    """The settings are those of `Axes.set`, and include both limits. What lies beyond them is drawn at the edge."""
    from matplotlib.ticker import LogLocator, NullLocator
    from matplotlib.transforms import Affine2D

    with canvas(f"{title} {subject}".strip(), 386, 266) as figure:
        axes = figure.add_axes((0.16, 0.145, 0.81, 0.825))
        axes.set(**settings)
        low, high = axes.get_ylim()
        if axes.get_yscale() == "log":
            axes.yaxis.set_major_locator(LogLocator(subs=(1,) if high / low > 300 else (1, 2, 5)))
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_formatter(lambda value, _: f"{value:,g}")
            axis.set_minor_locator(NullLocator())
        for position, line in enumerate(series):
            # Series with intervals stand a little apart, so that their bars do not hide each other.
            nudge = min(2.5, 24 / len(series)) * (position - (len(series) - 1) / 2) * bool(line.intervals)
            style: dict[str, Any] = {"color": line.colour, "transform": axes.transData + Affine2D().translate(nudge, 0)}
            form = "." * bool(line.intervals) + ("--" if line.is_dashed else "-")
            axes.plot(line.x, np.clip(line.y, low, high), form, clip_on=False, **style)
            if line.intervals:
                axes.vlines(line.x, *np.clip(line.intervals, low, high).T, linewidth=1, clip_on=False, **style)
        return title, series, svg(figure)


def masked(degrees: float) -> Normal:
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return MARKED.masked(np.array([[cosine, sine], [-sine, cosine]]), 1)


def crossing(distance: Callable[[Normal, Normal], float]) -> float:
    """The angle below which, and above 90 less which, M is nearer T than white noise is."""
    return float(brentq(lambda angle: distance(masked(angle), MARKED) - distance(masked(angle), WHITE), 1, 45))


def figure_4() -> list[Chart]:
    turn = np.linspace(0, 2 * np.pi, 121)

    def ellipse(label: str, colour: str, normal: Normal) -> Series:
        x, y = np.linalg.cholesky(normal.covariance) @ [np.cos(turn), np.sin(turn)]
        return Series(label, colour, x, y)

    fixed = [ellipse("M, the marked population", BLUE, MARKED), ellipse("Z, white noise", RED, WHITE)]
    charts = []
    for angle in 15, 35:
        series = [*fixed, ellipse("T, the masked population", GREEN, masked(angle))]
        charts.append(
            line_chart(f"Marked at {angle}°", series, xlabel="x1", ylabel="x2", xlim=(-2, 2), ylim=(-1.4, 1.4))
        )
    return charts


def figure_7() -> list[Chart]:
    angles, charts = np.arange(91.0), []
    for name, distance in DISTANCES.items():
        series = [
            Series(label, colour, angles, [distance(masked(angle), other) for angle in angles])
            for label, colour, other in (("From M to T", BLUE, MARKED), ("From Z to T", RED, WHITE))
        ]
        xlabel = f"Angle of the marking. The curves cross at {crossing(distance):.1f}°"
        ylim = 0, 1.05 * max(max(line.y) for line in series)
        charts.append(
            line_chart(name, series, xlabel=xlabel, xlim=(0, 90), xticks=angles[::15], ylabel="Distance", ylim=ylim)
        )
    return charts


def study_report(study: Study, results: pd.DataFrame) -> str:
    methods = [method for method in results.method.unique() if method not in _BASELINES]
    colours, sweeps = _BASELINES | dict(zip(methods, cycle(_COLOURS))), defaultdict(list)
    summaries = summary.summaries(results)
    for line in summaries:
        title = "{population}, {marking}: {dimensions} columns, {source_rows:,} source rows".format(**line.case)
        sweeps[title].append(line)
    return render(
        "study.html",
        package="popmask.study",
        study=study,
        sweeps=[(title, _charts(title, lines, colours), lines) for title, lines in sweeps.items()],
        judged=[line for line in summaries if line.verdicts],
        leaky=summary.LEAKY,
        leaky_runs=int((results.verdict.notna() & (results.leak > summary.LEAKY)).sum()),
        comparisons=summary.comparisons(results),
        rankings=summary.rankings(results),
        figure_4=figure_4(),
        figure_7=figure_7(),
    )


def _charts(sweep: str, lines: list[Summary], colours: dict[str, str]) -> list[Chart]:
    sizes = sorted({line.case["target_rows"] for line in lines})
    across: dict[str, Any] = {"xlabel": "Target rows", "xscale": "log", "xticks": sizes, "xlim": _around(sizes)}
    errors, leaks = (_series(lines, measure, colours) for measure in ("error", "leak"))
    ends = [end for series in errors for interval in series.intervals for end in interval]
    highest = max([1.05, *(min(high, 2) for series in leaks for _, high in series.intervals)])
    return [
        line_chart("Error", errors, sweep, **across, ylabel="Energy distance to T", yscale="log", ylim=_around(ends)),
        line_chart("Leak", leaks, sweep, **across, ylabel="Share of the dependence left", ylim=(0, highest)),
    ]


def _around(values: list[float]) -> tuple[float, float]:
    """Limits for a logarithmic axis."""
    positive = [value for value in values if value > 0] or [1]
    return min(positive) / 1.4, max(positive) * 1.4


def _series(lines: list[Summary], measure: str, colours: dict[str, str]) -> list[Series]:
    found = []
    for method, colour in colours.items():
        series = sorted((line for line in lines if line.method == method), key=lambda line: line.case["target_rows"])
        known = {line.case["target_rows"]: value for line in series if (value := getattr(line, measure))}
        if known and (method, measure) != (TARGET, "leak"):  # a few rows cannot show their own leak
            values, intervals = [e.value for e in known.values()], [(e.low, e.high) for e in known.values()]
            found.append(Series(method, colour, list(known), values, intervals, is_dashed=method in _BASELINES))
    return found
