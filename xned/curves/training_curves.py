"""The training curves with their responses, and the iteration over the neighbours of target curves."""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.tokenize import normalize_token

from xned.chunked.subsample import select_stratified_indices
from xned.curves.embedding import Embedding
from xned.engine.compiling import Floats, Integers
from xned.engine.curves.cloud import Cloud, Neighbors
from xned.engine.curves.fitting import CloudSmoother
from xned.engine.curves.resampling import build_common_grid, impute_curve_ends, resample_to_grid
from xned.engine.local.reweighting import MAD_TO_SIGMA
from xned.engine.table import group_equal_arrays
from xned.engine.threads import run_jobs
from xned.errors import InputError

_FOLD_COUNT = 5  # a supervised metric is refitted in each, so that held-out responses do not leak into it


class HoldOutRule(NamedTuple):
    """Excludes from a held-out fit the copies of the curve, and the curves whose label is within `gap` of its label."""

    labels: Floats | None = None  # one for each training curve
    gap: int = 0

    def select_rows(self, rows: Integers | slice) -> HoldOutRule:
        return self if self.labels is None else self._replace(labels=self.labels[rows])


class NeighborBatch(NamedTuple):
    """A block of targets with their neighbours, for slices that have the same gaps."""

    slices: Integers
    neighbors: Neighbors
    scores: Floats  # of the training curves
    target_scores: Floats  # the targets' scores


type BatchFunction = Callable[[NeighborBatch], Floats]  # returns (outputs, slices, targets)


def _winsorize_values(values: Floats) -> Floats:
    """Clip median-centred `values` to three robust standard deviations."""
    magnitudes = np.abs(np.where(np.isnan(values).all(axis=1, keepdims=True), 0.0, values))
    limit = 3 * MAD_TO_SIGMA * np.nanmedian(magnitudes, axis=1, keepdims=True)
    return np.where(limit > 0, values.clip(-limit, limit), np.sign(values))


class ColumnLayout(NamedTuple):
    """The predictors' columns: the values and the arguments of each curve predictor, then each covariate.

    Precomputed distances have no arguments; for training curves, the index of each one's own column replaces them.
    """

    curve_count: int = 1
    covariate_count: int = 0
    is_precomputed: bool = False


def _resample_training_curves(values: Floats, arguments: Floats, selection: Any) -> tuple[Floats, Floats]:
    """Return the common grid of the curves in `selection`, and all curves on it."""
    grid = build_common_grid(values[selection], arguments[selection] if len(arguments) > 1 else arguments)
    if len(grid) < 2:
        raise InputError("curves share no interval with two or more valid points. Check `along` and the gaps.")
    curves = resample_to_grid(values, arguments, grid)
    return grid, impute_curve_ends(curves, curves[selection])


def _prepare_distances(distances: Floats, own_columns: Floats, valid_columns: Integers) -> Floats:
    """Append `own_columns`, and set the distances to missing training curves to zero."""
    if (distances < 0).any():
        raise InputError(f"curves holds the distance {np.nanmin(distances):g}. Distances must not be negative.")
    prepared = np.zeros((len(distances), distances.shape[1] + 1))
    prepared[:, valid_columns], prepared[:, -1:] = distances[:, valid_columns], own_columns
    return prepared


def _prepare_training_distances(distances: Floats, own_columns: Floats) -> Floats:
    own_indices = own_columns[:, 0].astype(int)
    diagonal = distances[np.arange(len(distances)), own_indices]
    if (diagonal > 1e-3 * np.fmax.reduce(distances, axis=1)).any():
        raise InputError(
            f"curves gives an observation the distance {np.nanmax(diagonal):g} from itself. With Precomputed(), give "
            "distances and not similarities, with the columns in the order of the observations or with their labels."
        )
    has_distances = np.sum(~np.isnan(distances), axis=1) > 1
    prepared = _prepare_distances(distances, own_columns, own_indices[has_distances])
    if np.isnan(prepared[has_distances]).any():
        raise InputError("curves lacks some distances between observations. Fill them, or drop those observations.")
    return np.where(has_distances[:, None], prepared, np.nan)


def _join_columns(blocks: Sequence[Floats]) -> Floats:
    row_count = 0 if any(not len(block) for block in blocks) else max(map(len, blocks))
    broadcast = [np.broadcast_to(block, (row_count, block.shape[1])) for block in blocks]
    return blocks[0] if len(blocks) == 1 else np.concatenate(broadcast, axis=1)


