"""The panels of `Fit.plot`."""

import functools
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xned.engine.compiling import Floats
from xned.errors import InputError
from xned.fits.estimator import Panel
from xned.labelled.aliases import Axes
from xned.labelled.lookup import read_dimensions
from xned.labelled.numbers import read_integer_option
from xned.labelled.observations import Observations, arrange_axes
from xned.labelled.plotting import format_array_label, to_plottable
from xned.labelled.roles import split_words
from xned.labelled.space import Space
from xned.labelled.units import compute_magnitudes

type SliceIndices = Mapping[Hashable, int]

GRID_SIZES = {1: 400, 2: 100}  # nodes along each axis, by the number of predictors: about a screen's resolution
_MIN_MINORITY_EXTENT = 0.2  # of the other sign's: with less, half of a diverging colormap would go unused
_MAX_MARKER_COUNT = 20_000  # more markers only overlap, and draw slowly


def read_slice_indices(observations: Observations, slices: Mapping[str, object]) -> dict[Hashable, int]:
    """An index along every batch dimension."""
    data, batch_dims = observations.data, observations.batch_dims
    if sample_dims := set(read_dimensions(data, list(slices), "plot")) - set(batch_dims):
        raise InputError(f"plot: {sample_dims.pop()!r} is a sample dimension. Choose a slice along {list(batch_dims)}.")
    sizes = {dim: data.sizes[dim] for dim in batch_dims}
    return {dim: read_integer_option(slices.get(str(dim), 0), str(dim), -n, n - 1) % n for dim, n in sizes.items()}


def _select_markers(observations: Observations, indices: SliceIndices, *variables: xr.Variable) -> list[np.ndarray]:
    """One slice of each variable, flattened and thinned to what a plot can show."""
    dims, step = observations.sample_dims, observations.row_count // _MAX_MARKER_COUNT + 1
    selected = (variable.isel(indices, missing_dims="ignore") for variable in variables)
    return [np.asarray(arrange_axes(variable, dims, observations.data.sizes).ravel()[::step]) for variable in selected]


def _read_axis(coordinate: xr.DataArray) -> tuple[np.ndarray, str]:
    """The positions along a plot's axis, and its label."""
    positions = to_plottable(coordinate)
    return compute_magnitudes(positions), format_array_label(positions)


def _increases_downwards(name: Hashable, attrs: Mapping[Hashable, object]) -> bool:
    """By CF's `positive`, or else if the name says depth or pressure."""
    if (positive := str(attrs.get("positive")).lower()) in ("up", "down"):
        return positive == "down"
    words = split_words(name) + split_words(attrs.get("standard_name", ""))
    return any(word.startswith(("depth", "pres", "plev")) for word in words)


def _is_vertical(coordinate: xr.DataArray, space: Space) -> bool:
    return any(space.axes[index].names[0].lower() == str(coordinate.name).lower() for index in space.vertical_indices)


def _orient_vertical_axis(coordinate: xr.DataArray, space: Space, ax: Axes) -> None:
    """Make the y axis point down if `coordinate` is a depth or a pressure."""
    attrs = dict(space.axes[space.vertical_indices[0]].attrs[0]) | coordinate.attrs
    ax.yaxis.set_inverted(_increases_downwards(coordinate.name, attrs))


def _draw_curve(observations: Observations, band: xr.Dataset, indices: SliceIndices, ax: Axes) -> None:
    """A profile has its coordinate along the y axis, and any other curve along the x axis."""
    coordinate, space, table = band[next(iter(band.estimate.dims))], observations.space, observations.table
    is_profile = _is_vertical(coordinate, space)

    def order_axes[T](along: T, across: T) -> tuple[T, T]:
        return (across, along) if is_profile else (along, across)

    if [coordinate.name] == space.names and space.unwrapped is space:
        sites, values = _select_markers(observations, indices, table.coordinates[0], table.values[0])
        is_valid = ~np.isnan(sites)
        markers = order_axes(
            to_plottable(xr.DataArray(space.axes[0].to_labels(sites[is_valid]))).values, values[is_valid]
        )
        ax.plot(*markers, ".", color="0.65", markersize=3, label="observations", zorder=1)
    positions, label = _read_axis(coordinate)
    lower, estimate, upper = (compute_magnitudes(band[name]) for name in ("lower", "estimate", "upper"))
    fill_band = ax.fill_betweenx if is_profile else ax.fill_between
    fill_band(
        positions, lower, upper, alpha=0.35, linewidth=0, label=f"{100 * band.attrs['confidence']:g}% band", zorder=2
    )
    ax.plot(*order_axes(positions, estimate), label="estimate")
    xlabel, ylabel = order_axes(label, format_array_label(band.estimate, observations.data.name))
    ax.set(xlabel=xlabel, ylabel=ylabel)
    if is_profile:
        _orient_vertical_axis(coordinate, space, ax)
    ax.legend(frameon=False)


