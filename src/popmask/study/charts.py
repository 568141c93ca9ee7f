"""A study's line charts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup

from popmask.core.charts import canvas, svg

Numbers = Sequence[float] | np.ndarray
Chart = tuple[str, list["Series"], Markup]
"""The title, the lines for the legend, and the drawing."""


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
