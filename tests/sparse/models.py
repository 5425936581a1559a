"""Simulated regressions whose variables and directions are known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xarray as xr


class TrueModel(NamedTuple):
    link: Callable  # of the indices
    directions: list  # over the leading variables
    noise_std: float

    @property
    def support(self):
        return list(range(np.shape(self.directions)[1]))

    def compute_indices(self, x):
        return np.array(self.directions, float) @ x[:, self.support].T

    def compute_mean(self, x):
        return self.link(*self.compute_indices(x)) + np.zeros(len(x))


INVERSE_SQRT_3 = 3**-0.5

# The search's constants were tuned on these models.
TUNING_MODELS = {
    "linear": TrueModel(lambda u: u, [[1, -1, 0.5, 0.5]], 0.5),
    "sine": TrueModel(lambda u: np.sin(2 * u), [[INVERSE_SQRT_3] * 3], 0.3),
    "square": TrueModel(lambda u: u**2, [[1]], 0.5),
    "product": TrueModel(lambda u, v: u * v, np.eye(2), 0.5),
    "ratio": TrueModel(lambda u, v: u / (0.5 + (v + 1.5) ** 2), np.eye(2), 0.5),
    "two": TrueModel(
        lambda u, v: u**2 + 2 * np.sin(1.5 * v),
        INVERSE_SQRT_3 * np.array([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, -1, 1]]),
        0.5,
    ),
    "three": TrueModel(
        lambda u, v, w: u * v / 2 + 2 * np.tanh(2 * w), [[1, 1, 0, 0, 0], [0, 0, 1, 1, 0], [0, 0, 0, 0, 1]], 0.5
    ),
    "three-way": TrueModel(lambda u, v, w: u * v * w, np.eye(3), 0.5),
    "wave": TrueModel(lambda u: np.cos(4 * u), [[0.5**0.5] * 2], 0.3),
    "weak": TrueModel(lambda u: u, [[1, 0.5, 0.3, 0.3, 0.3]], 1.0),
    "noise": TrueModel(lambda: 0.0, np.empty((0, 0)), 1.0),
}

# These models were not used for tuning.
HELD_OUT_MODELS = {
    "exponential": TrueModel(lambda u: np.exp(u / 2), [[1, -1, 0.7]], 0.5),
    "kink": TrueModel(lambda u: np.abs(u), [[1, 0.8, -0.6, 0.5]], 0.4),
    "step": TrueModel(lambda u: 2.0 * (u > 0.5), [[1, -1]], 0.5),
    "bump": TrueModel(lambda u, v: 3 * np.exp(-(u**2 + v**2) / 2), np.eye(2), 0.4),
    "gated": TrueModel(lambda u, v: u / (1 + np.exp(-3 * v)), [[1, 1, 0, 0], [0, 0, 1, -1]], 0.3),
    "cone": TrueModel(lambda u, v: np.hypot(u, v), [[1, 1, 0], [0, 0, 1.5]], 0.3),
    "cubic": TrueModel(lambda u: u**3 - 3 * u, [[0.8, 0.6]], 0.5),
    "ripple": TrueModel(lambda u: np.sin(5 * u), [[0.6, -0.8]], 0.3),
    "checks": TrueModel(lambda u, v: np.sin(2 * u) * np.sin(2 * v), np.eye(2), 0.2),
}


def simulate_regression(true_model, row_count, variable_count, seed, autocorrelation=0.0):
    """Return a response, its predictors and its mean. Predictors and errors are AR(1) along the rows."""
    rng = np.random.default_rng(seed)
    x, errors = rng.normal(size=(row_count, variable_count)), rng.normal(size=row_count)
    for row in range(1, row_count if autocorrelation else 0):
        for series in x, errors:
            series[row] = autocorrelation * series[row - 1] + np.sqrt(1 - autocorrelation**2) * series[row]
    mean = true_model.compute_mean(x)
    y = xr.DataArray(mean + true_model.noise_std * errors, dims="sample", name="y")
    return y, xr.DataArray(x, {"variable": np.arange(variable_count)}, ("sample", "variable")), mean