def _select_colors(values: np.ndarray, colormap: str) -> dict[str, Any]:
    """Diverging colours about zero for values of both signs, and otherwise `colormap`."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [0.02, 0.98]) if finite.size else (0, 0)
    if min(-low, high) <= _MIN_MINORITY_EXTENT * max(-low, high):
        return {"cmap": colormap}
    return {"cmap": "RdBu_r", "vmin": -np.abs(finite).max(), "vmax": np.abs(finite).max()}


def _compute_aspect(field: xr.DataArray, space: Space) -> float | None:
    """The aspect at which a map shows equal distances as equally long; None if `field` is no map."""
    names = space.horizontal_names
    if list(field.dims) != names[::-1]:
        return None
    if space.sphere:
        return 1 / max(np.cos(np.radians(np.mean(compute_magnitudes(field[names[1]])))), 0.2)
    x, y = (space.axes[index] for index in space.horizontal_indices)
    return y.compute_unit_ratio(x) or None


def _draw_map(field: xr.DataArray, space: Space, name: Hashable, colormap: str, ax: Axes) -> None:
    """A section has its vertical coordinate along the y axis."""
    field = field.transpose(*sorted(field.dims, key=lambda dim: not _is_vertical(field[dim], space)))
    (rows, ylabel), (columns, xlabel) = (_read_axis(field[dim]) for dim in field.dims)
    values = compute_magnitudes(field)
    mesh = ax.pcolormesh(columns, rows, values, **_select_colors(values, colormap))
    ax.figure.colorbar(mesh, ax=ax, label=format_array_label(field, name))
    ax.set(xlabel=xlabel, ylabel=ylabel, aspect=_compute_aspect(field, space) or "auto")
    if _is_vertical(field[field.dims[0]], space):
        _orient_vertical_axis(field[field.dims[0]], space, ax)


def draw_agreement(observations: Observations, band: xr.Dataset, indices: SliceIndices, ax: Axes) -> None:
    """The observations against the estimate at them."""
    estimate = xr.Variable(band.estimate.dims, compute_magnitudes(band.estimate))
    ax.plot(*_select_markers(observations, indices, estimate, observations.table.values[0]), ".", markersize=3)
    ax.axline((mean := float(estimate.mean()), mean), slope=1, color="0.3", linewidth=1)
    ax.set(xlabel=format_array_label(band.estimate, "estimate"), ylabel=format_array_label(band.estimate, "observed"))


def draw_scores(scores: xr.DataArray, by_radius: bool, ax: Axes) -> None:
    sizes = scores.bandwidth if by_radius else scores.neighbors
    ax.semilogx(compute_magnitudes(sizes), compute_magnitudes(scores), ".-")
    ax.set(xlabel=format_array_label(sizes), ylabel=format_array_label(scores, "score"), title="choice of window")
    ax.tick_params(axis="x", which="minor", labelbottom=bool(np.ptp(np.log10(ax.get_xlim())) < 0.7))


def draw_variogram(empirical: xr.DataArray, modelled: Floats, ax: Axes) -> None:
    ax.plot(empirical.distance, empirical, ".", label="residuals")
    ax.plot(empirical.distance, modelled, label="model")
    ax.set(
        xlabel=format_array_label(empirical.distance),
        ylabel=format_array_label(empirical),
        title="errors",
        ylim=(0, None),
    )
    ax.legend(frameon=False)


def build_estimate_panels(
    observations: Observations, band: xr.Dataset, is_at_observations: bool, indices: SliceIndices
) -> list[Panel]:
    """`band` is one slice's interval: on a line or a plane, or else at the observations."""
    if is_at_observations:
        return [functools.partial(draw_agreement, observations, band, indices)]
    if band.estimate.ndim == 1:
        return [functools.partial(_draw_curve, observations, band, indices)]
    if band.estimate.ndim == 2:
        return [
            functools.partial(
                _draw_map, band.estimate, observations.space, observations.data.name or "estimate", "viridis"
            ),
            functools.partial(_draw_map, band.stderr, observations.space, None, "magma_r"),
        ]
    raise InputError(f"plot: the targets have the dimensions {list(band.estimate.dims)}. Give one or two.")
