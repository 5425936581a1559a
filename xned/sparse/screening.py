"""Screening tests on the residuals, which propose variables and directions for the criterion to evaluate."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from xned.engine.compiling import Floats, Integers
from xned.engine.threads import split_range
from xned.sparse.criterion import Model, compute_covariance_roots

_CLIP_THRESHOLD = 3.0  # standard deviations, beyond which single rows would dominate a test
_BIN_COUNT = 8
_PRODUCT_COUNT = 50
_INTERACTION_VARIABLE_COUNT = 10  # all products of two and three of these variables are tested
_MAX_TERM_COUNT = 12
_MAX_PAIR_OPERATIONS = 2.5e9  # variables squared, times rows


class Proposal(NamedTuple):
    """Variables, and gradients of the residuals with respect to them, of shape (variables, any count)."""

    variables: Integers
    gradients: Floats


def clip_columns(columns: Floats) -> Floats:
    return np.clip(columns, -_CLIP_THRESHOLD, _CLIP_THRESHOLD).astype(np.float32)


def normalise_residuals(residuals: Floats) -> Floats:
    """Clip and centre `residuals`, and scale them to unit variance."""
    residuals = residuals - residuals.mean()
    residuals = np.clip(residuals, -_CLIP_THRESHOLD * residuals.std(), _CLIP_THRESHOLD * residuals.std())
    return ((residuals - residuals.mean()) / (residuals.std() + 1e-12)).astype(np.float32)


def select_largest(scores: Floats, count: int) -> Integers:
    return np.argsort(-scores, kind="stable")[:count]


def _score_correlations(features: Floats, residuals: Floats) -> Floats:
    """Return n times each squared correlation with `residuals`, which is chi-squared under independence."""
    return (features @ residuals) ** 2 / (len(residuals) * (features.var(axis=1) + 1e-6))


def _score_heteroscedasticity(columns: Floats, residuals: Floats) -> Floats:
    absolute_residuals = build_signals(residuals)[1]
    return np.maximum(
        _score_correlations(np.abs(columns), absolute_residuals), _score_correlations(columns, absolute_residuals)
    )


def build_signals(residuals: Floats) -> Floats:
    """Stack the residuals and their magnitudes, which reveal an interaction that has no marginal effect."""
    residuals = normalise_residuals(residuals)
    return np.stack([residuals, normalise_residuals(np.abs(residuals))])


def compute_marginal_sums(columns: Floats, signals: Floats) -> Floats:
    """Return the sum, sum of squares and inner products with `signals` of four transforms of each column."""
    columns = clip_columns(columns)
    features = np.stack([columns, np.abs(columns), np.cos(3 * columns), np.sin(3 * columns)])
    return np.stack(
        [features.sum(axis=2), np.einsum("sij,sij->si", features, features), *(features @ signal for signal in signals)]
    )


def compute_marginal_scores(sums: Floats, row_count: int) -> Floats:
    """Return each column's maximum chi-squared score, from the output of `compute_marginal_sums`."""
    return (sums[2:] ** 2 / (np.maximum(sums[1] - sums[0] ** 2 / row_count, 0) + 1e-3 * row_count)).max(axis=(0, 1))


def screen_columns(columns: Floats, residuals: Floats, count: int) -> Integers:
    """Return the indices of at most `count` columns with the highest marginal scores."""
    if len(columns) <= count:
        return np.arange(len(columns))
    signals = build_signals(residuals)
    sums = np.concatenate(
        [compute_marginal_sums(columns[column_slice], signals) for column_slice in split_range(len(columns), 256)],
        axis=-1,
    )
    return np.sort(select_largest(compute_marginal_scores(sums, len(residuals)), count))


def compute_critical_value(degrees_of_freedom: int, test_count: float, rate: float) -> float:
    """Return the Bonferroni critical value of `test_count` chi-squared tests at the error rate `rate`."""
    return float(chdtri(degrees_of_freedom, rate / max(test_count, 1)))


