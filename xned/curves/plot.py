"""The panels of a fit on curves."""

import functools
from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from xned.curves.reading import CurveMetadata
from xned.curves.training_curves import TrainingCurves
from xned.curves.uncertainty import flatten_rows
from xned.fits import plots
from xned.fits.estimator import Panel
from xned.labelled.aliases import Axes
from xned.labelled.observations import Observations
from xned.labelled.plotting import format_axis_label
from xned.labelled.results import attach_unit

_MAX_CURVE_COUNT = 300  # more lines would overplot


def _draw_curves(
    observations: Observations,
    curves: CurveMetadata,
    training_set: TrainingCurves,
    slice_indices: Mapping[Hashable, int],
    ax: Axes,
) -> None:
    from matplotlib.collections import LineCollection

    rows = training_set.select_evaluation_rows(_MAX_CURVE_COUNT)
    responses = np.asarray(flatten_rows(observations.table.values[0].isel(slice_indices), observations))[
        training_set.rows[rows]
    ]
    lines = np.stack(
        np.broadcast_arrays(training_set.grids[0], training_set.curves[rows, : len(training_set.grids[0])]), axis=-1
    )
    collection = ax.add_collection(LineCollection(list(lines), array=responses, linewidths=0.7))
    ax.autoscale_view()
    ax.figure.colorbar(
        collection, ax=ax, label=format_axis_label(observations.data.name or "response", observations.unit.label)
    )
    ax.set_xlabel(format_axis_label(curves.axis.key, curves.axis.reporting_scale[1].label))
    ax.set_ylabel(format_axis_label(curves.name or "curve", curves.unit.label))


def build_curve_panels(
    observations: Observations,
    curves: CurveMetadata,
    training_set: TrainingCurves,
    held_out: xr.Variable,
    scores: xr.DataArray | None,
    slice_indices: Mapping[Hashable, int],
) -> list[Panel]:
    """Build the panels for one slice. `scores` are those of the selected model at each window size."""
    predictions = xr.Dataset({"estimate": attach_unit(held_out.isel(slice_indices).compute(), observations.unit)})

    def draw_held_out(ax: Axes) -> None:
        plots.draw_agreement(observations, predictions, slice_indices, ax)
        ax.set_title("each curve held out")

    panels: list[Panel] = [
        functools.partial(_draw_curves, observations, curves, training_set, slice_indices),
        draw_held_out,
    ]
    if scores is not None and scores.size > 1:
        panels.append(functools.partial(plots.draw_scores, scores, bool(scores.bandwidth.notnull().all())))
    return panels
