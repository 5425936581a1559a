"""`Fit`: the public face of every estimator. It validates arguments, masks targets and labels results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xned.diagnostics.model import Dependence
from xned.errors import InputError
from xned.fits import masking, plots
from xned.fits.bound_methods import BoundMethods
from xned.fits.distribution_methods import POINTWISE, DistributionMethods
from xned.fits.estimator import (
    GridOptions,
    LabelledLengths,
    MaxDistance,
    SupportsGradient,
    SupportsGrid,
    compute_errors,
)
from xned.labelled.aliases import Axes, ChunksLike, LengthsLike, TargetsLike
from xned.labelled.numbers import read_probability_option
from xned.labelled.plotting import draw_panels
from xned.labelled.reprs import TableReprMixin
from xned.labelled.results import build_data_array, build_dataset, get_descriptive_attrs
from xned.labelled.settings import with_default_settings_in_members
from xned.labelled.targets import Targets, build_observation_targets
lazy from xned.fits.selection import select_fit  # it subclasses Fit


class UnsupportedAttributeError(InputError, AttributeError):
    """A property that this kind of fit lacks, so that `hasattr` and tab completion pass over it."""


@with_default_settings_in_members
class Fit(DistributionMethods, BoundMethods, TableReprMixin):
    """A fitted regression. Nothing is computed until one of its members asks for it.

    Methods that take targets share these parameters.

    Parameters
    ----------
    targets : Dataset, DataArray, DataFrame or mapping, optional
        Holds the predictors and any `linear` covariates by name; they may also be given as keywords. Plain
        1-D arrays make a grid, and DataArrays that share a dimension are points. By default the targets are
        the observations.
    max_distance : length, mapping or False, optional
        Targets farther than this from every valid observation of their slice get NaN. A single length is
        measured along the predictors that it applies to. By default a target is NaN if, along a predictor that is
        not a place, it lies beyond its slice's first or last observation by more than the span of the window's
        observations; and a result of `grid` keeps its mask. False masks nothing.
    chunks : "auto", int or mapping, optional
        The chunks of a lazy result. Giving them makes the result lazy even if the input is not.
    """

    @property
    def bandwidth(self) -> LabelledLengths | None:
        """The window's radius, or a mapping of radii where predictors differ. None if it counts neighbours."""
        return self._estimator.get_settings().bandwidth

    @property
    def neighbors(self) -> int | None:
        """The number of observations that the window reaches. None if it has a radius."""
        return self._estimator.get_settings().neighbors

    @property
    def scales(self) -> LabelledLengths:
        """The lengths along the predictors that count as equally far."""
        if not isinstance(self._estimator, SupportsGrid):
            raise UnsupportedAttributeError(self._estimator.explain_unsupported("scales"))
        return self._estimator.compute_scales()

    @property
    def scores(self) -> xr.DataArray | None:
        """The criterion at each candidate window. None if the window was given."""
        return self._estimator.get_settings().scores

    @property
    def estimand(self) -> str | None:
        """What the estimate and its limits refer to: "field" or "trend". See `regress`."""
        return self._estimator.get_settings().estimand

    @property
    def dependence(self) -> Dependence:
        """The covariance model: as given, or estimated for each slice on first use."""
        return self._estimator.get_dependence()

    @property
    def residuals(self) -> xr.DataArray:
        """The observations less the estimate at them."""
        observations, targets = self._observations, build_observation_targets(self._observations)
        residuals = -compute_errors(self._estimator, self._estimator.compute_estimate(targets))
        variable = self._label_variable(
            residuals, targets, observations.unit.get_difference_unit(), long_name="residual"
        )
        return build_data_array(variable, targets.coords, observations.data.name)

    def predict(
        self,
        targets: TargetsLike | None = None,
        /,
        *,
        max_distance: MaxDistance = None,
        chunks: ChunksLike | None = None,
        **indexers: object,
    ) -> xr.DataArray:
        """The estimate at the targets, in every slice. See `Fit` for the parameters.

        Returns
        -------
        DataArray
            On the batch dimensions, then the targets'. NaN where the window holds no observation.

        Examples
        --------
        >>> import xarray as xr, xned
        >>> y = xr.DataArray([0.0, 1, 2, 3], coords={"x": [0, 1, 2, 3]})
        >>> y.ned.regress("x", bandwidth=2).predict(x=[1.5, 10]).values
        array([1.5, nan])
        """
        points = self._estimator.read_targets(targets, indexers)
        return self._build_prediction(points, self._estimator.compute_mask(points, max_distance, chunks), chunks)

    def grid(
        self,
        spacing: LengthsLike | None = None,
        *,
        shape: object = None,
        region: object = None,
        max_distance: MaxDistance = None,
        chunks: ChunksLike | None = None,
        **fixed: object,
    ) -> xr.DataArray:
        """The estimate on a regular grid over the data, ready for ``.plot()``. Lazy predictors are read once.

        Parameters
        ----------
        spacing : length or mapping, optional
            Between nodes. Degrees are taken along each axis, months and years follow the calendar, and a distance on
            the sphere gives cells that are square at the middle latitude. Without `region`, nodes lie on multiples
            of the spacing.
        shape : int, tuple or mapping, optional
            Or, the number of nodes along each of the result's dimensions.
        region : tuple or mapping, optional
            The ends along each predictor in turn, as in (west, east, south, north), or along some by name.
        max_distance : length, mapping or False, optional
            By default, cells farther from the data than the gaps among them are NaN. False fills every cell.
        chunks
            See `Fit`.
        **fixed
            Values for any covariates, and for predictors that are not to be gridded, such as ``time="2020-01-31"``.

        Returns
        -------
        DataArray

        Examples
        --------
        >>> import xarray as xr, xned
        >>> y = xr.DataArray([1.0, 2, 3, 4], coords={"x": [0, 1, 2, 3]})
        >>> y.ned.regress("x", bandwidth=2).grid(1.5).values.round(6)
        array([1. , 2.5, 4. ])
        """
        if not isinstance(self._estimator, SupportsGrid):
            raise InputError(self._estimator.explain_unsupported("grid"))
        nodes, mask = self._estimator.build_grid(GridOptions(spacing, shape, region, fixed), max_distance, chunks)
        return self._build_prediction(nodes, mask, chunks).assign_attrs(masking.GRID_ATTRS)

    def gradient(
        self,
        targets: TargetsLike | None = None,
        /,
        *,
        max_distance: MaxDistance = None,
        chunks: ChunksLike | None = None,
        **indexers: object,
    ) -> xr.Dataset:
        """The local slopes at the targets. See `Fit` for the parameters.

        Returns
        -------
        Dataset
            ``d_<name>`` for each predictor and `linear` covariate: eastward and northward per km on the sphere,
            and per day along time. NaN where the neighbours cannot tell that slope. ``d_<name>_stderr`` is its
            standard error, which allows for dependent errors but not for smoothing bias.

        Examples
        --------
        >>> import xarray as xr, xned
        >>> y = xr.DataArray([0.0, 2, 4, 6], coords={"x": [0, 1, 2, 3]})
        >>> y.ned.regress("x", bandwidth=2).gradient(x=[1.5]).d_x.values.round(6)
        array([2.])
        """
        if not isinstance(self._estimator, SupportsGradient):
            raise InputError(self._estimator.explain_unsupported("gradient"))
        points = self._estimator.read_targets(targets, indexers)
        mask = self._estimator.compute_mask(points, max_distance, chunks)
        variables = {}
        for name, slope in self._estimator.compute_gradient(points, chunks).items():
            long_name = f"slope along {name}"
            variables[f"d_{name}"] = self._label_variable(slope.values, points, slope.unit, mask, long_name=long_name)
            if slope.stderr is not None:
                variables[f"d_{name}_stderr"] = self._label_variable(
                    slope.stderr, points, slope.unit, mask, long_name=f"standard error of the {long_name}"
                )
        return build_dataset(variables, points.coords)

    def plot(
        self,
        targets: TargetsLike | None = None,
        /,
        *,
        ax: Axes | Sequence[Axes] | None = None,
        confidence: float = 0.95,
        **slices: int,
    ) -> Axes | np.ndarray:
        """Draw one slice's fit, the choice of its window and the variogram of its residuals.

        One predictor gives a curve with its band, and two give maps of the estimate and its standard error.
        Otherwise the observations are drawn against the estimate.

        Parameters
        ----------
        targets : Dataset or DataArray, optional
            Where to draw the curve or the maps; by default on `grid`. Needed to map a fit with covariates.
        ax : Axes or a sequence of them, optional
            Panels are drawn in the order above for as many axes as are given. By default a figure holds them all.
        confidence : float
        **slices
            A position along each batch dimension, as for ``isel``; by default the first.

        Returns
        -------
        Axes, or an array of them

        Examples
        --------
        >>> import numpy as np, xarray as xr, xned
        >>> y = xr.DataArray(np.random.default_rng(0).normal(size=99), coords={"x": np.arange(99)})
        >>> len(y.ned.regress("x").plot())
        3
        """
        estimator, observations = self._estimator, self._observations
        confidence, predictor_count = (
            read_probability_option(confidence, "confidence"),
            len(observations.space.unwrapped.names),
        )
        slice_indices = plots.read_slice_indices(observations, slices)
        if targets is not None:
            points = estimator.read_targets(targets, {})
            mask = estimator.compute_mask(points, None, None)
        elif isinstance(estimator, SupportsGrid) and predictor_count <= 2 and not observations.covariates:
            points, mask = estimator.build_grid(
                GridOptions(None, plots.GRID_SIZES[predictor_count], None, {}), None, None
            )
        else:
            points, mask = build_observation_targets(observations), None
        chunks = dict.fromkeys(slice_indices, 1) or None  # lazily, so that only the one slice is computed
        band = self._build_interval(points, mask, POINTWISE, confidence, chunks).isel(slice_indices).compute()
        panels = plots.build_estimate_panels(observations, band, points.are_observations, slice_indices)
        return draw_panels(ax, [*panels, *estimator.build_panels(slice_indices)])

    def sel(
        self,
        indexers: Mapping[Any, object] | None = None,
        /,
        *,
        method: str | None = None,
        tolerance: object = None,
        **keywords: object,
    ) -> Fit:
        """The fit of the slices or groups with these labels, with the same window or model. See ``DataArray.sel``.

        Examples
        --------
        >>> import xarray as xr, xned
        >>> y = xr.DataArray([[0.0, 1, 2], [0, 2, 4]], coords={"year": [2000, 2001], "x": [0, 1, 2]})
        >>> y.ned.regress("x", bandwidth=2).sel(year=2001).predict(x=[0.5]).values.round(6)
        array([1.])
        """
        return select_fit(self, {**(indexers or {}), **keywords}, by_label=True, method=method, tolerance=tolerance)

    def isel(self, indexers: Mapping[Any, object] | None = None, /, **keywords: object) -> Fit:
        """The fit of the slices or groups at these indices, with the same window or model. See `sel`."""
        return select_fit(self, {**(indexers or {}), **keywords}, by_label=False)

    def _get_repr_fields(self) -> dict[str, str]:
        return self._estimator.get_repr_fields()

    def _build_prediction(self, targets: Targets, mask: xr.Variable | None, chunks: ChunksLike | None) -> xr.DataArray:
        data, estimate = self._observations.data, self._estimator.compute_estimate(targets, chunks)
        attrs = get_descriptive_attrs(data) | self._get_estimand_attrs()
        variable = self._label_variable(estimate, targets, self._observations.unit, mask, **attrs)
        return build_data_array(variable, targets.coords, data.name)
