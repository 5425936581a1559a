"""Kriging against other packages: ``python -m tests.benchmarks.kriging_speed [scale]``.

A scale below 1 shrinks every job, for a smoke test. The cube needs the data of `tests.shared_data`.
"""

import sys

import numpy as np
import xarray as xr
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

import xned
from tests import shared_data
from tests.benchmarks import baselines
from tests.benchmarks.measure import compare_implementations, print_header
from tests.samples import make_point_targets, make_stations

XY, NEIGHBORS = ["x", "y"], 32
RANGE, NUGGET = 0.3, 0.09  # of an exponential model whose sill is one


def iterate_days(cube):
    for values in cube.transpose("time", ...).values:
        valid = ~np.isnan(values)
        yield cube.x.values[valid], cube.y.values[valid], values[valid].astype(float)


def krige_days_with_pykrige(cube, x, y):
    from pykrige.ok import OrdinaryKriging

    return [
        OrdinaryKriging(*day, variogram_model="exponential").execute("points", x, y)[0] for day in iterate_days(cube)
    ]


def krige_days_with_gstools(cube, x, y):
    import gstools

    def krige_day(east, north, values):
        model = gstools.Exponential(dim=2)
        model.fit_variogram(*gstools.vario_estimate((east, north), values), max_eval=100_000)
        return gstools.krige.Ordinary(model, (east, north), values)((x, y), return_var=False)

    return [krige_day(*day) for day in iterate_days(cube)]


def krige_locally_with_pykrige(sites, values, targets):
    from pykrige.ok import OrdinaryKriging

    parameters = {"psill": 1.0, "range": 3 * RANGE, "nugget": NUGGET}
    kriging = OrdinaryKriging(*sites.T, values, variogram_model="exponential", variogram_parameters=parameters)
    return kriging.execute("points", *targets.T, backend="C", n_closest_points=NEIGHBORS)[0]


def krige_locally_with_numpy(sites, values, targets):
    """A k-d tree and stacked solves. Unlike PyKrige, it holds no matrix of all pairs."""
    tree, out = cKDTree(sites, balanced_tree=False), []
    for block in np.array_split(targets, len(targets) // 256 + 1):
        distances, neighbor_indices = tree.query(block, NEIGHBORS)
        x, y = sites[neighbor_indices, 0], sites[neighbor_indices, 1]
        pair_distances = np.sqrt((x[:, :, None] - x[:, None]) ** 2 + (y[:, :, None] - y[:, None]) ** 2)
        right_hand_sides = np.stack([np.exp(distances / -RANGE), np.ones(neighbor_indices.shape)], axis=-1)
        simple, level = np.linalg.solve(
            np.exp(pair_distances / -RANGE) + NUGGET * np.eye(NEIGHBORS), right_hand_sides
        ).T
        out.append(
            np.sum((simple + level * (1 - simple.sum(axis=0)) / level.sum(axis=0)) * values[neighbor_indices].T, axis=0)
        )
    return np.concatenate(out)


def benchmark_cube(scale):
    train, test = shared_data.pm10()
    train = train.isel(time=slice(max(int(scale * train.sizes["time"]), 2)))
    grid = np.meshgrid(*(np.linspace(train[name].min().item(), train[name].max().item(), 50) for name in XY))
    for label, (x, y) in {"held-out stations": (test.x.values, test.y.values), "50 by 50": map(np.ravel, grid)}.items():
        compare_implementations(
            f"PM10, {train.sizes['time']} days to {label}, with fitting",
            lambda x=x, y=y: train.ned.krige(XY).predict(make_point_targets(x=x, y=y)).transpose("time", ...).values,
            PyKrige=lambda x=x, y=y: krige_days_with_pykrige(train, x, y),
            gstools=lambda x=x, y=y: krige_days_with_gstools(train, x, y),
        )


def krige_days_with_numpy(sites, cube, targets):
    """One dense solve a day for the dual weights, with all covariances computed once."""
    system = np.ones((len(sites) + 1,) * 2)
    system[:-1, :-1], system[-1, -1] = np.exp(cdist(sites, sites) / -RANGE) + NUGGET * np.eye(len(sites)), 0
    covariances, out = np.vstack([np.exp(cdist(sites, targets) / -RANGE), np.ones(len(targets))]), []
    for values in np.c_[cube, np.zeros(len(cube))]:
        is_valid, weights = ~np.isnan(values), np.zeros(len(values))
        weights[is_valid] = np.linalg.solve(system[np.ix_(is_valid, is_valid)], values[is_valid])
        out.append(weights @ covariances)
    return np.array(out)


def benchmark_network(day_count):
    generator, targets = np.random.default_rng(0), baselines.make_cell_centres(50)
    sites, complete = generator.random((150, 2)), generator.standard_normal((day_count, 150))
    coords = {name: ("station", column) for name, column in zip(XY, sites.T, strict=True)}
    model, nodes = xned.Dependence("exponential", sill=1, range=RANGE, nugget=NUGGET), targets[:50, 0]
    for gap_fraction in 0.2, 0.0:
        cube = np.where(generator.random(complete.shape) < gap_fraction, np.nan, complete)
        data = xr.DataArray(cube, coords, ("time", "station"))
        compare_implementations(
            f"150 stations by {day_count} days with {gap_fraction:.0%} gaps to 50 by 50, given model",
            lambda data=data: (
                data.ned.krige(XY, dependence=model).predict(x=nodes, y=nodes).transpose("time", "y", "x").values
            ),
            NumPy=lambda cube=cube: krige_days_with_numpy(sites, cube, targets),
        )


def benchmark_grid(count, side, **alternatives):
    sites, values = baselines.make_sample(count)
    data, targets = make_stations(values, x=sites[:, 0], y=sites[:, 1]), baselines.make_cell_centres(side)
    given_model = xned.Dependence("exponential", sill=1, range=RANGE, nugget=NUGGET)

    def krige_with_xned(model):
        return (
            data.ned.krige(XY, dependence=model).predict(x=targets[:side, 0], y=targets[:side, 0]).transpose("y", "x")
        )

    job = f"{count} points to {side} by {side}"
    calls = {
        name: lambda alternative=alternative: alternative(sites, values, targets)
        for name, alternative in alternatives.items()
    }
    compare_implementations(f"{job}, given model", lambda: krige_with_xned(given_model).values, **calls)
    compare_implementations(f"{job}, with fitting", lambda: krige_with_xned(None).values)


if __name__ == "__main__":
    scale = float(sys.argv[1]) if sys.argv[1:] else 1.0
    print_header()
    benchmark_grid(int(1e6 * scale), int(500 * scale**0.5), NumPy=krige_locally_with_numpy)
    benchmark_grid(
        max(int(5e3 * scale), 200),
        int(500 * scale**0.5),
        NumPy=krige_locally_with_numpy,
        PyKrige=krige_locally_with_pykrige,
    )
    benchmark_network(max(int(1000 * scale), 10))
    benchmark_cube(scale)
