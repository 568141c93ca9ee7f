"""Figures 4 and 7 of Frey et al., from closed forms."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from popmask.metrics import normals
from popmask.metrics.normals import Normal
from popmask.study.charts import Axis, Chart, Series

RHO = 2.5
MARKED, WHITE = Normal.centred(np.diag([RHO, 1 / RHO])), Normal.centred(np.eye(2))
_BLUE, _RED, _GREEN = "#1f5fbf", "#c2410c", "#17693a"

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

    fixed = [ellipse("M, the marked population", _BLUE, MARKED), ellipse("Z, white noise", _RED, WHITE)]
    across, up = Axis.linear("x1", -2, 2), Axis.linear("x2", -1.375, 1.375)
    return [
        Chart(f"Marked at {angle}°", across, up, [*fixed, ellipse("T, the masked population", _GREEN, masked(angle))])
        for angle in (15, 35)
    ]


def figure_7() -> list[Chart]:
    angles, charts = np.arange(91.0), []
    for name, distance in DISTANCES.items():
        series = [
            Series(label, colour, angles, [distance(masked(angle), other) for angle in angles])
            for label, colour, other in (("From M to T", _BLUE, MARKED), ("From Z to T", _RED, WHITE))
        ]
        across = Axis(
            f"Angle of the marking. The curves cross at {crossing(distance):.1f}°", 0, 90, [0, 15, 30, 45, 60, 75, 90]
        )
        up = Axis.linear("Distance", 0, 1.05 * max(max(line.y) for line in series))
        charts.append(Chart(name, across, up, series))
    return charts
