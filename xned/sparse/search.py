"""Stepwise search for variables and directions: forward with small penalties, then backward with larger ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from xned.engine.compiling import Floats
from xned.engine.local.reweighting import MAD_TO_SIGMA
from xned.engine.sparse.loss import compute_robust_loss
from xned.sparse.criterion import (
    EMPTY_MODEL,
    Deviance,
    Model,
    ScoredModel,
    compute_complement,
    compute_covariance_roots,
)
from xned.sparse.inflation import estimate_inflation
from xned.sparse.periodogram import propose_sinusoid
from xned.sparse.screening import Proposal, ScreeningTests, compute_critical_value, normalise_residuals, select_largest

MAX_SUPPORT_SIZE = 40  # limits the cost of one optimisation

_MAX_ROUND_COUNT = 12
_INITIAL_DEVIATIONS = (0.5, 1.5, 4.0)  # of a new index, in bandwidths
_MIN_EIGENVALUE_RATIO = 0.2  # relative to the mean squared gradient along a proposal's principal direction
_SPURIOUS_GAIN_FACTOR = 2.0  # multiple of the variable penalty that a spurious variable rarely gains
_MAX_LOSS_KURTOSIS = 5.0  # the losses' mean square over their squared mean; 3 for squares of normal errors
_FALSE_POSITIVE_RATE = 0.02  # fraction of fits in which a test admits an irrelevant variable


@dataclass(frozen=True, eq=False)
class PenalizedCriterion:
    """The criterion plus a penalty for each direction and each variable."""

    criterion: Deviance
    direction_penalty: float
    variable_penalty: float

    def compute_cost(self, scored: ScoredModel) -> float:
        return (
            scored.deviance
            + self.direction_penalty * scored.model.rank
            + self.variable_penalty * len(scored.model.support)
        )

    def remove_variable(self, model: Model) -> ScoredModel:
        """Return the best model with one variable replaced by its regression on the others."""
        if len(model.support) == 1:
            return self.criterion.score_model(EMPTY_MODEL)
        inverse_root = compute_covariance_roots(self.criterion.columns[model.support])[1]
        candidates = []
        for index, row in enumerate(inverse_root @ inverse_root):
            matrix = model.matrix - np.outer(model.matrix[:, index], row / row[index])
            candidate = Model(np.delete(model.support, index), np.delete(matrix, index, axis=1))
            if candidate.rank > len(candidate.support):
                candidate = candidate._replace(matrix=self.criterion.rotate_to_principal_axes(candidate).matrix[:-1])
            candidates.append(self.criterion.score_model(candidate))
        return min(candidates, key=attrgetter("deviance"))

    def remove_direction(self, model: Model) -> ScoredModel:
        if model.rank == 1:
            return self.criterion.score_model(EMPTY_MODEL)
        candidates = (model._replace(matrix=np.delete(model.matrix, row, axis=0)) for row in range(model.rank))
        return min(map(self.criterion.score_model, candidates), key=attrgetter("deviance"))

    def prune_model(self, current: ScoredModel) -> ScoredModel:
        """Remove variables and directions while the cost decreases."""
        is_optimized = True
        while current.model.rank:
            candidates = [self.remove_variable(current.model), self.remove_direction(current.model)]
            candidates.sort(key=self.compute_cost)
            if self.compute_cost(candidates[0]) < self.compute_cost(current):
                current, is_optimized = candidates[0], False
            elif not is_optimized:
                current, is_optimized = self.criterion.optimize_directions(current.model), True
            else:
                close_candidates = (
                    candidate
                    for candidate in candidates
                    if self.compute_cost(candidate) < self.compute_cost(current) + 4 * self.variable_penalty
                )
                refitted = (self.criterion.optimize_directions(candidate.model) for candidate in close_candidates)
                better = next(
                    (candidate for candidate in refitted if self.compute_cost(candidate) < self.compute_cost(current)),
                    None,
                )
                if better is None:
                    break
                current = better
        return current

    def select_best_model(self, visited: list[Model]) -> ScoredModel:
        """Return the best of `visited` and the submodels of its last entry.

        Elimination continues when the cost rises, because spurious variables can lower it jointly.
        """
        best = min(map(self.criterion.score_model, visited), key=self.compute_cost)
        full_model = self.criterion.score_model(visited[-1])
        while full_model.model.rank:
            current, rank = full_model, full_model.model.rank
            best = min(best, current, key=self.compute_cost)
            while (removable_count := len(current.model.support) - rank) > 0:
                if self.compute_cost(current) - removable_count * self.variable_penalty > self.compute_cost(best):
                    break
                current = self.criterion.optimize_directions(self.remove_variable(current.model).model)
                best = min(best, current, key=self.compute_cost)
            full_model = self.criterion.optimize_directions(self.remove_direction(full_model.model).model)
        return self.prune_model(best)


def _add_directions(criterion: Deviance, model: Model, directions: Floats) -> Model:
    """Append `directions` to `model`, at the best of a few bandwidths."""
    directions = directions / ((directions @ criterion.columns[model.support]).std(axis=1, keepdims=True) + 1e-12)
    candidates = (
        model._replace(matrix=np.r_[model.matrix, deviation * directions]) for deviation in _INITIAL_DEVIATIONS
    )
    return min(map(criterion.score_model, candidates), key=attrgetter("deviance")).model


class Search:
    """A search among the columns of `criterion`, which were screened from `candidate_count` variables."""

    def __init__(self, criterion: Deviance, candidate_count: int, max_rank: int, penalty: float) -> None:
        self._criterion, self._screening = criterion, ScreeningTests(criterion.columns)
        self._candidate_count, self._max_rank, self._penalty = candidate_count, max_rank, penalty

    def select_model(self, start: Model) -> Model:
        """Return the selected model, with directions fitted by least squares."""
        visited = self._search_forward(
            _add_directions(self._criterion, start._replace(matrix=start.matrix[:0]), start.matrix)
        )
        penalized = self._build_penalized_criterion(visited[-1], final=True)
        model = self._add_weak_variables(
            penalized.criterion, self._remove_spurious_variables(penalized, penalized.select_best_model(visited))
        )
        return self._criterion.optimize_directions(model, 40, 0.01).model

    def _compute_residuals(self, model: Model) -> Floats:
        return self._criterion.values - self._criterion.predict_model(model).fitted

    def _estimate_inflation(self, model: Model) -> float:
        return estimate_inflation(self._criterion.columns, self._compute_residuals(model), self._criterion.folds)

    def _build_penalized_criterion(self, model: Model, final: bool) -> PenalizedCriterion:
        residuals = self._compute_residuals(model)
        # The MAD is degenerate if most residuals are tied, as for a response that is mostly zero.
        deviation = max(MAD_TO_SIGMA * np.median(np.abs(residuals - np.median(residuals))), 0.25 * residuals.std())
        inflation_factor = self._estimate_inflation(model)
        root_row_count = np.sqrt(self._criterion.row_count * inflation_factor)
        log_candidate_count = np.log(self._candidate_count) * inflation_factor
        criterion = replace(self._criterion, huber_threshold=1.5 * deviation + 1e-3)
        penalties = np.array([root_row_count, 0.5 * root_row_count + 2 * log_candidate_count])
        if final:
            # A loss concentrated in few rows, as at a class boundary, is easily reduced by chance.
            losses = compute_robust_loss(residuals, criterion.huber_threshold) + 1e-12
            penalties *= np.array([2, 1.4]) * np.clip(
                np.mean(losses**2) / np.mean(losses) ** 2 / _MAX_LOSS_KURTOSIS, 1, 4
            )
        return PenalizedCriterion(criterion, *self._penalty * penalties)

    def _search_forward(self, start: Model) -> list[Model]:
        """Return the model after each round of forward selection."""
        visited, model = [EMPTY_MODEL], start
        for _ in range(_MAX_ROUND_COUNT):
            penalized = self._build_penalized_criterion(model, final=False)
            current = penalized.criterion.optimize_directions(model)
            visited.append(current.model)
            for extension in self._generate_extensions(penalized, current.model):
                if len(extension.support) > min(MAX_SUPPORT_SIZE, self._criterion.row_count // 3):
                    continue
                candidate = penalized.criterion.optimize_directions(extension)
                added_count = max(len(extension.support) - len(current.model.support), 1)
                if (
                    penalized.compute_cost(candidate) - added_count * penalized.variable_penalty
                    > penalized.compute_cost(current) + penalized.direction_penalty
                ):
                    continue
                candidate = penalized.prune_model(candidate)
                changed = candidate.model.rank != current.model.rank or {*candidate.model.support} != {
                    *current.model.support
                }
                if changed and penalized.compute_cost(candidate) < penalized.compute_cost(current) - 1:
                    model = candidate.model
                    break
                current = min(current, candidate, key=penalized.compute_cost)
            else:
                return [*visited, current.model]
        return [*visited, model]

    def _compute_score_tests(self, model: Model) -> Floats:
        """Return each variable's score statistic for entering the indices of `model`."""
        criterion = self._criterion
        fit = replace(
            criterion, local_fit=criterion.local_fit._replace(degree=max(criterion.local_fit.degree, 1))
        ).predict_model(model)
        return self._screening.compute_score_tests(
            model, normalise_residuals(criterion.values - fit.fitted), fit.slopes
        )

    def _generate_extensions(self, penalized: PenalizedCriterion, model: Model) -> Iterator[Model]:
        """Yield larger models, the cheapest and most probable first."""
        if model.rank:
            statistics = self._compute_score_tests(model)
            if significant := [
                variable
                for variable in select_largest(statistics, 5)
                if statistics[variable] > compute_critical_value(model.rank, len(statistics), 0.5)
            ]:
                yield model.add_variables(significant)
        for proposal in self._generate_proposals(model, normalise_residuals(self._compute_residuals(model))):
            extended = model.add_variables(proposal.variables)
            if model.rank < min(self._max_rank, len(extended.support)):
                yield from self._extend_directions(penalized.criterion, extended, proposal)
            elif len(extended.support) > len(model.support):
                yield extended

    def _generate_proposals(self, model: Model, residuals: Floats) -> Iterator[Proposal]:
        yield from self._screening.propose_polynomial(model.support, residuals)
        yield from self._screening.propose_binned(residuals)
        yield from self._screening.propose_linear(model.support, residuals)
        yield from propose_sinusoid(self._screening.columns, residuals)

    def _extend_directions(self, criterion: Deviance, model: Model, proposal: Proposal) -> Iterator[Model]:
        """Yield `model` with the principal new direction of `proposal`, then with all dominant ones.

        A product of three factors needs three indices, which adding one direction at a time would not find.
        """
        columns = criterion.columns[model.support]
        complement, covariance = compute_complement(columns, model.matrix), columns @ columns.T / criterion.row_count
        gradients = complement @ covariance @ (model.support[:, None] == proposal.variables) @ proposal.gradients
        eigenvalues, axes = np.linalg.eigh(gradients @ gradients.T)
        directions = axes.T[::-1] @ complement
        dominant_count = int(
            np.clip(np.sum(eigenvalues > _MIN_EIGENVALUE_RATIO * eigenvalues[-1]), 1, self._max_rank - model.rank)
        )
        for count in sorted({1, dominant_count}):
            yield _add_directions(criterion, model, directions[:count])

    def _remove_spurious_variables(self, penalized: PenalizedCriterion, current: ScoredModel) -> ScoredModel:
        """Remove variables whose gain barely exceeds the penalty and whose score test is insignificant."""
        while len(current.model.support) > current.model.rank:
            candidate = penalized.criterion.optimize_directions(penalized.remove_variable(current.model).model)
            (variable,) = np.setdiff1d(current.model.support, candidate.model.support)
            if candidate.deviance > current.deviance + _SPURIOUS_GAIN_FACTOR * penalized.variable_penalty:
                break
            if self._compute_score_tests(candidate.model)[variable] > self._compute_entry_threshold(candidate.model):
                break
            current = candidate
        return current

    def _compute_entry_threshold(self, model: Model) -> float:
        return (
            self._penalty
            * self._estimate_inflation(model)
            * compute_critical_value(model.rank, self._candidate_count, _FALSE_POSITIVE_RATE)
        )

    def _add_weak_variables(self, criterion: Deviance, current: ScoredModel) -> Model:
        """Add variables whose gain is below the penalty, but significant after correction for multiple tests."""
        while current.model.rank and len(current.model.support) < min(MAX_SUPPORT_SIZE, criterion.row_count // 3):
            statistics = self._compute_score_tests(current.model)
            threshold = self._compute_entry_threshold(current.model)
            if statistics.max() <= threshold:
                break
            candidate = criterion.optimize_directions(current.model.add_variables(select_largest(statistics, 1)))
            if candidate.deviance > current.deviance - threshold:
                break
            current = candidate
        return current.model
