"""MDAV (Domingo-Ferrer and Torra, 2005): groups of k near points, formed from the outside in."""

import numpy as np

_FEW = 8


class _Remaining:
    """Points as columns, with half their squared norm below, so that one product ranks them by distance."""

    def __init__(self, points: np.ndarray) -> None:
        self.columns = np.vstack([points.T, np.square(points).sum(axis=1) / 2])
        self.rows, self.count, self.total = np.arange(len(points)), len(points), self.columns.sum(axis=1)

    def distances(self, point: np.ndarray) -> np.ndarray:
        (weights := -point)[-1] = 1
        return np.asarray(weights @ self.columns[:, : self.count])

    def take_around(self, place: int, k: int) -> tuple[list[int], np.ndarray]:
        """The rows of that point's group, and its distances to those that remain."""
        distances, taken = self.distances(self.columns[:, place]), []
        for at in sorted(_least(distances, k), reverse=True):
            self.count = last = self.count - 1
            taken.append(self.rows[at])
            self.total -= self.columns[:, at]
            self.columns[:, at], self.rows[at], distances[at] = self.columns[:, last], self.rows[last], distances[last]
        return taken, distances[: self.count]


def mdav(points: np.ndarray, k: int) -> np.ndarray:
    """Each point's group. All have k points but the last, which has under 2k."""
    left, groups = _Remaining(points), list[list[int]]()
    while left.count >= 2 * k:
        first, distances = left.take_around(int(left.distances(left.total / left.count).argmax()), k)
        groups.append(first)
        if left.count >= 2 * k:
            groups.append(left.take_around(int(distances.argmax()), k)[0])
    labels = np.full(len(points), len(groups))
    labels[np.array(groups, dtype=np.int64).ravel()] = np.repeat(np.arange(len(groups)), k)
    return labels


def mdav_in_blocks(points: np.ndarray, k: int, most: int) -> np.ndarray:
    """MDAV's time is quadratic, so a large table is first cut into blocks, by two-means."""
    if len(points) <= max(most, 20 * k):
        return mdav(points, k)
    centred = points - points.mean(axis=0)
    along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
    order, sizes = np.argsort(along, kind="stable"), np.arange(1, len(points))
    gains = np.cumsum(along[order])[:-1] ** 2 / (sizes * sizes[::-1])
    is_allowed = (sizes % k == 0) & (np.minimum(sizes, sizes[::-1]) >= max(len(points) // 50, k))
    first, second = np.split(order, [sizes[np.where(is_allowed, gains, -1).argmax()]])
    labels = np.empty(len(points), dtype=np.int64)
    labels[first] = mdav_in_blocks(points[first], k, most)
    labels[second] = mdav_in_blocks(points[second], k, most) + labels[first].max() + 1
    return labels


def _least(values: np.ndarray, count: int) -> list[int]:
    if count > _FEW:
        return list(np.argpartition(values, count - 1)[:count])
    places = []
    for _ in range(count):
        places.append(int(values.argmin()))
        values[places[-1]] = np.inf
    return places
