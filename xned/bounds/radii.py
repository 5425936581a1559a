"""The five bounds on weighted sums, from the actual sites and weights, on bare floats."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from xned.bounds.distances import DistanceMap
from xned.bounds.field import CovarianceTerm, Field, multiply_nonnegative
from xned.bounds.influence import FloatInfluence, WeightedSums
from xned.engine.bounds.masses import MAX_EXACT_SIZE, DistanceBins, Masses, compute_cube_masses, compute_masses
from xned.engine.bounds.tuning import CandidateDistances, compute_bennett_radius, compute_tuned_radii
from xned.engine.compiling import Floats, Integers
from xned.engine.metric import TIE_TOLERANCE
from xned.engine.threads import run_jobs, split_range

METHODS = ("trivial", "B1", "B2", "B3", "B4", "B5", "theorem", "plug-in", "none")
TRIVIAL, B1, B2, B3, B4, B5, THEOREM, PLUG_IN, NONE = range(len(METHODS))
CANDIDATES = METHODS[:THEOREM]

_ROUNDING_MARGIN = 1 + 1e-12
_MIN_LEVEL = 1e-300
_NEGLIGIBLE_FRACTION = 1e-9  # of a decay's initial value
_SEARCH_BITS = 4  # the searches use at most 2**4 distances in each octave of squared distances
_JOB_ENTRY_COUNT, _JOB_WINDOW_COUNT = 1 << 17, 512  # upper limits for one job


class Design(NamedTuple):
    """What the bounds need of some windows at any error probability. Each array has one entry for each window."""

    field: Field
    total_weight: Floats  # the sum of the absolute weights
    variance: Floats  # an upper bound on the variance of the weighted sum
    absolute_variance: Floats  # the same without cancellation
    max_influence: Floats | None = None  # of one innovation, if the field has a model
    distances: CandidateDistances | None = None

    def compute_candidates(self, levels: ArrayLike, tail_count: int = 2) -> Floats:
        """Return radii of shape (candidates, windows, levels), with NaN for a bound whose assumptions are missing."""
        field, total_weight, variance = self.field, self.total_weight[:, None], self.variance[:, None]
        levels = np.broadcast_to(levels, (len(total_weight), np.shape(levels)[-1]))
        radii = np.full((len(CANDIDATES), *levels.shape), np.nan)
        radii[B1] = np.sqrt(variance) / np.sqrt(levels)
        if field.is_gaussian:
            radii[B2] = np.abs(special.ndtri(np.minimum(levels / tail_count, 0.5))) * np.sqrt(variance)
        elif field.subgaussian is not None:
            radii[B2] = field.subgaussian * np.sqrt(2 * variance * np.log(tail_count / levels))
        if field.influence is not None and self.max_influence is not None:
            radius = _compute_influence_radius(field.influence, variance, self.max_influence, levels, tail_count)
            radii[B3] = np.minimum(radii[B1], radius)
        if self.distances is not None:
            radii[B4:] = compute_tuned_radii(
                self.distances, self.absolute_variance, self.total_weight, field.std, field.bound, levels, tail_count
            )
        trivial = multiply_nonnegative(field.bound, total_weight)
        radii = np.minimum(radii, trivial)
        radii[TRIVIAL] = trivial if field.bound < np.inf else np.nan
        return np.where(total_weight > 0, radii * _ROUNDING_MARGIN, np.nan)


def _compute_influence_radius(
    influence: FloatInfluence, variance: Floats, max_influence: Floats, levels: Floats, tail_count: int
) -> Floats:
    gaussian_radius = np.sqrt(2 * variance * np.log(tail_count / levels))
    if influence.distribution == "gaussian" or influence.std == 0:
        return gaussian_radius
    if influence.bound is None:
        return np.full(levels.shape, np.inf)
    bennett_radius = compute_bennett_radius(variance, max_influence[:, None] * influence.bound, levels, tail_count)
    return np.minimum(gaussian_radius * influence.bound / influence.std, bennett_radius)


def select_radius(candidates: Floats) -> tuple[Floats, Integers]:
    """Return the minimum radius and its index in `METHODS`. A tie goes to the simplest bound."""
    radius = np.fmin.reduce(candidates, axis=0)
    return radius, np.where(np.isnan(radius), NONE, np.argmax(candidates <= radius * (1 + 1e-13), axis=0))


def invert_radius(compute_radius: Callable[[Floats], Floats], thresholds: Floats) -> Floats:
    """Return, by bisection, the smallest error probability whose radius is at most each of `thresholds`."""
    low, high = np.full(thresholds.shape, np.log(_MIN_LEVEL)), np.zeros(thresholds.shape)
    for _ in range(40):
        middle = (low + high) / 2
        is_within = compute_radius(np.exp(middle)) <= thresholds
        low, high = np.where(is_within, low, middle), np.where(is_within, middle, high)
    return np.exp(high)


def _choose_bins(find_distances: Callable[[float], list[float]], bits: int) -> DistanceBins:
    """The bins depend on the assumptions only, so neither units nor other windows change a radius."""
    half_distance = min((distance for distance in find_distances(0.5) if distance > 0), default=np.inf)
    # The margin puts an edge just beyond a finite range, and none on the distances of a lattice.
    margin = 1 + 1e-7
    return DistanceBins(half_distance * margin / 32, max(find_distances(_NEGLIGIBLE_FRACTION)) * margin, bits)


class _PairHistogram(NamedTuple):
    """The windows' pairs, binned by distance under one `DistanceMap`."""

    points: Floats  # (axes, entries)
    extents: Floats  # (axes, windows)
    tolerances: Floats  # (windows,): the rounding error of a distance
    masses: Masses
    # The following describe the non-empty bins after bin 0.
    window_indices: Integers
    bin_indices: Integers
    distances: Floats  # just below the bin's closest pair, so that ties and rounding are conservative

    def sum_pairs(self, masses: Floats, covariances: Floats) -> Floats:
        """Return each window's sum of `masses` times `covariances`, over pairs of distinct observations."""
        products = masses[self.window_indices, self.bin_indices] * covariances
        return np.bincount(self.window_indices, products, len(masses))


