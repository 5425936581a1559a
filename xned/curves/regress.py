"""`regress_curves`: validating the arguments, selecting the options and building the fit."""

import dask
import numpy as np
import xarray as xr

from xned.chunked.reduce import call_or_delay, compute_together
from xned.curves import selection
from xned.curves.embedding import read_metric
from xned.curves.estimator import CurveChoice, CurveEstimator, ErrorOptions, read_distance
from xned.curves.fit import CurveFit
from xned.curves.metrics import L2, PCA, PLS, MetricLike
from xned.curves.predictors import CurvePredictors, CurvesLike, flatten_columns, read_predictors
from xned.curves.training_curves import EmbeddedCurves, HoldOutRule, TrainingCurves
from xned.curves.uncertainty import flatten_rows, get_serial_coordinate
from xned.diagnostics.model import Dependence
from xned.engine.curves.fitting import DISTANCE, LOCALS, MAX_COMPONENTS, SCORES, CloudSmoother
from xned.errors import InputError
from xned.fits.error_model import DependenceLike, ErrorModel, read_dependence
from xned.fits.folds import Folds, compute_fold_codes, read_select
from xned.labelled.aliases import LengthLike, VariablesLike
from xned.labelled.directions import check_not_direction
from xned.labelled.location import read_location
from xned.labelled.numbers import is_given, read_choice_option, read_integer_option
from xned.labelled.observations import arrange_axes
from xned.labelled.settings import with_default_settings
from xned.regression.kernel import Kernel, read_kernel
from xned.regression.losses import Psi, read_robust
from xned.regression.window import check_window_options


@with_default_settings
def regress_curves(
    data: xr.DataArray,
    curves: CurvesLike,
    along: VariablesLike,
    *,
    linear: VariablesLike | None = None,
    metric: MetricLike | None = None,
    local: str | None = None,
    components: int | None = None,
    kernel: str | Kernel = "epanechnikov",
    bandwidth: LengthLike | None = None,
    neighbors: int | str | None = None,
    select: str | Folds = "dependence",
    robust: str | Psi | None = None,
    quantile: float | None = None,
    location: VariablesLike | None = None,
    dependence: DependenceLike = None,
) -> CurveFit:
    """Estimate r in Y = r(X) + e, where each X is a curve: a spectrum, a profile or a seasonal cycle.

    Parameters
    ----------
    curves : DataArray, list of them, or Dataset
        On the sample dimensions and one more. Any other dimension of the data is kept, with its own gaps. Several
        curve predictors contribute equally to the distance.
    along : str, DataArray, or a list with one for each predictor
        The curves' argument: a dimension, a coordinate, or an array that gives each curve a grid of its own.
        Gaps are bridged, and a curve that spans under half of the common range is left out.
    linear : str, DataArray, or a list of them, optional
        Scalar covariates or classes, which enter each local fit linearly and the distance not at all.
    metric : L2, Derivative, PCA, PLS, Precomputed or callable, optional
        By default it is chosen. A function takes two curves on the common grid and returns their distance, or
        takes two stacks of curves and returns the matrix of distances, which is far faster.
    local : {"constant", "distance", "scores"}, optional
        A weighted mean, a line in the distance, or a plane in leading principal scores. By default it is chosen.
    components : int, optional
        The number of scores. By default it is chosen; with ``local="scores"`` it is that of a PCA or PLS metric.
    kernel : str
        As for `regress`.
    bandwidth : float, Quantity or "auto", optional
        The window's radius in the metric, which is then `L2` by default. An empty window gives NaN.
    neighbors : int or "auto", optional
        Or, the window reaches to this many curves. By default their number is chosen, and the widest
        candidate is the functional linear model.
    select : {"dependence", "loo"} or Folds
        How curves are held out for the choice. Copies of a curve always go with it. With "dependence", so do its
        neighbours in time, as far as the curves resemble each other.
    robust, quantile, dependence
        As for `regress`.
    location : str, DataArray, or a list of them, optional
        Along which the errors are dependent: by default the sample's position and time, or the order of the rows.

    Returns
    -------
    CurveFit

    References
    ----------
    Robust equivariant non parametric regression estimators for functional ergodic data.
    The effect of correlated errors on the performance of local linear estimation of regression function based on
    random functional design.

    Examples
    --------
    >>> import numpy as np, xarray as xr, xned
    >>> t = xr.DataArray(np.linspace(0, 1, 30), dims="t")
    >>> height = xr.DataArray(np.random.default_rng(0).uniform(size=100), dims="case")
    >>> fit = (3 * height).ned.regress_curves((height * np.sin(3 * t)).assign_coords(t=t), "t")
    >>> round(float(fit.predict((0.5 * np.sin(3 * t)).assign_coords(t=t))), 6)
    1.5
    """
    check_not_direction(data, "regress_curves")
    metric = read_metric(metric)
    metadata, columns, observations = read_predictors(data, curves, along, linear, metric)
    errors = ErrorOptions(read_location(observations, location, default_to_row_index=True), read_dependence(dependence))
    sites = errors.location.sites
    if isinstance(dependence, Dependence):  # validate the model against the data before any computation
        ErrorModel.from_dependence(dependence, sites, sites.batch_dims, ())
    times = get_serial_coordinate(sites)
    requested = _read_options(
        metadata, observations.row_count, metric, local, components, kernel, bandwidth, neighbors, robust, quantile
    )
    select = read_select(select)

    dims, is_robust = observations.sample_dims, bool(requested.smoother_options.robust)
    responses = arrange_axes(observations.table.values[0], (*observations.batch_dims, *dims)).reshape(
        -1, observations.row_count
    )
    arrays = [responses, *flatten_columns(columns, dims)]
    is_lazy = any(map(dask.is_dask_collection, arrays))
    if requested.is_fully_specified:
        choice = CurveChoice(requested.metric, requested.list_models(1)[0])
        embedded = call_or_delay(
            EmbeddedCurves,
            call_or_delay(TrainingCurves, metadata.layout, *arrays),
            requested.metric,
            choice.smoother.components,
            is_robust,
        )
        return CurveFit(CurveEstimator(metadata, embedded, choice, errors, is_lazy))

    codes = flatten_rows(compute_fold_codes(select, sites, "select"), sites) if isinstance(select, Folds) else None
    *arrays, times, codes = compute_together(*arrays, times, codes)
    training_set = TrainingCurves(metadata.layout, *arrays)
    if codes is None:
        separation = selection.build_time_separation(training_set, times if select == "dependence" else None)
    else:
        separation = HoldOutRule(codes[training_set.rows])
    best, candidates = selection.select_candidate(training_set, requested, separation)
    if codes is not None and np.isnan(best.score):
        raise InputError(f"select={select!r} puts all curves in one fold. Use smaller blocks or other labels.")
    criterion = f"{select}" + f", leaving out {separation.gap} to either side in time" * bool(separation.gap)
    embedded = EmbeddedCurves(training_set, best.metric, best.smoother.components, is_robust)
    choice = CurveChoice(best.metric, best.smoother, candidates, criterion)
    return CurveFit(CurveEstimator(metadata, embedded, choice, errors, is_lazy))


