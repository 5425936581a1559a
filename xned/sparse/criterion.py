"""The cross-validation criterion of a model, and the optimisation of its directions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from xned.engine.compiling import Floats, Integers
from xned.engine.sparse.loss import HeldOutFit, LocalFitOptions, compute_robust_loss, predict_held_out
from xned.engine.threads import run_jobs, split_range

_SQUARED_LOSS_THRESHOLD = 1e6  # a Huber threshold that no standardised residual exceeds

_MIN_LOSS = 1e-4  # fraction of the response's variance; smaller losses count as equal
_MAX_PAIR_COUNT = 1_000_000  # row pairs per evaluation, unless groups are at their minimum size
_MIN_GROUP_SIZE = 384


class Model(NamedTuple):
    """The indices are ``matrix @ columns[support]``, in bandwidths."""

    support: Integers
    matrix: Floats

    @property
    def rank(self) -> int:
        return len(self.matrix)

    def add_variables(self, variables: Integers | list[int]) -> Model:
        """Return the model with `variables` added at weight zero."""
        added = np.setdiff1d(variables, self.support).astype(np.int64)
        return Model(np.r_[self.support, added], np.c_[self.matrix, np.zeros((self.rank, len(added)))])


EMPTY_MODEL = Model(np.empty(0, np.int64), np.empty((0, 0)))


class ScoredModel(NamedTuple):
    model: Model
    deviance: float


def compute_covariance_roots(columns: Floats) -> tuple[Floats, Floats]:
    """Return the square root of the covariance matrix of `columns`, and its inverse."""
    variances, axes = np.linalg.eigh(columns @ columns.T / columns.shape[1])
    deviations = np.sqrt(np.maximum(variances, 0) + 1e-6)
    return axes * deviations @ axes.T, axes / deviations @ axes.T


def compute_complement(columns: Floats, matrix: Floats) -> Floats:
    """Return weights of unit-variance combinations of `columns`, uncorrelated with each other and the indices."""
    root, inverse_root = compute_covariance_roots(columns)
    return np.linalg.qr((matrix @ root).T, mode="complete")[0][:, len(matrix) :].T @ inverse_root


@dataclass(frozen=True, eq=False)
class Deviance:
    """The deviance: n times the log of the mean held-out loss.

    Rows are in random order. A large sample is split into groups, and each row is predicted from its group, so that
    time is linear in the row count.
    """

    columns: Floats  # (variables, rows), standardised
    values: Floats  # standardised
    folds: Floats
    local_fit: LocalFitOptions
    huber_threshold: float = _SQUARED_LOSS_THRESHOLD
    group_size_factor: int = 1  # multiplies the size of the groups

    @property
    def row_count(self) -> int:
        return len(self.values)

    @property
    def _row_groups(self) -> list[slice]:
        return split_range(
            self.row_count, self.group_size_factor * max(_MAX_PAIR_COUNT // self.row_count, _MIN_GROUP_SIZE)
        )

    @property
    def is_grouped(self) -> bool:
        return len(self._row_groups) > 1

    def predict_held_out(self, indices: Floats, gradient: bool = False) -> HeldOutFit:
        indices = indices if len(indices) else np.zeros((1, self.row_count))

        def predict_group(row_slice: slice) -> HeldOutFit:
            return predict_held_out(
                indices[:, row_slice],
                self.values[row_slice],
                self.folds[row_slice],
                self.local_fit,
                self.huber_threshold,
                gradient,
            )

        group_fits = run_jobs(predict_group, self._row_groups)
        if len(group_fits) == 1:
            return group_fits[0]
        return HeldOutFit(*(np.concatenate(field, axis=-1) for field in zip(*group_fits, strict=True)))

    def predict_model(self, model: Model) -> HeldOutFit:
        return self.predict_held_out(model.matrix @ self.columns[model.support])

    def compute_mean_loss(self, residuals: Floats) -> float:
        return float(compute_robust_loss(residuals, self.huber_threshold).sum()) / self.row_count + _MIN_LOSS

    def compute_deviance(self, residuals: Floats) -> float:
        return self.row_count * np.log(self.compute_mean_loss(residuals))

    def _compute_roughness_penalty(self, indices: Floats) -> tuple[float, Floats]:
        """Return a penalty on very narrow windows, whose loss has spurious local minima, and its gradient."""
        variances, axes = np.linalg.eigh(indices @ indices.T / self.row_count)
        threshold = 1.2 * self.row_count ** (1 / 3)
        deviations = np.sqrt(np.maximum(variances, threshold**2))
        excess = deviations - threshold
        return 2 * excess @ excess / threshold, axes * (
            4 * excess / (threshold * deviations * self.row_count)
        ) @ axes.T @ indices

    def score_model(self, model: Model) -> ScoredModel:
        indices = model.matrix @ self.columns[model.support]
        return ScoredModel(
            model,
            self.compute_deviance(self.values - self.predict_held_out(indices).fitted)
            + self._compute_roughness_penalty(indices)[0],
        )

    def rotate_to_principal_axes(self, model: Model) -> Model:
        """Return an equivalent model whose indices are uncorrelated and in order of decreasing variance."""
        indices = model.matrix @ self.columns[model.support]
        return model._replace(matrix=np.linalg.eigh(indices @ indices.T)[1].T[::-1] @ model.matrix)

    def optimize_directions(self, model: Model, iterations: int = 15, tolerance: float = 0.1) -> ScoredModel:
        """Minimise the deviance by L-BFGS, in coordinates that make its curvature nearly isotropic."""
        if not model.rank:
            return self.score_model(model)
        root, inverse_root = compute_covariance_roots(self.columns[model.support])
        _, deviations, axes = np.linalg.svd(model.matrix @ root)
        whitening = axes @ inverse_root
        whitened = whitening @ self.columns[model.support]
        deviations = deviations[: len(whitened)]
        start = np.eye(len(deviations), len(whitened)) * deviations[:, None]
        initial_fit = self.predict_held_out(start @ whitened, gradient=True)
        steps = self._compute_step_sizes(initial_fit, np.maximum(deviations, 0.3), len(whitened))
        previous_deviance = (
            self.compute_deviance(self.values - initial_fit.fitted)
            + self._compute_roughness_penalty(start @ whitened)[0]
        )

        def evaluate_objective(displacement: Floats) -> tuple[float, Floats]:
            indices = (start + steps * displacement.reshape(start.shape)) @ whitened
            fit = self.predict_held_out(indices, gradient=True) if displacement.any() else initial_fit
            loss, (penalty, penalty_gradient) = (
                self.compute_mean_loss(self.values - fit.fitted),
                self._compute_roughness_penalty(indices),
            )
            return self.row_count * np.log(loss) + penalty, (
                (fit.gradient / loss + penalty_gradient) @ whitened.T * steps
            ).ravel()

        def check_convergence(intermediate_result: OptimizeResult) -> None:
            nonlocal previous_deviance
            if previous_deviance - intermediate_result.fun < tolerance:
                raise StopIteration
            previous_deviance = intermediate_result.fun

        options = {"maxiter": iterations, "maxls": 8}
        result = minimize(
            evaluate_objective,
            np.zeros(start.size),
            jac=True,
            method="L-BFGS-B",
            callback=check_convergence,
            options=options,
        )
        matrix = (start + steps * result.x.reshape(start.shape)) @ whitening
        return ScoredModel(self.rotate_to_principal_axes(Model(model.support, matrix)), float(result.fun))

    def _compute_step_sizes(self, fit: HeldOutFit, deviations: Floats, variable_count: int) -> Floats:
        """Return each entry's step: a fraction of a bandwidth within the index space, a standard error outside it."""
        error_variance = np.mean((self.values - fit.fitted) ** 2) + _MIN_LOSS
        mean_squared_slopes = (
            np.mean(fit.slopes**2, axis=1) if self.local_fit.degree else fit.fitted.var() / (deviations @ deviations)
        )
        base_curvature = 30 * max(self.row_count / 400, 1)
        steps = np.empty((len(deviations), variable_count))
        steps[:] = (2 * self.row_count * mean_squared_slopes / error_variance + base_curvature / deviations**2)[
            :, None
        ] ** -0.5
        steps[:, : len(deviations)] = deviations / np.sqrt(base_curvature)
        return steps
