"""Shared plotting steps: create matplotlib axes, convert coordinates, and format labels and legends."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xned.errors import InputError
from xned.labelled.units import compute_magnitudes, strip_unit

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

MAX_CURVE_COUNT = 10  # the length of matplotlib's default colour cycle


def _get_or_create_axes(ax: Axes | Sequence[Axes] | np.ndarray | None, count: int) -> Any:
    """Return `ax`, or else `count` axes in a new figure: one Axes, or an array of several."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib. Install it with: pip install 'xned[plot]'") from error
    if count == 1:
        return pyplot.subplots(layout="constrained")[1]
    row_count = 1 + (count > 3)
    figure_size = 4.8 * count / row_count, 3.7 * row_count
    return pyplot.subplots(row_count, -(-count // row_count), layout="constrained", figsize=figure_size)[1].ravel()


def get_or_create_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or else the axes of a new figure."""
    return _get_or_create_axes(ax, 1)


def draw_panels(
    ax: Axes | Sequence[Axes] | np.ndarray | None, draw_functions: Sequence[Callable[[Axes], object]]
) -> Any:
    """Call one of `draw_functions` on each of the axes in `ax`, or all of them in a new figure. Return the axes."""
    axes = _get_or_create_axes(ax, len(draw_functions))
    for draw_function, panel_axes in zip(draw_functions, np.ravel(axes), strict=False):
        draw_function(panel_axes)
    return axes


def escape_mathtext(text: object) -> str:
    """Escape `text` so that matplotlib does not parse it as mathtext."""
    return str(text).replace("$", r"\$")


def format_axis_label(name: object, unit: str | None) -> str:
    """Format `name`, followed by `unit` in brackets unless it is dimensionless."""
    if unit in (None, "", "1", "dimensionless"):
        return escape_mathtext(name)
    symbol = str(unit).replace("delta_", "").replace("degC", "°C").replace("degF", "°F")
    symbol = re.sub(r"(?: \*\* |\^)2(?![\d.])", "²", symbol)
    return escape_mathtext(f"{name} [{symbol}]")


def format_array_label(array: xr.DataArray, name: Hashable = None) -> str:
    """Format the axis label of `array` from `name`, or else its long name or name, and its unit."""
    return format_axis_label(
        name or array.attrs.get("long_name") or array.name or "value", strip_unit(array.variable)[1].label
    )


def to_plottable(array: xr.DataArray) -> xr.DataArray:
    """Convert durations to days and cftime dates to years, since matplotlib can plot neither."""
    labels = compute_magnitudes(array)
    if labels.dtype.kind == "m":
        return (array / np.timedelta64(1, "D")).assign_attrs(units="day")
    if labels.size and hasattr(labels.flat[0], "calendar"):
        return array.dt.decimal_year.rename(array.name).assign_attrs(units="year")
    return array


def format_coordinate_label(label: object) -> str:
    """Format one coordinate label for a legend."""
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, "auto"))
    return escape_mathtext(f"{label:g}" if isinstance(label, float | np.floating) else label)


def iterate_labelled_slices[T: (xr.DataArray, xr.Dataset)](
    result: T, dims: Sequence[Hashable]
) -> Iterator[tuple[T, str]]:
    """Yield each slice of `result` along `dims`, with its legend label."""
    sizes = [result.sizes[dim] for dim in dims]
    if (count := np.prod(sizes)) > MAX_CURVE_COUNT:
        raise InputError(
            f"result has {count} slices along {list(dims)}, too many for one plot. Select up to {MAX_CURVE_COUNT}."
        )
    for index in np.ndindex(*sizes):
        indexers = dict(zip(dims, index, strict=True))
        name = ", ".join(
            f"{escape_mathtext(dim)} {format_coordinate_label(compute_magnitudes(result[dim])[i])}"
            for dim, i in indexers.items()
        )
        yield result.isel(indexers), name


def add_legend(ax: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    """Pass the labels explicitly, since matplotlib omits an artist's label that starts with an underscore."""
    if labelled_entries := [entry for entry in entries if entry[1]]:
        ax.legend(*zip(*labelled_entries, strict=True), framealpha=0.85, edgecolor="none")
