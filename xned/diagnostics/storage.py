"""The stored format of a model: labelled arrays as the variables of one Dataset, and a JSON manifest that names them.

Every release must read every earlier version. `docs/diagnostics.md` specifies the format.
"""

import contextlib
import itertools
import json
from collections.abc import Container, Hashable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pint
import xarray as xr

from xned.errors import InputError
from xned.labelled.units import Unit, strip_unit

FORMAT_VERSION = 1

type Record = dict[str, Any]  # a JSON object


def _find_unused_name(name: str, used_names: Container[Hashable]) -> str:
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in used_names)


def _encode_values(values: Any, name: Hashable) -> np.ndarray:
    """Convert `values` to a dtype that NetCDF 3, NetCDF 4 and zarr all store exactly."""
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        values = pd.DatetimeIndex(values).tz_convert(None)
    values = np.asarray(values)
    if values.dtype.kind in "iu":
        dtypes = (dtype for dtype, limit in ((np.int32, 2**31), (float, 2**53)) if (abs(values) < limit).all())
        values = values.astype(next(dtypes, str))
    if values.dtype == object and not all(isinstance(x, str | bytes) or hasattr(x, "calendar") for x in values.flat):
        raise InputError(
            f"The model's coordinate {name!r} holds objects such as {values.flat[0]!r}, which no file format stores. "
            "Convert it to numbers, dates or text before fitting."
        )
    return values.astype(object) if values.dtype.kind in "UT" else values.copy()


def _decode_values(values: np.ndarray, dtype_name: str) -> Any:
    dtype = pd.api.types.pandas_dtype(dtype_name)
    if isinstance(dtype, np.dtype):
        return values.astype(dtype)
    if not values.ndim:
        return values
    is_zoned = isinstance(dtype, pd.DatetimeTZDtype)
    return (pd.DatetimeIndex(values, tz="UTC") if is_zoned else pd.Index(values)).astype(dtype)


class DatasetWriter:
    """Collects arrays. They share equal coordinates and dimensions; a name that is taken gets a numeric suffix."""

    def __init__(self) -> None:
        self._variables: dict[Hashable, xr.Variable] = {}
        self._coordinate_names: set[Hashable] = set()
        self._dimensions: dict[Hashable, tuple[Hashable, pd.Index]] = {}  # the original name, and the labels

    def _add_dimension(self, dim: Hashable, labels: pd.Index) -> Hashable:
        for name, (other_dim, other_labels) in self._dimensions.items():
            if other_dim == dim and other_labels.equals(labels):
                return name
        name = _find_unused_name(str(dim), self._dimensions.keys() | self._variables.keys())
        self._dimensions[name] = dim, labels
        return name

    def _add_variable(
        self, name: Hashable, variable: xr.Variable, dims: dict[Hashable, Hashable], *, is_coordinate: bool
    ) -> Record:
        values, unit = strip_unit(variable.to_base_variable().compute())
        attrs, is_quantity = dict(variable.attrs), unit.quantity_prototype is not None
        if is_quantity:
            attrs["units"] = unit.attribute_value
        stored = xr.Variable([dims[dim] for dim in variable.dims], _encode_values(values, name), attrs)
        stored_name = dims[name] if is_coordinate and variable.dims == (name,) else name
        if not (
            is_coordinate and stored_name in self._coordinate_names and stored.identical(self._variables[stored_name])
        ):
            other_dims = self._dimensions.keys() - (set(stored.dims) if is_coordinate else set())
            stored_name = _find_unused_name(str(stored_name), self._variables.keys() | other_dims)
            self._variables[stored_name] = stored
        if is_coordinate:
            self._coordinate_names.add(stored_name)
        dtype = "object" if values.dtype.kind == "T" else str(values.dtype)
        return {"variable": stored_name, "dtype": dtype, "quantity": unit.label if is_quantity else None}

    def add_dataset(self, dataset: xr.Dataset | xr.DataArray, prefix: str) -> Record:
        """Add the variables of a Dataset after `prefix`, or a DataArray as `prefix`. Return the record for reading."""
        dims = {dim: self._add_dimension(dim, dataset.get_index(dim)) for dim in dataset.dims}
        levels = {d: list(i.names) for d in dims if isinstance(i := dataset.get_index(d), pd.MultiIndex)}
        record = {
            "dims": {stored: str(dim) for dim, stored in dims.items()},
            "coords": {
                str(name): self._add_variable(name, variable, dims, is_coordinate=True)
                for name, variable in dataset.coords.variables.items()
                if name not in levels
            },
            "levels": levels,
        }
        if isinstance(dataset, xr.DataArray):
            return record | self._add_variable(prefix, dataset.variable, dims, is_coordinate=False)
        variables = {
            str(name): self._add_variable(f"{prefix}_{name}", array.variable, dims, is_coordinate=False)
            for name, array in dataset.data_vars.items()
        }
        return record | {"variables": variables, "attrs": dataset.attrs}

    def build_dataset(self, manifest: Record) -> xr.Dataset:
        attrs = {"xned_format": FORMAT_VERSION, "xned_model": json.dumps(manifest, allow_nan=False)}
        return xr.Dataset(self._variables, attrs=attrs).set_coords(self._coordinate_names)


