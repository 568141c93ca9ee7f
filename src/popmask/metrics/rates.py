"""How often an attack succeeds, beside how often it does on records that the release never saw."""

from dataclasses import dataclass

import numpy as np

Z_95 = 1.959964


@dataclass(frozen=True)
class Interval:
    """An estimate, with its 95% interval."""

    value: float
    low: float
    high: float


def wilson(share: float, trials: float) -> Interval:
    pull = Z_95**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return Interval(float(share), float(max(centre - reach, 0)), float(min(centre + reach, 1)))


def rate_of(successes: np.ndarray) -> Interval:
    return wilson(successes.mean(), len(successes))


def excess(attack: Interval, control: Interval) -> Interval:
    """The share of the control's failures that the attack turns into successes (Giomi et al., 2023)."""
    room = 1 - control.value
    value, leverage = (attack.value - control.value) / room, (1 - attack.value) / room
    below = np.hypot(attack.value - attack.low, leverage * (control.high - control.value)) / room
    above = np.hypot(attack.high - attack.value, leverage * (control.value - control.low)) / room
    return Interval(*np.clip([value, value - below, value + above], 0, 1).tolist())


def median_of(values: np.ndarray) -> Interval:
    reach = min(Z_95 / 2 / np.sqrt(len(values)), 0.5)
    return Interval(*np.quantile(values, [0.5, 0.5 - reach, 0.5 + reach]).tolist())
