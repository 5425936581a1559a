"""The predictors as a (variables, rows) matrix, in memory or lazy, and the working set that a search loads."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xned.chunked.aliases import Array
from xned.chunked.matrix_summaries import summarize_matrix_rows
from xned.engine.compiling import Floats, Integers
from xned.engine.table import hash_rows
from xned.sparse.screening import compute_marginal_scores, compute_marginal_sums

_MIN_VALID_FRACTION = 0.5  # of the rows; a variable with fewer valid values is excluded
_MIN_DISTINCT_ROWS = 64  # with fewer, equal predictor rows are levels of a design and not duplicates
_OUTLIER_THRESHOLD = 6.0  # standard deviations, beyond which a single value may dominate a variable's scale
_HASH_MODULUS = 2.0**52


def _hash_rows(block: Floats, _: Floats, variable_numbers: Floats) -> Floats:
    """Return a hash of each row that is additive over variables, and zero if all are missing."""
    hashes = np.where(np.isnan(block), np.uint64(0), hash_rows([variable_numbers, block]))
    return (hashes.sum(axis=1) % np.uint64(_HASH_MODULUS)).astype(float)


def _merge_hashes(first: Floats, second: Floats) -> Floats:
    return (first + second) % _HASH_MODULUS


class DistinctRows(NamedTuple):
    """The distinct observations."""

    positions: Integers  # of one copy of each, in a random order that is independent of the input order
    values: Floats  # the mean over the copies
    row_to_distinct: Integers  # each row's index in `positions`; -1 if its value or all its predictors are missing


def find_distinct_rows(matrix: Array, values: Floats, seed: int) -> DistinctRows:
    """Merge duplicate rows, which would otherwise leak between cross-validation folds."""
    row_hashes = summarize_matrix_rows(matrix.T, _hash_rows, values, np.arange(len(matrix), dtype=float), _merge_hashes)
    usable = np.flatnonzero(~np.isnan(values) & (row_hashes > 0))
    usable = usable[np.lexsort((row_hashes[usable], values[usable]))]
    _, first, inverse = np.unique(row_hashes[usable], return_index=True, return_inverse=True)
    has_few_rows = len(first) < _MIN_DISTINCT_ROWS
    if has_few_rows and (
        len(first) < _MIN_DISTINCT_ROWS // 4 or (values[usable] != values[usable[first]][inverse]).any()
    ):
        first = inverse = np.arange(len(usable))
    order = np.argsort(first)[np.random.default_rng(seed).permutation(len(first))]
    row_to_distinct = np.full(len(values), -1)
    row_to_distinct[usable] = np.argsort(order)[inverse]
    means = np.bincount(row_to_distinct[usable], values[usable]) / np.bincount(row_to_distinct[usable])
    return DistinctRows(usable[first[order]], means, row_to_distinct)


def _compute_moments(block: Floats, _: Floats, is_used: Floats) -> Floats:
    """Return each variable's count, mean and sum of squared deviations."""
    block = block[:, is_used > 0].astype(float)
    count = np.sum(~np.isnan(block), axis=1)
    mean = np.nansum(block, axis=1) / np.maximum(count, 1)
    return np.stack([count, mean, np.nansum((block - mean[:, None]) ** 2, axis=1)])


def _merge_moments(first: Floats, second: Floats) -> Floats:
    count, mean_difference = first[0] + second[0], second[1] - first[1]
    fraction = second[0] / np.maximum(count, 1)
    return np.stack(
        [count, first[1] + fraction * mean_difference, first[2] + second[2] + first[0] * fraction * mean_difference**2]
    )


def _standardise(block: Floats, scaling: Floats) -> Floats:
    """Standardise each variable, and impute missing values by its mean."""
    block = block - scaling[0, :, None]
    block /= scaling[1, :, None]
    return np.nan_to_num(block, copy=False)


def clip_outliers(values: Floats) -> Floats:
    """Clip `values` along the last axis to twice the 5% to 95% range beyond that range, unless it is zero."""
    low, high = np.quantile(values, [0.05, 0.95], axis=-1, keepdims=True)
    margin = np.where(high > low, 2 * (high - low), np.inf)
    return np.clip(values, low - margin, high + margin)


def _sum_block_features(block: Floats, scaling: Floats, signals: Floats) -> Floats:
    is_used = ~np.isnan(signals[0])
    return compute_marginal_sums(_standardise(block[:, is_used], scaling), signals[:, is_used])


class WorkingSet(NamedTuple):
    """In-memory variables without duplicates."""

    variables: Integers
    columns: Floats  # standardised
    scaling: Floats  # their means and standard deviations
    is_missing: Floats


@dataclass(frozen=True, eq=False)
class Candidates:
    """The predictor matrix, with the indices of the variables that are not constant on `rows`."""

    matrix: Array
    rows: Integers
    scaling: Floats  # every variable's mean and standard deviation
    usable: Integers

    @classmethod
    def from_matrix(cls, matrix: Array, rows: Integers) -> Candidates:
        is_used = np.isin(np.arange(matrix.shape[1]), rows).astype(float)
        count, mean, squares = summarize_matrix_rows(matrix, _compute_moments, np.empty(0), is_used, _merge_moments)
        deviation = np.sqrt(squares / np.maximum(count, 1))
        usable = (count >= _MIN_VALID_FRACTION * len(rows)) & (deviation > 1e-13 * np.abs(mean))
        return cls(matrix, rows, np.stack([mean, np.where(usable, deviation, np.inf)]), np.flatnonzero(usable))

    def score_variables(self, rows: Integers, signals: Floats) -> Floats:
        """Return each variable's marginal score against `signals`, which are given at ``self.rows[rows]``."""
        padded_signals: np.ndarray = np.full((len(signals), self.matrix.shape[1]), np.nan, np.float32)
        padded_signals[:, self.rows[rows]] = signals
        scores = compute_marginal_scores(
            summarize_matrix_rows(self.matrix, _sum_block_features, self.scaling, padded_signals), len(rows)
        )
        return np.where(np.isfinite(self.scaling[1]), scores, -1.0)

    def load_working_set(self, variables: Integers) -> WorkingSet:
        """Load `variables`. Of those that differ only in unit or sign, keep the first."""
        sorted_rows = np.sort(self.rows)  # so that dask reads each chunk once
        if isinstance(self.matrix, np.ndarray):
            block = self.matrix[np.ix_(variables, self.rows)]
        else:
            block = self.matrix[variables][:, sorted_rows].compute()[:, np.searchsorted(sorted_rows, self.rows)]
        scaling, is_missing = self.scaling[:, variables], np.isnan(block)
        columns = _standardise(block, scaling)
        for variable in np.flatnonzero(np.maximum(columns.max(axis=1), -columns.min(axis=1)) > _OUTLIER_THRESHOLD):
            clipped = clip_outliers(block[variable, ~is_missing[variable]].astype(float))
            scaling[:, variable] = clipped.mean(), clipped.std()
            columns[variable, ~is_missing[variable]] = (clipped - clipped.mean()) / clipped.std()
        sketches = columns @ np.random.default_rng(0).normal(size=(len(self.rows), 4)) / np.sqrt(len(self.rows))
        sketches *= np.sign(sketches[:, :1])
        order = np.argsort(sketches[:, 0])
        starts = np.flatnonzero(np.r_[True, np.abs(np.diff(sketches[order], axis=0)).max(axis=1) > 1e-5])
        kept = np.sort(np.minimum.reduceat(order, starts))
        return WorkingSet(variables[kept], columns[kept], scaling[:, kept], is_missing[kept])
