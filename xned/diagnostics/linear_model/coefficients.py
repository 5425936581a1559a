"""`estimate_coefficients`: a linear regression whose errors are dependent."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from xned.chunked.gather import apply_to_slices
from xned.diagnostics.linear_model.averaging import Inference
from xned.diagnostics.linear_model.inference import (
    FIELD_COUNT,
    build_table_fit,
    compute_statistics,
    describe_model,
    label_statistics,
)
from xned.diagnostics.linear_model.series import LeastSquares
from xned.diagnostics.sample import check_name_conflicts, list_index_names
from xned.errors import InputError
from xned.labelled.aliases import DimsLike, VariableLike, VariablesLike
from xned.labelled.axes import Axis
from xned.labelled.covariates import ClassIndicator
from xned.labelled.directions import check_not_direction
from xned.labelled.groups import with_grouped_statistics
from xned.labelled.numbers import read_probability_option
from xned.labelled.observations import read_observations
from xned.labelled.settings import with_default_settings
from xned.labelled.units import Unit


@with_default_settings
@with_grouped_statistics
def estimate_coefficients(
    data: xr.DataArray,
    on: VariablesLike,
    *,
    linear: VariablesLike,
    confidence: float = 0.95,
    group_by: VariableLike | None = None,
    dim: DimsLike | None = None,
    sphere: bool | None = None,
) -> xr.Dataset:
    """Regress the data on covariates by generalized least squares, averaged over covariance models.

    Parameters
    ----------
    on : str, DataArray, or a list of them
        The location along which the errors are dependent: times, sites, or both. Other dimensions are kept.
    linear : str, DataArray, or a list of them
        The covariates. A categorical one gets a term for each class but the most frequent.
    confidence : float
        The confidence level of the limits.
    group_by, dim, sphere
        As for `regress`.

    Returns
    -------
    Dataset
        ``coefficient``, ``stderr``, ``lower``, ``upper``, ``pvalue`` and ``n_eff`` along ``term``, which is labelled
        "intercept" and the covariates' names. The terms differ in unit, so the coordinate ``term_units`` gives them.
        A term that earlier ones determine is NaN.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> index, noise = np.random.default_rng(0).normal(size=(2, 300))
    >>> rain = xr.DataArray(5 + 2 * index + noise / 4, coords={"day": np.arange(300)})
    >>> fit = rain.assign_coords(index=("day", index)).ned.estimate_coefficients("day", linear="index")
    >>> fit.coefficient.round(1).to_series().to_dict()
    {'intercept': 5.0, 'index': 2.0}
    """
    check_not_direction(data, "estimate_coefficients")
    observations = read_observations(data, on, dim=dim, sphere=sphere, linear=linear)
    confidence, covariates = read_probability_option(confidence, "confidence"), observations.covariates
    if not covariates:
        raise InputError(f"linear={linear!r} names no covariate. Give at least one, or use mean.")
    check_name_conflicts(list_index_names(data, observations.batch_dims), "term", "term_units")
    function, term_count = build_table_fit(observations.space, LeastSquares(is_last_only=False)), 1 + len(covariates)
    outputs = apply_to_slices(observations.build_blocks(), function, FIELD_COUNT * term_count)
    fields = (outputs[start : start + term_count] for start in range(0, len(outputs), term_count))
    inference = Inference(*(xr.Variable(("term", *observations.block_dims), field) for field in fields))

    factors = xr.Variable("term", [1.0, *(axis.reporting_scale[0] for axis in covariates)])
    statistics = compute_statistics(inference, confidence)
    statistics[:4] = [statistic / factors for statistic in statistics[:4]]
    units = [observations.unit, *(observations.unit.divide_by(axis.reporting_scale[1]) for axis in covariates)]
    coords: dict[Hashable, xr.Variable] = {
        "term": xr.Variable("term", np.array(["intercept", *map(_format_term, covariates)])),
        "term_units": xr.Variable("term", np.array([unit.attribute_value or "" for unit in units])),
    }
    attrs = {"model": describe_model(observations.space), "confidence": confidence}
    return label_statistics("coefficient", data, statistics, Unit(), attrs, coords)


def _format_term(axis: Axis) -> str:
    if not isinstance(axis, ClassIndicator) or set(axis.class_indices) == {0.0, 1.0} == {axis.class_indices[1.0], 0}:
        return axis.names[0]
    labels = [label for label, index in axis.class_indices.items() if index == axis.class_index] or [""]
    return f"{axis.names[0]}[{labels[-1] if isinstance(labels[-1], str) else format(labels[-1], 'g')}]"
