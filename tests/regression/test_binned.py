import numpy as np
import pytest

from tests.samples import assert_same, make_scattered_field

DATA = make_scattered_field(60_000, slices=2, gaps=0.2)
FINE, COARSE, UNEVEN = np.linspace(0, 1, 400), np.linspace(1, 0, 21), np.linspace(0, 1, 30) ** 2


def compute_relative_error(data, on, targets, **options):
    """Return the RMS binning error divided by the estimate's standard error."""
    exact, binned = (data.ned.regress(on, binned=flag, **options).predict(targets) for flag in (False, True))
    assert binned.dims == exact.dims and not (binned == exact).any()
    standard_error = float(exact.diff("time").std()) / np.sqrt(2)
    return float(np.sqrt(((binned - exact) ** 2).mean(skipna=False))) / standard_error


@pytest.mark.parametrize("axis", [FINE, COARSE, UNEVEN])
@pytest.mark.parametrize(("kernel", "bandwidth"), [("epanechnikov", 0.05), ("gaussian", 0.02)])
@pytest.mark.parametrize("degree", [0, 1])
def test_binning_error_is_small_in_plane(axis, kernel, bandwidth, degree):
    options = {"kernel": kernel, "bandwidth": bandwidth, "degree": degree}
    assert compute_relative_error(DATA, ["x", "y"], {"x": axis, "y": COARSE[:-2]}, **options) < (
        0.2 if axis is COARSE else 0.1
    )


def test_binning_error_is_small_with_weights():
    assert compute_relative_error(DATA, "x", {"x": FINE}, bandwidth=0.01, weights="height") < 0.03


def test_binning_error_is_small_with_three_predictors():
    data = DATA.assign_coords(w=DATA.height % 1)
    assert compute_relative_error(data, ["x", "y", "w"], {"x": COARSE, "y": COARSE, "w": 0.5}, bandwidth=0.15) < 0.25


@pytest.mark.parametrize("lon", [170 + 20 * COARSE, -190 + 20 * FINE])
def test_binning_error_is_small_across_antimeridian(lon):
    assert compute_relative_error(DATA, ["lon", "lat"], {"lon": lon, "lat": 50 + 12 * COARSE}, bandwidth="70 km") < 0.1


def test_chunked_matches_eager_and_empty_window_is_nan(scheduler):
    axis = np.linspace(-0.2, 1.2, 50)
    lazy, eager = (
        data.ned.regress(["x", "y"], bandwidth=0.05, binned=True).predict(x=axis, y=axis)
        for data in (DATA.chunk(station=7000, time=1), DATA)
    )
    assert scheduler.computes == 0 and eager.sel(x=slice(1.08, 2)).isnull().all()
    assert_same(lazy, eager)


def test_point_targets_fall_back_to_exact_fit():
    for options in {"neighbors": 30}, {"bandwidth": 0.05}:
        fits = (DATA.ned.regress(["x", "y"], binned=flag, **options) for flag in (False, True))
        assert_same(*(fit.predict(DATA[:50, 0]) for fit in fits), 0)


@pytest.mark.parametrize("on", [["x"], ["x", "y", "w"]])
def test_separable_gaussian_in_one_and_three_dimensions(on):
    data, targets = DATA.assign_coords(w=DATA.height % 1), {"x": COARSE, "y": COARSE[3:], "w": 0.5}
    assert compute_relative_error(data, on, targets, bandwidth=0.05, kernel="gaussian", degree=0) < 0.25


def test_lattice_wraps_around_globe():
    data = DATA.assign_coords(lon=360 * DATA.x, lat=40 * DATA.y)
    targets = {"lon": np.linspace(-180, 180, 181), "lat": 40 * COARSE}
    assert compute_relative_error(data, ["lon", "lat"], targets, bandwidth="600 km") < 0.15


def test_chunks_smaller_than_vector_match_eager():
    data = DATA[:203, 0]
    fits = (variant.ned.regress("x", bandwidth=0.2, binned=True) for variant in (data, data.chunk(station=50)))
    assert_same(*(fit.predict(x=COARSE) for fit in fits))
