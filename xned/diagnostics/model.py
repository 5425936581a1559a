"""`Dependence`: the public covariance model, with labels and units."""

import copy
import functools
import operator
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xned.diagnostics.parameters import (
    add_parameters,
    convert_parameter,
    convert_to_km,
    convert_to_one_unit,
    drop_unit,
    is_infinite,
    read_anisotropy,
    read_family,
    read_nonnegative,
    read_range,
    read_shape,
)
from xned.diagnostics.storage import DatasetWriter, Record, open_manifest, read_array, read_dataset
from xned.diagnostics.variogram_plots import plot_model
from xned.engine.covariance import FAMILIES, FAMILY_RECORDS, compute_correlations
from xned.engine.metric import convert_arc_to_chord
from xned.errors import InputError
from xned.labelled.aliases import Axes, DimsLike, LengthLike, LengthsLike, QuantityLike, VariablesLike
from xned.labelled.numbers import read_boolean_option, read_choice_option
from xned.labelled.plotting import get_or_create_axes
from xned.labelled.reprs import TableReprMixin, format_value_range
from xned.labelled.results import attach_unit, build_data_array
from xned.labelled.settings import with_default_settings_in_members
from xned.labelled.units import compute_magnitudes, get_array_unit
lazy from xned.diagnostics.simulation import simulate_dependence

_STORED_OPTIONS = ("family", "shape", "anisotropy", "sphere", "transform")


