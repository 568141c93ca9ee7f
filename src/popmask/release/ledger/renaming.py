"""Finding an earlier table's columns under other names, by the values that they hold."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from popmask.release.ledger.rows import Fingerprints
from popmask.release.ledger.views import View

_MOST_PAIRS = 20_000
_NEARLY_AS_ALIKE = 0.9


@dataclass(frozen=True)
class Renaming:
    names: dict[str, str]
    """From a column's present name to its earlier one."""
    rivals: dict[str, int]
    """For each earlier name, how many columns fitted about as well. The best of many fits well by chance."""


def renaming(views: list[View], rows: Fingerprints) -> Renaming:
    lost = list({v.columns[0]: v for v in reversed(views) if len(v.columns) == 1 and not v.fits(rows)}.values())
    new = [name for name in rows.columns if name not in views[0].columns]
    if not (lost and new):
        return Renaming({}, {})
    values = {name: np.unique(rows.sample[name], return_counts=True) for name in new}
    # Every pair is tried, so between very wide tables the narrower keeps only its most varied columns.
    most = max(_MOST_PAIRS // max(len(lost), len(new)), 2)
    if len(lost) < len(new):
        lost = sorted(lost, key=lambda view: -len(view.counts))[:most]
    else:
        new = sorted(new, key=lambda name: -len(values[name][0]))[:most]
    alike = np.array([[_likeness(view, rows, *values[name]) for name in new] for view in lost])
    found = Renaming({}, {})
    for earlier, present in zip(*linear_sum_assignment(alike, maximize=True), strict=True):
        if least := _NEARLY_AS_ALIKE * alike[earlier, present]:
            name = lost[earlier].columns[0]
            found.names[new[present]] = name
            found.rivals[name] = int(max((alike[earlier] >= least).sum(), (alike[:, present] >= least).sum()))
    return found


def _likeness(view: View, rows: Fingerprints, values: np.ndarray, counts: np.ndarray) -> float:
    """The share that the two distributions have in common."""
    fingerprints = rows.as_column(view.columns[0], values)
    _, theirs, ours = np.intersect1d(view.fingerprints, fingerprints, assume_unique=True, return_indices=True)
    kept = max(counts[fingerprints <= view.ceiling].sum(), 1)
    return float(np.minimum(view.counts[theirs] / max(view.counts.sum(), 1), counts[ours] / kept).sum())