def _read_options(
    curves: CurvePredictors,
    row_count: int,
    metric: MetricLike | None,
    local: str | None,
    components: int | None,
    kernel: str | Kernel,
    bandwidth: LengthLike | None,
    neighbors: int | str | None,
    robust: object,
    quantile: object,
) -> selection.RequestedOptions:
    kernel = read_kernel(kernel)
    if kernel.order > 2:
        raise InputError(f"kernel={kernel!r} needs signed offsets, but curves have only distances. Use order=2.")
    check_window_options(bandwidth, neighbors)
    local = None if local is None else read_choice_option(local, "local", LOCALS)
    if local == DISTANCE and curves.covariates:
        raise InputError("local='distance' takes no linear covariates. Give local='constant' or 'scores', or neither.")
    if components is not None and local not in (None, SCORES):
        raise InputError(
            f"components={components!r} does not apply to local={local!r}. Remove it, or give local='scores'."
        )
    if components is None and local == SCORES and isinstance(metric, PCA | PLS):
        components = min(metric.n, MAX_COMPONENTS)
    if components is not None:
        local, components = SCORES, read_integer_option(components, "components", 1, MAX_COMPONENTS)
    smoother_options = CloudSmoother(
        kernel.name, covariates=len(curves.covariates), robust=read_robust(robust, kernel, quantile)
    )
    if is_given(bandwidth):
        metric = metric or L2()
        smoother_options = smoother_options._replace(
            radius=read_distance(bandwidth, curves.get_distance_unit(metric), "bandwidth")
        )
    elif is_given(neighbors):
        smoother_options = smoother_options._replace(
            neighbors=read_integer_option(neighbors, "neighbors", 1, row_count)
        )
    return selection.RequestedOptions(smoother_options, metric, local, components, bandwidth is not None)