@with_default_settings_in_members
class Dependence(TableReprMixin):
    """A stationary model of dependence: the covariance at a distance r > 0 is ``sill * correlation(r / range)``.

    Models add: ``short + long`` has the sum of the two covariances, and is accepted wherever a model is. Its `sill`
    and `nugget` are totals, and its `family`, `shape`, `range` and `anisotropy` are the longest component's.

    Parameters
    ----------
    family : {"exponential", "spherical", "matern", "gaussian", "cauchy"}
        With u = r / range, the correlations are exp(-u); 1 - 1.5 u + 0.5 u³ up to u = 1; (1 + u) exp(-u) at the
        default smoothness; exp(-u²); and (1 + u²) ** (-shape / 2).
    sill : float, Quantity or DataArray
        The variance of the correlated part, without the nugget. A DataArray gives one for each slice.
    range : length, DataArray or mapping
        Such as "5 km", or ``{("lon", "lat"): "300 km", "time": "10 days"}``. In a mapping, ``numpy.inf`` makes
        the covariance constant along that predictor.
    nugget : float, Quantity or DataArray
        The variance of the uncorrelated part.
    anisotropy : (ratio, azimuth), optional
        `range` holds along the azimuth, in degrees clockwise from north, and ``ratio * range`` across it.
    shape : float, optional
        The Matérn smoothness (0.5, 1.5 by default, or 2.5), or the power at which the Cauchy family decays
        (2 by default).
    sphere : bool
        Whether `covariance` takes great-circle distances, and turns them into chords. Applied to lon/lat
        data, a model always uses the chord.
    transform : {"sqrt", "log"}, optional
        The model describes that function of the values. Only `krige` accepts such a model.

    Attributes
    ----------
    resolved : DataArray
        False for a slice whose range could not be told from the data.
    is_estimated : bool
        Whether the model, or one of its components, was fitted to data.
    variogram : Dataset or None
        The binned semivariances of the data that the model was fitted to.
    degrees_of_freedom : DataArray
        Of the Student limits of kriging with the model; infinite unless it was fitted.
    local_scale : Dataset or None
        How the variance of the fitted data changes with the location. `krige` applies it to its standard errors.

    Examples
    --------
    >>> import xned
    >>> model = xned.Dependence("exponential", sill=2, range="5 km", nugget=1)
    >>> model.covariance(["0 km", "5000 m"]).values.round(4)
    array([3.    , 0.7358])
    >>> total = model + xned.Dependence("gaussian", sill=4, range="100 km")
    >>> float(total.sill), [component.family for component in total.components]
    (6.0, ['exponential', 'gaussian'])
    """

    def __init__(
        self,
        family: str,
        *,
        sill: QuantityLike,
        range: LengthsLike,
        nugget: QuantityLike = 0.0,
        anisotropy: tuple[float, float] | tuple[float, float, tuple[float, float] | None] | None = None,
        shape: float | None = None,
        sphere: bool = False,
        transform: str | None = None,
    ) -> None:
        self.family = read_family(family)
        self.shape = read_shape(shape, self.family)
        self.sill, self.nugget = convert_to_one_unit(read_nonnegative(sill, "sill"), read_nonnegative(nugget, "nugget"))
        self.range: Any = (
            {key: read_range(value, allows_infinity=True) for key, value in range.items()}
            if isinstance(range, Mapping) and range
            else read_range(range)
        )
        if all(map(is_infinite, self.ranges)):
            raise InputError(f"range={range!r} is infinite along every predictor. Give at least one finite length.")
        self.anisotropy = read_anisotropy(anisotropy)
        self.sphere = read_boolean_option(sphere, "sphere")
        self.transform = None if transform is None else read_choice_option(transform, "transform", ("sqrt", "log"))
        self.resolved = xr.DataArray(True, name="resolved")
        self.degrees_of_freedom = xr.DataArray(np.inf, name="degrees_of_freedom")
        self.local_scale: xr.Dataset | None = None
        self.is_estimated = False
        self.variogram: xr.Dataset | None = None
        self._summands: tuple[Dependence, ...] = ()

    def __add__(self, other: Dependence) -> Dependence:
        if not isinstance(other, Dependence):
            return NotImplemented
        if self.transform != other.transform:
            raise InputError(
                f"The models have transform={self.transform!r} and {other.transform!r}. Add models with one transform."
            )
        components = (*self.components, *other.components)
        total = copy.copy(functools.reduce(_select_longer, components))
        sills, nuggets = convert_to_one_unit(self.sill, other.sill), convert_to_one_unit(self.nugget, other.nugget)
        total.sill, total.nugget = add_parameters(*sills), add_parameters(*nuggets)
        total.resolved = (self.resolved & other.resolved).rename("resolved")
        degrees_of_freedom = xr.ufuncs.minimum(self.degrees_of_freedom, other.degrees_of_freedom)
        total.degrees_of_freedom = degrees_of_freedom.rename("degrees_of_freedom")
        total.is_estimated, total.variogram, total.local_scale = self.is_estimated or other.is_estimated, None, None
        total._summands = tuple(component._convert_variances(total.sill) for component in components)
        return total

    def __radd__(self, other: int) -> Dependence:
        """Zero is neutral, so that the built-in `sum` adds models."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __replace__(self, *, transform: str | None) -> Dependence:
        model = copy.copy(self)
        model.transform, model._summands = (
            transform,
            tuple(copy.replace(c, transform=transform) for c in self._summands),
        )
        return model

    @property
    def components(self) -> tuple[Dependence, ...]:
        """The models of one structure that add up to this one."""
        return self._summands or (self,)

    @property
    def decay(self) -> str:
        """Whether the correlation falls as a power of the distance ("algebraic") or faster ("geometric")."""
        decays = {FAMILY_RECORDS[FAMILIES.index(component.family)].decay for component in self.components}
        return "algebraic" if "algebraic" in decays else "geometric"

    @property
    def ranges(self) -> list[xr.DataArray]:
        """The range, or each of those in a mapping."""
        return list(self.range.values()) if isinstance(self.range, dict) else [self.range]

    def covariance(self, distance: LengthsLike | Sequence[LengthLike] | np.ndarray) -> xr.DataArray:
        """The covariance at a length, or at an array of lengths; at zero it includes the nugget.

        The distance runs along the azimuth of any anisotropy, which in a sum is the longest component's. Where
        `range` is a mapping, give a mapping of distances with some of its keys.
        """
        azimuth = next((c.anisotropy.azimuth for c in (self, *self.components) if c.anisotropy), 0.0)
        terms = (component._compute_covariance(distance, azimuth) for component in self.components)
        total = functools.reduce(operator.add, terms)
        return build_data_array(attach_unit(total.variable, get_array_unit(self.sill)), total.coords, "covariance")

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the model's semivariance, over the bins that it was fitted to. Returns the matplotlib axes."""
        return plot_model(self, get_or_create_axes(ax))

    def simulate_fields(
        self,
        like: xr.DataArray,
        on: VariablesLike,
        *,
        n: int = 1,
        seed: int = 0,
        noise: bool = True,
        dim: DimsLike | None = None,
        sphere: bool | None = None,
    ) -> xr.DataArray:
        """Draw Gaussian fields with mean zero and this covariance, along a new first dimension ``realization``.

        They are exact for up to 2000 sites. Neither the chunks nor the order of the sites changes them.

        Parameters
        ----------
        like : DataArray
            Supplies the sites and the dimensions, but no values. Its slices get independent fields.
        n, seed : int
            The number of fields, and the seed of their random numbers.
        noise : bool
            Whether the fields include the nugget.
        on, dim, sphere
            As for `regress`.

        Examples
        --------
        >>> import numpy as np, xarray as xr, xned
        >>> like = xr.DataArray(np.zeros(50), coords={"x": np.arange(50)})
        >>> fields = xned.Dependence("exponential", sill=4, range=5).simulate_fields(like, "x", n=1000)
        >>> fields.shape, round(float(fields.var()))
        ((1000, 50), 4)
        """
        return simulate_dependence(self, like, on, n=n, seed=seed, noise=noise, dim=dim, sphere=sphere)

    def to_dataset(self) -> xr.Dataset:
        """Convert the model to a Dataset for NetCDF or zarr, which `from_dataset` reads in every later release.

        Examples
        --------
        >>> import xned
        >>> stored = xned.Dependence("exponential", sill=2, range="5 km").to_dataset()
        >>> stored.attrs["xned_format"], float(xned.Dependence.from_dataset(stored).range)
        (1, 5.0)
        """
        writer = DatasetWriter()
        return writer.build_dataset(self._write_record(writer, ""))

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Dependence:
        """Read the result of `to_dataset`, or a selection of its slices. A newer ``xned_format`` is refused."""
        with open_manifest(dataset) as manifest:
            return _read_record(dataset, manifest)

    def _write_record(self, writer: DatasetWriter, prefix: str) -> Record:
        record: Record = {"is_estimated": self.is_estimated}
        if self._summands:
            components = enumerate(self._summands, 1)
            record["components"] = [c._write_record(writer, f"component{number}_") for number, c in components]
        else:
            record |= {name: getattr(self, name) for name in _STORED_OPTIONS}
            record |= {name: writer.add_dataset(getattr(self, name), prefix + name) for name in ("sill", "nugget")}
            record["ranges"] = [
                {"key": key, "length": writer.add_dataset(length, prefix + _build_range_name(key))}
                for key, length in (self.range.items() if isinstance(self.range, dict) else [(None, self.range)])
            ]
        for name in "resolved", "degrees_of_freedom", "variogram", "local_scale":
            if (value := getattr(self, name)) is not None:
                record[name] = writer.add_dataset(value, prefix + name)
        return record

    def _convert_variances(self, like: xr.DataArray) -> Dependence:
        """A copy whose sill and nugget are in the unit of `like`."""
        model = copy.copy(self)
        model.sill, model.nugget = (
            convert_parameter(array, get_array_unit(like)) for array in (self.sill, self.nugget)
        )
        return model

    def _compute_covariance(self, distance: object, azimuth: float) -> xr.DataArray:
        """One structure's bare covariance, with the first distance taken along `azimuth`."""
        if not isinstance(self.range, dict) and not isinstance(distance, Mapping):
            pairs = [(distance, self.range)]
        elif (
            isinstance(self.range, dict) and isinstance(distance, Mapping) and set() < set(distance) <= set(self.range)
        ):
            pairs = [(distance[key], self.range[key]) for key in distance]
        else:
            expected = f"a mapping with keys from {list(self.range)}" if isinstance(self.range, dict) else "a length"
            raise InputError(f"distance={distance!r} does not match the model's range. Give {expected}.")
        lags = [read_nonnegative(value, "distance", allows_sequence=True) for value, _ in pairs]
        scaled_lags = (self._scale_lag(lag, length, azimuth) for lag, (_, length) in zip(lags, pairs, strict=True))
        scaled_distance = functools.reduce(xr.ufuncs.hypot, scaled_lags)
        correlation = xr.apply_ufunc(
            compute_correlations, scaled_distance, FAMILIES.index(self.family), self.shape or 0.0
        )
        is_zero_lag = functools.reduce(operator.and_, (drop_unit(lag) == 0 for lag in lags))
        return drop_unit(self.sill) * correlation + drop_unit(self.nugget) * is_zero_lag

    def _scale_lag(self, lag: xr.DataArray, length: xr.DataArray, azimuth: float) -> xr.DataArray:
        """`lag` in units of the range `length`."""
        if is_infinite(length):
            return 0 * drop_unit(lag)
        is_first, stretch = length is self.ranges[0], 1.0
        if is_first and self.anisotropy:
            angle = np.radians(azimuth - self.anisotropy.azimuth)
            stretch = np.hypot(np.cos(angle), np.sin(angle) / self.anisotropy.ratio)
        if is_first and self.sphere:
            if not get_array_unit(lag).is_specified and compute_magnitudes(lag).any():
                raise InputError(
                    f"distance={format_value_range(lag)} is ambiguous on the sphere. Give '50 km', or '2 deg' of arc."
                )
            return stretch * convert_arc_to_chord(convert_to_km(lag)) / convert_to_km(length)
        if get_array_unit(lag).is_specified and not get_array_unit(length).is_specified:
            raise InputError(
                f"distance={format_value_range(lag)} has a unit, but the model's range has none. Give bare numbers."
            )
        return stretch * drop_unit(convert_parameter(lag, get_array_unit(length))) / drop_unit(length)

    def _describe_structure(self) -> dict[str, str]:
        ranges = self.range.items() if isinstance(self.range, dict) else [(None, self.range)]
        ratio, azimuth, _ = self.anisotropy or (None, None, None)
        return {
            "family": self.family + (f" (shape {self.shape:g})" if self.shape else ""),
            "sill": format_value_range(self.sill),
            "range": "; ".join(
                format_value_range(value) + f" along {key}" * (key is not None) for key, value in ranges
            ),
            "anisotropy": f"ratio {ratio:.2f}, longest at azimuth {azimuth:.0f}°" if ratio else "",
        }

    def _get_repr_fields(self) -> dict[str, str]:
        fields = self._describe_structure()
        if self._summands:
            fields = {"family": " + ".join(component.family for component in self._summands), "sill": fields["sill"]}
        for number, component in enumerate(self._summands, 1):
            structure = component._describe_structure()
            details = (f"{name} {text}" for name, text in structure.items() if text and name != "family")
            fields[f"component {number}"] = ", ".join([structure["family"], *details])
        unresolved_count = int((~self.resolved).sum())
        sizes = _merge_sizes([*self.ranges, self.sill])
        return (
            {"family": fields["family"], "decay": self.decay, "nugget": format_value_range(self.nugget)}
            | fields
            | {
                "transform": self.transform or "",
                "slices": ", ".join(f"{dim}: {size}" for dim, size in sizes.items()),
                "unresolved": f"the range, in {unresolved_count} of {self.resolved.size} slices"
                * bool(unresolved_count),
            }
        )