def _build_histogram(windows: WeightedSums, distance_map: DistanceMap, bins: DistanceBins) -> _PairHistogram:
    coordinates = np.take(windows.points, windows.indices, axis=1)
    tolerances = distance_map.compute_tolerance(windows.reduce_entries(np.maximum, np.abs(coordinates)))
    points = distance_map.matrix @ coordinates
    extents = windows.reduce_entries(np.maximum, points) - windows.reduce_entries(np.minimum, points)
    masses = compute_masses(points, windows.weights, windows.indptr, np.linalg.norm(extents, axis=0), bins)
    window_indices, k = np.nonzero(np.isfinite(masses.min_distance[:, 1:]))
    distances = masses.min_distance[window_indices, k + 1] * (1 - TIE_TOLERANCE) - tolerances[window_indices] - 1e-300
    return _PairHistogram(points, extents, tolerances, masses, window_indices, k + 1, distances)


def _sum_covariance_term(term: CovarianceTerm, windows: WeightedSums, max_variance: float, bits: int) -> Floats:
    """Return upper bounds on the term's sum over distinct pairs, with and without cancellation, as (2, windows)."""
    bins = _choose_bins(lambda fraction: [term.decay.find_distance(max_variance, fraction)], bits)
    histogram = _build_histogram(windows, term.distance_map, bins)
    upper_envelope = np.minimum(term.decay.evaluate(np.maximum(histogram.distances, 0.0)), max_variance)
    absolute_sum = histogram.sum_pairs(histogram.masses.pairs, upper_envelope)
    if not term.is_exact:
        return np.array([absolute_sum, absolute_sum])
    upper_edges = bins.compute_upper_edges(histogram.masses.pairs.shape[1])[histogram.bin_indices]
    lower_envelope = term.decay.evaluate(
        upper_edges * (1 + TIE_TOLERANCE) + histogram.tolerances[histogram.window_indices]
    )
    cancellation = histogram.sum_pairs(histogram.masses.opposed, upper_envelope + lower_envelope) * (1 - TIE_TOLERANCE)
    return np.array([absolute_sum - cancellation, absolute_sum])


