"""The `linear` covariates as columns: one for a number, and indicator columns for a class."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from xned.engine.compiling import Floats
from xned.errors import InputError
from xned.labelled.axes import DEGREE, Axis, Sphere, build_single_axis
from xned.labelled.numbers import check_known_sizes, map_elementwise, read_floats
from xned.labelled.periods import is_geographic
from xned.labelled.space import Space
from xned.labelled.units import Unit

# Each class adds a term to every local system; more distinct labels suggest identifiers, or numbers stored as text.
MAX_CLASS_COUNT = 24

type ClassLabel = str | float


@dataclass(frozen=True, eq=False)
class ClassIndicator(Axis):
    """A column that is 1 in one class of a covariate, 0 in its other classes, and NaN for any other label.

    Class 0 is the reference and has no column. All indicators of a covariate have its name.
    """

    class_indices: Mapping[ClassLabel, int]  # by label, and by CF flag meaning
    class_index: int

    def to_floats(self, variables: Sequence[xr.Variable], argument: str) -> list[xr.Variable]:
        variable = variables[0]
        class_indices = self.class_indices
        meanings = _read_flag_meanings(variable)
        if meanings and any(isinstance(label, str) for label in class_indices):  # codes may differ between files
            class_indices = {code: class_indices[text] for code, text in meanings.items() if text in class_indices}
        indicator = {label: float(index == self.class_index) for label, index in class_indices.items()}
        labels = read_labels(variable, f"{argument}: {self.key!r}")
        return [xr.Variable(variable.dims, map_elementwise(_map_labels, labels.data, indicator))]


@dataclass(frozen=True, eq=False)
class LongitudeOffset(Axis):
    """A longitude predictor as a covariate: degrees east of the sites' circular mean, in any longitude convention."""

    sphere_axis: Sphere
    center: xr.Variable  # lazy if the sites are

    def to_floats(self, variables: Sequence[xr.Variable], argument: str) -> list[xr.Variable]:
        longitude = _read_longitude(self.sphere_axis, variables[0], argument)
        return [(longitude - self.center + 180) % 360 - 180 + self.center]


def _read_longitude(axis: Sphere, variable: xr.Variable, argument: str) -> xr.Variable:
    return axis.to_floats([variable, xr.Variable((), 0.0)], argument)[0]


def _normalise_label(label: object) -> ClassLabel:
    """Convert numbers to floats and bytes to text, and remove the padding of fixed-width text."""
    if isinstance(label, int | float | np.number | np.bool_):
        return float(label)
    return (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()


def _map_labels(block: np.ndarray, values_by_label: Mapping[ClassLabel, float]) -> Floats:
    codes, labels = pd.factorize(np.asarray(block).ravel())  # a missing label has the code -1
    values = np.array([*(values_by_label.get(_normalise_label(label), np.nan) for label in labels), np.nan])
    return values[codes].reshape(np.shape(block))


def read_labels(variable: xr.Variable, description: str) -> xr.Variable:
    """Return the labels in a numpy or dask array, with fill values of numeric codes replaced by NaN."""
    check_known_sizes(variable, description)
    if not isinstance(variable.dtype, np.dtype):
        return xr.Variable(variable.dims, np.asarray(variable.data, object))
    return read_floats(variable, description)[0] if variable.dtype.kind in "iuf" else variable


def _read_flag_meanings(variable: xr.Variable) -> dict[ClassLabel, str]:
    codes, meanings = variable.attrs.get("flag_values", ()), variable.attrs.get("flag_meanings", ())
    codes = codes.replace(",", " ").split() if isinstance(codes, str) else np.ravel(codes)
    meanings = meanings.split() if isinstance(meanings, str) else list(meanings)
    if len(codes) != len(meanings) or not all(str(code).lstrip("-").replace(".", "").isdigit() for code in codes):
        return {}
    return {float(code): meaning for code, meaning in zip(codes, meanings, strict=True)}


def _is_categorical(variable: xr.Variable) -> bool:
    if isinstance(variable.dtype, pd.CategoricalDtype) or variable.dtype.kind in "bSUT":
        return True
    if variable.attrs.keys() & {"flag_values", "flag_meanings"}:
        return True
    is_object = variable.dtype.kind == "O"
    return is_object and pd.api.types.infer_dtype(variable.values.ravel()) in ("string", "bytes", "boolean")


def _find_classes(name: str, variable: xr.Variable) -> list[ClassLabel]:
    """Return the distinct labels, the most frequent first. Lazy labels other than booleans are computed."""
    if variable.dtype.kind == "b":
        return [0.0, 1.0]
    codes, labels = pd.factorize(read_labels(variable, f"linear: {name!r}").values.ravel())
    counts: Counter[ClassLabel] = Counter()
    for label, count in zip(labels, np.bincount(codes[codes >= 0]), strict=True):
        counts[_normalise_label(label)] += int(count)
    del counts[""]  # NetCDF stores missing text as the empty string
    classes = sorted(counts, key=lambda label: (-counts[label], str(label)))
    if not 0 < len(classes) <= MAX_CLASS_COUNT:
        raise InputError(
            f"linear: {name!r} has {len(classes):,} classes {classes[:3]}; expected from 1 to {MAX_CLASS_COUNT}. "
            "Merge rare classes, or convert numbers stored as text with .astype(float)."
        )
    return classes


def build_covariate_axes(name: str, variable: xr.Variable, space: Space | None = None) -> list[Axis]:
    """Return one axis for each column that the covariate contributes. It may be one of the predictors of `space`."""
    if (
        space
        and isinstance(sphere_axis := space.axes[0], Sphere)
        and is_geographic(sphere_axis)
        and name == sphere_axis.names[0]
    ):
        radians = _read_longitude(sphere_axis, variable, "linear") * (np.pi / 180)
        center = xr.ufuncs.arctan2(xr.ufuncs.sin(radians).sum(), xr.ufuncs.cos(radians).sum()) * (180 / np.pi)
        return [LongitudeOffset((name,), (build_single_axis(name, variable).attrs[0],), DEGREE, sphere_axis, center)]
    if not _is_categorical(variable):
        return [build_single_axis(name, variable)]
    classes = _find_classes(name, variable)
    class_indices = {label: index for index, label in enumerate(classes)}
    meanings = _read_flag_meanings(variable)
    class_indices |= {text: class_indices[code] for code, text in meanings.items() if code in class_indices}
    # A single class keeps one constant column, which is NaN at targets with another label.
    return [ClassIndicator((name,), ({},), Unit(), class_indices, i) for i in range(1, max(len(classes), 2))]


def group_class_columns(axes: Sequence[Axis]) -> list[list[int]]:
    """Return the indices in `axes` of each class covariate's indicators."""
    groups: dict[Hashable, list[int]] = {}
    for index, axis in enumerate(axes):
        if isinstance(axis, ClassIndicator):
            groups.setdefault(axis.key, []).append(index)
    return list(groups.values())
