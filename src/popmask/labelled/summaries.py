"""A few numbers for each record, for trees and distances, which can make little of raw samples or pixels."""

import numpy as np

_MOST_KEPT, _COMPONENTS, _BANDS = 400, 64, 12
_ROWS_FOR_COMPONENTS = 3000


def summaries(blocks: list[np.ndarray]) -> np.ndarray:
    return np.hstack([_of_signals(own) if own.ndim == 3 else _reduced(own.reshape(len(own), -1)) for own in blocks])


def _of_signals(signals: np.ndarray) -> np.ndarray:
    """Each channel's distribution and spectrum, which do not depend on where a window starts."""
    quantiles = np.moveaxis(np.quantile(signals, [0, 0.1, 0.5, 0.9, 1], axis=2), 0, 2)
    spectra = np.abs(np.fft.rfft(signals))
    starts = np.unique(np.geomspace(1, spectra.shape[2], 2 * _BANDS).astype(int)) - 1
    parts = quantiles, signals.std(axis=2, keepdims=True), np.log1p(np.add.reduceat(spectra, starts, axis=2))
    return _reduced(np.concatenate(parts, axis=2, dtype=np.float32).reshape(len(signals), -1))


def _reduced(matrix: np.ndarray) -> np.ndarray:
    if matrix.shape[1] <= _MOST_KEPT:
        return matrix
    from sklearn.decomposition import PCA

    sample = matrix[:: max(len(matrix) // _ROWS_FOR_COMPONENTS, 1)]
    return np.asarray(PCA(min(_COMPONENTS, len(sample) - 1), random_state=0).fit(sample).transform(matrix))
