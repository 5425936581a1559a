"""The empirical variogram."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xned.chunked.pairs import reduce_pairs
from xned.diagnostics.pair_counts import check_pair_count
from xned.diagnostics.pair_sampling import MAX_EXHAUSTIVE_COUNT, sum_sampled_pairs
from xned.diagnostics.sample import (
    build_diagnostic_dataset,
    check_name_conflicts,
    compute_box_diagonal,
    list_index_names,
    read_pool,
    subtract_linear_trend,
    summarize_slices,
)
from xned.engine.compiling import Floats
from xned.engine.metric import Metric
from xned.engine.scatter import SUMS
from xned.engine.search.pairs import ALL_DIRECTIONS, EVEN, LISTED, Lags, Sector, sum_pairs_by_lag
from xned.errors import InputError
from xned.labelled.aliases import DimsLike, LengthLike, LengthsLike, QuantityLike, VariablesLike
from xned.labelled.axes import DEGREE
from xned.labelled.directions import check_not_direction
from xned.labelled.lengths import is_sequence, read_length, split_amount
from xned.labelled.numbers import read_choice_option, read_integer_option
from xned.labelled.observations import Observations, read_observations
from xned.labelled.results import attach_unit, build_length_variable
from xned.labelled.settings import with_default_settings
from xned.labelled.space import Space
from xned.labelled.units import Unit, convert_units, strip_unit

MAX_BINS = 10_000
MAX_DIRECTIONS = 360
MAX_CELLS = 100_000_000

_DEFAULT_BIN_COUNT = 15
_RESULT_NAMES = ("lag", "lag_low", "lag_high", "semivariance", "covariance", "count", "distance")
_EDGES_PER_EVALUATION = 16  # uneven edges are scanned linearly, and about this many cost as much as one pair


@with_default_settings
def variogram(
    data: xr.DataArray,
    on: VariablesLike,
    *,
    bins: int | Sequence[LengthLike] | np.ndarray | QuantityLike | None = None,
    cutoff: LengthsLike | None = None,
    estimator: str = "matheron",
    direction: QuantityLike | Sequence[QuantityLike] | np.ndarray | None = None,
    tolerance: QuantityLike | None = None,
    pool: DimsLike | None = None,
    linear: VariablesLike | None = None,
    dim: DimsLike | None = None,
    sphere: bool | None = None,
) -> xr.Dataset:
    """Compute half the mean squared difference of pairs of observations, binned by distance.

    Every pair counts if `bins` or `cutoff` is given. Otherwise a slice of over 14,000 observations uses a random
    sample of its pairs, in which every observation takes part.

    Parameters
    ----------
    on : str, DataArray, or a list of them
        The sites. Every dimension that they do not span is kept, and each of its slices has its own gaps.
    bins : int or sequence of lengths, optional
        A number of equal bins (15 by default), or their edges. A bin is (low, high]; the first includes its low edge.
    cutoff : length or mapping, optional
        The longest lag; by default a third of the diagonal of the bounding box of the sites with data.
        Predictors in incompatible units need one each, as in ``{("lon", "lat"): "300 km", "time": "10 days"}``;
        lags are then fractions of the cutoff.
    estimator : {"matheron", "cressie"}
        Cressie and Hawkins' estimator resists outliers.
    direction : angle or list of angles, optional
        Degrees clockwise from north; in the plane, north is y, or else the second predictor. A list adds
        the dimension ``direction``.
    tolerance : angle, optional
        The largest angle between a pair and the direction; 22.5 degrees by default.
    pool : str or list of str, optional
        Batch dimensions whose slices are replicates. Their pairs are counted together.
    linear : str, DataArray, or a list of them, optional
        Covariates, classes or predictors. The variogram is that of each slice's least-squares residuals on them.
    dim, sphere
        As for `regress`.

    Returns
    -------
    Dataset
        Along ``lag``: ``semivariance``, ``covariance`` (about each slice's mean), ``count`` (of unordered pairs)
        and ``distance`` (their mean). An empty bin holds NaN.

    Examples
    --------
    >>> import xarray as xr, xned
    >>> z = xr.DataArray([0, 1, 2, 3, 4], coords={"x": [0, 1, 2, 3, 4]})
    >>> z.ned.variogram("x", bins=2, cutoff=2).semivariance.values
    array([0.5, 2. ])
    """
    check_not_direction(data, "variogram")
    observations = read_observations(data, on, dim=dim, sphere=sphere, linear=linear)
    estimator, pooled_dims = (
        read_choice_option(estimator, "estimator", ("matheron", "cressie")),
        read_pool(observations, pool),
    )
    azimuths, sectors = _read_sectors(observations.space, direction, tolerance)
    direction_names = [] if direction is None else ["direction"]
    check_name_conflicts(list_index_names(data, observations.batch_dims), *_RESULT_NAMES, *direction_names)
    metric, edges = _read_edges(observations, _DEFAULT_BIN_COUNT if bins is None else bins, cutoff)
    bin_count = len(edges) - 1
    if not data.chunks and (cell_count := data.size // observations.row_count * len(sectors) * bin_count) > MAX_CELLS:
        raise InputError(
            f"The slices, directions and bins make {cell_count:,} cells, over the limit of {MAX_CELLS:,} in memory. "
            "Give fewer bins or directions, or chunk the data."
        )
    is_even = np.allclose(edges, np.linspace(0, edges[-1], len(edges)), rtol=1e-14, atol=0)
    lags = Lags(edges, EVEN if is_even else LISTED, estimator == "cressie")

    residuals = subtract_linear_trend(observations)
    centered = residuals.table.values[0] - summarize_slices(residuals).mean
    sample = observations.build_blocks(residuals.table._replace(values=(centered,)))
    sector_lags = [lags._replace(sector=sector) for sector in sectors]
    if bins is None and cutoff is None and observations.row_count > MAX_EXHAUSTIVE_COUNT:
        sector_sums = sum_sampled_pairs(sample, metric, sector_lags)
    else:
        evaluation_count = len(sectors) * (1 if is_even else 1 + bin_count // _EDGES_PER_EVALUATION)
        check_pair_count(sample, metric, edges[-1], evaluation_count)
        functions = (functools.partial(sum_pairs_by_lag, lags=item) for item in sector_lags)
        sector_sums = [reduce_pairs(sample, metric, function, (bin_count, SUMS)) for function in functions]
    direction_dims = ["direction"] if azimuths.ndim else []
    dims = (*direction_dims, *observations.block_dims, "lag")
    sums = np.stack(sector_sums) if azimuths.ndim else sector_sums[0]
    count, distance_sum, difference_sum, product_sum = (
        xr.Variable(dims, sums[..., index]).sum(pooled_dims, skipna=False) for index in range(SUMS)
    )
    pair_count = count.where(count > 0)
    semivariance = difference_sum / pair_count / 2
    if estimator == "cressie":
        semivariance = (difference_sum / pair_count) ** 4 / (2 * (0.457 + 0.494 / pair_count + 0.045 / pair_count**2))

    def label_distances(distances: xr.Variable, long_name: str) -> xr.Variable:
        if isinstance(cutoff, Mapping):
            return attach_unit(distances, Unit(), f"{long_name}, as a fraction of the cutoff")
        return build_length_variable(distances, observations.space.axes[0], observations.unit, long_name)

    coords: dict[Hashable, xr.Variable] = {
        name: _move_unit_to_attrs(label_distances(xr.Variable("lag", values), name.replace("_", " ")))
        for name, values in {"lag": (edges[1:] + edges[:-1]) / 2, "lag_low": edges[:-1], "lag_high": edges[1:]}.items()
    }
    if direction is not None:
        coords["direction"] = attach_unit(xr.Variable(direction_dims, azimuths), DEGREE, "azimuth")
    variables = {
        "semivariance": attach_unit(semivariance, observations.unit.get_squared_unit(), "semivariance"),
        "covariance": attach_unit(product_sum / pair_count, observations.unit.get_squared_unit(), "covariance"),
        "count": attach_unit(count.astype(np.int64), Unit(), "number of pairs"),
        "distance": label_distances(distance_sum / pair_count, "distance"),
    }
    return build_diagnostic_dataset("variogram", data, variables, coords, estimator=estimator)


def _move_unit_to_attrs(variable: xr.Variable) -> xr.Variable:
    """Return `variable` with its unit as an attribute, since an index cannot hold a Quantity."""
    values, unit = strip_unit(variable)
    return xr.Variable(variable.dims, values, variable.attrs | Unit(unit.label).attach_to(values)[1])


def _read_edges(observations: Observations, bins: Any, cutoff: LengthsLike | None) -> tuple[Metric, Floats]:
    """Return the metric of the lags, and the bin edges in it."""
    space, has_edges = observations.space, is_sequence(bins)
    if isinstance(cutoff, Mapping) and not has_edges:
        return space.build_metric(space.read_lengths(cutoff, "cutoff")), np.linspace(0, 1, _read_bin_count(bins) + 1)
    if not space.has_common_unit:
        raise InputError(
            f"on={space.names} mixes kinds of unit, so no single distance applies. Give a number of bins and a cutoff "
            f"with the keys {[axis.key for axis in space.axes]}, or give fewer predictors and use pool."
        )
    metric = space.build_metric(1 / space.get_scale_groups()[1])
    if has_edges:
        if cutoff is not None:
            raise InputError("Both cutoff and the edges of bins were given. Omit cutoff: it is the last edge.")
        if not 2 <= len(bins) <= MAX_BINS + 1:
            raise InputError(f"bins has {len(bins):,} edges. Give from 2 to {MAX_BINS + 1:,}.")
        edges = np.array(
            [read_length(edge, "bins", allow_zero=True).number and space.read_lengths(edge, "bins")[0] for edge in bins]
        )
        if (np.diff(edges) <= 0).any():
            raise InputError(f"bins={bins!r} are not strictly increasing. Give the edges in ascending order.")
        return metric, edges
    bin_count = _read_bin_count(bins)
    max_lag = (
        compute_box_diagonal(observations, metric) / 3 if cutoff is None else space.read_lengths(cutoff, "cutoff")[0]
    )
    if not max_lag:
        raise InputError(
            f"on={space.names} has no two distinct sites with data, so there is no default cutoff. Give a cutoff."
        )
    return metric, np.linspace(0, max_lag, bin_count + 1)


def _read_bin_count(bins: object) -> int:
    return read_integer_option(bins, "bins", 1, MAX_BINS)


def _read_degrees(angle: object, argument: str) -> float:
    number, unit = split_amount(angle)
    if not np.isfinite(number):
        raise InputError(f"{argument}={angle!r} is not an angle. Give degrees, such as 45.")
    return convert_units(number, unit, DEGREE, argument)


def _read_sectors(space: Space, direction: Any, tolerance: QuantityLike | None) -> tuple[Floats, list[Sector]]:
    """Return the azimuths in degrees, as a scalar unless `direction` is a list, and the sector of each."""
    if direction is None:
        if tolerance is not None:
            raise InputError("tolerance was given without a direction. Give both, or neither.")
        return np.zeros(()), [ALL_DIRECTIONS]
    plane = space.plane
    if plane is None:
        raise InputError(f"direction needs two predictors with a common scale, but on is {space.names}. Omit it.")
    half_angle = 22.5 if tolerance is None else _read_degrees(tolerance, "tolerance")
    if not 0 <= half_angle <= 90:
        raise InputError(f"tolerance={tolerance!r} is not allowed. Give from 0 to 90 degrees.")
    is_list = is_sequence(direction)
    if is_list and not len(direction):
        raise InputError("direction is empty. Give at least one angle, or None for all directions.")
    if is_list and len(direction) > MAX_DIRECTIONS:
        raise InputError(f"direction has {len(direction):,} angles. Give at most {MAX_DIRECTIONS}.")
    azimuths = np.array([_read_degrees(angle, "direction") for angle in (direction if is_list else [direction])])
    bases = np.zeros((len(azimuths), 1, len(space.names)))
    bases[:, 0, list(plane)] = np.c_[np.sin(np.radians(azimuths)), np.cos(np.radians(azimuths))]
    sectors = [Sector(basis, float(np.cos(np.radians(half_angle)) ** 2)) for basis in bases]
    return azimuths if is_list else azimuths.reshape(()), sectors
