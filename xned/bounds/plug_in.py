"""Radii from a variance that was estimated from the same data, which are never guaranteed."""

import os
import warnings
from dataclasses import replace
from typing import TypedDict

import numpy as np
import xarray as xr
from scipy import special

from xned.bounds.consistency import check_value_range
from xned.bounds.radii import NONE, PLUG_IN
from xned.bounds.results import build_bound_variables
from xned.diagnostics.mean import mean
from xned.diagnostics.sample import compute_box_diagonal, compute_default_metric
from xned.engine.compiling import Floats
from xned.engine.table import Table
from xned.errors import XnedWarning
from xned.labelled.aliases import DimsLike, LengthsLike, VariableLike, VariablesLike
from xned.labelled.numbers import map_elementwise
from xned.labelled.observations import Observations
from xned.labelled.results import attach_unit, build_length_variable
from xned.labelled.space import get_metric_lengths
from xned.labelled.units import Unit, get_magnitude_variable

_CUTOFF_FACTORS = (0.5, 1.0, 2.0)
_MIN_EFFECTIVE_SIZE = 20  # with fewer, the variance estimate is unreliable
_MAX_NEIGHBOR_COUNT = 128  # within the default cutoff, approximately


class MeanOptions(TypedDict):
    weights: VariableLike | None
    dim: DimsLike | None
    sphere: bool | None


def _compute_default_cutoff(observations: Observations) -> Floats:
    """Return a length for each axis, within which lies about the square root of the number of sites."""
    metric, row_count = compute_default_metric(observations), observations.row_count
    sites = replace(observations, table=Table(observations.table.coordinates))
    fraction = (min(row_count**0.5, _MAX_NEIGHBOR_COUNT) / row_count) ** (
        1 / metric.dimension_count
    ) / metric.dimension_count
    return get_metric_lengths(metric) * (compute_box_diagonal(sites, metric) or 1.0) * fraction


def _warn_if_unreliable(stderr: Floats, n_eff: Floats, skewness: Floats) -> Floats:
    """Return `stderr` unchanged, so that a lazy result warns when it is computed."""
    conditions = {
        f"the data are equivalent to fewer than {_MIN_EFFECTIVE_SIZE} independent values": n_eff < _MIN_EFFECTIVE_SIZE,
        "the values are too skewed for their number": n_eff < 25 * skewness**2,  # Cochran's rule
    }
    if causes := [cause for cause, mask in conditions.items() if np.any(mask)]:
        message = f"The plug-in radius may be too small: {' and '.join(causes)}. Give assumptions for a guarantee."
        warnings.warn(message, XnedWarning, skip_file_prefixes=(os.path.dirname(os.path.dirname(__file__)) + os.sep,))
    return stderr


def estimate_plug_in(
    observations: Observations,
    on: VariablesLike,
    options: MeanOptions,
    cutoff: LengthsLike | None,
    confidences: xr.DataArray,
    thresholds: xr.DataArray | None,
    tail_count: int,
    value_range: tuple[float, float],
) -> tuple[dict[str, xr.Variable], dict[str, xr.Variable]]:
    """Return the variables and the new coordinates of the result."""
    data, space, unit, dims = observations.data, observations.space, observations.unit, observations.sample_dims
    summary, values = mean(data, on, confidence=0.95, **options), observations.table.values[0]
    values = values.copy(data=map_elementwise(check_value_range, values.data, value_range, dtype=values.dtype))
    estimate, n_eff = get_magnitude_variable(summary["estimate"]), get_magnitude_variable(summary["n_eff"])
    # Where the dependence is very uncertain, the 95% radius must still cover the confidence interval of the mean.
    interval_stderr = (get_magnitude_variable(summary["upper"]) - estimate) / np.sqrt(2 * np.log(2 / 0.05))
    stderr = interval_stderr.where(
        interval_stderr > get_magnitude_variable(summary["stderr"]), get_magnitude_variable(summary["stderr"])
    )
    residuals = (values - estimate).where(observations.table.compute_valid_mask())
    squares, cubes = ((residuals**power).sum(dims) for power in (2, 3))
    skewness = (cubes * get_magnitude_variable(summary["n"]) ** 0.5 / squares.where(squares > 0) ** 1.5).transpose(
        *stderr.dims
    )
    stderr = xr.Variable(stderr.dims, map_elementwise(_warn_if_unreliable, stderr.data, n_eff.data, skewness.data))

    levels = 1 - confidences.values
    multipliers = {
        "normal": np.abs(special.ndtri(np.minimum(levels / tail_count, 0.5))),
        "sub-Gaussian": np.sqrt(2 * np.log(tail_count / levels)),
        "Chebyshev": levels**-0.5,
    }
    candidates = stderr * xr.Variable(("candidate", *confidences.dims), np.array(list(multipliers.values())))
    radius = candidates.isel(candidate=1)
    method = NONE + (PLUG_IN - NONE) * radius.notnull()

    lengths = _compute_default_cutoff(observations) if cutoff is None else space.read_lengths(cutoff, "cutoff")
    conley_stderrs = []
    for factor in _CUTOFF_FACTORS:
        scaled_cutoff = {
            axis.key: xr.DataArray(build_length_variable(xr.Variable((), length), axis, Unit()))
            for axis, length in zip(space.axes, lengths * factor, strict=True)
        }
        conley_stderrs.append(
            get_magnitude_variable(mean(data, on, method="conley", cutoff=scaled_cutoff, **options)["stderr"])
        )
    conley_variance = xr.Variable.concat(conley_stderrs, "cutoff") ** 2

    variables = build_bound_variables(estimate, radius, method, unit, guaranteed=False) | {
        "n": summary["n"].variable,
        "n_eff": summary["n_eff"].variable,
        "candidates": attach_unit(candidates, unit.get_difference_unit(), "plug-in radius by each formula"),
        "variance": attach_unit(stderr**2, unit.get_squared_unit(), "estimated variance of the mean"),
        "conley_variance": attach_unit(conley_variance, unit.get_squared_unit(), "Conley's variance"),
    }
    if thresholds is not None:
        z_scores = (thresholds.variable / stderr.clip(min=1e-150)).clip(max=40)
        tail = np.minimum(tail_count * np.exp(-0.5 * z_scores**2), 1)
        variables["probability"] = attach_unit(tail, Unit(), "estimated tail probability")
    factor, length_unit = space.axes[0].reporting_scale
    cutoffs = attach_unit(
        xr.Variable("cutoff", lengths[0] * factor * np.array(_CUTOFF_FACTORS)), Unit(length_unit.label)
    )
    return variables, {"candidate": xr.Variable("candidate", np.array(list(multipliers))), "cutoff": cutoffs}
