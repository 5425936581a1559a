"""Plots of binned semivariances, and of a model over them."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from xned.labelled.aliases import Axes
from xned.labelled.plotting import (
    MAX_CURVE_COUNT,
    add_legend,
    escape_mathtext,
    format_array_label,
    iterate_labelled_slices,
)
from xned.labelled.units import compute_magnitudes

if TYPE_CHECKING:
    from matplotlib.artist import Artist

    from xned.diagnostics.model import Dependence

type LegendEntries = list[tuple[Artist, str]]


def _plot_quantiles(bins: xr.Dataset, ax: Axes, lag_dim: str) -> LegendEntries:
    distances, semivariances = (
        compute_magnitudes(bins[name].transpose(..., lag_dim)).reshape(-1, bins.sizes[lag_dim])
        for name in ("distance", "semivariance")
    )
    is_used = ~np.isnan(semivariances).all(axis=0)
    x = np.nanmean(distances[:, is_used], axis=0)
    lower, median, upper = np.nanquantile(semivariances[:, is_used], [0.1, 0.5, 0.9], axis=0)
    return [
        (ax.plot(x, median, "o-")[0], f"median of {len(semivariances)} slices"),
        (ax.fill_between(x, lower, upper, alpha=0.2, linewidth=0), "10% to 90%"),
    ]


def _plot_bins(bins: xr.Dataset, ax: Axes, *, with_lines: bool) -> tuple[LegendEntries, list[object]]:
    """Plot markers whose area grows with the pair count, or quantiles of many slices. Also return the colors."""
    lag_dim = "lag" if "lag" in bins.dims else "lag_bin"
    dims = [dim for dim in bins.semivariance.dims if dim != lag_dim]
    ax.set(xlabel=format_array_label(bins.distance), ylabel=format_array_label(bins.semivariance))
    if np.prod([bins.sizes[dim] for dim in dims]) > MAX_CURVE_COUNT:
        return _plot_quantiles(bins, ax, lag_dim), []
    entries: LegendEntries = []
    colors: list[object] = []
    for slice_bins, label in iterate_labelled_slices(bins, dims):
        counts = compute_magnitudes(slice_bins.data_vars["count_result" if "count" in dims else "count"])
        x, y = (compute_magnitudes(slice_bins[name])[counts > 0] for name in ("distance", "semivariance"))
        (line,) = ax.plot(x, y, linewidth=0.8 * with_lines)
        sizes = 8 + 40 * np.sqrt(counts[counts > 0] / max(counts.max(), 1))
        entries.append((ax.scatter(x, y, sizes, color=line.get_color(), linewidths=0), label))
        colors.append(line.get_color())
    return entries, colors


def plot_variogram(result: xr.Dataset, ax: Axes) -> None:
    add_legend(ax, _plot_bins(result, ax, with_lines=True)[0])
    ax.set(xlim=(0, None), ylim=(0, None))


def plot_model(model: Dependence, ax: Axes) -> Axes:
    """Plot the semivariance along the first range: each slice's curve, or the median of many slices."""
    length, bins = model.ranges[0], model.variogram
    entries, colors = ([], []) if bins is None else _plot_bins(bins, ax, with_lines=False)
    max_lag = np.nanmax(4 * compute_magnitudes(length) if bins is None else compute_magnitudes(bins.distance))
    x = np.linspace(1e-6, 1, 200) * max_lag
    lags = xr.DataArray(x, dims="curve_lag", attrs=length.attrs)
    if hasattr(length.data, "units"):
        lags = lags.copy(data=type(length.data)(x, length.data.units))
    variance, covariance = (
        model.covariance({next(iter(model.range)): lag} if isinstance(model.range, dict) else lag) for lag in (0, lags)
    )
    curves = compute_magnitudes((variance - covariance).transpose(..., "curve_lag")).reshape(-1, len(x))
    if len(curves) > MAX_CURVE_COUNT:
        lines = ax.plot(x, np.nanmedian(curves, axis=0), color="black")
    else:
        lines = [ax.plot(x, y, color=color)[0] for y, color in zip(curves, colors or [None] * len(curves), strict=True)]
    families = " + ".join(component.family for component in model.components)
    add_legend(ax, [*entries, (lines[0], f"{families} model")])
    direction = f" along azimuth {model.anisotropy.azimuth:.0f}°" if model.anisotropy else ""
    ax.set(
        xlim=(0, None),
        ylim=(0, None),
        title="" if bins is None else escape_mathtext(bins.attrs.get("variable", "")),
        xlabel=format_array_label(length, f"distance{direction}"),
        ylabel=format_array_label(model.sill, "semivariance"),
    )
    return ax
