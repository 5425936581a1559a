"""Local kriging: from the arguments to a Fit."""

import functools

import xarray as xr

from xned.covariance.transforms import LINKS
from xned.diagnostics.model import Dependence
from xned.fits.grouped import with_grouped_fits
from xned.fits.value_range import ValueRangeLike
from xned.kriging.climatology import ClimatologyEstimator, read_grouping
from xned.kriging.fit import KrigingFit
from xned.kriging.joint import JointEstimator
from xned.kriging.measurement_error import read_error_variance
from xned.kriging.options import read_kriging_options
from xned.kriging.pipeline import EstimatorBuilder, ValueOptions, build_value_estimator
from xned.kriging.robust import build_robust_estimator
from xned.kriging.season import build_with_season
from xned.labelled.aliases import DimsLike, LengthLike, LengthsLike, QuantityLike, VariableLike, VariablesLike
from xned.labelled.directions import read_transform
from xned.labelled.numbers import read_boolean_option
from xned.labelled.observations import read_observations
from xned.labelled.settings import with_default_settings


@with_default_settings
@with_grouped_fits
def krige(
    data: xr.DataArray,
    on: VariablesLike,
    *,
    dim: DimsLike | None = None,
    group_by: VariableLike | None = None,
    period: LengthsLike | None = None,
    neighbors: int | None = None,
    dependence: Dependence | str | None = None,
    linear: VariablesLike | None = None,
    climatology: VariableLike | None = None,
    season: LengthLike | None = "auto",
    measurement_error: QuantityLike | VariableLike | None = None,
    robust: bool = False,
    transform: str | None = "auto",
    value_range: ValueRangeLike = "auto",
    sphere: bool | None = None,
) -> KrigingFit:
    """Predict the field itself, mean and correlated part together, by kriging.

    The nugget is taken for measurement error: it is left out of the estimate, also at the observations, and enters
    only ``interval(kind="prediction")``.

    Parameters
    ----------
    on : str, DataArray, or a list of them
        The sites. Every dimension that they do not span is kept, and each of its slices has its own gaps.
    neighbors : int, optional
        How many of the nearest sites each target uses; the farther of them fade out, so that maps have no seams, and
        a few more join them from directions that they leave empty. By default a slice of up to 1000 sites is used
        whole, which is textbook kriging, and a larger one takes 32.
    dependence : Dependence or str, optional
        The covariance model, or the name of a family to fit. By default it is selected and fitted by restricted
        likelihood, as by `dependence`, which computes any lazy data.
    linear : str, DataArray, or a list of them, optional
        Covariates, such as elevation, or the predictors themselves, on which the mean depends linearly.
    climatology : str or DataArray, optional
        "time.month" or another grouping of a batch dimension, or that dimension's name for one group. The stations'
        normals in each group and their anomalies are kriged apart and added, so that stations that open or close
        cause no false trend. `dependence` is then that of the anomalies. Lazy data are computed.
    season : "auto", period or None
        Along a date predictor, the annual and daily cycles are part of the mean where the data show them. With a
        model that was stated and not fitted, only a given period, such as "1 year", adds a cycle.
    measurement_error : number, text, Quantity, str or DataArray, optional
        Each observation's own standard error, beside any nugget, or the name of a coordinate that holds it. 0 means
        none at all, so that the map passes through the observation. NaN leaves the observation out.
    robust : bool
        Whether to resist observations that their neighbours contradict. `predict_held_out` shows which they are.
    transform : {"auto", "sqrt", "log", "direction"} or None
        With "sqrt" or "log" the model describes the transformed values. The estimate is still the mean, in the data's
        unit, and the limits are quantiles. Under "sqrt" a zero is a dry gauge, so zero has a probability of its own.
        "auto" selects one, or none, by likelihood if the data are an amount; with a given model it takes the one
        that the model was fitted with. For "direction" see `regress`.
    value_range : (low, high), "auto" or None
        Limits of the quantity, either of which may be None. No estimate or limit lies outside them, and no value
        may. "auto" is (0, None) for amounts such as rain, a concentration or a speed, but never for temperatures or
        anomalies.
    dim, group_by, period, sphere
        As for `regress`.

    Returns
    -------
    KrigingFit

    Examples
    --------
    >>> import xarray as xr, xned
    >>> y = xr.DataArray([1.0, 3, 2, 5], coords={"x": [0, 1, 2, 3]})
    >>> model = xned.Dependence("exponential", sill=1, range=2)
    >>> y.ned.krige("x", dependence=model).predict(x=[1, 1.5]).values.round(2)
    array([3.  , 2.51])
    """
    observations = read_observations(data, on, dim=dim, sphere=sphere, linear=linear, period=period)
    observations, error_variance = read_error_variance(observations, measurement_error)
    options = read_kriging_options(neighbors, dependence, observations.row_count)._replace(
        error_variance=error_variance
    )
    build_field: EstimatorBuilder = JointEstimator
    if read_boolean_option(robust, "robust"):
        build_field = functools.partial(build_robust_estimator, build_field)
    build_field = functools.partial(build_with_season, season, build_field)
    if climatology is not None:
        build_field = functools.partial(ClimatologyEstimator, read_grouping(observations, climatology), build_field)
    values = ValueOptions(read_transform(data, transform, tuple(LINKS)), value_range)
    return KrigingFit(build_value_estimator(observations, options, values, build_field))
