"""Figures 4 and 7 of Frey et al., from closed forms."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from popmask.core.charts import BLUE, GREEN, RED
from popmask.metrics import normals
from popmask.metrics.normals import Normal
from popmask.study.charts import Chart, Series, line_chart

RHO = 2.5
MARKED, WHITE = Normal.centred(np.diag([RHO, 1 / RHO])), Normal.centred(np.eye(2))

DISTANCES: dict[str, Callable[[Normal, Normal], float]] = {
    "Squared 2-Wasserstein": lambda target, other: normals.wasserstein(target, other) ** 2,
    "Kullback-Leibler": normals.kullback_leibler,
    "Hellinger": normals.hellinger,
}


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
