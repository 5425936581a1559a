"""The predictors as a set of axes: their roles, their scale groups, and the metric that given lengths imply."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import tau

import numpy as np
import xarray as xr

from xned.engine.compiling import Floats
from xned.engine.metric import EARTH_RADIUS_KM, Metric
from xned.errors import InputError
from xned.labelled.axes import Axis, Sphere, Time, build_single_axis
from xned.labelled.crs import GridMapping
from xned.labelled.geographic import Equator, find_lon_lat_pair, read_sphere_axis
from xned.labelled.lengths import read_length
from xned.labelled.periods import Periodic, PeriodicChord, build_periodic_axes, get_base_axis, is_geographic
from xned.labelled.roles import find_horizontal_pair, get_horizontal_role, is_vertical_coordinate


@dataclass(frozen=True, eq=False)
class Space:
    """Axes in the engine's order: the sphere first, and x before y. A length array has one entry per axis."""

    axes: tuple[Axis, ...]
    input_names: tuple[str, ...] = ()  # `names` in the order that the caller gave; empty for internal spaces

    @classmethod
    def from_variables(
        cls,
        variables: Mapping[str, xr.Variable],
        sphere: bool | None,
        argument: str = "on",
        grid_mapping: GridMapping | None = None,
        periods: Mapping[str, object] | None = None,
    ) -> Space:
        """Build the axes of `variables`. `argument` names the parameter in error messages."""
        periods = periods or {}
        linear = {name: variable for name, variable in variables.items() if name not in periods}
        sphere_axis = read_sphere_axis(linear, sphere, argument, grid_mapping)
        sphere_names = sphere_axis.names if sphere_axis else ()
        axes = [build_single_axis(name, variable) for name, variable in linear.items() if name not in sphere_names]
        indices = cls(tuple(axes)).horizontal_indices if axes and not sphere_axis else ()
        for index, axis in zip(sorted(indices), [axes[index] for index in indices], strict=True):
            axes[index] = axis
        periodic = build_periodic_axes(variables, periods, can_use_sphere=not (sphere_axis or indices))
        axes = [*filter(None, [sphere_axis]), *axes, *periodic]
        return cls(tuple(sorted(axes, key=lambda axis: not isinstance(axis, Sphere))), tuple(variables))

    @cached_property
    def unwrapped(self) -> Space:
        """The same predictors without their periods, each as one axis."""
        if not any(isinstance(axis, Periodic) for axis in self.axes):
            return self
        axes = list(dict.fromkeys(map(get_base_axis, self.axes)))
        if isinstance(self.axes[0], Periodic) and self.input_names:
            axes.sort(key=lambda axis: self.input_names.index(axis.names[0]))
        return Space(tuple(axes), self.input_names)

    @property
    def is_geographic(self) -> bool:
        """Whether the first axis is a longitude, with or without a latitude."""
        return is_geographic(self.axes[0])

    @property
    def names(self) -> list[str]:
        """The axes' names. A periodic predictor may add one for its sine, which `unwrapped.names` lacks."""
        return [name for axis in self.axes for name in axis.names]

    @property
    def column_names(self) -> list[str | None]:
        """The name of each coordinate column; None for the constant latitude of an `Equator`."""
        return [name for axis in self.axes for name in (*axis.names, *[None] * isinstance(axis, Equator))]

    @property
    def sphere(self) -> bool:
        """Whether the first two coordinate columns are a longitude and a latitude."""
        return isinstance(self.axes[0], Sphere)

    def convert_to_columns(self, variables: Mapping[str, xr.Variable], argument: str) -> tuple[xr.Variable, ...]:
        """Convert `variables`, keyed by predictor name, to coordinate columns."""
        return tuple(
            column
            for axis in self.axes
            for column in axis.to_floats([variables[name] for name in get_base_axis(axis).names], argument)
        )

    @cached_property
    def horizontal_indices(self) -> tuple[int, ...]:
        """Indices in `axes` of the horizontal position: (0,) on the sphere, those of x and y, or none."""
        if self.sphere:
            return (0,) * self.is_geographic
        attrs = {axis.names[0]: axis.attrs[0] for axis in self.axes if not isinstance(axis, Time | Periodic)}
        variables = {name: xr.Variable((), 0.0, attrs[name]) for name in attrs}
        pair = find_horizontal_pair(attrs) or find_lon_lat_pair(variables, None)  # lon/lat with sphere=False
        return tuple(map(self.names.index, pair or ()))

    @property
    def horizontal_names(self) -> list[str]:
        """The names of the predictors at `horizontal_indices`."""
        return [name for index in self.horizontal_indices for name in self.axes[index].names]

    @property
    def circle_axes(self) -> list[tuple[int, int]]:
        """The engine's cosine and sine axes of each periodic predictor that has them. A pair must keep one scale."""
        sines = [i for i, axis in enumerate(self.axes) if isinstance(axis, PeriodicChord) and axis.is_sine]
        return [(index - 1 + 2 * self.sphere, index + 2 * self.sphere) for index in sines]

    @property
    def time_indices(self) -> tuple[int, ...]:
        """Indices in `axes` of the dates and durations."""
        return tuple(index for index, axis in enumerate(self.axes) if isinstance(axis, Time))

    @cached_property
    def vertical_indices(self) -> tuple[int, ...]:
        """Indices in `axes` of the vertical coordinates."""
        has_horizontal = self.is_geographic or any(
            get_horizontal_role(axis.names[0], axis.attrs[0]) for axis in self.axes
        )
        return tuple(
            index
            for index, axis in enumerate(self.axes)
            if not isinstance(axis, Sphere | Time | Periodic)
            and is_vertical_coordinate(axis.names[0], axis.attrs[0], has_horizontal=has_horizontal)
        )

    def merge_periodic_slopes(
        self, columns: Sequence[xr.Variable], slopes: Mapping[str, xr.Variable], *, are_errors: bool = False
    ) -> dict[str, xr.Variable]:
        """Replace the slopes along a periodic predictor's cosine and sine by the slope along the predictor.

        `columns` are the targets' coordinates. With `are_errors`, the values are standard errors, which add as squares.
        """
        merged, column_by_name = dict(slopes), dict(zip(self.column_names, columns, strict=True))
        for axis in self.axes:
            if isinstance(axis, PeriodicChord) and axis.is_sine and axis.names[0] in merged:
                cosine_name, sine_name, radius = axis.base.names[0], axis.names[0], axis.period / tau
                first = merged.pop(sine_name) * column_by_name[cosine_name] / radius
                second = merged[cosine_name] * column_by_name[sine_name] / radius
                merged[cosine_name] = xr.ufuncs.hypot(first, second) if are_errors else first - second
        return merged

    def _group_by_unit(self) -> tuple[list[int], Floats]:
        """Return each axis's first axis with a convertible unit, and its unit as a multiple of that axis's."""
        references, factors = [], []
        for index, axis in enumerate(self.axes):
            candidates = ((i, axis.compute_unit_ratio(other)) for i, other in enumerate(self.axes[:index]))
            reference, factor = next(((i, factor) for i, factor in candidates if factor), (index, 1.0))
            references.append(reference)
            factors.append(factor)
        return references, np.array(factors)

    def get_scale_groups(self) -> tuple[list[int], Floats]:
        """Return the first axis of each axis's scale group, and the factors that make convertible units equal.

        Axes with convertible units share a scale, except that each vertical axis is a group by itself.
        """
        references, factors = self._group_by_unit()
        keys = [(reference, i if i in self.vertical_indices else None) for i, reference in enumerate(references)]
        return [keys.index(key) for key in keys], factors

    @property
    def has_common_unit(self) -> bool:
        """Whether all units are convertible, so that one given length applies to every axis."""
        return not any(self._group_by_unit()[0])

    def get_engine_scale_groups(self) -> list[list[int]]:
        """Return the indices of the engine's axes in each scale group. The sphere has three engine axes."""
        groups = [0, 0] * self.sphere + self.get_scale_groups()[0]
        return [[index for index, group in enumerate(groups) if group == key] for key in sorted(set(groups))]

    @property
    def has_single_scale(self) -> bool:
        """Whether all axes share one scale."""
        return not any(self.get_scale_groups()[0])

    @property
    def plane(self) -> tuple[int, int] | None:
        """The east and north columns for azimuths: the horizontal pair, or else the first two that share a scale."""
        if self.sphere:
            return None if isinstance(self.axes[0], Equator) else (0, 1)
        groups = self.get_scale_groups()[0]
        if (indices := self.horizontal_indices) and groups[indices[0]] == groups[indices[1]]:
            return indices[0], indices[1]
        return next(((group, index) for index, group in enumerate(groups) if group != index), None)

    def are_lengths_equal(self, lengths: Floats) -> bool:
        """Test whether `lengths`, each in its axis's unit, are all equal."""
        return self.has_common_unit and np.allclose(
            lengths * self.get_scale_groups()[1], lengths[0], rtol=1e-12, atol=0
        )

    def read_lengths(self, value: object, argument: str, *, partial: bool = False) -> Floats:
        """Convert one length, or a mapping of lengths, to each axis's unit.

        With `partial`, axes that `value` does not apply to get infinity.
        """
        if isinstance(value, Mapping):
            return self._read_length_mapping(value, argument, partial)
        length = read_length(value, argument)
        magnitudes = [axis.convert_length(length) for axis in self.axes]
        space = self.unwrapped
        remedy = f" Or give a mapping with the keys {[axis.key for axis in space.axes]}." * (len(space.axes) > 1)
        if None in magnitudes and not (partial and length.unit.is_specified and any(magnitudes)):
            axis = self.axes[magnitudes.index(None)]
            cause = "is ambiguous without a unit" if not length.unit.is_specified else "does not fit"
            if length.unit.is_specified and axis.unit.is_specified:
                cause = f"does not fit: its unit {length.unit.label!r} is unknown, or of another kind"
            raise InputError(f"{argument}={value!r} {cause}. {axis.describe_valid_lengths()}.{remedy}")
        if not length.unit.is_specified and not (space.has_common_unit and np.allclose(space.get_scale_groups()[1], 1)):
            units = {axis.key: axis.unit.label for axis in space.axes}
            raise InputError(f"{argument}={value!r} is ambiguous, since the units differ: {units}. Add a unit.{remedy}")
        return np.array([magnitude or np.inf for magnitude in magnitudes])

    def _read_length_mapping(self, value: Mapping[Hashable, object], argument: str, partial: bool) -> Floats:
        items = [(name, length) for key, length in value.items() for name in (key if isinstance(key, tuple) else [key])]
        by_name = dict(items)
        missing_names = [] if partial and items else [name for name in self.unwrapped.names if name not in by_name]
        if missing_names or len(by_name) < len(items) or not set(by_name) <= set(self.names):
            keys = [axis.key for axis in self.unwrapped.axes]
            raise InputError(f"{argument} has the keys {list(value)}. Give one length for each of {keys}.")
        by_name = {
            a.key: by_name[a.base.key] for a in self.axes if isinstance(a, Periodic) and a.base.key in by_name
        } | by_name
        lengths = []
        for axis in self.axes:
            magnitudes = [
                Space((axis,)).read_lengths(by_name[name], argument)[0] for name in axis.names if name in by_name
            ]
            if magnitudes and not np.isclose(magnitudes[0], magnitudes[-1], rtol=1e-12, atol=0):
                raise InputError(f"{argument} differs between {axis.key}. Give the pair one length, or sphere=False.")
            lengths.append(magnitudes[0] if magnitudes else np.inf)
        return np.array(lengths)

    def build_metric(self, lengths: Sequence[float] | Floats) -> Metric:
        """Build the metric in which each of `lengths` is a distance of one."""
        return build_metric_from_lengths(lengths, self.sphere)


def build_metric_from_lengths(lengths: Sequence[float] | Floats, sphere: bool) -> Metric:
    """Build the metric in which each of `lengths` is a distance of one. With `sphere`, the first is in km."""
    scale = 1 / np.asarray(lengths, float)
    return Metric(np.r_[[scale[0] * EARTH_RADIUS_KM] * 3, scale[1:]] if sphere else scale, sphere)


def get_metric_lengths(metric: Metric) -> Floats:
    """Return the length along each axis that is a distance of one in `metric`."""
    return 1 / (np.r_[metric.scale[0] / EARTH_RADIUS_KM, metric.scale[3:]] if metric.sphere else metric.scale)
