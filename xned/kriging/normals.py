"""Each station's long-term mean, over a common period whatever its own gaps."""

from collections.abc import Hashable

import numpy as np
import xarray as xr
from scipy.sparse import linalg

from xned.chunked.reduce import compute_together
from xned.engine.compiling import Floats, Integers
from xned.labelled.observations import Observations

_TOLERANCE = 1e-10  # relative, of the normal equations
_RIDGE = 1e-9  # selects the solution whose time effects average to zero within each set of overlapping records


def _fit_station_effects(is_valid: np.ndarray, station_sums: Floats, time_sums: Floats) -> Floats:
    """Fit a station effect plus a time effect by least squares. `is_valid` is (stations, times)."""
    mask = is_valid.astype(float)
    station_counts, time_counts = mask.sum(axis=1), mask.sum(axis=0)
    divisors, diagonal = np.maximum(station_counts, 1), np.maximum(time_counts, 1) * (1 + _RIDGE)
    shape = (len(time_sums),) * 2
    system = linalg.LinearOperator(shape, lambda effects: diagonal * effects - (mask @ effects / divisors) @ mask)
    preconditioner = linalg.LinearOperator(shape, lambda residuals: residuals / diagonal)
    right_side, tolerance = time_sums - (station_sums / divisors) @ mask, _TOLERANCE * np.linalg.norm(time_sums)
    time_effects = linalg.cg(system, right_side, rtol=_TOLERANCE, atol=tolerance, M=preconditioner)[0]
    if time_counts.any():
        time_effects -= time_effects[time_counts > 0].mean()
    return np.where(station_counts > 0, (station_sums - mask @ time_effects) / divisors, np.nan)


def compute_normals(observations: Observations, dim: Hashable, codes: Integers, normal_dim: Hashable) -> xr.Variable:
    """Return each site's normal in each group of times along `dim`, whose indices are `codes`. Lazy data are computed.

    A site's plain mean would depend on whether it reported in warm or in cold years. So the anomaly that all sites
    share at each time is estimated with the normals.
    """
    sample_dims, sizes = observations.sample_dims, observations.data.sizes
    other_dims = [other for other in observations.batch_dims if other != dim]
    values = observations.table.values[0].astype(float).where(observations.table.compute_valid_mask())
    values = values.transpose(*other_dims, *sample_dims, dim)
    groups = [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]
    is_valid, time_sums, *station_sums = compute_together(
        values.notnull().data, values.sum(sample_dims).data, *(values[..., rows].sum(dim).data for rows in groups)
    )
    other_shape = tuple(sizes[other] for other in other_dims)
    normals = np.empty((len(groups), *other_shape, observations.row_count))
    for code, rows in enumerate(groups):
        for index in np.ndindex(other_shape):
            mask = is_valid[index].reshape(-1, sizes[dim])[:, rows]
            normals[code][index] = _fit_station_effects(mask, station_sums[code][index].ravel(), time_sums[index][rows])
    return xr.Variable((normal_dim, *values.dims[:-1]), normals.reshape(len(groups), *values.shape[:-1]))