class TrainingCurves:
    """The usable training curves on their grids, followed by the covariates. `responses` is (slices, all curves)."""

    def __init__(self, layout: ColumnLayout, responses: Floats, *columns: Floats) -> None:
        answered: Any = ~np.isnan(responses).all(axis=0)
        selection = slice(None) if answered.all() or not answered.any() else answered
        self.layout, curve_columns = layout, columns[: 2 * layout.curve_count]
        if layout.is_precomputed:
            resampled = [(np.arange(len(answered), dtype=float), _prepare_training_distances(*curve_columns))]
        else:
            pairs = itertools.batched(curve_columns, 2, strict=True)
            resampled = [_resample_training_curves(values, arguments, selection) for values, arguments in pairs]
        self.grids = [grid for grid, _ in resampled]
        curves = _join_columns([*(block for _, block in resampled), *columns[len(curve_columns) :]])
        self.rows = np.flatnonzero(~np.isnan(curves).any(axis=1))  # indices into all curves
        if not len(self.rows):
            raise InputError(
                "curves are all too short, or lack a covariate: a curve must span half of their range. Select a "
                "shorter interval."
            )
        self.curves = curves if len(self.rows) == len(curves) else curves[self.rows]
        kept_responses = responses[:, self.rows].astype(float)
        self.level = np.nanmedian(
            np.where(np.isnan(kept_responses).all(axis=1, keepdims=True), 0.0, kept_responses), axis=1
        )
        self.values = kept_responses - self.level[:, None]
        self.has_response = answered[self.rows]

    @functools.cached_property
    def curve_ranks(self) -> Integers:
        """A rank for each curve that is equal for copies, and independent of the row order and the unit."""
        curves = self.curves[:, : len(self.grids[0])]
        keys = np.einsum("ij,j->i", curves, np.cos(np.arange(curves.shape[1]) ** 2.0))
        return np.unique(keys, return_inverse=True)[1]

    def resample_curves(self, *columns: Floats) -> Floats:
        """Bring the columns of new predictors into the form of `curves`. A missing curve becomes NaN."""
        curve_columns = columns[: len(columns) - self.layout.covariate_count]
        if self.layout.is_precomputed:
            valid_columns = self.curves[:, len(self.grids[0])].astype(int)
            blocks = [_prepare_distances(columns[0], np.zeros(1), valid_columns)]
        else:
            training_blocks = np.split(self.curves, np.cumsum([len(grid) for grid in self.grids]), axis=1)
            blocks = [
                impute_curve_ends(resample_to_grid(columns[2 * i], columns[2 * i + 1], grid), training_blocks[i])
                for i, grid in enumerate(self.grids)
            ]
        return _join_columns([*blocks, *columns[len(curve_columns) :]])

    def iterate_folds(
        self, rows: Integers, separation: HoldOutRule, fold_count: int
    ) -> Iterator[tuple[np.ndarray, Integers]]:
        """Yield for each fold the mask of its curves and their copies, and its indices into `rows`."""
        identities = self.curve_ranks
        ranks = np.unique(identities if separation.labels is None else separation.labels, return_inverse=True)[1]
        folds = ranks * fold_count // (ranks.max() + 1) if separation.gap else ranks % fold_count
        for fold in np.unique(folds[rows]):
            yield np.isin(identities, identities[folds == fold]), np.flatnonzero(folds[rows] == fold)

    def select_subset(self, slices: Integers | slice, rows: Integers | slice) -> TrainingCurves:
        """Select `slices` of the curves at `rows`."""
        subset = copy.copy(self)
        subset.curves, subset.rows, subset.has_response = self.curves[rows], self.rows[rows], self.has_response[rows]
        subset.values, subset.level, subset.curve_ranks = (
            self.values[slices][:, rows],
            self.level[slices],
            self.curve_ranks[rows],
        )
        return subset

    def select_evaluation_rows(self, count: int) -> Integers:
        """Select the indices of about `count` curves that have a response, evenly by rank."""
        rows = np.flatnonzero(self.has_response)
        return np.sort(
            rows[np.argsort(self.curve_ranks[rows], kind="stable")][select_stratified_indices(len(rows), count)]
        )


