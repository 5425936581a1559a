"""`KrigingFit`: the members that only a kriged field has."""

import numpy as np
import xarray as xr

from xned.errors import InputError
from xned.fits.estimator import MaxDistance
from xned.fits.fit import Fit
from xned.fits.thresholds import add_result_dim
from xned.kriging.block_mean import compute_block_distribution
from xned.kriging.joint import compute_joint_distribution
from xned.kriging.regions import REGION_DIM, read_regions
from xned.kriging.simulation import REALIZATION_DIM, simulate_conditional_fields
from xned.labelled.aliases import ChunksLike, TargetsLike, VariableLike
from xned.labelled.geometries import discretize_polygons
from xned.labelled.numbers import read_boolean_option, read_integer_option, read_probability_option
from xned.labelled.results import build_data_array, build_dataset, get_descriptive_attrs
from xned.labelled.settings import with_default_settings_in_members

MAX_FIELD_COUNT = 1_000_000


@with_default_settings_in_members
class KrigingFit(Fit):
    """A kriged field. Its estimate, and its pointwise and simultaneous limits, are for the field without the nugget.

    It has no `gradient` and no `bernstein`.
    """

    def simulate_fields(
        self,
        targets: TargetsLike | None = None,
        /,
        *,
        n: int = 1,
        seed: int = 0,
        noise: bool = False,
        max_distance: MaxDistance = None,
        chunks: ChunksLike | None = None,
        **indexers: object,
    ) -> xr.DataArray:
        """Fields that agree with the data and are as rough as the real one. See `Fit` for the targets.

        Their mean is the estimate and their standard deviation its standard error. Apply any calculation to each
        to find the uncertainty of its result. Slices are independent, and one task draws a whole slice.

        Parameters
        ----------
        n : int
            The number of fields.
        seed : int
            The same seed gives the same fields, under any chunking.
        noise : bool
            Whether to add the nugget, so that the values are those of new observations.

        Returns
        -------
        DataArray
            With the first dimension `realization`.

        Examples
        --------
        >>> import xarray as xr, xned
        >>> y = xr.DataArray([1.0, 3, 2], coords={"x": [0, 2, 4]})
        >>> fit = y.ned.krige("x", dependence=xned.Dependence("exponential", sill=1, range=2))
        >>> fit.simulate_fields(x=[1, 2], n=500).std("realization").values.round(1)
        array([0.7, 0. ])
        """
        count, seed = read_integer_option(n, "n", 1, MAX_FIELD_COUNT), read_integer_option(seed, "seed", 0)
        points = self._estimator.read_targets(targets, indexers)
        result_points = add_result_dim(points, REALIZATION_DIM, xr.Variable(REALIZATION_DIM, np.arange(count)))
        mask = self._estimator.compute_mask(points, max_distance, chunks)
        distribution, terms = compute_joint_distribution(
            self._estimator, points, "simulate_fields", with_noise=read_boolean_option(noise, "noise"), chunks=chunks
        )
        fields, data = simulate_conditional_fields(distribution, terms, points, count, seed), self._observations.data
        variable = self._label_variable(
            fields, result_points, self._observations.unit, mask, **get_descriptive_attrs(data)
        )
        return build_data_array(variable, result_points.coords, data.name)

    def predict_block_mean(
        self,
        targets: TargetsLike | None = None,
        /,
        regions: VariableLike | None = None,
        weights: VariableLike | None = None,
        confidence: float = 0.95,
        *,
        max_distance: MaxDistance = None,
        **indexers: object,
    ) -> xr.Dataset:
        """The field's mean over the targets, or over each region of them. See `Fit` for the targets.

        Targets without an estimate take no part. Polygons, as in a GeoDataFrame, are also accepted as the targets,
        and each is a region.

        Parameters
        ----------
        regions : str or DataArray, optional
            A label at each target, such as its basin. A target without one is in no region.
        weights : str or DataArray, optional
            By default the cells of a lon/lat grid are weighted by area, and other targets equally.
        confidence : float

        Returns
        -------
        Dataset
            `estimate`, `stderr`, `lower` and `upper`, on the batch dimensions and one named after `regions`.

        Examples
        --------
        >>> import xarray as xr, xned
        >>> y = xr.DataArray([1.0, 3, 2], coords={"x": [0, 2, 4]})
        >>> fit = y.ned.krige("x", dependence=xned.Dependence("exponential", sill=1, range=2))
        >>> side = xr.DataArray(["west", "west", "east", "east"], dims="x", name="side")
        >>> fit.predict_block_mean({"x": [0.5, 1.5, 2.5, 3.5]}, regions=side).stderr.values.round(2)
        array([0.48, 0.48])
        """
        confidence, estimator = read_probability_option(confidence, "confidence"), self._estimator
        if polygons := discretize_polygons(targets, regions):
            if weights is not None:
                raise InputError("weights does not apply to polygons, whose points are weighted by area. Omit it.")
            targets, regions, weights = polygons
        points = estimator.read_targets(targets, indexers)
        mask = estimator.compute_mask(points, max_distance, None)
        distribution, terms = compute_joint_distribution(
            estimator, points, "predict_block_mean", with_noise=False, chunks=None
        )
        blocks = read_regions(self._observations, points, distribution.estimate, regions, weights)
        means = compute_block_distribution(distribution, terms, points, blocks, mask)
        limit_name = f"{100 * confidence:g}% limit"
        variables = self._label_summary(
            means, means.compute_limits(confidence), blocks.result_targets, None, limit_name
        )
        dataset = build_dataset(variables, blocks.result_targets.coords, confidence=confidence)
        return dataset.squeeze(REGION_DIM) if regions is None else dataset
