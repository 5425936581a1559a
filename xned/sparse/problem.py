"""The validated arguments of a sparse regression, and the selection of its projection and window."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from xned.chunked.reduce import compute_together
from xned.chunked.row_selection import select_random_rows
from xned.chunked.subsample import draw_subsample
from xned.engine.compiling import Floats
from xned.engine.local.smoother import Smoother
from xned.engine.search.neighbors import LEAVE_FOLD_OUT
from xned.errors import InputError
from xned.fits.error_model import DependenceLike
from xned.fits.folds import Folds, compute_fold_codes
from xned.labelled.aliases import VariablesLike
from xned.labelled.axes import Axis
from xned.labelled.observations import Observations
from xned.labelled.sample import Sample
from xned.labelled.space import Space
from xned.labelled.units import Unit
from xned.regression.selection import CrossValidation, get_bias_order
from xned.regression.window import Window
from xned.sparse.candidates import DistinctRows
from xned.sparse.inflation import assign_serial_folds
from xned.sparse.penalized import PenalizedFit
from xned.sparse.predictors import Predictors
from xned.sparse.selection import MAX_SEARCH_ROWS, Projection, SearchOptions, choose_projection

_KERNEL = ("gaussian", 2, False)
# Multiples of the bandwidth at the end of the search.
_RADIUS_FACTORS = tuple(2 ** (step / 3) for step in range(3, -7, -1))
_GLOBAL_RADIUS = 1e9  # a radius, in standard deviations of an index


def build_index_space(index_count: int) -> Space:
    return Space(tuple(Axis((f"index_{k + 1}",), ({},), Unit()) for k in range(index_count)))


@dataclass(frozen=True, eq=False)
class Problem:
    sites: Observations  # the response at its location
    predictors: Predictors
    rows: DistinctRows
    search_options: SearchOptions
    select: str | Folds
    location: VariablesLike | None
    dependence: DependenceLike
    final_fit: PenalizedFit

    def expand_to_rows(self, numbers: Floats) -> xr.Variable:
        """Broadcast `numbers` from the distinct observations to all rows, with NaN at unusable rows."""
        data = self.sites.data
        return xr.Variable(data.dims, np.r_[numbers, np.nan][self.rows.row_to_distinct].reshape(data.shape))

    def select_distinct_rows(self, variable: xr.Variable) -> Floats:
        """Invert `expand_to_rows`. Additional dimensions come last."""
        data = self.sites.data
        values = variable.set_dims(dict(data.sizes) | dict(variable.sizes)).transpose(*data.dims, ...).values
        return values.reshape(data.size, *values.shape[data.ndim :])[self.rows.positions]

    def assign_folds(self, folds: str | Folds, argument: str) -> Floats:
        """Return each distinct observation's fold, numbered from zero in random order, or NaN if it has none."""
        if not isinstance(folds, Folds):
            return np.arange(len(self.rows.positions), dtype=float)
        codes = self.select_distinct_rows(compute_fold_codes(folds, self.sites, argument))
        has_fold = ~np.isnan(codes)
        _, first, inverse = np.unique(codes[has_fold], return_index=True, return_inverse=True)
        if len(first) < 2:
            raise InputError(f"{argument}={folds!r} leaves one fold or none. Use smaller blocks or other labels.")
        codes[has_fold] = np.argsort(np.argsort(first))[inverse]
        return codes

    def select_model(self, is_used: Floats) -> tuple[Projection, Sample, Window]:
        """Select the projection and the window from the distinct observations where `is_used` is true."""
        folds = np.where(is_used, self.assign_folds(self.select, "select"), np.nan)
        if len(np.unique(folds[~np.isnan(folds)])) < 2:  # validation removed one of two folds
            folds = np.where(is_used, np.arange(len(is_used)), np.nan)
        projection = choose_projection(self.predictors.matrix, self.rows, folds, self.search_options)
        if projection.is_serial:
            folds = np.where(is_used, assign_serial_folds(self.rows.positions), np.nan)

        indices = self.predictors.compute_indices(projection)
        observations = self.sites.replace_coordinates(build_index_space(len(indices)), indices)
        table = observations.table._replace(weights=self._build_weights(is_used))
        if projection.is_linear:  # as a covariate, the index keeps its slope beyond the data
            observations = replace(observations, covariates=observations.space.axes)
            table = table._replace(covariates=indices)
        sample = Sample.from_observations(replace(observations, table=table))
        return (
            projection,
            sample,
            self._select_window(sample.replace_fields(folds=(self.expand_to_rows(folds),)), projection),
        )

    def _build_weights(self, is_used: Floats) -> tuple[xr.Variable, ...]:
        """Return weights that are zero for unused rows and exact duplicates, or () if there are none."""
        data, values = self.sites.data, self.sites.table.values[0].values.ravel()
        is_counted = np.zeros(len(values), bool)
        is_counted[np.unique(np.c_[self.rows.row_to_distinct, values], axis=0, return_index=True)[1]] = True
        is_counted &= np.r_[is_used, False][self.rows.row_to_distinct]
        if is_counted[~np.isnan(values)].all():
            return ()
        return (xr.Variable(data.dims, is_counted.reshape(data.shape).astype(float)),)

    def _select_window(self, sample: Sample, projection: Projection) -> Window:
        """Select the radius by cross-validation, and keep the bandwidth ratios from the search."""
        space, rank = sample.observations.space, len(projection.weights)
        if not rank or projection.is_linear:
            metric = space.build_metric([1.0])
            return Window(Smoother(metric, radius=_GLOBAL_RADIUS, covariates=rank), metric)
        metric = space.build_metric(projection.bandwidths)
        smoother_options = Smoother(metric, neighbors=1, degree=self.search_options.local_fit.degree, kernel=_KERNEL)
        (subsample,) = compute_together(draw_subsample(sample.get_blocks()))
        table = select_random_rows(subsample.table, metric, MAX_SEARCH_ROWS)
        score = CrossValidation(table, smoother_options, LEAVE_FOLD_OUT)
        row_fraction = table.shape[2] / subsample.table.shape[2] * subsample.sampling_fraction
        radius_scale = row_fraction ** (1 / (2 * get_bias_order(smoother_options) + rank))
        candidate_scores = [
            (smoother_options._replace(radius=factor * radius_scale), score(smoother_options._replace(radius=factor)))
            for factor in _RADIUS_FACTORS
        ]
        # Penalise small radii, so that a spurious minimum of a flat score does not undersmooth.
        penalised_scores = [
            error * (1 + score.overfitting_gain / 2 * (factor < 1))
            for factor, (_, error) in zip(_RADIUS_FACTORS, candidate_scores, strict=True)
        ]
        return Window(candidate_scores[int(np.argmin(penalised_scores))][0], metric, candidate_scores)
