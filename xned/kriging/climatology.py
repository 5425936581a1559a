"""`climatology=`: the sum of two fields that are kriged apart, the stations' normals and their anomalies."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xned.engine.compiling import Integers
from xned.engine.table import Table
from xned.errors import InputError
from xned.fits.distribution import Distribution, LocationScale, StudentErrors
from xned.fits.error_terms import ErrorTerm
from xned.fits.folds import Folds
from xned.fits.wrapper import EstimatorWrapper
from xned.kriging.normals import compute_normals
from xned.kriging.options import KrigingOptions
from xned.kriging.pipeline import EstimatorBuilder
from xned.kriging.transformed import replace_values
from xned.labelled.aliases import ChunksLike
from xned.labelled.date_components import compute_component, split_component_name
from xned.labelled.lookup import find_variable
from xned.labelled.observations import Observations, collect_dims
from xned.labelled.results import select_coords
from xned.labelled.targets import Targets

NORMAL_DIM = "xned normal"


class Grouping(NamedTuple):
    """The times that share a normal."""

    dim: Hashable
    codes: Integers  # the index of each time's group
    description: str


def read_grouping(observations: Observations, climatology: object) -> Grouping:
    """Validate the option `climatology`."""
    data = observations.data
    labels: xr.Variable
    if isinstance(climatology, str) and climatology in data.dims:
        labels = xr.Variable(climatology, np.zeros(data.sizes[climatology]))
    elif parts := split_component_name(data, climatology):
        labels = compute_component(data.coords.variables[parts[0]], *parts, "climatology")
    else:
        labels = find_variable(data, climatology, "climatology")
    description = str((climatology.name or "label") if isinstance(climatology, xr.DataArray) else climatology)
    if labels.ndim != 1 or labels.dims[0] not in observations.batch_dims:
        raise InputError(
            f"climatology: {description!r} varies along {list(labels.dims)}; expected one of the batch dimensions "
            f"{list(observations.batch_dims)}. Give data by station and time, and leave the time out of on."
        )
    if labels.dims[0] in collect_dims(observations.table.coordinates):
        raise InputError(f"climatology needs fixed stations, but the sites vary along {labels.dims[0]!r}. Omit it.")
    codes = pd.factorize(labels.values, sort=True)[0]
    if (codes < 0).any():
        raise InputError(f"climatology: {description!r} is missing at {(codes < 0).sum()} entries. Drop those.")
    return Grouping(labels.dims[0], codes, description)


class ClimatologyEstimator(EstimatorWrapper):
    """`inner` estimates the anomalies. They are smoother than the values, so a change of stations matters less."""

    def __init__(
        self, grouping: Grouping, build_field: EstimatorBuilder, observations: Observations, options: KrigingOptions
    ) -> None:
        data, table, dim = observations.data, observations.table, grouping.dim
        self._grouping, self._indexers = grouping, {NORMAL_DIM: xr.Variable((dim,), grouping.codes)}
        self.normals = compute_normals(observations, dim, grouping.codes, NORMAL_DIM)
        anomalies = replace_values(observations, table.values[0] - self.expand_normals(self.normals))
        super().__init__(observations, build_field(anomalies, options))

        self._static_indices = [index for index, column in enumerate(table.covariates) if dim not in column.dims]
        normal_observations = replace(
            observations,
            data=xr.DataArray(self.normals, select_coords(data, self.normals.dims), name=data.name),
            covariates=tuple(observations.covariates[index] for index in self._static_indices),
            table=self._select_static_columns(table)._replace(values=(self.normals,)),
        )
        family = options.dependence if isinstance(options.dependence, str) else None
        self.normal_estimator = build_field(normal_observations, KrigingOptions(options.neighbor_count, family))

    def expand_normals(self, variable: xr.Variable) -> xr.Variable:
        """Repeat a quantity of each group at each of its times."""
        return variable.isel(self._indexers, missing_dims="ignore")

    def get_repr_fields(self) -> dict[str, str]:
        return super().get_repr_fields() | {"climatology": self._grouping.description}

    def compute_estimate(self, targets: Targets, chunks: ChunksLike | None = None) -> xr.Variable:
        anomaly = self.inner.compute_estimate(targets, chunks)
        normal = self.normal_estimator.compute_estimate(*self._convert_request(targets, anomaly))
        return _match_chunks(anomaly + self.expand_normals(normal), anomaly)

    def compute_distribution(self, targets: Targets, *, with_noise: bool, chunks: ChunksLike | None) -> Distribution:
        anomaly = self.inner.compute_distribution(targets, with_noise=with_noise, chunks=chunks)
        normal_targets, normal_chunks = self._convert_request(targets, anomaly.estimate)
        normal = self.normal_estimator.compute_distribution(normal_targets, with_noise=with_noise, chunks=normal_chunks)
        return self._add_distributions(anomaly, normal)

    def compute_held_out_distribution(self, folds: Folds | None) -> Distribution:
        parts = (estimator.compute_held_out_distribution(folds) for estimator in (self.inner, self.normal_estimator))
        return self._add_distributions(*parts)

    def _select_static_columns(self, table: Table) -> Table:
        return Table(table.coordinates, tuple(table.covariates[index] for index in self._static_indices))

    def _convert_request(self, targets: Targets, like: xr.Variable) -> tuple[Targets, ChunksLike | None]:
        """Return the targets and the chunks of the normals, for anomalies `like` these."""
        table, dim = self._select_static_columns(targets.table), self._grouping.dim
        if dim in collect_dims(table.columns):
            raise InputError(f"With climatology the targets' sites must not vary along {dim!r}. Rename that dimension.")
        chunks = {name: sizes for name, sizes in like.chunksizes.items() if name != dim} if like.chunks else None
        return replace(targets, table=table), chunks

    def _add_distributions(self, anomaly: Distribution, normal: Distribution) -> Distribution:
        def add_variables(first: xr.Variable, second: xr.Variable) -> xr.Variable:
            return _match_chunks(first + self.expand_normals(second), anomaly.estimate)

        def build_error_terms() -> list[ErrorTerm]:
            assert anomaly.build_error_terms and normal.build_error_terms
            normal_terms = [term.select_slices(self._indexers) for term in normal.build_error_terms()]
            return anomaly.build_error_terms() + normal_terms

        estimate = add_variables(anomaly.estimate, normal.estimate)
        stderr = add_variables(anomaly.stderr**2, normal.stderr**2) ** 0.5
        first, second = anomaly.candidates[0].errors, normal.candidates[0].errors
        assert isinstance(first, StudentErrors) and isinstance(second, StudentErrors)
        assert anomaly.noise_variance is not None and normal.noise_variance is not None
        errors = StudentErrors(
            xr.ufuncs.minimum(first.degrees_of_freedom, self.expand_normals(xr.as_variable(second.degrees_of_freedom)))
        )
        return Distribution(
            estimate,
            stderr,
            xr.ufuncs.minimum(anomaly.n_eff, self.expand_normals(normal.n_eff)),
            [LocationScale(estimate, stderr, errors)],
            noise_variance=add_variables(anomaly.noise_variance, normal.noise_variance),
            build_error_terms=build_error_terms,
        )


def _match_chunks(variable: xr.Variable, like: xr.Variable) -> xr.Variable:
    chunks = {dim: sizes for dim, sizes in like.chunksizes.items() if dim in variable.dims}
    return variable.chunk(chunks) if chunks else variable
