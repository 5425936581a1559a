"""Estimating a fit's `ErrorModel` by restricted likelihood: once for the structure, and then for each slice."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from xned.chunked.row_selection import select_evaluation_rows, select_uniform_sites
from xned.covariance.anisotropy import Plane
from xned.covariance.domain import Domain
from xned.covariance.likelihood import fit_covariance
from xned.covariance.local_scale import LocalScale, fit_local_scale
from xned.covariance.model import Component, CovarianceModel
from xned.covariance.replicates import extract_replicate
from xned.covariance.slices import SharedStructure, fit_slices
from xned.covariance.trend.candidate import Axes
from xned.covariance.trend.estimation import BATCH_SIZE, Decomposition, estimate_errors, fit_decomposition
from xned.covariance.trend.selection import TrendSelection
from xned.engine.compiling import Floats
from xned.engine.covariance import EXPONENTIAL
from xned.engine.metric import Metric, convert_to_cartesian
from xned.engine.table import Table
from xned.engine.threads import raise_if_cancelled
from xned.fits.error_model import ErrorModel, NodeValues, compute_nugget_factors, stack_parameters, unstack_parameters
from xned.regression.error_scale import estimate_relative_variances, estimate_weight_coefficients

_ROW_COUNT = 1 << 14  # in runs of adjacent sites, which retain the shortest lags; more would not change a model
_SCALE_NODE_COUNT = 96
_MIN_SCALED_FRACTION = 0.1  # of the slices: fewer may have a local scale by chance
_FIELD_TERM_COUNT = 1024  # for each slice, whose time is quadratic in it; estimates a variance to about 4%
_MIN_ROWS_PER_TERM = 3  # in a smaller sample, a plane is not removed
_COPY_DISTANCE = 0.01  # of the spacing: repeated records may differ by the rounding of their coordinates


class ErrorEstimator(Protocol):
    """It can be pickled for dask."""

    def estimate_model(self, table: Table) -> ErrorModel:
        """Estimate each slice and group of `table`, whatever the others."""


class ErrorGeometry(NamedTuple):
    """The axes of a sample whose extras are its location and its row identifiers."""

    predictors: Metric
    location: Metric
    plane: Plane | None  # of the location
    location_axes: tuple[int, ...] | None  # the location's indices among the predictors' axes, if all are there

    @property
    def other_axes(self) -> list[int]:
        return [axis for axis in range(self.predictors.axis_count) if axis not in (self.location_axes or ())]

    @property
    def predictor_axes(self) -> list[int]:
        """The predictors' indices in the order of a joint table."""
        return [*(self.location_axes or ()), *self.other_axes]

    def build_joint_table(self, table: Table, weight_coefficients: Floats) -> Table:
        """Return a bounded number of rows, with the location and the other predictors as coordinates."""
        location = convert_to_cartesian(table.extras[:-1], self.location.sphere)
        weights = tuple(1 / compute_nugget_factors(weight_coefficients, table) for _ in table.weights)
        others = tuple(table.coordinates[axis] for axis in self.other_axes)
        located = Table(location, table.covariates, table.values[:1], weights, extras=others)
        located = select_evaluation_rows(located, self.location, 0, _ROW_COUNT)
        return located._replace(coordinates=located.coordinates + located.extras, extras=())


def _build_error_model(
    covariance: CovarianceModel,
    degrees_of_freedom: Floats,
    weight_coefficients: Floats,
    has_copies: np.ndarray,
    domain: Domain,
) -> ErrorModel:
    ones = np.ones(covariance.nugget.shape)
    distance = _COPY_DISTANCE * domain.groups[0].spacing * domain.groups[0].extent if domain.groups else 0.0
    coefficients = np.multiply.outer(weight_coefficients, ones)
    return ErrorModel(
        covariance, degrees_of_freedom, ones, covariance.nugget * has_copies, coefficients, None, distance
    )


class _FieldScale(NamedTuple):
    """Kriging's local scale, which all slices share."""

    scale: LocalScale
    axes: list[int]

    def interpolate_values(self, targets: Table) -> Floats:
        return self.scale.compute_factors(np.array(np.broadcast_arrays(*targets.coordinates))[self.axes]) ** 2

    def map_slices(self, function: Callable[[Floats], Floats]) -> _FieldScale:
        return self


@dataclass(frozen=True, eq=False)
class FieldErrorEstimator:
    """The covariance of the field itself, as `krige` fits it. The location is all the predictors."""

    geometry: ErrorGeometry
    weight_coefficients: Floats
    structure: SharedStructure
    local_scale: _FieldScale | None
    has_copies: bool

    @classmethod
    def from_table(cls, table: Table, geometry: ErrorGeometry) -> FieldErrorEstimator:
        coefficients = estimate_weight_coefficients(table, geometry.predictors)
        joint = geometry.build_joint_table(table, coefficients)
        result = fit_covariance(joint, geometry.location, plane=geometry.plane)
        scale, counts = fit_local_scale(result), joint.compute_valid_mask().sum(axis=-1)
        slice_index, group = divmod(int(counts.argmax()), counts.shape[1])
        fullest = extract_replicate(joint, slice_index, group, geometry.location.sphere)
        has_copies = fullest is not None and fullest.site_count < counts.max()
        return cls(
            geometry,
            coefficients,
            result.structure,
            _FieldScale(scale, geometry.predictor_axes) if scale else None,
            has_copies,
        )

    def estimate_model(self, table: Table) -> ErrorModel:
        estimates = fit_slices(
            self.geometry.build_joint_table(table, self.weight_coefficients), self.structure, _FIELD_TERM_COUNT
        )
        domain, degrees_of_freedom = self.structure.candidate.domain, estimates.effective_degrees_of_freedom
        model = _build_error_model(
            estimates.model, degrees_of_freedom, self.weight_coefficients, np.array(self.has_copies), domain
        )
        return replace(model, is_resolved=1.0 * estimates.is_resolved, local_scale=self.local_scale)


