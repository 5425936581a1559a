"""A variogram over all scales at a bounded cost, on bare floats, and the tests that read it.

Long lags have many pairs, so they use a small random subset of the sites. Shorter lags use successively larger ones.
"""

from typing import NamedTuple

import numpy as np

from xned.diagnostics.patterns import center_values, map_gap_patterns
from xned.engine.compiling import Floats, Integers
from xned.engine.metric import Metric
from xned.engine.scatter import SUMS
from xned.engine.search.index import Index
from xned.engine.search.pairs import COUNT, LOGARITHMIC, Lags, build_unmerged_index, sum_pairs_by_lag
from xned.engine.table import Table

BIN_COUNT = 88  # four to an octave; the first holds the pairs at one site

_DEFAULT_PAIR_COUNT = 1 << 21  # of each subset; these take a few milliseconds
_MIN_PRECISE_COUNT = 120  # pairs that give a semivariance to about 13%
_INFORMATIVE_FRACTION = 0.6  # of the pairs: longer lags join only the region's edges
_TROUGH_FRACTION = 0.3  # of the variogram's earlier peak; sampling noise does not reach so low
_MIN_CORRELATION_SCORE = 3.0  # in standard errors, above the usual 2 because all distances are tested
_RELATIVE_EDGES = 2.0 ** (np.arange(-BIN_COUNT, 1) / 4)


class LagBins(NamedTuple):
    """Each field is (..., BIN_COUNT). An empty bin has a count and a fraction of zero, and NaN in the other fields."""

    distance: Floats  # the mean, in the lengths of the metric; on the sphere, of the chords
    semivariance: Floats
    count: Floats  # type: ignore[assignment]  # of the pairs that were used
    pair_fraction: Floats  # of all pairs, used or not, that lie in the bin
    product: Floats  # the mean product of two values, each less the slice's mean

    def pool_replicates(self, axes: tuple[int, ...]) -> LagBins:
        """Merge the slices along `axes`, which must have had the same `max_lag`."""
        count = self.count.sum(axis=axes)
        distance, semivariance, product = (
            np.nansum(field * self.count, axis=axes) / np.where(count > 0, count, np.nan)
            for field in (self.distance, self.semivariance, self.product)
        )
        replicate_count = np.maximum(self.count.any(axis=-1, keepdims=True).sum(axis=axes), 1)
        return LagBins(distance, semivariance, count, self.pair_fraction.sum(axis=axes) / replicate_count, product)


def _sum_nested_subsets(index: Index, metric: Metric, max_lag: float, pair_count: int) -> tuple[Floats, Floats]:
    """Return the sums as (slices, BIN_COUNT, SUMS), and the number of all pairs in the subset that each bin used."""
    site_count = index.values.shape[1]
    sums, subset_pair_counts = np.zeros((len(index.values), BIN_COUNT, SUMS)), np.ones(BIN_COUNT)
    subset_size, bin_count = min(int((2 * pair_count) ** 0.5), site_count), BIN_COUNT
    ranks = np.random.default_rng(0).permutation(site_count) if subset_size < site_count else np.zeros(0)
    while bin_count > 1:
        subset = index
        if subset_size < site_count:
            rows = np.flatnonzero(ranks < subset_size)
            points, values = index.tree.points[:, rows], index.values[:, None, rows]
            subset = build_unmerged_index(Table(tuple(points[:, None, None]), values=(values,)), metric)
        lags = Lags(max_lag * _RELATIVE_EDGES[: bin_count + 1], LOGARITHMIC)
        subset_pair_counts[:bin_count] = subset_size * (subset_size - 1) / 2
        sums[:, :bin_count] = sum_pairs_by_lag(subset, None, metric, lags)[:, 0]
        if subset_size == site_count:
            break
        cumulative_fractions = np.cumsum(sums[0, :bin_count, COUNT]) / subset_pair_counts[0]
        subset_size = min(4 * subset_size, site_count)
        bin_count = int(np.count_nonzero(cumulative_fractions * subset_size**2 / 2 <= max(pair_count, 8 * subset_size)))
    return sums, subset_pair_counts


def lag_bins(
    sample: Table, metric: Metric, max_lag: float | None = None, *, pairs: int = _DEFAULT_PAIR_COUNT
) -> LagBins:
    """Compute the variogram of each slice and group, as (slices, groups, BIN_COUNT).

    The bins end at `max_lag`, by default the diagonal of the bounding box of the slice's sites. Each subset has about
    `pairs` pairs within its lags, and a sample with no more than that is used whole.
    """
    metric, shape = Metric(metric.scale, False), (*sample.shape[:2], BIN_COUNT)
    sums, subset_pair_counts = np.zeros((*shape, SUMS)), np.ones(shape)

    def process_pattern(slice_indices: Integers, group: int, table: Table) -> None:
        index = build_unmerged_index(table, metric)
        last_edge = max_lag or float(np.linalg.norm(np.ptp(index.tree.boxes[0], axis=1) * metric.scale)) or 1.0
        sums[slice_indices, group], subset_pair_counts[slice_indices, group] = _sum_nested_subsets(
            index._replace(values=center_values(index.values)), metric, last_edge, pairs
        )

    map_gap_patterns(sample, process_pattern, 2)
    count = sums[..., COUNT]
    _, distance, squared_difference, product = np.moveaxis(sums, -1, 0) / np.where(count > 0, count, np.nan)
    return LagBins(distance, squared_difference / 2, count, count / subset_pair_counts, product)


def select_informative_bins(bins: LagBins) -> np.ndarray:
    """Return a mask without the empty bins, the pairs at one site, and the longest lags."""
    fractions = np.where(bins.distance > 0, bins.pair_fraction, 0.0)
    shorter_fractions = np.cumsum(fractions, axis=-1) - fractions
    return (fractions > 0) & (shorter_fractions <= _INFORMATIVE_FRACTION * fractions.sum(axis=-1, keepdims=True))


def detect_oscillation(bins: LagBins) -> np.ndarray:
    """Return where the variogram falls far below an earlier peak, as under a cycle, which no family describes."""
    is_short = np.cumsum(bins.pair_fraction, axis=-1) < _INFORMATIVE_FRACTION / 2
    is_precise = (bins.distance > 0) & (bins.count >= _MIN_PRECISE_COUNT) & is_short
    thresholds = _TROUGH_FRACTION * np.maximum.accumulate(np.where(is_precise, bins.semivariance, 0.0), axis=-1)
    return (is_precise & (bins.semivariance < thresholds) & (bins.product > thresholds)).any(axis=-1)


def detect_correlation(bins: LagBins) -> np.ndarray:
    """Return where the mean product of the pairs within some distance is significantly positive."""
    counts, products, squares = (
        np.nancumsum(bins.count * field, axis=-1) for field in (1, bins.product, bins.semivariance + bins.product)
    )
    variance = squares[..., -1:] / np.maximum(counts[..., -1:], 1)
    return (products > _MIN_CORRELATION_SCORE * variance * np.sqrt(counts)).any(axis=-1)
