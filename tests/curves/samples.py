"""Random curves with a known regression function."""

import numpy as np
import xarray as xr


def simulate_sine_curves(count, rng, components=3, nodes=101, memory=0.0):
    """Return curves and r at them. With `memory`, their coefficients follow an autoregression."""
    t, k = np.linspace(0, 1, nodes), np.arange(1, components + 1)
    coefficients = rng.uniform(-1, 1, (count, components))
    for row in range(1, count if memory else 0):
        coefficients[row] = memory * coefficients[row - 1] + np.sqrt(1 - memory**2) * coefficients[row]
    curves = xr.DataArray(
        (coefficients / k) @ (np.sqrt(2) * np.sin(np.pi * np.outer(k, t))), {"t": t}, ("case", "t"), name="x"
    )
    return curves, xr.DataArray(
        2 * ((coefficients / k) ** 2).sum(axis=1) + 2 * np.sin(1.5 * coefficients[:, 0]), dims="case", name="y"
    )


def simulate_problem(count=150, seed=0, noise=0.3, **options):
    """Return training curves, noisy responses, target curves and r at the targets."""
    rng = np.random.default_rng(seed)
    curves, truth = simulate_sine_curves(count, rng, **options)
    return curves, truth + rng.normal(0, noise, count), *simulate_sine_curves(20, rng, **options | {"memory": 0})


def compute_l2_distances(first, second):
    return np.sqrt(np.trapezoid((first.values[:, None] - second.values) ** 2, first.t.values))