class ScreeningTests:
    """Tests on standardised columns of shape (variables, rows). Methods expect normalised residuals."""

    def __init__(self, columns: Floats) -> None:
        self.columns = clip_columns(columns)
        self._squares = self.columns**2

    @functools.cached_property
    def _bin_indices(self) -> np.ndarray:
        """Each row's quantile bin in each column. Tied values are in the same bin."""
        edges = np.sort(self.columns, axis=1)[:, np.arange(1, _BIN_COUNT) * self.columns.shape[1] // _BIN_COUNT]
        return functools.reduce(np.add, ((self.columns >= edge[:, None]).view(np.int8) for edge in edges.T))

    def compute_score_tests(self, model: Model, residuals: Floats, slopes: Floats) -> Floats:
        """Return each variable's heteroscedasticity-robust chi-squared score for entering the indices."""
        support_columns = self.columns[model.support]
        whitened = (compute_covariance_roots(support_columns.astype(float))[1] @ support_columns).astype(np.float32)
        orthogonalised = self.columns - self.columns @ whitened.T / len(residuals) @ whitened
        influence = (slopes * residuals).astype(np.float32)
        scores = (orthogonalised @ influence.T).astype(float)
        orthogonalised *= orthogonalised
        products = (influence[:, None] * influence).reshape(-1, len(residuals))
        variances = (orthogonalised @ products.T).astype(float).reshape(-1, model.rank, model.rank)
        variances += np.eye(model.rank) * (1e-5 * float(np.sum(influence**2)) + 1e-30)
        statistics = np.sum(scores * np.linalg.solve(variances, scores[..., None])[..., 0], axis=1)
        statistics[model.support] = 0
        return statistics

    def _select_products(self, residuals: Floats) -> Iterator[tuple[int, ...]]:
        """Return the pairs whose products correlate most with `residuals`, at most one for each first variable."""
        kept = screen_columns(self.columns, residuals, int(np.sqrt(_MAX_PAIR_OPERATIONS / len(residuals))))
        columns, partners, scores = self.columns[kept], np.zeros(len(kept), int), np.zeros(len(kept))
        for column_slice in split_range(len(kept), 256):
            block = np.abs((columns[column_slice] * residuals) @ columns[column_slice.start :].T)
            np.fill_diagonal(block, 0)
            partners[column_slice], scores[column_slice] = column_slice.start + block.argmax(axis=1), block.max(axis=1)
        return ((kept[variable], kept[partners[variable]]) for variable in select_largest(scores, _PRODUCT_COUNT))

    def _list_monomials(self, support: Integers, residuals: Floats) -> list[tuple[int, ...]]:
        linear, square = _score_correlations(self.columns, residuals), _score_correlations(self._squares, residuals)
        interaction_variables = np.union1d(
            select_largest(_score_heteroscedasticity(self.columns, residuals), _INTERACTION_VARIABLE_COUNT),
            support[:_INTERACTION_VARIABLE_COUNT],
        )
        terms: list[tuple[int | np.integer, ...]] = [
            (variable,) for variable in (*select_largest(linear, 4 * _PRODUCT_COUNT), *support)
        ]
        terms += [(variable, variable) for variable in select_largest(square, _PRODUCT_COUNT)]
        terms += [*self._select_products(residuals), *itertools.combinations(interaction_variables, 3)]
        terms += itertools.combinations_with_replacement(interaction_variables, 2)
        for variable in interaction_variables:
            partners = select_largest(np.abs(self.columns @ (residuals * self.columns[variable])), 3)
            terms += [(variable, partner) for partner in partners]
        return sorted({tuple(sorted(map(int, term))) for term in terms}, key=lambda term: (len(term), term))

    def propose_polynomial(self, support: Integers, residuals: Floats) -> Iterator[Proposal]:
        """Yield the gradients of a polynomial fitted to `residuals` by orthogonal forward selection."""
        terms, row_count = self._list_monomials(support, residuals), len(residuals)
        factors = np.array([term + (-1,) * (3 - len(term)) for term in terms])
        features = self.columns[factors[:, 0]]
        for factor in factors.T[1:]:
            features[factor >= 0] *= self.columns[factor[factor >= 0]]
        features -= features.mean(axis=1, keepdims=True)
        squared_norms = np.einsum("ij,ij->i", features, features)
        remainder = residuals
        basis = np.empty((0, row_count), np.float32)
        included, selected_terms = [-1, *support], list[int]()
        distinct = np.diff(factors, axis=1, prepend=-2) != 0
        while len(selected_terms) < min(_MAX_TERM_COUNT, row_count // 4):
            explained = (features @ remainder) ** 2 / (
                np.maximum(squared_norms, 1e-3 * row_count) * (remainder @ remainder + 1e-6)
            )
            new_variable_counts = (distinct & ~np.isin(factors, included)).sum(axis=1)
            gains = -row_count * np.log1p(-np.minimum(explained, 0.9999)) - 1.5 * (
                2 + new_variable_counts * np.log(len(self.columns))
            )
            best = int(np.argmax(gains))
            if selected_terms and gains[best] < 0:
                break
            axis = features[best] - (basis @ features[best]) @ basis
            axis /= np.linalg.norm(axis) + 1e-12
            basis = np.r_[basis, [axis]]
            remainder = remainder - (remainder @ axis) * axis
            squared_norms = squared_norms - (features @ axis) ** 2
            selected_terms.append(best)
            included += terms[best]
        variables = np.unique([variable for k in selected_terms for variable in terms[k]])
        gradients = np.zeros((len(variables), row_count))
        for k, weight in zip(selected_terms, np.linalg.lstsq(features[selected_terms].T, residuals)[0], strict=True):
            for position, variable in enumerate(terms[k]):
                others = self.columns[list(terms[k][:position] + terms[k][position + 1 :])]
                gradients[np.searchsorted(variables, variable)] += weight * others.prod(axis=0)
        yield Proposal(variables, gradients)

    def propose_binned(self, residuals: Floats) -> Iterator[Proposal]:
        """Yield the variable with the largest between-bin variance of `residuals`, if it is significant."""
        scores, residuals_and_ones = np.zeros(len(self.columns)), np.c_[residuals, np.ones_like(residuals)]
        for bin_index in range(_BIN_COUNT):
            sums, counts = ((self._bin_indices == bin_index).astype(np.float32) @ residuals_and_ones).T
            scores += sums**2 / np.maximum(counts, 1)
        if scores.max() > _BIN_COUNT + 2 * np.log(len(scores)):
            yield Proposal(select_largest(scores, 1), np.ones((1, 1)))

    def propose_linear(self, support: Integers, residuals: Floats) -> Iterator[Proposal]:
        """Yield slopes on the most correlated variables, even if insignificant: their sum may act nonlinearly."""
        scores = _score_correlations(self.columns, residuals)
        scores[support] = -1
        for count in 3, 6:
            variables = np.union1d(support, select_largest(scores, count))
            yield Proposal(
                variables, np.linalg.lstsq(self.columns[variables].T, residuals, 1e-4)[0][:, None].astype(float)
            )