def _sum_stated_covariance(field: Field, windows: WeightedSums, bits: int) -> Floats:
    """Return upper bounds on the variance, with and without cancellation, each term under its own metric."""
    diagonal = field.std**2 * windows.reduce_entries(np.add, windows.weights**2)
    sums = [_sum_covariance_term(term, windows, field.std**2, bits) for term in field.covariance_terms]
    return diagonal + np.sum(sums, axis=0)


def _compute_block_sides(diagonals: Floats, extents: Floats) -> tuple[Floats, Floats]:
    """Return the side of the largest cube whose intersection with the box of `extents` has this diagonal.

    Also return the number of axes along which the box exceeds that side.
    """
    squares = np.sort(extents, axis=0) ** 2
    uncut_squares, cut_counts = np.cumsum(squares, axis=0) - squares, np.arange(len(extents), 0, -1)[:, None]
    sides = np.sqrt(np.maximum((np.maximum(diagonals, 0) ** 2 - uncut_squares) / cut_counts, 0)).max(axis=0)
    return sides, (extents > sides).sum(axis=0, dtype=float)


def _select_distances(
    field: Field, windows: WeightedSums, histogram: _PairHistogram, splits: tuple[Floats, Floats], bits: int
) -> CandidateDistances:
    """The pair sum gains from fine bins, but the searches need only the first of each group of bins."""
    masses, k = histogram.masses, histogram.bin_indices - 1  # bins up to k are within the distance
    groups = np.where(k < 2, k - 2, (k - 2) >> max(bits - _SEARCH_BITS, 0))
    is_first = (np.diff(groups, prepend=-3) != 0) | (np.diff(histogram.window_indices, prepend=-1) != 0)
    window_indices, k, distances, errors, alphas = (
        array[is_first] for array in (histogram.window_indices, k, histogram.distances, *splits)
    )
    indptr = np.searchsorted(window_indices, np.arange(len(windows) + 1))
    sides, cut_counts = _compute_block_sides(distances, histogram.extents[:, window_indices])
    block_masses = masses.max_half_ball[window_indices, k]  # a block lies in the half-ball of its first site
    for window in np.flatnonzero((windows.sizes > MAX_EXACT_SIZE) & (field.bound < np.inf)):
        span, entries = slice(*indptr[window : window + 2]), windows.get_entries(window)
        cube_masses = compute_cube_masses(histogram.points[:, entries], windows.weights[entries], sides[span])
        block_masses[span] = np.minimum(block_masses[span], cube_masses)
    return CandidateDistances(
        indptr,
        np.cumsum(masses.pairs, axis=1)[window_indices, k],
        masses.max_ball[window_indices, k],
        errors,
        multiply_nonnegative(4 * field.bound, alphas),
        sides,
        cut_counts,
        block_masses,
        np.maximum(distances, 0.0) + histogram.tolerances[window_indices],  # blocks are cut in rounded coordinates
    )


def build_design(field: Field, windows: WeightedSums, bits: int) -> Design:
    """`windows` has the engine's coordinates and no zero weight. `bits` sets the resolution of the distance bins."""
    total_weight = windows.reduce_entries(np.add, np.abs(windows.weights))
    if not len(windows.indices):
        return Design(field, total_weight, total_weight, total_weight)
    if field.influence is not None:
        mapped_windows = replace(windows, points=field.distance_map.matrix @ windows.points)
        norm, max_influence = field.influence.compute_influences(mapped_windows)
        variance = (norm * field.influence.std) ** 2
        return Design(field, total_weight, variance, variance, max_influence)
    if not field.is_near_epoch:
        variance, absolute_variance = _sum_stated_covariance(field, windows, bits)
        return Design(field, total_weight, variance, absolute_variance)
    histogram = _build_histogram(windows, field.distance_map, _choose_bins(field.find_decay_distances, bits))
    splits = field.compute_splits(histogram.distances)
    envelope = np.minimum(
        field.compute_stated_envelope(histogram.distances), field.compute_near_epoch_envelope(*splits)
    )
    variance = field.std**2 * histogram.masses.pairs[:, 0] + histogram.sum_pairs(histogram.masses.pairs, envelope)
    if not all(term.has_field_metric for term in field.covariance_terms):
        variance = np.minimum(variance, _sum_stated_covariance(field, windows, bits)[1])
    distances = _select_distances(field, windows, histogram, splits, bits)
    return Design(field, total_weight, variance, variance, distances=distances)


