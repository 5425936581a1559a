"""Fields with known distributions, each specified by its constants, with its covariance, and by its model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import signal, sparse

from xned import NED, Geometric


def make_site_array(points, values=0.0):
    points = np.atleast_2d(points)
    coords = {name: ("site", axis) for name, axis in zip("xyz", points, strict=False)}
    return xr.DataArray(np.broadcast_to(values, points.shape[1]).copy(), coords, "site")


def compute_mean_bound(points, assumptions, weights=None, **options):
    data = make_site_array(points)
    weights = None if weights is None else xr.DataArray(weights, dims="site")
    return data.ned.bernstein(list(data.coords), assumptions, weights=weights, **options)


class Case(NamedTuple):
    points: np.ndarray
    constants: dict
    covariance: Callable | None
    model: NED | None
    sample_errors: Callable  # of the weighted mean, given a generator and the number of run_count
    weights: np.ndarray | None = None


def _make_error_sampler(influence, event_probability=None):
    def sample_errors(rng, run_count):
        probability, batches = event_probability or 0.5, []
        for _ in range(run_count // 100):
            hits = rng.random((100, len(influence)), np.float32) < probability
            batches.append((hits @ influence - probability * influence.sum()) * (1 if event_probability else 2))
        return np.concatenate(batches)

    return sample_errors


def build_autoregression_case(phi, n, event_probability=None):
    std, innovation_bound = (
        (np.sqrt(event_probability * (1 - event_probability)), 1 - event_probability)
        if event_probability
        else (1.0, 1.0)
    )
    sigma = std * np.sqrt((1 - phi) / (1 + phi))
    influence = signal.lfilter([1 - phi], [1, -phi], np.r_[np.full(n, 1 / n), np.zeros(400)])
    constants = {"std": sigma, "bound": innovation_bound, "decay": lambda r: sigma * phi ** (np.floor(r) + 1)}
    model = NED.autoregression(
        phi, step=1, innovation_std=std * (1 - phi), innovation_bound=innovation_bound * (1 - phi)
    )
    covariance = Geometric(sigma**2, -1 / np.log(phi))
    return Case(np.arange(n)[None], constants, covariance, model, _make_error_sampler(influence, event_probability))


def build_markov_case(n):
    def sample_errors(rng, run_count):
        return np.array([np.cumprod(np.where(rng.random(n) < 0.25, -1, 1)).mean() for _ in range(run_count)])

    constants = {"std": 1, "bound": 1, "mixing": lambda g: 0.5 ** (np.floor(g) + 1) / 4}
    return Case(np.arange(n)[None], constants, Geometric(1, 1 / np.log(2)), None, sample_errors)


def _build_envelope(distances, values):
    """Return a function that gives the maximum of `values` at a distance or beyond."""
    order = np.argsort(distances)
    maxima = np.r_[np.maximum.accumulate(values[order][::-1])[::-1], 0]
    return lambda d: maxima[np.searchsorted(distances[order], d)]


def build_moving_average_case(points, weights=None):
    n = points.shape[1]
    offsets = np.indices((4, 4)).reshape(2, 1, -1) - 1
    nodes = np.floor(points)[..., None] + offsets
    distances = np.linalg.norm(nodes - points[..., None], axis=0)
    innovation_weights = np.maximum(1 - distances / 1.5, 0)
    innovation_weights /= innovation_weights.sum(axis=1, keepdims=True)
    columns = np.unique(nodes[0] * 1e6 + nodes[1], return_inverse=True)[1].ravel()
    matrix = sparse.csr_array((innovation_weights.ravel(), (np.repeat(np.arange(n), 16), columns)))
    matrix.eliminate_zeros()
    grid = np.linspace(0, 1.5, 301)
    tail_norms = np.array([np.sqrt((innovation_weights**2 * (distances > r)).sum(axis=1).max()) for r in grid])
    constants = {"std": np.linalg.norm(innovation_weights, axis=1).max(), "bound": 1}
    constants["decay"] = lambda r: tail_norms[np.searchsorted(grid, r, "right") - 1]
    pairs = (matrix @ matrix.T).tocoo()
    covariance = _build_envelope(np.linalg.norm(points.T[pairs.row] - points.T[pairs.col], axis=1), pairs.data)
    model = NED.moving_average(radius=1.5, step=1, innovation_bound=1)
    influence = matrix.T @ (np.full(n, 1 / n) if weights is None else weights)
    return Case(points, constants, covariance, model, _make_error_sampler(influence[influence != 0]), weights)


def build_local_linear_case(points, bandwidth):
    offsets = points - [[0], [points[1].mean()]]
    kernel = np.maximum(1 - (offsets / bandwidth) ** 2, 0).prod(axis=0)
    design = np.r_[np.ones((1, len(kernel))), offsets]
    return build_moving_average_case(points, np.linalg.solve(design * kernel @ design.T, design * kernel)[0])


def build_rook_matrix(side):
    line = sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(side, side))
    return sparse.kronsum(line, line, "csr") / 4


def build_tobit_case(side):
    points = np.indices((side, side)).reshape(2, -1)
    model = NED.tobit(build_rook_matrix(side), 0.4, reach=1, innovation_bound=1, distribution="uniform")

    def sample_errors(rng, run_count):
        like = make_site_array(points).expand_dims(run=500)
        means = np.concatenate(
            [model.simulate(like, ["x", "y"], seed=seed).mean("site") for seed in range(run_count // 500)]
        )
        return means - means.mean()

    return Case(points, {"std": model.std, "bound": model.bound, "decay": model.decay}, None, model, sample_errors)


def list_cases(n):
    """Return a factory for each case, by name."""
    rng, side = np.random.default_rng(0), np.sqrt(n)
    uniform, x = rng.uniform(0, side, (2, n)), rng.uniform(0, n, n)
    clusters = rng.uniform(0.1 * side, 0.9 * side, (2, 5))[:, np.arange(n // 2) % 5] + rng.normal(0, 2, (2, n // 2))
    return {
        "AR 0.5": lambda: build_autoregression_case(0.5, n),
        "AR 0.9": lambda: build_autoregression_case(0.9, n),
        "rare AR": lambda: build_autoregression_case(0.5, n, 0.002),
        "Markov": lambda: build_markov_case(n),
        "MA uniform": lambda: build_moving_average_case(uniform),
        "MA clustered": lambda: build_moving_average_case(np.c_[uniform[:, : n // 2], clusters]),
        "MA curve": lambda: build_moving_average_case(np.array([x, 10 * np.sin(x / 50)])),
        "local linear": lambda: build_local_linear_case(uniform, 0.3 * side),
        "Tobit": lambda: build_tobit_case(int(side) // 2),
    }


def build_case_assumptions(case):
    assumptions = {"constants": NED(**case.constants)}
    if case.covariance is not None:
        assumptions["covariance"] = NED(**case.constants, covariance=case.covariance)
    return assumptions | ({} if case.model is None else {"model": case.model})
