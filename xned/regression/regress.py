"""Local polynomial regression: from the arguments to a Fit."""

import functools
from dataclasses import replace

import numpy as np
import xarray as xr

from xned.engine.local.smoother import Smoother
from xned.errors import InputError
from xned.fits.error_model import DependenceLike, read_dependence
from xned.fits.fit import Fit
from xned.fits.folds import Folds, read_select
from xned.fits.grouped import with_grouped_fits
from xned.fits.value_range import ValueRangeLike, build_with_value_range, is_automatic
from xned.labelled.aliases import DimsLike, LengthsLike, VariableLike, VariablesLike
from xned.labelled.directions import read_transform
from xned.labelled.numbers import is_given, read_boolean_option, read_integer_option
from xned.labelled.observations import Observations, read_observations
from xned.labelled.sample import Sample
from xned.labelled.settings import with_default_settings
from xned.regression.error_source import ErrorSource, warn_of_ambiguity
from xned.regression.estimand import FIELD, ErrorOptions, resolve_estimand
from xned.regression.estimator import LocalPolynomialEstimator
from xned.regression.kernel import Kernel, read_kernel
from xned.regression.losses import Psi, read_robust
from xned.regression.minimum_radius import MinimumRadius
from xned.regression.robust import RobustFit, build_robust_sample, compute_pseudo_observations
from xned.regression.window import check_window_options
from xned.regression.window_choice import WindowRequest, resolve_window

MAX_TERM_COUNT = 200  # a window's system grows as its square


@with_default_settings
@with_grouped_fits
def regress(
    data: xr.DataArray,
    on: VariablesLike,
    *,
    dim: DimsLike | None = None,
    group_by: VariableLike | None = None,
    period: LengthsLike | None = None,
    degree: int = 1,
    kernel: str | Kernel = "biweight",
    bandwidth: LengthsLike | None = None,
    neighbors: int | str | None = None,
    estimand: str = "auto",
    select: str | Folds | MinimumRadius = "auto",
    linear: VariablesLike | None = None,
    weights: VariableLike | None = None,
    robust: str | Psi | None = None,
    quantile: float | None = None,
    transform: str | None = "auto",
    value_range: ValueRangeLike = "auto",
    location: VariablesLike | None = None,
    dependence: DependenceLike = None,
    error_range: LengthsLike | None = None,
    sphere: bool | None = None,
    binned: bool = False,
) -> Fit:
    """Estimate the mean m in Y = m(X) + e by local polynomial regression.

    Parameters
    ----------
    on : str, DataArray, or a list of them
        The predictors X: coordinates' names or named DataArrays. The dimensions they span hold the sample.
        Every other dimension is kept, and each of its slices has its own gaps.
    dim : str or list of str, optional
        The sample dimensions, where predictors also differ from slice to slice.
    group_by : str or DataArray, optional
        A label along the sample, or a CF count or index variable: each group is its own sample. Targets that hold
        the label use that group alone; otherwise results gain a dimension. A chosen window is shared by the groups.
    period : mapping, optional
        Predictors that wrap, such as ``{"doy": 365.25}`` or ``{"time": "1 year"}``. "time.dayofyear", "time.month"
        and "time.hour" in `on` always do.
    degree : {0, 1, 2, 3}
        Of the local polynomial; 0 is the Nadaraya-Watson mean.
    kernel : str or Kernel
        See `Kernel` for the names.
    bandwidth : length, mapping or "auto", optional
        The window's radius, such as "50 km", or one for each predictor or pair, such as
        ``{("lon", "lat"): "300 km", "time": "10 days"}``. A target with no observation inside gets NaN.
    neighbors : int or "auto", optional
        Or, the window reaches to this many valid observations. With neither option, the kind of window, its size
        and each predictor's scale are chosen, once for all slices.
    estimand : {"auto", "field", "trend"}
        The field is the value at each place, less measurement noise. The trend is the smooth signal, of any scale,
        beneath rough correlated errors. The window and the limits are those for the estimand. "auto" is the field if
        the predictors include lon/lat or x/y, or if `select` is "loo" or a `Folds`; but the trend if `dependence` or
        `error_range` is given, or `select` is "dependence". A function of covariates is always a trend.
    select : {"auto", "dependence", "loo", "minimax"}, Folds or MinimumRadius
        What the choice of the window minimises: the error of the estimate of the trend, allowing for correlated
        errors; or the error of predicting each site, or each fold, from the rest. "auto" is "dependence" for the
        trend, and for the field holds out gaps like those that the map must bridge. "minimax" is a rule with the
        best rate for the largest error. A `MinimumRadius` minimises the proved radius of `Fit.bernstein`, and reads
        no values.
    linear : str, DataArray, or a list of them, optional
        Covariates, such as elevation, that enter each local fit linearly and the kernel not at all. Text, booleans
        and pandas categories are classes, each with its own level.
    weights : str or DataArray, optional
        Prior weights, such as inverse variances. An observation of weight zero is left out.
    robust : {"huber", "bisquare", "median"} or Psi, optional
        Resist outlying values, judged against a local scale. Cross-validation then minimises the absolute error,
        and the Fit's `robustness` tells which observations were down-weighted.
    quantile : float, optional
        Estimate this conditional quantile instead of the mean. Cross-validation then minimises the check loss.
    transform : {"auto", "direction"} or None
        With "direction" the values are angles, so that 350° and 10° average to 0°. That is automatic where the
        `standard_name` or the name says direction and the unit is an angle.
    value_range : (low, high), "auto" or None
        Limits of the quantity, either of which may be None. The estimate and its limits are clipped to them. With a
        chosen window, "auto" is (0, None) for amounts such as rain, but never for temperatures or anomalies.
    location : str, DataArray, or a list of them, optional
        Where the observations were made; the errors are dependent along it. By default the place and time among
        the predictors, or else among the sample's coordinates, or else the predictors themselves.
    dependence : Dependence or "independent", optional
        The model of the errors. By default it is estimated, for each slice.
    error_range : length or mapping, optional
        Whatever is correlated over less than this along the location, such as "3 months", is error, smooth or not.
    sphere : bool, optional
        Whether the predictors include a lon/lat pair. By default their names and attributes tell.
    binned : bool
        Let `predict` and `grid` approximate a radius window on a grid by linear binning, wherever that is faster.
        The error is typically a few percent of the estimate's standard error. Everything else stays exact.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> depth = xr.DataArray([0, 10, 25, 30, 60], dims="level", name="depth", attrs={"units": "m"})
    >>> temperature = (20 - 0.1 * depth).rename("temperature").assign_attrs(units="degC")
    >>> fit = temperature.ned.regress(depth, bandwidth="40 m")
    >>> fit.predict(depth=[5, 50]).values.round(6)
    array([19.5, 15. ])
    """
    observations = read_observations(data, on, dim=dim, sphere=sphere, linear=linear, weights=weights, period=period)
    if read_integer_option(degree, "degree", 0, 3):
        observations = _drop_redundant_covariates(observations)
    options = _read_smoother_options(observations, degree, kernel, robust, quantile)
    check_window_options(bandwidth, neighbors)
    is_binned = read_boolean_option(binned, "binned") and not options.robust
    if is_binned and bandwidth is None and neighbors is None:
        bandwidth = "auto"
    select = select if isinstance(select, MinimumRadius) else read_select(select, "minimax", "auto")
    request = WindowRequest(options, bandwidth, neighbors, select, is_binned)
    error_options = ErrorOptions(estimand, location, read_dependence(dependence), error_range)
    build_estimator = functools.partial(_build_estimator, request, error_options)
    if (transform := read_transform(data, transform)) == "direction" and quantile is not None:
        raise InputError(
            f"quantile={quantile!r} does not apply to directions, which have no order. Omit it, or pass transform=None."
        )
    if is_automatic(value_range) and (is_given(bandwidth) or is_given(neighbors) or isinstance(select, MinimumRadius)):
        value_range = None  # a window that reads no values gives the textbook estimate
    estimator = build_with_value_range(observations, transform, value_range, build_estimator)
    return RobustFit(estimator) if options.robust else Fit(estimator)