def _read_variable(dataset: xr.Dataset, record: Record, dims: dict[str, str]) -> xr.Variable:
    stored = dataset.variables[record["variable"]]
    values, attrs = stored.values, dict(stored.attrs)
    if values.dtype.kind == "m" and not record["dtype"].startswith("timedelta"):  # opened with decode_timedelta=True
        attrs["units"] = stored.encoding["units"]
        values = np.asarray(values / pd.Timedelta(1, attrs["units"]).to_timedelta64())
    values = _decode_values(values, record["dtype"])
    if record["quantity"] is not None:
        prototype = pint.get_application_registry().Quantity(0.0)
        values, unit_attrs = Unit(record["quantity"], prototype, pint_syntax=True).attach_to(values)
        attrs = {key: value for key, value in attrs.items() if key != "units"} | unit_attrs
    return xr.Variable([dims[str(dim)] for dim in stored.dims], values, attrs)


def _read_coordinates(dataset: xr.Dataset, record: Record) -> xr.Coordinates:
    variables = {name: _read_variable(dataset, item, record["dims"]) for name, item in record["coords"].items()}
    coordinates = xr.Dataset(coords=variables)
    return coordinates.set_index({d: names for d, names in record["levels"].items() if d in coordinates.dims}).coords


def read_array(dataset: xr.Dataset, record: Record, name: str) -> xr.DataArray:
    """Invert `DatasetWriter.add_dataset` for a DataArray."""
    variable = _read_variable(dataset, record, record["dims"])
    return xr.DataArray(variable, _read_coordinates(dataset, record), name=name, attrs=variable.attrs)


def read_dataset(dataset: xr.Dataset, record: Record) -> xr.Dataset:
    """Invert `DatasetWriter.add_dataset` for a Dataset."""
    variables = {name: _read_variable(dataset, item, record["dims"]) for name, item in record["variables"].items()}
    return xr.Dataset(variables, _read_coordinates(dataset, record), record["attrs"])


@contextlib.contextmanager
def open_manifest(dataset: object) -> Iterator[Record]:
    """Check the version and yield the manifest. Within the context, any inconsistency raises `InputError`."""
    remedy = "Give the result of Dependence.to_dataset(), with all its variables and attributes."
    if not isinstance(dataset, xr.Dataset):
        raise InputError(f"dataset must be a Dataset, not {type(dataset).__name__}. {remedy}")
    version = dataset.attrs.get("xned_format")
    if not isinstance(version, Integral) or isinstance(version, bool) or int(version) < 1:
        raise InputError(f"dataset has the attribute xned_format={version!r}; expected a positive integer. {remedy}")
    if int(version) > FORMAT_VERSION:
        raise InputError(
            f"dataset has xned_format={version}, but this release reads versions up to {FORMAT_VERSION}. Upgrade xned."
        )
    try:
        yield json.loads(dataset.attrs["xned_model"])
    except KeyError as error:
        raise InputError(f"dataset lacks the variable, attribute or manifest entry {error}. {remedy}") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"dataset is not a valid model of xned_format={version} in xned_model: {error}") from error
