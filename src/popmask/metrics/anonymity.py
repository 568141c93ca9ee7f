"""What a record's keys tell of its sensitive value. Classes and values are codes from 0."""

import numpy as np

from popmask.metrics.features import cell_codes
from popmask.metrics.rates import Interval, wilson

_CELLS_AT_ONCE = 4_000_000
_MOST_ORDERED_VALUES = 1000


def class_sizes(classes: np.ndarray) -> np.ndarray:
    """For each row, the size of its class."""
    return np.asarray(np.bincount(classes)[classes])


def diversities(classes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, how many distinct values its class has."""
    firsts = np.unique(cell_codes([classes, values]), return_index=True)[1]
    return np.asarray(np.bincount(classes[firsts])[classes])


def closeness(classes: np.ndarray, values: np.ndarray, *, is_ordered: bool) -> float:
    return float(class_distances(classes, values, is_ordered=is_ordered).max())


def class_distances(classes: np.ndarray, values: np.ndarray, *, is_ordered: bool) -> np.ndarray:
    """For each class that occurs, the earth mover's distance between its values and the table's (Li et al., 2007)."""
    classes, values = (np.unique(codes, return_inverse=True)[1] for codes in (classes, values))
    if not is_ordered:
        overall = np.bincount(values)[values] / len(values)
        sizes, alike = class_sizes(classes), class_sizes(cell_codes([classes, values]))
        return np.bincount(classes, np.maximum(alike / sizes - overall, 0) / alike)
    width = min(values.max() + 1, _MOST_ORDERED_VALUES)
    values = values * width // (values.max() + 1)
    overall, found, at_once = np.bincount(values) / len(values), [], _CELLS_AT_ONCE // width
    for first in range(0, classes.max() + 1, at_once):
        in_batch = (classes >= first) & (classes < first + at_once)
        size = (classes[in_batch].max() - first + 1) * width
        counts = np.bincount((classes[in_batch] - first) * width + values[in_batch], minlength=size).reshape(-1, width)
        found.append(np.abs(np.cumsum(counts / counts.sum(axis=1, keepdims=True) - overall, axis=1)).sum(axis=1))
    return np.asarray(np.concatenate(found) / max(width - 1, 1))


def correct_attribution(
    released: tuple[np.ndarray, np.ndarray], real: tuple[np.ndarray, np.ndarray]
) -> Interval | None:
    """TCAP (Taub and Elliot, 2019), from each table's classes and values. None where the release claims nothing.

    A released row whose class agrees on one value makes a claim. This is the mean share, over those rows, of the real
    records with the same keys of which the claim is true.
    """
    (classes, values), (real_classes, real_values) = released, real
    width, is_sure = max(classes.max(), real_classes.max()) + 1, diversities(classes, values) == 1
    claims, claimants = np.full(width, -1), np.bincount(classes[is_sure], minlength=width)
    claims[classes[is_sure]] = values[is_sure]
    weights = claimants[real_classes] / class_sizes(real_classes)
    if not weights.any():
        return None
    share = weights @ (claims[real_classes] == real_values) / weights.sum()
    return wilson(min(share, 1), weights.sum() ** 2 / (weights @ weights))
