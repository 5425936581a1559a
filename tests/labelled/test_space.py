"""Axis order, vertical axes, default scales, reserved names and size limits."""

import itertools

import numpy as np
import pytest
import xarray as xr

import xned
from tests.samples import assert_same, make_scattered_field, make_stations
from xned.labelled.location import read_location
from xned.labelled.observations import read_observations
from xned.labelled.sample import Sample

DATA = make_scattered_field(120)


def test_order_of_x_and_y_changes_no_result():
    variograms = [DATA.ned.variogram(list(on), direction=[0, 30], bins=4) for on in ("xy", "yx")]
    xr.testing.assert_identical(*variograms)
    grids = [DATA.ned.regress(list(on), neighbors=20).grid(shape=3, region=(0, 1, 0.4, 0.6)) for on in ("xy", "yx")]
    xr.testing.assert_identical(*grids)


def test_input_order_is_recorded():
    observations = read_observations(DATA, ["y", "height", "x"])
    assert observations.space.input_names == ("y", "height", "x")
    assert read_location(observations).sites.space.input_names == ("y", "x")
    assert read_location(observations, ["x", "y"]).sites.space.input_names == ("x", "y")


@pytest.mark.parametrize(
    ("name", "attrs"), [("z", {}), ("Depth_m", {}), ("w", {"positive": "down"}), ("w", {"axis": "Z"})]
)
def test_vertical_axis_has_a_separate_scale(name, attrs):
    data = DATA.rename("grade").assign_coords({name: DATA.height.assign_attrs(attrs)})
    for on in itertools.permutations(["x", "y", name]):
        scales = data.ned.regress(list(on), neighbors=20).scales
        assert float(scales[name]) == pytest.approx(float(data.height.std()))
        assert float(scales["x"]) == float(scales["y"]) == pytest.approx(np.sqrt((data.x.var() + data.y.var()) / 2))
        space = read_observations(data, list(on)).space
        assert [space.names[index] for index in space.plane] == ["x", "y"]


def test_one_given_length_applies_to_a_vertical_axis():
    data = DATA.assign_coords(depth=DATA.height / 1000)
    on = ["x", "y", "depth"]
    assert_same(*(data.ned.regress(on, bandwidth=length).predict() for length in (0.5, dict.fromkeys(on, 0.5))))


@pytest.mark.parametrize("is_lazy", [False, True])
def test_site_without_values_does_not_change_the_scales(is_lazy):
    data = make_scattered_field(120, slices=3, gaps=0.2).drop_vars(["y", "lon", "lat"])
    padded = xr.concat([data, make_stations(np.full((1, 3), np.nan), x=[500.0], height=[0.0])], "station")
    padded = padded.chunk(station=50, time=2) if is_lazy else padded
    results = (d.ned.regress(["x", "height"], neighbors=20).predict(x=[0.3, 0.6], height=800) for d in (padded, data))
    assert_same(*results)


@pytest.mark.parametrize("name", ["confidence", "chunks"])
def test_predictor_named_as_an_option_is_not_ignored(name):
    fit = make_stations(2 * DATA.x.values, **{name: DATA.x}).ned.regress(name, neighbors=20)
    with pytest.raises(xned.InputError, match="mapping"):
        fit.interval(**{name: 0.5})
    assert_same(fit.predict({name: 0.5}), 1)


def test_covariates_do_not_need_arithmetic_broadcasting():
    observations = read_observations(make_scattered_field(60, slices=2), ["x", "y"], linear=["height", "lat"])
    expected = Sample.from_observations(observations).table.values[0]
    with xr.set_options(arithmetic_broadcast=False):
        assert_same(Sample.from_observations(observations).table.values[0], expected)


def test_result_does_not_depend_on_earlier_metrics():
    first, second = (DATA.ned.regress(["x", "y"], neighbors=20) for _ in range(2))
    first.predict(max_distance={"x": 1e-3, "y": 1e3})
    xr.testing.assert_identical(first.predict(), second.predict())


@pytest.mark.parametrize(("chunks", "message"), [(None, "GB"), (-1, "GB"), ((10, 10), "add up")])
def test_oversized_requests_are_refused(chunks, message):
    axis = np.linspace(0, 1, 100_000)
    with pytest.raises(xned.InputError, match=message):
        DATA.ned.regress(["x", "y"], neighbors=20).predict(x=axis, y=axis, chunks=chunks)


def test_fit_owns_the_coordinates_that_it_reads_later():
    data = DATA.assign_coords(fold=("station", np.arange(120) % 4))
    fit = data.ned.regress(["x", "y"], neighbors=20, dependence="independent")
    expected = fit.validate(xned.Folds(by="fold"))
    data.fold.values[:] = np.arange(120) // 60
    assert_same(fit.validate(xned.Folds(by="fold")), expected)
