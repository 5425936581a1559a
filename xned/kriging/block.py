"""The block function of kriging: exact on slices of few sites, and otherwise local about each slice's mean."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xned.covariance.model import CovarianceModel
from xned.covariance.replicates import compute_random_keys
from xned.engine.compiling import Floats, Integers
from xned.engine.covariance import PackedCovariance
from xned.engine.kriging import dense
from xned.engine.kriging.neighborhoods import find_neighborhoods
from xned.engine.kriging.systems import solve_neighborhoods
from xned.engine.local.fitting import map_target_blocks
from xned.engine.local.smoother import Smoother
from xned.engine.metric import Metric
from xned.engine.search.index import Index, pack_targets
from xned.engine.search.neighbors import LEAVE_FOLD_OUT, LEAVE_NONE_OUT
from xned.engine.table import Table, group_equal_arrays, hash_rows
from xned.engine.threads import raise_if_cancelled, run_jobs, split_range
from xned.kriging.sites import IndexedSites, SiteLayout, merge_repeated_sites

_MEAN_SITE_COUNT = 512  # for each coefficient, whose error then adds about 0.2% to the variance of a prediction
_MAX_MEAN_SITE_COUNT = 2048  # bounds the time for many covariates
_MAX_JOB_VALUES = 1 << 20  # covariances or results of one job: 8 MB


class BlockOptions(NamedTuple):
    layout: SiteLayout
    neighbor_count: int
    max_exact_site_count: int  # a slice with no more distinct sites is used whole
    with_variance: bool


def _round_significands(array: Floats) -> Floats:
    """Round to 12 digits, so that slices whose models differ only by a factor share their weights."""
    significands, exponents = np.frexp(array)
    return np.ldexp(np.rint(significands * 2.0**40), exponents - 40)


class _Block:
    """A block's sites under a model of variance one. The noise of a site is the nugget over its count."""

    def __init__(self, sites: IndexedSites, model: CovarianceModel, smoother: Smoother, options: BlockOptions) -> None:
        self.sites, index = sites, sites.tree_index
        self.smoother, self.options, self.edges = smoother, options, index.tree.edges
        model = model.map_slices(lambda array: np.broadcast_to(array, (len(index.values), len(self.edges) - 1)))
        self.model = model.compute_correlation_model().map_slices(_round_significands).pack_parameters()
        if index.extras:
            variances, site_counts = np.where(model.variance > 0, model.variance, 1.0), np.diff(self.edges)
            noise = np.repeat(self.model.nuggets, site_counts, axis=1) + dense.JITTER
            noise += index.extras[0] / np.repeat(variances, site_counts, axis=1)
            values = np.where(np.isfinite(noise), index.values, np.nan)
            counts = np.where(np.isnan(values), 0.0, _round_significands(1 / noise))
            index = index._replace(values=values, counts=counts, gaps_differ=bool((counts != counts[:1]).any()))
            index, self.model = merge_repeated_sites(index), self.model._replace(nuggets=np.ones(variances.shape))
        self.index, self.is_valid = index, ~np.isnan(index.values)
        axis_count, points = smoother.metric.axis_count, index.tree.points
        self.points = points[axis_count : 2 * axis_count]
        covariates = points[2 * axis_count : 2 * axis_count + smoother.covariates]
        self.covariate_origin = covariates[:, :1]
        self.design = self.build_design(covariates)

    def build_design(self, covariates: Floats) -> Floats:
        return np.vstack([np.ones(covariates.shape[1]), covariates - self.covariate_origin])

    def select_model(self, slices: int | slice, groups: int | slice) -> PackedCovariance:
        return PackedCovariance(*self.model[:-3], *(array[..., slices, groups] for array in self.model[-3:]))

    def build_systems(
        self, slices: Integers, group: int, sites: Integers
    ) -> Iterator[tuple[Integers, PackedCovariance, dense.MaskedPrecision, dense.DualSolution]]:
        """Solve `slices` on `sites`, together where they share a covariance matrix, and yield each such subset."""
        key = np.ix_(slices, sites)
        is_valid, counts = self.is_valid[key], np.ones((len(slices), 1))
        parameters = [array[..., slices, group].reshape(-1, len(slices)).T for array in self.model[-3:]]
        if len(self.index.counts):
            counts = np.where(is_valid, self.index.counts[key], self.index.counts[key].max(axis=0))
        for members in group_equal_arrays(np.hstack([*parameters, counts])):
            raise_if_cancelled()
            model, points = self.select_model(slices[members[0]], group), self.points.take(sites, axis=1)
            matrix = dense.compute_covariances(model, points, points)
            matrix[np.diag_indices(len(sites))] += model.nuggets / counts[members[0]] + dense.JITTER
            precision = dense.MaskedPrecision(matrix, is_valid[members])
            values = self.index.values[np.ix_(slices[members], sites)]
            yield slices[members], model, precision, dense.solve_dual_system(precision, self.design[:, sites], values)

    def split_by_gaps(self, slices: Integers, group: int) -> Iterator[tuple[Integers, Integers]]:
        """Yield the subsets of `slices` that have the same valid sites in `group`, and those sites."""
        is_valid = self.is_valid[slices, self.edges[group] : self.edges[group + 1]]
        for members in group_equal_arrays(is_valid):
            yield slices[members], self.edges[group] + np.flatnonzero(is_valid[members[0]])


