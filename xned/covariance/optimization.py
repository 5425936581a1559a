"""The posterior mode of a candidate's parameters, by Fisher scoring and then quasi-Newton steps."""

from typing import NamedTuple

import numpy as np

from xned.covariance.candidate import Candidate
from xned.covariance.vecchia import Evaluation, Terms, evaluate_likelihood
from xned.engine.compiling import Floats

COMPARISON_TOLERANCE = 0.02  # a remaining gain in log density that cannot affect the choice of a candidate
FINAL_TOLERANCE = 1e-8

_MAX_EVALUATION_COUNT = 40
_MAX_STEP_NORM = 2.0  # in logarithms of the parameters
_MAX_QUASI_NEWTON_GAIN = 1.0  # nearer to the mode, the expected information gives only linear convergence
_GAIN_SAFETY_FACTOR = 10  # a candidate is abandoned if this multiple of its predicted gain would not suffice
_MIN_ITERATION_COUNT = 4  # before a candidate may be abandoned


class Optimum(NamedTuple):
    """The derivatives are along the directions of the optimization, and include the prior."""

    candidate: Candidate
    log_density: float
    gradient: Floats
    precision: Floats  # the expected information
    evaluation: Evaluation


def evaluate_posterior(terms: Terms, candidate: Candidate, directions: Floats) -> Optimum:
    """Return the log posterior density of `candidate`, with derivatives along the rows of `directions`."""
    evaluation = evaluate_likelihood(terms, candidate.build_quadratic_model(directions))
    penalty, gradient, hessian = candidate.compute_penalty()
    eigenvalues, eigenvectors = np.linalg.eigh(evaluation.information)
    precision = (eigenvectors * np.abs(eigenvalues)) @ eigenvectors.T + directions @ hessian @ directions.T
    log_density = evaluation.log_likelihood - penalty
    return Optimum(candidate, log_density, evaluation.gradient - directions @ gradient, precision, evaluation)


def _solve_trust_region(curvature: Floats, gradient: Floats, radius: float) -> tuple[Floats, float]:
    """Return a Levenberg-Marquardt step of norm at most about `radius`, and the gain predicted for a full step."""
    eigenvalues, eigenvectors = np.linalg.eigh(curvature)
    eigenvalues, rotated, damping = np.maximum(eigenvalues, 1e-6), gradient @ eigenvectors, 0.0
    for _ in range(6):  # Newton's method on the reciprocal of the norm
        step = rotated / (eigenvalues + damping)
        norm = np.linalg.norm(step)
        if norm <= radius:
            break
        damping += float((norm / radius - 1) * norm**2 / (step @ (step / (eigenvalues + damping))))
    return eigenvectors @ step, 0.5 * float(rotated @ (rotated / eigenvalues))


def maximize_posterior(
    terms: Terms,
    candidate: Candidate,
    tolerance: float = COMPARISON_TOLERANCE,
    *,
    directions: Floats | None = None,
    required_density: float = -np.inf,
) -> Optimum:
    """Optimize along the rows of `directions`, by default all. Stop early if `required_density` is unattainable."""
    directions = candidate.free_directions if directions is None else directions
    current = evaluate_posterior(terms, candidate, directions)
    curvature, radius = current.precision, _MAX_STEP_NORM
    for iteration in range(_MAX_EVALUATION_COUNT):
        step, gain = _solve_trust_region(curvature, current.gradient, radius)
        is_unattainable = current.log_density + 1 + _GAIN_SAFETY_FACTOR * gain < required_density
        if min(gain, float(step @ current.gradient)) < tolerance or (
            is_unattainable and iteration >= _MIN_ITERATION_COUNT
        ):
            break
        trial = evaluate_posterior(terms, current.candidate.shift_parameters(step @ directions), directions)
        improvement, predicted = (
            trial.log_density - current.log_density,
            step @ (current.gradient - curvature @ step / 2),
        )
        is_adequate = improvement > 0.25 * predicted
        radius = min(2 * radius, _MAX_STEP_NORM) if is_adequate else 0.4 * float(np.linalg.norm(step))
        change, image = current.gradient - trial.gradient, curvature @ step
        if gain < _MAX_QUASI_NEWTON_GAIN and change @ step > 0.05 * (image @ step):  # the BFGS update
            curvature = curvature + np.outer(change, change) / (change @ step) - np.outer(image, image) / (image @ step)
        elif improvement > 0:
            curvature = trial.precision
        if improvement > 0:
            current = trial
    return current