@dataclass(frozen=True, eq=False)
class TrendErrorEstimator:
    """The errors about a smooth trend. Without a `decomposition`, no slice of the subsample had any."""

    geometry: ErrorGeometry
    weight_coefficients: Floats
    decomposition: Decomposition | None
    scale_nodes: tuple[Floats, ...]  # the predictors at which a local scale is stored; empty for a constant one

    @classmethod
    def from_table(
        cls, table: Table, geometry: ErrorGeometry, with_correlation: bool, error_lengths: Floats | None
    ) -> tuple[TrendErrorEstimator, TrendSelection | None]:
        """Also return the decompositions that were compared."""
        nodes = select_uniform_sites(table._replace(extras=()), geometry.predictors, _SCALE_NODE_COUNT).coordinates
        estimator = cls(geometry, estimate_weight_coefficients(table, geometry.predictors), None, nodes)
        others = Metric(geometry.predictors.scale[geometry.other_axes], False)
        axes = Axes(geometry.location, geometry.plane, others, geometry.location_axes is not None, error_lengths)
        if not (result := fit_decomposition(estimator._build_table(table), axes, with_correlation)):
            return replace(estimator, scale_nodes=()), None
        return replace(estimator, decomposition=result[0]), result[1]

    def _build_table(self, table: Table) -> Table:
        """Return the joint table, with the predictors as further covariates: a local line reproduces their plane."""
        joint, count = self.geometry.build_joint_table(table, self.weight_coefficients), len(table.coordinates)
        if table.shape[2] < _MIN_ROWS_PER_TERM * (1 + count + len(table.covariates)):
            return joint
        return joint._replace(covariates=joint.covariates + joint.coordinates[-count:])

    def estimate_model(self, table: Table) -> ErrorModel:
        geometry, shape, decomposition = self.geometry, table.shape[:2], self.decomposition
        joint = self._build_table(table)
        counts = np.broadcast_to(joint.compute_valid_mask().sum(axis=-1), shape)
        if decomposition is None:
            independence = Component(EXPONENTIAL, 0.0, np.zeros(shape), np.ones(shape), geometry.location)
            nugget = np.where(counts > 1 + len(joint.covariates), 0.0, np.nan)
            return ErrorModel.from_covariance(CovarianceModel((independence,), nugget))

        reference_model = decomposition.candidate.build_error_model(geometry.location).map_slices(np.atleast_2d)
        rows, variances = stack_parameters(reference_model) * np.ones(shape), np.full(shape, np.nan)
        degrees_of_freedom, is_resolved, has_copies = np.full(shape, np.nan), np.ones(shape), np.zeros(shape, bool)
        scale, axes = geometry.predictors.scale[geometry.predictor_axes, None], geometry.predictor_axes
        nodes = scale * np.array([self.scale_nodes[axis].ravel() for axis in axes]) if self.scale_nodes else None
        ratios = np.ones((0 if nodes is None else nodes.shape[1], *shape))
        for batch in itertools.batched(np.argwhere(counts), BATCH_SIZE, strict=False):
            replicates = {
                (i, j): r for i, j in batch if (r := extract_replicate(joint, i, j, geometry.location.sphere))
            }
            for (i, j), errors in zip(replicates, estimate_errors([*replicates.values()], decomposition), strict=True):
                raise_if_cancelled()
                if errors.model:
                    rows[:, i, j] = stack_parameters(errors.model.map_slices(np.atleast_2d)).ravel()
                variances[i, j], degrees_of_freedom[i, j], is_resolved[i, j] = errors[1:4]
                has_copies[i, j] = replicates[i, j].site_count < counts[i, j]
                if nodes is not None and (
                    local := estimate_relative_variances(nodes, scale * errors.points, errors.residuals)
                ):
                    ratios[:, i, j], degrees_of_freedom[i, j] = (
                        local[0],
                        1 / (1 / degrees_of_freedom[i, j] + 1 / local[1]),
                    )
        covariance = unstack_parameters(reference_model, rows).scale_variance(variances)
        domain = decomposition.candidate.domain
        model = _build_error_model(covariance, degrees_of_freedom, self.weight_coefficients, has_copies, domain)
        local_scale = None if nodes is None else NodeValues(self.scale_nodes, geometry.predictors, ratios)
        return replace(model, is_resolved=is_resolved, local_scale=local_scale)

    def drop_constant_scale(self, model: ErrorModel) -> tuple[TrendErrorEstimator, ErrorModel]:
        """Return the estimator and the subsample's `model` without a local scale, unless many slices have one."""
        if (
            isinstance(model.local_scale, NodeValues)
            and np.mean((model.local_scale.values != 1).any(axis=0)) > _MIN_SCALED_FRACTION
        ):
            return self, model
        return replace(self, scale_nodes=()), model.drop_local_scale()


def estimate_parameters(table: Table, estimator: ErrorEstimator) -> Floats:
    """Return the stacked `ErrorModel` of every slice and group of a block."""
    return stack_parameters(estimator.estimate_model(table))