def _get_fold_codes(points: Floats, folds: Floats, leave_out: int) -> Floats:
    return folds if leave_out == LEAVE_FOLD_OUT else hash_rows(points).astype(float)


def _krige_exactly(block: _Block, slices: Integers, group: int, sites: Integers, targets: Floats, out: Floats) -> None:
    """Fill the `slices` of `out`, which is (outputs, slices, targets). `targets` is (columns, targets)."""
    axis_count, leave_out, points = len(block.points), block.smoother.leave_out, block.points.take(sites, axis=1)
    is_complete = np.isfinite(targets).all(axis=0)
    targets = np.where(is_complete, targets, np.nan_to_num(targets[:, [is_complete.argmax()]]))
    design = block.build_design(targets[axis_count : axis_count + block.smoother.covariates])
    design[:, ~is_complete] = np.nan

    def fill_span(span: slice) -> None:
        covariances = dense.compute_covariances(model, points, targets[:axis_count, span])
        results = [solution.weights @ covariances]
        results[0] += np.dot(solution.coefficients, design[:, span])
        inputs = precision, solution, covariances, design[:, span]
        if block.options.with_variance:
            results.append(dense.compute_field_variances(*inputs, float(model.sills.sum())))
        if leave_out != LEAVE_NONE_OUT:
            site_folds = _get_fold_codes(points, block.index.tree.points[-1, sites], leave_out)
            target_folds = _get_fold_codes(targets[:axis_count, span], targets[-1, span], leave_out)
            changes = dense.compute_leave_out_changes(*inputs, site_folds, target_folds)
            results = [result + change for result, change in zip(results, changes, strict=False)]
        for output, result in zip(out, results, strict=True):
            output[members, span] = result

    for members, model, precision, solution in block.build_systems(slices, group, sites):  # noqa: B007
        solution.coefficients[:, 0] += block.index.level[members]
        span_size = max(_MAX_JOB_VALUES // max(len(sites), len(members) * len(design)), 1024)
        run_jobs(fill_span, split_range(targets.shape[1], span_size), "xned")


def _select_mean_sites(block: _Block, sites: Integers) -> Integers:
    """Return a bounded random subset of `sites`, drawn in proportion to leverage so that it holds the rare classes."""
    count = min(_MEAN_SITE_COUNT * len(block.design), _MAX_MEAN_SITE_COUNT)
    if len(sites) <= count:
        return sites
    squares = block.design[1:].take(sites, axis=1)
    squares = (squares - squares.mean(axis=1, keepdims=True)) ** 2
    leverages = 1 + (squares / np.maximum(squares.mean(axis=1, keepdims=True), np.finfo(float).tiny)).sum(axis=0)
    return sites[np.argpartition(compute_random_keys(block.points.take(sites, axis=1)) / leverages, count)[:count]]


def _estimate_means(block: _Block, is_local: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Return the coefficients of each slice and group that `is_local`, and their covariance; zero elsewhere."""
    term_count = len(block.design)
    coefficients, covariances = (
        np.zeros((*is_local.shape, term_count)),
        np.zeros((*is_local.shape, term_count, term_count)),
    )
    for group in np.flatnonzero(is_local.any(axis=0)).tolist():
        for slices, sites in block.split_by_gaps(np.flatnonzero(is_local[:, group]), group):
            sites = _select_mean_sites(block, sites)
            for members, _, _, solution in block.build_systems(slices, group, sites):
                coefficients[members, group], covariances[members, group] = solution[:2]
    return coefficients, covariances


def _krige_locally(block: _Block, targets: Table, is_local: NDArray[np.bool_]) -> Floats:
    """Return simple kriging about each slice's mean, with the variance that the mean's own error adds."""
    index, smoother, options, axis_count = block.index, block.smoother, block.options, len(block.points)
    coefficients, covariances = _estimate_means(block, is_local)

    def krige_packets(slices: slice, columns: Floats, groups: Integers) -> Floats:
        points, model = columns[axis_count : 2 * axis_count], block.select_model(slices, slice(None))
        searches = options.layout.build_searches(block.sites, points, smoother.metric, options.neighbor_count)
        neighborhoods = find_neighborhoods(index, slices, columns, groups, searches, smoother.leave_out)
        estimates, variances, kriged_design = solve_neighborhoods(
            block.points, block.design, index.values[slices], index.counts[slices], points, groups, neighborhoods, model
        )
        covariates = columns[2 * axis_count : 2 * axis_count + smoother.covariates].reshape(-1, points[0].size)
        offsets = (block.build_design(covariates) - kriged_design).reshape(-1, len(block.design), *points.shape[1:])
        shape = -1, *points.shape[1:]
        results = [estimates.reshape(shape) + np.einsum("spa,sapw->spw", coefficients[slices, groups], offsets)]
        results[0] += index.level[slices, None, None]
        if options.with_variance:
            mean_variances = np.einsum("spab,sapw,sbpw->spw", covariances[slices, groups], offsets, offsets)
            results.append(variances.reshape(shape) + mean_variances + 0 * results[0])
        return np.stack(results)

    search_targets = options.layout.transform_table(targets, smoother.metric)
    packets = pack_targets(search_targets, Metric(np.ones(axis_count), False))
    return map_target_blocks(krige_packets, index, packets, 1 + options.with_variance, 5 + options.neighbor_count // 8)


def _reproduce_exact_values(index: Index, targets: Table, out: Floats) -> None:
    """Give each target that coincides with observations of zero error variance their mean, and no error."""
    axis_count, edges = len(targets.coordinates), index.tree.edges
    columns = *targets.coordinates, *targets.covariates
    site_columns = index.tree.points[axis_count : axis_count + len(columns)]
    keys, inverse = np.unique(
        hash_rows([np.repeat(np.arange(len(edges) - 1), np.diff(edges)), *site_columns]), return_inverse=True
    )
    target_keys = hash_rows([np.arange(len(edges) - 1)[:, None], *(column[0] for column in columns)])
    positions = np.searchsorted(keys, target_keys).clip(max=len(keys) - 1)
    is_exact = (index.extras[0] == 0) & ~np.isnan(index.values)
    for slice_index in np.flatnonzero(is_exact.any(axis=1)):
        mask = is_exact[slice_index]
        counts, totals = (
            np.bincount(inverse, w)[positions] for w in (mask, np.where(mask, index.values[slice_index], 0))
        )
        is_match = (keys[positions] == target_keys) & (counts > 0)
        out[0, slice_index, is_match] = totals[is_match] / counts[is_match] + index.level[slice_index]
        out[1:, slice_index, is_match] = 0.0


def krige_block(
    indexed_sites: IndexedSites, targets: Table, smoother: Smoother, *, options: BlockOptions, model: CovarianceModel
) -> Floats:
    """Return the estimate and, if requested, its error variance over that of an observation.

    The result is (outputs, slices, groups, targets). The sites are from ``options.layout.index_sites``, and their only
    extra, if any, is each observation's own error variance.
    """
    index = indexed_sites.tree_index
    shape = (1 + options.with_variance, len(index.values), *targets.shape[1:])
    if not index.values.size:
        return np.full(shape, np.nan)
    block = _Block(indexed_sites, model, smoother, options)
    site_counts = np.add.reduceat(np.pad(block.is_valid, ((0, 0), (0, 1))), block.edges[:-1], axis=1, dtype=int)
    site_counts *= np.diff(block.edges) > 0
    is_local = site_counts > options.max_exact_site_count
    out = _krige_locally(block, targets, is_local) if is_local.any() else np.full(shape, np.nan)
    is_exact = (site_counts > 0) & ~is_local
    for group in np.flatnonzero(is_exact.any(axis=0)).tolist():
        slices, (start, stop) = np.flatnonzero(is_exact[:, group]), block.edges[group : group + 2]
        sites = start + np.flatnonzero(block.is_valid[slices, start:stop].any(axis=0))
        columns = np.array([np.broadcast_to(column, targets.shape)[0, group] for column in targets.columns], float)
        is_shared = len(sites) <= 2 * options.max_exact_site_count
        for members, member_sites in [(slices, sites)] if is_shared else block.split_by_gaps(slices, group):
            _krige_exactly(block, members, group, member_sites, columns, out[:, :, group])
    if index.extras and smoother.leave_out == LEAVE_NONE_OUT and not index.extras[0].all():
        _reproduce_exact_values(index, targets, out)
    np.maximum(out[1:], 0.0, out=out[1:])
    return out
