"""Area weights of grid cells, observed through `mean`."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

LONLAT = ["lon", "lat"]
GLOBAL_MEAN = -15 + 42 * np.pi / 4  # of -15 + 42 cos(lat) over the sphere
LATS, LONS = np.arange(-87.5, 90, 5), np.arange(0, 360, 10.0)


def make_grid(lat=LATS, lon=LONS):
    values = np.outer(-15 + 42 * np.cos(np.radians(lat)), np.ones(len(lon)))
    return xr.DataArray(values, coords={"lat": lat, "lon": lon})


def make_curvilinear_grid():
    """Return the same field on a global grid whose pole is rotated by 50 degrees."""
    lon, lat = np.radians(np.meshgrid(np.arange(0, 360, 5), LATS))
    x, y, z = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)
    angle = np.radians(50)
    x, z = x * np.cos(angle) - z * np.sin(angle), x * np.sin(angle) + z * np.cos(angle)
    coords = {"lon": (("j", "i"), np.degrees(np.arctan2(y, x))), "lat": (("j", "i"), np.degrees(np.arcsin(z)))}
    return xr.DataArray(-15 + 42 * np.hypot(x, y), dims=("j", "i"), coords=coords)


def estimate_mean(data, on=LONLAT, **options):
    return data.ned.mean(on, method="independent", **options).estimate


@pytest.mark.parametrize(
    "lat",
    [
        LATS,
        np.arange(90, -91, -5.0),
        np.random.default_rng(0).permutation(LATS),
        np.degrees(np.arcsin(np.polynomial.legendre.leggauss(48)[0])),
        np.r_[-89:30:2, 30:91:5],
    ],
    ids=["centered", "poles", "shuffled", "gaussian", "uneven"],
)
def test_mean_of_global_grid_matches_integral(lat):
    grid = make_grid(lat)
    assert_allclose(estimate_mean(grid), GLOBAL_MEAN, atol=0.03)
    assert_allclose(estimate_mean(grid, "lat"), GLOBAL_MEAN, atol=0.03)
    assert_allclose(estimate_mean(grid.mean("lon"), "lat"), GLOBAL_MEAN, atol=0.03)


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize(
    "data",
    [
        make_grid().stack(cell=LONLAT),
        make_grid().stack(cell=LONLAT).reset_index("cell"),
        make_grid().expand_dims(time=2).stack(cell=["time", *LONLAT]).reset_index("cell"),
        make_grid().rename(lon="i", lat="j").assign_coords(lon=lambda d: d.i + 0 * d.j, lat=lambda d: d.j + 0 * d.i),
        make_curvilinear_grid(),
        make_curvilinear_grid().stack(cell=["i", "j"]),
    ],
    ids=["stacked", "flat", "flat-with-time", "meshgrid", "curvilinear", "stacked-curvilinear"],
)
def test_grid_layout_does_not_change_mean(data, is_lazy, scheduler):
    estimate = estimate_mean(data.chunk({data.dims[0]: data.shape[0] // 2}) if is_lazy else data)
    assert scheduler.computes == 0
    assert_allclose(estimate, GLOBAL_MEAN, atol=0.05)


def test_dropped_cells_do_not_enlarge_adjacent_cells():
    grid = make_grid() + np.cos(np.radians(make_grid().lon))
    masked = grid.where((abs(grid.lat) > 50) & ((grid.lon < 60) | (grid.lon > 320)))
    expected = masked.weighted(np.cos(np.radians(grid.lat))).mean()
    assert_allclose(estimate_mean(masked.dropna("lat", how="all").dropna("lon", how="all")), expected)
    assert_allclose(estimate_mean(masked.stack(cell=LONLAT).dropna("cell")), expected)


@pytest.mark.parametrize("lon", [np.arange(0, 361, 10.0), np.r_[-180:0:2, 0:180:10]], ids=["cyclic-point", "uneven"])
def test_longitudes_are_weighted_by_width(lon):
    grid = make_grid(lon=lon)
    wave = np.cos(np.radians(grid.lon)) + np.sin(np.radians(grid.lon))
    assert_allclose(estimate_mean(grid + wave), GLOBAL_MEAN, atol=0.03)


@pytest.mark.parametrize("decimals", [8, 0])
@pytest.mark.parametrize("layout", ["table", "multi-index", "trajectories", "lazy"])
def test_scattered_sites_have_equal_weights(decimals, layout):
    lon, lat = np.random.default_rng(0).uniform(50, 70, (2, 20, 30)).round(decimals)
    dims = ("float", "cycle")
    data = xr.DataArray(lat, dims=dims, coords={"lon": (dims, lon), "lat": (dims, lat)})
    stacked = data.stack(site=dims)
    table = stacked.reset_index("site", drop=True)
    data = {"table": table, "multi-index": stacked, "trajectories": data, "lazy": table.chunk(site=250)}[layout]
    assert_allclose(estimate_mean(data), lat.mean())
    assert_allclose(estimate_mean(data, "lat"), lat.mean())


def test_cell_measures_and_explicit_options_take_precedence():
    grid = make_grid()
    area = (grid.lat + 100) * xr.ones_like(grid.lon)
    measured = grid.assign_coords(cell_area=area**2).assign_attrs(cell_measures="area: cell_area")
    assert_allclose(estimate_mean(measured), grid.weighted(area**2).mean())
    assert_allclose(estimate_mean(measured, weights=xr.ones_like(grid)), grid.mean())
    assert_allclose(estimate_mean(grid, sphere=False), grid.mean())