class EmbeddedCurves:
    """Training curves with their embedding under one metric."""

    def __init__(self, training_set: TrainingCurves, metric: Any, components: int, is_robust: bool) -> None:
        self.training_curves, self.metric, self._components = training_set, metric, components
        self._responses = _winsorize_values(training_set.values) if is_robust else training_set.values

    @functools.cached_property
    def embedding(self) -> Embedding:
        return self._fit_embedding(self.training_curves.has_response)

    @functools.cached_property
    def cloud(self) -> Cloud:
        return self.embedding.embed_curves(self.training_curves.curves)

    def __dask_tokenize__(self) -> object:
        # dask hashes the text of this result, and the text of a long array omits most of its values.
        training_set = self.training_curves
        arrays = (
            training_set.layout,
            training_set.grids,
            training_set.curves,
            training_set.rows,
            training_set.values,
            training_set.level,
            self._responses,
        )
        return normalize_token((type(self), arrays, self.metric, self._components))

    def _fit_embedding(self, mask: np.ndarray) -> Embedding:
        selection = slice(None) if mask.all() or not mask.any() else mask
        training_set = self.training_curves
        curves, responses = training_set.curves[selection], self._responses[:, selection]
        return Embedding.fit_to_curves(
            self.metric, training_set.grids, curves, responses, self._components, training_set.layout.covariate_count
        )

    def _iterate_folds(self, rows: Integers, separation: HoldOutRule) -> Iterator[tuple[Cloud, Integers]]:
        """Yield for each fold a point cloud fitted without its responses, and its indices into `rows`."""
        if not getattr(self.metric, "supervised", False):
            yield self.cloud, np.arange(len(rows))
            return
        training_set = self.training_curves
        for is_excluded, selection in training_set.iterate_folds(rows, separation, _FOLD_COUNT):
            yield (
                self._fit_embedding(training_set.has_response & ~is_excluded).embed_curves(training_set.curves),
                selection,
            )

    def evaluate_at_curves(
        self, function: BatchFunction, outputs: int, smoother: CloudSmoother, curves: Floats
    ) -> Floats:
        """Evaluate `function` at curves on the training grid, as (outputs, slices, curves). Missing curves give NaN."""
        out = np.full((outputs, len(self.training_curves.values), len(curves)), np.nan)
        usable = ~np.isnan(curves).any(axis=1)
        targets = self.embedding.embed_curves(curves if usable.all() else curves[usable])
        out[..., usable] = self._map_neighbor_batches(function, outputs, smoother, self.cloud, targets)
        return out

    def evaluate_held_out(
        self, function: BatchFunction, outputs: int, smoother: CloudSmoother, rows: Integers, separation: HoldOutRule
    ) -> Floats:
        """Evaluate `function` at the training curves `rows`, each without the curves that `separation` excludes."""
        out = np.full((outputs, len(self.training_curves.values), len(rows)), np.nan)
        for cloud, selection in self._iterate_folds(rows, separation):
            out[..., selection] = self._map_neighbor_batches(
                function, outputs, smoother, cloud, cloud.select_points(rows[selection]), rows[selection], separation
            )
        return out

    def _map_neighbor_batches(
        self,
        function: BatchFunction,
        outputs: int,
        smoother: CloudSmoother,
        cloud: Cloud,
        targets: Cloud,
        held_out_rows: Integers | None = None,
        separation: HoldOutRule | None = None,
    ) -> Floats:
        values, labels = self.training_curves.values, separation.labels if separation else None
        out, patterns = np.empty((outputs, len(values), len(targets.points))), group_equal_arrays(np.isnan(values))

        def process_block(span: slice) -> None:
            block = targets.select_points(span)
            distances2 = cloud.compute_distance2_matrix(block)
            if held_out_rows is not None:
                np.copyto(distances2, np.inf, where=distances2 <= block.bound_rounding_error(distances2))
                distances2[np.arange(len(distances2)), held_out_rows[span]] = np.inf
            if held_out_rows is not None and separation and labels is not None:
                target_labels = labels[held_out_rows[span], None]
                np.copyto(
                    distances2,
                    np.inf,
                    where=~((labels < target_labels - separation.gap) | (labels > target_labels + separation.gap)),
                )
            for slices in patterns:
                gaps = np.isnan(values[slices[0]])
                usable = np.where(gaps, np.inf, distances2) if gaps.any() else distances2
                neighbors = cloud.find_neighbors(
                    block, usable, smoother.neighbors, smoother.radius**2, smoother.kernel_parameters.support2
                )
                out[:, slices, span] = function(NeighborBatch(slices, neighbors, cloud.scores, block.scores))

        run_jobs(process_block, cloud.split_targets(len(targets.points)), "xned")
        return out
