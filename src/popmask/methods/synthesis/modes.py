"""Mode-specific normalisation (Xu et al., 2019): a row as a choice for each variable, and a place in each mode."""

import warnings
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from popmask.core.randomness import sample_rows
from popmask.core.threads import one_thread
from popmask.methods.models.binned import Levels, Variable, draw_levels, into_variables
from popmask.tables.frames import require_moderate

_LEVELS, _MODES = 100, 10
_MIXTURE_ROWS = 3000
_LEAST_WEIGHT = 0.005
_DEVIATIONS = 4


@dataclass(frozen=True)
class _Choice:
    """A variable's options: the modes of its spread-out values, if it has any, and then its other states."""

    variable: Variable
    states: Levels
    means: np.ndarray
    deviations: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, variable: Variable, rng: np.random.Generator) -> "_Choice":
        states, is_continuous = variable.states(_LEVELS)
        mixture = _mixture(variable.values[states.codes == 0], rng) if is_continuous else [np.empty(0)] * 3
        return cls(variable, states, *mixture)

    @property
    def _shift(self) -> int:
        return max(len(self.means) - 1, 0)

    def __len__(self) -> int:
        return len(self.states) + self._shift

    def encode(self, rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        options, places = self.states.codes[rows] + self._shift, np.zeros(len(rows))
        is_spread = options == self._shift
        if len(self.means) and is_spread.any():
            scores = (self.variable.values[rows[is_spread], None] - self.means) / self.deviations
            likelihoods = np.log(self.weights / self.deviations) - scores**2 / 2
            modes = draw_levels(np.exp(likelihoods - likelihoods.max(axis=1, keepdims=True)), rng)
            options[is_spread], places[is_spread] = modes, scores[np.arange(len(modes)), modes] / _DEVIATIONS
        return options, places.clip(-0.99, 0.99)

    def decode(self, options: np.ndarray, places: np.ndarray, rng: np.random.Generator) -> pa.Array:
        cells = self.variable.cells
        states = np.maximum(options - self._shift, 0)
        values, are_new = cells.draw(self.states.cells(states, rng.random(len(options))), rng)
        if len(self.means):
            is_spread = states == 0
            modes = options[is_spread]
            spread = self.means[modes] + _DEVIATIONS * self.deviations[modes] * places[is_spread]
            values[is_spread], are_new[is_spread] = spread.clip(np.nanmin(cells.low), np.nanmax(cells.high)), True
        return self.variable.decoder(values, are_new)


class Modes:
    def __init__(self, table: pa.Table, rng: np.random.Generator) -> None:
        require_moderate(table, "The source")
        self._schema, self._choices = table.schema, [_Choice.of(variable, rng) for variable in into_variables(table)]
        self.sizes = tuple(map(len, self._choices))
        self.is_continuous = np.array([len(choice.means) > 0 for choice in self._choices])

    def encode(self, rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """For these source rows, every variable's option, and each continuous one's place from -1 to 1."""
        options, places = zip(*(choice.encode(rows, rng) for choice in self._choices), strict=True)
        return np.column_stack(options), np.column_stack(places)[:, self.is_continuous]

    def decode(self, options: np.ndarray, places: np.ndarray, rng: np.random.Generator) -> pa.Table:
        every = np.zeros(options.shape)
        every[:, self.is_continuous] = places
        columns = zip(self._choices, options.T, every.T, strict=True)
        return pa.table([choice.decode(option, place, rng) for choice, option, place in columns], self._schema)


def _mixture(values: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Means, deviations and weights. The variational prior leaves modes that are not needed without weight."""
    from sklearn.mixture import BayesianGaussianMixture

    values = values[sample_rows(len(values), _MIXTURE_ROWS, rng)]
    centre, scale = values.mean(), values.std() or 1e-9
    count = min(_MODES, len(np.unique(values)), len(values) // 20)
    if count < 2:
        return [np.array([centre]), np.array([scale]), np.ones(1)]
    model = BayesianGaussianMixture(
        n_components=count, covariance_type="diag", max_iter=40, weight_concentration_prior=1e-3, random_state=0
    )
    with one_thread(), warnings.catch_warnings(action="ignore"):
        model.fit((values[:, None] - centre) / scale)
    kept = model.weights_ > _LEAST_WEIGHT
    return [centre + scale * model.means_[kept, 0], scale * np.sqrt(model.covariances_[kept, 0]), model.weights_[kept]]