def _build_range_name(key: object) -> str:
    names = () if key is None else key if isinstance(key, tuple) else (key,)
    return re.sub(r"\W+", "_", "_".join(["range", *map(str, names)]))


def _read_record(dataset: xr.Dataset, record: Record) -> Dependence:
    """Invert `Dependence._write_record`."""
    if "components" in record:
        model = functools.reduce(operator.add, (_read_record(dataset, item) for item in record["components"]))
    else:
        keys = [tuple(item["key"]) if isinstance(item["key"], list) else item["key"] for item in record["ranges"]]
        lengths = [read_array(dataset, item["length"], "range") for item in record["ranges"]]
        model = Dependence(
            sill=read_array(dataset, record["sill"], "sill"),
            nugget=read_array(dataset, record["nugget"], "nugget"),
            range=lengths[0] if keys == [None] else dict(zip(keys, lengths, strict=True)),
            **{name: record[name] for name in _STORED_OPTIONS},
        )
    model.is_estimated = bool(record["is_estimated"])
    model.resolved = read_array(dataset, record["resolved"], "resolved")
    model.degrees_of_freedom = read_array(dataset, record["degrees_of_freedom"], "degrees_of_freedom")
    model.variogram, model.local_scale = (
        read_dataset(dataset, record[name]) if name in record else None for name in ("variogram", "local_scale")
    )
    return model


def _merge_sizes(arrays: Iterable[xr.DataArray]) -> dict[Hashable, int]:
    return {dim: size for array in arrays for dim, size in array.sizes.items()}


def _select_longer(first: Dependence, second: Dependence) -> Dependence:
    """The model with the longer first range. One that is constant along a predictor is never the longer."""
    if any(map(is_infinite, first.ranges)) or any(map(is_infinite, second.ranges)):
        return first if any(map(is_infinite, second.ranges)) else second
    try:
        lengths = convert_to_one_unit(first.ranges[0], second.ranges[0])
    except InputError:  # such as km and degrees of arc, which only the sites can relate
        return first
    first_length, second_length = (np.fmax.reduce(compute_magnitudes(length), axis=None) for length in lengths)
    return second if second_length > first_length else first