def map_window_batches[Result](
    function: Callable[[WeightedSums], Result], windows: WeightedSums, max_batch_size: int = _JOB_WINDOW_COUNT
) -> list[Result]:
    """Apply `function` to consecutive batches of `windows`."""
    batch_size = min(_JOB_ENTRY_COUNT * len(windows) // max(len(windows.indices), 1), max_batch_size)

    def run_batch(batch: slice) -> Result:
        indptr = windows.indptr[batch.start : batch.stop + 1]
        entries = slice(indptr[0], indptr[-1])
        indices, weights = windows.indices[entries], windows.weights[entries]
        if len(indices) >= windows.points.shape[1]:
            return function(replace(windows, indptr=indptr - indptr[0], indices=indices, weights=weights))
        # Dropping the unused points keeps the cost of a batch independent of the other batches.
        used, indices = np.unique(indices, return_inverse=True)
        rows = used if windows.rows is None else windows.rows[used]
        return function(WeightedSums(windows.points[:, used], rows, indptr - indptr[0], indices, weights))

    batches = split_range(len(windows), batch_size)
    # Very large windows use threads internally. Only the calling thread receives Ctrl-C, so it must own them.
    return run_jobs(run_batch, batches, "computing bounds") if batch_size else [run_batch(batch) for batch in batches]


def compute_window_radii(
    field: Field,
    coordinates: Floats,
    indptr: ArrayLike,
    indices: ArrayLike,
    weights: ArrayLike,
    level: float,
    rows: Integers | None = None,
    tail_count: int = 2,
) -> tuple[Floats, Integers]:
    """Return each window's minimum radius at the error probability `level`, and its index in `METHODS`.

    `coordinates` are the engine's, of shape (axes, sites), and the windows are signed weights in CSR form. A window
    that is empty, or has a NaN weight or coordinate, gets NaN. If the sites are not the whole sample in its order,
    `rows` gives their row indices, which only a model with a neighbor matrix reads.
    """
    points, columns = np.asarray(coordinates, float), np.asarray(indices, np.int64)
    unmerged = WeightedSums(points, rows, np.asarray(indptr, np.int64), columns, np.asarray(weights, float))
    if not len(unmerged):
        return np.empty(0), np.empty(0, np.int64)
    if field.influence is not None and rows is None:
        field.influence.structure.check_row_count(points.shape[1])
    matrix = unmerged.build_matrix(columns, points.shape[1]).copy()
    matrix.sum_duplicates()  # an observation that is listed twice is still one
    merged = WeightedSums(points, rows, matrix.indptr, matrix.indices, matrix.data)
    is_used = merged.weights != 0
    is_finite = np.isfinite(merged.weights) & np.isfinite(points).all(axis=0)[merged.indices]
    is_used &= np.repeat(merged.reduce_entries(np.add, is_used & ~is_finite) == 0, merged.sizes)
    used_indptr = np.r_[0, np.cumsum(is_used)][merged.indptr]
    windows = WeightedSums(points, rows, used_indptr, merged.indices[is_used], merged.weights[is_used])
    batches = map_window_batches(
        lambda batch: build_design(field, batch, 3).compute_candidates([level], tail_count), windows
    )
    return select_radius(np.concatenate(batches, axis=1)[..., 0])
