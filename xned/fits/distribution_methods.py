"""The methods of `Fit` that report a `Distribution`: limits, probabilities, quantiles and held-out scores."""

from collections.abc import Sequence

import xarray as xr

from xned.errors import InputError
from xned.fits import validation
from xned.fits.distribution import Distribution, Limits
from xned.fits.estimator import (
    MaxDistance,
    compute_errors,
)
from xned.fits.fit_base import FitBase
from xned.fits.folds import Folds
from xned.fits.thresholds import ThresholdLike, read_quantile_levels, read_thresholds
from xned.labelled.aliases import ChunksLike, TargetsLike
from xned.labelled.numbers import read_choice_option, read_probability_option
from xned.labelled.results import build_data_array, build_dataset, get_descriptive_attrs
from xned.labelled.settings import with_default_settings_in_members
from xned.labelled.targets import Targets, build_observation_targets
from xned.labelled.units import Unit

POINTWISE, SIMULTANEOUS, PREDICTION = INTERVAL_KINDS = "pointwise", "simultaneous", "prediction"


@with_default_settings_in_members
class DistributionMethods(FitBase):
    def interval(
        self,
        targets: TargetsLike | None = None,
        /,
        *,
        confidence: float = 0.95,
        kind: str = "pointwise",
        max_distance: MaxDistance = None,
        chunks: ChunksLike | None = None,
        **indexers: object,
    ) -> xr.Dataset:
        """The estimate with limits that allow for dependent errors. See `Fit` for the targets.

        Parameters
        ----------
        confidence : float
        kind : {"pointwise", "simultaneous", "prediction"}
            Limits for the mean at each target; for the mean at all targets of a slice at once; or for a new
            observation. The first two allow for smoothing bias, so the estimate need not lie midway.

        Returns
        -------
        Dataset
            `estimate`, `stderr`, `lower`, `upper`, and `n_eff`: the number of independent observations whose mean
            would be as precise as the estimate. For a prediction, `stderr` is that of the new observation less
            the estimate.

        Examples
        --------
        >>> import numpy as np, xarray as xr, xned
        >>> x = np.linspace(0, 1, 400)
        >>> y = xr.DataArray(np.sin(4 * x) + np.random.default_rng(0).normal(0, 0.2, 400), coords={"x": x})
        >>> band = y.ned.regress("x").interval(x=0.5)
        >>> bool(band.lower < np.sin(2) < band.upper)
        True
        """
        confidence, kind = (
            read_probability_option(confidence, "confidence"),
            read_choice_option(kind, "kind", INTERVAL_KINDS),
        )
        points = self._estimator.read_targets(targets, indexers)
        mask = self._estimator.compute_mask(points, max_distance, chunks)
        return self._build_interval(points, mask, kind, confidence, chunks)

    def predict_probability(
        self,
        targets: TargetsLike | None = None,
        /,
        *,
        above: ThresholdLike | None = None,
        below: ThresholdLike | None = None,
        max_distance: MaxDistance = None,
        chunks: ChunksLike | None = None,
        **indexers: object,
    ) -> xr.DataArray:
        """The probability that a new observation exceeds a threshold, or does not. See `Fit` for the targets.

        Parameters
        ----------
        above, below : number, text, Quantity, DataArray, or a list of scalars
            Give one, such as "10 cm". `below` includes the threshold, so ``below=0`` is the chance of no rain. A list
            adds the dimension `threshold`, and a DataArray may differ between targets.

        Returns
        -------
        DataArray
            It agrees with ``interval(kind="prediction")``.

        Examples
        --------
        >>> import xarray as xr, xned
        >>> y = xr.DataArray([1.0, 3], coords={"x": [0, 2]})
        >>> fit = y.ned.krige("x", dependence=xned.Dependence("exponential", sill=1, range=2))
        >>> fit.predict_probability(x=1, above=[2, 3]).values.round(2)
        array([0.5 , 0.07])
        """
        if (above is None) == (below is None):
            raise InputError(f"Give exactly one of above and below; got above={above!r} and below={below!r}.")
        side, threshold = ("below", below) if above is None else ("above", above)
        points = self._estimator.read_targets(targets, indexers)
        mask = self._estimator.compute_mask(points, max_distance, chunks)
        distribution = self._estimator.compute_distribution(points, with_noise=True, chunks=chunks)
        unit = self._observations.unit
        values, points = read_thresholds(threshold, side, unit, points, distribution.estimate.sizes)
        probability = distribution.compute_cdf(values)
        probability = 1 - probability if side == "above" else probability
        long_name = f"probability of a value {side} the threshold"
        variable = self._label_variable(probability, points, Unit(), mask, long_name=long_name)
        return build_data_array(variable, points.coords, "probability")

    def predict_quantile(
        self,
        targets: TargetsLike | None = None,
        /,
        q: float | Sequence[float] = 0.5,
        *,
        max_distance: MaxDistance = None,
        chunks: ChunksLike | None = None,
        **indexers: object,
    ) -> xr.DataArray:
        """The value that a new observation stays below with probability `q`. See `Fit` for the targets.

        Parameters
        ----------
        q : float or a sequence of floats
            Strictly between 0 and 1. A sequence adds the dimension `quantile`.

        Returns
        -------
        DataArray
            It agrees with ``interval(kind="prediction")``.

        Examples
        --------
        >>> import xarray as xr, xned
        >>> y = xr.DataArray([1.0, 3], coords={"x": [0, 2]})
        >>> fit = y.ned.krige("x", dependence=xned.Dependence("exponential", sill=1, range=2))
        >>> fit.predict_quantile(x=1, q=[0.1, 0.5]).values.round(2)
        array([1.12, 2.  ])
        """
        points = self._estimator.read_targets(targets, indexers)
        mask = self._estimator.compute_mask(points, max_distance, chunks)
        levels, labelled_points = read_quantile_levels(q, points)
        distribution = self._estimator.compute_distribution(points, with_noise=True, chunks=chunks)
        quantiles = [distribution.compute_quantile(float(level)) for level in levels.values.flat]
        values = xr.Variable.concat(quantiles, levels.dims[0]) if levels.ndim else quantiles[0]
        data, unit = self._observations.data, self._observations.unit
        variable = self._label_variable(values, labelled_points, unit, mask, **get_descriptive_attrs(data))
        return build_data_array(variable, labelled_points.coords, data.name)

    def predict_held_out(self, folds: Folds | str | int | None = None, *, confidence: float = 0.95) -> xr.Dataset:
        """Predict each observation from those outside its fold, with the window or model as it is.

        Parameters
        ----------
        folds
            As for `validate`.
        confidence : float

        Returns
        -------
        Dataset
            On the observations: `estimate`, `stderr`, the prediction limits `lower` and `upper`, and `z`, the
            observation less the estimate in standard errors. NaN where the data are.

        Examples
        --------
        >>> import numpy as np, xarray as xr, xned
        >>> x = np.arange(50)
        >>> y = xr.DataArray(np.sin(x / 5) + 3 * (x == 20), coords={"x": x})
        >>> int(y.ned.krige("x").predict_held_out().z.idxmax())
        20
        """
        confidence, estimator = read_probability_option(confidence, "confidence"), self._estimator
        design = validation.read_held_out_design(estimator, folds)
        distribution = estimator.compute_held_out_distribution(design.folds)
        points, mask = build_observation_targets(self._observations), self._observations.table.compute_valid_mask()
        limits, stderr = distribution.compute_limits(confidence), distribution.stderr
        variables = self._label_summary(distribution, limits, points, mask, f"{100 * confidence:g}% {PREDICTION} limit")
        z = -compute_errors(estimator, distribution.estimate) / stderr.where(stderr > 0)
        variables["z"] = self._label_variable(z, points, Unit(), mask, long_name="standardized held-out residual")
        return build_dataset(variables, points.coords, confidence=confidence, held_out=design.description)

    def validate(self, folds: Folds | str | int | None = None) -> xr.Dataset:
        """Score the predictions of `predict_held_out`.

        Parameters
        ----------
        folds : Folds, "loo" or int, optional
            By default, gaps like those that a map must bridge are held out: whole stations or casts, or blocks as
            wide as the gaps between tracks, under clouds or in outages; single sites if there are no such gaps.
            "loo" holds out each site, and a number gives that many random folds.

        Returns
        -------
        Dataset
            For each slice: `rmse`, `mae`, `bias` (prediction less observation), `crps`, the `coverage` and the
            `interval_score` of 95% prediction intervals, `baseline_rmse` (of the slice's mean), and `count`, the
            observations that could be predicted. The attribute `held_out` says what was held out.

        Examples
        --------
        >>> import xarray as xr, xned
        >>> y = xr.DataArray([0.0, 1, 0, 1], coords={"x": [0, 1, 2, 3]})
        >>> float(y.ned.regress("x", degree=0, bandwidth=1.5).validate().rmse)
        1.0
        """
        design = validation.read_held_out_design(self._estimator, folds)
        distribution = self._estimator.compute_held_out_distribution(design.folds)
        return validation.score_distribution(self._estimator, distribution, design.description)

    def _build_interval(
        self, targets: Targets, mask: xr.Variable | None, kind: str, confidence: float, chunks: ChunksLike | None
    ) -> xr.Dataset:
        distribution = self._estimator.compute_distribution(targets, with_noise=kind == PREDICTION, chunks=chunks)
        limits = distribution.compute_limits(confidence, targets.target_count if kind == SIMULTANEOUS else None)
        variables = self._label_summary(distribution, limits, targets, mask, f"{100 * confidence:g}% {kind} limit")
        variables["n_eff"] = self._label_variable(
            distribution.n_eff, targets, Unit(), mask, long_name="effective sample size"
        )
        attrs = self._get_estimand_attrs() | ({"caution": distribution.caution} if distribution.caution else {})
        return build_dataset(variables, targets.coords, kind=kind, confidence=confidence, **attrs)

    def _label_summary(
        self, distribution: Distribution, limits: Limits, targets: Targets, mask: xr.Variable | None, limit_name: str
    ) -> dict[str, xr.Variable]:
        unit = self._observations.unit
        columns = {
            "estimate": (distribution.estimate, unit, get_descriptive_attrs(self._observations.data)),
            "stderr": (distribution.stderr, unit.get_difference_unit(), {"long_name": "standard error"}),
            "lower": (limits.lower, unit, {"long_name": f"lower {limit_name}"}),
            "upper": (limits.upper, unit, {"long_name": f"upper {limit_name}"}),
        }
        return {
            name: self._label_variable(numbers, targets, column_unit, mask, **attrs)
            for name, (numbers, column_unit, attrs) in columns.items()
        }