def _drop_redundant_covariates(observations: Observations) -> Observations:
    """Remove the covariates that are predictors, whose slopes a local polynomial already has."""
    axes, table = observations.covariates, observations.table
    indices = [index for index, axis in enumerate(axes) if axis.names[0] not in observations.space.names]
    table = table._replace(covariates=tuple(table.covariates[index] for index in indices))
    return replace(observations, covariates=tuple(axes[index] for index in indices), table=table)


def _read_smoother_options(
    observations: Observations, degree: object, kernel: object, robust: object, quantile: object
) -> Smoother:
    """The fit, but for its window."""
    kernel = read_kernel(kernel)
    options = Smoother(
        observations.space.build_metric(np.ones(len(observations.space.axes))),
        degree=read_integer_option(degree, "degree", 0, 3),
        kernel=(kernel.name, kernel.order, bool(kernel.product)),
        covariates=len(observations.covariates),
        robust=read_robust(robust, kernel, quantile),
    )
    if kernel.order > 2 and options.term_count > 1:
        raise InputError(
            f"A kernel of order {kernel.order} makes the local linear system singular. Use degree=0 and no linear "
            "covariates, or a kernel of order 2 with a higher degree."
        )
    if options.term_count > MAX_TERM_COUNT:
        raise InputError(
            f"degree={degree} in {options.metric.dimension_count} predictors gives {options.term_count} terms, "
            f"over the limit of {MAX_TERM_COUNT}. Lower the degree, or use fewer predictors."
        )
    return options


def _build_estimator(
    request: WindowRequest, errors: ErrorOptions, observations: Observations
) -> LocalPolynomialEstimator:
    estimand, location = resolve_estimand(observations, errors, request.select)
    if request.select == "auto" and estimand != FIELD:
        request = request._replace(select="dependence")
    is_robust, needs_error_model = bool(request.options.robust), request.select == "dependence"
    sample = build_robust_sample(observations, request.options) if is_robust else Sample.from_observations(observations)
    build_source = functools.partial(
        ErrorSource, sample, location, errors.dependence, estimand=estimand, error_range=errors.error_range
    )
    source = build_source()
    # The error model needs a robust fit to start from, and so cannot select that fit's window.
    window = resolve_window(
        sample, source, request._replace(select="loo") if is_robust and needs_error_model else request
    )
    if is_robust:
        source = build_source(functools.partial(compute_pseudo_observations, sample, window))
        if window.candidate_scores and needs_error_model:
            window = resolve_window(sample, source, request)
    if window.criterion == "dependence" and (caution := source.describe_ambiguity(source.subsample_fit.model)):
        warn_of_ambiguity(caution)
    return LocalPolynomialEstimator(sample, window._replace(is_binned=request.is_binned), source)
