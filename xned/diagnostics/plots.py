"""One plot for each diagnostic."""

import json
from typing import TYPE_CHECKING, cast

import numpy as np
import xarray as xr

from xned.diagnostics.model import Dependence
from xned.diagnostics.variogram_plots import plot_variogram
from xned.errors import InputError
from xned.labelled.geographic import get_geographic_role
from xned.labelled.plotting import (
    MAX_CURVE_COUNT,
    add_legend,
    escape_mathtext,
    format_array_label,
    format_coordinate_label,
    get_or_create_axes,
    iterate_labelled_slices,
    to_plottable,
)
from xned.labelled.units import compute_magnitudes

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_MAX_TICK_COUNT = 30
_MAX_ERROR_BAR_COUNT = 100
_GREY = "0.55"


def plot(result: xr.Dataset | Dependence, *, ax: "Axes | None" = None) -> "Axes":  # noqa: UP037 (matplotlib is optional)
    """Draw the result of `variogram`, `dependence`, `mean`, `moran`, `memory` or `geometry`.

    Parameters
    ----------
    result : Dataset or Dependence
        As returned, or some of its slices, also after saving and loading.
    ax : matplotlib Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import xarray as xr, xned
    >>> from matplotlib.figure import Figure
    >>> z = xr.DataArray([0, 1, 3, 2, 5], coords={"x": [0, 1, 2, 3, 4]}, attrs={"units": "mm"})
    >>> xned.plot(z.ned.variogram("x", bins=3, cutoff=3), ax=Figure().subplots()).get_ylabel()
    'semivariance [mm²]'
    """
    if isinstance(result, Dependence):
        return result.plot(ax=ax)
    plotters = {
        "variogram": plot_variogram,
        "mean": _plot_mean,
        "moran": _plot_moran,
        "memory": _plot_memory,
        "geometry": _plot_geometry,
    }
    if not isinstance(result, xr.Dataset) or result.attrs.get("diagnostic") not in plotters:
        raise InputError(
            f"result is a {type(result).__name__} that no diagnostic returned. Give the whole Dataset of "
            f"{', '.join(plotters)}, with its attributes, or a Dependence."
        )
    ax = get_or_create_axes(ax)
    plotters[result.attrs["diagnostic"]](result.compute(), ax)
    ax.set_title(escape_mathtext(result.attrs.get("variable", "")))
    return ax


