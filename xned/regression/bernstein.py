"""Proved bounds on the noise and the bias of a local polynomial estimate, from the smoother's weights."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from xned.bounds.field import Field
from xned.bounds.influence import Network
from xned.bounds.radii import TRIVIAL, compute_window_radii
from xned.bounds.residuals import Residuals, check_observations
from xned.bounds.smoothness import MOMENT_TOLERANCE, Smoothness, read_smoothness
from xned.chunked.local import Operation
from xned.engine.compiling import Floats, Integers
from xned.engine.lanes import WIDTH
from xned.engine.local.fitting import estimate_windows, find_windows, map_target_blocks
from xned.engine.local.moments import Weights, iterate_weights
from xned.engine.local.smoother import Smoother
from xned.engine.metric import convert_to_cartesian
from xned.engine.search.index import Index, pack_targets
from xned.engine.table import Table
from xned.errors import InputError
from xned.fits.bound_methods import BoundRequest, ErrorBound
from xned.labelled.aliases import ChunksLike
from xned.labelled.location import Location
from xned.labelled.sample import Sample
from xned.labelled.targets import Targets, build_observation_targets
from xned.regression.operations import build_estimate_operation
from xned.regression.window import Window

MINIMUM_RADIUS = "the minimum proved radius"  # the criterion that selects a window without reading values
_OUTPUT_COUNT = len(ErrorBound._fields)
_NARROW_NEIGHBORS = 48  # the residuals of a narrower fit would hide short-range dependence


def check_not_robust(loss: object) -> None:
    if loss:
        raise InputError(
            f"A proved bound needs weights that do not depend on the values, but the fit has the loss {loss}. Use "
            "interval, or fit without robust and quantile."
        )


def _convert_to_csr(lane_weights: Weights) -> tuple[Integers, Integers, Floats]:
    """Return the nonzero weights in CSR form, with the windows in the order (lane, packet, slice)."""
    entry_count = lane_weights.spans[-1, -1, 1]
    lanes, entries = np.nonzero(lane_weights.weights[:entry_count].T)
    starts = (entry_count * np.arange(WIDTH)[:, None] + lane_weights.spans[..., 0].ravel()).ravel()
    indptr = np.r_[np.searchsorted(entry_count * lanes + entries, starts), len(entries)]
    return indptr, lane_weights.sites[entries], lane_weights.weights[entries, lanes]


@dataclass(frozen=True, eq=False)
class WindowBound:
    """A block function that returns the fields of `ErrorBound`.

    With a `field`, the sample's extras are its location and its row indices. Without one, the noise radius is zero.
    """

    smoothness: Smoothness | None
    field: Field | None = None
    is_location_on_sphere: bool = False
    level: float = 0.0
    tail_count: int = 2

    def __call__(self, index: Index, targets: Table, smoother: Smoother) -> Floats:
        def compute_packets(batch_slice: slice, points: Floats, groups: Integers) -> Floats:
            windows = find_windows(index, batch_slice, points, groups, smoother)
            slice_count = batch_slice.stop - batch_slice.start
            out = np.empty((_OUTPUT_COUNT, slice_count, len(groups), WIDTH))
            polynomials = np.empty((len(groups), slice_count, smoother.term_count, WIDTH))
            out[0] = estimate_windows(windows, 0, polynomials)[0]
            for packets, lane_weights in iterate_weights(windows, polynomials):
                window_targets = np.repeat(points[:, packets].swapaxes(1, 2).reshape(len(points), -1), slice_count, 1)
                bounds = self._bound_windows(index, window_targets, smoother, *_convert_to_csr(lane_weights))
                out[1:, :, packets] = bounds.reshape(len(bounds), WIDTH, -1, slice_count).transpose(0, 3, 2, 1)
            return out

        packets = pack_targets(targets, smoother.metric)
        return map_target_blocks(compute_packets, index, packets, _OUTPUT_COUNT, smoother.moment_count + 128)

    def _bound_windows(
        self, index: Index, targets: Floats, smoother: Smoother, indptr: Integers, sites: Integers, weights: Floats
    ) -> Floats:
        """Return the fields of `ErrorBound` after the estimate. `targets` has one column for each window."""
        window_count, axis_count = len(indptr) - 1, smoother.metric.axis_count
        window_indices = np.repeat(np.arange(window_count), np.diff(indptr))
        noise_radius, method, bias, total_weight = out = np.zeros((_OUTPUT_COUNT - 1, window_count))
        total_weight[:] = np.bincount(window_indices, np.abs(weights), window_count)
        if self.field:
            used, indices = np.unique(sites, return_inverse=True)
            *location, rows = (column[0, used] for column in index.extras)
            coordinates = np.stack(convert_to_cartesian(location, self.is_location_on_sphere))
            noise_radius[:], method[:] = compute_window_radii(
                self.field, coordinates, indptr, indices, weights, self.level, rows.astype(np.int64), self.tail_count
            )
        if self.smoothness:
            site_points, target_points = index.tree.points[:axis_count, sites], targets[:axis_count, window_indices]
            bias[:] = self.smoothness.compute_bias(site_points, target_points, weights, window_indices, window_count)
        # A shrunk slope falls back on the overall slope, so the whole slice enters the estimate.
        for column in range(axis_count, axis_count + smoother.covariates):
            terms = weights * (index.tree.points[column, sites] - targets[column, window_indices])
            moments, scales = (np.bincount(window_indices, x, window_count) for x in (terms, np.abs(terms)))
            is_shrunk = np.abs(moments) > MOMENT_TOLERANCE * scales
            out[:3, is_shrunk] = np.c_[[np.inf, TRIVIAL, np.inf if self.smoothness else 0.0]]
        return out


def restore_row_indices(sample: Sample, field: Field) -> Sample:
    """The sample identifies rows independently of their order, but a neighbor matrix is indexed by that order."""
    if field.influence is None or not isinstance(field.influence.structure, Network):
        return sample
    blocks = sample.get_blocks()
    row_indices = xr.Variable(sample.observations.sample_dims, blocks.make_row_numbers()[(0,) * blocks.batch_axes])
    return sample.replace_fields(extras=(*sample.table.extras[:-1], row_indices))


def _compute_residuals(sample: Sample, window: Window, smoothness: Smoothness | None) -> Residuals[xr.Variable]:
    targets, values = build_observation_targets(sample.observations), sample.table.values[0]
    options = window.options._replace(radius=0.0, degree=1, kernel=("biweight", 2, False))
    count = min(max(_NARROW_NEIGHBORS, 8 * options.term_count), sample.observations.row_count)
    narrow = window._replace(options=options._replace(neighbors=count))
    if smoothness:
        operation = Operation(WindowBound(smoothness), _OUTPUT_COUNT)
        bound = ErrorBound(*sample.apply_operation(operation, targets, narrow.get_smoother()))
        return Residuals(values - bound.estimate, None, bound.bias, bound.total_weight)
    narrow_estimate, estimate = (
        sample.apply_operation(build_estimate_operation(w.options), targets, w.get_smoother())[0]
        for w in (narrow, window)
    )
    return Residuals(values - narrow_estimate, values - estimate)


def compute_local_bound(
    sample: Sample,
    location: Location,
    window: Window,
    targets: Targets,
    request: BoundRequest,
    chunks: ChunksLike | None,
) -> tuple[ErrorBound[xr.Variable], bool]:
    """See `SupportsErrorBound`. `sample` has its location and row identifiers as extras."""
    check_not_robust(window.options.robust)
    observations, field = sample.observations, request.build_field(location.sites)
    smoothness = read_smoothness(request.max_gradient, request.max_curvature, observations.space, observations.unit)
    is_testable = field.independence_distance is not None or smoothness is not None
    residuals = _compute_residuals(sample.replace_fields(extras=()), window, smoothness) if is_testable else None
    zeros = check_observations(location.sites, field, request.value_range, residuals)

    function = WindowBound(smoothness, field, location.sites.space.sphere, request.level, request.tail_count)
    operation = Operation(function, _OUTPUT_COUNT, window.is_fixed)
    bound = ErrorBound(
        *restore_row_indices(sample, field).apply_operation(operation, targets, window.get_smoother(), chunks)
    )
    reads_values = bool(window.candidate_scores) and window.criterion != MINIMUM_RADIUS
    return bound._replace(estimate=bound.estimate + sample.evaluate_trend(targets.table) + zeros), not reads_values
