"""Where each candidate stands between utility and risk, as shares of the picture's width and height."""

from dataclasses import dataclass

import numpy as np

from popmask.release.record import CandidateRecord

_LINE = 0.052
_STEPS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.25)


@dataclass(frozen=True)
class Point:
    candidate: CandidateRecord
    x: float
    y: float
    low: float
    high: float
    label_y: float


@dataclass(frozen=True)
class RiskMap:
    points: list[Point]
    losses: list[float]
    risks: list[float]
    """The axes' ticks, from 0."""
    absent: list[str]


def risk_map(candidates: list[CandidateRecord]) -> RiskMap:
    placed, absent = [], []
    for candidate in candidates:
        if candidate.evaluation is not None:
            risk, loss = candidate.evaluation["membership"], candidate.evaluation.value_of("marginal_error")
            if loss is None or risk.value is None:
                absent.append(candidate.label)
            else:
                placed.append((candidate, loss, risk.value, risk.low or 0, risk.high or 0))
    placed.sort(key=lambda own: own[2])
    losses = _ticks(1.15 * max((own[1] for own in placed), default=0))
    risks = _ticks(max([0.25, *(own[4] for own in placed)]))
    heights = _apart([own[2] / risks[-1] for own in placed])
    points = [
        Point(candidate, loss / losses[-1], risk / risks[-1], low / risks[-1], high / risks[-1], height)
        for (candidate, loss, risk, low, high), height in zip(placed, heights, strict=True)
    ]
    return RiskMap(points, losses, risks, absent)


def _ticks(top: float) -> list[float]:
    step = next((step for step in _STEPS if 5 * step >= top), _STEPS[-1])
    return [step * at for at in range(max(int(np.ceil(min(top, 1) / step)), 1) + 1)]


def _apart(ascending: list[float]) -> list[float]:
    """Each on a line of its own, as near to where it was as the others allow."""
    line = min(_LINE, 1 / max(len(ascending), 1))
    rungs = line * np.arange(len(ascending))
    pushed_up = np.maximum.accumulate(np.array(ascending) - rungs) + rungs
    return list(np.minimum(pushed_up, 1 - rungs[::-1]))
