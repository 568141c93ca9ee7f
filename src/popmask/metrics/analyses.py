"""An analyst's regression and clustering, to be run on an original and on its release."""

import warnings
from dataclasses import dataclass

import numpy as np

from popmask.core.threads import one_thread


def coefficient_intervals(design: np.ndarray, outcome: np.ndarray, *, is_binary: bool) -> np.ndarray | None:
    """The two ends of each term's 95% interval, by least squares or a logit. None where the fit is not determined."""
    from statsmodels.discrete.discrete_model import Logit
    from statsmodels.regression.linear_model import OLS

    scales = np.abs(design).max(axis=0, initial=1e-300)
    if len(design) <= design.shape[1] or not np.ptp(outcome) or np.linalg.matrix_rank(design / scales) < len(scales):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            fitted = (
                Logit(outcome, design / scales).fit(disp=False) if is_binary else OLS(outcome, design / scales).fit()
            )
            return np.asarray(fitted.conf_int() / scales[:, None])
    except np.linalg.LinAlgError:
        return None


def interval_overlaps(real: np.ndarray, released: np.ndarray) -> np.ndarray:
    """The shared length as a mean share of both lengths (Karr et al., 2006), and 0 for intervals that do not meet."""
    shared = np.minimum(real[:, 1], released[:, 1]) - np.maximum(real[:, 0], released[:, 0])
    with np.errstate(all="ignore"):
        overlaps = (shared / np.diff(real)[:, 0] + shared / np.diff(released)[:, 0]) / 2
    return np.asarray(np.clip(np.nan_to_num(overlaps), 0, 1))


@dataclass(frozen=True)
class Clusters:
    labels: np.ndarray
    distances: np.ndarray
    """From each point to its centre."""
    davies_bouldin: float


def clusters_of(points: np.ndarray, clusters: int) -> Clusters | None:
    """The k-means clustering of the points. None if too few are distinct."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import davies_bouldin_score

    if len(np.unique(points, axis=0)) <= clusters:
        return None
    with one_thread():
        model = KMeans(clusters, n_init=10, random_state=0).fit(points)
    distances = np.linalg.norm(points - model.cluster_centers_[model.labels_], axis=1)
    return Clusters(model.labels_, distances, float(davies_bouldin_score(points, model.labels_)))


def cluster_quality(points: np.ndarray, clusters: int) -> tuple[float, float] | None:
    """The Davies-Bouldin index, and the mean distance to a centre."""
    found = clusters_of(points, clusters)
    return None if found is None else (found.davies_bouldin, float(found.distances.mean()))
