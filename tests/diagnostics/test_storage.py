import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pint
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import xned
from tests.diagnostics.fields import XY, simulate_site_field

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

SLICE_LABELS = {
    "text": ["a", "β"],
    "large integers": [5900446001, 2**60 + 1],
    "dates": pd.to_datetime(["2020-01-01", "2020-01-01T00:00:01.5"], format="ISO8601"),
    "zoned dates": pd.date_range("2020", periods=2, tz="Asia/Tokyo"),
    "360-day dates": xr.date_range("2020", periods=2, calendar="360_day", use_cftime=True),
    "categories": pd.CategoricalIndex(["a", "b"]),
}


def build_sliced_model(labels, dim="run"):
    sill = xr.DataArray([1, np.nan], {dim: labels, "depth": 5}, [dim], attrs={"units": "K2"})
    return xned.Dependence("matern", sill=sill, range="3 days", shape=2.5)


def build_sum():
    sill = xr.DataArray([1.0, 2.0], {"month": [1, 7]}, attrs={"units": "K2"})
    ranges = {("lon", "lat"): "300 km", "time": "10 days"}
    short = xned.Dependence("cauchy", sill=sill, range=ranges, nugget=0.25, shape=1, anisotropy=(0.5, 30, (10, 50)))
    return short + xned.Dependence("spherical", sill=0.5, range=ranges | {"time": np.inf}, sphere=True)


def fit_model():
    data = simulate_site_field(200, 3).assign_coords(run=[3, 4, 5])
    return (data * np.exp(3 * data.x)).assign_attrs(units="K").ned.dependence(XY)


def build_stacked_model():
    sill = xr.DataArray([[1.0, 2.0]], {"a": ["x"], "b": [1, 2]}).stack(cell=["a", "b"])
    return xned.Dependence("exponential", sill=sill, range=1)


def build_quantity_model():
    quantity = pint.get_application_registry().Quantity
    return xned.Dependence("gaussian", sill=quantity(2, "delta_degC**2"), range=quantity(3, "km"))


MODELS = {name: lambda labels=labels: build_sliced_model(labels) for name, labels in SLICE_LABELS.items()} | {
    "sum": build_sum,
    "fitted": fit_model,
    "stacked": build_stacked_model,
    "quantities": build_quantity_model,
    "dimension named sill": lambda: build_sliced_model([1, 2], "sill"),
    "transform": lambda: copy.replace(build_sum(), transform="log"),
}


def assert_identical_values(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, xr.DataArray | xr.Dataset):
        xr.testing.assert_identical(actual, expected)
        variables = expected.variables if isinstance(expected, xr.Dataset) else expected.coords
        assert all(actual[name].dtype == expected[name].dtype for name in variables)
    elif isinstance(expected, xned.Dependence):
        assert_identical_values(vars(actual), vars(expected))
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_identical_values(tuple(actual.values()), tuple(expected.values()))
    elif isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_identical_values(*pair)
    else:
        assert actual == expected


@pytest.mark.parametrize("name", MODELS)
def test_model_is_unchanged_by_every_file_format(name, tmp_path):
    model = MODELS[name]()
    assert_identical_values(xned.Dependence.from_dataset(model.to_dataset()), model)
    for engine in "netcdf4", "scipy", "zarr":
        dataset, path = model.to_dataset(), tmp_path / engine
        dataset.to_zarr(path) if engine == "zarr" else dataset.to_netcdf(path, engine=engine)
        with xr.open_dataset(path, engine=engine, chunks={}) as opened:
            restored = xned.Dependence.from_dataset(opened)
        assert_identical_values(restored, model)


def test_slices_can_be_selected_from_the_dataset():
    model = xned.Dependence.from_dataset(build_sum().to_dataset().sel(month=7))
    assert float(model.sill) == 2.5


def test_file_of_format_1_opens():
    """The file must never be regenerated."""
    model = xned.Dependence.from_dataset(xr.load_dataset(Path(__file__).with_name("dependence_format_1.nc")))
    assert_identical_values(tuple(map(vars, model.components)), tuple(map(vars, build_sum().components)))
    assert_allclose(model.covariance({"time": "10 days"}), np.array([1, 2]) / 2**0.5 + 0.5)
    assert model.is_estimated and model.degrees_of_freedom == 40 and model.variogram["count"].values.tolist() == [7, 9]
    assert model.local_scale.variance_ratio.size == 8


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda ds: ds.assign_attrs(xned_format=2), "xned_format=2.*Upgrade"),
        (lambda ds: ds.drop_attrs(), "xned_format=None"),
        (lambda ds: ds.assign_attrs(xned_model="{"), "xned_model"),
        (lambda ds: ds.drop_vars("component1_sill"), "component1_sill"),
        (lambda ds: ds.assign(component1_sill=-ds.component1_sill), "sill holds"),
        (lambda ds: ds.resolved, "must be a Dataset"),
    ],
)
def test_malformed_dataset_is_refused_by_name(corrupt, message):
    with pytest.raises(xned.InputError, match=message):
        xned.Dependence.from_dataset(corrupt(build_sum().to_dataset()))