def _set_slice_axis(array: xr.DataArray, ax: Axes) -> np.ndarray:
    """Label the x axis with the only dimension of `array`, and return the position of each slice."""
    if array.ndim > 1:
        raise InputError(f"result has slices along {list(array.dims)}. Select all but one of these dimensions.")
    coordinate = array[array.dims[0]]
    labels = compute_magnitudes(coordinate)
    ax.set_xlabel(format_array_label(coordinate))
    if labels.dtype.kind in "iufM":
        ax.tick_params("x", labelrotation=30 * (labels.dtype.kind == "M"))
        return labels
    ticks = np.arange(0, len(labels), -(-len(labels) // _MAX_TICK_COUNT))
    ax.set_xticks(ticks, [format_coordinate_label(label) for label in labels[ticks]], rotation=90 * (len(ticks) > 6))
    return np.arange(len(labels))


def _draw_intervals(ax: Axes, x: np.ndarray, center: np.ndarray, low: np.ndarray, high: np.ndarray) -> Artist:
    if len(x) <= _MAX_ERROR_BAR_COUNT:
        size = 5 if len(x) <= _MAX_TICK_COUNT else 2
        bars = ax.errorbar(x, center, [center - low, high - center], fmt="o", ms=size, capsize=size - 1, lw=size / 4)
        return cast("Artist", bars)  # a legend accepts the container as a handle
    order = np.argsort(x)
    (line,) = ax.plot(x[order], center[order], linewidth=1)
    return ax.fill_between(x[order], low[order], high[order], color=line.get_color(), alpha=0.25, linewidth=0)


def _plot_mean(result: xr.Dataset, ax: Axes) -> None:
    if result.estimate.ndim:
        x = _set_slice_axis(result.estimate, ax)
    else:
        x = np.zeros(1)
        ax.set_xticks(x, [f"n = {compute_magnitudes(result.n)}, effective n = {compute_magnitudes(result.n_eff):.4g}"])
    limits = (np.atleast_1d(compute_magnitudes(result[name])) for name in ("estimate", "lower", "upper"))
    add_legend(ax, [(_draw_intervals(ax, x, *limits), f"{100 * result.attrs['confidence']:g}% interval")])
    ax.set_ylabel(format_array_label(result.estimate))


def _plot_moran(result: xr.Dataset, ax: Axes) -> None:
    statistic, expected, stderr = (compute_magnitudes(result[name]) for name in ("statistic", "expected", "stderr"))
    if statistic.ndim:
        x = _set_slice_axis(result.statistic, ax)
        order = np.argsort(x)
        low, high = (expected[order] + side * 1.96 * stderr[order] for side in (-1, 1))
        band = ax.fill_between(x[order], low, high, color=_GREY, alpha=0.4, linewidth=0)
        add_legend(ax, [(ax.plot(x, statistic, ".")[0], "observed"), (band, "95% of independent samples")])
        ax.set_ylabel("Moran's I")
        return
    z = np.linspace(-4, 4, 201)
    density = np.exp(-z * z / 2) / np.sqrt(2 * np.pi) / stderr
    null_density = ax.fill_between(expected + z * stderr, density, color=_GREY, alpha=0.4, linewidth=0)
    observed = f"observed: {statistic:.3f} (p = {compute_magnitudes(result.pvalue):.2g})"
    add_legend(ax, [(ax.axvline(float(statistic)), observed), (null_density, "under independence")])
    ax.set(xlabel="Moran's I", ylabel="probability density", ylim=(0, None))


def _plot_memory(result: xr.Dataset, ax: Axes) -> None:
    if result.d.size > MAX_CURVE_COUNT:
        x, center, radius = (
            _set_slice_axis(result.d, ax),
            compute_magnitudes(result.d),
            1.96 * compute_magnitudes(result.stderr),
        )
        add_legend(ax, [(_draw_intervals(ax, x, center, center - radius, center + radius), "95% interval")])
        ax.axhline(0, color=_GREY, linewidth=0.8)
        ax.set_ylabel("memory parameter d")
        return
    entries = []
    for slice_result, name in iterate_labelled_slices(result, list(result.d.dims)):
        if frequency_count := int(compute_magnitudes(slice_result.frequencies)):
            frequency, power, d = (
                compute_magnitudes(slice_result.frequency)[:frequency_count],
                compute_magnitudes(slice_result.periodogram)[:frequency_count],
                compute_magnitudes(slice_result.d),
            )
            (line,) = ax.loglog(frequency, np.mean(power * frequency ** (2 * d)) * frequency ** (-2 * d))
            ax.plot(frequency, power, ".", color=line.get_color(), alpha=0.6)
            entries.append(
                (line, f"{name}: " * bool(name) + f"d = {d:.2f} ± {compute_magnitudes(slice_result.stderr):.2f}")
            )
    add_legend(ax, entries)
    ax.set(
        xlabel=format_array_label(result.frequency).replace("1 / ", "cycles per "),
        ylabel=format_array_label(result.periodogram),
    )


def _plot_geometry(result: xr.Dataset, ax: Axes) -> None:
    if result.score.size > 1:
        raise InputError(f"result has slices along {list(result.score.dims)}. Select one to draw its sites.")
    sites = [to_plottable(result[name]) for name in json.loads(result.attrs["on"])[:2]]
    strip = compute_magnitudes(result.strip).ravel()
    x, *other_coordinates = (
        compute_magnitudes(site.broadcast_like(result.strip)).ravel()[strip >= 0] for site in sites
    )
    y, strip = other_coordinates[0] if other_coordinates else np.zeros(len(x)), strip[strip >= 0]
    roles = [get_geographic_role(site.name, site.variable) for site in sites]
    if roles == ["lon", "lat"] and len(x):
        x = min(x, (x + 180) % 360 - 180, x % 360, key=lambda lon: np.ptp(lon).round(6))
        ax.set_aspect(1 / max(np.cos(np.radians(y.mean())), 0.2), "datalim")
    elif (
        other_coordinates
        and x.dtype.kind in "iuf"
        and y.dtype.kind in "iuf"
        and format_array_label(sites[0], " ") == format_array_label(sites[1], " ")
    ):
        ax.set_aspect("equal", "datalim")
    size, entries = np.clip(2e4 / max(len(x), 1), 1, 16), []
    for label in np.unique(strip):
        markers = ax.scatter(x[strip == label], y[strip == label], size, linewidths=0, rasterized=len(x) > 5000)
        entries.append((markers, f"strip {label}" * bool(strip.any())))
    add_legend(ax, entries)
    ax.set_xlabel(format_array_label(sites[0]))
    if other_coordinates:
        ax.set_ylabel(format_array_label(sites[1]))
    else:
        ax.set_yticks([])
    ax.set_title(
        f"effective dimension {compute_magnitudes(result.effective_dimension)}", loc="right", fontsize="medium"
    )
