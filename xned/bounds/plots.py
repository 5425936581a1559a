"""Plots of a bound's tail probability, and of its radius against the assumed range."""

import numpy as np
import xarray as xr

from xned.errors import InputError
from xned.labelled.aliases import Axes
from xned.labelled.plotting import add_legend, format_array_label, get_or_create_axes, iterate_labelled_slices
from xned.labelled.settings import with_default_settings
from xned.labelled.units import compute_magnitudes

_MIN_PLOTTED_PROBABILITY = 1e-12


def _plot_curves(result: object, name: str, dim: str, source: str, ax: Axes | None) -> Axes:
    """Draw the variable `name` against `dim`, with one curve for each slice."""
    if not (isinstance(result, xr.Dataset) and name in result and dim in result[name].dims):
        raise InputError(f"result has no {name} along {dim!r}. Give the Dataset of {source}.")
    values = result[name].sortby(dim).transpose(..., dim)
    slices, ax = list(iterate_labelled_slices(values, values.dims[:-1])), get_or_create_axes(ax)
    x = compute_magnitudes(values[dim])
    add_legend(
        ax, [(ax.plot(x, compute_magnitudes(curve), marker=".", label=label)[0], label) for curve, label in slices]
    )
    title = "Proved, given the assumptions" if result["guaranteed"].all() else "Plug-in estimate, not a guarantee"
    ax.set(title=title, yscale="log")
    ax.grid(alpha=0.3)
    return ax


@with_default_settings
def plot_tail(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Draw the probability that the error of the mean exceeds t, and return the matplotlib axes.

    Parameters
    ----------
    result : Dataset
        From `bernstein` with a list for `t`.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> import xarray as xr, xned
    >>> from matplotlib.figure import Figure
    >>> z = xr.DataArray([0, 1, 1, 0], coords={"x": range(4)}, attrs={"units": "mm"})
    >>> bound = z.ned.bernstein("x", xned.NED.independent(std=0.5), t=[0.5, 1, 2])
    >>> xned.plot_tail(bound, ax=Figure().subplots()).get_xlabel()
    'error of the mean, t [mm]'
    """
    ax = _plot_curves(result, "probability", "t", "bernstein with a list for t", ax)
    min_probability = np.fmin.reduce(compute_magnitudes(result["probability"]), axis=None, initial=1.0)
    ax.set_ylim(max(min_probability, _MIN_PLOTTED_PROBABILITY) / 2, 2)
    ax.set(xlabel=format_array_label(result["t"], "error of the mean, t"), ylabel="probability of a larger error")
    return ax


@with_default_settings
def plot_sensitivity(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Draw the radius against the assumed range, mark where it is vacuous or rejected, and return the axes.

    Parameters
    ----------
    result : Dataset
        From `sensitivity`.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> import xarray as xr, xned
    >>> from matplotlib.figure import Figure
    >>> z = xr.DataArray([0, 1, 1, 0], coords={"x": range(4)}, attrs={"units": "mm"})
    >>> bound = xned.sensitivity(z, "x", lambda r: xned.NED.finite_range(r, std=0.5), [1, 2])
    >>> xned.plot_sensitivity(bound, ax=Figure().subplots()).get_ylabel()
    'radius [mm]'
    """
    ax = _plot_curves(result, "radius", "range", "sensitivity", ax)
    for name, marker in ("vacuous", "kx"), ("rejected", "rv"):
        if name not in result:
            continue
        mask, radius, ranges = map(compute_magnitudes, xr.broadcast(result[name], result["radius"], result["range"]))
        if mask.any():
            ax.plot(ranges[mask], radius[mask], marker, label=name)
            ax.legend()
    ax.set(
        xscale="log",
        xlabel=format_array_label(result["range"], "assumed range"),
        ylabel=format_array_label(result["radius"]),
    )
    return ax
